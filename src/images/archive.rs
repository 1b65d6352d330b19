//! Which images a project's archives hold.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::k8s::json::Fields;
use crate::project::Project;
use crate::sys::files;

/// Larger files in an image archive are layers.
const LARGEST_METADATA: u64 = 256 * 1024;

/// The id of each image in `cluster.images`, by name. Loading an archive is what reports one
/// that cannot be read.
pub fn archived_images(project: &Project) -> BTreeMap<String, String> {
    let archives = project.config.cluster.images.iter();
    archives.filter_map(|path| images_in(&project.resolve(path).ok()?).ok()).flatten().collect()
}

fn images_in(archive: &Path) -> Result<Vec<(String, String)>> {
    anyhow::ensure!(archive.is_file(), "it is not a regular file");
    let mut small = HashMap::new();
    for entry in tar::Archive::new(File::open(archive)?).entries_with_seek()? {
        let mut entry = entry?;
        if entry.size() <= LARGEST_METADATA {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            if let Ok(json) = serde_json::from_slice::<Value>(&bytes) {
                small.insert(entry.path()?.to_string_lossy().trim_start_matches("./").to_owned(), json);
            }
        }
    }
    let file = |name: &str| small.get(name).unwrap_or(&Value::Null);
    let mut images = Vec::new();
    for image in file("index.json")["manifests"].list() {
        for key in ["org.opencontainers.image.ref.name", "io.containerd.image.name"] {
            images.push((full_name(image["annotations"][key].text()), image["digest"].to_string()));
        }
    }
    for image in file("manifest.json").list() {
        let id = files::digest([file(image["Config"].text()).to_string()]);
        images.extend(image["RepoTags"].list().iter().map(|tag| (full_name(tag.text()), id.clone())));
    }
    Ok(images)
}

/// One spelling for `web`, `web:latest` and `docker.io/library/web:latest`.
pub fn full_name(image: &str) -> String {
    let name = image.trim_start_matches("docker.io/").trim_start_matches("library/");
    let is_tagged = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
    if is_tagged { name.to_owned() } else { format!("{name}:latest") }
}
