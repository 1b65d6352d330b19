//! The shapes that names may have. Each check says in its error what is allowed.

use std::path::{Component, Path};

use crate::image_name::ImageName;

/// Checks the name of a project, deployer, check, repository or process. Forty characters leave
/// room for the prefixes and suffixes that Kubernetes names get.
pub fn check_name(name: &str) -> Result<(), String> {
    check_dns_label(name, 40)
}

/// Checks the name of a namespace or a Service.
pub fn check_label(name: &str) -> Result<(), String> {
    check_dns_label(name, 63)
}

fn check_dns_label(name: &str, longest: usize) -> Result<(), String> {
    require(is_label(name, longest), || {
        format!(
            "{name:?} is not a valid name: use at most {longest} lower-case letters, digits and \
             `-`, with no `-` at either end"
        )
    })
}

fn is_label(name: &str, longest: usize) -> bool {
    (1..=longest).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// Checks a host name, in any letter case.
pub fn check_hostname(name: &str) -> Result<(), String> {
    let is_valid = name.len() <= 253
        && name.to_ascii_lowercase().split('.').all(|label| is_label(label, 63))
        && !name.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    require(is_valid, || {
        format!("{name:?} is not a host name: use letters, digits, `-` and `.`, like shop.test")
    })
}

pub(super) fn check_context(name: &str) -> Result<(), String> {
    require(is_word(name, 253), || {
        format!("{name:?} is not a context's name: it may not hold a space or start with `-`")
    })
}

/// An image's repository, with or without a registry, and with no tag.
pub(super) fn check_image_name(name: &str) -> Result<(), String> {
    let ImageName { registry, path, tag, digest, .. } = ImageName::split(name);
    let is_valid = name.len() <= 200
        && tag.or(digest).is_none()
        && registry.is_none_or(is_registry)
        && path.split('/').all(is_image_step);
    require(is_valid, || {
        format!("{name:?} is not an image's name: write it in lower case and without a tag, like shop/web")
    })
}

pub(super) fn check_registry(address: &str) -> Result<(), String> {
    let mut steps = address.split('/');
    let is_valid = address.len() <= 200 && steps.next().is_some_and(is_registry) && steps.all(is_image_step);
    require(is_valid, || format!("{address:?} is not a registry: write it like registry.example.com/team"))
}

fn is_registry(address: &str) -> bool {
    let (host, port) = address.split_once(':').unwrap_or((address, "443"));
    host.split('.').all(|label| is_label(label, 63)) && port.parse::<u16>().is_ok()
}

fn is_image_step(step: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    step.starts_with(is_plain)
        && step.ends_with(is_plain)
        && step.chars().all(|c| is_plain(c) || "._-".contains(c))
}

pub(super) fn check_git_ref(name: &str) -> Result<(), String> {
    let is_valid = is_word(name, 255)
        && !name.contains(['~', '^', ':', '?', '*', '[', '\\'])
        && !name.contains("..")
        && !name.contains("@{")
        && !name.starts_with(['+', '/']);
    require(is_valid, || format!("{name:?} is not the name of a branch or tag"))
}

/// Allows only transports that git has built in: `ext::` and other helpers run programs.
pub(super) fn check_git_url(url: &str) -> Result<(), String> {
    let is_host = |host: &str| !host.starts_with('-') && !host.contains("@-");
    let is_valid = is_word(url, 2048)
        && match url.split_once("://") {
            Some((scheme, rest)) => {
                ["https", "http", "ssh", "git", "file"].contains(&scheme)
                    && !rest.is_empty()
                    && is_host(rest.split('/').next().unwrap_or_default())
            }
            None => url.split_once(':').is_some_and(|(host, path)| {
                !host.is_empty() && !host.contains('/') && is_host(host) && !path.starts_with([':', '-'])
            }),
        };
    require(is_valid, || {
        format!("{url:?} is not an https, http, ssh, git or file URL, nor like user@host:path")
    })
}

pub(super) fn check_url_path(path: &str) -> Result<(), String> {
    let is_valid = path.starts_with('/') && path.len() <= 2048 && path.bytes().all(|b| b.is_ascii_graphic());
    require(is_valid, || {
        format!("{path:?} is not a URL's path: start it with `/`, and percent-encode spaces")
    })
}

/// Catches what can be seen in the text. Symlinks are followed when the path is used.
pub(super) fn check_path(path: &Path) -> Result<(), String> {
    let text = path.to_string_lossy();
    require(!text.is_empty() && !text.contains(char::is_control), || format!("{path:?} is not a path"))?;
    let depth = path.components().try_fold(0_usize, |depth, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    });
    require(depth.is_some(), || format!("{path:?} must be relative to this file, and inside its folder"))
}

pub(super) fn check_shell_command(command: &str) -> Result<(), String> {
    require(!command.trim().is_empty() && !command.contains('\0'), || {
        "this is not a shell command".to_owned()
    })
}

/// One argument that no program takes for a flag.
fn is_word(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && !text.starts_with('-')
        && !text.contains(|c: char| c.is_whitespace() || c.is_control())
}

pub(super) fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault()) }
}
