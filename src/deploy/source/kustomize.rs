//! Rendering a kustomization without letting it reach beyond the project.
//!
//! kustomize would fetch a URL, run git for a remote base and follow `../` to any folder. So
//! every path in a kustomization is checked and copied here first, and kustomize gets the
//! kustomization as it was understood here, never the original text.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::files::{MAX_DEPTH, Sources};
use crate::deploy::Target;
use crate::k8s::json::{self, Fields};
use crate::k8s::object::{self, Object};
use crate::k8s::yaml;
use crate::programs;
use crate::project::Project;

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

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

pub async fn render(target: &Target, sources: &Sources) -> Result<Vec<Object>> {
    let kubectl = programs::KUBECTL.path(&target.session).await?;
    let copy = sources.write()?;
    let folder = &sources.entries[0];
    let mut command = target.cluster.command(kubectl);
    // With no PATH there is no git, helm or plugin to find, and with no HOME no kuberc.
    command.env_clear().env("PATH", "/dev/null").env("HOME", "/dev/null");
    command.arg("kustomize").arg(Path::new(".").join(folder));
    let output = super::run_tool(command, copy.path()).await?;
    object::parse(&output, &folder.display().to_string())
}

/// Copies the kustomization in `folder`, and all that it names.
pub fn gather(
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
    reader.kustomization(&file).with_context(|| file.display().to_string())?;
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
        let mut documents = yaml::documents(self.sources.add_file(self.project, file)?)?;
        let [Value::Object(fields)] = documents.as_mut_slice() else {
            bail!("it must hold one YAML map");
        };
        for (field, value) in fields.iter_mut() {
            self.field(field, value).with_context(|| field.clone())?;
        }
        self.sources.files.insert(file.to_owned(), json::to_yaml(&documents[0]).into_bytes());
        Ok(())
    }

    fn field(&mut self, field: &str, value: &mut Value) -> Result<()> {
        let mut items = value.list().iter();
        match field {
            _ if PLAIN_FIELDS.contains(&field) || value.is_null() => Ok(()),
            "resources" | "bases" | "components" => items.try_for_each(|item| self.resource(item)),
            "crds" | "configurations" => items.try_for_each(|item| self.resource(item)),
            "patchesStrategicMerge" => {
                items.filter(|item| !is_inline(item.text())).try_for_each(|item| self.resource(item))
            }
            "patches" | "patchesJson6902" | "replacements" => {
                items.try_for_each(|item| self.path_field(item))
            }
            "openapi" => self.path_field(value),
            "configMapGenerator" | "secretGenerator" => {
                items.try_for_each(|item| self.generator(item, field == "secretGenerator"))
            }
            "transformers" | "generators" | "validators" => {
                let mut items = value.as_array_mut().into_iter().flatten();
                items.try_for_each(|item| self.transformer(item))
            }
            "helmCharts" | "helmGlobals" | "helmChartInflationGenerator" => {
                bail!("kustomize may not run helm; use a `helm` deployer")
            }
            _ => bail!("xianyun does not know this field; check its spelling and letter case"),
        }
    }

    /// A path in the kustomization, from the project's folder.
    fn locate(&self, text: &str) -> Result<PathBuf> {
        ensure!(!text.is_empty(), "a path is empty, or is not text");
        ensure!(
            !text.contains(':') && !text.to_lowercase().starts_with("github.com/"),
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
        if !self.project.resolve(&path)?.is_dir() {
            // kustomize's errors quote whole objects. It also words syntax errors itself.
            for document in yaml::documents(&self.file(item.text())?).unwrap_or_default() {
                if document["kind"] == "Secret" {
                    self.sources.secrets.add_secret(&document);
                }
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

    /// Checks a transformer's settings, and puts them inline as they were understood.
    fn transformer(&mut self, item: &mut Value) -> Result<()> {
        let text = item.text();
        let bytes = if is_inline(text) { text.as_bytes().to_vec() } else { self.file(text)? };
        let mut checked = String::new();
        for settings in yaml::documents(&bytes)? {
            refuse_lookalikes(&settings, &["apiVersion", "kind"])?;
            let kind = settings["kind"].text();
            let is_function = settings["metadata"].get("annotations").is_some();
            ensure!(
                settings["apiVersion"] == "builtin"
                    && PLAIN_TRANSFORMERS.contains(&kind)
                    && !is_function
                    && settings.get("items").is_none(),
                "{kind} could run a plugin or load files unseen; only these built-in transformers \
                 are allowed, without annotations: {}",
                PLAIN_TRANSFORMERS.join(", ")
            );
            checked += &format!("---\n{}\n", json::to_yaml(&settings));
        }
        *item = checked.into();
        Ok(())
    }
}

fn is_inline(text: &str) -> bool {
    text.contains('\n') || text.starts_with('{')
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
