//! Rendering a kustomization without letting it reach beyond the project.
//!
//! kustomize would fetch a URL, run git for a remote base and follow `../` to any folder. So
//! every path in a kustomization is checked and copied here first, and kustomize gets the
//! kustomization as it was understood here, never the original text.

mod patch;
mod replay;
mod resource;
mod trace;

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub use self::replay::FILE_NAMES;
use self::replay::is_inline;
use self::trace::Trace;
use super::files::{MAX_DEPTH, Sources};
use super::workspace::Workspace;
use crate::deploy::Environment;
use crate::k8s::json::{self, Fields};
use crate::k8s::location::Placed;
use crate::k8s::manifest::{self, Dialect};
use crate::k8s::object::Object;
use crate::k8s::yaml::{self, Memory, Node};
use crate::programs;
use crate::project::Project;

/// Fields that name no file.
const PLAIN_FIELDS: [&str; 16] = [
    "apiVersion",
    "kind",
    "metadata",
    "namePrefix",
    "nameSuffix",
    "namespace",
    "commonLabels",
    "labels",
    "commonAnnotations",
    "images",
    "imageTags",
    "replicas",
    "vars",
    "sortOptions",
    "generatorOptions",
    "buildMetadata",
];

/// The built-in transformers that load no files of their own.
const PLAIN_TRANSFORMERS: [&str; 9] = [
    "AnnotationsTransformer",
    "HashTransformer",
    "ImageTagTransformer",
    "LabelTransformer",
    "NamespaceTransformer",
    "PrefixSuffixTransformer",
    "PrefixTransformer",
    "ReplicaCountTransformer",
    "SuffixTransformer",
];

/// Those that load files, by fields that are checked here.
const PATCHING_TRANSFORMERS: [&str; 4] = [
    "PatchJson6902Transformer",
    "PatchStrategicMergeTransformer",
    "PatchTransformer",
    "ReplacementTransformer",
];

pub(super) async fn render(env: &Environment, sources: &Sources) -> Result<Vec<Object>> {
    let kubectl = programs::KUBECTL.path(&env.session).await?;
    let folder = &sources.entries[0];
    let copy = Workspace::new()?;
    for (path, bytes) in &sources.files {
        copy.write(path, bytes)?;
    }
    let mut command = env.cluster.command(kubectl);
    // With no PATH there is no git, helm or plugin to find.
    command.env_clear().env("PATH", "/dev/null").env("HOME", "/dev/null").env("KUBERC", "off");
    command.arg("kustomize").arg(Path::new(".").join(folder));
    objects(super::tool::run(command, copy.path()).await, sources)
}

/// The objects that kustomize has printed, or its error, traced to the files.
pub(super) fn objects(output: Result<Vec<u8>>, sources: &Sources) -> Result<Vec<Object>> {
    let (trace, origin) = (Trace::new(sources), sources.entries[0].display().to_string());
    let output = output.map_err(|error| Placed::new(&error, || trace.fault()))?;
    manifest::parse_rendered(&output, &origin, Dialect::Kubectl, &sources.budget, &|id| trace.of(id))
}

/// Copies the kustomization in `folder`, and all that it names.
pub(super) fn gather(
    project: &Project,
    folder: &Path,
    sources: &mut Sources,
    parents: &mut Vec<PathBuf>,
) -> Result<()> {
    let real = project.resolve(folder)?;
    ensure!(!parents.contains(&real), "{} includes itself", folder.display());
    ensure!(parents.len() < MAX_DEPTH, "kustomizations nest over {MAX_DEPTH} deep");
    let mut names = FILE_NAMES.iter().filter(|name| real.join(name).exists());
    let (Some(name), None) = (names.next(), names.next()) else {
        bail!("{} must be a folder with one kustomization.yaml", folder.display());
    };
    let file = folder.join(name);
    parents.push(real);
    let mut reader = Reader { project, folder, sources, parents };
    let name = file.display().to_string();
    reader.kustomization(&file).map_err(|error| Placed::in_file(&error.context(name.clone()), &name))?;
    parents.pop();
    Ok(())
}

