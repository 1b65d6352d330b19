//! The files that one step reads from the context, and whether they have changed.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::view::{self, File, Origin};
use super::walk::{Entry, Folders, Once, as_path, joined};
use super::{Context, Patterns, clean, has_wildcards, in_parallel, table};
use crate::images::build::dockerfile::unseen_character;
use crate::sys::files;

/// A file can change again within this time and keep its timestamps.
const CLOCK_STEP: Duration = Duration::from_millis(50);

/// What a `COPY`, an `ADD` or a bind mount asks of the context.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Selection {
    pub form: Form,
    pub sources: Vec<String>,
    pub excludes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// All that matches goes into one folder.
    Merged,
    /// The same, with the folders above each match.
    WithParents,
    /// Each match stays by itself, since it may be an archive.
    Apart,
    /// One path, with no wildcards.
    Mounted,
}

impl Selection {
    pub fn everything() -> Self {
        Self { form: Form::Merged, sources: vec![".".to_owned()], excludes: Vec::new() }
    }

    /// A name for what this selects in a context.
    pub fn key(&self, context: &Context) -> String {
        let all = serde_json::json!([context.folder.to_string_lossy(), context.ignored.list, self]);
        files::digest([all.to_string()])
    }
}

/// A digest of some files' content, with one of their metadata that spares reading them again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub content: String,
    metadata: Option<String>,
}

impl Fingerprint {
    /// Reads the files only if their metadata differ from those of `known`.
    pub fn of(listings: &[Arc<Listing>], known: &Self) -> Result<Self> {
        let is_settled = listings.iter().all(|listing| listing.is_settled);
        let metadata = is_settled.then(|| files::digest(listings.iter().map(|listing| &listing.metadata)));
        if metadata.is_some() && metadata == known.metadata {
            return Ok(known.clone());
        }
        let contents = listings.iter().map(|listing| Ok(listing.content()?.digest.clone()));
        Ok(Self { content: files::digest(contents.collect::<Result<Vec<_>>>()?), metadata })
    }
}

/// A file or folder that a source matches.
struct Match {
    real: PathBuf,
    /// A file's name. Its one entry has no path.
    name: Option<Vec<u8>>,
    entries: Vec<Entry>,
}

/// What a selection matched at one moment.
pub struct Listing {
    form: Form,
    matches: Vec<Match>,
    taken: Duration,
    /// A digest of the files' names and stamps.
    pub metadata: String,
    /// Whether the next change to any file will change its stamp.
    is_settled: bool,
    /// Where the digests of single files are kept, and whether that may be written.
    index: (PathBuf, bool),
    content: OnceLock<Result<Content>>,
}

/// Files as the builder gets them: in folders that are numbered from 0.
pub struct Content {
    /// For each of those folders, whether it stands for the one file in it.
    pub parts: Vec<bool>,
    pub files: Vec<File>,
    pub digest: String,
}

impl Content {
    pub fn new(parts: Vec<bool>, files: Vec<File>) -> Self {
        Self { digest: format!("{parts:?} {}", view::digest(&files)), parts, files }
    }
}

/// The listings of one command. Builds that read the same files share them.
pub struct Listings {
    folder: PathBuf,
    keeps_digests: bool,
    /// A time before any file was looked at.
    taken: Duration,
    folders: Folders,
    all: Once<String, Listing>,
    /// Held for each walk. One uses every core, and two in the same folders would only wait for each other.
    turn: Mutex<()>,
}

impl Listings {
    /// The digests of single files are kept in `folder`, so that an edit costs reading one file.
    pub fn new(folder: PathBuf, keeps_digests: bool) -> Arc<Self> {
        let taken = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (folders, all, turn) = Default::default();
        Arc::new(Self { folder, keeps_digests, taken, folders, all, turn })
    }

    pub fn get(&self, context: &Context, selection: &Selection) -> Result<Arc<Listing>> {
        let key = selection.key(context);
        let index = (self.folder.join(&key), self.keeps_digests);
        self.all.get(key, || {
            let _turn = self.turn.lock();
            Listing::take(context, selection, self, index)
        })
    }

    pub fn fingerprint(
        &self,
        context: &Context,
        reads: &[Selection],
        known: &Fingerprint,
    ) -> Result<Fingerprint> {
        let listings = reads.iter().map(|selection| self.get(context, selection));
        Fingerprint::of(&listings.collect::<Result<Vec<_>>>()?, known)
    }
}

fn is_settled(entry: &Entry, now: Duration) -> bool {
    // Some file systems count whole seconds, or pairs of them.
    let step = if entry.stamp.changed.subsec_nanos() == 0 { Duration::from_secs(2) } else { CLOCK_STEP };
    now > entry.stamp.changed + step
}

