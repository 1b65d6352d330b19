//! Which images a project's archives hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::oci::{IMAGE_NAME, REF_NAME};
use super::reference::{ImageName, Reference};
use crate::k8s::json::{self, Fields};
use crate::project::Project;
use crate::sys::{files, paths};

/// Larger files in an image archive are layers.
const LARGEST_METADATA: u64 = 256 * 1024;
/// The most that a compressed archive may unpack to.
const MAX_UNPACKED_BYTES: u64 = 64 << 30;

/// What an archive holds.
#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    /// Of the file that was read; see [`stamp`].
    stamp: String,
    /// The id of each image, by [`full_name`].
    pub images: BTreeMap<String, String>,
    /// What buildah calls each image, by the same name: a transport, and what follows the path.
    pub transports: BTreeMap<String, (String, String)>,
    /// The digests of its images' configs, by which a node knows what a container runs.
    #[serde(default)]
    pub configs: BTreeSet<String>,
    is_compressed: bool,
    /// An `index.json` with the names in full, if the archive's own has a short one.
    completed_index: Option<String>,
}

/// The id of each image in `cluster.images`, by name. Loading an archive is what reports one
/// that cannot be read.
pub fn archived_images(project: &Project) -> BTreeMap<String, String> {
    all(project).flat_map(|(_, contents)| contents.images).collect()
}

/// The archives in `cluster.images` that can be read. Of two with the same name, the later counts.
pub fn all(project: &Project) -> impl Iterator<Item = (PathBuf, Contents)> {
    project.config.cluster.images.iter().filter_map(|path| {
        let file = project.find(path).ok()?;
        let contents = Contents::of(&file).ok()?;
        Some((file, contents))
    })
}

/// Inode, size and change time, which spare reading an untouched file.
pub fn stamp(file: &Path) -> Result<String> {
    let about = file.metadata()?;
    ensure!(about.is_file(), "it is not a regular file");
    Ok(format!("{} {} {}.{}", about.ino(), about.len(), about.ctime(), about.ctime_nsec()))
}

/// A reader of a tar file that may be compressed.
pub fn uncompressed(archive: &Path) -> Result<Box<dyn Read + Send>> {
    Ok(match decompressed(archive)? {
        Some(reader) => Box::new(reader),
        None => Box::new(BufReader::new(File::open(archive)?)),
    })
}

/// A reader of the tar file inside a compressed archive; `None` if it is not compressed.
fn decompressed(archive: &Path) -> Result<Option<impl Read + use<>>> {
    let mut file = BufReader::new(File::open(archive)?);
    let reader: Box<dyn Read + Send> = match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(file)?),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => bail!("it is compressed with xz; use gzip, zstd or bzip2"),
        _ => return Ok(None),
    };
    Ok(Some(reader.take(MAX_UNPACKED_BYTES)))
}

impl Contents {
    pub fn of(archive: &Path) -> Result<Self> {
        let stamp = stamp(archive)?;
        let Some(tar) = decompressed(archive)? else {
            return Self::from_entries(tar::Archive::new(File::open(archive)?).entries_with_seek()?);
        };
        // All of it must be unpacked to find its names, so they are remembered.
        let key = files::digest([archive.as_os_str().as_encoded_bytes()]);
        let memo = paths::cache()?.join("images/archives").join(format!("{key}.json"));
        if let Some(known) = files::load::<Self>(&memo).ok().flatten().filter(|known| known.stamp == stamp) {
            return Ok(known);
        }
        let contents =
            Self { stamp, is_compressed: true, ..Self::from_entries(tar::Archive::new(tar).entries()?)? };
        let _ = files::store(&memo, &contents);
        Ok(contents)
    }

