//! Where in the project an object, or a field of it, is written. Objects keep only a share of their
//! file's text, and a line is looked for when it is asked for.

use std::ops::Range;
use std::sync::Arc;

use super::yaml;

/// A place in the project.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// From the project's folder.
    pub file: String,
    /// From 1.
    pub line: Option<u32>,
}

/// A file of the project, as it was when it was read.
#[derive(Debug)]
pub struct SourceFile {
    pub path: String,
    pub text: String,
}

/// The text that an object was made from.
#[derive(Clone, Debug)]
pub enum Written {
    /// A YAML or JSON document.
    Document {
        file: Arc<SourceFile>,
        range: Range<usize>,
        lines_before: usize,
        /// The object's index in each list that holds it, outermost first.
        items: Vec<usize>,
    },
    /// A chart's template, which is not YAML until it is rendered.
    Template(Arc<SourceFile>),
}

impl Written {
    /// The place of the field at a JSON pointer, or of the nearest parent that is written.
    pub fn locate(&self, kind: &str, pointer: &str) -> Location {
        let steps: Vec<String> =
            pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
        let steps = steps.iter().map(String::as_str);
        let (file, line) = match self {
            Self::Document { file, range, lines_before, items } => {
                let items: Vec<String> = items.iter().map(usize::to_string).collect();
                let path: Vec<&str> = items.iter().flat_map(|index| ["items", index]).chain(steps).collect();
                (file, Some(lines_before + yaml::line_of(&file.text[range.clone()], &path)))
            }
            Self::Template(file) => (file, line_in_template(&file.text, kind, steps)),
        };
        Location { file: file.path.clone(), line: line.and_then(|line| line.try_into().ok()) }
    }
}

/// Goes by indentation, and only as far as there is one candidate: a loop or a condition can make
/// any line of a template into any item of a list.
fn line_in_template<'a>(text: &str, kind: &str, steps: impl Iterator<Item = &'a str>) -> Option<usize> {
    let lines: Vec<(usize, usize, &str)> = (1..)
        .zip(text.lines())
        .map(|(number, line)| (number, line, line.trim_start_matches([' ', '-'])))
        .filter(|(_, line, rest)| {
            line.starts_with("---") || !(rest.is_empty() || rest.starts_with(['{', '#']))
        })
        .map(|(number, line, rest)| match line.starts_with("---") {
            true => (number, 0, "---"),
            false => (number, line.len() - rest.len(), rest),
        })
        .collect();
    let names_kind = |&(_, indent, rest): &(usize, usize, &str)| {
        indent == 0
            && rest.strip_prefix("kind:").is_some_and(|name| name.trim().trim_matches(['"', '\'']) == kind)
    };
    let mut block = only(lines.split(|line| line.2 == "---").filter(|lines| lines.iter().any(names_kind)))?;
    let mut found = block[0].0;
    for step in steps.filter(|step| step.parse::<usize>().is_err()) {
        let Some(indent) = block.iter().map(|line| line.1).min() else { break };
        let has_key = |&index: &usize| {
            block[index].1 == indent
                && block[index].2.strip_prefix(step).is_some_and(|rest| rest.starts_with(':'))
        };
        let Some(index) = only((0..block.len()).filter(has_key)) else { break };
        found = block[index].0;
        let below = &block[index + 1..];
        block = &below[..below.iter().take_while(|line| line.1 > indent).count()];
    }
    Some(found)
}

fn only<T>(mut candidates: impl Iterator<Item = T>) -> Option<T> {
    candidates.next().filter(|_| candidates.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::object;

    #[test]
    fn a_field_or_its_nearest_parent_is_found_in_a_manifest() {
        let text = "# a\n---\nkind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: a}}\n\
                    - apiVersion: v1\n  kind: Pod\n  metadata: {name: b}\n  spec:\n    containers:\n    \
                    - args: [-]\n    - name: c\n      image: d\n";
        let objects = object::parse(text.as_bytes(), "a.yaml").unwrap();
        let line = |index: usize, pointer| objects[index].locate(pointer).unwrap().line.unwrap();
        assert_eq!((line(0, ""), line(1, "")), (5, 6));
        assert_eq!(line(1, "/spec/containers/1/image"), 13);
        assert_eq!(line(1, "/spec/containers/0/image"), 11);
    }

    #[test]
    fn a_template_is_followed_while_there_is_one_candidate() {
        let text = "kind: Pod\n---\n{{- if .Values.on }}\napiVersion: v1\nkind: Service\nspec:\n  ports:\n  \
                    - port: 1\n    targetPort: {{ .Values.port }}\n  - port: 2\n{{- end }}\n";
        let template = Written::Template(Arc::new(SourceFile { path: "t.yaml".into(), text: text.into() }));
        let line = |kind, pointer| template.locate(kind, pointer).line;
        assert_eq!(line("Service", ""), Some(4));
        assert_eq!(line("Service", "/spec/ports/0/targetPort"), Some(9));
        assert_eq!(line("Service", "/spec/ports/1/port"), Some(7));
        assert_eq!(line("Job", ""), None);
    }
}
