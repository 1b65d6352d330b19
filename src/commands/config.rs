//! `config validate` and `config schema`.

use std::path::Path;

use anyhow::Result;
use xianyun_cli_def::config::{Config, Source};
use xianyun_cli_def::reports::ValidateReport;

use crate::session::Session;
use crate::session::output::Report;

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
