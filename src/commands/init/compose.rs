//! Learning from a compose file which folder builds which image.

use std::path::Path;

use anyhow::Context;
use serde_json::Value;

use super::contents::{is_public, last_name, without_tag};
use super::draft::{Draft, name_like};
use super::reader::{Reader, as_text, build};
use super::repository::read_text;
use crate::k8s::json::Fields;
use crate::k8s::yaml;
use crate::project::Project;
use crate::sys::paths::normalize;

/// In the order in which compose looks for them.
const NAMES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];

/// Call it once the deployers are known, since only an image that they name is worth building.
pub fn read(project: &Project, draft: &mut Draft) {
    let Some(file) = NAMES.map(Path::new).into_iter().find(|name| project.root.join(name).exists()) else {
        return;
    };
    let text = project.resolve(file).and_then(|path| read_text(&path).context("it cannot be read"));
    let config = match text.and_then(|text| yaml::documents(text.as_bytes())) {
        Ok(mut documents) => documents.pop().unwrap_or_default(),
        Err(error) => return draft.leave_out(file.display(), format_args!("{error:#}")),
    };
    let mut reader = Reader { project, draft, file };
    for (name, service) in config["services"].as_object().into_iter().flatten() {
        if !service["build"].is_null() {
            add_build(&mut reader, name, service);
        }
    }
    reader.leave_out(
        "the services",
        "xianyun deploys manifests, kustomizations and charts, so only builds are read",
    );
}

fn add_build(reader: &mut Reader<'_>, name: &str, service: &Value) {
    let section = &service["build"];
    let context = reader.path(section.as_str().unwrap_or(section["context"].text()));
    let dockerfile = normalize(&context.join(section["dockerfile"].as_str().unwrap_or("Dockerfile")));
    let (images, own) = (reader.draft.unbuilt_images(), without_tag(service["image"].text()));
    let is_namesake = |image: &&String| {
        let (last, name) = (name_like(last_name(image)), name_like(name));
        !is_public(image) && (last == name || last.ends_with(&format!("-{name}")))
    };
    let Some(image) = images.iter().find(|image| *image == own).or_else(|| images.iter().find(is_namesake))
    else {
        if !reader.draft.builds_from(&dockerfile) {
            reader.leave_out(&format!("the build of {name}"), "no container seems to name its image");
        }
        return;
    };
    let mut target = section["target"].text();
    let is_mounted = |volume: &Value| volume.text().starts_with(['.', '$']) || volume["type"] == "bind";
    if !target.is_empty() && service["volumes"].list().iter().any(is_mounted) {
        reader
            .leave_out(&format!("the target of {name}"), "that stage may count on files that compose mounts");
        target = "";
    }
    let mut config = build(image, &context, &dockerfile, target);
    let listed = section["args"].list().iter().map(|it| match it.text().split_once('=') {
        Some((name, value)) => (name, value.into()),
        None => (it.text(), Value::Null),
    });
    let mapped =
        section["args"].as_object().into_iter().flatten().map(|(name, value)| (&**name, value.clone()));
    for (name, value) in listed.chain(mapped) {
        match as_text(&value) {
            text if value.is_null() || text.contains('$') => {
                reader
                    .leave_out(&format!("the build argument {name}"), "its value comes from the environment");
            }
            text => config["args"][name] = text.into(),
        }
    }
    if reader.finds(&dockerfile, image) {
        reader.draft.add_build(name, config);
    }
}
