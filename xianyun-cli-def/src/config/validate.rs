//! The rules that the types alone do not enforce.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, PathBuf};

use super::builds::check_builds;
use super::checks::check_check;
use super::cluster::check_cluster;
use super::deployers::check_deployer;
use super::names::{
    check_git_ref, check_git_url, check_hostname, check_name, check_path, check_shell_command, require,
};
use super::variables::check_variables;
use super::{Config, Repository};

/// The most entries in any one section.
const MAX_ENTRIES: usize = 256;

/// A mistake, and the keys and list indexes that lead to it.
pub(super) struct Violation {
    pub keys: Vec<String>,
    pub message: String,
}

#[derive(Default)]
pub(super) struct Violations(pub Vec<Violation>);

impl Violations {
    pub fn check(&mut self, keys: &[&str], result: Result<(), String>) {
        if let Err(message) = result {
            self.0.push(Violation { keys: keys.iter().map(|&key| key.to_owned()).collect(), message });
        }
    }

    pub fn require(&mut self, keys: &[&str], holds: bool, message: &str) {
        self.check(keys, require(holds, || message.to_owned()));
    }

    pub fn check_each<T>(&mut self, keys: &[&str], items: &[T], check: impl Fn(&T) -> Result<(), String>) {
        for (index, item) in items.iter().enumerate() {
            self.check(&[keys, &[&index.to_string()]].concat(), check(item));
        }
    }
}

/// Every mistake in the file.
pub(super) fn violations(config: &Config) -> Vec<Violation> {
    let mut violations = Violations::default();
    check_sizes(&mut violations, config);
    if !violations.0.is_empty() {
        return violations.0;
    }
    violations.require(&["version"], config.version == 1, "this xianyun reads version 1 only");
    violations.check(&["name"], check_name(&config.name));
    check_cluster(&mut violations, &config.cluster);
    violations.check_each(&["hostnames"], &config.hostnames, |name| check_hostname(name));
    check_repositories(&mut violations, &config.repositories);
    check_builds(&mut violations, &config.builds);
    for (name, deployer) in &config.deployers {
        check_deployer(&mut violations, name, deployer, config);
    }
    check_needs_cycle(&mut violations, "deployers", &needs(&config.deployers, |it| &it.needs));
    check_needs_cycle(&mut violations, "checks", &needs(&config.checks, |it| &it.needs));
    check_variables(&mut violations, config);
    for (name, check) in &config.checks {
        check_check(&mut violations, name, check, config);
    }
    for (key, commands) in config.hooks.all() {
        violations.check_each(&["hooks", &key.to_string()], commands, |command| check_shell_command(command));
    }
    for (name, command) in &config.processes {
        violations.check(&["processes", name], check_name(name).and(check_shell_command(command)));
    }
    violations.0
}

fn check_sizes(violations: &mut Violations, config: &Config) {
    let sizes: [(&[&str], usize); 10] = [
        (&["cluster", "images"], config.cluster.images.len()),
        (&["cluster", "ports"], config.cluster.ports.len()),
        (&["hostnames"], config.hostnames.len()),
        (&["repositories"], config.repositories.len()),
        (&["variables"], config.variables.len()),
        (&["secrets"], config.secrets.len()),
        (&["builds"], config.builds.len()),
        (&["deployers"], config.deployers.len()),
        (&["checks"], config.checks.len()),
        (&["processes"], config.processes.len()),
    ];
    for (keys, size) in sizes {
        let fault = || format!("{size} entries are more than the {MAX_ENTRIES} allowed");
        violations.check(keys, require(size <= MAX_ENTRIES, fault));
    }
}

fn check_repositories(violations: &mut Violations, repositories: &BTreeMap<String, Repository>) {
    let mut checkouts = BTreeSet::new();
    for (name, repository) in repositories {
        let at = |key| ["repositories", name, key];
        violations.check(&["repositories", name], check_name(name));
        violations.check(&at("url"), check_git_url(&repository.url));
        if let Some(reference) = &repository.reference {
            violations.check(&at("ref"), check_git_ref(reference));
        }
        if let Some(path) = &repository.path {
            violations.check(&at("path"), check_path(path));
        }
        let checkout: PathBuf =
            repository.checkout(name).components().filter(|part| *part != Component::CurDir).collect();
        let is_own = checkout.file_name().is_some() && checkouts.insert(checkout);
        violations.require(&at("path"), is_own, "each repository needs a folder of its own");
    }
}

/// What each entry of a section needs.
type Needs<'a> = BTreeMap<&'a str, &'a [String]>;

fn needs<T>(section: &BTreeMap<String, T>, of: fn(&T) -> &[String]) -> Needs<'_> {
    section.iter().map(|(name, entry)| (name.as_str(), of(entry))).collect()
}

fn check_needs_cycle(violations: &mut Violations, section: &str, needs: &Needs<'_>) {
    let mut cleared = BTreeSet::new();
    let mut chain = Vec::new();
    if needs.keys().any(|name| leads_to_cycle(needs, name, &mut chain, &mut cleared))
        && let Some(repeated) = chain.last()
    {
        let cycle: Vec<&str> = chain.iter().copied().skip_while(|name| name != repeated).collect();
        let message = format!("these {section} need each other: {}", cycle.join(" -> "));
        violations.check(&[section, repeated, "needs"], Err(message));
    }
}

/// On finding a cycle, leaves `chain` ending with the name that closes it.
fn leads_to_cycle<'a>(
    needs: &Needs<'a>,
    name: &'a str,
    chain: &mut Vec<&'a str>,
    cleared: &mut BTreeSet<&'a str>,
) -> bool {
    let Some(own) = needs.get(name).filter(|_| !cleared.contains(name)) else {
        return false;
    };
    let is_repeat = chain.contains(&name);
    chain.push(name);
    if is_repeat || own.iter().any(|need| leads_to_cycle(needs, need, chain, cleared)) {
        return true;
    }
    chain.pop();
    cleared.insert(name);
    false
}
