//! The layer cache, which all clusters of a repository share.
//!
//! A *snapshot* is an image in buildah's store that stands only for its files. The cache says which
//! snapshot each step gave, which settings go with a finished one, and which each cluster still wants.
//! Builders hold its lock shared, and whoever deletes something holds it alone.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::cluster::machine::needs;
use crate::cluster::machine::subordinate_files::remove_tree;
use crate::images::oci::{self, ARCHITECTURE};
use crate::k8s::json::Fields;
use crate::project::Project;
use crate::sys::{files, paths};

/// Beyond either, the cache is emptied before the next build.
const MAX_BYTES: i64 = 20 << 30;
const MAX_LAYERS: usize = 2000;
/// What a layer takes on disk besides its files.
const LAYER_OVERHEAD: i64 = 64 << 10;
/// How many finished and unfinished runs of each build keep their layers.
const FINISHED_KEPT: usize = 3;
const UNFINISHED_KEPT: usize = 2;

fn all_caches() -> Result<PathBuf> {
    Ok(paths::home()?.join("build-caches"))
}

/// Deletes each cache whose clusters are all gone, unless a build is running in it.
pub async fn release_caches() -> Result<()> {
    for cache in entries(&all_caches()?).filter(|path| path.is_dir()).map(|folder| Cache { folder }) {
        if let Some(_alone) = cache.lock_alone()?
            && cache.claims().is_empty()
        {
            remove_tree(&cache.folder).await?;
        }
    }
    Ok(())
}

pub fn driver() -> &'static str {
    if needs::snapshotter() == "overlayfs" { "overlay" } else { "vfs" }
}

#[derive(Clone)]
pub struct Cache {
    pub folder: PathBuf,
}

/// A snapshot, with the configuration that makes it an image.
#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub snapshot: String,
    /// JSON. The image's id is its digest.
    pub config: String,
}

impl Image {
    pub fn settings(&self) -> Value {
        serde_json::from_str::<Value>(&self.config).unwrap_or_default()["config"].clone()
    }
}

/// What the last runs of one cluster's build have used.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    #[serde(skip)]
    file: PathBuf,
    cluster: PathBuf,
    runs: Vec<Usage>,
}

#[derive(Default, Serialize, Deserialize)]
struct Usage {
    snapshots: Vec<String>,
    image: Option<String>,
}

impl Claim {
    pub fn add(&mut self, snapshot: &str) -> Result<()> {
        self.runs.iter_mut().take(1).for_each(|run| run.snapshots.push(snapshot.to_owned()));
        files::store_unsynced(&self.file, self)
    }

    pub fn finish(&mut self, image: &str) -> Result<()> {
        self.runs.iter_mut().take(1).for_each(|run| run.image = Some(image.to_owned()));
        let mut seen = HashSet::new();
        self.runs.retain(|run| run.image.clone().is_some_and(|image| seen.insert(image)));
        self.runs.truncate(FINISHED_KEPT);
        files::store_unsynced(&self.file, self)
    }
}

impl Cache {
    /// The same for all worktrees of a repository, and for no other checkout that has the project's name.
    pub fn of(project: &Project) -> Result<Self> {
        let checkout = files::digest([project.shared_root().as_os_str().as_encoded_bytes()]);
        Ok(Self { folder: all_caches()?.join(format!("{}-{}", project.config.name, &checkout[..12])) })
    }

    fn lock_file(&self) -> Result<PathBuf> {
        files::create_private_dir(self.folder.parent().unwrap_or(&self.folder))?;
        Ok(self.folder.with_added_extension("lock"))
    }

    /// `None` while anybody uses the cache.
    pub fn lock_alone(&self) -> Result<Option<File>> {
        files::try_lock(&self.lock_file()?)
    }

    pub async fn lock_shared(&self) -> Result<File> {
        let file = File::options().read(true).append(true).create(true).open(self.lock_file()?)?;
        files::blocking(move || file.lock_shared().map(|()| file))
            .await
            .context("cannot lock the build cache")
    }

    /// The store's own list of its layers, images or containers.
    pub fn listing(&self, kind: &str) -> Vec<Value> {
        let read = |name: String| {
            let bytes = fs::read(self.folder.join(format!("storage/{}-{kind}/{name}.json", driver())))
                .unwrap_or_default();
            serde_json::from_slice::<Vec<Value>>(&bytes).unwrap_or_default()
        };
        [read(kind.to_owned()), read(format!("volatile-{kind}"))].concat()
    }

    fn config_file(&self, snapshot: &str) -> PathBuf {
        let name = BASE64_STANDARD.encode(format!("sha256:{snapshot}"));
        self.folder.join(format!("storage/{}-images/{snapshot}/={name}", driver()))
    }

    pub fn has(&self, snapshot: &str) -> bool {
        self.config_file(snapshot).exists()
    }

    /// A snapshot as it is in the store.
    pub fn stored(&self, snapshot: &str) -> Result<Image> {
        let config =
            fs::read_to_string(self.config_file(snapshot)).context("the build cache has lost an image")?;
        Ok(Image { snapshot: snapshot.to_owned(), config })
    }

    /// The file that names the snapshot which the step with this key gave.
    pub fn memo(&self, key: &str) -> PathBuf {
        self.folder.join("steps").join(key)
    }

