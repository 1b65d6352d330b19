//! Where in the project an object, or a field of it, is written. Objects keep only a share of their
//! file's text, and a line is looked for when it is asked for.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;
use xianyun_cli_def::workloads::Failure;

use super::object::Id;
pub use super::yaml::Location;
use super::yaml::{Content, Node, SyntaxError};

/// The keys by which Kubernetes tells the items of a list apart, the most telling first.
const ITEM_KEYS: [&str; 8] =
    ["mountPath", "devicePath", "containerPort", "port", "name", "ip", "topologyKey", "key"];

/// What an object was made from.
pub trait Written: Debug + Send + Sync {
    /// The place of a field or of a line of its text, or else of the nearest parent that is written.
    fn locate(&self, body: &Value, field: &[String], line: Option<u32>) -> Option<Location>;

    /// The object's name there, if it may differ.
    fn name(&self) -> Option<&str> {
        None
    }
}

/// An error that knows where it is written. Whatever context is put around it, that stays known.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{words}")]
pub struct Placed {
    pub words: String,
    pub object: Option<Id>,
    pub location: Option<Location>,
}

impl Placed {
    /// All of an error's words, at its own place if it has one, and otherwise at `location`.
    pub fn new(error: &anyhow::Error, location: impl FnOnce() -> Option<Location>) -> Self {
        let (object, own) =
            error.downcast_ref().map_or((None, None), |it: &Self| (it.object.clone(), it.location.clone()));
        Self { words: format!("{error:#}"), object, location: own.or_else(location) }
    }

    /// An error of reading a file, at the line of its bad YAML if it has that.
    pub fn in_file(error: &anyhow::Error, file: &str) -> Self {
        let line = error.downcast_ref().map_or(1, |it: &SyntaxError| it.line);
        Self::new(error, || Some(Location { file: file.to_owned(), line: line.try_into().ok() }))
    }

    /// The failure, with this error's object and place.
    pub fn mark(&self, failure: Failure) -> Failure {
        Failure { object: self.object.as_ref().map(Id::to_string), ..at(self.location.clone(), failure) }
    }
}

/// The failure, at a place.
pub fn at(location: Option<Location>, failure: Failure) -> Failure {
    let (file, line) = location.map_or((None, None), |it| (Some(it.file), it.line));
    Failure { file, line, ..failure }
}

/// A file of the project, as it was when it was read.
#[derive(Debug)]
pub struct SourceFile {
    pub path: String,
    pub text: String,
}

/// A YAML or JSON document.
#[derive(Debug)]
pub struct Document {
    pub file: Arc<SourceFile>,
    pub range: Range<usize>,
    pub lines_before: usize,
    /// The object's index in each list that holds it, outermost first.
    pub items: Vec<usize>,
}

impl Document {
    pub fn node(&self) -> Node {
        let first = u32::try_from(self.lines_before + 1).unwrap_or(u32::MAX);
        let text = Node::file(&self.file.path, first, &self.file.text[self.range.clone()]);
        let item = |list: Node, index: &usize| list.get("items")?.items().get(*index).cloned();
        let found = text.documents().pop().and_then(|whole| self.items.iter().try_fold(whole, item));
        found.unwrap_or(text.holding(Content::Null))
    }
}

impl Written for Document {
    fn locate(&self, body: &Value, field: &[String], line: Option<u32>) -> Option<Location> {
        let mut node = self.node();
        fold_string_data(&mut node);
        Some(locate(&node, body, field, line))
    }
}

/// The keys and indexes of a JSON pointer.
pub fn steps(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

/// A key as one step of a JSON pointer.
pub fn step(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// What is under a key or at an index; null if nothing is.
pub fn child<'a>(value: &'a Value, step: &str) -> &'a Value {
    step.parse::<usize>().ok().and_then(|index| value.get(index)).unwrap_or(&value[step])
}

/// Puts a Secret's `stringData` under `data`, where its object has it.
pub fn fold_string_data(node: &mut Node) {
    if node.text_at(&["kind"]) != "Secret" {
        return;
    }
    let plain = node.get("stringData").cloned();
    let Some(mut data) = node.remove("data").or(plain.clone()) else { return };
    if let Content::Map(entries) = &mut data.content {
        for (_, encoded) in entries.iter_mut() {
            // The lines of base64 are not those of the text.
            encoded.content = Content::Text(String::new(), Vec::new());
        }
        entries.extend(plain.iter().flat_map(Node::entries).cloned());
    }
    node.set("data", data);
}