struct Reader<'a> {
    project: &'a Project,
    folder: &'a Path,
    sources: &'a mut Sources,
    parents: &'a mut Vec<PathBuf>,
}

impl Reader<'_> {
    fn kustomization(&mut self, file: &Path) -> Result<()> {
        let text = yaml::decode(self.sources.add_file(self.project, file)?)?;
        let mut documents = yaml::documents(text.as_bytes())?;
        let [Value::Object(fields)] = documents.as_mut_slice() else {
            bail!("it must hold one YAML map");
        };
        for (field, value) in fields.iter_mut().filter(|(_, value)| !value.is_null()) {
            let at = |step: &str, error: anyhow::Error| {
                let top = Node::file(&file.display().to_string(), 1, &text).documents().pop();
                let node = top.as_ref().and_then(|top| top.at(&[field, step]).or(top.get(field)));
                Placed::new(&error.context(field.clone()), || node.map(Node::location))
            };
            let read = Self::reader_of(field).map_err(|error| at("", error))?;
            let items = match value {
                Value::Array(items) => items.as_mut_slice(),
                other => std::slice::from_mut(other),
            };
            for (index, item) in items.iter_mut().enumerate() {
                read(self, item).map_err(|error| at(&index.to_string(), error))?;
            }
        }
        let written = self.sources.files.insert(file.to_owned(), json::to_yaml(&documents[0]).into_bytes());
        self.sources.rewritten.extend(written.map(|bytes| (file.to_owned(), bytes)));
        Ok(())
    }

    /// What reads a field's value, or each item of its list.
    fn reader_of(field: &str) -> Result<fn(&mut Self, &mut Value) -> Result<()>> {
        Ok(match field {
            _ if PLAIN_FIELDS.contains(&field) => |_, _| Ok(()),
            "resources" | "bases" | "components" | "crds" | "configurations" => |it, item| it.resource(item),
            "patchesStrategicMerge" => {
                |it, item| if is_inline(item.text()) { Ok(()) } else { it.resource(item) }
            }
            "patches" | "patchesJson6902" | "replacements" | "openapi" => |it, item| it.path_field(item),
            "configMapGenerator" => |it, item| it.generator(item, false),
            "secretGenerator" => |it, item| it.generator(item, true),
            "transformers" | "generators" | "validators" => Self::transformer,
            "helmCharts" | "helmGlobals" | "helmChartInflationGenerator" => {
                bail!("kustomize may not run helm; use a `helm` deployer")
            }
            _ => bail!("xianyun does not know this field; check its spelling and letter case"),
        })
    }

    /// A path in the kustomization, from the project's folder.
    fn locate(&self, text: &str) -> Result<PathBuf> {
        ensure!(!text.is_empty(), "a path is empty, or is not text");
        let lower = text.to_lowercase();
        // kustomize fetches an http URL at once. It tries git only for what is not a file.
        let is_url = lower.starts_with("http:") || lower.starts_with("https:");
        let is_here = || self.project.root.join(self.folder).join(text).exists();
        ensure!(
            !is_url && (!text.contains(':') && !lower.starts_with("github.com/") || is_here()),
            "{text} is remote; copy it into the project, or list it under `repositories`"
        );
        let mut path = self.folder.to_owned();
        for component in Path::new(text).components() {
            match component {
                Component::Normal(name) => path.push(name),
                Component::CurDir => {}
                Component::ParentDir if path.pop() => {}
                _ => bail!("{text} is absolute, or leads outside the project folder"),
            }
        }
        Ok(path)
    }

    fn file(&mut self, text: &str) -> Result<Vec<u8>> {
        let path = self.locate(text)?;
        Ok(self.sources.add_file(self.project, &path)?.to_vec())
    }

    fn resource(&mut self, item: &Value) -> Result<()> {
        let path = self.locate(item.text())?;
        if !self.project.find(&path)?.is_dir() {
            // kustomize gets no file that was not read here: its errors quote whole objects, Secrets too,
            // and it expands aliases with no limit.
            let (bytes, name) = (self.file(item.text())?, path.display().to_string());
            let mut memory = Memory::new(&self.sources.budget);
            let documents = yaml::decode(&bytes).and_then(|text| yaml::read(&text, &mut memory));
            let documents =
                documents.map_err(|error| Placed::in_file(&error.context(name.clone()), &name))?;
            self.sources.expanded.push(memory.into_aliases());
            for document in documents.iter().filter(|document| document.value["kind"] == "Secret") {
                self.sources.secrets.add_secret(&document.value);
            }
        } else if self.sources.folders.insert(path.clone()) {
            gather(self.project, &path, self.sources, self.parents)?;
        }
        Ok(())
    }

    fn path_field(&mut self, item: &Value) -> Result<()> {
        refuse_lookalikes(item, &["path"])?;
        item.get("path").map_or(Ok(()), |path| self.resource(path))
    }

    fn generator(&mut self, item: &Value, is_secret: bool) -> Result<()> {
        refuse_lookalikes(item, &["files", "envs", "env", "literals"])?;
        let mut values = Vec::new();
        let value_of = |pair: &str| {
            let value = pair.split_once('=').map_or(pair, |(_, value)| value);
            value.trim_matches(['"', '\'']).as_bytes().to_vec()
        };
        for entry in item["files"].list() {
            let entry = entry.text();
            values.push(self.file(entry.split_once('=').map_or(entry, |(_, path)| path))?);
        }
        for entry in item["envs"].list().iter().chain(item.get("env")) {
            values.extend(String::from_utf8_lossy(&self.file(entry.text())?).lines().map(value_of));
        }
        values.extend(item["literals"].list().iter().map(|literal| value_of(literal.text())));
        if is_secret {
            values.iter().for_each(|value| self.sources.secrets.add_value(value));
        }
        Ok(())
    }

    fn patch_files(&mut self, settings: &Value) -> Result<()> {
        for path in settings["paths"].list().iter().filter(|path| !is_inline(path.text())) {
            self.resource(path)?;
        }
        settings["replacements"].list().iter().chain([settings]).try_for_each(|item| self.path_field(item))
    }

    /// Checks a transformer's settings, and puts them inline as they were understood.
    fn transformer(&mut self, item: &mut Value) -> Result<()> {
        let text = item.text();
        let bytes = if is_inline(text) { text.as_bytes().to_vec() } else { self.file(text)? };
        let mut checked = String::new();
        for mut settings in yaml::documents(&bytes)? {
            refuse_lookalikes(&settings, &["apiVersion", "kind", "metadata", "paths", "replacements"])?;
            let kind = settings["kind"].text().to_owned();
            let mut annotations = settings["metadata"]["annotations"].as_object().into_iter().flatten();
            let is_function =
                annotations.any(|(key, _)| key.ends_with("/function") || key.ends_with("/container"));
            let allowed = [&PLAIN_TRANSFORMERS[..], &PATCHING_TRANSFORMERS].concat();
            ensure!(
                settings["apiVersion"] == "builtin"
                    && allowed.contains(&kind.as_str())
                    && !is_function
                    && settings.get("items").is_none(),
                "{kind} could run a plugin or load files unseen; only these built-in transformers \
                 are allowed: {}",
                allowed.join(", ")
            );
            json::remove(&mut settings, "/metadata", |key| key != "name" && key != "namespace");
            if PATCHING_TRANSFORMERS.contains(&kind.as_str()) {
                self.patch_files(&settings)
                    .with_context(|| format!("{kind} could run a plugin or fetch a URL by its paths"))?;
            }
            checked += &format!("---\n{}\n", json::to_yaml(&settings));
        }
        *item = checked.into();
        Ok(())
    }
}

/// Go matches keys in any letter case, so `Path` would name a file that was never checked.
fn refuse_lookalikes(item: &Value, known: &[&str]) -> Result<()> {
    let fold = |key: &str| key.to_uppercase().to_lowercase();
    for key in item.as_object().into_iter().flat_map(|fields| fields.keys()) {
        if let Some(meant) = known.iter().find(|known| *known != key && fold(known) == fold(key)) {
            bail!("write `{key}` as `{meant}`");
        }
    }
    Ok(())
}
