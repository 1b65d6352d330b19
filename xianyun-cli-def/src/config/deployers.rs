//! The `deployers` section.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::fields::or_empty;
use super::names::{check_label, check_name, check_path, require};
use super::validate::Violations;
use super::{Config, Timeout};

/// Something to deploy: exactly one of `manifests`, `kustomize` and `helm`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Deployer {
    /// Manifest files, folders of them, or globs such as `k8s/*.yaml`.
    #[serde(default, deserialize_with = "or_empty")]
    pub manifests: Vec<PathBuf>,
    /// Files, folders or globs to leave out of `manifests`.
    #[serde(default, deserialize_with = "or_empty")]
    pub exclude: Vec<PathBuf>,
    /// A folder with a kustomization.
    pub kustomize: Option<PathBuf>,
    /// A helm chart.
    pub helm: Option<Helm>,
    /// The namespace for objects that name none. The default is `default`.
    pub namespace: Option<String>,
    /// Deployers that must be ready first.
    #[serde(default, deserialize_with = "or_empty")]
    pub needs: Vec<String>,
    /// How long to wait for its rollouts, such as `2m`.
    pub timeout: Option<Timeout>,
    /// How long its containers must have run before they count as available, such as `1m`.
    pub stable_for: Option<Timeout>,
    /// Objects that the verdict passes over, each as `Kind/name`.
    #[serde(default, deserialize_with = "or_empty")]
    pub ignore: Vec<String>,
    /// Whether `deploy` deletes the objects that have left its files.
    #[serde(default)]
    pub prune: bool,
    /// The name and the file of the Secret, in a deployer from [`Config::deploy_secrets`].
    #[serde(skip)]
    pub secret: Option<(String, PathBuf)>,
}

/// Where a deployer's objects come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source<'a> {
    /// Manifest files, folders of them, or globs.
    Manifests(&'a [PathBuf]),
    /// A folder with a kustomization.
    Kustomize(&'a Path),
    /// A helm chart.
    Helm(&'a Helm),
    /// A Secret's name, and the file of its values.
    Secret(&'a str, &'a Path),
}

impl Deployer {
    /// The one source that it has.
    pub fn source(&self) -> Source<'_> {
        match (&self.helm, &self.kustomize, &self.secret) {
            (Some(helm), ..) => Source::Helm(helm),
            (None, Some(folder), _) => Source::Kustomize(folder),
            (None, None, Some((name, file))) => Source::Secret(name, file),
            (None, None, None) => Source::Manifests(&self.manifests),
        }
    }
}

/// A helm chart, in the project or in a repository.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Helm {
    /// The chart's folder or archive, its name in `repository`, or an `oci://` address.
    pub chart: PathBuf,
    /// The `https://`, `http://` or `oci://` address of a chart repository.
    pub repository: Option<String>,
    /// The version of a remote chart.
    pub version: Option<String>,
    /// The release's name. The default is the deployer's.
    pub release: Option<String>,
    /// Values files; later ones win.
    #[serde(default, deserialize_with = "or_empty")]
    pub values: Vec<PathBuf>,
    /// Single values, by paths as helm's `--set` takes them. They win over the files.
    #[serde(default, deserialize_with = "or_empty")]
    pub set: BTreeMap<String, Value>,
}

/// A chart that is not in the project.
#[derive(Clone, Debug, PartialEq)]
pub struct RemoteChart {
    /// An `https://`, `http://` or `oci://` address, with no `/` at its end.
    pub repository: String,
    /// Its name there. In a registry it may end with `:TAG` or `@DIGEST`.
    pub name: String,
    /// A version or a range of them. It is empty if the name has a tag or digest instead.
    pub version: String,
}

impl Helm {
    /// `None` for a chart in the project.
    pub fn remote(&self) -> Option<RemoteChart> {
        let chart = self.chart.to_str()?;
        let (repository, name) = match &self.repository {
            Some(repository) => (repository.as_str(), chart),
            None if chart.starts_with("oci://") => chart.rsplit_once('/')?,
            None => return None,
        };
        Some(RemoteChart {
            repository: repository.trim_end_matches('/').to_owned(),
            name: name.to_owned(),
            version: self.version.clone().unwrap_or_default(),
        })
    }
}