    pub fn recall(&self, key: &str) -> Option<String> {
        fs::read_to_string(self.memo(key)).ok().filter(|snapshot| self.has(snapshot))
    }

    pub fn remember(&self, key: &str, snapshot: &str) -> Result<()> {
        files::write_below(&self.folder.join("steps"), key, snapshot)
    }

    /// Keeps others from running the same step at the same time.
    pub async fn lock_step(&self, key: &str) -> Result<File> {
        files::create_private_dir(&self.folder.join("steps"))?;
        files::lock(&self.memo(key).with_extension("lock")).await
    }

    fn image_file(&self, id: &str) -> PathBuf {
        self.folder.join("images").join(format!("{id}.json"))
    }

    pub fn image(&self, id: &str) -> Option<Image> {
        files::load::<Image>(&self.image_file(id)).ok()?.filter(|image| self.has(&image.snapshot))
    }

    /// Makes an image of a snapshot, and gives its id. That depends on nothing but its layers and settings.
    pub fn add_image(&self, snapshot: &str, settings: &Value) -> Result<String> {
        let stored: Value = serde_json::from_str(&self.stored(snapshot)?.config)?;
        let rootfs = json!({"type": "layers", "diff_ids": stored["rootfs"]["diff_ids"].list()});
        let config =
            json!({"architecture": ARCHITECTURE, "os": "linux", "config": settings, "rootfs": rootfs});
        let image = Image { snapshot: snapshot.to_owned(), config: config.to_string() };
        let id = oci::digest(image.config.as_bytes()).trim_start_matches("sha256:").to_owned();
        files::store_unsynced(&self.image_file(&id), &image)?;
        Ok(id)
    }

    /// Begins another run of a build.
    pub fn claim(&self, cluster: &Cluster, build: &str) -> Claim {
        let name = files::digest([cluster.dir().as_os_str().as_encoded_bytes(), build.as_bytes()]);
        let file = self.folder.join("claims").join(format!("{name}.json"));
        let mut runs = files::load::<Claim>(&file).ok().flatten().map(|it| it.runs).unwrap_or_default();
        runs.insert(0, Usage::default());
        let unfinished = runs.iter().take_while(|run| run.image.is_none()).count();
        runs.drain(unfinished.min(UNFINISHED_KEPT)..unfinished);
        Claim { file, cluster: cluster.dir().to_owned(), runs }
    }

    /// Those of the clusters that still exist. Call it alone.
    fn claims(&self) -> Vec<Claim> {
        let mut claims = Vec::new();
        for file in entries(&self.folder.join("claims")) {
            match files::load::<Claim>(&file) {
                Ok(Some(claim)) if claim.cluster.exists() => claims.push(claim),
                _ => drop(fs::remove_file(file)),
            }
        }
        claims
    }

    pub fn is_full(&self) -> bool {
        let layers = self.listing("layers");
        layers.len() > MAX_LAYERS
            || layers.iter().map(|layer| layer["diff-size"].count()).sum::<i64>() > MAX_BYTES
    }

    /// The snapshots that nobody wants, newest first, once they take a tenth of what the others do. Call it alone.
    pub fn garbage(&self) -> Vec<String> {
        let (claims, images, layers) = (self.claims(), self.listing("images"), self.listing("layers"));
        let runs = claims.iter().flat_map(|claim| &claim.runs);
        let claimed: HashSet<&str> = runs.flat_map(|run| &run.snapshots).map(String::as_str).collect();
        let parents: HashMap<_, _> = layers.iter().map(|it| (it["id"].text(), it["parent"].text())).collect();
        let mut wanted = HashSet::new();
        for image in images.iter().filter(|image| claimed.contains(image["id"].text())) {
            let mut layer = image["layer"].text();
            while wanted.insert(layer) {
                layer = parents.get(layer).copied().unwrap_or_default();
            }
        }
        let bytes = |is_wanted: bool| -> i64 {
            let layers = layers.iter().filter(|layer| wanted.contains(layer["id"].text()) == is_wanted);
            layers.map(|layer| layer["diff-size"].count() + LAYER_OVERHEAD).sum()
        };
        let is_due = bytes(false) * 10 > bytes(true);
        let unwanted = images.iter().rev().filter(|image| is_due && !wanted.contains(image["layer"].text()));
        unwanted.map(|image| image["id"].text().to_owned()).collect()
    }

    /// Deletes the notes on snapshots that are gone, and the images that nobody wants. Call it alone.
    pub fn forget_lost(&self) -> Result<()> {
        for file in entries(&self.folder.join("steps")) {
            let key = file.file_stem().unwrap_or_default().to_string_lossy();
            if file.extension().is_some_and(|it| it == "lock") || self.recall(&key).is_none() {
                files::remove(&file)?;
            }
        }
        let images = self.claims().into_iter().flat_map(|claim| claim.runs).filter_map(|run| run.image);
        let wanted: HashSet<PathBuf> = images.map(|id| self.image_file(&id)).collect();
        entries(&self.folder.join("images"))
            .filter(|it| !wanted.contains(it))
            .try_for_each(|it| files::remove(&it))
    }
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
