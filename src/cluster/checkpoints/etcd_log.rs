//! Whether any object has changed, as etcd's write-ahead log tells it.
//!
//! etcd's files never rest, since leases are renewed every few seconds. The log is a row of frames,
//! each a length and then a request that begins with its key.

use std::fs;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use super::layout::ETCD;
use crate::checkpoints::LogPosition;
use crate::cluster::machine::node_files;

const FOLDER: &str = "member/wal";
const KEY_START: &[u8] = b"/registry/";
/// A key starts within so many bytes of its frame's.
const HEAD_BYTES: u64 = 160;
const NOISE: [&[u8]; 3] = [b"leases/", b"masterleases/", b"events/"];

/// Where the log ends, and whether it holds only noise from `since` on.
pub fn end(dir: &Path, since: Option<&LogPosition>) -> Option<(LogPosition, bool)> {
    let etcd = dir.join(ETCD);
    // Only names come from here. The file is opened without following links.
    let names =
        fs::read_dir(etcd.join(FOLDER)).ok()?.filter_map(|it| it.ok()?.file_name().into_string().ok());
    let file = names.filter(|name| name.ends_with(".wal")).max()?;
    let log = node_files::open(&etcd, Path::new(FOLDER).join(&file)).ok()?;
    let start = since.filter(|since| since.file == file).map(|since| since.offset);
    let (offset, is_quiet) = follow(log, start)?;
    Some((LogPosition { file, offset }, is_quiet))
}

fn follow(mut log: impl Read + Seek, start: Option<u64>) -> Option<(u64, bool)> {
    let (mut offset, mut is_quiet) = (start.unwrap_or(0), start.is_some());
    let size = log.seek(SeekFrom::End(0)).ok()?;
    log.seek(SeekFrom::Start(offset)).ok()?;
    let (mut log, mut word) = (BufReader::new(log), [0; 8]);
    // What follows the last frame is zeros.
    while log.read_exact(&mut word).is_ok() && word != [0; 8] {
        // The top byte gives the padding.
        let length = (u64::from_le_bytes(word) & (u64::MAX >> 8)) + u64::from(word[7] & 7);
        let mut head = vec![0; if is_quiet { length.min(HEAD_BYTES) as usize } else { 0 }];
        log.read_exact(&mut head).ok()?;
        if let Some(at) = head.windows(KEY_START.len()).position(|text| text == KEY_START) {
            is_quiet = NOISE.iter().any(|noise| head[at + KEY_START.len()..].starts_with(noise));
        }
        log.seek_relative((length - head.len() as u64) as i64).ok()?;
        offset += 8 + length;
    }
    (offset <= size).then_some((offset, is_quiet))
}
