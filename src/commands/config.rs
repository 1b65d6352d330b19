//! `config validate` and `config schema`.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use xianyun_cli_def::config::{Check, Config, Deployer, Source, Template};
use xianyun_cli_def::reports::ValidateReport;

use crate::deploy::source::manifests::Finder;
use crate::deploy::source::{self, Sources, Unsupported, existing, helm};
use crate::images::build::Builds;
use crate::project::Project;
use crate::session::Session;
use crate::session::output::{Report, clip};

const WARNING_BYTES: usize = 500;

/// A file that is missing or broken is a warning, since a hook or `update` may yet write it.
pub fn validate(session: &Session) -> Result<ValidateReport> {
    let project = session.project()?;
    let config = &project.config;
    project.variables.check()?;
    let files = config.cluster.images.iter().chain(config.checks.values().flat_map(Check::files));
    let mut faults: Vec<_> = files.filter_map(|path| existing(&project, path).err()).collect();
    faults.extend(config.builds.keys().filter_map(|name| Builds::check(&project, name).err()));
    let is_literal =
        |it: &Template<'_>| !project.variables.are_used && it.keys[0] == "checks" && it.keys[2] == "http";
    faults.extend(config.templates().into_iter().filter(is_literal).map(|Template { keys, .. }| {
        anyhow!(
            "{}: `${{` is sent as it is written, since the file has no `variables` or `env_file`",
            keys.join(".")
        )
    }));
    for (name, deployer) in &config.deployers {
        let missing = missing_paths(&project, deployer);
        if missing.is_empty() {
            faults.extend(check_files(&project, deployer).with_context(|| name.clone()).err());
        }
        faults.extend(missing);
    }
    let lines = |faults: Vec<anyhow::Error>| -> Vec<String> {
        faults.iter().map(|fault| clip(&format!("{fault:#}"), WARNING_BYTES)).collect()
    };
    let (errors, warnings): (Vec<_>, _) = faults.into_iter().partition(|fault| fault.is::<Unsupported>());
    ensure!(errors.is_empty(), "{} is not valid\n{}", project.file.display(), lines(errors).join("\n"));
    Ok(ValidateReport { file: project.file.display().to_string(), warnings: lines(warnings) })
}

fn missing_paths(project: &Project, deployer: &Deployer) -> Vec<anyhow::Error> {
    let results = match deployer.source() {
        Source::Manifests(paths) => {
            let find = |given: &PathBuf, exclude: &[PathBuf]| {
                let found = Finder::new(project, exclude)?.expand(given, &mut Sources::new(project))?;
                found.iter().take(1).try_for_each(|path| existing(project, path).map(drop))
            };
            // A misspelt `exclude` would let its file be deployed.
            let excluded = deployer.exclude.iter().map(|given| find(given, &[]));
            paths.iter().map(|given| find(given, &deployer.exclude)).chain(excluded).collect()
        }
        Source::Kustomize(folder) => vec![existing(project, folder).map(drop)],
        Source::Secret(..) => Vec::new(),
        Source::Helm(config) => {
            let chart = config.remote().is_none().then(|| helm::local_chart(project, &config.chart));
            let values = config.values.iter().map(|path| existing(project, path));
            chart.into_iter().chain(values).map(|found| found.map(drop)).collect()
        }
    };
    results.into_iter().filter_map(Result::err).collect()
}

/// Reads them as `deploy` would, short of running helm or kustomize.
fn check_files(project: &Project, deployer: &Deployer) -> Result<()> {
    let sources = Sources::of(project, deployer)?;
    if let Source::Manifests(_) = deployer.source() {
        let objects = source::manifests(&sources)?;
        let mut seen = HashMap::new();
        for object in &objects {
            if let Some(first) = seen.insert(object.id.key(), object).filter(|it| it.body != object.body) {
                bail!(
                    "{} differs in {} and {}, and only the last is deployed",
                    object.id,
                    first.origin,
                    object.origin
                );
            }
        }
    }
    ensure!(
        !sources.needs_network()? || project.config.cluster.network,
        "its chart, or a dependency of it, is remote, which needs `cluster: {{network: true}}`"
    );
    Ok(())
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
