//! Gives containerd snapshots whose files are shared layers.
//!
//! Such a snapshot is made empty, and its folder is replaced by a link. containerd neither fetches nor unpacks
//! a layer whose snapshot it has, and an overlay follows the link.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::components::ctr;
use super::processes::POLL;
use crate::cluster::machine::layer_store::{FILES, IN_NODE, LayerId, snapshot_names};
use crate::cluster::machine::needs::NodeTools;
use crate::k8s::json::Fields;
use crate::sys::spawn;

/// The label that keeps a snapshot which no image has. `ctr` sets it on each that it makes.
const PIN: &str = "containerd.io/gc.root";
const MOUNT_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Snapshots<'a> {
    pub tools: &'a NodeTools,
    pub socket: &'a str,
}

impl Snapshots<'_> {
    async fn run(&self, args: &[&str]) -> Result<String> {
        let mut command = ctr(self.tools, self.socket);
        command.args(["snapshots", "--snapshotter", &self.tools.snapshotter]).args(args);
        Ok(String::from_utf8(spawn::output(&mut command).await?)?)
    }

    pub async fn names(&self) -> Result<BTreeSet<String>> {
        let table = self.run(&["list"]).await?;
        Ok(table.lines().filter_map(|row| row.split_whitespace().next()).map(str::to_owned).collect())
    }

    /// Keeps the snapshot of these layers until [`Self::unpin`]. Gives `false` if there is none.
    pub async fn pin(&self, layers: &[LayerId]) -> bool {
        let Some(top) = snapshot_names(layers).pop() else { return true };
        self.run(&["label", &top, &format!("{PIN}=xianyun")]).await.is_ok()
    }

    /// Lets the snapshot of these layers go with the last image that has it.
    pub async fn unpin(&self, layers: &[LayerId]) -> Result<()> {
        let Some(top) = snapshot_names(layers).pop() else { return Ok(()) };
        self.run(&["label", &top, &format!("{PIN}=")]).await.map(drop)
    }

    /// Makes the snapshots that are missing for an image's lowest layers, and pins the last. It must run in
    /// the node, and only once at a time.
    pub async fn stack(&self, layers: &[LayerId]) -> Result<()> {
        let (names, existing) = (snapshot_names(layers), self.names().await?);
        let mut count = names.iter().take_while(|name| existing.contains(*name)).count();
        // One may have gone with its image since.
        while !self.pin(&layers[..count]).await {
            count -= 1;
        }
        for (index, layer) in layers.iter().enumerate().skip(count) {
            let (files, key) = (mounted(layer).await?, format!("stacking-{}", names[index]));
            if existing.contains(&key) {
                self.run(&["remove", &key]).await?;
            }
            let mut prepare = vec!["prepare", "--mounts", &key];
            prepare.extend(names[..index].last().map(String::as_str));
            let folder = own_folder(&self.run(&prepare).await?).context("containerd names no folder")?;
            // An image can have the empty layer many times, and an overlay no folder twice.
            if !layer.is_empty() {
                fs::remove_dir(&folder)?;
                symlink(files, &folder)?;
                fs::File::open(folder.parent().unwrap_or(&folder))?.sync_all()?;
            }
            if let Err(error) = self.run(&["commit", &names[index], &key]).await {
                self.run(&["remove", &key]).await?;
                // A pull may have made the same one meanwhile.
                ensure!(self.pin(&layers[..=index]).await, error);
            }
            // Its child keeps it now.
            self.unpin(&layers[..index]).await?;
        }
        Ok(())
    }
}

/// A layer's files, once the supervisor has given them to the node.
async fn mounted(layer: &LayerId) -> Result<PathBuf> {
    let (files, deadline) =
        (Path::new(IN_NODE).join(layer.hex()).join(FILES), Instant::now() + MOUNT_TIMEOUT);
    while !files.exists() {
        ensure!(Instant::now() < deadline, "the node was not given the layer {}", layer.digest());
        tokio::time::sleep(POLL / 5).await;
    }
    Ok(files)
}

/// The folder that a new snapshot writes in: its overlay's upper one, or with no parent the whole of it.
fn own_folder(mounts: &str) -> Option<PathBuf> {
    let mount = &serde_json::from_str::<Value>(mounts).ok()?[0];
    let upper = mount["Options"].list().iter().find_map(|option| option.text().strip_prefix("upperdir="));
    upper.or(mount["Source"].as_str()).map(PathBuf::from)
}
