//! A cluster's checkpoints: their records, their limit, and freeing what none of them needs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::fault_point;
use super::packs::{self, Block, Damage};
use super::thinning::{self, Candidate};
use super::tree::Tree;
use crate::sys::files;

const LIMIT_VARIABLE: &str = "XIANYUN_CHECKPOINT_LIMIT";
const DEFAULT_LIMIT: u64 = 20 << 30;
const MAX_NAMED: usize = 100;
const MAX_NAME_BYTES: usize = 63;
const ID_LENGTH: usize = 8;
/// Freeing reads every tree, so it waits until so many checkpoints have been dropped.
const SWEEP_AFTER: usize = 8;
const DROPPED: &str = "dropped";
const LATEST: &str = "latest";
const FAILURE: &str = "failure";

/// One checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    /// Orders the checkpoints, whatever the clock does, and names this one's pack.
    pub(super) number: u32,
    /// Automatic ones have none.
    pub name: Option<String>,
    pub created: Timestamp,
    /// The command that it preceded.
    pub before: Option<String>,
    pub commit: Option<String>,
    /// What it added to the store.
    pub bytes: u64,
    /// The shared layers of its images, which must be kept while it is.
    pub layers: BTreeSet<String>,
    /// The paths of the machine that its node could see.
    pub host_paths: BTreeSet<PathBuf>,
    /// When it was last found to be the present state.
    pub(super) current: Timestamp,
    /// Whether it came after a break, or before a restore.
    pub(super) is_milestone: bool,
    /// A digest of the names of its volumes.
    pub(super) volumes: String,
    pub(super) tree: Vec<Block>,
}

impl Record {
    /// Its name, or else its id.
    pub fn label(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.id)
    }
}

/// A place in the log of changes to objects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogPosition {
    pub file: String,
    pub offset: u64,
}

/// What the next save starts from.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Latest {
    /// `None` once damage has been found, so that the next save shares nothing.
    pub id: Option<String>,
    /// The checkpoint has every change to objects before this.
    pub log: Option<LogPosition>,
}

#[derive(Clone)]
pub struct Store {
    pub(super) folder: PathBuf,
    pub(super) limit: u64,
}

fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure!(
        is_plain && name.len() <= MAX_NAME_BYTES,
        "a checkpoint's name is up to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`, and starts with a \
         letter or a digit"
    );
    ensure!(!is_id(name), "{name} looks like a checkpoint's id; choose another name");
    Ok(())
}

fn parse_size(text: &str) -> Option<u64> {
    let units = [("Mi", 20), ("Gi", 30), ("Ti", 40)];
    let (number, shift) = units.iter().find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))?;
    number.parse::<u64>().ok().filter(|&number| number > 0)?.checked_mul(1 << shift)
}

impl Store {
    /// The store in a cluster's folder. It need not exist.
    pub fn of(cluster: &Path) -> Result<Self> {
        let limit = match std::env::var(LIMIT_VARIABLE).unwrap_or_default().trim() {
            "" => DEFAULT_LIMIT,
            given => parse_size(given).with_context(|| {
                format!("{LIMIT_VARIABLE} is {given:?}; give a size such as 500Mi or 50Gi")
            })?,
        };
        Ok(Self { folder: cluster.join("checkpoints"), limit })
    }

