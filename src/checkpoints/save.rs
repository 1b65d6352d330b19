//! Saving a checkpoint: copy while all runs, then pause the writers and copy what has changed meanwhile.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, bail};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::images::{self, ImageSource};
use super::layout::{Layout, below};
use super::packs::{self, Damage, Writer};
use super::scan::{Reread, Scanner};
use super::store::{Latest, LogPosition, Record, Store};
use super::tree::{Entry, Image, Tree};
use crate::sys::{files, parallel};

/// After a walk that read more than this, another is likely to shorten the pause.
const WORTH_CATCHING_UP: u64 = 64 << 20;
/// How many walks may find changes that the pause did not stop.
const MAX_TRIES: usize = 20;
/// The checkpoint that follows so long a break is the state before a new run of changes.
const BREAK: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Request {
    pub name: Option<String>,
    pub before: Option<String>,
    pub commit: Option<String>,
    pub host_paths: BTreeSet<PathBuf>,
    /// Whether a person has allowed a full store to drop checkpoints that its rule keeps.
    pub may_drop: bool,
    /// The checkpoint that is about to take the present state's place.
    pub replacement: Option<String>,
}

/// The processes that may write in the folder.
#[derive(Default, Serialize, Deserialize)]
pub struct Writers {
    /// The inodes that they have mapped for writing.
    pub mapped: HashSet<u64>,
    pub are_all_paused: bool,
}

/// The cluster that is being saved.
pub trait Source: ImageSource {
    /// Where the log of objects ends, and whether it holds no change from `since` on.
    fn log_end(&mut self, since: Option<&LogPosition>) -> Option<(LogPosition, bool)>;

    /// The images that the objects name; `None` if the cluster cannot be asked.
    fn images(&mut self) -> Result<Option<Vec<Image>>>;

    fn writers(&mut self) -> Result<Writers>;

    fn pause(&mut self) -> Result<Writers>;

    /// Fails unless the pause has lasted until now.
    fn resume(&mut self) -> Result<()>;
}

impl Store {
    /// Saves the folder `top`, unless the request has no name and nothing has changed since the last
    /// checkpoint. Gives the one that holds the present state.
    pub fn save(
        &self,
        top: &Path,
        layout: Layout,
        source: &mut impl Source,
        request: &Request,
    ) -> Result<Record> {
        let _lock = self.lock()?;
        let (now, replacement) = (Timestamp::now(), request.replacement.as_deref());
        if let Some(name) = &request.name {
            self.ensure_free_name(name)?;
        }
        self.make_room(now, request.may_drop, replacement)?;
        let mut record = self.capture(top, layout, source, request)?;
        // It shares blocks that were not read, and is about to be the only copy.
        if let Some(replacement) = replacement
            && !self.is_sound(&record, &self.get(replacement)?)?
        {
            self.set_latest(&Latest::default())?;
            record = self.capture(top, layout, source, request)?;
        }
        self.forget_failure()?;
        // The checkpoint is there, and the next save tries this again.
        if let Err(error) = self.thin(now, replacement) {
            tracing::debug!("cannot thin the checkpoints: {error:#}");
        }
        Ok(record)
    }

