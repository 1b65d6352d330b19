//! A file of digests, each under a key, which is quick to read with many thousands of them.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::sys::files;

const HEADER: &[u8] = b"xianyun digests 1\n";

pub type Digest = [u8; 32];
pub type Table = HashMap<Vec<u8>, Digest>;

/// `None` if the file is missing, damaged or of another format. It is only ever a cache.
pub fn load(path: &Path) -> Option<Table> {
    let bytes = fs::read(path).ok()?;
    let (content, checksum) = bytes.split_last_chunk::<32>()?;
    let mut rest = content.strip_prefix(HEADER).filter(|_| blake3::hash(content) == *checksum)?;
    let mut table = Table::with_capacity(rest.len() / 64);
    while let Some((length, after)) = rest.split_first_chunk() {
        let (key, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let (digest, after) = after.split_first_chunk()?;
        table.insert(key.to_vec(), *digest);
        rest = after;
    }
    Some(table)
}

pub fn store(path: &Path, rows: impl IntoIterator<Item = (impl AsRef<[u8]>, Digest)>) -> Result<()> {
    let mut bytes = HEADER.to_vec();
    for (key, digest) in rows {
        bytes.extend((key.as_ref().len() as u32).to_le_bytes());
        bytes.extend_from_slice(key.as_ref());
        bytes.extend(digest);
    }
    let checksum = blake3::hash(&bytes);
    bytes.extend(checksum.as_bytes());
    files::write_below(path.parent().unwrap_or(path), path.file_name().unwrap_or_default(), bytes)
}
