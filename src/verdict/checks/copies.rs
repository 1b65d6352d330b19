//! The `files` of a `run` check. They travel in ConfigMaps, which every cluster and image can mount.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use crate::deploy::source::{Sources, existing};
use crate::project::Project;
use crate::sys::files;
use crate::sys::paths::normalize;

const VOLUME: &str = "xianyun-files";
const LEFT_OUT: [&str; 3] = [".git", "__pycache__", ".pytest_cache"];
/// A ConfigMap holds 1 MiB.
const MAP_BYTES: usize = 1000 * 1024;
const MAX_BYTES: usize = 8 * 1024 * 1024;
const MAX_FILES: usize = 2000;
const TOO_MUCH: &str = "`files` may hold 2000 files, of 1000 KiB each and 8 MiB in all; put more in an image";

/// The project's file behind each path in the pod.
pub type Copied = BTreeMap<PathBuf, PathBuf>;

#[derive(Default)]
pub struct Copies {
    /// Each is named after its content.
    pub config_maps: Vec<Value>,
    pub volume: Option<Value>,
    pub mounts: Vec<Value>,
    pub copied: Copied,
}

/// A ConfigMap's files, and where each goes in the volume.
#[derive(Default)]
struct Batch {
    data: Map<String, Value>,
    items: Vec<Value>,
    bytes: usize,
}

impl Copies {
    /// Each path goes below `workdir`: as it is, or from the image's build `context` if it lies in that.
    pub fn read(
        project: &Project,
        check: &str,
        paths: &[PathBuf],
        workdir: &Path,
        context: &Path,
    ) -> Result<Self> {
        let (mut copies, mut sources, mut batches) =
            (Self::default(), Sources::new(project), Vec::<Batch>::new());
        let wanted = |path: &Path, _| !LEFT_OUT.iter().any(|name| path.ends_with(name));
        for (index, path) in paths.iter().enumerate() {
            let (root, written) = (existing(project, path)?, normalize(path));
            let target =
                normalize(&workdir.join(written.strip_prefix(normalize(context)).unwrap_or(&written)));
            let found = sources.add_tree(project, &root, &wanted).context("cannot copy its `files`")?;
            ensure!(!found.is_empty(), "{} holds no file", path.display());
            for file in found {
                let (content, below) = (&sources.files[&file], file.strip_prefix(&root)?);
                ensure!(content.len() <= MAP_BYTES, "{} is too large: {TOO_MUCH}", file.display());
                if batches.last().is_none_or(|batch| batch.bytes + content.len() > MAP_BYTES) {
                    batches.push(Batch::default());
                }
                let batch = batches.last_mut().context("there is no batch")?;
                let is_program = project.find(&file)?.metadata()?.permissions().mode() & 0o100 != 0;
                let (key, place) = (
                    format!("f{}", batch.items.len()),
                    normalize(&Path::new(&index.to_string()).join(below)),
                );
                let place =
                    place.to_str().with_context(|| format!("{} is not named in UTF-8", file.display()))?;
                batch
                    .items
                    .push(json!({"key": key, "path": place, "mode": if is_program { 0o755 } else { 0o644 }}));
                batch.data.insert(key, BASE64_STANDARD.encode(content).into());
                batch.bytes += content.len();
                copies.copied.insert(normalize(&target.join(below)), file);
                let bytes: usize = batches.iter().map(|batch| batch.bytes).sum();
                ensure!(bytes <= MAX_BYTES && copies.copied.len() <= MAX_FILES, TOO_MUCH);
            }
            // Without `subPath` each file would be a link into a dated folder, which runtimes follow.
            copies.mounts.push(json!({"name": VOLUME, "mountPath": target, "subPath": index.to_string()}));
        }
        let mut projected = Vec::new();
        for (index, Batch { data, items, .. }) in batches.into_iter().enumerate() {
            let data = Value::Object(data);
            let name =
                format!("check-{check}-{}", &files::digest([index.to_string(), data.to_string()])[..12]);
            projected.push(json!({"configMap": {"name": name, "items": items}}));
            copies.config_maps.push(
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "binaryData": data}),
            );
        }
        copies.volume =
            (!projected.is_empty()).then(|| json!({"name": VOLUME, "projected": {"sources": projected}}));
        Ok(copies)
    }
}
