//! The charts that a chart says it needs.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::k8s::json::Fields;
use crate::k8s::yaml;

pub struct Dependency {
    pub name: String,
    /// Empty for one that can only be in `charts/`.
    pub repository: String,
    /// A version or range, narrowed to the lock file's choice.
    pub version: String,
}

impl Dependency {
    /// Whether, by its name, this file of a chart could be a part of the dependency.
    pub fn may_be_in(&self, file: &Path) -> bool {
        let entry = file.strip_prefix("charts").ok().and_then(|path| path.iter().next()?.to_str());
        let version = entry.and_then(|entry| entry.strip_prefix(&self.name));
        let is_version = |rest: &str| rest.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
        version
            .is_some_and(|rest| matches!(rest, "" | ".tgz") || rest.strip_prefix('-').is_some_and(is_version))
    }
}

/// `file` gives a chart's files by name.
pub fn declared<'a>(file: impl Fn(&str) -> Option<&'a [u8]>) -> Result<Vec<Dependency>> {
    let listed = |names: [&str; 2]| -> Result<Vec<Value>> {
        let mut listed = Vec::new();
        for (name, bytes) in names.into_iter().filter_map(|name| Some((name, file(name)?))) {
            let documents = yaml::documents(bytes).with_context(|| name.to_owned())?;
            listed.extend(documents.iter().take(1).flat_map(|it| it["dependencies"].list()).cloned());
        }
        Ok(listed)
    };
    let locked = listed(["Chart.lock", "requirements.lock"])?;
    let mut dependencies = Vec::new();
    for (index, wanted) in listed(["Chart.yaml", "requirements.yaml"])?.iter().enumerate() {
        let mut version = version_of(wanted);
        // The lock file lists them in the same order, and one chart may be there in two versions.
        let lock = locked.get(index).into_iter().chain(&locked).find(|lock| lock["name"] == wanted["name"]);
        if let Some(lock) = lock.map(version_of).filter(|lock| !is_exact(&version) && is_exact(lock)) {
            let narrowed: Vec<String> =
                version.split("||").map(|range| format!("{}, {lock}", range.trim())).collect();
            version = narrowed.join(" || ");
        }
        let (name, repository) = (wanted["name"].text().to_owned(), wanted["repository"].text().to_owned());
        dependencies.push(Dependency { name, repository, version });
    }
    Ok(dependencies)
}

fn version_of(dependency: &Value) -> String {
    match &dependency["version"] {
        Value::Number(number) => number.to_string(),
        other if other.text().trim().is_empty() => "*".to_owned(),
        other => other.text().trim().to_owned(),
    }
}

fn is_exact(version: &str) -> bool {
    let numbers = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    !version.contains([' ', ',', '|'])
        && numbers.split('.').map(|part| part.parse::<u64>().is_ok()).eq([true; 3])
}
