//! From what helm prints, back to the values and templates. helm tells only which template an
//! object came from.

mod search;
mod template;
mod values;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use serde_json::Value;

use self::search::Search;
use self::template::{Line, Template, Use};
use super::chart::Chart;
use crate::deploy::source::files::Sources;
use crate::k8s::json::Fields;
use crate::k8s::location::{self, Location, Written};
use crate::k8s::yaml::{self, Content, Node};

/// How deep named templates are followed into each other, and how many lines they may add.
const MAX_INCLUDES: usize = 8;
const MAX_LINES: usize = 100_000;

/// A release's files. They are gone through when a place is first asked for.
#[derive(Debug)]
pub struct Trace {
    /// The chart's text files, by path from its folder. Those that the project lacks have no file name.
    files: BTreeMap<PathBuf, Node>,
    /// The deployer's values files.
    given: Vec<Node>,
    /// The deployer's `helm` in xianyun.yaml.
    settings: Node,
    read: OnceLock<Read>,
}

#[derive(Debug)]
struct Read {
    values: Node,
    defines: HashMap<String, Vec<Line>>,
}

impl Trace {
    pub fn new(chart: &Chart<'_>, sources: &Sources, values: &[PathBuf], settings: Node) -> Arc<Self> {
        let text = |name: Option<&PathBuf>, bytes| {
            Some(Node::file(
                &name.map(|it| it.display().to_string()).unwrap_or_default(),
                1,
                &yaml::decode(bytes).ok()?,
            ))
        };
        let files = chart
            .files
            .iter()
            .filter_map(|(path, bytes)| Some((path.clone(), text(chart.copied_from.get(path), bytes)?)));
        let given = values.iter().filter_map(|path| text(Some(path), &sources.files[path]));
        Arc::new(Self { files: files.collect(), given: given.collect(), settings, read: OnceLock::new() })
    }

    /// For the objects of what helm calls `CHART/templates/a.yaml`.
    pub fn of(self: &Arc<Self>, origin: &str) -> Arc<dyn Written> {
        Arc::new(Traced { trace: self.clone(), origin: origin.to_owned() })
    }

