//! The two images that a sealed node starts with, both made of the machine's static busybox.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::sys::spawn;

pub const PAUSE_IMAGE: &str = "localhost/pause:1";
const BUSYBOX_IMAGE: &str = "localhost/busybox:1";
pub const NAMES: [&str; 2] = [PAUSE_IMAGE, BUSYBOX_IMAGE];

/// A container's first process ends on SIGTERM only if it has a handler.
const PAUSE: &str = "trap exit TERM INT; while :; do sleep 86400 & wait; done";

/// A docker archive, in an unnamed file in `folder`.
pub async fn build(busybox: &Path, folder: &Path) -> Result<File> {
    let applets = String::from_utf8(spawn::output(spawn::command(busybox).arg("--list")).await?)?;
    let layer = layer(&fs::read(busybox)?, applets.lines())?;
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };

    let mut archive = Builder::new(tempfile::tempfile_in(folder)?);
    let mut manifest = Vec::new();
    let images = [
        (PAUSE_IMAGE, "pause.json", json!(["sh", "-c", PAUSE])),
        (BUSYBOX_IMAGE, "busybox.json", json!(["sh"])),
    ];
    for (tag, file, command) in images {
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": {"Env": ["PATH=/bin"], "Cmd": command},
            // buildah caches no step on top of an image that has none.
            "history": [{"created": "1970-01-01T00:00:00Z", "created_by": "xianyun"}],
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(Sha256::digest(&layer)))]},
        });
        add(&mut archive, file, EntryType::Regular, 0o644, config.to_string().as_bytes())?;
        manifest.push(json!({"Config": file, "RepoTags": [tag], "Layers": ["layer.tar"]}));
    }
    add(&mut archive, "layer.tar", EntryType::Regular, 0o644, &layer)?;
    add(&mut archive, "manifest.json", EntryType::Regular, 0o644, &serde_json::to_vec(&manifest)?)?;
    let mut file = archive.into_inner()?;
    file.rewind()?;
    Ok(file)
}

fn layer<'a>(busybox: &[u8], applets: impl Iterator<Item = &'a str>) -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    for (folder, mode) in [("bin", 0o755), ("etc", 0o755), ("tmp", 0o1777)] {
        add(&mut layer, folder, EntryType::Directory, mode, b"")?;
    }
    let users = b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n";
    add(&mut layer, "etc/passwd", EntryType::Regular, 0o644, users)?;
    add(&mut layer, "bin/busybox", EntryType::Regular, 0o755, busybox)?;
    for applet in applets.filter(|&applet| applet != "busybox") {
        layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), format!("bin/{applet}"), "busybox")?;
    }
    Ok(layer.into_inner()?)
}

fn add(tar: &mut Builder<impl Write>, path: &str, kind: EntryType, mode: u32, content: &[u8]) -> Result<()> {
    Ok(tar.append_data(&mut header(kind, mode, content.len()), path, content)?)
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}
