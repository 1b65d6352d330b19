//! `init`, `config validate` and `config schema`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use xianyun_cli_def::config::{Config, Driver, FILE_NAME, Source, check_name};
use xianyun_cli_def::reports::{InitReport, ValidateReport};

use crate::cluster::{kind, native};
use crate::output::Report;
use crate::session::Session;
use crate::spawn;

pub async fn init(session: &Session, name: Option<String>) -> Result<()> {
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

pub fn validate(session: &Session) -> Result<()> {
    let project = session.project()?;
    let warnings = inputs(&project.config)
        .into_iter()
        .filter_map(|path| match project.resolve(path) {
            Ok(real) if real.exists() => None,
            Ok(_) => Some(format!("{} does not exist", path.display())),
            Err(error) => Some(format!("{error:#}")),
        })
        .collect();
    session.report(&ValidateReport { file: project.file.display().to_string(), warnings })
}

/// Every path that some command will read.
fn inputs(config: &Config) -> Vec<&Path> {
    let mut paths: Vec<&Path> = config.cluster.images.iter().map(AsRef::as_ref).collect();
    for deployer in config.deployers.values() {
        match deployer.source() {
            Source::Manifests(files) => paths.extend(files.iter().map(|file| file.as_path())),
            Source::Kustomize(folder) => paths.push(folder),
            Source::Helm(helm) => {
                paths.extend([&helm.chart].into_iter().chain(&helm.values).map(|file| file.as_path()))
            }
        }
    }
    paths.extend(config.checks.values().filter_map(|check| check.job.as_deref()));
    paths
}

impl Report for ValidateReport {
    fn render(&self) -> String {
        let warnings: String = self.warnings.iter().map(|warning| format!("\nwarning: {warning}")).collect();
        format!("{} is valid.{warnings}", self.file)
    }
}

pub fn schema(session: &Session) -> Result<()> {
    session.report(&Config::schema())
}

impl Report for serde_json::Value {
    fn render(&self) -> String {
        format!("{self:#}")
    }
}