    fn capture(
        &self,
        top: &Path,
        layout: Layout,
        source: &mut impl Source,
        request: &Request,
    ) -> Result<Record> {
        let (all, now) = (self.list()?, Timestamp::now());
        let latest = self.latest(&all)?;
        let parent = all.iter().find(|record| Some(&record.id) == latest.id.as_ref());
        let (parent, mut last) = match parent.map(|record| self.tree(record)).transpose() {
            Err(error) if error.is::<Damage>() => (None, Tree::default()),
            other => (parent, other?.unwrap_or_default()),
        };
        let is_milestone = request.replacement.is_some()
            || all.iter().all(|record| record.name.is_some() || now.duration_since(record.current) >= BREAK);

        let new = self.new_record(&all)?;
        let known = last.blocks().chain(parent.into_iter().flat_map(|record| record.tree.iter().copied()));
        let pack = Writer::create(&self.folder, new.number, known)?;
        let mut scanner = Scanner::new(top, layout, &pack);
        let log = source.log_end(latest.log.as_ref());
        let mut entries = walk(&mut scanner, &last.entries, source)?;

        let is_quiet = log.as_ref().is_some_and(|(_, is_quiet)| *is_quiet);
        if let Some(parent) = parent.filter(|_| request.name.is_none() && is_quiet)
            && are_alike(&entries, &last.entries, layout)
        {
            if is_milestone || now.duration_since(parent.current) >= BREAK / 5 {
                let is_milestone = is_milestone || parent.is_milestone;
                self.write_record(&Record { current: now, is_milestone, ..parent.clone() })?;
            }
            return Ok(parent.clone());
        }
        last.entries = Vec::new();

        let mut tree = Tree::default();
        let named = source.images()?;
        let named = named.unwrap_or_else(|| last.images.iter().map(|(image, _)| image.clone()).collect());
        images::add(&mut tree, named, &last, source, &pack)?;

        let mut bytes_read = u64::MAX;
        while scanner.bytes_read > WORTH_CATCHING_UP && scanner.bytes_read < bytes_read / 2 {
            bytes_read = scanner.bytes_read;
            entries = walk(&mut scanner, &entries, source)?;
        }
        tree.entries = at_one_instant(scanner, entries, source, &self.folder)?;

        let volumes = tree.entries.iter().filter_map(|entry| below(&entry.path, layout.volumes));
        let volumes = files::digest(volumes.filter(|name| !name.contains(&b'/')))[..16].to_owned();
        let blocks = tree.store(&pack)?;
        let bytes = pack.keep(tree.blocks().chain(blocks.iter().copied()))?;
        let Request { name, before, commit, host_paths, .. } = request.clone();
        let record = Record {
            name,
            created: now,
            before,
            commit,
            bytes,
            host_paths,
            current: now,
            is_milestone,
            volumes,
            layers: tree.images.iter().flat_map(|(_, parts)| parts.stacks.concat()).collect(),
            tree: blocks,
            ..new
        };
        self.write_record(&record)?;
        self.set_latest(&Latest { id: Some(record.id.clone()), log: log.map(|(end, _)| end) })?;
        Ok(record)
    }

    /// Reads the blocks of a checkpoint that another, which has just been read, does not have.
    fn is_sound(&self, record: &Record, read: &Record) -> Result<bool> {
        let check = || {
            let mut unread: HashSet<_> = self.tree(record)?.blocks().collect();
            for block in self.tree(read)?.blocks() {
                unread.remove(&block);
            }
            parallel::map(&Vec::from_iter(unread), 1, |block| packs::read(&self.folder, *block).map(drop))
        };
        match check() {
            Err(error) if error.is::<Damage>() => Ok(false),
            other => other.map(|_| true),
        }
    }
}

fn walk(scanner: &mut Scanner<'_>, earlier: &[Entry], source: &mut impl Source) -> Result<Vec<Entry>> {
    let began = SystemTime::now();
    scanner.scan(earlier, Reread::Unsettled(&source.writers()?.mapped), began)
}

fn are_alike(now: &[Entry], before: &[Entry], layout: Layout) -> bool {
    let [now, before] = [now, before]
        .map(|entries| Vec::from_iter(entries.iter().filter(|it| below(&it.path, layout.objects).is_none())));
    now.len() == before.len() && now.iter().zip(before).all(|(now, before)| now.is_like(before))
}

/// The files as they all were at one instant. A walk counts only if the next finds the same, since a
/// system call may have been under way when its process was paused, or a process could not be.
fn at_one_instant<'a>(
    mut scanner: Scanner<'a>,
    earlier: Vec<Entry>,
    source: &mut impl Source,
    scratch: &'a Path,
) -> Result<Vec<Entry>> {
    let began = SystemTime::now();
    let Writers { mapped, are_all_paused } = source.pause()?;
    scanner.clones_in = are_all_paused.then_some(scratch);
    let mut entries = scanner.scan(&earlier, Reread::Unsettled(&mapped), began)?;
    drop(earlier);
    for _ in 0..MAX_TRIES {
        let again = match are_all_paused {
            true => scanner.scan(&entries, Reread::Never, began)?,
            false => walk(&mut scanner, &entries, source)?,
        };
        let is_same = |(one, other): (&Entry, &Entry)| one.stamp == other.stamp && one.is_like(other);
        if entries.len() == again.len() && entries.iter().zip(&again).all(is_same) {
            source.resume()?;
            scanner.read_clones(&mut entries)?;
            return Ok(entries);
        }
        entries = again;
    }
    bail!("the files keep changing, and what writes them cannot be paused, as when a debugger is attached")
}
