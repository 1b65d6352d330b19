//! The `xianyun.yaml` model. A [`Config`] from [`Config::parse`] has passed every check, so
//! none of its names can be a path, a second line or a flag.

mod builds;
mod checks;
mod cluster;
mod deployers;
mod fields;
mod locate;
mod names;
mod requests;
mod validate;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::builds::{Build, BuildSecret};
pub use self::checks::*;
pub use self::cluster::*;
pub use self::deployers::*;
use self::fields::or_empty;
pub use self::names::{check_hostname, check_label, check_name};
pub use self::requests::*;
pub use self::variables::*;

/// The name of a project's file.
pub const FILE_NAME: &str = "xianyun.yaml";

/// The size of the largest file that is read.
pub const MAX_BYTES: usize = 256 * 1024;

/// A project's local Kubernetes cluster, and what runs in it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "xianyun.yaml")]
pub struct Config {
    /// The version of this format.
    #[schemars(range(min = 1, max = 1))]
    pub version: u32,
    /// The cluster's name: lower-case letters, digits and `-`, at most 40.
    pub name: String,
    /// How the cluster is run.
    #[serde(default, deserialize_with = "or_empty")]
    pub cluster: ClusterConfig,
    /// Names that `update-etc-hosts` points at 127.0.0.1.
    #[serde(default, deserialize_with = "or_empty")]
    pub hostnames: Vec<String>,
    /// Git checkouts that `update` clones or fast-forwards.
    #[serde(default, deserialize_with = "or_empty")]
    pub repositories: BTreeMap<String, Repository>,
    /// Values for `${NAME}` in checks, build `args` and `helm.set`. `$${` stands for `${`.
    #[serde(default, deserialize_with = "or_empty")]
    pub variables: BTreeMap<String, String>,
    /// A file of `NAME=VALUE` lines, which win over `variables` and are redacted in results.
    pub env_file: Option<PathBuf>,
    /// Secrets that `deploy` makes from files of `NAME=VALUE` lines.
    #[serde(default, deserialize_with = "or_empty")]
    pub secrets: BTreeMap<String, SecretFile>,
    /// The images that `deploy` builds.
    #[serde(default, deserialize_with = "or_empty")]
    pub builds: BTreeMap<String, Build>,
    /// What `deploy` applies.
    #[serde(default, deserialize_with = "or_empty")]
    pub deployers: BTreeMap<String, Deployer>,
    /// What `verify` checks.
    #[serde(default, deserialize_with = "or_empty")]
    pub checks: BTreeMap<String, Check>,
    /// Shell commands that run on this machine around `up`, `deploy` and `update`.
    #[serde(default, deserialize_with = "or_empty")]
    pub hooks: Hooks,
    /// Shell commands that `run` keeps running.
    #[serde(default, deserialize_with = "or_empty")]
    pub processes: BTreeMap<String, String>,
}

/// A git checkout inside the project.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repository {
    /// An https, http, ssh, git or file URL, or `user@host:path`.
    pub url: String,
    /// A branch or tag. The default is the remote's default branch.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// Where the checkout is. The default is `repos/NAME`.
    pub path: Option<PathBuf>,
}

impl Repository {
    /// Where the repository of this name is checked out, relative to the project.
    pub fn checkout(&self, name: &str) -> PathBuf {
        self.path.clone().unwrap_or_else(|| Path::new("repos").join(name))
    }
}

/// Shell commands that run on this machine, in the project's folder.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    /// Before `up` starts the cluster.
    #[serde(deserialize_with = "or_empty")]
    pub pre_up: Vec<String>,
    /// Once `up` has a usable cluster.
    #[serde(deserialize_with = "or_empty")]
    pub post_up: Vec<String>,
    /// Before `deploy` applies anything.
    #[serde(deserialize_with = "or_empty")]
    pub pre_deploy: Vec<String>,
    /// After `deploy` has succeeded.
    #[serde(deserialize_with = "or_empty")]
    pub post_deploy: Vec<String>,
    /// After `update` has succeeded.
    #[serde(deserialize_with = "or_empty")]
    pub post_update: Vec<String>,
}

/// When a hook runs: a key of [`Hooks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields of `Hooks` describe them")]
pub enum HookKey {
    PreUp,
    PostUp,
    PreDeploy,
    PostDeploy,
    PostUpdate,
}

impl Hooks {
    /// Each key, with its commands.
    pub fn all(&self) -> [(HookKey, &[String]); 5] {
        [
            (HookKey::PreUp, &self.pre_up),
            (HookKey::PostUp, &self.post_up),
            (HookKey::PreDeploy, &self.pre_deploy),
            (HookKey::PostDeploy, &self.post_deploy),
            (HookKey::PostUpdate, &self.post_update),
        ]
    }

    /// Whether there is no hook at all.
    pub fn is_empty(&self) -> bool {
        self.all().iter().all(|(_, commands)| commands.is_empty())
    }
}

/// A time with its unit, such as `90s` or `2m`; at most `24h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Timeout(pub Duration);

impl TryFrom<String> for Timeout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let allowed = Duration::from_secs(1)..=Duration::from_secs(24 * 60 * 60);
        match humantime::parse_duration(&text) {
            Ok(time) if allowed.contains(&time) => Ok(Self(time)),
            _ => Err(format!("{text:?} is not a time from 1s to 24h; write it like 90s or 2m")),
        }
    }
}

/// What is wrong with a file, with the lines at fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl Config {
    /// Reads and checks the text of a file.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let mut config: Self =
            fields::from_yaml(text).map_err(|error| ConfigError(locate::explain_syntax(text, &error)))?;
        fields::keep_spelling_of_numbers(text, &mut config.deployers);
        let violations = validate::violations(&config);
        if violations.is_empty() {
            Ok(config)
        } else {
            Err(ConfigError(locate::explain_violations(text, &violations)))
        }
    }

    /// The JSON Schema of the file, for editors.
    pub fn schema() -> serde_json::Value {
        schemars::schema_for!(Self).to_value()
    }
}
