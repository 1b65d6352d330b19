//! Following a field through a template's lines to the value that fills it.
//!
//! A condition or a loop can make any line into any item, so each step is checked against the
//! rendered object, and the search stops at a parent where more than one candidate is left.

use serde_json::Value;

use super::template::{EACH, HOLE, Line, Use, fits, unquoted};
use crate::k8s::location::{self, Location, child, only};
use crate::k8s::yaml::{Content, Node};

/// A value that an action reads.
#[derive(Clone, Copy)]
struct Supply<'a> {
    key: &'a str,
    node: &'a Node,
    parent: &'a Node,
}

pub struct Search<'a> {
    /// What `.Values` is for this template.
    pub values: &'a Node,
    pub global: Option<&'a Node>,
    /// The chart's other files, by path.
    pub files: &'a Node,
    /// Whether a value overrides the chart's own.
    pub is_given: &'a dyn Fn(&Node) -> bool,
    /// The line of the field's text that is wanted.
    pub line: Option<u32>,
}

fn place(line: &Line) -> Location {
    Location { file: line.file.to_string(), line: Some(line.number) }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The indentation of a block's own keys or items.
fn level(block: &[Line]) -> Option<usize> {
    block.iter().filter(|line| !line.is_hole()).filter_map(|line| line.indent).min()
}

/// The indexes of the lines that hold a block's own keys or items.
fn heads(block: &[Line]) -> impl Iterator<Item = usize> {
    let level = level(block);
    (0..block.len()).filter(move |&at| !block[at].is_hole() && block[at].indent == level)
}

/// The lines that the key at `at` holds.
fn under(block: &[Line], at: usize) -> &[Line] {
    let (key, rest) = (&block[at], &block[at + 1..]);
    // A list may stand as far left as its key.
    let is_inside = |line: &&Line| match line.is_hole() {
        true => line.indent.is_none() || line.indent >= key.indent,
        false => line.indent > key.indent,
    };
    &rest[..rest.iter().take_while(is_inside).count()]
}

/// How many characters of a line's value are written out, if it could have given this value.
fn likeness(pattern: &str, value: &Value) -> Option<usize> {
    match scalar(value)
        .filter(|_| !pattern.is_empty() && !pattern.starts_with(['|', '>']) && !pattern.contains('\\'))
    {
        Some(text) => fits(pattern, unquoted(&text)).then(|| pattern.chars().filter(|c| *c != HOLE).count()),
        None => Some(0),
    }
}

/// The candidate with the highest rank, unless another has the same.
fn best<T: Copy, R: Ord>(candidates: impl Iterator<Item = (R, T)>) -> Option<T> {
    let candidates: Vec<(R, T)> = candidates.collect();
    let top = candidates.iter().map(|it| &it.0).max()?;
    only(candidates.iter().filter(|it| it.0 == *top)).map(|it| it.1)
}

impl<'a> Search<'a> {
    /// The place of a field in the object that `document` gave, and how many of its steps were found.
    pub fn field(&self, document: &[Line], body: &Value, field: &[String]) -> Option<(usize, Location)> {
        let first = document.iter().find(|line| !line.is_hole() && !line.text.starts_with('#'))?;
        let (mut head, mut block, mut value, mut owner) = (first, document, body, body);
        for (depth, step) in field.iter().enumerate() {
            let (own_level, next) = (level(block), child(value, step));
            let holes =
                block.iter().filter(|it| it.is_hole() && (own_level.is_none() || it.indent <= own_level));
            let supplies =
                self.supplies(holes.chain([head].into_iter().filter(|it| it.text.ends_with(HOLE))));
            let offered = supplies.iter().filter_map(|it| location::counterpart(it.node, value, step));
            let exact = only(offered.clone().filter(|node| node.says(next)));
            let written = if value.is_array() { self.item(block, next) } else { key(block, step, next) };
            if let Some(node) = exact.or_else(|| only(offered).filter(|_| written.is_none())) {
                return Some((field.len(), location::locate(node, next, &field[depth + 1..], self.line)));
            }
            let Some(written) = written else {
                let whole = only(supplies.iter().filter(|it| it.node.says(value)));
                return Some((depth, whole.map_or(place(head), |it| it.node.location())));
            };
            (head, block, owner, value) = (written.0, written.1, value, next);
        }
        let Some(text) = scalar(value).filter(|_| !field.is_empty()) else {
            let supplies = self.supplies(block.iter().filter(|it| it.is_hole()).chain([head]));
            let whole = only(supplies.iter().filter(|it| it.node.says(value)));
            return Some((field.len(), whole.map_or(place(head), |it| it.node.location())));
        };
        // What else is said of a value tells it from an equal one.
        let mut names = Vec::from_iter(field.last().cloned());
        names.extend(owner.get("name").and_then(scalar));
        Some((field.len(), self.text(head, block, &text, &names)))
    }

    /// The first line and all lines of the list's item that became `item`.
    fn item<'l>(&self, block: &'l [Line], item: &Value) -> Option<(&'l Line, &'l [Line])> {
        let starts: Vec<usize> =
            heads(block).filter(|&at| block[at].begins_item).chain([block.len()]).collect();
        let rank = |lines: &[Line]| {
            // A hole that a value would fill just so counts as if it were written out.
            let of_line = |line: &Line, pattern: &str, value: &Value| {
                let fills =
                    |text: &String| self.supplies([line].into_iter()).iter().any(|it| it.node.text() == text);
                Some(scalar(value).filter(fills).map_or(likeness(pattern, value)?, |text| text.len()))
            };
            if !item.is_object() {
                return of_line(&lines[0], unquoted(&lines[0].text), item);
            }
            let entries =
                Vec::from_iter(heads(lines).filter_map(|at| Some((&lines[at], lines[at].entry()?))));
            let of_key = |(key, value): (&String, &Value)| {
                let mut same = entries.iter().filter(|(_, entry)| entry.0 == key).peekable();
                same.peek().map_or(Some(0), |_| None).or_else(|| {
                    Some(1 + same.filter_map(|(line, entry)| of_line(line, entry.1, value)).max()?)
                })
            };
            item.as_object()?.iter().map(of_key).sum()
        };
        let items = starts.windows(2).map(|pair| &block[pair[0]..pair[1]]);
        let lines = best(items.filter_map(|lines| Some((rank(lines)?, lines))))?;
        Some((&lines[0], if item.is_object() { lines } else { &lines[1..] }))
    }

    /// The place of a text that a line and those under it gave.
    fn text(&self, head: &Line, block: &[Line], text: &str, names: &[String]) -> Location {
        let supplies = self.supplies([head].into_iter().chain(block));
        let wanted =
            self.line.and_then(|line| text.lines().nth((line as usize).checked_sub(1)?)).map(str::trim);
        if block.iter().all(Line::is_hole) {
            return self.source(&supplies, text, names, wanted).unwrap_or(place(head));
        }
        let Some(wanted) = wanted else { return place(head) };
        let written = |line: &Line| line.text.chars().filter(|c| *c != HOLE).count();
        let bare = if wanted.starts_with("- ") { wanted.trim_start_matches(['-', ' ']) } else { wanted };
        let fitting = Vec::from_iter(block.iter().filter(|line| !line.is_hole() && fits(&line.text, bare)));
        // Lines that are alike come in the same order.
        let alike = Vec::from_iter((1..).zip(text.lines()).filter(|(_, line)| line.trim() == wanted));
        let in_order = alike.iter().zip(&fitting).find(|(it, _)| Some(it.0) == self.line);
        let in_order = in_order.filter(|_| alike.len() == fitting.len()).map(|(_, line)| *line);
        match in_order.or_else(|| best(fitting.iter().map(|line| (written(line), *line)))) {
            Some(line) => {
                self.source(&self.supplies([line].into_iter()), bare, names, None).unwrap_or(place(line))
            }
            None => only(supplies.iter().filter_map(|it| line_in(it.node, wanted))).unwrap_or(place(head)),
        }
    }

    /// The value that is all of a text, or else the one that gives a part of it.
    fn source(
        &self,
        supplies: &[Supply<'a>],
        text: &str,
        names: &[String],
        wanted: Option<&str>,
    ) -> Option<Location> {
        let inner = supplies
            .iter()
            .filter(|it| !std::ptr::eq(it.node, self.values))
            .flat_map(|it| it.node.entries().iter().map(|(key, node)| Supply { key, node, parent: it.node }));
        let mut texts: Vec<(bool, Supply<'_>)> =
            supplies.iter().map(|it| (true, *it)).chain(inner.map(|it| (false, it))).collect();
        let mut seen = std::collections::HashSet::new();
        texts.retain(|(_, it)| !it.node.text().trim().is_empty() && seen.insert(std::ptr::from_ref(it.node)));
        let is_named = |it: &Supply<'_>| {
            names
                .iter()
                .any(|name| it.key.rsplit('/').next() == Some(name) || it.parent.text_at(&["name"]) == name)
        };
        let lines =
            |text: &'_ str| Vec::from_iter(text.trim().lines().map(|line| line.trim_end().to_owned()));
        let equal = Vec::from_iter(texts.iter().filter(|(_, it)| lines(it.node.text()) == lines(text)));
        // `tpl` has filled in the holes of such a text.
        let is_template =
            |(is_read, it): &&(bool, Supply<'_>)| it.node.text().contains("{{") && (*is_read || is_named(it));
        let whole = match equal.is_empty() {
            true => only(texts.iter().filter(is_template)).map(|(_, it)| *it),
            false => Some(best(equal.iter().map(|(is_read, it)| ((is_named(it), is_read), *it)))?),
        };
        if let Some(Supply { node, .. }) = whole {
            let keeps_lines = node.text().trim_end().lines().count() == text.trim_end().lines().count();
            return match wanted.filter(|_| !keeps_lines) {
                Some(wanted) => line_in(node, wanted).or(Some(node.location())),
                None => Some(node.location_of(self.line.filter(|_| wanted.is_some()))),
            };
        }
        let is_part = |part: &str| {
            let is_edge = |c: Option<char>| c.is_none_or(|c| !c.is_alphanumeric());
            text.match_indices(part).any(|(at, _)| {
                is_edge(text[..at].chars().next_back()) && is_edge(text[at + part.len()..].chars().next())
            })
        };
        let parts = Vec::from_iter(texts.iter().map(|(_, it)| it).filter(|it| is_part(it.node.text())));
        let given = only(parts.iter().filter(|it| (self.is_given)(it.node)));
        let parent = parts.first()?.parent;
        let is_shared =
            !std::ptr::eq(parent, self.values) && parts.iter().all(|it| std::ptr::eq(it.parent, parent));
        only(parts.iter()).or(given).map(|it| it.node).or(is_shared.then_some(parent)).map(Node::location)
    }

    /// What the actions on these lines read.
    fn supplies<'l>(&self, lines: impl Iterator<Item = &'l Line>) -> Vec<Supply<'a>> {
        let top = |node: &'a Node| Supply { key: "", node, parent: node };
        let step = |found: Vec<Supply<'a>>, step: &String| {
            let children =
                found.into_iter().flat_map(|Supply { node: parent, .. }| {
                    let entries = parent.entries().iter().map(|(key, node)| (key.as_str(), node));
                    entries
                        .chain(parent.items().iter().map(|node| ("", node)))
                        .map(move |(key, node)| Supply { key, node, parent })
                });
            children.filter(|it| step == EACH || it.key == step).collect()
        };
        let mut all = Vec::new();
        for read in lines.flat_map(|line| &line.uses) {
            all.extend(match read {
                Use::Value(path) => {
                    match self.global.filter(|_| path.first().is_some_and(|it| it == "global")) {
                        Some(global) => path[1..].iter().fold(vec![top(global)], step),
                        None => path.iter().fold(vec![top(self.values)], step),
                    }
                }
                Use::Files(Some(name)) if self.files.get(name).is_some() => step(vec![top(self.files)], name),
                Use::Files(_) => vec![top(self.files)],
                Use::Include(_) => Vec::new(),
            });
        }
        let mut seen = std::collections::HashSet::new();
        all.retain(|it| {
            !matches!(it.node.content, Content::Null) && seen.insert(std::ptr::from_ref(it.node))
        });
        all
    }
}

/// The line of a map's key, and those that it holds. A key may be a hole too.
fn key<'l>(block: &'l [Line], step: &str, value: &Value) -> Option<(&'l Line, &'l [Line])> {
    let entries = heads(block).filter_map(|at| Some((at, block[at].entry()?)));
    let fitting = entries.filter(|(_, (key, _))| *key == step || !value.is_null() && fits(key, step));
    let at = best(fitting.map(|(at, (key, pattern))| ((key == step, likeness(pattern, value)), at)))?;
    Some((&block[at], under(block, at)))
}

/// The one line of a value's text that reads so.
fn line_in(node: &Node, wanted: &str) -> Option<Location> {
    let (line, _) = only((1..).zip(node.text().lines()).filter(|(_, line)| line.trim() == wanted))?;
    Some(node.location_of(Some(line)))
}
