//! `${NAME}`, where it may stand, and the `secrets` section.

use std::collections::BTreeSet;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::names::{check_label, check_path, require};
use super::validate::Violations;
use super::{Config, ConfigError, Deployer, HttpCheck, locate};

/// Begins the name of the deployer of one of the `secrets`. No other deployer's name has a dot.
const SECRET_PREFIX: &str = "secret.";

/// A Secret whose keys and values are those of a file.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretFile {
    /// A file of `NAME=VALUE` lines, as a rule one that git ignores.
    pub env_file: PathBuf,
    /// The Secret's namespace. The default is `default`.
    pub namespace: Option<String>,
}

/// Refuses what cannot stand in `${NAME}`.
pub fn check_variable_name(name: &str) -> Result<(), String> {
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    require(is_valid, || {
        format!("{name:?} is not a variable's name: use letters, digits and `_`, like API_KEY")
    })
}

/// Replaces each `${NAME}` by what `value` gives for the name and the text so far, and `$${` by `${`.
/// What was filled in is not read again.
pub fn expand(
    text: &str,
    mut value: impl FnMut(&str, &str) -> Result<String, String>,
) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        expanded += before;
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let (name, after) = after
            .split_once('}')
            .filter(|(name, _)| check_variable_name(name).is_ok())
            .ok_or("write a variable as ${NAME}, and a plain `${` as `$${`")?;
        let value = value(name, &expanded)?;
        expanded += &value;
        rest = after;
    }
    Ok(expanded + rest)
}

/// A text in which variables are filled in.
pub struct Template<'a> {
    /// What leads to it in the file.
    pub keys: Vec<String>,
    /// As it is written.
    pub text: &'a str,
    /// In a step, the names that the steps before it capture.
    pub captured: Option<BTreeSet<&'a str>>,
}

impl Config {
    /// Whether `${NAME}` means a variable outside `steps` too.
    pub fn has_variables(&self) -> bool {
        !self.variables.is_empty() || self.env_file.is_some()
    }

    /// Each text that holds `${`, of those in which it can mean a variable.
    pub fn templates(&self) -> Vec<Template<'_>> {
        let mut found = Templates::default();
        for (name, build) in &self.builds {
            build.args.iter().for_each(|(key, text)| found.add(&["builds", name, "args", key], text));
        }
        for (name, deployer) in &self.deployers {
            for (key, value) in deployer.helm.iter().flat_map(|helm| &helm.set) {
                found.add_json(&["deployers", name, "helm", "set", key], value);
            }
        }
        for (name, check) in &self.checks {
            check.http.iter().for_each(|http| found.add_request(&["checks", name, "http"], http));
            if let Some(run) = &check.run {
                run.image.iter().for_each(|text| found.add(&["checks", name, "run", "image"], text));
                for (index, text) in run.command.iter().enumerate() {
                    found.add(&["checks", name, "run", "command", &index.to_string()], text);
                }
                run.env.iter().for_each(|(key, text)| found.add(&["checks", name, "run", "env", key], text));
            }
            for (index, step) in check.steps.iter().enumerate() {
                found.captured.get_or_insert_default();
                found.add_request(&["checks", name, "steps", &index.to_string(), "http"], &step.http);
                found.captured.get_or_insert_default().extend(step.capture.keys().map(String::as_str));
            }
            found.captured = None;
        }
        found.all
    }

    /// Shows each variable without a value at its line of `text`, the file. `known` is `None` if
    /// only `steps` have variables.
    pub fn check_templates(&self, text: &str, known: Option<&BTreeSet<&str>>) -> Result<(), ConfigError> {
        let mut violations = Violations::default();
        for Template { keys, text, captured } in self.templates() {
            if known.is_none() && captured.is_none() {
                continue;
            }
            let earlier = if captured.is_some() { ", or `capture` it in an earlier step" } else { "" };
            let result = expand(text, |name, _| {
                let is_known = known.into_iter().chain(&captured).any(|names| names.contains(name));
                require(is_known, || {
                    format!(
                        "{name} has no value; give it one in `variables`, `env_file` or --var{earlier}. \
                         The environment is never read, and `$${{` is a plain `${{`"
                    )
                })
                .map(|()| String::new())
            });
            violations.check(&Vec::from_iter(keys.iter().map(String::as_str)), result.map(drop));
        }
        match violations.0.is_empty() {
            true => Ok(()),
            false => Err(ConfigError(locate::explain_violations(text, &violations.0))),
        }
    }

    /// Gives each of the `secrets` a deployer, which all others need.
    pub fn deploy_secrets(&mut self) {
        let deployer_of = |name: &String| format!("{SECRET_PREFIX}{name}");
        for deployer in self.deployers.values_mut() {
            deployer.needs.extend(self.secrets.keys().map(deployer_of));
        }
        for (name, SecretFile { env_file, namespace }) in &self.secrets {
            let (secret, namespace) = (Some((name.clone(), env_file.clone())), namespace.clone());
            self.deployers.insert(deployer_of(name), Deployer { secret, namespace, ..Deployer::default() });
        }
    }
}

#[derive(Default)]
struct Templates<'a> {
    all: Vec<Template<'a>>,
    captured: Option<BTreeSet<&'a str>>,
}

impl<'a> Templates<'a> {
    fn add(&mut self, keys: &[&str], text: &'a str) {
        if text.contains("${") {
            let keys = keys.iter().map(|&key| key.to_owned()).collect();
            self.all.push(Template { keys, text, captured: self.captured.clone() });
        }
    }

    fn add_json(&mut self, keys: &[&str], value: &'a Value) {
        match value {
            Value::String(text) => self.add(keys, text),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.add_json(&[keys, &[&index.to_string()]].concat(), item);
                }
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(key, value)| self.add_json(&[keys, &[key]].concat(), value));
            }
            _ => {}
        }
    }

    fn add_request(&mut self, keys: &[&str], http: &'a HttpCheck) {
        let HttpCheck { service, host, path, headers, body, json, contains, expect, .. } = http;
        for (key, text) in [("service", service), ("host", host), ("body", body), ("contains", contains)] {
            text.iter().for_each(|text| self.add(&[keys, &[key]].concat(), text));
        }
        self.add(&[keys, &["path"]].concat(), path);
        headers.iter().for_each(|(name, text)| self.add(&[keys, &["headers", name]].concat(), text));
        json.iter().for_each(|value| self.add_json(&[keys, &["json"]].concat(), value));
        expect.iter().for_each(|(path, value)| self.add_json(&[keys, &["expect", path]].concat(), value));
    }
}

pub(super) fn check_variables(violations: &mut Violations, config: &Config) {
    for (name, value) in &config.variables {
        violations.check(&["variables", name], check_variable_name(name));
        violations.require(&["variables", name], !value.contains('\0'), "this holds a NUL");
    }
    if let Some(file) = &config.env_file {
        violations.check(&["env_file"], check_path(file));
    }
    for (name, SecretFile { env_file, namespace }) in &config.secrets {
        violations.check(&["secrets", name], check_label(name));
        violations.check(&["secrets", name, "env_file"], check_path(env_file));
        if let Some(namespace) = namespace {
            violations.check(&["secrets", name, "namespace"], check_label(namespace));
        }
    }
}
