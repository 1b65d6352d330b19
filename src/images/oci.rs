//! The documents of the OCI image format. Docker's have the same fields.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::k8s::json::Fields;
use crate::sys::files::sha256_of;

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
pub const LAYOUT: &str = r#"{"imageLayoutVersion":"1.0.0"}"#;
/// The annotation from which containerd takes an image's name.
pub const IMAGE_NAME: &str = "io.containerd.image.name";
pub const REF_NAME: &str = "org.opencontainers.image.ref.name";

/// The most that is read of a manifest or a config.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;

/// This machine's processor, in Go's words.
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    #[serde(default, skip_serializing)]
    pub platform: Value,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl Descriptor {
    pub fn of(media_type: &str, content: &[u8]) -> Self {
        Self::new(media_type, digest(content), content.len() as u64)
    }

    pub fn new(media_type: &str, digest: String, size: u64) -> Self {
        Self {
            media_type: media_type.to_owned(),
            digest,
            size,
            platform: Value::Null,
            annotations: BTreeMap::new(),
        }
    }

    /// Where a layout keeps its content.
    pub fn path(&self) -> Result<String> {
        blob_path(&self.digest)
    }
}

/// An image's manifest, or an index of those for several platforms.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    media_type: Option<String>,
    #[serde(default)]
    pub manifests: Vec<Descriptor>,
    pub config: Option<Descriptor>,
    #[serde(default)]
    pub layers: Vec<Descriptor>,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).context("the image's manifest cannot be read")
    }

    pub fn media_type(&self) -> &str {
        self.media_type.as_deref().unwrap_or(if self.config.is_some() { MANIFEST } else { INDEX })
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config.iter().chain(&self.layers)
    }

    /// The entry of an index that runs on this machine.
    pub fn for_this_machine(&self) -> Result<&Descriptor> {
        let runs_here = |entry: &&Descriptor| {
            entry.platform.is_null()
                || (entry.platform["os"] == "linux" && entry.platform["architecture"] == ARCHITECTURE)
        };
        self.manifests
            .iter()
            .find(runs_here)
            .with_context(|| format!("it has no image for linux/{ARCHITECTURE}"))
    }
}

pub fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

/// The digests of an image's uncompressed layers, lowest first, from its config.
pub fn diff_ids(config: &[u8]) -> Result<Vec<String>> {
    let config: Value = serde_json::from_slice(config).context("the image's config cannot be read")?;
    Ok(config["rootfs"]["diff_ids"].list().iter().map(|digest| digest.text().to_owned()).collect())
}

pub fn blob_path(digest: &str) -> Result<String> {
    Ok(format!(
        "blobs/sha256/{}",
        sha256_of(digest).with_context(|| format!("{digest:?} is not a SHA-256 digest"))?
    ))
}

/// The `index.json` of a layout with one image.
pub fn index_of(manifest: &Descriptor) -> String {
    json!({"schemaVersion": 2, "manifests": [manifest]}).to_string()
}
