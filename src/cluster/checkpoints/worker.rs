//! The process that reads and writes the node's files, as their owner.
//!
//! From its user namespace it can neither pause the node nor run programs, so it asks the command that
//! started it. They talk in lines of JSON.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{etcd_log, layout};
use crate::checkpoints::{Image, ImageSource, LogPosition, Record, Request, Restore, Source, Store, Writers};
use crate::cluster::machine::layer_store::{LayerId, LayerStore};
use crate::cluster::machine::node_files;

#[derive(Serialize, Deserialize)]
pub enum Job {
    Save(Request),
    /// From the store of the cluster in the folder `from`.
    Prepare {
        from: PathBuf,
        id: String,
        present: Vec<Image>,
    },
    Commit {
        id: Option<String>,
    },
    Finish,
}

/// What the worker says. All but the last two get an answer.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Images,
    Writers,
    Pause,
    Resume,
    Done(Option<Box<Record>>),
    Failed(String),
}

/// Does one job in the folder of a cluster. The process must have only one thread.
pub fn run(dir: &Path) -> Result<u8> {
    let last = work(dir).map_or_else(|error| Message::Failed(format!("{error:#}")), Message::Done);
    // If the command has gone, there is nobody to tell.
    Ok(say(&last).is_err().into())
}

fn work(dir: &Path) -> Result<Option<Box<Record>>> {
    let (job, was_root) = (hear()?, rustix::process::geteuid().is_root());
    node_files::enter(dir)?;
    let has_owners = was_root || rustix::process::geteuid().is_root();
    let is_another = matches!(&job, Job::Prepare { from, .. } if from != dir);
    let (layout, store) = (layout::native(has_owners, is_another), Store::of(dir)?);
    let restore = Restore { top: dir, layout };
    match job {
        Job::Save(request) => {
            return store.save(dir, layout, &mut Node(dir), &request).map(Box::new).map(Some);
        }
        Job::Prepare { from, id, present } => {
            restore.prepare(&Store::of(&from)?, &id, &present, |layers| hold(dir, layers))?;
        }
        Job::Commit { id } => restore.commit(&store, id.as_deref())?,
        Job::Finish => restore.finish(&store)?,
    }
    Ok(None)
}

fn hold(dir: &Path, digests: &[String]) -> Result<bool> {
    let (store, layers) = (LayerStore::of(dir), LayerId::leading(digests));
    store.hold(&layers)?;
    Ok(store.count_held(&layers)? == digests.len())
}

fn say(message: &Message) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(message)?)?)
}

fn hear<T: DeserializeOwned>() -> Result<T> {
    Ok(serde_json::from_str(&io::stdin().lines().next().context("the command has ended")??)?)
}

fn ask<T: DeserializeOwned>(message: &Message) -> Result<T> {
    say(message)?;
    hear()
}

struct Node<'a>(&'a Path);

impl ImageSource for Node<'_> {
    fn open_blob(&self, digest: &str) -> io::Result<File> {
        node_files::open_blob(self.0, digest)
    }

    fn count_shared(&self, layers: &[String]) -> Result<usize> {
        LayerStore::of(self.0).count_held(&LayerId::leading(layers))
    }
}

impl Source for Node<'_> {
    fn log_end(&mut self, since: Option<&LogPosition>) -> Option<(LogPosition, bool)> {
        etcd_log::end(self.0, since)
    }

    fn images(&mut self) -> Result<Option<Vec<Image>>> {
        ask(&Message::Images)
    }

    fn writers(&mut self) -> Result<Writers> {
        ask(&Message::Writers)
    }

    fn pause(&mut self) -> Result<Writers> {
        ask(&Message::Pause)
    }

    fn resume(&mut self) -> Result<()> {
        ask(&Message::Resume)
    }
}
