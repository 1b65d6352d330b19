//! The names of images, as Docker reads them.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
// `xianyun.yaml` names images too, so the crate that checks it holds the splitting.
pub use xianyun_cli_def::image_name::{DOCKER_HUB, ImageName};

use crate::sys::files::sha256_of;

/// An image's name, in full. No part of it can lead elsewhere in a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    /// A tag or, if the name had one, the digest.
    pub version: String,
}

impl Reference {
    pub fn is_digest(&self) -> bool {
        self.version.starts_with("sha256:")
    }

    /// Whether the two differ in their version at most.
    pub fn is_same_repository(&self, other: &Self) -> bool {
        (&self.registry, &self.repository) == (&other.registry, &other.repository)
    }
}

/// Whether a registry, given as `host` or `host:port`, is on this machine.
pub fn is_loopback(registry: &str) -> bool {
    let host = registry.split(':').next().unwrap_or_default();
    host == "localhost" || host.parse().is_ok_and(|address: std::net::Ipv4Addr| address.is_loopback())
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let image @ ImageName { name, path: repository, digest, .. } = ImageName::split(text);
        let (registry, tag) = (image.host(), image.tag.unwrap_or("latest"));
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let (host, port) = registry.split_once(':').unwrap_or((registry, "443"));
        ensure!(
            name.len() <= 255
                && is_word(host)
                && port.parse::<u16>().is_ok()
                && repository.split('/').all(is_word)
                && !repository.contains(|c: char| c.is_ascii_uppercase())
                && is_word(tag)
                && tag.len() <= 128
                && digest.is_none_or(|digest| sha256_of(digest).is_some()),
            "{text:?} is not an image's name, like postgres:17 or ghcr.io/shop/web@sha256:…"
        );
        let library = if registry == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        Ok(Self {
            registry: registry.to_owned(),
            repository: format!("{library}{repository}"),
            version: digest.unwrap_or(tag).to_owned(),
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.is_digest() { '@' } else { ':' };
        write!(f, "{}/{}{separator}{}", self.registry, self.repository, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_does() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (short, full) in [
            ("postgres", "docker.io/library/postgres:latest"),
            ("index.docker.io/postgres:17", "docker.io/library/postgres:17"),
            ("notes/api:dev", "docker.io/notes/api:dev"),
            ("localhost/busybox:1", "localhost/busybox:1"),
            ("127.0.0.1:5000/web", "127.0.0.1:5000/web:latest"),
            (&format!("ghcr.io/a/b:1@{digest}"), &format!("ghcr.io/a/b@{digest}")),
        ] {
            assert_eq!(short.parse::<Reference>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn no_name_is_a_path_a_transport_or_a_flag() {
        for name in [
            "",
            "a/../b",
            "oci:/etc",
            "docker://a",
            "docker-archive:a/b.tar",
            "-x",
            "a?b",
            "A",
            "a@sha256:0",
            "a.io:x@b/c",
        ] {
            assert!(name.parse::<Reference>().is_err(), "{name}");
        }
    }
}
