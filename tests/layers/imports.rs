//! Which file of a crate names something that another defines.
//!
//! It reads tokens and not a syntax tree, so that it also sees into macro calls.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path from the crate's root, or as it is written.
type Path = Vec<String>;

/// Its files, by their module's path.
pub struct Crate(BTreeMap<Path, File>);

#[derive(Default)]
struct File {
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<String, Path>,
    /// The paths in its code and in its private `use` lines.
    named: Vec<Path>,
}

impl Crate {
    pub fn new(sources: impl IntoIterator<Item = (PathBuf, String)>) -> Self {
        let read = |(path, text): (PathBuf, String)| {
            let path = path.with_extension("");
            let module = path.iter().filter(|step| *step != "mod").map(|step| step.display().to_string());
            let mut file = File::default();
            file.read(text.parse().unwrap(), 0);
            (module.collect(), file)
        };
        Self(sources.into_iter().map(read).collect())
    }

    /// One of the circles among the files of a top folder.
    pub fn circle_in(&self, folder: &str) -> Option<String> {
        let mut imports: BTreeMap<&Path, BTreeSet<&Path>> = BTreeMap::new();
        for (module, file) in self.0.iter().filter(|(module, _)| module[0] == folder) {
            let others = file.named.iter().filter_map(|path| self.definer(module, path, 0));
            imports.insert(module, others.filter(|other| *other != module).collect());
        }
        assert!(!imports.is_empty(), "there is no folder {folder}");
        // Once the files that lead into no circle are gone, any walk runs into one.
        while let Some((&leaf, _)) =
            imports.iter().find(|(_, to)| !to.iter().any(|it| imports.contains_key(it)))
        {
            imports.remove(leaf);
        }
        let mut walk = vec![*imports.keys().next()?];
        loop {
            let next = *imports[walk.last()?].iter().find(|it| imports.contains_key(*it))?;
            let start = walk.iter().position(|it| *it == next);
            walk.push(next);
            if let Some(start) = start {
                return Some(Vec::from_iter(walk[start..].iter().map(|it| it.join("::"))).join(" → "));
            }
        }
    }

    /// The file that defines what `path` means in `module`; `None` for a module or another crate's item.
    fn definer(&self, module: &[String], path: &[String], depth: usize) -> Option<&Path> {
        // A function may be imported under the name of its own module.
        if depth > 32 {
            return None;
        }
        let (first, rest) = path.split_first()?;
        let child = [module, &path[..1]].concat();
        let file = self.0.get_key_value(module);
        let alias = file.and_then(|(_, file)| file.aliases.get(first));
        match (first.as_str(), alias) {
            ("crate", _) => self.definer(&[], rest, depth + 1),
            ("self", _) => self.definer(module, rest, depth + 1),
            ("super", _) => self.definer(module.split_last()?.1, rest, depth + 1),
            _ if self.0.contains_key(&child) && !rest.is_empty() => self.definer(&child, rest, depth + 1),
            (_, Some(alias)) if alias[0] != *first || self.0.contains_key(&child) => {
                self.definer(module, &[alias, rest].concat(), depth + 1)
            }
            _ if alias.is_some() || self.0.contains_key(&child) => None,
            _ => Some(file?.0),
        }
    }
}

impl File {
    /// `nesting` counts the inline modules around the tokens.
    fn read(&mut self, tokens: TokenStream, nesting: usize) {
        let tokens = Vec::from_iter(tokens);
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let before = &tokens[..at];
            at += 1;
            match token {
                TokenTree::Group(group) => {
                    let is_module = matches!(before, [.., keyword, _] if is(keyword, "mod"));
                    self.read(group.stream(), nesting + usize::from(is_module));
                }
                _ if is(token, "use") && !tokens.get(at).is_some_and(|next| is(next, "<")) => {
                    let length = tokens[at..].iter().position(|it| is(it, ";")).unwrap();
                    let is_export = before.iter().rev().take(2).any(|it| is(it, "pub"));
                    for (path, alias) in use_tree(&[], &tokens[at..at + length]) {
                        let path = from_the_top(&path, nesting);
                        self.named.extend((!is_export).then(|| path.clone()));
                        self.aliases.entry(alias).or_insert(path);
                    }
                    at += length;
                }
                TokenTree::Ident(_) if !before.last().is_some_and(|it| is(it, "mod") || is(it, ".")) => {
                    let mut path = vec![token.to_string()];
                    while let [a, b, TokenTree::Ident(next), ..] = &tokens[at..]
                        && is(a, ":")
                        && is(b, ":")
                    {
                        path.push(next.to_string());
                        at += 3;
                    }
                    self.named.push(from_the_top(&path, nesting));
                }
                _ => {}
            }
        }
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// A path in an inline module, as the file's top level would write it.
fn from_the_top(path: &[String], nesting: usize) -> Path {
    let inside = path[..path.len() - 1].iter().take(nesting).take_while(|step| *step == "super").count();
    path[inside..].to_vec()
}

/// Each path of a `use` tree, with the name that it is given.
fn use_tree(prefix: &[String], tokens: &[TokenTree]) -> Vec<(Path, String)> {
    let mut found = Vec::new();
    for branch in tokens.split(|token| is(token, ",")).filter(|branch| !branch.is_empty()) {
        let steps =
            branch.iter().take_while(|token| !is(token, "as") && !matches!(token, TokenTree::Group(_)));
        let steps = steps.filter(|token| !is(token, ":")).map(TokenTree::to_string);
        let mut path = Vec::from_iter(prefix.iter().cloned().chain(steps));
        match branch {
            [.., TokenTree::Group(group)] if group.delimiter() == Delimiter::Brace => {
                found.extend(use_tree(&path, &Vec::from_iter(group.stream())));
            }
            _ => {
                path.pop_if(|step| step == "self");
                let alias = match branch {
                    [.., keyword, alias] if is(keyword, "as") => alias.to_string(),
                    _ => path[path.len() - 1].clone(),
                };
                found.push((path, alias));
            }
        }
    }
    found
}