    fn from_entries(entries: tar::Entries<'_, impl Read>) -> Result<Self> {
        let small = small_files(entries)?;
        let file = |name: &str| small.get(name).map_or(&Value::Null, |(json, _)| json);
        ensure!(
            !file("index.json").is_null() || !file("manifest.json").is_null(),
            "it has no index.json or manifest.json"
        );
        let configs = small.values().filter(|(json, _)| json["rootfs"].is_object());
        let mut contents =
            Self { configs: configs.map(|(_, digest)| digest.clone()).collect(), ..Self::default() };
        let mut index = file("index.json").clone();
        for image in index.get_mut("manifests").and_then(Value::as_array_mut).into_iter().flatten() {
            let [name, reference] =
                [IMAGE_NAME, REF_NAME].map(|key| image["annotations"][key].text().to_owned());
            // Alone, a word such as `latest` is a tag and names nothing.
            let name =
                if name.is_empty() && reference.contains([':', '/']) { reference.clone() } else { name };
            if let Ok(parsed) = name.parse::<Reference>() {
                contents.images.insert(full_name(&name), image["digest"].to_string());
                contents.transports.insert(full_name(&name), ("oci-archive".to_owned(), reference));
                if parsed.to_string() != name {
                    json::set(image, &["annotations", IMAGE_NAME], parsed.to_string());
                }
            }
        }
        contents.completed_index = (index != *file("index.json")).then(|| index.to_string());
        for (position, image) in file("manifest.json").list().iter().enumerate() {
            let id = files::digest([file(image["Config"].text()).to_string()]);
            for name in image["RepoTags"].list().iter().map(|tag| full_name(tag.text())) {
                contents
                    .transports
                    .insert(name.clone(), ("docker-archive".to_owned(), format!("@{position}")));
                contents.images.insert(name, id.clone());
            }
        }
        Ok(contents)
    }

    /// Whether a node can take the file as it is.
    pub fn is_loadable(&self) -> bool {
        !self.is_compressed && self.completed_index.is_none()
    }

    /// Writes the archive as a node takes it: uncompressed, and with its names in full.
    pub fn write_loadable(&self, archive: &Path, to: impl Write) -> Result<()> {
        let mut copy = tar::Builder::new(io::BufWriter::new(to));
        for entry in tar::Archive::new(uncompressed(archive)?).entries()?.raw(true) {
            let entry = entry?;
            let mut header = entry.header().clone();
            match &self.completed_index {
                Some(index) if entry_name(&entry)? == "index.json" => {
                    header.set_size(index.len() as u64);
                    header.set_cksum();
                    copy.append(&header, index.as_bytes())?;
                }
                _ => copy.append(&header, entry)?,
            }
        }
        Ok(copy.into_inner()?.flush()?)
    }
}

fn entry_name(entry: &tar::Entry<'_, impl Read>) -> Result<String> {
    Ok(entry.path()?.to_string_lossy().trim_start_matches("./").to_owned())
}

/// The small JSON files of a tar file, by path, each with its digest.
fn small_files(entries: tar::Entries<'_, impl Read>) -> Result<HashMap<String, (Value, String)>> {
    let mut small = HashMap::new();
    for entry in entries {
        // The cause would quote the file's first bytes.
        let mut entry = entry.ok().context("it is not a whole tar file")?;
        if entry.size() <= LARGEST_METADATA {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            if let Ok(json) = serde_json::from_slice::<Value>(&bytes) {
                small.insert(entry_name(&entry)?, (json, super::oci::digest(&bytes)));
            }
        }
    }
    Ok(small)
}

/// One spelling for `web`, `web:latest` and `docker.io/library/web:latest`. Ledgers hold it.
pub fn full_name(image: &str) -> String {
    let image = ImageName::split(image);
    match (image.familiar(), image.tag, image.digest) {
        (name, tag, None) => format!("{name}:{}", tag.unwrap_or("latest")),
        (name, None, Some(digest)) => format!("{name}@{digest}"),
        (name, Some(tag), Some(digest)) => format!("{name}:{tag}@{digest}"),
    }
}