    /// What helm's error is about: the innermost of the project's templates that it names, a file of
    /// values with bad YAML, or a value that the schema refuses.
    pub fn fault(&self, words: &str) -> Location {
        static TEMPLATE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"([^\s("]+/templates/[^\s:)"]+)(?::([0-9]+))?"#).expect("it is valid")
        });
        let named = TEMPLATE.captures_iter(words).filter_map(|groups| {
            let file = self.files.get(&self.find(&groups[1])?.path).filter(|it| !it.file.is_empty())?;
            let line = groups.get(2).and_then(|it| it.as_str().parse().ok());
            Some(Location { file: file.file.to_string(), line: line.or_else(|| rendered_line(file, words)) })
        });
        let settings = self
            .files
            .iter()
            .filter(|(path, _)| path.ends_with("values.yaml") || path.ends_with("Chart.yaml"));
        let misread = || self.given.iter().chain(settings.map(|(_, file)| file)).find_map(Node::syntax_error);
        let refused = || {
            let field = location::steps(words.split_once("- at '")?.1.split('\'').next()?);
            Some(location::locate(&self.read().values, &Value::Null, &field, None))
        };
        self.in_project(named.max_by_key(|it| it.line.is_some()).or_else(misread).or_else(refused))
    }

    fn in_project(&self, place: Option<Location>) -> Location {
        place.filter(|place| !place.file.is_empty()).unwrap_or_else(|| self.settings.location())
    }

    fn read(&self) -> &Read {
        self.read.get_or_init(|| {
            let mut values = self.defaults(Path::new(""));
            self.given.iter().flat_map(Node::documents).for_each(|given| values::merge(&mut values, given));
            for (path, value) in self.settings.get("set").map_or(&[][..], Node::entries) {
                values::set(&mut values, path, value);
            }
            let mut values = self.settings.holding(values.content);
            values::adopt(&mut values, &self.settings);
            let mut templates =
                Vec::from_iter(self.files.iter().filter(|(path, _)| path.iter().any(|it| it == "templates")));
            // A chart's own definition wins over a subchart's.
            templates.sort_by_key(|(path, _)| std::cmp::Reverse(path.iter().count()));
            let defines =
                templates.iter().flat_map(|(_, file)| Template::read(&file.file, file.text()).defines);
            Read { values, defines: defines.collect() }
        })
    }

    fn document(&self, path: &Path) -> Option<Node> {
        self.files.get(path)?.documents().pop()
    }

    /// The `values.yaml` of the chart in a folder, over those of its subcharts.
    fn defaults(&self, folder: &Path) -> Node {
        let mut values = Node::file("", 1, "").holding(Content::Map(Vec::new()));
        self.subcharts(folder).iter().for_each(|(name, folder)| values.set(name, self.defaults(folder)));
        self.document(&folder.join("values.yaml"))
            .into_iter()
            .for_each(|own| values::merge(&mut values, own));
        values
    }

    /// Each with its folder, by its name and by each alias.
    fn subcharts(&self, folder: &Path) -> Vec<(String, PathBuf)> {
        let (charts, about) = (folder.join("charts"), self.document(&folder.join("Chart.yaml")));
        let declared = about.as_ref().and_then(|it| it.get("dependencies")).map_or(&[][..], Node::items);
        let mut found = Vec::new();
        for path in self
            .files
            .keys()
            .filter(|it| it.ends_with("Chart.yaml") && it.ancestors().nth(2) == Some(&charts))
        {
            let Some(about) = self.document(path) else { continue };
            let name = about.text_at(&["name"]);
            let aliases =
                declared.iter().filter(|it| it.text_at(&["name"]) == name).filter_map(|it| it.get("alias"));
            found.extend(
                aliases.map(Node::text).chain([name]).map(|name| (name.to_owned(), path.with_file_name(""))),
            );
        }
        found
    }

    fn find<'a>(&self, origin: &'a str) -> Option<Origin<'a>> {
        let (mut folder, mut subcharts, mut rest) = (PathBuf::new(), Vec::new(), origin.split_once('/')?.1);
        while let Some((name, after)) = rest.strip_prefix("charts/").and_then(|it| it.split_once('/')) {
            folder = self.subcharts(&folder).into_iter().find(|it| it.0 == name)?.1;
            subcharts.push(name);
            rest = after;
        }
        Some(Origin { path: folder.join(rest), folder, subcharts })
    }

    /// Puts a named template's lines in place of a hole that it fills alone. Any other line takes on
    /// what its named templates read.
    fn expand(&self, lines: &[Line], shift: usize, depth: usize, all: &mut Vec<Line>) {
        let defines = &self.read().defines;
        for line in lines {
            let named =
                |it: &Use| if let Use::Include(name) = it { defines.get_key_value(name) } else { None };
            if let [only] = &line.uses[..]
                && let Some((_, body)) =
                    named(only).filter(|_| line.is_hole() && depth < MAX_INCLUDES && all.len() < MAX_LINES)
                && let Some(indent) = line.indent.or((depth > 0 || lines.len() == 1).then_some(0))
            {
                self.expand(body, shift + indent, depth + 1, all);
                continue;
            }
            let mut line = Line { indent: line.indent.map(|indent| indent + shift), ..line.clone() };
            let (mut seen, mut next) = (HashSet::new(), 0);
            while let Some(it) = line.uses.get(next) {
                let body =
                    named(it).filter(|(name, _)| seen.insert(*name)).into_iter().flat_map(|(_, body)| body);
                line.uses.extend(body.flat_map(|line| line.uses.iter().cloned()));
                next += 1;
            }
            all.push(line);
        }
    }
}

/// helm counts the lines of bad YAML in what it has rendered. Those are the template's as long as no
/// action has added or removed any.
fn rendered_line(template: &Node, words: &str) -> Option<u32> {
    let line: u32 = words.split_once("yaml: line ")?.1.split(':').next()?.parse().ok()?;
    let moves_lines = |it: &str| {
        it.trim_start().starts_with("{{")
            || ["{{-", "-}}", "indent", "---"].iter().any(|sign| it.contains(sign))
    };
    let starts_blank = template.text().starts_with(char::is_whitespace);
    (!starts_blank && !template.text().lines().take(line as usize).any(moves_lines)).then_some(line)
}

/// A template among the chart's files.
struct Origin<'a> {
    path: PathBuf,
    /// Of the chart or subchart that holds it.
    folder: PathBuf,
    /// The names that lead there.
    subcharts: Vec<&'a str>,
}

#[derive(Debug)]
struct Traced {
    trace: Arc<Trace>,
    origin: String,
}

