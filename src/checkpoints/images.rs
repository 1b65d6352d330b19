//! The images in a checkpoint: copied from the node's blobs, and given back as an OCI archive.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::packs::Writer;
use super::tree::{Content, Image, Tree};

const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// An index of indexes, and then a manifest.
const MAX_NESTING: usize = 3;
/// What archives are padded to.
const TAR_BLOCK: u64 = 512;

/// Opens the node's blob that has this digest.
pub type OpenBlob<'a> = &'a dyn Fn(&str) -> io::Result<File>;

/// Adds these images to a tree. One whose layers the node has only unpacked is left out: the node
/// pulled that, and can again.
pub fn add(
    tree: &mut Tree,
    images: Vec<Image>,
    last: &Tree,
    open: OpenBlob<'_>,
    pack: &Writer,
) -> Result<()> {
    for image in images {
        let known = last.images.iter().find(|(known, _)| known.digest == image.digest);
        let blobs = known.map(|(_, blobs)| blobs.clone());
        let Some(blobs) = blobs.or_else(|| blobs_of(&image.digest, open, MAX_NESTING)) else { continue };
        let mut contents = Vec::new();
        for digest in &blobs {
            let content = match last.blobs.get(digest).or(tree.blobs.get(digest)) {
                Some(content) => content.clone(),
                None => match open(digest) {
                    Ok(file) => Content::store(&file, file.metadata()?.len(), pack)?,
                    Err(error) if error.kind() == ErrorKind::NotFound => break,
                    Err(error) => return Err(error.into()),
                },
            };
            contents.push((digest.clone(), content));
        }
        if contents.len() == blobs.len() {
            tree.blobs.extend(contents);
            tree.images.push((image, blobs));
        }
    }
    Ok(())
}

/// A manifest and what it needs, if the node has all of that. Of an index it has only some platforms.
fn blobs_of(digest: &str, open: OpenBlob<'_>, nesting: usize) -> Option<Vec<String>> {
    let mut text = Vec::new();
    open(digest).ok()?.take(MAX_MANIFEST_BYTES).read_to_end(&mut text).ok()?;
    let manifest: Value = serde_json::from_slice(&text).ok()?;
    let mut blobs = Vec::new();
    if let Some(platforms) = manifest["manifests"].as_array() {
        let nesting = nesting.checked_sub(1)?;
        let digests = BTreeSet::from_iter(platforms.iter().filter_map(|each| each["digest"].as_str()));
        blobs.extend(digests.into_iter().filter_map(|digest| blobs_of(digest, open, nesting)).flatten());
    } else {
        for part in manifest["layers"].as_array()?.iter().chain([&manifest["config"]]) {
            blobs.push(part["digest"].as_str().filter(|digest| open(digest).is_ok())?.to_owned());
        }
    }
    (!blobs.is_empty()).then(|| [blobs, vec![digest.to_owned()]].concat())
}

/// Writes an archive of these images of a tree.
pub fn write_archive(tree: &Tree, images: &[&(Image, Vec<String>)], folder: &Path, to: &File) -> Result<()> {
    let describe = |(image, _): &&(Image, Vec<String>)| {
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
    for digest in BTreeSet::from_iter(images.iter().flat_map(|(_, blobs)| blobs)) {
        let content = &tree.blobs[digest];
        content.append_to(
            to,
            begin(&format!("blobs/{}", digest.replace(':', "/")), content.size)?,
            folder,
        )?;
    }
    Ok(to.set_len(end + 2 * TAR_BLOCK)?)
}
