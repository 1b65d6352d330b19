//! The images in a checkpoint: copied from the node's blobs, and given back as an OCI archive. The layers
//! that nodes share are only named.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::packs::Writer;
use super::tree::{Content, Image, Parts, Tree};

const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
/// An index of indexes, and then a manifest.
const MAX_NESTING: usize = 3;
/// What archives are padded to.
const TAR_BLOCK: u64 = 512;

/// Where a node keeps the parts of its images.
pub trait ImageSource {
    fn open_blob(&self, digest: &str) -> io::Result<File>;

    /// How many of these uncompressed layers, from the first, are kept for as long as a record names them.
    fn count_shared(&self, layers: &[String]) -> Result<usize>;
}

/// Adds these images to a tree. One with a layer that the node has only unpacked is left out: the node
/// pulled that, and can again.
pub fn add(
    tree: &mut Tree,
    images: Vec<Image>,
    last: &Tree,
    source: &impl ImageSource,
    pack: &Writer,
) -> Result<()> {
    let is_whole = |stack: &Vec<String>| source.count_shared(stack).is_ok_and(|count| count == stack.len());
    for image in images {
        let parts = match last.images.iter().find(|(known, _)| known.digest == image.digest) {
            Some((_, parts)) if parts.stacks.iter().all(is_whole) => Some(parts.clone()),
            _ => parts_of(&image.digest, source, MAX_NESTING)?,
        };
        let Some(parts) = parts else { continue };
        let mut contents = Vec::new();
        for digest in &parts.blobs {
            let content = match last.blobs.get(digest).or(tree.blobs.get(digest)) {
                Some(content) => content.clone(),
                None => match source.open_blob(digest) {
                    Ok(file) => Content::store(&file, file.metadata()?.len(), pack)?,
                    Err(error) if error.kind() == ErrorKind::NotFound => break,
                    Err(error) => return Err(error.into()),
                },
            };
            contents.push((digest.clone(), content));
        }
        if contents.len() == parts.blobs.len() {
            tree.blobs.extend(contents);
            tree.images.push((image, parts));
        }
    }
    Ok(())
}

fn document(digest: &str, source: &impl ImageSource) -> Option<Value> {
    serde_json::from_reader(BufReader::new(source.open_blob(digest).ok()?.take(MAX_DOCUMENT_BYTES))).ok()
}

fn texts<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    values.into_iter().map(|value| value.as_str().unwrap_or_default().to_owned()).collect()
}

/// A manifest and what it needs, if the node has all of that. Of an index it has only some platforms.
fn parts_of(digest: &str, source: &impl ImageSource, nesting: usize) -> Result<Option<Parts>> {
    let (Some(manifest), Some(nesting)) = (document(digest, source), nesting.checked_sub(1)) else {
        return Ok(None);
    };
    let listed = |key| texts(manifest[key].as_array().into_iter().flatten().map(|each| &each["digest"]));
    let mut parts = Parts::default();
    for platform in BTreeSet::from_iter(listed("manifests")) {
        let Parts { blobs, stacks } = parts_of(&platform, source, nesting)?.unwrap_or_default();
        parts.blobs.extend(blobs);
        parts.stacks.extend(stacks);
    }
    if let Some(config) = manifest["config"]["digest"].as_str() {
        let settings = document(config, source).unwrap_or_default();
        let mut stack = texts(settings["rootfs"]["diff_ids"].as_array().into_iter().flatten());
        stack.truncate(source.count_shared(&stack)?);
        let blobs = Vec::from_iter(listed("layers").into_iter().skip(stack.len()).chain([config.to_owned()]));
        if blobs.iter().all(|blob| source.open_blob(blob).is_ok()) {
            parts = Parts { blobs, stacks: vec![stack] };
        }
    }
    parts.blobs.push(digest.to_owned());
    Ok((parts.blobs.len() > 1).then_some(parts))
}

/// Writes an archive of these images of a tree.
pub fn write_archive(tree: &Tree, images: &[&(Image, Parts)], folder: &Path, to: &File) -> Result<()> {
    let describe = |(image, _): &&(Image, Parts)| {
        json!({
            "mediaType": image.media_type,
            "digest": image.digest,
            "size": tree.blobs[&image.digest].size,
            "annotations": {"io.containerd.image.name": image.name},
        })
    };
    let index = json!({"schemaVersion": 2, "manifests": Vec::from_iter(images.iter().map(describe))});
    let mut end = 0;
    // Gives the place of the file's data.
    let mut begin = |name: &str, size: u64| {
        let mut header = tar::Header::new_gnu();
        header.set_path(name)?;
        header.set_mode(0o644);
        header.set_size(size);
        header.set_cksum();
        to.write_all_at(header.as_bytes(), end)?;
        let start = end + TAR_BLOCK;
        end = start + size.next_multiple_of(TAR_BLOCK);
        io::Result::Ok(start)
    };
    for (name, content) in [("oci-layout", json!({"imageLayoutVersion": "1.0.0"})), ("index.json", index)] {
        let text = content.to_string();
        to.write_all_at(text.as_bytes(), begin(name, text.len() as u64)?)?;
    }
    for digest in BTreeSet::from_iter(images.iter().flat_map(|(_, parts)| &parts.blobs)) {
        let content = &tree.blobs[digest];
        content.append_to(
            to,
            begin(&format!("blobs/{}", digest.replace(':', "/")), content.size)?,
            folder,
        )?;
    }
    Ok(to.set_len(end + 2 * TAR_BLOCK)?)
}
