//! The calls in a Starlark file, as far as they can be known without running it.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tree_sitter::{Node, Parser};

/// Each line can double a text, and each bracket nests.
const MAX_TEXT: usize = 4096;
const MAX_ITEMS: usize = 256;
const MAX_DEPTH: usize = 32;

#[derive(Clone)]
pub enum Term {
    Text(String),
    List(Vec<String>),
    /// A value that is not a plain text is null.
    Map(serde_json::Map<String, Value>),
    Call(Rc<Call>),
    /// A list that holds calls, or values that are unknown.
    Mixed(Rc<[Term]>),
    False,
    Unknown,
}

pub struct Call {
    pub function: String,
    pub line: usize,
    /// Whether it stands in a function, a loop or a branch, and so may run any number of times.
    pub is_nested: bool,
    positional: Vec<Term>,
    named: BTreeMap<String, Term>,
}

impl Call {
    /// The argument of this name, or else the one at this place.
    pub fn argument(&self, name: &str, place: Option<usize>) -> Option<&Term> {
        self.named.get(name).or_else(|| self.positional.get(place?))
    }

    /// Those of the arguments that are given by name.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.named.keys().map(String::as_str)
    }
}

impl Term {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// One text counts as a list of it.
    pub fn texts(&self) -> Option<Vec<String>> {
        match self {
            Self::Text(text) => Some(vec![text.clone()]),
            Self::List(texts) => Some(texts.clone()),
            _ => None,
        }
    }
}

/// The calls that are statements of their own, in order.
pub fn calls(text: &str) -> Result<Vec<Rc<Call>>> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_starlark::LANGUAGE.into())?;
    let tree = parser.parse(text, None).context("it cannot be parsed")?;
    let mut file = File { text, names: HashMap::new() };
    let mut calls = Vec::new();
    let mut pending = Vec::from_iter(children(tree.root_node()).into_iter().rev().map(|node| (node, false)));
    while let Some((node, is_nested)) = pending.pop() {
        match node.kind() {
            _ if node.has_error() => bail!("the statement at line {} is not Starlark", line(node)),
            "call" => calls.push(file.call(node, is_nested, 0)),
            "assignment" | "augmented_assignment" => {
                let is_certain = node.kind() == "assignment" && !is_nested;
                let value = if is_certain { file.field(node, "right", 0) } else { Term::Unknown };
                // As in `args['A'] = ...`, after which `args` is not known.
                match file.source(node.child_by_field_name("left")) {
                    part if part.contains('[') => {
                        file.names.remove(part.split('[').next().unwrap_or_default())
                    }
                    name => file.names.insert(name, value),
                };
            }
            kind => {
                let is_nested = is_nested || kind != "expression_statement";
                pending.extend(children(node).into_iter().rev().map(|node| (node, is_nested)));
            }
        }
        // As in `files.append(...)`.
        if let Some((name, _)) =
            calls.last().filter(|_| node.kind() == "call").and_then(|it| it.function.split_once('.'))
        {
            file.names.remove(name);
        }
    }
    Ok(calls)
}

struct File<'a> {
    text: &'a str,
    names: HashMap<&'a str, Term>,
}

impl<'a> File<'a> {
    fn source(&self, node: Option<Node<'_>>) -> &'a str {
        node.map_or("", |node| &self.text[node.byte_range()])
    }

    fn field(&self, node: Node<'_>, name: &str, depth: usize) -> Term {
        node.child_by_field_name(name).map_or(Term::Unknown, |child| self.term(child, depth + 1))
    }

    fn call(&self, node: Node<'_>, is_nested: bool, depth: usize) -> Rc<Call> {
        let (mut positional, mut named) = (Vec::new(), BTreeMap::new());
        for argument in node.child_by_field_name("arguments").map(children).unwrap_or_default() {
            match argument.child_by_field_name("name") {
                Some(name) => drop(
                    named.insert(self.source(Some(name)).to_owned(), self.field(argument, "value", depth)),
                ),
                None => positional.push(self.term(argument, depth + 1)),
            }
        }
        let function = self.source(node.child_by_field_name("function")).to_owned();
        Rc::new(Call { function, line: line(node), is_nested, positional, named })
    }

    fn term(&self, node: Node<'_>, depth: usize) -> Term {
        let parts = children(node);
        let mut terms = parts.iter().map(|part| self.term(*part, depth + 1));
        match node.kind() {
            _ if depth > MAX_DEPTH || parts.len() > MAX_ITEMS => Term::Unknown,
            "identifier" => self.names.get(self.source(Some(node))).cloned().unwrap_or(Term::Unknown),
            "call" => Term::Call(self.call(node, false, depth)),
            "false" => Term::False,
            "parenthesized_expression" => terms.next().unwrap_or(Term::Unknown),
            "string" => {
                let text = self.source(parts.iter().copied().find(|part| part.kind() == "string_content"));
                if text.contains('\\') || parts.len() > 3 {
                    Term::Unknown
                } else {
                    Term::Text(text.to_owned())
                }
            }
            "list" | "tuple" => {
                let terms: Vec<Term> = terms.collect();
                let texts: Option<_> = terms.iter().map(|term| term.text().map(str::to_owned)).collect();
                let is_flat = terms.iter().all(|term| !matches!(term, Term::Mixed(_)));
                texts.map_or(if is_flat { Term::Mixed(terms.into()) } else { Term::Unknown }, Term::List)
            }
            "dictionary" => {
                let pair = |pair: &Node<'_>| {
                    let (key, value) = (self.field(*pair, "key", depth), self.field(*pair, "value", depth));
                    Some((key.text()?.to_owned(), value.text().into()))
                };
                parts.iter().map(pair).collect::<Option<_>>().map_or(Term::Unknown, Term::Map)
            }
            "binary_operator" if self.source(node.child_by_field_name("operator")) == "+" => {
                match (self.field(node, "left", depth), self.field(node, "right", depth)) {
                    (Term::Text(left), Term::Text(right)) if left.len() + right.len() <= MAX_TEXT => {
                        Term::Text(left + &right)
                    }
                    (Term::List(left), Term::List(right)) if left.len() + right.len() <= MAX_ITEMS => {
                        Term::List([left, right].concat())
                    }
                    _ => Term::Unknown,
                }
            }
            _ => Term::Unknown,
        }
    }
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn line(node: Node<'_>) -> usize {
    node.start_position().row + 1
}
