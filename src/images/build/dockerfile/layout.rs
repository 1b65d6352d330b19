//! Where a Dockerfile's stages put the files that they copy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Dockerfile, Instruction, expand, sources, stage_name};
use crate::sys::paths::normalize;

/// What a stage starts or copies from.
#[derive(Clone, Debug)]
pub enum Supplier {
    Context,
    Stage(usize),
    Image(String),
}

/// A `COPY` or an `ADD`.
#[derive(Debug)]
pub struct Transfer {
    pub from: Supplier,
    /// From the supplier's root. Each may be a pattern.
    pub sources: Vec<PathBuf>,
    /// Absolute.
    pub destination: PathBuf,
    /// `--parents`
    pub keeps_parents: bool,
}

#[derive(Debug)]
pub struct Stage {
    pub base: Supplier,
    pub transfers: Vec<Transfer>,
    /// Each working directory that it has had, in order.
    pub workdirs: Vec<PathBuf>,
    variables: BTreeMap<String, String>,
}

impl Dockerfile {
    /// The stages that the target needs, by index. The target is the last.
    pub fn layout(&self) -> BTreeMap<usize, Stage> {
        let mut layout: BTreeMap<usize, Stage> = BTreeMap::new();
        for &index in self.needed.iter().rev() {
            let base = self.supplier(index, &self.stages[index][0]);
            let (workdirs, variables) = match &base {
                Supplier::Stage(parent) => {
                    (layout[parent].workdirs.clone(), layout[parent].variables.clone())
                }
                Supplier::Image(image) => (vec![usual_workdir(image).into()], BTreeMap::new()),
                Supplier::Context => (vec!["/".into()], BTreeMap::new()),
            };
            let mut stage = Stage { base, transfers: Vec::new(), workdirs, variables };
            for instruction in &self.stages[index][1..] {
                self.follow(index, instruction, &mut stage);
            }
            layout.insert(index, stage);
        }
        layout
    }

    fn supplier(&self, stage: usize, instruction: &Instruction) -> Supplier {
        let Some((_, written)) = sources(instruction).pop() else { return Supplier::Context };
        let name = expand(written.trim_matches(['"', '\'']), &self.variables);
        let is_it =
            |stage: &Vec<Instruction>| stage_name(&stage[0]).is_some_and(|it| it.eq_ignore_ascii_case(&name));
        let index = self.stages.iter().rposition(is_it).or_else(|| name.parse().ok());
        index.filter(|&index| index < stage).map_or(Supplier::Image(name), Supplier::Stage)
    }

    fn follow(&self, index: usize, instruction: &Instruction, stage: &mut Stage) {
        let mut rest = instruction.arguments.as_str();
        let mut keeps_parents = false;
        while let Some((flag, after)) =
            rest.split_once(char::is_whitespace).filter(|it| it.0.starts_with("--"))
        {
            keeps_parents |= matches!(flag, "--parents" | "--parents=true");
            rest = after.trim_start();
        }
        let words: Vec<String> =
            serde_json::from_str(rest).ok().or_else(|| shlex::split(rest)).unwrap_or_default();
        let words: Vec<String> = words.iter().map(|word| expand(word, &stage.variables)).collect();
        let workdir = stage.workdirs.last().cloned().unwrap_or_default();
        match (instruction.keyword.as_str(), words.as_slice()) {
            ("WORKDIR", _) => stage.workdirs.push(normalize(&workdir.join(words.join(" ")))),
            ("ENV", [name, value @ ..]) if !name.contains('=') => {
                stage.variables.insert(name.clone(), value.join(" "));
            }
            (keyword @ ("ENV" | "ARG"), _) => {
                for word in &words {
                    let (name, written) =
                        word.split_once('=').map_or((&**word, None), |it| (it.0, Some(it.1)));
                    let given = self.args.get(name).filter(|_| keyword == "ARG").map(String::as_str);
                    let value = given.or(written).or(self.variables.get(name).map(String::as_str));
                    stage.variables.extend(value.map(|value| (name.to_owned(), value.to_owned())));
                }
            }
            ("COPY" | "ADD", [sources @ .., destination]) => stage.transfers.push(Transfer {
                from: self.supplier(index, instruction),
                sources: sources.iter().map(|it| normalize(Path::new(it.trim_start_matches('/')))).collect(),
                destination: normalize(&workdir.join(destination)),
                keeps_parents,
            }),
            _ => {}
        }
    }
}

/// The image itself may not have been pulled. These official ones start elsewhere than at the root.
fn usual_workdir(image: &str) -> &'static str {
    match image.rsplit('/').next().and_then(|name| name.split([':', '@']).next()) {
        Some("golang") => "/go",
        Some("php") if image.contains("apache") || image.contains("fpm") => "/var/www/html",
        _ => "/",
    }
}
