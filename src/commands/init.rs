//! `init`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use xianyun_cli_def::config::{Driver, FILE_NAME, check_name};
use xianyun_cli_def::reports::InitReport;

use crate::cluster::driver::{kind, native};
use crate::session::Session;
use crate::session::output::Report;
use crate::sys::spawn;

pub async fn command(session: &Session, name: Option<String>) -> Result<()> {
    let file = std::path::absolute(session.given_config().unwrap_or(Path::new(FILE_NAME)))?;
    let name = name.unwrap_or_else(|| name_after(file.parent().unwrap_or(&file)));
    check_name(&name).map_err(|fault| anyhow!(fault))?;
    let driver = suitable_driver().await;
    // Quoted, so that a name like `null` stays a name.
    let text = format!(
        r#"# `xianyun config schema` describes every key. Paths are relative to this file.
version: 1
name: "{name}"
cluster:
  driver: {driver}
  # images: [web.tar]       # archives from `docker save`
  # ports: {{8080: 30080}}    # 127.0.0.1:8080 reaches node port 30080

# deployers:
#   web: {{manifests: [k8s/web.yaml]}}

# checks:
#   home: {{http: {{service: web, port: 80, path: /}}}}
"#
    );
    match File::create_new(&file).and_then(|mut new| new.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} already exists, and was left as it is", file.display())
        }
        other => other.with_context(|| format!("cannot write {}", file.display()))?,
    }
    session.report(&InitReport { file: file.display().to_string(), name, driver })
}

fn name_after(folder: &Path) -> String {
    let folder = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<&str> =
        folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut name = words.join("-");
    name.truncate(40);
    if name.is_empty() { "project".to_owned() } else { name.trim_end_matches('-').to_owned() }
}

/// kind where Docker answers, unless kind is missing and a native node would run as things are.
async fn suitable_driver() -> Driver {
    let prefers_kind = spawn::find("kind").is_ok() || native::needs::find().is_err();
    if prefers_kind && kind::docker_answers().await.is_ok() { Driver::Kind } else { Driver::Native }
}

impl Report for InitReport {
    fn render(&self) -> String {
        format!("Wrote {}, with the {} driver. Next: xianyun up", self.file, self.driver)
    }
}
