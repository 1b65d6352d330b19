//! Learning from a compose file which folder builds which image.

use std::cmp::Reverse;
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
    let built = config["services"].as_object().into_iter().flatten().filter(|(_, it)| !it["build"].is_null());
    let (mut services, images) = (Vec::from_iter(built), reader.draft.unbuilt_images());
    // A loose match must not take the image that another service names better.
    services
        .sort_by_key(|(name, service)| Reverse(images.iter().map(|image| fit(image, name, service)).max()));
    for (name, service) in services {
        add_build(&mut reader, name, service);
    }
    reader.leave_out(
        "the services",
        "xianyun deploys manifests, kustomizations and charts, so only builds are read",
    );
}

/// How surely an image is a service's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    None,
    Ending,
    Name,
    Image,
}

fn fit(image: &str, name: &str, service: &Value) -> Fit {
    let (last, name) = (name_like(last_name(image)), name_like(name));
    match image {
        _ if image == without_tag(service["image"].text()) => Fit::Image,
        _ if is_public(image) => Fit::None,
        _ if last == name => Fit::Name,
        _ if last.ends_with(&format!("-{name}")) => Fit::Ending,
        _ => Fit::None,
    }
}

fn add_build(reader: &mut Reader<'_>, name: &str, service: &Value) {
    let section = &service["build"];
    let context = reader.path(section.as_str().unwrap_or(section["context"].text()));
    let dockerfile = normalize(&context.join(section["dockerfile"].as_str().unwrap_or("Dockerfile")));
    let mut images = reader.draft.unbuilt_images();
    let best = images.iter().map(|image| fit(image, name, service)).max().unwrap_or(Fit::None);
    images.retain(|image| fit(image, name, service) == best);
    let is_clear = best > Fit::Ending || best == Fit::Ending && images.len() == 1;
    let Some(image) = images.first().filter(|_| is_clear) else {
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
