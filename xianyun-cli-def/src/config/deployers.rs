//! The `deployers` section.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::or_empty;
use super::names::{check_label, check_name, check_path, require};
use super::validate::Faults;
use super::{Config, Timeout};

/// Something to deploy: exactly one of `manifests`, `kustomize` and `helm`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Deployer {
    /// Manifest files, or folders of them.
    #[serde(default, deserialize_with = "or_empty")]
    pub manifests: Vec<PathBuf>,
    /// A folder with a kustomization.
    pub kustomize: Option<PathBuf>,
    /// A helm chart. The release takes the deployer's name.
    pub helm: Option<Helm>,
    /// The namespace for objects that name none. The default is `default`.
    pub namespace: Option<String>,
    /// Deployers that must be ready first.
    #[serde(default, deserialize_with = "or_empty")]
    pub needs: Vec<String>,
    /// How long to wait for its rollouts, such as `2m`.
    pub timeout: Option<Timeout>,
    /// Whether `deploy` deletes the objects that have left its files.
    #[serde(default)]
    pub prune: bool,
}

/// Where a deployer's objects come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source<'a> {
    /// Manifest files, or folders of them.
    Manifests(&'a [PathBuf]),
    /// A folder with a kustomization.
    Kustomize(&'a Path),
    /// A helm chart.
    Helm(&'a Helm),
}

impl Deployer {
    /// The one source that it has.
    pub fn source(&self) -> Source<'_> {
        match (&self.helm, &self.kustomize) {
            (Some(helm), _) => Source::Helm(helm),
            (None, Some(folder)) => Source::Kustomize(folder),
            (None, None) => Source::Manifests(&self.manifests),
        }
    }
}

/// A helm chart in the project.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Helm {
    /// The chart's folder or archive.
    pub chart: PathBuf,
    /// Values files; later ones win.
    #[serde(default, deserialize_with = "or_empty")]
    pub values: Vec<PathBuf>,
}

pub(super) fn check_deployer(faults: &mut Faults, name: &str, deployer: &Deployer, config: &Config) {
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
