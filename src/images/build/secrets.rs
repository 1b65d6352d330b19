//! The `secrets` of a build.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xianyun_cli_def::config::Build;

use crate::k8s::redact::{self, Redactor};
use crate::project::Project;
use crate::sys::files;

/// As for Docker.
const MAX_BYTES: u64 = 500 * 1024;

/// The content of each, by its id.
pub struct Secrets(pub BTreeMap<String, Vec<u8>>);

/// The files of every build's secrets. No context holds them.
pub fn files_of(project: &Project) -> Vec<PathBuf> {
    let secrets = project.config.builds.values().flat_map(|build| build.secrets.values());
    secrets.filter_map(|secret| project.resolve(&secret.file).ok()).collect()
}

impl Secrets {
    pub fn read(project: &Project, build: &Build) -> Result<Self> {
        let mut all = BTreeMap::new();
        for (id, secret) in &build.secrets {
            let read = || {
                let file = project.find(&secret.file)?;
                let about = file.metadata()?;
                ensure!(about.is_file() && about.len() <= MAX_BYTES, "it must be a file of at most 500 KiB");
                Ok(fs::read(file)?)
            };
            let named = || format!("cannot read {}, the file of its secret {id}", secret.file.display());
            all.insert(id.clone(), read().with_context(named)?);
        }
        Ok(Self(all))
    }

    pub fn digest(&self) -> String {
        files::digest(self.0.iter().flat_map(|(id, secret)| [id.as_bytes(), secret]))
    }

    /// Hides the secrets in what a step prints.
    pub fn redactor(&self) -> Result<Redactor> {
        let mut values = redact::Secrets::default();
        for secret in self.0.values() {
            values.add_value(secret);
            // An .npmrc, a .netrc or a URL has its token among other words.
            let text = String::from_utf8_lossy(secret);
            let words = text.split(|c: char| c.is_whitespace() || "=:@\"'<>".contains(c));
            words.filter(|word| !word.starts_with("//")).for_each(|word| values.add_value(word.as_bytes()));
        }
        values.redactor()
    }
}
