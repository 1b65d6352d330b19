//! Going through a kustomization's steps again, on values that know where they are written.
//!
//! kustomize tells nothing of where a field came from. What is deployed is always its own output;
//! this only finds places in the files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::patch;
use super::resource::{self, Resource};
use crate::k8s::location::{self, Location};
use crate::k8s::object::MAX_OBJECTS;
use crate::k8s::yaml::{Content, Node};
use crate::sys::paths::normalize;

pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Whether an entry holds YAML itself, instead of naming a file.
pub fn is_inline(text: &str) -> bool {
    text.contains('\n') || text.starts_with('{')
}

/// Bases that include each other several times over could multiply without end.
const MAX_READS: usize = 10 * MAX_OBJECTS;

pub struct Replay<'a> {
    files: &'a BTreeMap<PathBuf, Vec<u8>>,
    reads: usize,
    /// The first thing met that kustomize would refuse.
    pub fault: Option<Location>,
}

impl<'a> Replay<'a> {
    pub fn new(files: &'a BTreeMap<PathBuf, Vec<u8>>) -> Self {
        Self { files, reads: 0, fault: None }
    }

    fn refuse(&mut self, node: &Node) {
        self.fault.get_or_insert_with(|| node.location());
    }

    fn file(&mut self, path: &Path) -> Option<Node> {
        let path = normalize(path);
        let bytes = self.files.get(&path).filter(|_| self.reads < MAX_READS)?;
        self.reads += 1;
        // A generator's file may be binary.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        Some(Node::file(&path.display().to_string(), 1, &text))
    }

    /// The documents in an entry, or in the file that it names.
    fn documents(&mut self, folder: &Path, entry: &Node) -> Vec<Node> {
        let text =
            if is_inline(entry.text()) { Some(entry.clone()) } else { self.file(&folder.join(entry.text())) };
        text.map_or_else(Vec::new, |text| self.read(&text))
    }

    fn read(&mut self, text: &Node) -> Vec<Node> {
        self.fault = self.fault.take().or_else(|| text.syntax_error());
        let documents = text.documents();
        self.reads += documents.len();
        documents
    }

    /// Does the work of the kustomization in a folder. For a component, `all` is what its user has so far.
    pub fn kustomization(&mut self, folder: &Path, all: &mut Vec<Resource>) -> Option<()> {
        let top = FILE_NAMES.iter().find_map(|name| self.file(&folder.join(name)))?.documents().pop()?;
        let list = |key| top.get(key).map_or(&[][..], Node::items);
        for entry in list("resources").iter().chain(list("bases")) {
            self.add(folder, entry, all);
        }
        for (field, kind) in [("configMapGenerator", "ConfigMap"), ("secretGenerator", "Secret")] {
            list(field).iter().for_each(|entry| self.generate(folder, kind, entry, all));
        }
        for entry in list("components") {
            self.kustomization(&normalize(&folder.join(entry.text())), all);
        }
        for entry in list("patchesStrategicMerge") {
            let patches = self.documents(folder, entry);
            self.patch(&patches, None, all);
        }
        list("patches").iter().for_each(|entry| self.patch_entry(folder, entry, all));
        for resource in all.iter_mut() {
            top.get("namespace").filter(|it| !it.text().is_empty()).inspect(|it| resource.move_to(it));
            if top.get("namePrefix").or(top.get("nameSuffix")).is_some() {
                resource.rename(top.text_at(&["namePrefix"]), top.text_at(&["nameSuffix"]));
            }
            for entry in list("labels") {
                let [on_selector, on_pods] =
                    ["includeSelectors", "includeTemplates"].map(|key| entry.text_at(&[key]) == "true");
                entry
                    .get("pairs")
                    .inspect(|pairs| resource.mark("labels", pairs, on_pods || on_selector, on_selector));
            }
            top.get("commonLabels").inspect(|pairs| resource.mark("labels", pairs, true, true));
            top.get("commonAnnotations").inspect(|pairs| resource.mark("annotations", pairs, true, false));
        }
        list("patchesJson6902").iter().for_each(|entry| self.patch_entry(folder, entry, all));
        for resource in all.iter_mut() {
            list("replicas").iter().for_each(|entry| resource.scale(entry));
            for entry in list("images").iter().chain(list("imageTags")) {
                resource::change_images(&mut resource.node, entry);
            }
        }
        self.replace(folder, list("replacements"), all);
        for entry in list("transformers") {
            self.documents(folder, entry).iter().for_each(|settings| self.transform(folder, settings, all));
        }
        Some(())
    }

