//! What a change has done to the checks themselves, since weakening them is one way to a pass.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use xianyun_cli_def::config::Config;
use xianyun_cli_def::workloads::VerifyReport;

use super::checks::Checks;
use crate::deploy::{Environment, images};
use crate::images::build::Builds;
use crate::k8s::yaml;
use crate::project::commit::Commit;
use crate::project::{Project, mentions};
use crate::session::output::some_of;
use crate::sys::files;
use crate::sys::paths::normalize;

/// What a check is made from, besides its entry and the files that the entry names.
#[derive(Clone, Default)]
struct Parts {
    /// Of the builds that no deployer uses.
    builds: BTreeSet<String>,
    /// A chart's test templates.
    templates: Vec<PathBuf>,
    /// A digest of the files that the entry names.
    content: String,
}

/// The checks of one verdict.
pub struct Standard {
    project: Project,
    parts: BTreeMap<String, Parts>,
}

/// The checks that have failed, and have not passed since. It is kept with the cluster's state.
#[derive(Default, Serialize, Deserialize)]
struct Failed {
    /// A digest of each as it was then.
    checks: BTreeMap<String, String>,
}

impl Standard {
    pub fn of(env: &Environment, checks: &Checks) -> Result<Self> {
        let mut all = BTreeMap::new();
        for name in checks.names() {
            let (check, objects) = (&env.project.config.checks[name], checks.objects_of(name));
            let mut parts = Parts { builds: images::only_for_checks(env, objects)?, ..Parts::default() };
            if check.helm_test.is_some() {
                parts.templates = objects.iter().filter_map(|it| Some(it.locate("")?.file.into())).collect();
            } else {
                // The Job of a `run` check follows the application.
                let own = objects.iter().filter(|object| check.job.is_some() || !object.id.runs_once());
                parts.content = files::digest(own.map(|object| object.body.to_string()));
            }
            all.insert(name.clone(), parts);
        }
        Ok(Self { project: env.project.clone(), parts: all })
    }

    /// What was removed or changed since the merge base. This runs git, and blocks.
    pub fn since_base(&self) -> Result<Vec<String>> {
        let Some(base) = self.project.base()? else { return Ok(Vec::new()) };
        let Some(text) = base.text(self.project.file.file_name().unwrap_or_default())? else {
            return Ok(Vec::new());
        };
        let before =
            Config::parse(&text).map_err(|_| anyhow!("the file is not valid at {}", base.short()))?;
        let now = Config::parse(&self.project.text)?;
        let mut found = differences(&before, &now);

        let kept = now.checks.keys().filter(|name| before.checks.contains_key(*name));
        let paths = kept
            .map(|name| Ok((name, [self.paths(&now, name), former_tests(&base, &before, name)?].concat())));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        let all = Vec::from_iter(paths.iter().flat_map(|(_, paths)| paths).cloned());
        let changed = if all.is_empty() { BTreeSet::new() } else { base.changed_files(&all)? };
        for (name, paths) in paths {
            let is_its = |file: &&PathBuf| paths.iter().any(|path| file.starts_with(path));
            let files = Vec::from_iter(changed.iter().filter(is_its).map(|file| file.display()));
            found.extend((!files.is_empty()).then(|| (name.clone(), format!("{} changed", some_of(&files)))));
        }
        found.sort();
        Ok(found.into_iter().map(|(name, what)| format!("{name}: {what} since {}", base.short())).collect())
    }

    fn paths(&self, config: &Config, name: &str) -> Vec<PathBuf> {
        let parts = self.parts.get(name).cloned().unwrap_or_default();
        let mut paths = Vec::from_iter(config.checks[name].files().cloned().chain(parts.templates));
        for (own, build) in config.builds.iter().filter(|(build, _)| parts.builds.contains(*build)) {
            paths.push(build.dockerfile());
            // A context that holds the application's source changes with every edit of that.
            let context = normalize(&build.context);
            let mut others = config.builds.iter().filter(|(other, _)| *other != own);
            if !others.any(|(_, other)| normalize(&other.context).starts_with(&context)) {
                paths.push(context);
            }
        }
        paths.iter().map(|path| normalize(path)).filter(|path| path.components().next().is_some()).collect()
    }

