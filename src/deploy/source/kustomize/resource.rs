//! An object on its way through a kustomization, and the built-in transformers' work on it.

use regex::Regex;

use crate::k8s::kinds::WorkloadKind;
use crate::k8s::location;
use crate::k8s::yaml::{Content, Node};

#[derive(Debug)]
pub struct Resource {
    pub node: Node,
    /// Each namespace and name that it has had, in order. A patch may go by any of them.
    pub names: Vec<(String, String)>,
}

impl Resource {
    pub fn new(mut node: Node) -> Self {
        location::fold_string_data(&mut node);
        let name = |key| node.text_at(&["metadata", key]).to_owned();
        Self { names: vec![(name("namespace"), name("name"))], node }
    }

    pub fn kind(&self) -> &str {
        self.node.text_at(&["kind"])
    }

    /// Its namespace and name as they are now.
    pub fn current(&self) -> &(String, String) {
        &self.names[self.names.len() - 1]
    }

    pub fn goes_by(&self, kind: &str, namespace: &str, name: &str) -> bool {
        self.kind() == kind
            && self
                .names
                .iter()
                .any(|it| it.1 == name && (namespace.is_empty() || or_default(&it.0) == namespace))
    }

    pub fn rename(&mut self, prefix: &str, suffix: &str) {
        if !matches!(self.kind(), "CustomResourceDefinition" | "Namespace" | "APIService") {
            let (namespace, name) = self.current();
            self.names.push((namespace.clone(), format!("{prefix}{name}{suffix}")));
        }
    }

    pub fn move_to(&mut self, namespace: &Node) {
        let name = if self.kind() == "Namespace" { namespace.text() } else { &self.current().1 };
        self.names.push((namespace.text().to_owned(), name.to_owned()));
        put(&mut self.node, &["metadata", "namespace"], namespace);
    }

    /// Sets labels or annotations, as `field` says, on itself and maybe on its pods and selector.
    pub fn mark(&mut self, field: &str, pairs: &Node, on_pods: bool, on_selector: bool) {
        let has = |path: &[&str]| self.node.at(path).is_some();
        let mut maps = vec![vec!["metadata", field]];
        for template in [&["spec", "template"][..], &["spec", "jobTemplate", "spec", "template"]] {
            maps.extend((on_pods && has(template)).then(|| [template, &["metadata", field]].concat()));
        }
        match self.kind() {
            _ if !on_selector => {}
            "Service" | "ReplicationController" => maps.push(vec!["spec", "selector"]),
            _ => maps.extend(
                ["selector", "podSelector"]
                    .map(|key| vec!["spec", key, "matchLabels"])
                    .into_iter()
                    .filter(|it| has(it)),
            ),
        }
        for (key, value) in pairs.entries() {
            maps.iter().for_each(|map| put(&mut self.node, &[map, &[key.as_str()][..]].concat(), value));
        }
    }

    /// Follows one entry of `replicas`.
    pub fn scale(&mut self, entry: &Node) {
        if let Some(count) = entry.get("count")
            && WorkloadKind::ALL
                .iter()
                .any(|it| it.has_replicas() && self.goes_by(it.name(), "", entry.text_at(&["name"])))
        {
            put(&mut self.node, &["spec", "replicas"], count);
        }
    }
}

fn or_default(namespace: &str) -> &str {
    if namespace.is_empty() { "default" } else { namespace }
}

/// Sets a value below maps that are made as needed.
pub fn put(node: &mut Node, path: &[&str], value: &Node) {
    let [key, rest @ ..] = path else { return *node = value.clone() };
    if node.get(key).is_none() {
        node.set(key, value.holding(Content::Null));
    }
    node.get_mut(key).into_iter().for_each(|child| put(child, rest, value));
}

