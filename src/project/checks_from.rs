//! `--checks-from`: today's project, with the checks of another commit.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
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
    /// Takes these paths out of the commit.
    fn new(commit: Commit, text: Arc<str>, config: Config, paths: &[PathBuf]) -> Result<Self> {
        let folder = commit.extract(paths)?;
        Ok(Self { root: folder.path().canonicalize()?, _folder: Arc::new(folder), commit, text, config })
    }

    /// Adds those of these files that git ignores. They are this machine's, as an `env_file` is.
    fn add_ignored<'a>(&self, today: &Project, paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        for path in paths {
            let (Ok(copy), Ok(real)) = (resolve_in(&self.root, path), today.find(path)) else { continue };
            let is_ignored =
                || today.borrowed(path).is_some() || today.checkout().is_some_and(|it| it.ignores(&real));
            if !copy.exists() && real.is_file() && is_ignored() {
                files::create_private_dir(copy.parent().unwrap_or(&self.root))?;
                std::fs::copy(real, copy)?;
            }
        }
        Ok(())
    }

    /// The same commit, with other paths and the part of its file that needs them.
    fn with(&self, today: &Project, part: &Config, paths: &[PathBuf]) -> Result<Self> {
        today.variables.check_in(part, &self.text)?;
        Self::new(self.commit.clone(), self.text.clone(), self.config.clone(), paths)
    }

    fn without_entries(&self) -> Config {
        let (builds, deployers, checks) = Default::default();
        Config { builds, deployers, checks, ..self.config.clone() }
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
            .map_err(|error| Mistake(format!("the {} of {name} is not valid\n{error}", file.display())))?;

        let mut project = self.clone();
        project.variables = self.variables.for_checks_of(&config, &text);
        project.config.checks.clone_from(&config.checks);
        for (name, deployer) in &mut project.config.deployers {
            let earlier = config.deployers.get(name);
            deployer.ignore = earlier.map(|it| it.ignore.clone()).unwrap_or_default();
            deployer.stable_for = earlier.and_then(|it| it.stable_for);
        }
        let paths = Vec::from_iter(config.checks.values().flat_map(Check::files).cloned());
        project
            .checks_from
            .insert(ChecksFrom::new(commit, text.into(), config, &paths)?)
            .add_ignored(self, &paths)?;
        Ok(Cow::Owned(project))
    }

    /// The project in whose folder the checks' files lie.
    pub fn of_checks(&self) -> Cow<'_, Self> {
        match &self.checks_from {
            Some(from) => Cow::Owned(Self { root: from.root.clone(), git: Arc::default(), ..self.clone() }),
            None => Cow::Borrowed(self),
        }
    }

    /// The project with the builds of the checks' commit whose images none makes today. A check that has
    /// gone may have taken one along. No deployer may see them.
    pub fn with_former_builds(&self) -> Cow<'_, Self> {
        let mut project = Cow::Borrowed(self);
        if let Some(ChecksFrom { commit, config, .. }) = &self.checks_from {
            for (name, build) in &config.builds {
                if !self.config.builds.values().any(|today| today.image == build.image) {
                    let is_taken = self.config.builds.contains_key(name);
                    let name = if is_taken { format!("{name}-{}", commit.short()) } else { name.clone() };
                    project.to_mut().config.builds.insert(name, build.clone());
                }
            }
        }
        project
    }

    /// The project in which these builds, which only checks use, are as the checks' commit has them.
    pub fn with_builds_of_checks(&self, names: &BTreeSet<String>) -> Result<Cow<'_, Self>> {
        let Some(from) = &self.checks_from else { return Ok(Cow::Borrowed(self)) };
        let earlier = BTreeMap::from_iter(names.iter().filter_map(|name| {
            let mut builds = from.config.builds.iter();
            Some((name, builds.find(|(_, build)| build.image == self.config.builds[name].image)?))
        }));
        let builds = earlier.values().map(|&(name, build)| (name.clone(), build.clone())).collect();
        let paths = earlier.values().flat_map(|(_, build)| {
            [
                build.context.clone(),
                build.dockerfile(),
                build.dockerfile().with_added_extension("dockerignore"),
            ]
        });
        let from = from.with(self, &Config { builds, ..from.without_entries() }, &Vec::from_iter(paths))?;
        let mut project = self.clone();
        for (name, (_, build)) in earlier {
            let mut build = build.clone();
            build.dockerfile = Some(normalize(&from.root.join(build.dockerfile())));
            build.context = normalize(&from.root.join(&build.context));
            if self.variables.are_used {
                build.args.values_mut().for_each(|text| self.variables.fill(text));
            }
            project.config.builds.insert(name.clone(), build);
        }
        project.checks_from = Some(from);
        Ok(Cow::Owned(project))
    }

    /// The project in which a deployer's chart and values are as the checks' commit has them. `today` are
    /// the files that it has now, which tell where its dependencies are.
    pub fn with_chart_of_checks(&self, name: &str, today: &[&PathBuf]) -> Result<Cow<'_, Self>> {
        let Some(from) = &self.checks_from else { return Ok(Cow::Borrowed(self)) };
        let mut deployer =
            from.config.deployers.get(name).context("that commit has no such deployer")?.clone();
        let part =
            Config { deployers: [(name.to_owned(), deployer.clone())].into(), ..from.without_entries() };
        let helm = deployer.helm.as_mut().context("at that commit the deployer has no chart")?;
        let chart = helm.remote().is_none().then_some(&helm.chart);
        let linked =
            today.iter().filter(|file| file.ends_with("Chart.yaml")).map(|file| file.with_file_name(""));
        let from =
            from.with(self, &part, &Vec::from_iter(helm.values.iter().chain(chart).cloned().chain(linked)))?;
        let packed = today.iter().copied().filter(|file| file.extension().is_some_and(|it| it == "tgz"));
        from.add_ignored(self, helm.values.iter().chain(packed))?;
        if let Some(chart) = chart.filter(|chart| !from.root.join(chart).exists()) {
            let (chart, commit) = (chart.display(), from.commit.short());
            bail!(
                "{commit} does not hold the chart {chart}, as with a submodule; name the other checks to leave this out"
            );
        }
        if self.variables.are_used {
            helm.set.values_mut().for_each(|value| self.variables.fill_json(value));
        }
        let mut project = Self { checks_from: Some(from), ..self.clone() }.of_checks().into_owned();
        project.config.deployers.insert(name.to_owned(), deployer);
        Ok(Cow::Owned(project))
    }
}
