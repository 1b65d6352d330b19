//! What is common to reading another tool's description of the project.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::contents::Contents;
use super::deployers::name_for;
use super::draft::Draft;
use super::repository::text_of;
use crate::k8s::json::Fields;
use crate::project::Project;
use crate::sys::paths::normalize;

/// The most files of one tool that are followed.
pub const MAX_FILES: usize = 256;

pub struct Reader<'a> {
    pub project: &'a Project,
    pub draft: &'a mut Draft,
    pub file: &'a Path,
}

impl Reader<'_> {
    pub fn leave_out(&mut self, what: &str, why: &str) {
        self.draft.leave_out(format_args!("{what} in {}", self.file.display()), why);
    }

    /// From the project's folder.
    pub fn path(&self, given: &str) -> PathBuf {
        normalize(&self.file.parent().unwrap_or(self.file).join(given))
    }

    /// The local ones of a list of paths.
    pub fn paths(&mut self, lists: &[&Value]) -> Vec<String> {
        let (remote, local): (Vec<&str>, _) = lists
            .iter()
            .flat_map(|list| list.list())
            .map(Fields::text)
            .partition(|path| path.contains("://"));
        remote.iter().for_each(|url| self.leave_out(url, "copy it into the project"));
        local.iter().map(|path| text_of(&self.path(path))).collect()
    }

    pub fn add_manifests(&mut self, files: &[String], namespace: Option<&Value>) {
        let name = match files {
            [] => return,
            [one] if !one.contains('*') => Path::new(one).with_extension(""),
            [first, ..] => Path::new(first)
                .iter()
                .take_while(|step| !step.to_string_lossy().contains(['*', '.']))
                .collect(),
        };
        self.add(&name_for(self.project, &name), json!({"manifests": files}), namespace);
    }

    /// Adds a deployer.
    pub fn add(&mut self, name: &str, mut config: Value, namespace: Option<&Value>) {
        if let Some(namespace) = namespace.filter(|namespace| !namespace.text().is_empty()) {
            config["namespace"] = namespace.clone();
        }
        let is_same = |other: &Value| {
            ["manifests", "kustomize", "namespace"].iter().all(|key| other[key] == config[key])
        };
        if config["helm"].is_null() && self.draft.deployers.iter().any(|other| is_same(&other.1)) {
            return;
        }
        match Contents::of(self.project, &config) {
            Ok(contents) => self.draft.add_deployer(name, config, contents),
            Err(error) => self.leave_out(name, &format!("{error:#}")),
        }
    }

    /// Whether there is such a Dockerfile. If not, the image is left out.
    pub fn finds(&mut self, dockerfile: &Path, image: &str) -> bool {
        let exists = self.project.resolve(dockerfile).is_ok_and(|path| path.is_file());
        if !exists {
            self.leave_out(
                &format!("the image {image}"),
                &format!("the project has no {}", dockerfile.display()),
            );
        }
        exists
    }
}

/// A build's entry, without what goes by default.
pub fn build(image: &str, context: &Path, dockerfile: &Path, target: &str) -> Value {
    let mut config = json!({"image": image, "context": text_of(context)});
    if dockerfile != context.join("Dockerfile") {
        config["dockerfile"] = json!(dockerfile);
    }
    if !target.is_empty() {
        config["target"] = target.into();
    }
    config
}

pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