    fn add(&mut self, folder: &Path, entry: &Node, all: &mut Vec<Resource>) {
        let (path, mut added) = (normalize(&folder.join(entry.text())), Vec::new());
        if !self.files.contains_key(&path) {
            self.kustomization(&path, &mut added);
        }
        let mut pending = self.documents(folder, entry);
        pending.reverse();
        while let Some(node) = pending.pop() {
            match node.get("items") {
                Some(items) => pending.extend(items.items().iter().rev().cloned()),
                None if node.text_at(&["kind"]).is_empty()
                    || node.text_at(&["metadata", "name"]).is_empty() =>
                {
                    self.refuse(&node)
                }
                None => added.push(Resource::new(node)),
            }
        }
        all.append(&mut added);
    }

    fn generate(&mut self, folder: &Path, kind: &str, entry: &Node, all: &mut Vec<Resource>) {
        let list = |key| entry.get(key).map_or(&[][..], Node::items);
        let mut data = Vec::new();
        for name in list("envs").iter().chain(entry.get("env")) {
            let Some(file) = self.file(&folder.join(name.text())) else { continue };
            for (line, text) in (1..).zip(file.text().lines()) {
                let (key, value) = text.trim_start().split_once('=').unwrap_or((text.trim_start(), ""));
                data.push((key.to_owned(), Node::file(&file.file, line, value)));
            }
        }
        for literal in list("literals") {
            match literal.text().split_once('=') {
                Some((key, _)) => data.push((key.to_owned(), literal.clone())),
                None => self.refuse(literal),
            }
        }
        for name in list("files").iter().map(Node::text) {
            let (key, path) = name.split_once('=').unwrap_or((name.rsplit('/').next().unwrap_or(name), name));
            data.extend(self.file(&folder.join(path)).map(|file| (key.to_owned(), file)));
        }

        let [namespace, name, behavior] = ["namespace", "name", "behavior"].map(|key| entry.text_at(&[key]));
        let mut node = entry.holding(Content::Null);
        node.set("apiVersion", entry.holding(Content::Text("v1".to_owned(), Vec::new())));
        node.set("kind", entry.holding(Content::Text(kind.to_owned(), Vec::new())));
        node.set("metadata", entry.clone());
        if matches!(behavior, "merge" | "replace") {
            let Some(base) = all.iter_mut().find(|it| it.goes_by(kind, namespace, name)) else {
                return self.refuse(entry);
            };
            match base.node.get_mut("data").filter(|_| behavior == "merge") {
                Some(old) => data.into_iter().for_each(|(key, value)| old.set(&key, value)),
                None => base.node.set("data", entry.holding(Content::Map(data))),
            }
        } else {
            let mut resource = Resource::new(node);
            resource.node.set("data", entry.holding(Content::Map(data)));
            all.push(resource);
        }
    }

    /// An entry with a `patch` or a `path`, and maybe a `target`.
    fn patch_entry(&mut self, folder: &Path, entry: &Node, all: &mut Vec<Resource>) {
        let patches = match (entry.get("patch").or(entry.get("jsonOp")), entry.get("path")) {
            (Some(text), _) => self.read(text),
            (None, Some(path)) => self.documents(folder, path),
            (None, None) => return self.refuse(entry),
        };
        self.patch(&patches, entry.get("target"), all);
    }