    /// Newest first. A garbled record is listed by its id, and reads as damaged.
    pub fn list(&self) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for name in self.file_names()? {
            let Some(id) = name.strip_suffix(".json").filter(|id| is_id(id)) else { continue };
            match files::load_unless_damaged(&self.record_path(id))? {
                Some(record) => records.push(Record { id: id.to_owned(), ..record }),
                None if self.record_path(id).exists() => {
                    records.push(Record { id: id.to_owned(), ..Record::default() });
                }
                None => {}
            }
        }
        records.sort_by_key(|record| std::cmp::Reverse(record.number));
        Ok(records)
    }

    /// By id or by name.
    pub fn find(&self, wanted: &str) -> Result<Option<Record>> {
        Ok(self.list()?.into_iter().find(|it| it.id == wanted || it.name.as_deref() == Some(wanted)))
    }

    /// As [`Self::find`], but a missing one is an error.
    pub fn get(&self, wanted: &str) -> Result<Record> {
        self.find(wanted)?.with_context(|| {
            format!("there is no checkpoint {wanted:?}; `xianyun checkpoint list` shows them")
        })
    }

    /// What the store takes on disk.
    pub fn bytes(&self) -> Result<u64> {
        let packs = self.file_names()?.into_iter().filter(|name| packs::number(name).is_some());
        Ok(packs.filter_map(|name| self.folder.join(name).metadata().ok()).map(|it| it.blocks() * 512).sum())
    }

    pub fn is_full(&self) -> Result<bool> {
        Ok(self.bytes()? >= self.limit)
    }

    pub fn describe_limit(&self) -> String {
        format!(
            "the checkpoints have reached their limit of {}; delete some, or raise {LIMIT_VARIABLE}",
            HumanBytes(self.limit)
        )
    }

    /// Why the next save is likely to fail, apart from the limit.
    pub fn trouble(&self) -> Option<String> {
        let room = self.folder.parent().map(|cluster| packs::ensure_room(cluster, 0));
        let failure = || fs::read_to_string(self.folder.join(FAILURE)).ok();
        room.and_then(Result::err).map(|error| error.to_string()).or_else(failure)
    }

    /// Makes [`Self::trouble`] tell of this until a save has worked.
    pub fn note_failure(&self, why: &str) {
        let _ = files::create_private_dir(&self.folder);
        let _ = fs::write(self.folder.join(FAILURE), why);
    }

    pub(super) fn forget_failure(&self) -> Result<()> {
        files::remove(&self.folder.join(FAILURE))
    }

    pub fn delete(&self, id: &str) -> Result<()> {
        let _lock = self.lock()?;
        self.drop_record(&self.get(id)?)?;
        self.sweep()
    }

    /// Waits until nobody else uses the store.
    pub(super) fn lock(&self) -> Result<File> {
        // Not its parents: a cluster that was destroyed stays so.
        match fs::create_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            other => other.with_context(|| format!("cannot create {}", self.folder.display()))?,
        }
        let folder = File::open(&self.folder)?;
        folder.lock()?;
        Ok(folder)
    }

    pub(super) fn ensure_free_name(&self, name: &str) -> Result<()> {
        let names = Vec::from_iter(self.list()?.into_iter().filter_map(|record| record.name));
        ensure!(
            !names.iter().any(|taken| taken == name),
            "there is a checkpoint {name} already; choose another name, or delete that one first"
        );
        ensure!(
            names.len() < MAX_NAMED,
            "there are {MAX_NAMED} named checkpoints, the limit; delete one first"
        );
        Ok(())
    }

    /// An id and a number that are not in use.
    pub(super) fn new_record(&self, all: &[Record]) -> Result<Record> {
        let packs = self.file_names()?.into_iter().filter_map(|name| packs::number(&name));
        let number = packs.chain(all.iter().map(|record| record.number)).max().unwrap_or(0) + 1;
        loop {
            let id = format!("{:08x}", crate::sys::random() as u32);
            // YAML and JSON would read some ids as numbers.
            if id.starts_with(char::is_alphabetic) && all.iter().all(|record| record.id != id) {
                return Ok(Record { id, number, ..Record::default() });
            }
        }
    }

    pub(super) fn write_record(&self, record: &Record) -> Result<()> {
        fault_point()?;
        files::store(&self.record_path(&record.id), record)?;
        self.sync()
    }

    pub(super) fn tree(&self, record: &Record) -> Result<Tree> {
        Tree::load(&self.folder, &record.tree)
    }

    pub(super) fn latest(&self, all: &[Record]) -> Result<Latest> {
        let is_there = |id: &String| all.iter().any(|record| record.id == *id);
        let latest = files::load_unless_damaged::<Latest>(&self.folder.join(LATEST))?;
        let newest = || Latest { id: all.first().map(|record| record.id.clone()), log: None };
        Ok(latest.filter(|latest| latest.id.as_ref().is_none_or(is_there)).unwrap_or_else(newest))
    }

    pub(super) fn set_latest(&self, latest: &Latest) -> Result<()> {
        fault_point()?;
        let path = self.folder.join(LATEST);
        // An older place in the log only costs a save, but one from before a restore would be wrong.
        if latest.log.is_some() {
            return files::store_unsynced(&path, latest);
        }
        files::store(&path, latest)?;
        self.sync()
    }

    /// Drops the automatic checkpoints that the rule no longer keeps, other than `spared`.
    pub(super) fn thin(&self, now: Timestamp, spared: Option<&str>) -> Result<()> {
        let automatic = self.automatic()?;
        let candidates = Vec::from_iter(automatic.iter().map(|record| Candidate {
            time: record.current,
            is_milestone: record.is_milestone,
            volumes: &record.volumes,
        }));
        for (record, is_kept) in automatic.iter().zip(thinning::kept(&candidates, now)) {
            if !is_kept && spared != Some(&record.id) {
                self.drop_record(record)?;
            }
        }
        let dropped = self.file_names()?.iter().filter(|name| name.ends_with(DROPPED)).count();
        if dropped >= SWEEP_AFTER || self.is_full()? { self.sweep() } else { Ok(()) }
    }

    /// Fails if the store is full. If it `may_drop`, the oldest automatic checkpoints first make
    /// room for a while, though never the newest or `spared`.
    pub(super) fn make_room(&self, now: Timestamp, may_drop: bool, spared: Option<&str>) -> Result<()> {
        if !self.is_full()? {
            return Ok(());
        }
        self.thin(now, spared)?;
        let mut automatic = self.automatic()?;
        automatic.pop();
        for record in automatic.iter().filter(|record| may_drop && spared != Some(&record.id)) {
            if self.bytes()? < self.limit / 10 * 9 {
                break;
            }
            self.drop_record(record)?;
            self.sweep()?;
        }
        if self.is_full()? {
            bail!(self.describe_limit());
        }
        Ok(())
    }

    /// Oldest first.
    fn automatic(&self) -> Result<Vec<Record>> {
        Ok(self.list()?.into_iter().rev().filter(|record| record.name.is_none()).collect())
    }

    fn drop_record(&self, record: &Record) -> Result<()> {
        fault_point()?;
        let path = self.record_path(&record.id);
        Ok(fs::rename(&path, path.with_extension(DROPPED))?)
    }

    /// Frees every block that no checkpoint needs.
    fn sweep(&self) -> Result<()> {
        // A power cut must not bring back a record whose blocks are gone.
        self.sync()?;
        let mut used: HashMap<u32, HashSet<(u64, u32)>> = HashMap::new();
        for record in self.list()? {
            let tree = match self.tree(&record) {
                Err(error) if error.is::<Damage>() => Tree::default(),
                other => other?,
            };
            for block in tree.blocks().chain(record.tree) {
                used.entry(block.pack).or_default().insert((block.offset, block.length));
            }
        }
        let names = self.file_names()?;
        for pack in names.iter().filter_map(|name| packs::number(name)) {
            packs::shrink(&self.folder, pack, Vec::from_iter(used.remove(&pack).unwrap_or_default()))?;
        }
        for name in names.iter().filter(|name| name.ends_with(DROPPED) || name.starts_with(".tmp")) {
            files::remove(&self.folder.join(name))?;
        }
        packs::discard_partial(&self.folder)
    }

    fn sync(&self) -> Result<()> {
        Ok(File::open(&self.folder)?.sync_all()?)
    }

    fn record_path(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.json"))
    }

    fn file_names(&self) -> Result<Vec<String>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.with_context(|| format!("cannot read {}", self.folder.display()))?,
        };
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_neither_a_path_nor_an_id() {
        for name in ["seed", "Before_v1.2-rc", "2027"] {
            assert!(check_name(name).is_ok(), "{name}");
        }
        for name in ["", "..", "a/b", "-x", "two words", "é", "deadbeef", &"x".repeat(64)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_limit_needs_its_unit() {
        assert_eq!(["500Mi", "2Gi"].map(parse_size), [Some(500 << 20), Some(2 << 30)]);
        assert_eq!(["500", "0Gi", "-1Gi", "Gi", "99999999999Ti"].map(parse_size), [None; 5]);
    }
}
