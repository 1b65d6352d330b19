//! The Secret that is made from a file of `NAME=VALUE` lines.

use std::path::Path;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::files::Sources;
use crate::project::{Project, env_file};

/// Puts a manifest in the file's place. Each key keeps its line, so a failure can point at it.
pub(super) fn gather(project: &Project, name: &str, file: &Path, sources: &mut Sources) -> Result<()> {
    let mut manifest = format!(r#"{{apiVersion: v1, kind: Secret, metadata: {{name: "{name}"}}, data: {{"#);
    let mut line = 1;
    for entry in env_file::read(project, file)? {
        sources.secrets.add_value(entry.value.as_bytes());
        manifest += &"\n ".repeat((entry.line - line) as usize);
        manifest += &format!(r#""{}": "{}","#, entry.key, BASE64_STANDARD.encode(&entry.value));
        line = entry.line;
    }
    sources.files.insert(file.to_owned(), (manifest + "}}\n").into_bytes());
    sources.manifests.push(file.to_owned());
    Ok(())
}
