//! Reading YAML and JSON as kubectl reads them. Errors give the line but never quote it, since it
//! may belong to a Secret.

mod load;
mod node;
mod scalar;
mod syntax;

use std::ops::Range;

use anyhow::Result;
use serde_json::Value;
use serde_saphyr::granit_parser::ScanError;

pub use self::load::Memory;
pub use self::node::{Content, Location, Node};
use self::syntax::Text;
use crate::sys::budget::Budget;
use crate::sys::files;

/// One of a file's documents.
pub struct Document {
    pub value: Value,
    /// Where it is in the text, in bytes.
    pub range: Range<usize>,
    /// The number of lines before it.
    pub lines_before: usize,
}

/// A fault in a file's text.
#[derive(Debug, thiserror::Error)]
#[error("{what} at line {line}, column {column}")]
pub struct SyntaxError {
    what: String,
    pub line: usize,
    column: usize,
}

/// The documents of a YAML or JSON file.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>> {
    let documents = read(&decode(bytes)?, &mut Memory::new(&Budget::default()))?;
    Ok(documents.into_iter().map(|document| document.value).collect())
}

/// A YAML file's text. Files that were joined together each bring their byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String> {
    Ok(files::decode(bytes)?.replace("\n\u{feff}", "\n"))
}

/// The documents of a text that are not empty.
pub fn read(text: &str, memory: &mut Memory) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    let (mut lines_before, mut counted) = (0, 0);
    for range in split(text) {
        lines_before += text[counted..range.start].matches('\n').count();
        counted = range.start;
        let part = &text[range.clone()];
        if let Some(value) = load::json(part, memory)? {
            documents.push(Document { value, range, lines_before });
            continue;
        }
        let loaded = load::values(&Text::new(part), memory);
        let values = loaded.map_err(|error| match error.downcast::<ScanError>() {
            Ok(error) => {
                let (line, column) = (lines_before + error.marker().line(), error.marker().col() + 1);
                SyntaxError { what: error.info().to_string(), line, column }.into()
            }
            Err(other) => other,
        })?;
        let values = values.into_iter().filter(|value| !value.is_null());
        documents.extend(values.map(|value| Document { value, range: range.clone(), lines_before }));
    }
    Ok(documents)
}

/// Where each document lies: JSON objects that follow each other, or else YAML between `---` lines.
fn split(text: &str) -> Vec<Range<usize>> {
    let mut starts = vec![0];
    let mut json = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    while text[json.byte_offset()..].trim_start().starts_with('{') && matches!(json.next(), Some(Ok(_))) {
        starts.push(json.byte_offset());
    }
    let mut offset = starts[starts.len() - 1];
    // A directive such as `%YAML 1.1` belongs to the document after it.
    let mut follows_directive = false;
    for line in text[offset..].split_inclusive('\n') {
        let rest = line.strip_prefix("---");
        if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n', '#'])) {
            if !std::mem::take(&mut follows_directive) {
                // To kubectl `---#` is a separator and a comment, and to YAML it is text.
                starts.extend([offset, offset + if line.starts_with("---#") { 3 } else { 0 }]);
            }
        } else if (line.starts_with("%YAML ") || line.starts_with("%TAG ")) && !follows_directive {
            starts.push(offset);
            follows_directive = true;
        }
        offset += line.len();
    }
    starts.push(text.len());
    starts.windows(2).map(|pair| pair[0]..pair[1]).filter(|range| !range.is_empty()).collect()
}

/// A value as YAML, for people.
pub fn to_string(value: &Value) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn one(text: &str) -> Value {
        let [document] = documents(text.as_bytes()).unwrap().try_into().unwrap();
        document
    }

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let text = "[0644, 0o17, 0X1F, 0b11, 1_000, -0x10, 089, 1e3, 1.5, .5, yes, yEs, ~, nUll, '1', 1:30, \
                    2024-01-01, 5e12345, 0x, +, !!str 1, !!int '2', !!binary aGk=]";
        let expected = json!([
            420,
            15,
            31,
            3,
            1000,
            -16,
            89,
            1000,
            1.5,
            0.5,
            true,
            "yEs",
            null,
            "nUll",
            "1",
            "1:30",
            "2024-01-01",
            "5e12345",
            "0x",
            "+",
            "1",
            2,
            "hi"
        ]);
        assert_eq!(one(text), expected);
    }

    #[test]
    fn a_key_is_read_as_a_scalar_and_then_spelled_again() {
        let keys = one("{on: a, n: b, 010: c, 1.50: d, 'y': e, 1e7: f}");
        assert_eq!(keys, json!({"true": "a", "false": "b", "8": "c", "1.5": "d", "y": "e", "1e+07": "f"}));
    }

    #[test]
    fn the_later_of_a_key_and_a_merge_wins() {
        let text = "a: &a {x: 1, z: 1}\nb: &b {x: 2}\nc: {x: 0, <<: *a}\nd: {<<: [*b, *a], z: 3, z: 4}";
        let read = one(text);
        assert_eq!((&read["c"], &read["d"]), (&json!({"x": 1, "z": 1}), &json!({"x": 2, "z": 4})));
    }

    #[test]
    fn a_dash_may_stand_alone_in_a_list() {
        assert_eq!(
            one("{a: [tar, xf, -], b: [-, 'x-]']}"),
            json!({"a": ["tar", "xf", "-"], "b": ["-", "x-]"]})
        );
    }

    #[test]
    fn a_colon_may_end_a_word_in_a_list() {
        let read = one("b: [localhost:, 'x:]']\nc: |\n  [a:]\n");
        assert_eq!(read, json!({"b": ["localhost:", "x:]"], "c": "[a:]\n"}));
    }

    #[test]
    fn what_only_kubectls_parser_takes_is_refused_with_its_cause() {
        for (text, cause) in
            [("a: 1\nb: \"x\"#c", "comments must be separated"), ("a: 1\nb: \"it\\'s\"", "escape")]
        {
            let error = documents(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains("line 2"), "{error}");
        }
    }

    #[test]
    fn json_objects_may_follow_each_other() {
        let read = documents(br#"{"a": "\/\ud83d\ude00"}{"b": 1.0} {"c": null}"#).unwrap();
        assert_eq!(read, [json!({"a": "/😀"}), json!({"b": 1}), json!({"c": null})]);
    }

    #[test]
    fn an_error_counts_lines_from_the_top_of_the_file() {
        let error = documents(b"a: 1\n---\nb: 2\nc: *nothing\n").unwrap_err().to_string();
        assert!(error.contains("line 4"), "{error}");
    }

    #[test]
    fn aliases_may_be_many_but_not_explode() {
        assert_eq!(one(&format!("[&a {{x: 1}}, {}]", "*a, ".repeat(5000)))[5000], json!({"x": 1}));
        let level = |n: usize| format!("k{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9));
        let bomb: String = ["k0: &a0 x\n".to_owned()].into_iter().chain((0..9).map(level)).collect();
        assert!(documents(bomb.as_bytes()).unwrap_err().to_string().contains("aliases"));
    }

    #[test]
    fn files_share_one_limit_and_give_it_back() {
        let text = format!("[&a {}, {}]", "x".repeat(1 << 20), "*a, ".repeat(30));
        let budget = Budget::default();
        let mut first = Memory::new(&budget);
        assert!(read(&text, &mut first).is_ok());
        assert!(read(&text, &mut Memory::new(&budget)).is_err());
        drop(first);
        assert!(read(&text, &mut Memory::new(&budget)).is_ok());
    }
}
