//! `--checks-from`: today's project, with the checks of another commit.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;
use xianyun_cli_def::config::{Check, Config};

use super::commit::Commit;
use super::{Mistake, Project, resolve_in};
use crate::sys::files;
use crate::sys::paths::normalize;

/// Where a project's checks come from, if not from its own files.
#[derive(Clone, Debug)]
pub struct ChecksFrom {
    pub commit: Commit,
    /// That commit's xianyun.yaml.
    pub text: Arc<str>,
    config: Config,
    /// Stands for the project's folder at that commit, without symlinks.
    pub(super) root: PathBuf,
    _folder: Arc<TempDir>,
}

impl ChecksFrom {
    fn new(commit: Commit, text: Arc<str>, config: Config, paths: &[PathBuf]) -> Result<Self> {
        let folder = commit.extract(paths)?;
        Ok(Self { root: folder.path().canonicalize()?, _folder: Arc::new(folder), commit, text, config })
    }
}

impl Project {
    /// Also takes what else decides a verdict: `variables`, and each deployer's `ignore` and `stable_for`.
    pub fn with_checks_from(&self, name: Option<&str>) -> Result<Cow<'_, Self>> {
        let Some(name) = name else { return Ok(Cow::Borrowed(self)) };
        let (commit, file) = (self.commit(name)?, self.file.file_name().unwrap_or_default());
        let text =
            commit.text(file)?.with_context(|| Mistake(format!("{name} has no {}", file.display())))?;
        let config = Config::parse(&text)
            .map_err(|error| anyhow!("the {} of {name} is not valid\n{error}", file.display()))?;

        let mut project = self.clone();
        project.variables = self.variables.for_checks_of(&config, &text);
        project.config.checks.clone_from(&config.checks);
        for (name, deployer) in &mut project.config.deployers {
            let earlier = config.deployers.get(name);
            deployer.ignore = earlier.map(|it| it.ignore.clone()).unwrap_or_default();
            deployer.stable_for = earlier.and_then(|it| it.stable_for);
        }
        // A check that has gone may have taken its image's build along.
        for (name, build) in &config.builds {
            if !self.config.builds.values().any(|today| today.image == build.image) {
                project.config.builds.entry(name.clone()).or_insert_with(|| build.clone());
            }
        }
        let paths = Vec::from_iter(config.checks.values().flat_map(Check::files).cloned());
        project.checks_from = Some(ChecksFrom::new(commit, text.into(), config, &paths)?);
        Ok(Cow::Owned(project))
    }

    /// The project in whose folder the checks' files lie.
    pub fn of_checks(&self) -> Cow<'_, Self> {
        match &self.checks_from {
            Some(from) => Cow::Owned(Self { root: from.root.clone(), git: Arc::default(), ..self.clone() }),
            None => Cow::Borrowed(self),
        }
    }

    /// The project in which these builds, which only checks use, are as the checks' commit has them.
    pub fn with_builds_of_checks(&self, names: &BTreeSet<String>) -> Result<Cow<'_, Self>> {
        let Some(ChecksFrom { commit, text, config, .. }) = &self.checks_from else {
            return Ok(Cow::Borrowed(self));
        };
        let earlier = |name: &'_ String| {
            let build = config.builds.values().find(|build| build.image == self.config.builds[name].image)?;
            Some((name.clone(), build.clone()))
        };
        let builds = Vec::from_iter(names.iter().filter_map(earlier));
        let paths = builds.iter().flat_map(|(_, build)| {
            [
                build.context.clone(),
                build.dockerfile(),
                build.dockerfile().with_added_extension("dockerignore"),
            ]
        });
        let from = ChecksFrom::new(commit.clone(), text.clone(), config.clone(), &Vec::from_iter(paths))?;
        let mut project = self.clone();
        for (name, mut build) in builds {
            build.dockerfile = Some(normalize(&from.root.join(build.dockerfile())));
            build.context = normalize(&from.root.join(&build.context));
            build
                .args
                .values_mut()
                .filter(|_| self.variables.are_used)
                .for_each(|text| self.variables.fill(text));
            project.config.builds.insert(name, build);
        }
        project.checks_from = Some(from);
        Ok(Cow::Owned(project))
    }

    /// The project in which a deployer's chart and values are as the checks' commit has them. The chart
    /// may depend on those in the folders `charts`.
    pub fn with_chart_of_checks(&self, name: &str, charts: &[&Path]) -> Result<Cow<'_, Self>> {
        let Some(ChecksFrom { commit, text, config, .. }) = &self.checks_from else {
            return Ok(Cow::Borrowed(self));
        };
        let mut deployer = config.deployers.get(name).context("that commit has no such deployer")?.clone();
        let helm = deployer.helm.as_mut().context("at that commit the deployer has no chart")?;
        if self.variables.are_used {
            helm.set.values_mut().for_each(|value| self.variables.fill_json(value));
        }
        let own = helm.values.iter().chain(helm.remote().is_none().then_some(&helm.chart)).cloned();
        let paths = Vec::from_iter(own.chain(charts.iter().map(PathBuf::from)));
        let from = ChecksFrom::new(commit.clone(), text.clone(), config.clone(), &paths)?;
        // Values that were never committed are this machine's, as an `env_file` is.
        for path in &helm.values {
            let (copy, today) = (resolve_in(&from.root, path)?, self.find(path)?);
            if !copy.exists() && today.is_file() {
                files::create_private_dir(copy.parent().unwrap_or(&from.root))?;
                std::fs::copy(today, copy)?;
            }
        }
        let mut project = Self { checks_from: Some(from), ..self.clone() }.of_checks().into_owned();
        project.config.deployers.insert(name.to_owned(), deployer);
        Ok(Cow::Owned(project))
    }
}
