//! Loading a project's image archives into the node, each only when it has changed.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::project::Project;
use crate::session::Session;
use crate::sys::files;

#[derive(Default, Serialize, Deserialize)]
struct Loaded {
    archives: BTreeMap<String, Archive>,
}

#[derive(Serialize, Deserialize)]
struct Archive {
    /// Inode, size and change time, which spare hashing an untouched file.
    stamp: String,
    sha256: String,
}

fn record_path(cluster: &Cluster) -> PathBuf {
    cluster.dir().join("images.json")
}

/// Loads the archives in `cluster.images` that have changed, and gives their paths. Call it with
/// the lock held.
pub async fn changed_archives(
    cluster: &Cluster,
    project: &Project,
    session: &Session,
) -> Result<Vec<String>> {
    let mut changed = Vec::new();
    if cluster.why_no_pods()?.is_some() {
        return Ok(changed);
    }
    let mut loaded: Loaded = files::load(&record_path(cluster))?.unwrap_or_default();
    for path in &project.config.cluster.images {
        let name = path.display().to_string();
        let file = project.resolve(path)?;
        let about = file.metadata().with_context(|| format!("cannot read the image archive {name}"))?;
        ensure!(about.is_file(), "the image archive {name} is not a file");
        let stamp = format!("{} {} {}.{}", about.ino(), about.len(), about.ctime(), about.ctime_nsec());
        let known = loaded.archives.get(&name);
        if known.is_some_and(|known| known.stamp == stamp) {
            continue;
        }
        let sha256 = files::sha256(&file)?;
        if known.is_none_or(|known| known.sha256 != sha256) {
            // kind would take a compressed one, but its images could not be told from the last.
            ensure!(
                matches!(tar::Archive::new(File::open(&file)?).entries()?.next(), Some(Ok(_))),
                "{name} must be a docker or OCI image archive; if it is compressed, decompress it"
            );
            session.progress(format_args!("loading {name}"));
            cluster
                .load_image(&file)
                .await
                .with_context(|| format!("cannot load {name}; it must be a docker or OCI image archive"))?;
            changed.push(name.clone());
        }
        loaded.archives.insert(name, Archive { stamp, sha256 });
        files::store(&record_path(cluster), &loaded)?;
    }
    Ok(changed)
}
