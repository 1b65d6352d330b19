//! Loading a project's image archives into the node, each only when the node lacks its images.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::archive::{self, Contents};
use super::reference::Reference;
use crate::cluster::Cluster;
use crate::project::{Mistake, Project};
use crate::session::Session;
use crate::sys::files;

#[derive(Default, Serialize, Deserialize)]
struct Loaded {
    archives: BTreeMap<String, Archive>,
    /// The id that each name has on the node. Two archives can hold the same name.
    #[serde(default)]
    images: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Archive {
    stamp: String,
    sha256: String,
}

fn record_path(cluster: &Cluster) -> PathBuf {
    cluster.dir().join("images.json")
}

/// Whether no archive in `cluster.images` has been touched since it was loaded.
pub fn are_archives_loaded(cluster: &Cluster, project: &Project) -> Result<bool> {
    let loaded: Loaded = files::load_unless_damaged(&record_path(cluster))?.unwrap_or_default();
    Ok(project.config.cluster.images.iter().all(|path| {
        let stamp = project.find(path).and_then(|file| archive::stamp(&file)).ok();
        loaded
            .archives
            .get(&path.display().to_string())
            .is_some_and(|known| Some(&known.stamp) == stamp.as_ref())
    }))
}

/// The names that a load may take from images that a checkpoint would hold.
pub async fn names_at_stake(cluster: &Cluster, project: &Project) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if !cluster.capabilities()?.saves_checkpoints || cluster.why_no_pods()?.is_some() {
        return Ok(names);
    }
    let loaded: Loaded = files::load_unless_damaged(&record_path(cluster))?.unwrap_or_default();
    for (name, id) in archive::archived_images(project) {
        // After a restore the record knows none.
        if loaded.images.get(&name) != Some(&id)
            && let Ok(whole) = name.parse::<Reference>()
            && cluster.has_image(&whole.to_string()).await?
        {
            names.push(name);
        }
    }
    Ok(names)
}

/// Each with its path as it is written, its file and that file's stamp.
pub async fn read_archives(project: &Project) -> Result<Vec<(String, PathBuf, String, Contents)>> {
    let mut archives = Vec::new();
    for path in &project.config.cluster.images {
        let (name, file) = (path.display().to_string(), project.find(path)?);
        let stamp = archive::stamp(&file)
            .with_context(|| Mistake(format!("cannot read the image archive {name}")))?;
        let read = file.clone();
        let contents = files::blocking(move || Contents::of(&read)).await;
        let contents =
            contents.with_context(|| Mistake(format!("{name} must be a docker or OCI image archive")))?;
        archives.push((name, file, stamp, contents));
    }
    Ok(archives)
}

/// Loads the archives in `cluster.images` that have changed, but for those with a name that is `kept`,
/// and gives their paths. Call it with the lock held.
pub async fn changed_archives(
    cluster: &Cluster,
    project: &Project,
    session: &Session,
    kept: &[String],
) -> Result<Vec<String>> {
    let mut changed = Vec::new();
    if cluster.why_no_pods()?.is_some() {
        return Ok(changed);
    }
    let archives = read_archives(project).await?;
    let wanted: BTreeMap<_, _> = archives.iter().flat_map(|(.., contents)| contents.images.clone()).collect();

    let mut loaded: Loaded = files::load_unless_damaged(&record_path(cluster))?.unwrap_or_default();
    for (name, file, stamp, contents) in archives {
        let images = contents.images.clone();
        let is_lacking =
            images.iter().any(|(image, id)| wanted[image] == *id && loaded.images.get(image) != Some(id));
        let known = loaded.archives.get(&name);
        let is_untouched = !is_lacking && known.is_some_and(|known| known.stamp == stamp);
        if is_untouched || kept.iter().any(|image| images.contains_key(image)) {
            continue;
        }
        let read = file.clone();
        let sha256 = files::blocking(move || files::sha256(&read)).await?;
        if is_lacking || known.is_none_or(|known| known.sha256 != sha256) {
            session.progress(format_args!("loading {name}"));
            if images.is_empty() {
                session
                    .progress(format_args!("warning: no image in {name} has a name, so no pod can use it"));
            }
            // Forgotten first, since a load that is cut off may have taken effect.
            loaded.images.retain(|image, _| !images.contains_key(image));
            files::store(&record_path(cluster), &loaded)?;
            load(cluster, &file, contents).await.with_context(|| format!("cannot load {name}"))?;
            loaded.images.extend(images);
            changed.push(name.clone());
        }
        loaded.archives.insert(name, Archive { stamp, sha256 });
        files::store(&record_path(cluster), &loaded)?;
    }
    Ok(changed)
}

async fn load(cluster: &Cluster, archive: &Path, contents: Contents) -> Result<()> {
    if contents.is_loadable() {
        return cluster.load_image(archive).await;
    }
    // Under one name, so that what a killed command left is written over.
    let copy = tempfile::TempPath::try_from_path(cluster.dir().join("loading.tar"))?;
    let (archive, file) = (archive.to_owned(), std::fs::File::create(&copy)?);
    files::blocking(move || contents.write_loadable(&archive, file)).await?;
    cluster.load_image(&copy).await
}