/// Follows one entry of `images`. Where that changes just one part of the name, its line is the place.
pub fn change_images(node: &mut Node, entry: &Node) {
    let name = entry.text_at(&["name"]);
    let parts = ["newName", "newTag", "digest"].iter().filter_map(|key| entry.get(key));
    let place = location::only(parts).unwrap_or(entry);
    let Content::Map(entries) = &mut node.content else { return };
    for (key, value) in entries {
        let Content::List(items) = &mut value.content else {
            change_images(value, entry);
            continue;
        };
        for item in items {
            let rest = item
                .text_at(&["image"])
                .strip_prefix(name)
                .filter(|it| it.is_empty() || it.starts_with([':', '@']));
            match rest.filter(|_| key == "containers" || key == "initContainers") {
                Some(rest) => {
                    let text = entry.get("newName").map_or(name, Node::text).to_owned() + rest;
                    item.set("image", place.holding(Content::Text(text, Vec::new())));
                }
                None => change_images(item, entry),
            }
        }
    }
}

/// Which resources a patch's `target` picks.
pub fn selector(target: &Node) -> impl Fn(&Resource) -> bool {
    let [group, version, kind, namespace, name] =
        ["group", "version", "kind", "namespace", "name"].map(|key| {
            let pattern = Some(target.text_at(&[key])).filter(|it| !it.is_empty());
            let pattern = pattern.map(|pattern| Regex::new(&format!("^(?:{pattern})$")));
            move |text: &str| pattern.as_ref().is_none_or(|it| it.as_ref().is_ok_and(|it| it.is_match(text)))
        });
    move |resource| {
        let api_version = resource.node.text_at(&["apiVersion"]);
        let api_version = api_version.split_once('/').unwrap_or(("", api_version));
        let ends = [&resource.names[0], resource.current()];
        let meets = |key, field| meets(target.text_at(&[key]), resource.node.at(&["metadata", field]));
        group(api_version.0)
            && version(api_version.1)
            && kind(resource.kind())
            && ends.iter().any(|it| namespace(or_default(&it.0)))
            && ends.iter().any(|it| name(&it.1))
            && meets("labelSelector", "labels")
            && meets("annotationSelector", "annotations")
    }
}

/// Whether labels meet a selector such as `a=b,c notin (d,e),!f`.
fn meets(selector: &str, labels: Option<&Node>) -> bool {
    let mut is_in_set = false;
    let terms = selector.split(|c| {
        is_in_set = c == '(' || is_in_set && c != ')';
        c == ',' && !is_in_set
    });
    terms.map(str::trim).filter(|term| !term.is_empty()).all(|term| {
        let mut words = term.split(['=', '!', ' ', '(', ')', ',']).filter(|word| !word.is_empty());
        let value = words.next().and_then(|key| labels?.get(key)).map(Node::text);
        let mut allowed = words.skip(usize::from(term.contains('('))).peekable();
        let is_met = value.is_some_and(|value| allowed.peek().is_none() || allowed.any(|it| it == value));
        is_met != (term.contains('!') || term.contains(" notin"))
    })
}

/// The steps of a replacement's path, such as `spec.containers.[name=a.b].env.0`.
pub fn steps(path: &str) -> Vec<&str> {
    let mut is_in_brackets = false;
    let steps = path.split(|c| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        c == '.' && !is_in_brackets
    });
    steps.map(|step| step.trim_matches(['[', ']'])).filter(|step| !step.is_empty()).collect()
}

/// Visits what is at such a path. With `create`, missing keys of maps are made.
pub fn each_at(node: &mut Node, steps: &[&str], create: bool, visit: &mut impl FnMut(&mut Node)) {
    let [step, rest @ ..] = steps else { return visit(node) };
    if let Content::List(items) = &mut node.content {
        let is_it = |index: usize, item: &Node| match step.split_once('=') {
            Some((key, value)) => item.get(key).unwrap_or(item).text() == value,
            None => *step == "*" || step.parse() == Ok(index),
        };
        let items = items.iter_mut().enumerate().filter(|(index, item)| is_it(*index, item));
        return items.for_each(|(_, item)| each_at(item, rest, create, visit));
    }
    if create && node.get(step).is_none() {
        node.set(step, node.holding(Content::Null));
    }
    node.get_mut(step).into_iter().for_each(|child| each_at(child, rest, create, visit));
}
