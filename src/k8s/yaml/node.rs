//! YAML in which every value knows its file and line.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span, StrInput};

use super::load::MAX_DEPTH;
use super::syntax::Text;

/// In one document, with its aliases expanded. A larger one is known only by its first line.
const MAX_NODES: usize = 1_000_000;

/// A place in the project.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// From the project's folder.
    pub file: String,
    /// From 1.
    pub line: Option<u32>,
}

/// A value, at the line of its key or where its item begins.
#[derive(Clone, Debug)]
pub struct Node {
    pub file: Arc<str>,
    pub line: u32,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    /// Any scalar, with the file's line on which each of its own lines begins.
    Text(String, Vec<u32>),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    /// A file, or the part of it that begins at `line`, as one text.
    pub fn file(path: &str, line: u32, text: &str) -> Self {
        let lines = (line..).take(text.lines().count()).collect();
        Self { file: path.into(), line, content: Content::Text(text.to_owned(), lines) }
    }

    /// Other content at the same place.
    pub fn holding(&self, content: Content) -> Self {
        Self { file: self.file.clone(), line: self.line, content }
    }

    /// Its text, read as YAML or JSON. Empty and faulty documents are left out.
    pub fn documents(&self) -> Vec<Self> {
        let (text, mut lines_before, mut counted) = (self.text(), 0, 0);
        let read = |range: std::ops::Range<usize>| {
            lines_before += text[counted..range.start].matches('\n').count();
            counted = range.start;
            let text = Text::new(&text[range]);
            let anchors = HashMap::new();
            let mut reader =
                Reader { text: &text, parser: text.parser(), host: self, lines_before, anchors, nodes: 0 };
            let first = std::iter::from_fn(|| reader.next()).find(|(event, _)| event.is_node())?;
            reader.node(first, 0).filter(|node| !matches!(node.content, Content::Null))
        };
        super::split(text).into_iter().filter_map(read).collect()
    }

    /// The first place in its text that is not YAML.
    pub fn syntax_error(&self) -> Option<Location> {
        let error = super::documents(self.text().as_bytes()).err()?.downcast::<super::SyntaxError>().ok()?;
        Some(self.location_of(error.line.try_into().ok()))
    }

    pub fn location(&self) -> Location {
        Location { file: self.file.to_string(), line: Some(self.line) }
    }

    /// Where a line of its text is, counted from 1, or else where it is itself.
    pub fn location_of(&self, line: Option<u32>) -> Location {
        Location { line: Some(line.map_or(self.line, |line| self.line_of(line as usize))), ..self.location() }
    }

    fn line_of(&self, line: usize) -> u32 {
        let Content::Text(_, lines) = &self.content else { return self.line };
        line.checked_sub(1).and_then(|index| lines.get(index)).copied().unwrap_or(self.line)
    }

    /// Empty unless it is a scalar.
    pub fn text(&self) -> &str {
        if let Content::Text(text, _) = &self.content { text } else { "" }
    }

    pub fn items(&self) -> &[Self] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub fn entries(&self) -> &[(String, Self)] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    /// What is under a key or at an index.
    pub fn get(&self, step: &str) -> Option<&Self> {
        let entry = self.entries().iter().rfind(|(key, _)| key == step).map(|(_, value)| value);
        entry.or_else(|| self.items().get(step.parse::<usize>().ok()?))
    }

    pub fn get_mut(&mut self, step: &str) -> Option<&mut Self> {
        match &mut self.content {
            Content::Map(entries) => entries.iter_mut().rfind(|(key, _)| key == step).map(|(_, value)| value),
            Content::List(items) => items.get_mut(step.parse::<usize>().ok()?),
            _ => None,
        }
    }

    pub fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |node, step| node.get(step))
    }

    /// The text at a path; empty if there is none.
    pub fn text_at(&self, path: &[&str]) -> &str {
        self.at(path).map_or("", Self::text)
    }

    /// Sets a key. Whatever is not a map becomes one.
    pub fn set(&mut self, key: &str, value: Self) {
        match &mut self.content {
            Content::Map(entries) => match entries.iter_mut().rfind(|(other, _)| other == key) {
                Some(entry) => entry.1 = value,
                None => entries.push((key.to_owned(), value)),
            },
            other => *other = Content::Map(vec![(key.to_owned(), value)]),
        }
    }

    /// Takes out what is under a key or at an index.
    pub fn remove(&mut self, step: &str) -> Option<Self> {
        match &mut self.content {
            Content::Map(entries) => {
                entries.extract_if(.., |(key, _)| key == step).last().map(|(_, value)| value)
            }
            Content::List(items) => {
                step.parse().ok().filter(|&at| at < items.len()).map(|at| items.remove(at))
            }
            _ => None,
        }
    }

    /// Whether it says the same as a value, be that a number or its digits as text.
    pub fn says(&self, value: &Value) -> bool {
        match (&self.content, value) {
            (Content::Null, Value::Null) => true,
            (Content::Text(text, _), Value::String(other)) => text == other,
            (Content::Text(text, _), _) => super::scalar::resolve(text.clone(), None).as_ref() == Ok(value),
            (Content::List(items), Value::Array(others)) => {
                items.len() == others.len() && items.iter().zip(others).all(|(item, other)| item.says(other))
            }
            (Content::Map(entries), Value::Object(others)) => {
                entries.len() == others.len() && entries.iter().all(|(key, node)| node.says(&value[key]))
            }
            _ => false,
        }
    }
}

