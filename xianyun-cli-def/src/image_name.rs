//! The one parser of image names.

/// The registry of a name that has none.
pub const DOCKER_HUB: &str = "docker.io";

/// The parts of `registry/path:tag@digest` as they are written, split by Docker's rules. Any text
/// can be split, so nothing here says that a part is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageName<'a> {
    /// All that comes before the tag and the digest.
    pub name: &'a str,
    /// The first step of the name, if that looks like a host.
    pub registry: Option<&'a str>,
    /// The name without its registry.
    pub path: &'a str,
    /// What follows the `:`.
    pub tag: Option<&'a str>,
    /// What follows the `@`.
    pub digest: Option<&'a str>,
}

impl<'a> ImageName<'a> {
    /// Splits an image's name into its parts.
    pub fn split(text: &'a str) -> Self {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = match name.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (name, None),
        };
        let (registry, path) = match name.split_once('/') {
            Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (Some(first), rest),
            _ => (None, name),
        };
        Self { name, registry, path, tag, digest }
    }

    /// The registry that is asked for it.
    pub fn host(&self) -> &'a str {
        self.registry.filter(|&registry| registry != "index.docker.io").unwrap_or(DOCKER_HUB)
    }

    /// The shortest spelling of the name: `web` for `docker.io/library/web`.
    pub fn familiar(&self) -> &'a str {
        match self.host() {
            DOCKER_HUB => self.path.strip_prefix("library/").unwrap_or(self.path),
            _ => self.name,
        }
    }

    /// `api` for `example.com/team/api`.
    pub fn last_step(&self) -> &'a str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_no_tag() {
        let image = ImageName::split("localhost:5000/team/api");
        assert_eq!((image.registry, image.path, image.tag), (Some("localhost:5000"), "team/api", None));
    }

    #[test]
    fn a_name_may_have_both_a_tag_and_a_digest() {
        let image = ImageName::split("team/api:1@sha256:0");
        assert_eq!((image.name, image.tag, image.digest), ("team/api", Some("1"), Some("sha256:0")));
    }

    #[test]
    fn each_spelling_of_an_official_image_has_one_familiar_name() {
        for text in ["web", "library/web:1", "docker.io/web", "index.docker.io/library/web"] {
            assert_eq!(ImageName::split(text).familiar(), "web", "{text}");
        }
        assert_eq!(ImageName::split("ghcr.io/library/web").familiar(), "ghcr.io/library/web");
    }
}
