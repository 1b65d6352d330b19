//! Image archives, as `docker save` makes them.

use serde_json::json;
use sha2::{Digest, Sha256};

pub fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, path, *content).unwrap();
    }
    tar.into_inner().unwrap()
}

fn layer(page: &str) -> Vec<u8> {
    let busybox = std::fs::read(which::which_global("busybox").unwrap()).unwrap();
    tar(&[("busybox", &busybox), ("sh", &busybox), ("bin/sh", &busybox), ("index.html", page.as_bytes())])
}

fn config(layers: &[&[u8]]) -> String {
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": {"Env": ["PATH=/"]},
        "rootfs": {"type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|layer| digest(layer)))},
    });
    config.to_string()
}

/// An image with `/busybox`, `/sh`, and this page as `/index.html`.
pub fn archive(tag: &str, page: &str) -> Vec<u8> {
    let layer = layer(page);
    let config = config(&[&layer]);
    let manifest = json!([{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]);
    let manifest = manifest.to_string();
    tar(&[("layer.tar", &layer), ("config.json", config.as_bytes()), ("manifest.json", manifest.as_bytes())])
}

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// The blobs of an image in the OCI format.
pub struct Oci {
    pub manifest: Vec<u8>,
    pub config: Vec<u8>,
    pub layers: Vec<Vec<u8>>,
}

pub fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    std::io::Write::write_all(&mut packed, content).unwrap();
    packed.finish().unwrap()
}

fn descriptor(media_type: &str, content: &[u8]) -> serde_json::Value {
    json!({"mediaType": media_type, "digest": digest(content), "size": content.len()})
}

/// The image of [`archive`].
pub fn oci(page: &str) -> Oci {
    oci_of(&[&layer(page)])
}

pub fn oci_of(layers: &[&[u8]]) -> Oci {
    let (config, layers) =
        (config(layers).into_bytes(), Vec::from_iter(layers.iter().map(|layer| gzip(layer))));
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": descriptor("application/vnd.oci.image.config.v1+json", &config),
        "layers": Vec::from_iter(layers.iter().map(|it| descriptor("application/vnd.oci.image.layer.v1.tar+gzip", it))),
    });
    Oci { manifest: manifest.to_string().into_bytes(), config, layers }
}

/// That of [`archive`] as an OCI archive, named as `buildah push` and `skopeo` name one.
pub fn oci_archive(name: &str, page: &str) -> Vec<u8> {
    let Oci { manifest, config, layers } = oci(page);
    let mut entry = descriptor(MANIFEST, &manifest);
    entry["annotations"] = json!({"org.opencontainers.image.ref.name": name});
    let index = json!({"schemaVersion": 2, "manifests": [entry]}).to_string();
    let paths =
        [&manifest, &config, &layers[0]].map(|blob| format!("blobs/{}", digest(blob).replace(':', "/")));
    let layout = br#"{"imageLayoutVersion":"1.0.0"}"#;
    tar(&[
        (&paths[0], &manifest),
        (&paths[1], &config),
        (&paths[2], &layers[0]),
        ("oci-layout", layout),
        ("index.json", index.as_bytes()),
    ])
}