    /// Adds the checks that have gone or changed since they failed, and notes those that fail now. Each is
    /// named up to the first pass, so that a second call does not hide it.
    pub fn since_failure(&self, env: &Environment, report: &mut VerifyReport) -> Result<()> {
        if self.project.checks_from.is_some() {
            return Ok(());
        }
        let path = env.cluster.dir().join("failed-checks.json");
        let before = files::load_unless_damaged::<Failed>(&path)?.unwrap_or_default().checks;
        let mut checks = before.clone();
        for (name, digest) in &before {
            let what = match self.project.config.checks.contains_key(name) {
                false => Some("was removed"),
                true if !self.parts.contains_key(name) => continue,
                true => (*digest != self.digest(name)?).then_some("was changed"),
            };
            report.checks_changed.extend(what.map(|what| format!("{name}: it failed, and then {what}")));
            if report.passed || (what.is_none() && report.checks_passed.contains(name)) {
                checks.remove(name);
            }
        }
        for failure in report.failures.iter().filter(|failure| self.parts.contains_key(&failure.name)) {
            if !checks.contains_key(&failure.name) && !report.checks_passed.contains(&failure.name) {
                checks.insert(failure.name.clone(), self.digest(&failure.name)?);
            }
        }
        if checks == before { Ok(()) } else { files::store_unsynced(&path, &Failed { checks }) }
    }

    fn digest(&self, name: &str) -> Result<String> {
        let (project, parts) = (&self.project, &self.parts[name]);
        let entry =
            yaml::documents(project.text.as_bytes())?.pop().unwrap_or_default()["checks"][name].to_string();
        let used = project.config.variables.iter().filter(|(variable, _)| mentions(&entry, variable));
        let used = used.map(|(_, value)| value.clone());
        let builds = parts.builds.iter().map(|build| Builds::digest_of_files(project, build));
        let templates = parts
            .templates
            .iter()
            .filter_map(|path| std::fs::read_to_string(project.resolve(path).ok()?).ok());
        Ok(files::digest(
            [entry.clone(), parts.content.clone()].into_iter().chain(used).chain(builds).chain(templates),
        ))
    }
}

/// The files of a check's chart that have changed, and had a test hook at `base`. They may have none now.
fn former_tests(base: &Commit, before: &Config, check: &str) -> Result<Vec<PathBuf>> {
    let helm = before.checks[check].helm_test.as_ref().and_then(|it| before.deployers.get(it)?.helm.as_ref());
    let Some(helm) = helm.filter(|helm| helm.remote().is_none()) else { return Ok(Vec::new()) };
    let is_hook = |line: &str| line.split_once("helm.sh/hook").is_some_and(|(_, rest)| rest.contains("test"));
    let had_test = |file: &PathBuf| {
        base.text(file.as_os_str()).is_ok_and(|text| text.unwrap_or_default().lines().any(is_hook))
    };
    Ok(base.changed_files(&[normalize(&helm.chart)])?.into_iter().filter(had_test).collect())
}

/// Each check or deployer, with what has become of it.
fn differences(before: &Config, now: &Config) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for (name, check) in &before.checks {
        let mut add = |what: String| found.push((name.clone(), what));
        match now.checks.get(name) {
            None => add("removed".to_owned()),
            Some(today) if today != check => add("changed".to_owned()),
            Some(_) => {
                let (text, variables) = (format!("{check:?}"), before.variables.iter());
                let changed = variables
                    .filter(|(key, value)| mentions(&text, key) && now.variables.get(*key) != Some(value));
                changed.for_each(|(key, _)| add(format!("its variable {key} changed")));
            }
        }
    }
    for (name, deployer) in &now.deployers {
        let earlier = before.deployers.get(name);
        let added = Vec::from_iter(
            deployer.ignore.iter().filter(|it| !earlier.is_some_and(|earlier| earlier.ignore.contains(it))),
        );
        if !added.is_empty() {
            found.push((name.clone(), format!("`ignore` has gained {}", some_of(&added))));
        }
        if deployer.stable_for != earlier.and_then(|earlier| earlier.stable_for) {
            found.push((name.clone(), "`stable_for` changed".to_owned()));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_asking_less_is_named_and_a_new_check_is_not() {
        let before = "version: 1\nname: shop\nvariables: {WORD: Welcome, OTHER: a}\n\
            deployers: {web: {manifests: [a.yaml], stable_for: 9s}}\n\
            checks:\n  home: {http: {service: web, contains: '${WORD}'}}\n  smoke: {job: smoke.yaml}\n";
        for (from, to, expected) in [
            ("  smoke: {job: smoke.yaml}\n", "", Some("smoke: removed")),
            ("smoke.yaml", "true.yaml", Some("smoke: changed")),
            ("Welcome", "e", Some("home: its variable WORD changed")),
            ("9s", "1s", Some("web: `stable_for` changed")),
            ("9s", "9s, ignore: [Service/db]", Some("web: `ignore` has gained Service/db")),
            ("OTHER: a", "OTHER: b", None),
            ("service: web", "method: GET, service: web", None),
            ("checks:\n", "checks:\n  # new\n  more: {job: more.yaml}\n", None),
        ] {
            let [before, now] =
                [before.to_owned(), before.replace(from, to)].map(|text| Config::parse(&text).unwrap());
            let found = Vec::from_iter(
                differences(&before, &now).iter().map(|(name, what)| format!("{name}: {what}")),
            );
            assert_eq!(found, Vec::from_iter(expected), "{to}");
        }
    }
}
