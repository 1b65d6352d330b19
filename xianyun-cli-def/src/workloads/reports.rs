//! What the workload commands answer. An agent pays for every byte, so whatever is empty is
//! left out.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Failure, Fault};
use crate::reports::Source;

/// The result of `deploy`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct DeployReport {
    /// Which code this is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub source: Option<Source>,
    /// What has crashed since the last pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub crashes: Vec<String>,
    /// Each deployer, in `needs` order.
    pub deployers: Vec<Deployed>,
    /// The builds that ran.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub built: Vec<String>,
    /// With a failure, whose it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub fault: Option<Fault>,
    /// What went wrong.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// What else the caller should know.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// With `verify`, the result of that command, unless the deploy failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub verify: Option<VerifyReport>,
    /// The checkpoint from before its changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
}

/// How far one deployer got.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Deployed {
    /// The deployer.
    pub name: String,
    /// How far it got.
    pub state: DeployState,
}

/// How far a deployer got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeployState {
    /// Applied, and its rollouts are complete.
    Ready,
    /// Applied, but not waited for.
    Applied,
    /// See the failures.
    Failed,
    /// Not begun, because another failed.
    Skipped,
}

/// The result of `verify`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct VerifyReport {
    /// Which code this is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub source: Option<Source>,
    /// What has crashed since the last pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub crashes: Vec<String>,
    /// Whether every workload is available, the wiring holds and every check passed.
    pub passed: bool,
    /// With a failure, whose it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub fault: Option<Fault>,
    /// The checks that passed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks_passed: Vec<String>,
    /// The checks whose `needs` did not pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks_skipped: Vec<String>,
    /// Checks that were removed or changed, which a reviewer should look at.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks_changed: Vec<String>,
    /// With a pass, how long the youngest container had run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watched_seconds: Option<u32>,
    /// What this verdict does not cover.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_checked: Vec<String>,
    /// What went wrong, as in the result of `deploy`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub failures: Vec<Failure>,
    /// What else the caller should know.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The checkpoint from before its changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
}

/// The result of `build`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct BuildReport {
    /// Each build.
    pub builds: Vec<Built>,
    /// What went wrong, as in the result of `deploy`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub failures: Vec<Failure>,
}

/// How one build ended.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Built {
    /// The build.
    pub name: String,
    /// How it ended.
    pub state: BuildState,
    /// The name that containers get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

/// How a build ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuildState {
    /// It ran.
    Built,
    /// Its files are those of its last image.
    Unchanged,
    /// See the failures.
    Failed,
    /// Not begun, because another failed.
    Skipped,
}

/// The result of `diff`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct DiffReport {
    /// Which code this is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub source: Option<Source>,
    /// One entry for each object that differs.
    pub changes: Vec<Change>,
    /// Why some could not be compared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// How to get what was left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more: Option<String>,
}

/// How one object differs from its files.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Change {
    /// The deployer.
    pub deployer: String,
    /// The object, as `Kind namespace/name`.
    pub object: String,
    /// What `deploy` would do.
    pub action: Action,
    /// For an update: a unified diff of its YAML.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

/// What `deploy` would do to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Build it: an image whose source has changed.
    Build,
    /// Make it.
    Create,
    /// Change it in place.
    Update,
    /// Delete and make it again: a Job or bare pod.
    Replace,
    /// Delete it: helm or `prune` does.
    Delete,
    /// Leave it, though the files no longer hold it.
    Orphan,
}

/// The result of `request`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct RequestReport {
    /// The answer's status.
    pub status: u16,
    /// Its headers, by lower-case name.
    pub headers: BTreeMap<String, String>,
    /// The start of its body.
    pub body: String,
    /// Where the answer differs from `expect`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unexpected: Vec<String>,
    /// What pods logged meanwhile, each line after its workload's name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<String>,
    /// For a server error: the likely fix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The checkpoint from before its changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
}

/// The result of `restart`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct RestartReport {
    /// The workload, as `Kind namespace/name`.
    pub workload: String,
    /// How many pods were replaced.
    pub restarted: u32,
    /// What went wrong, as in the result of `deploy`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub failures: Vec<Failure>,
    /// The checkpoint from before its changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
}

/// The result of `undeploy`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct UndeployReport {
    /// How many objects are gone.
    pub deleted: u32,
    /// What was kept, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The checkpoint from before its changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
}

/// The result of `update`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct UpdateReport {
    /// Each repository.
    pub repositories: Vec<Checkout>,
}

/// What happened to one repository.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Checkout {
    /// Its name in `xianyun.yaml`.
    pub name: String,
    /// What happened.
    pub outcome: CheckoutOutcome,
    /// The commit that it is at, or else why it was left alone or failed.
    pub detail: String,
}

/// What `update` did to a checkout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckoutOutcome {
    /// It was made.
    Cloned,
    /// It was fast-forwarded.
    Updated,
    /// It was up to date.
    Current,
    /// It has local work.
    LeftAlone,
    /// See the detail.
    Failed,
}

/// One deployer, in the result of `status`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct DeployerHealth {
    /// The deployer.
    pub name: String,
    /// How it is doing.
    pub health: Health,
    /// What is amiss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// How a deployer is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// Its rollouts are complete.
    Healthy,
    /// They may yet complete.
    Progressing,
    /// `verify` would fail.
    Failing,
    /// It was never deployed, or was undeployed.
    NotDeployed,
    /// The cluster does not run, or has no node.
    Unknown,
}
