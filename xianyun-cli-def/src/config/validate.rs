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
use super::{Config, Deployer, Repository};

/// The most entries in any one section.
const MAX_ENTRIES: usize = 256;

/// A mistake, and the keys and list indexes that lead to it.
pub(super) struct Fault {
    pub keys: Vec<String>,
    pub message: String,
}

#[derive(Default)]
pub(super) struct Faults(Vec<Fault>);

impl Faults {
    pub fn check(&mut self, keys: &[&str], result: Result<(), String>) {
        if let Err(message) = result {
            self.0.push(Fault { keys: keys.iter().map(|&key| key.to_owned()).collect(), message });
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
pub(super) fn faults(config: &Config) -> Vec<Fault> {
    let mut faults = Faults::default();
    check_sizes(&mut faults, config);
    if !faults.0.is_empty() {
        return faults.0;
    }
    faults.require(&["version"], config.version == 1, "this xianyun reads version 1 only");
    faults.check(&["name"], check_name(&config.name));
    check_cluster(&mut faults, &config.cluster);
    faults.check_each(&["hostnames"], &config.hostnames, |name| check_hostname(name));
    check_repositories(&mut faults, &config.repositories);
    check_builds(&mut faults, &config.builds);
    for (name, deployer) in &config.deployers {
        check_deployer(&mut faults, name, deployer, config);
    }
    check_needs_cycle(&mut faults, &config.deployers);
    for (name, check) in &config.checks {
        check_check(&mut faults, name, check, config);
    }
    for (key, commands) in config.hooks.all() {
        faults.check_each(&["hooks", &key.to_string()], commands, |command| check_shell_command(command));
    }
    for (name, command) in &config.processes {
        faults.check(&["processes", name], check_name(name).and(check_shell_command(command)));
    }
    faults.0
}

fn check_sizes(faults: &mut Faults, config: &Config) {
    let sizes: [(&[&str], usize); 8] = [
        (&["cluster", "images"], config.cluster.images.len()),
        (&["cluster", "ports"], config.cluster.ports.len()),
        (&["hostnames"], config.hostnames.len()),
        (&["repositories"], config.repositories.len()),
        (&["builds"], config.builds.len()),
        (&["deployers"], config.deployers.len()),
        (&["checks"], config.checks.len()),
        (&["processes"], config.processes.len()),
    ];
    for (keys, size) in sizes {
        let fault = || format!("{size} entries are more than the {MAX_ENTRIES} allowed");
        faults.check(keys, require(size <= MAX_ENTRIES, fault));
    }
}

fn check_repositories(faults: &mut Faults, repositories: &BTreeMap<String, Repository>) {
    let mut checkouts = BTreeSet::new();
    for (name, repository) in repositories {
        let at = |key| ["repositories", name, key];
        faults.check(&["repositories", name], check_name(name));
        faults.check(&at("url"), check_git_url(&repository.url));
        if let Some(reference) = &repository.reference {
            faults.check(&at("ref"), check_git_ref(reference));
        }
        if let Some(path) = &repository.path {
            faults.check(&at("path"), check_path(path));
        }
        let checkout: PathBuf =
            repository.checkout(name).components().filter(|part| *part != Component::CurDir).collect();
        let is_own = checkout.file_name().is_some() && checkouts.insert(checkout);
        faults.require(&at("path"), is_own, "each repository needs a folder of its own");
    }
}

fn check_needs_cycle(faults: &mut Faults, deployers: &BTreeMap<String, Deployer>) {
    let mut cleared = BTreeSet::new();
    let mut trail = Vec::new();
    if deployers.keys().any(|name| leads_to_cycle(deployers, name, &mut trail, &mut cleared))
        && let Some(repeated) = trail.last()
    {
        let cycle: Vec<&str> = trail.iter().copied().skip_while(|name| name != repeated).collect();
        let message = format!("these deployers need each other: {}", cycle.join(" -> "));
        faults.check(&["deployers", repeated, "needs"], Err(message));
    }
}

/// On finding a cycle, leaves `trail` ending with the name that closes it.
fn leads_to_cycle<'a>(
    deployers: &'a BTreeMap<String, Deployer>,
    name: &'a str,
    trail: &mut Vec<&'a str>,
    cleared: &mut BTreeSet<&'a str>,
) -> bool {
    let Some(deployer) = deployers.get(name).filter(|_| !cleared.contains(name)) else {
        return false;
    };
    let is_repeat = trail.contains(&name);
    trail.push(name);
    if is_repeat || deployer.needs.iter().any(|need| leads_to_cycle(deployers, need, trail, cleared)) {
        return true;
    }
    trail.pop();
    cleared.insert(name);
    false
}