impl Traced {
    fn search(&self, body: &Value, field: &[String], line: Option<u32>) -> Option<Location> {
        let trace = &self.trace;
        let Origin { path, folder, subcharts } = trace.find(&self.origin)?;
        let (file, values) = (trace.files.get(&path)?, &trace.read().values);
        let mut lines = Vec::new();
        trace.expand(&Template::read(&file.file, file.text()).lines, 0, 0, &mut lines);
        let Some(document) = document_of(&lines, body) else {
            return Some(Location { line: None, ..file.location() });
        };
        let others =
            trace.files.iter().filter_map(|(path, file)| Some((path.strip_prefix(&folder).ok()?, file)));
        let others = others.filter(|(path, _)| {
            !["templates", "charts", "values.yaml"].iter().any(|it| path.starts_with(it))
        });
        let mut files = Vec::from_iter(others.map(|(path, file)| (path.display().to_string(), file.clone())));
        // `AsConfig` names each by the end of its path.
        let is_config = document
            .iter()
            .any(|line| line.is_hole() && line.uses.iter().any(|it| matches!(it, Use::Files(_))));
        if let Some((key, file)) = field.get(1).filter(|_| is_config).and_then(|key| {
            let says = |file: &Node| file.says(location::child(&body[&field[0]], key));
            Some((
                key,
                location::only(files.iter().filter(|it| Path::new(&it.0).ends_with(key) && says(&it.1)))?,
            ))
        }) && field.len() == 2
            && !key.is_empty()
        {
            return Some(file.1.location_of(line));
        }
        files.retain(|(_, file)| !file.text().is_empty());
        let is_given = |node: &Node| {
            let is_there = |file: &Node| file.file == node.file;
            matches!(&node.content, Content::Text(_, lines) if !lines.is_empty())
                && trace.given.iter().chain([&trace.settings]).any(is_there)
        };
        let search = Search {
            values: values.at(&subcharts)?,
            global: values.get("global"),
            files: &file.holding(Content::Map(files)),
            is_given: &is_given,
            line,
        };
        // A Secret's text may be written under either key, and its values give it before it is encoded.
        let keys = match field.first().filter(|key| *key == "data" && body["kind"] == "Secret") {
            Some(_) => &["data", "stringData"][..],
            None => return Some(search.field(document, body, field)?.1),
        };
        let plain = decoded(&body["data"]);
        let found = keys.iter().filter_map(|key| {
            let field = [&[(*key).to_owned()], &field[1..]].concat();
            search.field(document, &serde_json::json!({*key: plain}), &field)
        });
        Some(found.max_by_key(|(depth, _)| *depth)?.1)
    }
}

impl Written for Traced {
    fn locate(&self, body: &Value, field: &[String], line: Option<u32>) -> Option<Location> {
        Some(self.trace.in_project(self.search(body, field, line)))
    }
}

fn decoded(data: &Value) -> Value {
    let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.text()).ok()?).ok();
    data.as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), Value::from(decode(value))))
        .collect()
}

/// The one of a template's documents that could have this object's kind and name.
fn document_of<'a>(lines: &'a [Line], body: &Value) -> Option<&'a [Line]> {
    let rank = |document: &[Line]| {
        let entries = || document.iter().filter_map(|line| Some((line.indent?, line.entry()?)));
        entries().find(|(indent, (key, kind))| {
            *indent == 0 && *key == "kind" && template::fits(kind, body["kind"].text())
        })?;
        let mut metadata = entries().skip_while(|(indent, (key, _))| (*indent, *key) != (0, "metadata"));
        let inline = metadata.next().map_or("", |(_, (_, inline))| inline);
        let name = metadata
            .take_while(|it| it.0 > 0)
            .find(|(_, (key, _))| *key == "name")
            .map(|(_, (_, name))| name);
        match name {
            Some(name) => template::fits(name, body.name()).then(|| name.replace(template::HOLE, "").len()),
            None => Some(usize::from(inline.split([' ', ',', '}']).any(|word| word == body.name()))),
        }
    };
    let documents =
        Vec::from_iter(lines.split(|line| line.indent == Some(0) && line.text.starts_with("---")));
    let top = documents.iter().filter_map(|it| rank(it)).max();
    location::only(documents.iter().filter(|it| top.is_some() && rank(it) == top))
        .or(location::only(documents.iter()))
        .copied()
}
