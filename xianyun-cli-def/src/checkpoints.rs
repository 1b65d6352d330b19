//! The commands about checkpoints, and what they answer.

use clap::{Args, Subcommand};
use schemars::JsonSchema;
use serde::Serialize;
use xianyun_mcp::Mcp;

use crate::Yes;
use crate::workloads::Failure;

/// A command about checkpoints.
#[derive(Debug, Subcommand, Mcp)]
#[mcp(handlers = CheckpointCommands)]
pub enum CheckpointCommand {
    /// Save the cluster and its data under a name
    #[mcp(expose, timeout = "1h", output = Checkpoint)]
    Save {
        /// Such as seed
        name: String,
    },

    /// List the checkpoints, newest first
    #[mcp(expose, read_only, in_process, output = CheckpointList)]
    List,

    /// Save the present, then put the cluster and its data back
    #[mcp(expose, review, timeout = "1h", output = RestoreReport)]
    Restore(RestoreArgs),

    /// Delete a checkpoint
    #[mcp(gated, review, consequence = crate::consequence::CHECKPOINT_DELETE, output = DeleteReport)]
    Delete {
        /// Its id or name
        checkpoint: String,
        /// Whether to ask.
        #[command(flatten)]
        yes: Yes,
    },
}

/// The inputs of `checkpoint restore`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct RestoreArgs {
    /// Its id or name
    pub checkpoint: String,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub yes: Yes,
}

/// A cluster at one instant. It is the result of `checkpoint save`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Checkpoint {
    /// What `checkpoint restore` takes.
    pub id: String,
    /// An automatic one has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// When it was saved, in RFC 3339.
    pub created: String,
    /// The command that it preceded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    /// The git commit that the project was at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// What it added on disk.
    pub bytes: u64,
}

/// The result of `checkpoint list`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CheckpointList {
    /// Newest first, each as in the result of `checkpoint save`.
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub checkpoints: Vec<Checkpoint>,
    /// What they take on disk together.
    pub bytes: u64,
}

/// The result of `checkpoint delete`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct DeleteReport {
    /// Its id.
    pub deleted: String,
}

/// The result of `checkpoint restore`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct RestoreReport {
    /// The id of the checkpoint that the cluster is back at.
    pub restored: String,
    /// The checkpoint of the state that it replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    /// The workloads that did not come up, as in the result of `deploy`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub failures: Vec<Failure>,
}
