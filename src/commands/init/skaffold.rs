//! Taking builds and deployers from a skaffold.yaml, as `skaffold dev` would read it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::contents::{last_name, without_tag};
use super::deployers::name_for;
use super::draft::Draft;
use super::reader::{MAX_FILES, Reader, as_text, build};
use super::repository::{read_text, text_of};
use crate::k8s::json::{self, Fields};
use crate::k8s::yaml;
use crate::project::Project;
use crate::sys::paths::normalize;

pub fn read(project: &Project, draft: &mut Draft) {
    let names = ["skaffold.yaml", "skaffold.yml"].map(PathBuf::from);
    let mut pending = Vec::from_iter(names.into_iter().find(|name| project.root.join(name).exists()));
    let mut seen: BTreeSet<PathBuf> = pending.iter().cloned().collect();
    while let Some(file) = pending.pop() {
        let configs = configs_in(project, &file).unwrap_or_else(|error| {
            draft.leave_out(file.display(), format_args!("{error:#}"));
            Vec::new()
        });
        for mut config in configs {
            let mut reader = Reader { project, draft, file: &file };
            reader.activate_profiles(&mut config);
            for required in config["requires"].list() {
                if required.get("git").or(required.get("googleCloudStorage")).is_some() {
                    reader.leave_out(
                        "a remote entry of `requires`",
                        "list its repository under `repositories`",
                    );
                } else if let Some(path) = required["path"].as_str().map(|path| reader.path(path)) {
                    let path =
                        if project.root.join(&path).is_dir() { path.join("skaffold.yaml") } else { path };
                    pending.extend((seen.len() < MAX_FILES && seen.insert(path.clone())).then_some(path));
                }
            }
            config["build"]["artifacts"].list().iter().for_each(|artifact| reader.artifact(artifact));
            reader.deployers(&config);
        }
    }
}

fn configs_in(project: &Project, file: &Path) -> Result<Vec<Value>> {
    let mut configs =
        yaml::documents(read_text(&project.resolve(file)?).context("it cannot be read")?.as_bytes())?;
    configs.retain(Value::is_object);
    Ok(configs)
}