impl RemoteChart {
    /// Checks that no part could be taken for a flag, a path or another kind of address.
    pub fn check(&self) -> Result<(), String> {
        let Self { repository, name, version } = self;
        let is_plain = |text: &str, others: &str| {
            text.len() <= 500 && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        let address =
            ["https://", "http://", "oci://"].iter().find_map(|scheme| repository.strip_prefix(scheme));
        let host = address.and_then(|address| address.split('/').next()).unwrap_or_default();
        require(!host.contains('@'), || {
            "a repository's address may not hold a password; use `helm repo add` or `helm registry login`"
                .to_owned()
        })?;
        require(!host.is_empty() && is_plain(repository, ":/.-_~%+@[]"), || {
            format!("{repository:?} is not an https://, http:// or oci:// address")
        })?;
        let others = if self.is_oci() { "-_.+/:@" } else { "-_." };
        require(name.starts_with(|c: char| c.is_ascii_alphanumeric()) && is_plain(name, others), || {
            format!("{name:?} is not a chart's name in a repository, like postgresql")
        })?;
        require(is_plain(version, "-+.*^~<>=!|, "), || format!("{version:?} is not a chart's version"))?;
        require(!version.trim().is_empty() || name.contains([':', '@']), || {
            "a remote chart needs a `version`, so that every deploy installs the same".to_owned()
        })
    }

    /// Whether it is in an OCI registry.
    pub fn is_oci(&self) -> bool {
        self.repository.starts_with("oci://")
    }
}

pub(super) fn check_deployer(violations: &mut Violations, name: &str, deployer: &Deployer, config: &Config) {
    let at = |key| ["deployers", name, key];
    violations.check(&["deployers", name], check_name(name));
    let sources = [!deployer.manifests.is_empty(), deployer.kustomize.is_some(), deployer.helm.is_some()];
    violations.require(
        &["deployers", name],
        sources.iter().filter(|&&given| given).count() == 1,
        "a deployer needs exactly one of `manifests`, `kustomize` and `helm`",
    );
    violations.check_each(&at("manifests"), &deployer.manifests, |path| check_local_path(path));
    violations.check_each(&at("exclude"), &deployer.exclude, |path| check_local_path(path));
    violations.require(&at("exclude"), deployer.exclude.is_empty() || sources[0], "this needs `manifests`");
    if let Some(folder) = &deployer.kustomize {
        violations.check(&at("kustomize"), check_local_path(folder));
    }
    if let Some(helm) = &deployer.helm {
        check_helm(violations, name, helm);
        let shares_release = |(other, theirs): (&String, &Deployer)| {
            other.as_str() < name && release(other, theirs) == release(name, deployer)
        };
        violations.require(
            &["deployers", name, "helm", "release"],
            !config.deployers.iter().any(shares_release),
            "another deployer has a release of this name in the same namespace",
        );
    }
    if let Some(namespace) = &deployer.namespace {
        violations.check(&at("namespace"), check_label(namespace));
    }
    violations.check_each(&at("ignore"), &deployer.ignore, |object| {
        let is_valid = object
            .split_once('/')
            .is_some_and(|(kind, name)| !kind.is_empty() && !name.is_empty() && !name.contains('/'));
        require(is_valid, || format!("{object:?} names no object; write it like Service/metrics"))
    });
    violations.check_each(&at("needs"), &deployer.needs, |need| {
        require(config.deployers.contains_key(need), || format!("there is no deployer {need:?}"))
    });
}

/// The namespace and name of a deployer's release.
fn release<'a>(name: &'a str, deployer: &'a Deployer) -> Option<(&'a str, &'a str)> {
    let release = deployer.helm.as_ref()?.release.as_deref().unwrap_or(name);
    Some((deployer.namespace.as_deref().unwrap_or("default"), release))
}

fn check_helm(violations: &mut Violations, name: &str, helm: &Helm) {
    let at = |key| ["deployers", name, "helm", key];
    if let Some(remote) = helm.remote() {
        violations.check(&at(if helm.repository.is_some() { "repository" } else { "chart" }), remote.check());
    } else {
        let hint = "for a remote chart, give its name with `repository` and `version`, or an oci:// address";
        violations.require(
            &at("chart"),
            !is_url(&helm.chart),
            &format!("this kind of URL is not supported; {hint}"),
        );
        violations.check(&at("chart"), check_path(&helm.chart));
        violations.require(
            &at("version"),
            helm.version.is_none(),
            &format!("only a remote chart has this; {hint}"),
        );
    }
    if let Some(release) = &helm.release {
        let is_valid = release.len() <= 53 && release.split('.').all(|label| check_label(label).is_ok());
        let fault = "a release's name is at most 53 lower-case letters, digits, `-` and `.`";
        violations.require(&at("release"), is_valid, fault);
    }
    violations.check_each(&at("values"), &helm.values, |path| check_local_path(path));
    for (key, value) in &helm.set {
        let bare = key.replace("\\\\", "_").replace("\\,", "_").replace("\\=", "_");
        let is_path =
            !bare.contains(['=', ',', '\0']) && !bare.ends_with('\\') && !bare.split('.').any(str::is_empty);
        let keys = ["deployers", name, "helm", "set", key];
        violations.require(
            &keys,
            is_path,
            "this is not the path of one value, like auth.database or hosts[0].name",
        );
        violations.require(
            &keys,
            !value.as_str().is_some_and(|text| text.contains('\0')),
            "this holds a NUL",
        );
    }
}

fn is_url(path: &Path) -> bool {
    let starts =
        ["https://", "http://", "oci://", "ssh://", "git://", "file://", "s3://", "gs://", "git@", "git::"];
    starts.iter().any(|start| path.to_string_lossy().to_lowercase().starts_with(start))
}

fn check_local_path(path: &Path) -> Result<(), String> {
    require(!is_url(path), || {
        "a URL is not supported here; copy the files into the project, or list their repository under \
         `repositories`"
            .to_owned()
    })?;
    check_path(path)
}
