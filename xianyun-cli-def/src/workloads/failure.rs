//! What has gone wrong, in the result of any workload command.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