impl Reader<'_> {
    fn activate_profiles(&mut self, config: &mut Value) {
        let mut has_others = false;
        for profile in config["profiles"].take().list() {
            let is_for_dev =
                |rule: &Value| rule["command"] == "dev" && rule.as_object().is_some_and(|it| it.len() == 1);
            // A config that deploys nothing by itself is meant to be run with such a profile.
            let is_needed = config["manifests"].is_null()
                && config["deploy"].is_null()
                && matches!(profile["name"].text(), "dev" | "development" | "local");
            if !is_needed && !profile["activation"].list().iter().any(is_for_dev) {
                has_others = true;
                continue;
            }
            for section in ["build", "manifests", "deploy"] {
                for (key, value) in profile[section].as_object().into_iter().flatten() {
                    json::set(config, &[section, key], value.clone());
                }
            }
            if profile.get("patches").is_some() {
                self.leave_out(
                    &format!("the patches of the profile {}", profile["name"].text()),
                    "make them by hand",
                );
            }
        }
        if has_others {
            self.draft.leave_out("skaffold's profiles", "only those for development were read");
        }
        for key in ["test", "verify", "portForward", "customActions"]
            .into_iter()
            .filter(|key| config.get(key).is_some())
        {
            self.draft
                .leave_out(format_args!("skaffold's `{key}`"), "see `checks`, `hooks` and `cluster.ports`");
        }
        json::walk(config, &mut |key, _| {
            if key == "hooks" {
                self.draft.leave_out("skaffold's `hooks`", "they would run on this machine; see `hooks`");
            }
        });
    }

    fn artifact(&mut self, artifact: &Value) {
        let image = without_tag(artifact["image"].text());
        let context = self.path(artifact["context"].text());
        let docker = artifact.get("docker").unwrap_or(&artifact["kaniko"]);
        let dockerfile = normalize(&context.join(docker["dockerfile"].as_str().unwrap_or("Dockerfile")));
        if !self.project.root.join(&dockerfile).is_file() {
            let builders = ["jib", "ko", "buildpacks", "bazel", "custom"];
            let why = match builders.into_iter().find(|builder| artifact.get(builder).is_some()) {
                Some(builder) => format!("it is built with {builder}, and xianyun builds Dockerfiles"),
                None => format!("{} does not exist", dockerfile.display()),
            };
            return self.leave_out(&format!("the image {image}"), &why);
        }
        let mut config = build(image, &context, &dockerfile, docker["target"].text());
        for (name, value) in docker["buildArgs"].as_object().into_iter().flatten() {
            match as_text(value) {
                text if value.is_null() || text.contains("{{") => {
                    self.leave_out(
                        &format!("the build argument {name}"),
                        "its value comes from the environment",
                    );
                }
                text => config["args"][name] = text.into(),
            }
        }
        for base in artifact["requires"].list() {
            config["args"][base["alias"].as_str().unwrap_or(base["image"].text())] = base["image"].clone();
        }
        json::remove(&mut config, "/args", |name| name.contains('/'));
        self.draft.add_build(last_name(image), config);
    }

    fn deployers(&mut self, config: &Value) {
        let (manifests, deploy) = (&config["manifests"], &config["deploy"]);
        let namespace = |section: &str| {
            deploy[section].get("defaultNamespace").or(deploy["kubectl"].get("defaultNamespace"))
        };

        let files = self.paths(&[&manifests["rawYaml"], &deploy["kubectl"]["manifests"]]);
        self.add_manifests(&files, namespace("kubectl"));
        for section in [&manifests["kustomize"], &deploy["kustomize"]].into_iter().filter(|it| it.is_object())
        {
            let default = json!([section["path"].text()]);
            for folder in self.paths(&[section.get("paths").unwrap_or(&default)]) {
                let name = name_for(self.project, folder.as_ref());
                self.add(&name, json!({"kustomize": folder}), namespace("kustomize"));
            }
        }
        for release in manifests["helm"]["releases"].list().iter().chain(deploy["helm"]["releases"].list()) {
            let helm = self.release(release, config);
            self.add(release["name"].text(), json!({"helm": helm}), release.get("namespace"));
        }
        for (section, key) in [(manifests, "kpt"), (deploy, "kpt"), (deploy, "docker"), (deploy, "cloudrun")]
        {
            if section.get(key).is_some() {
                self.leave_out(&format!("`{key}`"), "xianyun deploys manifests, kustomizations and charts");
            }
        }
    }

    fn release(&mut self, release: &Value, config: &Value) -> Value {
        let mut helm = json!({"release": release["name"]});
        match release["remoteChart"].as_str() {
            None => helm["chart"] = text_of(&self.path(release["chartPath"].text())).into(),
            Some(chart) => {
                helm["chart"] = chart.into();
                helm["version"] = release.get("version").map_or_else(|| "*".to_owned(), as_text).into();
                if let Some(repository) = release.get("repo") {
                    helm["repository"] = repository.clone();
                }
            }
        }
        let values = self.paths(&[&release["valuesFiles"]]);
        if !values.is_empty() {
            helm["values"] = values.into();
        }
        let (mut set, mut templates) = (Map::new(), Map::new());
        for key in ["overrides", "setValues", "artifactOverrides"] {
            flatten("", &release[key], &mut set);
        }
        flatten("", &release["setValueTemplates"], &mut templates);
        for (key, template) in templates {
            match image_value(&as_text(&template), config["build"]["artifacts"].list()) {
                Some(value) => drop(set.insert(key, value.into())),
                None => self.leave_out(
                    &format!("the value {key}"),
                    "it is a template; add it to `set` if it matters",
                ),
            }
        }
        if !set.is_empty() {
            helm["set"] = set.into();
        }
        helm
    }
}

/// Nested values by their paths, as `set` takes them.
fn flatten(path: &str, value: &Value, flat: &mut Map<String, Value>) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                let path =
                    if path.is_empty() { key.clone() } else { format!("{path}.{}", key.replace('.', r"\.")) };
                flatten(&path, value, flat);
            }
        }
        _ if path.is_empty() => {}
        _ => drop(flat.insert(path.to_owned(), value.clone())),
    }
}

/// Fills in the templates by which skaffold hands a chart its images. Any tag will do, since the
/// built image takes the place of each.
fn image_value(template: &str, artifacts: &[Value]) -> Option<String> {
    let mut text = template.replace("{{ ", "{{").replace(" }}", "}}");
    for (index, artifact) in artifacts.iter().enumerate() {
        let image = without_tag(artifact["image"].text());
        let by_name = format!("_{}", image.replace(['/', '-', '.', ':'], "_"));
        for suffix in [by_name, if index == 0 { String::new() } else { (index + 1).to_string() }] {
            text = text.replace(&format!("@{{{{.IMAGE_DIGEST{suffix}}}}}"), "");
            for (variable, value) in
                [("REPO", image), ("NAME", image), ("FULLY_QUALIFIED", image), ("TAG", "latest")]
            {
                text = text.replace(&format!("{{{{.IMAGE_{variable}{suffix}}}}}"), value);
            }
        }
    }
    (!text.contains("{{")).then_some(text)
}
