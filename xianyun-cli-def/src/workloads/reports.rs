//! What the workload commands answer. An agent pays for every byte, so whatever is empty is
//! left out.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

/// What must change for a verdict to pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The project's files, or the call.
    Application,
    /// The machine, its network or the cluster.
    Machine,
}

/// One thing that went wrong, with the evidence.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// The deployer or check.
    pub name: String,
    /// The kind of cause. A string in the schema, so that kinds can be added.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// The cause, in words.
    pub message: String,
    /// The object at fault, as `Kind namespace/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// Where that object or its field is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The line in that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The likely fix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The pod that shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The pod's latest warning events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<String>,
    /// The container's last log lines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<String>,
}

impl Failure {
    /// A failure without evidence.
    pub fn new(name: &str, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            reason,
            message: message.into(),
            object: None,
            file: None,
            line: None,
            hint: None,
            pod: None,
            events: Vec::new(),
            logs: Vec::new(),
        }
    }
}

/// The kinds of cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The files cannot be rendered, or the cluster rejects what they hold.
    InvalidManifest,
    /// The cluster or helm failed for another reason.
    ApplyFailed,
    /// The files now need a confirmation that this call did not get.
    NotApproved,
    /// A hook of `xianyun.yaml` failed.
    HookFailed,
    /// An image could not be built.
    BuildFailed,
    /// A container keeps exiting.
    CrashLoop,
    /// A container was killed for exceeding its memory.
    OutOfMemory,
    /// An image cannot be had.
    MissingImage,
    /// No node takes the pod.
    Unschedulable,
    /// The pod is refused, or something that it mounts or reads is missing.
    CannotStart,
    /// A container runs, but does not pass its probes.
    NotReady,
    /// A Job, or a pod that does not restart, failed.
    JobFailed,
    /// The time ran out, with no cause to be seen.
    Timeout,
    /// A call, Service, Ingress, route, autoscaler or CronJob leads nowhere.
    Miswired,
    /// The API server refuses a pod's ServiceAccount.
    Forbidden,
    /// An HTTP check got no answer, or the wrong one.
    CheckFailed,
    /// The deployer has not been deployed in full, or its objects are gone.
    NotDeployed,
    /// The cluster differs from the files.
    Outdated,
    /// This cluster has no node.
    PodsCannotRun,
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

/// The result of `get`: a page of rows, or one object.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct GetReport {
    /// The headings of the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<String>>,
    /// One row for each object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<Vec<Vec<String>>>,
    /// For several kinds: a table for each, in place of `columns` and `rows`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub tables: Vec<KindTable>,
    /// The object that was named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub yaml: Option<String>,
    /// Where the next page starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    /// How to get what was left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more: Option<String>,
}

/// The objects of one kind, in the result of `get`.
#[derive(Clone, Debug, Serialize)]
pub struct KindTable {
    /// The kind.
    pub kind: String,
    /// The headings of the rows.
    pub columns: Vec<String>,
    /// One row for each object.
    pub rows: Vec<Vec<String>>,
}

/// The result of `events`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct EventsReport {
    /// Newest first.
    pub events: Vec<Event>,
    /// How to get what was left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more: Option<String>,
}

/// Something that the cluster noted.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Event {
    /// How long ago it was last seen, and how often if more than once: `12s (x3)`.
    pub age: String,
    /// `Normal` or `Warning`.
    #[serde(rename = "type")]
    pub severity: String,
    /// What it is about, as `Kind namespace/name`.
    pub object: String,
    /// Kubernetes' word for it.
    pub reason: String,
    /// What happened.
    pub message: String,
}

/// The result of `logs`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct LogsReport {
    /// The pod that was read.
    pub pod: String,
    /// The container that was read.
    pub container: String,
    /// The lines, oldest first.
    pub text: String,
    /// How to get what was left out: earlier lines, other pods and containers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more: Option<String>,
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