struct Reader<'a> {
    text: &'a Text<'a>,
    parser: Parser<'a, StrInput<'a>>,
    /// The text that holds the document.
    host: &'a Node,
    lines_before: usize,
    /// Each with its number of nodes.
    anchors: HashMap<usize, (Content, usize)>,
    nodes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<(Event<'a>, Span)> {
        self.parser.next_event()?.ok()
    }

    fn line(&self, line: usize) -> u32 {
        self.host.line_of(self.lines_before + line)
    }

    fn node(&mut self, (event, span): (Event<'a>, Span), depth: usize) -> Option<Node> {
        let (before, anchor) = (self.nodes, event.anchor_id());
        self.nodes += 1;
        if self.nodes > MAX_NODES || depth > MAX_DEPTH {
            return None;
        }
        let content = match event {
            Event::Alias(anchor) => {
                let (content, nodes) = self.anchors.get(&anchor)?;
                self.nodes += nodes;
                content.clone()
            }
            Event::Scalar(text, ScalarStyle::Plain, ..) if matches!(&*text, "" | "~" | "null") => {
                Content::Null
            }
            Event::Scalar(text, style, ..) => {
                let text = self.text.reveal(text);
                // A long text weighs as much as many nodes.
                self.nodes += text.len() / 128;
                let lines = starts_of_lines(&text, self.text.slice(&span), style);
                Content::Text(
                    text,
                    lines.into_iter().map(|line| self.line(span.start.line() + line)).collect(),
                )
            }
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some(item) = Some(self.next()?).filter(|(event, _)| event.is_node()) {
                    items.push(self.node(item, depth + 1)?);
                }
                Content::List(items)
            }
            Event::MappingStart(..) => Content::Map(self.entries(depth + 1)?),
            _ => return None,
        };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, (content.clone(), self.nodes - before));
            self.nodes += self.nodes - before;
        }
        Some(Node { file: self.host.file.clone(), line: self.line(span.start.line()), content })
    }

    /// Of two with one key the later counts, as it does when values are loaded.
    fn entries(&mut self, depth: usize) -> Option<Vec<(String, Node)>> {
        let mut entries = Vec::new();
        while let Some(key) = Some(self.next()?).filter(|(event, _)| event.is_node()) {
            let key = self.node(key, depth)?;
            let value = self.next()?;
            let value = Node { line: key.line, ..self.node(value, depth)? };
            match key.text() {
                "<<" => entries
                    .extend(value.items().iter().rev().chain([&value]).flat_map(Node::entries).cloned()),
                key => entries.push((key.to_owned(), value)),
            }
        }
        Some(entries)
    }
}

/// For each line of a scalar, how many lines after its first it begins in the file. Folding and
/// indentation only change white space, so the two are matched by their other characters.
fn starts_of_lines(value: &str, written: &str, style: ScalarStyle) -> Vec<usize> {
    if !written.contains('\n') {
        return vec![0; value.lines().count()];
    }
    let is_quoted = matches!(style, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted);
    let (mut chars, mut line) = (written.chars().skip(usize::from(is_quoted)), 0);
    let mut next_visible = || loop {
        let visible = match (chars.next()?, style) {
            ('\'', ScalarStyle::SingleQuoted) => chars.next()?,
            ('\\', ScalarStyle::DoubleQuoted) => match chars.next()? {
                'n' | 'r' | 't' | 'f' | 'v' | 'N' | '_' | 'L' | 'P' => ' ',
                kind @ ('x' | 'u' | 'U') => {
                    let digits: String = chars
                        .by_ref()
                        .take(if kind == 'x' {
                            2
                        } else if kind == 'u' {
                            4
                        } else {
                            8
                        })
                        .collect();
                    Some(char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?)
                        .filter(|c| *c != '\n')
                        .unwrap_or(' ')
                }
                other => other,
            },
            (other, _) => other,
        };
        line += usize::from(visible == '\n');
        if !visible.is_whitespace() {
            return Some(line);
        }
    };
    let mut last = 0;
    let start = |text: &str| {
        let mut lines = text.chars().filter(|c| !c.is_whitespace()).map_while(|_| next_visible());
        let first = lines.next().unwrap_or(last + usize::from(style == ScalarStyle::Literal));
        last = lines.last().unwrap_or(first);
        first
    };
    value.lines().map(start).collect()
}
