//! What the cluster's commands print with `--output json`, and return over MCP as `data`.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Driver, HookKey};

/// Displays a unit-only enum as it is spelled in JSON.
macro_rules! display_as_json {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_json!(Driver, HookKey, State, Outcome, Level);

/// Where a cluster is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It does not exist.
    Absent,
    /// An `up` is under way.
    Starting,
    /// It answers.
    Running,
    /// It exists with its data, but does not run.
    Stopped,
    /// A change was cut off; `up` carries on and `destroy` cleans up.
    Incomplete,
}

/// Which code a report is about.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Source {
    /// The project's folder.
    pub folder: String,
    /// Its git branch, unless HEAD is detached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The commit that is checked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Whether the folder differs from that commit. It is left out without git.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dirty: Option<bool>,
}

/// The report of `status`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct StatusReport {
    /// What has crashed since the last pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub crashes: Vec<String>,
    /// The cluster's name.
    pub name: String,
    /// Which code it is for.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub source: Source,
    /// What provides it.
    pub driver: Driver,
    /// Where it is in its life.
    pub state: State,
    /// Why it does not run, and what to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The version of Kubernetes that answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<String>,
    /// The ports on 127.0.0.1 that it has for `cluster.ports`, each with its node port.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub ports: BTreeMap<u16, u16>,
    /// The port that it has for `cluster.ingress`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingress: Option<u16>,
    /// Whether it has, or would get, a node.
    pub pods_can_run: bool,
    /// Why it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why_no_pods: Option<String>,
    /// Why the pods' limits have no effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why_no_limits: Option<String>,
    /// The change that is under way or was last made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_operation: Option<LastOperation>,
    /// How each deployer is doing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deployers: Vec<crate::workloads::DeployerHealth>,
}

/// A change to a cluster, as a caller who was cut off can learn of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LastOperation {
    /// The command, such as `up`.
    pub command: String,
    /// When it began, in RFC 3339.
    pub started: String,
    /// How it stands.
    pub outcome: Outcome,
    /// What it is doing, or was doing when it ended badly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// How a change stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It is under way.
    Running,
    /// It did its work.
    Succeeded,
    /// It ended with an error.
    Failed,
    /// Its process ended first. Running it again carries on.
    Interrupted,
}

/// The report of `up`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct UpReport {
    /// The cluster's name.
    pub name: String,
    /// Where it is in its life.
    pub state: State,
    /// The ports on 127.0.0.1 that it has for `cluster.ports`, each with its node port.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub ports: BTreeMap<u16, u16>,
    /// The port that it has for `cluster.ingress`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingress: Option<u16>,
    /// Whether it has a node.
    pub pods_can_run: bool,
    /// Why it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why_no_pods: Option<String>,
    /// The main cluster's checkpoint that it was just made from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The archives that were loaded this time.
    pub images_loaded: Vec<String>,
}

/// The report of `down` and of `destroy`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct StopReport {
    /// The cluster's name.
    pub name: String,
    /// Where it is now.
    pub state: State,
    /// False if it was there already.
    pub changed: bool,
}

/// The report of `clusters`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ClustersReport {
    /// This user's clusters, by name.
    pub clusters: Vec<ClusterSummary>,
}

/// One line of `clusters`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ClusterSummary {
    /// The cluster's name.
    pub name: String,
    /// Its project's folder.
    pub folder: String,
    /// Whether that folder or worktree is gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub abandoned: bool,
    /// Where it is in its life.
    pub state: State,
    /// The bytes of private memory of a running `native` cluster and its pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<u64>,
    /// The bytes that its state folder takes.
    pub disk: u64,
}

/// The report of `init`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct InitReport {
    /// The file that was written.
    pub file: String,
    /// The cluster's name.
    pub name: String,
    /// The driver that suits this machine.
    pub driver: Driver,
    /// The builds that it found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<String>,
    /// The deployers that it found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deployers: Vec<String>,
    /// What it found and did not use, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
}

/// The report of `config validate`, for a valid file.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ValidateReport {
    /// The file that was checked.
    pub file: String,
    /// Paths in it that cannot be used yet. A hook or `update` may still make them.
    pub warnings: Vec<String>,
}

/// The report of `update-etc-hosts`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct HostsReport {
    /// The hosts file.
    pub file: String,
    /// The project's lines in it now.
    pub lines: Vec<String>,
    /// False if it was already so.
    pub changed: bool,
}

/// The report of `set-kube-context`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ContextReport {
    /// The user's kubeconfig.
    pub file: String,
    /// The context that is now selected.
    pub context: String,
}

/// The report of `doctor`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct DoctorReport {
    /// Whether nothing stands in the way of `up`.
    pub ready: bool,
    /// What was looked at.
    pub findings: Vec<Finding>,
    /// One shell command, for a person to run, that fixes all that a command can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

/// One thing that `doctor` looked at.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Finding {
    /// What it is about.
    pub subject: String,
    /// How much it matters.
    pub level: Level,
    /// What was found.
    pub detail: String,
    /// What fixes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Nothing to do.
    Ok,
    /// `up` works, but something else will not.
    Warning,
    /// `up` will fail.
    Error,
}

/// The report of `version`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct VersionReport {
    /// xianyun's own version.
    pub version: String,
    /// The programs that it fetches.
    pub programs: Vec<ProgramVersion>,
}

/// A pinned program.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ProgramVersion {
    /// Its executable's name.
    pub name: String,
    /// The version that is pinned.
    pub version: String,
}
