//! What a checkpoint holds. The order of the fields and variants here is the stored format.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use fastcdc::v2020::FastCDC;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::fault_point;
use super::packs::{self, BLOCK_BYTES, Block, Damage, Writer};
use crate::sys::parallel;

const BLOCK: u64 = BLOCK_BYTES as u64;
/// How much one thread reads at a time.
const SPAN: u64 = 8 * BLOCK;
static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

#[derive(Default, Serialize, Deserialize)]
pub struct Tree {
    /// Each folder comes before what is in it.
    pub entries: Vec<Entry>,
    pub images: Vec<(Image, Parts)>,
    pub blobs: BTreeMap<String, Content>,
}

/// A name in the node's store of images, and what it stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    pub media_type: String,
    pub digest: String,
}

/// What an image is made of.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Parts {
    /// The digests of the blobs that are saved with it.
    pub blobs: Vec<String>,
    /// For each of its platforms, the uncompressed digests of its lowest layers, which are kept elsewhere.
    pub stacks: Vec<Vec<String>>,
}

/// Seconds and nanoseconds.
pub type Time = (i64, u32);

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub path: Vec<u8>,
    /// With the bits that give the type.
    pub mode: u32,
    pub owner: (u32, u32),
    pub modified: Time,
    pub attributes: Vec<(Vec<u8>, Vec<u8>)>,
    pub kind: Kind,
    pub stamp: Stamp,
    /// Whether any later write is sure to change the stamp.
    pub is_settled: bool,
}

/// What tells, without reading a file, that it is as it was. No program can set these.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub changed: Time,
    pub size: u64,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    File(Content),
    Symlink(Vec<u8>),
    /// Another name of the earlier entry with this path.
    HardLink(Vec<u8>),
    /// A pipe, a socket, or the device with this number.
    Special(u64),
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub size: u64,
    /// Each after its place in the file, counted in blocks. What is left out is zeros.
    blocks: Arc<Vec<(u64, Block)>>,
}

impl Entry {
    /// Whether restoring either gives the same, apart from a folder's time.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.path, self.mode, self.owner, &self.attributes, &self.kind)
            == (&other.path, other.mode, other.owner, &other.attributes, &other.kind)
            && (self.kind == Kind::Folder || self.modified == other.modified)
    }
}

impl Tree {
    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        let files = self.entries.iter().filter_map(|entry| match &entry.kind {
            Kind::File(content) => Some(content),
            _ => None,
        });
        files.chain(self.blobs.values()).flat_map(|content| content.blocks.iter().map(|(_, block)| *block))
    }

    /// Cuts by content, so that a change moves no other cut, and the rest is shared with the last tree.
    pub fn store(&self, pack: &Writer) -> Result<Vec<Block>> {
        let bytes = postcard::to_extend(self, Vec::new())?;
        let chunks = FastCDC::new(&bytes, BLOCK_BYTES / 8, BLOCK_BYTES / 2, BLOCK_BYTES);
        chunks.map(|chunk| pack.put(&bytes[chunk.offset..][..chunk.length])).collect()
    }

    pub fn load(folder: &Path, blocks: &[Block]) -> Result<Self> {
        let mut bytes = Vec::new();
        for block in blocks {
            bytes.extend_from_slice(&packs::read(folder, *block)?);
        }
        Ok(postcard::from_bytes(&bytes).map_err(|_| Damage("its record is garbled".to_owned()))?)
    }
}

impl Content {
    /// Stores the first `size` bytes of a file. Its holes are not read.
    pub fn store(file: &File, size: u64, pack: &Writer) -> Result<Self> {
        // Reading ahead would turn space that is only reserved, such as most of etcd's log, into data.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::Random);
        let (mut spans, mut done) = (Vec::new(), 0);
        while done < size {
            let data = seek(file, SeekFrom::Data(done));
            let (start, end) = match data.and_then(|start| Ok((start, seek(file, SeekFrom::Hole(start))?))) {
                Err(Errno::NXIO) => break,
                other => other?,
            };
            done = end.max(start + 1).next_multiple_of(BLOCK).min(size);
            let starts = (start - start % BLOCK..done).step_by(SPAN as usize);
            spans.extend(starts.map(|start| (start, SPAN.min(done - start))));
        }
        let store_span = |&(start, length): &(u64, u64)| {
            let mut data = vec![0; length as usize];
            match file.read_exact_at(&mut data, start) {
                // The file's stamp has changed then, and it is read again.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
                other => other?,
            }
            let blocks = (start / BLOCK..).zip(data.chunks(BLOCK_BYTES));
            let blocks = blocks.filter(|(_, data)| **data != ZEROS[..data.len()]);
            blocks.map(|(place, data)| Ok((place, pack.put(data)?))).collect::<Result<Vec<_>>>()
        };
        let blocks = parallel::map(&spans, 1, store_span)?.concat();
        Ok(Self { size, blocks: Arc::new(blocks) })
    }

    /// Writes it at the end of a file, which is at `start`.
    pub fn append_to(&self, file: &File, start: u64, folder: &Path) -> Result<()> {
        file.set_len(start + self.size)?;
        for (place, block) in self.blocks.iter() {
            let data = packs::read(folder, *block)?;
            fault_point()?;
            file.write_all_at(&data, start + place * BLOCK)?;
        }
        Ok(())
    }

    /// About the room that it takes as a file.
    pub fn bytes_on_disk(&self) -> u64 {
        self.size.min(self.blocks.len() as u64 * BLOCK)
    }
}
