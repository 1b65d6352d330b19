//! The values of `${NAME}`: from `variables`, then `env_file`, then `--var`.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use xianyun_cli_def::config::{Config, ConfigError, check_variable_name, expand};

use super::{Mistake, Project, env_file};
use crate::sys::files;

#[derive(Clone, Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    /// Those of `env_file` and `--var`, which no result may hold.
    pub private: Vec<(String, String)>,
    /// Whether `${NAME}` means a variable outside `steps` too.
    pub are_used: bool,
    /// Why some have no value. That stops only the commands that need them.
    fault: Option<String>,
    /// The names from `--var`, each with whether a file uses it.
    given: BTreeMap<String, bool>,
}

impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}

impl Variables {
    /// Fails unless every variable in the file has a value, and every `--var` a use.
    pub fn check(&self) -> Result<()> {
        if let Some((name, _)) = self.given.iter().find(|(_, is_used)| !**is_used) {
            bail!(Mistake(format!("--var gives {name}, but the project's file has no ${{{name}}}")));
        }
        self.fault.clone().map_or(Ok(()), |fault| Err(Mistake(fault).into()))
    }

    pub fn get(&self, name: &str) -> Result<&str, String> {
        self.values.get(name).map(String::as_str).ok_or_else(|| format!("{name} has no value"))
    }

    /// With the `variables` of another version of the file, for its checks.
    pub(super) fn for_checks_of(&self, config: &Config, text: &str) -> Self {
        let mut values = config.variables.clone();
        values.extend(self.private.iter().cloned());
        let given = self.given.iter().map(|(name, is_used)| (name.clone(), *is_used || mentions(text, name)));
        let are_used = config.has_variables() || !self.given.is_empty();
        let mut variables = Self { values, are_used, given: given.collect(), ..self.clone() };
        let checks = Config { builds: BTreeMap::new(), deployers: BTreeMap::new(), ..config.clone() };
        let fault =
            variables.check_in(&checks, text).err().map(|it| format!("those checks cannot run\n{it}"));
        variables.fault = variables.fault.or(fault);
        variables
    }

    /// Fails unless every variable in `config`, which is all or a part of `text`, has a value.
    pub(super) fn check_in(&self, config: &Config, text: &str) -> Result<(), ConfigError> {
        let known = self.are_used.then(|| self.values.keys().map(String::as_str).collect());
        config.check_templates(text, known.as_ref())
    }

    pub(super) fn fill(&self, text: &mut String) {
        if let Ok(filled) = expand(text, |name, _| self.get(name).map(str::to_owned)) {
            *text = filled;
        }
    }

    pub(super) fn fill_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.fill(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.fill_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|value| self.fill_json(value)),
            _ => {}
        }
    }
}

impl Project {
    /// With the values of `--var`, each as `NAME=VALUE`.
    pub fn with_variables(mut self, given: &[String]) -> Result<Self> {
        if given.is_empty() {
            return Ok(self);
        }
        let mut pairs = Vec::new();
        for assignment in given {
            let pair = assignment.split_once('=').filter(|(name, _)| check_variable_name(name).is_ok());
            let Some((name, value)) = pair else { bail!("write --var as NAME=VALUE") };
            pairs.push((name.to_owned(), value.to_owned()));
        }
        let written = Config::parse(&self.text)?;
        (self.config.builds, self.config.deployers) = (written.builds, written.deployers);
        Ok(self.filled_in(pairs))
    }

    /// Fills in the builds and deployers. Checks stay as they are written until they run, so that
    /// a failure can quote them.
    pub(super) fn filled_in(mut self, given: Vec<(String, String)>) -> Self {
        let are_used = self.config.has_variables() || !given.is_empty();
        let uses =
            BTreeMap::from_iter(given.iter().map(|(name, _)| (name.clone(), mentions(&self.text, name))));
        let from_file = self.config.env_file.as_ref().map(|file| env_file::read(&self, file)).transpose();
        let (entries, unread) = match from_file.context("its `env_file` cannot be used") {
            Ok(entries) => (entries.unwrap_or_default(), None),
            Err(error) => (Vec::new(), Some(format!("{error:#}"))),
        };
        let private = Vec::from_iter(entries.into_iter().map(|it| (it.key, it.value)).chain(given));
        let mut values = self.config.variables.clone();
        values.extend(private.iter().cloned());
        if !private.is_empty() {
            let pairs = private.iter().flat_map(|(name, value)| [name, value]);
            self.fingerprint = files::digest([&self.fingerprint].into_iter().chain(pairs));
        }
        let mut variables = Variables { values, private, are_used, fault: None, given: uses };
        variables.fault = unread
            .or_else(|| variables.check_in(&self.config, &self.text).err().map(|it| it.to_string()))
            .map(|fault| format!("{} is not valid\n{fault}", self.file.display()));
        if are_used {
            let args = self.config.builds.values_mut().flat_map(|build| build.args.values_mut());
            args.for_each(|text| variables.fill(text));
            let charts = self.config.deployers.values_mut().flat_map(|deployer| &mut deployer.helm);
            charts.flat_map(|helm| helm.set.values_mut()).for_each(|value| variables.fill_json(value));
        }
        self.config.deploy_secrets();
        Self { variables, ..self }
    }
}

/// Whether a text has `${variable}`.
pub fn mentions(text: &str, variable: &str) -> bool {
    text.contains(&format!("${{{variable}}}"))
}