/// [`Written::locate`] for the object `body` that was made of `node`.
pub fn locate(mut node: &Node, mut body: &Value, field: &[String], line: Option<u32>) -> Location {
    for step in field {
        let Some(found) = counterpart(node, body, step) else { return node.location() };
        (node, body) = (found, child(body, step));
    }
    node.location_of(line)
}

/// What in `node` became the child of `body` at this step. A list may have been sorted or added to since.
pub fn counterpart<'a>(node: &'a Node, body: &Value, step: &str) -> Option<&'a Node> {
    let Value::Array(list) = body else { return node.get(step) };
    let (written, index) = (node.items(), step.parse::<usize>().ok()?);
    let item = list.get(index)?;
    let agreeing = |node: &Node| {
        ITEM_KEYS.iter().filter(|key| node.get(key).is_some_and(|it| it.says(&item[key]))).count()
    };
    let likeness = |node: &Node| if node.says(item) { ITEM_KEYS.len() } else { agreeing(node) };
    let best = written.iter().map(likeness).max()?;
    let in_place = written.get(index).filter(|node| written.len() == list.len() && likeness(node) == best);
    in_place.or_else(|| only(written.iter().filter(|node| best > 0 && likeness(node) == best)))
}

/// The one candidate, unless there are more.
pub fn only<T>(mut candidates: impl Iterator<Item = T>) -> Option<T> {
    candidates.next().filter(|_| candidates.next().is_none())
}

#[cfg(test)]
mod tests {
    use crate::k8s::manifest;
    use crate::k8s::object::Object;

    /// The last object of a text, as it is read from each way of saving it, with the lines that this adds.
    fn saved(text: &str) -> impl Iterator<Item = (Object, u32)> {
        let ways = [(text.to_owned(), 0), (format!("\u{feff}\r\n\r\n{}", text.replace('\n', "\r\n")), 2)];
        ways.into_iter()
            .map(|(text, added)| (manifest::parse(text.as_bytes(), "a.yaml").unwrap().pop().unwrap(), added))
    }

    #[test]
    fn a_field_or_its_nearest_parent_is_found_in_a_manifest() {
        let text = "# a\n---\nkind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: a}}\n\
                    - apiVersion: v1\n  kind: Pod\n  metadata: {name: b}\n  spec:\n    containers:\n    \
                    - args: [-]\n    - name: c\n      image: d\n";
        for (pod, added) in saved(text) {
            let line = |pointer| pod.locate(pointer).unwrap().line.unwrap() - added;
            assert_eq!(["", "/spec/containers/1/image", "/spec/containers/0/image"].map(line), [6, 13, 11]);
            assert_eq!(pod.written_name(), "b");
        }
    }

    #[test]
    fn a_line_of_a_text_is_found_in_every_style() {
        let text = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: a}
data:
  literal: | # a comment

    one

    two
  folded: >
    one
    still one

    two
      three
  double: "one\n\
    t\x77o \" still
    two\nthree"
  single: 'it''s

    two'
  plain:
    one

    two
  short: "one\ntwo"
"#;
        let expected = [
            ("literal", 2, 7),
            ("literal", 3, 8),
            ("literal", 4, 9),
            ("literal", 5, 5),
            ("literal", 0, 5),
            ("folded", 1, 11),
            ("folded", 2, 14),
            ("folded", 3, 15),
            ("double", 2, 17),
            ("double", 3, 18),
            ("single", 2, 21),
            ("plain", 1, 23),
            ("plain", 2, 25),
            ("short", 2, 26),
            ("missing", 2, 4),
        ];
        for (map, added) in saved(text) {
            for (key, line, expected) in expected {
                let found = map.locate_line(&format!("/data/{key}"), line).unwrap().line.unwrap();
                assert_eq!(found - added, expected, "{key} {line}");
            }
        }
    }

    #[test]
    fn a_secret_is_found_under_either_key() {
        let text = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndata:\n  a: YQ==\n  b: Yg==\nstringData:\n  b: |\n    x\n    y\n";
        for (secret, added) in saved(text) {
            let line = |pointer| secret.locate_line(pointer, 2).unwrap().line.unwrap() - added;
            assert_eq!(["/data/a", "/data/b"].map(line), [5, 10]);
        }
    }

    #[test]
    fn an_alias_leads_to_its_anchor() {
        let text = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  labels: &all\n    app: a\n    tier: b\n\
                    data:\n  <<: *all\n  tier: c\n";
        for (map, added) in saved(text) {
            assert_eq!(
                ["/data/app", "/data/tier"].map(|it| map.locate(it).unwrap().line.unwrap() - added),
                [6, 10]
            );
        }
    }
}
