//! The rules that the types alone do not enforce.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, PathBuf};

use super::names::{
    check_context, check_git_ref, check_git_url, check_hostname, check_label, check_name, check_path,
    check_shell_command, check_url_path, require,
};
use super::{Check, ClusterConfig, Config, Deployer, Driver, Pods, Repository};

/// The most entries in any one section.
const MAX_ENTRIES: usize = 256;

/// A mistake, and the keys and list indexes that lead to it.
pub(super) struct Fault {
    pub keys: Vec<String>,
    pub message: String,
}

#[derive(Default)]
struct Faults(Vec<Fault>);

impl Faults {
    fn check(&mut self, keys: &[&str], result: Result<(), String>) {
        if let Err(message) = result {
            self.0.push(Fault { keys: keys.iter().map(|&key| key.to_owned()).collect(), message });
        }
    }

    fn require(&mut self, keys: &[&str], holds: bool, message: &str) {
        self.check(keys, require(holds, || message.to_owned()));
    }

    fn check_each<T>(&mut self, keys: &[&str], items: &[T], check: impl Fn(&T) -> Result<(), String>) {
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
    for (name, deployer) in &config.deployers {
        check_deployer(&mut faults, name, deployer, config);
    }
    check_needs_cycle(&mut faults, &config.deployers);
    for (name, check) in &config.checks {
        check_check(&mut faults, name, check);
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
    let sizes: [(&[&str], usize); 7] = [
        (&["cluster", "images"], config.cluster.images.len()),
        (&["cluster", "ports"], config.cluster.ports.len()),
        (&["hostnames"], config.hostnames.len()),
        (&["repositories"], config.repositories.len()),
        (&["deployers"], config.deployers.len()),
        (&["checks"], config.checks.len()),
        (&["processes"], config.processes.len()),
    ];
    for (keys, size) in sizes {
        let fault = || format!("{size} entries are more than the {MAX_ENTRIES} allowed");
        faults.check(keys, require(size <= MAX_ENTRIES, fault));
    }
}

fn check_cluster(faults: &mut Faults, cluster: &ClusterConfig) {
    let is_external = cluster.driver == Driver::External;
    match &cluster.context {
        Some(context) if is_external => faults.check(&["cluster", "context"], check_context(context)),
        Some(_) => faults.require(&["cluster", "context"], false, "this needs `driver: external`"),
        None => faults.require(&["cluster", "driver"], !is_external, "`external` needs a `context`"),
    }
    faults.require(
        &["cluster", "pods"],
        cluster.pods == Pods::Auto || cluster.driver == Driver::Native,
        "only the `native` driver has this setting",
    );
    for (key, is_empty) in [("images", cluster.images.is_empty()), ("ports", cluster.ports.is_empty())] {
        let message = "the `external` driver has no node of its own for this";
        faults.require(&["cluster", key], is_empty || !is_external, message);
    }
    faults.check_each(&["cluster", "images"], &cluster.images, |path| check_path(path));
    for (host, node) in &cluster.ports {
        let keys = ["cluster", "ports", &host.to_string()];
        faults.require(&keys, *host != 0, "0 is not a port");
        let fault = || format!("{node} is not a node port: those run from 30000 to 32767");
        faults.check(&keys, require((30000..=32767).contains(node), fault));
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

fn check_deployer(faults: &mut Faults, name: &str, deployer: &Deployer, config: &Config) {
    let at = |key| ["deployers", name, key];
    faults.check(&["deployers", name], check_name(name));
    let sources = [!deployer.manifests.is_empty(), deployer.kustomize.is_some(), deployer.helm.is_some()];
    faults.require(
        &["deployers", name],
        sources.iter().filter(|&&given| given).count() == 1,
        "a deployer needs exactly one of `manifests`, `kustomize` and `helm`",
    );
    faults.check_each(&at("manifests"), &deployer.manifests, |path| check_path(path));
    if let Some(folder) = &deployer.kustomize {
        faults.check(&at("kustomize"), check_path(folder));
    }
    if let Some(helm) = &deployer.helm {
        faults.check(&["deployers", name, "helm", "chart"], check_path(&helm.chart));
        faults.check_each(&["deployers", name, "helm", "values"], &helm.values, |path| check_path(path));
    }
    if let Some(namespace) = &deployer.namespace {
        faults.check(&at("namespace"), check_label(namespace));
    }
    faults.check_each(&at("needs"), &deployer.needs, |need| {
        require(config.deployers.contains_key(need), || format!("there is no deployer {need:?}"))
    });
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

fn check_check(faults: &mut Faults, name: &str, check: &Check) {
    faults.check(&["checks", name], check_name(name));
    faults.require(
        &["checks", name],
        check.http.is_some() != check.job.is_some(),
        "a check needs exactly one of `http` and `job`",
    );
    if let Some(http) = &check.http {
        let at = |key| ["checks", name, "http", key];
        faults.check(&at("service"), check_label(&http.service));
        faults.require(&at("port"), http.port != 0, "0 is not a port");
        faults.check(&at("path"), check_url_path(&http.path));
        faults.require(&at("status"), (100..=599).contains(&http.status), "this is not an HTTP status");
    }
    if let Some(job) = &check.job {
        faults.check(&["checks", name, "job"], check_path(job));
    }
    if let Some(namespace) = &check.namespace {
        faults.check(&["checks", name, "namespace"], check_label(namespace));
    }
}
