//! The xianyun.yaml that `init` is putting together.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use serde_json::{Value, json};
use xianyun_cli_def::config::{Config, Driver};

use super::contents::Contents;
use crate::cluster::Capabilities;
use crate::k8s::json::{self, Fields};
use crate::k8s::yaml;
use crate::session::output::{clip, one_line};
use crate::sys::paths::normalize;

/// The most builds, deployers or host names that xianyun.yaml may have.
const MAX_ENTRIES: usize = 256;

/// The order in which an entry's keys are written.
const KEYS: [&str; 18] = [
    "image",
    "context",
    "dockerfile",
    "target",
    "args",
    "manifests",
    "exclude",
    "kustomize",
    "helm",
    "chart",
    "repository",
    "version",
    "release",
    "values",
    "set",
    "namespace",
    "needs",
    "prune",
];

#[derive(Default)]
pub struct Draft {
    pub builds: Vec<(String, Value)>,
    pub deployers: Vec<(String, Value, Contents)>,
    pub left_out: Vec<String>,
}

impl Draft {
    pub fn leave_out(&mut self, what: impl Display, why: impl Display) {
        let line = clip(&one_line(&format!("{what}: {why}")), 300);
        if !self.left_out.contains(&line) {
            self.left_out.push(line);
        }
    }

    /// Gives its name, unless it was left out.
    pub fn add_build(&mut self, name: &str, config: Value) -> Option<String> {
        let name = free_name(name, |name| self.builds.iter().any(|build| build.0 == name));
        let others = self.builds.iter().cloned().chain([(name.clone(), config.clone())]);
        self.check(&format!("the build {name}"), json!({"builds": Value::from_iter(others)}))?;
        self.builds.push((name.clone(), config));
        Some(name)
    }

    pub fn add_deployer(&mut self, name: &str, mut config: Value, contents: Contents) {
        let name = free_name(name, |name| self.deployers.iter().any(|deployer| deployer.0 == name));
        if config["helm"]["release"] == name {
            json::remove(&mut config, "/helm", |key| key == "release");
        }
        config["prune"] = true.into();
        let others = self.deployers.iter().map(|(name, config, _)| (name.clone(), config.clone()));
        let all = Value::from_iter(others.chain([(name.clone(), config.clone())]));
        if self.check(&format!("the deployer {name}"), json!({"deployers": all})).is_some() {
            self.deployers.push((name, config, contents));
        }
    }

    /// Leaves out what would make the file invalid.
    fn check(&mut self, what: &str, mut sections: Value) -> Option<()> {
        (sections["version"], sections["name"]) = (1.into(), "a".into());
        let Err(error) = Config::parse(&json::to_yaml(&sections)) else { return Some(()) };
        self.leave_out(
            what,
            error.to_string().lines().next().unwrap_or_default().trim_start_matches("line 1: "),
        );
        None
    }

    /// Those that the most deployers use come first.
    pub fn images(&self) -> Vec<String> {
        let mut users: BTreeMap<&String, usize> = BTreeMap::new();
        self.deployers
            .iter()
            .flat_map(|it| &it.2.images)
            .for_each(|image| *users.entry(image).or_default() += 1);
        let mut images = Vec::from_iter(users.keys().map(|image| (*image).clone()));
        images.sort_by_key(|image| std::cmp::Reverse(users[image]));
        images
    }

    /// Those of [`Self::images`] that no build makes yet.
    pub fn unbuilt_images(&self) -> Vec<String> {
        let mut images = self.images();
        images.retain(|image| !self.builds.iter().any(|(_, build)| build["image"] == **image));
        images
    }

    pub fn builds_from(&self, dockerfile: &Path) -> bool {
        self.builds.iter().any(|(_, build)| match build["dockerfile"].as_str() {
            Some(path) => Path::new(path) == dockerfile,
            None => normalize(&Path::new(build["context"].text()).join("Dockerfile")) == dockerfile,
        })
    }

    /// Makes each deployer wait for those that hold its namespaces, kinds and configuration.
    pub fn add_needs(&mut self) {
        let count = self.deployers.len();
        let mut needs = vec![BTreeSet::new(); count];
        for (user, provider) in (0..count).flat_map(|user| (0..count).map(move |provider| (user, provider))) {
            let (own, theirs) = (&self.deployers[user].2, &self.deployers[provider].2);
            let is_needed = own.uses.difference(&own.provides).any(|used| theirs.provides.contains(used));
            if is_needed && !leads_to(&needs, provider, user) {
                needs[user].insert(provider);
            }
        }
        for (index, needs) in needs.into_iter().enumerate().filter(|(_, needs)| !needs.is_empty()) {
            self.deployers[index].1["needs"] =
                needs.into_iter().map(|at| self.deployers[at].0.clone()).collect();
        }
        let provided = self.deployers.iter().flat_map(|deployer| deployer.2.provides.clone()).collect();
        let unknown = self.deployers.iter().flat_map(|deployer| deployer.2.unknown_kinds(&provided));
        for kind in Vec::from_iter(unknown.map(str::to_owned)) {
            self.leave_out(
                format_args!("the CRD of {kind}"),
                "no file here holds it; add a deployer that does",
            );
        }
    }

