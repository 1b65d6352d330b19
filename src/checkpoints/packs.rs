//! Blocks of data, compressed, and kept in one file for each save.
//!
//! A block's address says where it lies, so there is no index to keep right. Space is freed by
//! punching holes, which moves nothing and needs no room.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use super::fault_point;

/// Databases write in place, so blocks at fixed offsets find their changes.
pub const BLOCK_BYTES: usize = 64 * 1024;
/// What a save leaves free on the disk. etcd stops at its first write to a full one.
const RESERVE: u64 = 32 << 20;
/// The pack of the save that is under way, or was cut off.
const PARTIAL: &str = "partial";
const EXTENSION: &str = "pack";

/// The first 128 bits of a BLAKE3 hash.
type Hash = (u64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Block {
    hash: Hash,
    pub pack: u32,
    pub offset: u64,
    /// As it is stored.
    pub length: u32,
}

/// What is on disk is not what was saved.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub String);

fn hash(data: &[u8]) -> Hash {
    let hash = blake3::hash(data);
    let (words, _) = hash.as_bytes().as_chunks();
    (u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1]))
}

fn path(folder: &Path, pack: u32) -> PathBuf {
    folder.join(format!("{pack}.{EXTENSION}"))
}

/// The number of the pack that has this file name.
pub fn number(name: &str) -> Option<u32> {
    name.strip_suffix(EXTENSION)?.strip_suffix('.')?.parse().ok()
}

/// Fails unless so many bytes can be written without touching the reserve.
pub fn ensure_room(folder: &Path, bytes: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    ensure!(free >= RESERVE + bytes, "the disk would have less than {} free", HumanBytes(RESERVE));
    Ok(())
}

/// A new pack. Unless it is kept, it is deleted.
pub struct Writer {
    folder: PathBuf,
    pub number: u32,
    file: File,
    state: Mutex<Written>,
}

struct Written {
    known: HashMap<Hash, Block>,
    end: u64,
}

impl Writer {
    /// The `known` blocks are not stored again. Call it with the store's lock held.
    pub fn create(folder: &Path, number: u32, known: impl Iterator<Item = Block>) -> Result<Self> {
        fault_point()?;
        let mut options = File::options();
        let file = options.write(true).create(true).truncate(true).mode(0o600).open(folder.join(PARTIAL))?;
        let known = known.map(|block| (block.hash, block)).collect();
        Ok(Self { folder: folder.to_owned(), number, file, state: Mutex::new(Written { known, end: 0 }) })
    }

    /// Stores at most [`BLOCK_BYTES`].
    pub fn put(&self, data: &[u8]) -> Result<Block> {
        let (hash, state) = (hash(data), || self.state.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(block) = state().known.get(&hash) {
            return Ok(*block);
        }
        let packed = zstd::bulk::compress(data, 1)?;
        ensure_room(&self.folder, packed.len() as u64)?;
        let mut state = state();
        fault_point()?;
        self.file.write_all_at(&packed, state.end)?;
        let block = Block { hash, pack: self.number, offset: state.end, length: packed.len() as u32 };
        state.end += packed.len() as u64;
        Ok(*state.known.entry(hash).or_insert(block))
    }

    /// Gives the pack its name, once the `used` blocks are on the disk. Returns the size of those.
    pub fn keep(self, used: impl Iterator<Item = Block>) -> Result<u64> {
        let own = used.filter(|block| block.pack == self.number);
        let bytes = free_all_but(&self.file, own.map(|block| (block.offset, block.length)).collect())?;
        self.file.sync_data()?;
        fault_point()?;
        fs::rename(self.folder.join(PARTIAL), path(&self.folder, self.number))?;
        Ok(bytes)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = discard_partial(&self.folder);
    }
}

pub fn discard_partial(folder: &Path) -> Result<()> {
    crate::sys::files::remove(&folder.join(PARTIAL))
}

/// A block's data, if it is what was stored.
pub fn read(folder: &Path, block: Block) -> Result<Vec<u8>> {
    let path = path(folder, block.pack);
    let damage = |what: &str| anyhow::Error::from(Damage(format!("{} {what}", path.display())));
    let mut packed = vec![0; (block.length as usize).min(2 * BLOCK_BYTES)];
    match File::open(&path).and_then(|file| file.read_exact_at(&mut packed, block.offset)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(damage("is missing")),
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(damage("is cut short")),
        other => other?,
    }
    let data = zstd::bulk::decompress(&packed, BLOCK_BYTES).ok();
    data.filter(|data| hash(data) == block.hash).ok_or_else(|| damage("has been altered"))
}

/// Frees all of a pack but the blocks with these offsets and lengths.
pub fn shrink(folder: &Path, pack: u32, used: Vec<(u64, u32)>) -> Result<()> {
    fault_point()?;
    match used.is_empty() {
        true => Ok(fs::remove_file(path(folder, pack))?),
        false => free_all_but(&File::options().write(true).open(path(folder, pack))?, used).map(drop),
    }
}

fn free_all_but(pack: &File, mut used: Vec<(u64, u32)>) -> Result<u64> {
    used.sort_unstable();
    used.dedup();
    let (mut end, mut bytes) = (0, 0);
    for (offset, length) in used {
        if offset > end {
            punch_hole(pack, end, offset - end)?;
        }
        (end, bytes) = (offset + u64::from(length), bytes + u64::from(length));
    }
    if pack.metadata()?.len() > end {
        pack.set_len(end)?;
    }
    Ok(bytes)
}

/// Where that cannot be done, the space is freed with the pack's last block.
fn punch_hole(pack: &File, offset: u64, length: u64) -> io::Result<()> {
    fault_point()?;
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::FallocateFlags as Flags;
        let _ = rustix::fs::fallocate(pack, Flags::PUNCH_HOLE | Flags::KEEP_SIZE, offset, length);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (pack, offset, length);
    Ok(())
}
