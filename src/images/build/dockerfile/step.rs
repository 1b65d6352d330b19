//! The instructions that change an image's files, with every variable filled in.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::words::{Scope, Variables};

/// What a stage starts from, copies from or mounts.
#[derive(Clone, Debug, PartialEq)]
pub enum Supplier {
    Context,
    Scratch,
    Stage(usize),
    Image(String),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub line: usize,
    /// As it is written.
    pub text: String,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// What `WORKDIR` makes.
    Folder {
        path: PathBuf,
        user: String,
    },
    Copy(Transfer),
    Run(Run),
    /// Something that only Docker itself may know.
    Unsupported(String),
}

/// A `COPY` or an `ADD`.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub from: Supplier,
    /// Paths, patterns and URLs.
    pub sources: Vec<String>,
    /// The name and content of each here-document.
    pub documents: Vec<(String, String)>,
    /// Absolute. It ends with a slash if it must be a folder.
    pub destination: String,
    pub owner: String,
    pub mode: String,
    pub checksum: String,
    pub excludes: Vec<String>,
    pub keeps_parents: bool,
    pub unpacks: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub command: Vec<String>,
    /// The path and text of a here-document that starts with `#!`.
    pub script: Option<(String, String)>,
    pub variables: Variables,
    pub user: String,
    pub workdir: PathBuf,
    pub mounts: Vec<Mount>,
    pub is_offline: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MountType {
    Bind,
    Cache,
    Tmpfs,
    Secret,
    Ssh,
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub kind: MountType,
    pub from: Supplier,
    pub source: String,
    /// Empty for a secret that is only a variable.
    pub target: String,
    pub id: String,
    pub variable: Option<String>,
    pub is_read_only: bool,
    pub is_required: bool,
    pub is_shared: bool,
    /// `mode`, `uid`, `gid` and `size`, where they are given.
    pub options: Vec<(String, String)>,
}

pub fn is_url(source: &str) -> bool {
    source.contains("://") || source.starts_with("git@")
}

pub fn boolean(name: &str, value: &str) -> Result<bool> {
    match value.to_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => bail!("{name} must be true or false, not {value:?}"),
    }
}

impl Mount {
    /// For a cache mount, which cache it is.
    pub fn cache(&self) -> Option<&str> {
        (self.kind == MountType::Cache).then_some(if self.id.is_empty() { &self.target } else { &self.id })
    }

    /// Reads the value of a `--mount`. `find` says what a `from` names.
    pub fn parse(text: &str, scope: Scope, mut find: impl FnMut(&str) -> Result<Supplier>) -> Result<Self> {
        let (mut kind, mut from, mut variable, mut is_read_only) =
            (MountType::Bind, Supplier::Context, None, None);
        let (mut source, mut target, mut id) = <(String, String, String)>::default();
        let (mut is_required, mut is_shared, mut options) = (false, true, Vec::new());
        for field in text.split(',') {
            let (key, written) = field.split_once('=').unwrap_or((field, "true"));
            let (key, value) = (key.to_lowercase(), scope.expand(written)?);
            match key.as_str() {
                "ro" | "readonly" => is_read_only = Some(boolean(&key, &value)?),
                "rw" | "readwrite" => is_read_only = Some(!boolean(&key, &value)?),
                "required" => is_required = boolean(&key, &value)?,
                _ if !field.contains('=') => bail!("{field:?} in a mount must be KEY=VALUE"),
                "type" => {
                    kind = match value.to_lowercase().as_str() {
                        "bind" => MountType::Bind,
                        "cache" => MountType::Cache,
                        "tmpfs" => MountType::Tmpfs,
                        "secret" => MountType::Secret,
                        "ssh" => MountType::Ssh,
                        _ => bail!("a mount's type is bind, cache, tmpfs, secret or ssh, not {value:?}"),
                    }
                }
                "from" if value.is_empty() => {}
                "from" => from = find(written)?,
                "source" | "src" => source = value,
                "target" | "dst" | "destination" => target = value,
                "id" => id = value,
                "env" => variable = Some(value),
                "sharing" => is_shared = value.eq_ignore_ascii_case("shared"),
                "mode" | "uid" | "gid" | "size" => options.push((key, value)),
                _ => bail!("a mount has no option {key}"),
            }
        }
        if kind == MountType::Secret {
            let names = [source.as_str(), &id, target.rsplit('/').next().unwrap_or_default()];
            let name = names.into_iter().find(|it| !it.is_empty()).map(str::to_owned);
            id = name.context("a secret mount needs an id")?;
            if target.is_empty() && variable.is_none() {
                target = format!("/run/secrets/{}", id.rsplit('/').next().unwrap_or_default());
            }
        } else if kind != MountType::Ssh {
            ensure!(!target.is_empty() || scope.is_partial, "a mount needs a target");
        }
        let is_read_only = is_read_only.unwrap_or(kind == MountType::Bind);
        Ok(Self { kind, from, source, target, id, variable, is_read_only, is_required, is_shared, options })
    }
}