    fn patch(&mut self, patches: &[Node], target: Option<&Node>, all: &mut Vec<Resource>) {
        let is_target = target.map(resource::selector);
        for patch in patches {
            let [namespace, name] = ["namespace", "name"].map(|key| patch.text_at(&["metadata", key]));
            let mut folded = patch.clone();
            location::fold_string_data(&mut folded);
            let mut has_target = is_target.is_some();
            all.retain_mut(|resource| {
                let is_named = || resource.goes_by(patch.text_at(&["kind"]), namespace, name);
                if !is_target.as_ref().map_or_else(is_named, |is_target| is_target(resource)) {
                    return true;
                }
                has_target = true;
                let Content::List(operations) = &patch.content else {
                    return patch::merge(&mut resource.node, &folded);
                };
                let name = resource.node.text_at(&["metadata", "name"]).to_owned();
                if let Some(failed) =
                    operations.iter().find(|it| patch::operate(&mut resource.node, it).is_none())
                {
                    self.refuse(failed.get("path").unwrap_or(failed));
                }
                if let new = resource.node.text_at(&["metadata", "name"])
                    && new != name
                {
                    resource.names.push((resource.current().0.clone(), new.to_owned()));
                }
                true
            });
            if !has_target {
                self.refuse(patch.at(&["metadata", "name"]).unwrap_or(patch));
            }
        }
    }

    /// A field that is replaced is written where its source is.
    fn replace(&mut self, folder: &Path, entries: &[Node], all: &mut [Resource]) {
        for entry in entries {
            let read =
                entry.get("path").map_or_else(|| vec![entry.clone()], |path| self.documents(folder, path));
            for replacement in read.iter().flat_map(|it| it.items().iter().chain([it])) {
                let Some(source) = replacement.get("source") else { continue };
                let (is_source, mut value) = (resource::selector(source), None);
                let path = resource::steps(source.get("fieldPath").map_or("metadata.name", Node::text));
                for resource in all.iter_mut().filter(|it| is_source(it)) {
                    // Its content is left behind, or a few replacements could double it again and again.
                    let shallow =
                        |it: &Node| if it.text().is_empty() { it.holding(Content::Null) } else { it.clone() };
                    resource::each_at(&mut resource.node, &path, false, &mut |it| value = Some(shallow(it)));
                }
                let Some(value) = value else {
                    self.refuse(source);
                    continue;
                };
                for target in replacement.get("targets").map_or(&[][..], Node::items) {
                    let list = |key| target.get(key).map_or(&[][..], Node::items);
                    let is_target = resource::selector(target.get("select").unwrap_or(target));
                    let rejected = Vec::from_iter(list("reject").iter().map(resource::selector));
                    let create = target.text_at(&["options", "create"]) == "true";
                    for resource in
                        all.iter_mut().filter(|it| is_target(it) && !rejected.iter().any(|is| is(it)))
                    {
                        for path in list("fieldPaths").iter().map(|path| resource::steps(path.text())) {
                            resource::each_at(&mut resource.node, &path, create, &mut |it| {
                                *it = value.clone()
                            });
                        }
                    }
                }
            }
        }
    }

    /// A built-in transformer that is configured by itself.
    fn transform(&mut self, folder: &Path, settings: &Node, all: &mut Vec<Resource>) {
        let list = |key| settings.get(key).map_or(&[][..], Node::items);
        match settings.text_at(&["kind"]) {
            "PatchTransformer" | "PatchJson6902Transformer" => self.patch_entry(folder, settings, all),
            "PatchStrategicMergeTransformer" => {
                for entry in list("paths").iter().chain(settings.get("patches")) {
                    let patches = self.documents(folder, entry);
                    self.patch(&patches, None, all);
                }
            }
            "ReplacementTransformer" => self.replace(folder, list("replacements"), all),
            kind => {
                for resource in all {
                    settings.get("imageTag").inspect(|it| resource::change_images(&mut resource.node, it));
                    settings.get("replica").inspect(|it| resource.scale(it));
                    settings
                        .at(&["metadata", "namespace"])
                        .filter(|_| kind == "NamespaceTransformer")
                        .inspect(|it| resource.move_to(it));
                    if kind.contains("fixTransformer") {
                        resource.rename(settings.text_at(&["prefix"]), settings.text_at(&["suffix"]));
                    }
                }
            }
        }
    }
}