    pub fn is_empty(&self) -> bool {
        self.builds.is_empty() && self.deployers.is_empty()
    }

    pub fn text(&mut self, name: &str, driver: Driver) -> String {
        // Quoted, so that a name like `null` stays a name.
        let mut text = format!(
            "# `xianyun config schema` describes every key. Paths are relative to this file.\n\
             version: 1\nname: \"{name}\"\ncluster:\n  driver: {driver}\n"
        );
        if self.is_empty() {
            text += "  # images: [web.tar]       # archives from `docker save`\n";
            text += "  # ports: {8080: 30080}    # 127.0.0.1:8080 reaches node port 30080\n";
        } else {
            text += "  network: true    # pulls, remote charts and a route out; a person is asked once\n";
        }
        let has_ingress = Capabilities::of(driver).serves_ingress
            && self.deployers.iter().any(|deployer| deployer.2.has_ingress);
        if has_ingress {
            text += "  ingress: 8080    # 127.0.0.1:8080 reaches the ingress controller\n";
        }
        let hosts: BTreeSet<String> = self.deployers.iter().flat_map(|it| it.2.hosts.clone()).collect();
        let is_valid = |host: &String| self.check("a host name", json!({"hostnames": [host]})).is_some();
        let hosts: Vec<String> = hosts.into_iter().filter(is_valid).take(MAX_ENTRIES).collect();
        if !hosts.is_empty() {
            text += &format!("hostnames: {}\n", flow(&hosts.clone().into()));
        }
        text += &section("builds", self.builds.iter().map(|(name, config)| (name, config)));
        text += &section("deployers", self.deployers.iter().map(|(name, config, _)| (name, config)));
        if self.deployers.is_empty() {
            text += "\n# deployers:\n#   web: {manifests: [k8s/web.yaml]}\n";
        }
        let checks = self.first_checks(if has_ingress { &hosts } else { &[] });
        if checks.is_empty() {
            return text + "\nchecks:\n#   home: {http: {service: web, port: 80, path: /}}\n";
        }
        text + &section("checks", checks.iter())
    }

    fn first_checks(&mut self, hosts: &[String]) -> BTreeMap<String, Value> {
        let mut checks = BTreeMap::new();
        for host in hosts {
            let path = self.deployers.iter().find_map(|deployer| deployer.2.paths.best_for(host));
            let check = json!({"http": {"host": host, "path": path.unwrap_or("/")}});
            let name = free_name(host, |name| checks.contains_key(name));
            let sections = json!({"cluster": {"ingress": 8080}, "checks": {&name: check}});
            if self.check(&format!("a check of {host}"), sections).is_some() {
                checks.insert(name, check);
            }
        }
        checks
    }
}

fn leads_to(needs: &[BTreeSet<usize>], from: usize, to: usize) -> bool {
    let (mut seen, mut pending) = (BTreeSet::from([from]), vec![from]);
    while let Some(at) = pending.pop() {
        pending.extend(needs[at].iter().filter(|next| seen.insert(**next)));
    }
    seen.contains(&to)
}

/// A valid name that is like `text`.
pub fn name_like(text: &str) -> String {
    let text = text.to_lowercase();
    let words: Vec<&str> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut name = words.join("-");
    name.truncate(40);
    if name.is_empty() { "project".to_owned() } else { name.trim_end_matches('-').to_owned() }
}

fn free_name(like: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let first = name_like(like);
    let mut name = first.clone();
    for number in 2.. {
        if !is_taken(&name) {
            break;
        }
        name = name_like(&format!("{}-{number}", &first[..first.len().min(35)]));
    }
    name
}

fn section<'a>(title: &str, entries: impl Iterator<Item = (&'a String, &'a Value)>) -> String {
    let mut text = String::new();
    for (name, config) in entries {
        let name = flow(&name.as_str().into());
        let line = format!("  {name}: {}\n", flow(config));
        if line.len() <= 100 {
            text += &line;
        } else {
            text += &format!("  {name}:\n");
            fields(config).iter().for_each(|field| text += &format!("    {field}\n"));
        }
    }
    if text.is_empty() { text } else { format!("\n{title}:\n{text}") }
}

fn fields(map: &Value) -> Vec<String> {
    let mut fields = Vec::from_iter(map.as_object().into_iter().flatten());
    fields.sort_by_key(|(key, _)| KEYS.iter().position(|known| known == key));
    fields.iter().map(|(key, value)| format!("{}: {}", flow(&key.as_str().into()), flow(value))).collect()
}

/// YAML on one line, with quotes only where text could be read as something else.
fn flow(value: &Value) -> String {
    let is_plain = |text: &str| {
        text.chars().all(|c| c.is_ascii_alphanumeric() || "._/-".contains(c))
            && (text == "." || text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/'))
            && yaml::documents(text.to_lowercase().as_bytes())
                .is_ok_and(|read| matches!(read[..], [Value::String(_)]))
    };
    match value {
        Value::String(text) if is_plain(text) => text.clone(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Object(_) => format!("{{{}}}", fields(value).join(", ")),
        other => json::to_yaml(other),
    }
}