impl Listing {
    fn take(
        context: &Context,
        selection: &Selection,
        all: &Listings,
        index: (PathBuf, bool),
    ) -> Result<Self> {
        let (taken, mut matches) = (all.taken, Vec::new());
        for source in &selection.sources {
            let is_pattern = selection.form != Form::Mounted && has_wildcards(source);
            let found = find(context, &all.folders, selection, source, is_pattern)?;
            if found.is_none() && !is_pattern {
                let path = clean(Path::new(source));
                let is_ignored = context.is_ignored(&path) && context.folder.join(path).exists();
                let why =
                    if is_ignored { "; .dockerignore leaves it out, or it is a build secret" } else { "" };
                return Err(anyhow!("{source} is not in the context{why}{}", unseen_character(source)));
            }
            matches.extend(found.unwrap_or_default());
        }
        let mut bytes = Vec::new();
        for Match { name, entries, .. } in &matches {
            bytes.extend(format!("{name:?} {}\0", entries.len()).bytes());
            for Entry { path, mode, stamp } in entries {
                for part in [&path[..], &[0], &mode.to_le_bytes(), stamp.bytes().as_flattened()] {
                    bytes.extend_from_slice(part);
                }
            }
        }
        let is_settled = matches.iter().flat_map(|it| &it.entries).all(|entry| is_settled(entry, taken));
        let metadata = blake3::hash(&bytes).to_string();
        Ok(Self {
            form: selection.form,
            matches,
            taken,
            metadata,
            is_settled,
            index,
            content: OnceLock::new(),
        })
    }

    /// How many files and folders the sources match, apart from what is in those.
    pub fn count(&self) -> usize {
        self.matches.len()
    }

    pub fn has_a_folder(&self) -> bool {
        self.matches.iter().any(|it| it.name.is_none())
    }

    /// Reads the files whose stamps are new.
    pub fn content(&self) -> Result<&Content> {
        self.content.get_or_init(|| self.read()).as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn read(&self) -> Result<Content> {
        let is_one_file = matches!(&self.matches[..], [only] if only.name.is_some());
        let parts = match self.form {
            Form::Apart => self.matches.iter().map(|it| it.name.is_some()).collect(),
            _ if self.matches.is_empty() => Vec::new(),
            _ => vec![is_one_file],
        };
        // A later source's file replaces an earlier one's.
        let mut merged = BTreeMap::new();
        for (index, found) in self.matches.iter().enumerate() {
            let part = if self.form == Form::Apart { index } else { 0 }.to_string();
            let top = joined(part.as_bytes(), found.name.as_deref().unwrap_or_default());
            for entry in &found.entries {
                let earlier = merged.insert(joined(&top, &entry.path), (found, entry));
                ensure!(
                    earlier.is_none_or(|(_, it)| view::is_folder(it.mode) == view::is_folder(entry.mode)),
                    "its sources have both a file and a folder named {}",
                    as_path(&joined(found.name.as_deref().unwrap_or_default(), &entry.path)).display()
                );
            }
        }
        let (merged, known) = (Vec::from_iter(merged), table::load(&self.index.0).unwrap_or_default());
        let files = in_parallel(&merged, |(path, (found, entry))| {
            let real = as_path(&joined(found.real.as_os_str().as_bytes(), &entry.path)).to_owned();
            let digest = match known.get(entry.stamp.bytes().as_flattened()) {
                _ if view::is_folder(entry.mode) => table::Digest::default(),
                Some(digest) => *digest,
                None => view::read(&real, entry.mode, None)?.unwrap_or_default(),
            };
            Ok(File {
                path: path.clone(),
                mode: entry.mode,
                size: entry.stamp.size,
                digest,
                origin: Origin::Path(real.into()),
            })
        })?;
        if self.index.1 {
            let rows = merged.iter().map(|(_, (_, entry))| entry).zip(&files);
            let rows = rows.filter(|(entry, file)| file.digest != [0; 32] && is_settled(entry, self.taken));
            table::store(
                &self.index.0,
                rows.map(|(entry, file)| (entry.stamp.bytes().concat(), file.digest)),
            )?;
        }
        let tops = (0..parts.len()).map(|part| File::folder(part.to_string().into_bytes()));
        Ok(Content::new(parts.clone(), tops.chain(files).collect()))
    }
}

/// What one source matches; `None` if nothing, before the step's own `--exclude`.
fn find(
    context: &Context,
    folders: &Folders,
    selection: &Selection,
    source: &str,
    is_pattern: bool,
) -> Result<Option<Vec<Match>>> {
    let mut excludes = selection.excludes.clone();
    let mut path = clean(Path::new(source));
    if selection.form == Form::WithParents {
        if !is_pattern && context.follow(&path)?.is_none() {
            return Ok(None);
        }
        let (pivot, wanted) = source.split_once("/./").unwrap_or(("", source));
        let wanted = clean(Path::new(wanted));
        if wanted.file_name().is_some() {
            excludes.splice(..0, ["**".to_owned(), format!("!{}", wanted.display())]);
        }
        path = clean(Path::new(pivot));
    }
    let excluded = Patterns::new(&excludes).context("its --exclude cannot be read")?;
    let is_pattern = is_pattern && has_wildcards(&path.to_string_lossy());
    let mut matches = None;
    for path in if is_pattern { context.matches(&path)? } else { vec![path] } {
        let Some((real, about)) = context.follow(&path)? else { continue };
        let name = if selection.form == Form::Mounted {
            "file".as_ref()
        } else {
            path.file_name().unwrap_or_default()
        };
        let (name, entries) = match about.is_dir() {
            true => (None, context.walk(&real, &excluded, folders)?),
            false => (Some(name.as_bytes().to_vec()), vec![Entry::new(Vec::new(), &about)]),
        };
        if entries.is_empty() && context.is_ignored(&real) {
            continue;
        }
        let matches: &mut Vec<Match> = matches.get_or_insert_default();
        let is_excluded =
            name.as_ref().is_some_and(|name| excluded.excludes(excluded.decider(as_path(name))));
        if !is_excluded {
            matches.push(Match { real: context.folder.join(real), name, entries });
        }
    }
    Ok(matches)
}
