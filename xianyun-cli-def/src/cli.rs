//! The command tree. Doc comments here are both `--help` and what an agent reads.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use xianyun_mcp::Mcp;

use crate::reports::{
    ClustersReport, ContextReport, DoctorReport, HostsReport, InitReport, StatusReport, StopReport, UpReport,
    ValidateReport, VersionReport,
};
use crate::workloads::{BuildArgs, DeployArgs, DiffArgs, VerifyArgs, WorkloadCommand};

/// Runs a project's local Kubernetes cluster from its xianyun.yaml
#[derive(Debug, Parser, Mcp)]
#[command(name = "xianyun", version)]
#[mcp(root, handlers)]
pub struct Cli {
    /// The project's file [default: the nearest xianyun.yaml upward]
    #[arg(long, global = true, env = "XIANYUN_CONFIG", value_name = "FILE")]
    #[mcp(exclude)]
    pub config: Option<PathBuf>,

    /// Act on this git worktree of the project: a path inside it, or its branch
    #[arg(long, global = true, value_name = "PATH|BRANCH")]
    #[mcp(description = "Path or branch")]
    pub worktree: Option<String>,

    /// How to print the report
    #[arg(long, short, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    #[mcp(fixed = "json")]
    pub output: Format,

    /// Show each request and program on standard error
    #[arg(long, global = true)]
    #[mcp(exclude)]
    pub verbose: bool,

    /// What to do.
    #[command(subcommand)]
    pub command: Command,
}

/// How a report is printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[allow(missing_docs, reason = "doc comments would turn every --help into the long form")]
pub enum Format {
    #[default]
    Table,
    Wide,
    Json,
}

/// A command of xianyun.
#[derive(Debug, Subcommand, Mcp)]
#[mcp(handlers = Commands)]
pub enum Command {
    /// Write a xianyun.yaml for the Dockerfiles, charts and manifests here; never overwrites
    #[mcp(expose, output = InitReport)]
    Init {
        /// The cluster's name [default: the folder's]
        #[arg(long)]
        name: Option<String>,
    },

    /// Create or start the cluster and wait until it is usable; safe to repeat
    #[mcp(expose, idempotent, review, timeout = "30m", output = UpReport)]
    Up {
        /// Make a worktree's cluster from this checkpoint of the main one [default: seed, if it exists]
        #[arg(long, value_name = "CHECKPOINT")]
        #[mcp(description = "In a new worktree: a checkpoint of the main cluster; default: seed")]
        from: Option<String>,
        /// Whether to ask.
        #[command(flatten)]
        yes: Yes,
    },

    /// Show the cluster's state, the last change and each deployer's health
    #[mcp(expose, read_only, in_process, output = StatusReport)]
    Status,

    /// The verification loop.
    #[command(flatten)]
    #[mcp(expose)]
    Workload(WorkloadCommand),

    /// Save the cluster with its data, and go back to it
    #[command(subcommand)]
    #[mcp(expose)]
    Checkpoint(crate::checkpoints::CheckpointCommand),

    /// Stop the cluster; its data stays
    #[mcp(
        gated,
        idempotent,
        review,
        consequence = consequence::DOWN,
        output = StopReport
    )]
    Down(Yes),

    /// Delete the cluster and all its data
    #[mcp(
        gated,
        idempotent,
        review,
        consequence = consequence::DESTROY,
        output = StopReport
    )]
    Destroy {
        /// Another of this user's clusters, as `clusters` names it
        #[arg(long, value_name = "NAME", conflicts_with = "worktree")]
        cluster: Option<String>,
        /// Whether to ask.
        #[command(flatten)]
        yes: Yes,
    },

    /// List this user's clusters, with their folders and the bytes of memory and disk that they take
    #[mcp(expose, read_only, in_process, without(worktree), output = ClustersReport)]
    Clusters,

    /// Point the project's hostnames at 127.0.0.1 in the hosts file
    #[mcp(
        gated,
        idempotent,
        review,
        consequence = consequence::UPDATE_ETC_HOSTS,
        output = HostsReport
    )]
    UpdateEtcHosts {
        /// Take the project's lines out instead
        #[arg(long)]
        remove: bool,
        /// Whether to ask.
        #[command(flatten)]
        yes: Yes,
    },

    /// Add the cluster to the user's kubeconfig and select it
    #[mcp(
        gated,
        idempotent,
        review,
        consequence = consequence::SET_KUBE_CONTEXT,
        output = ContextReport
    )]
    SetKubeContext(Yes),

    /// Allow this project to use its external context, or to run its hooks unasked
    #[mcp(exclude)]
    Trust {
        /// Let an agent deploy to the context without asking each time
        #[arg(long)]
        unattended_deploys: bool,
        /// Let the present hooks run without asking, until their text changes
        #[arg(long, conflicts_with = "unattended_deploys")]
        hooks: bool,
        /// Take back every permission: the context, the network and the hooks
        #[arg(long, conflicts_with_all = ["unattended_deploys", "hooks"])]
        revoke: bool,
        /// Whether to ask.
        #[command(flatten)]
        yes: Yes,
    },

    /// Run kubectl against this cluster
    #[mcp(exclude)]
    Kubectl(PassThrough),

    /// Run k9s against this cluster
    #[mcp(exclude)]
    K9s(PassThrough),

    /// Run stern against this cluster
    #[mcp(exclude)]
    Stern(PassThrough),

    /// Run any program against this cluster
    #[mcp(exclude)]
    Tool {
        /// helm, kubectl, k9s or stern for the pinned build, or else a program on PATH
        program: String,
        /// Its arguments.
        #[command(flatten)]
        rest: PassThrough,
    },

    /// Check or describe xianyun.yaml
    #[command(subcommand)]
    #[mcp(expose)]
    Config(ConfigCommand),

    /// Show what this machine lacks, and how to fix it
    #[mcp(expose, read_only, in_process, output = DoctorReport)]
    Doctor,

    /// Show the versions of xianyun and its pinned programs
    #[mcp(expose, read_only, in_process, without(worktree), output = VersionReport)]
    Version,

    /// Print shell completions
    #[mcp(exclude)]
    Completions {
        /// The shell to write them for
        shell: clap_complete::Shell,
    },

    /// Keep a native cluster's processes; started by `up`
    #[command(hide = true)]
    #[mcp(exclude)]
    ClusterSupervisor {
        /// The cluster's state folder
        dir: PathBuf,
        /// Be the first process of the sealed node
        #[arg(long)]
        node: bool,
        /// Be the node's agent, which watches traffic and enforces NetworkPolicies
        #[arg(long, conflicts_with_all = ["node", "cni", "remove"])]
        agent: bool,
        /// Be the node's CNI plugin
        #[arg(long, conflicts_with_all = ["node", "remove"])]
        cni: bool,
        /// Be the node's iptables-restore, with these arguments
        #[arg(long, value_name = "ARGUMENTS")]
        restore_rules: Option<String>,
        /// Only delete the folder, as root of a user namespace
        #[arg(long, conflicts_with = "node")]
        remove: bool,
    },

    /// End a cluster whose worktree or command is gone; started by `up`
    #[command(hide = true)]
    #[mcp(exclude)]
    ClusterWatcher {
        /// The cluster's name
        name: String,
    },

    /// Copy a native cluster's files as their owner; started for each checkpoint
    #[command(hide = true)]
    #[mcp(exclude)]
    CheckpointWorker {
        /// The cluster's state folder
        dir: PathBuf,
    },

    /// Unpack a shared layer from standard input, as its owner; started by `deploy`
    #[command(hide = true)]
    #[mcp(exclude)]
    LayerUnpacker {
        /// The state folder of a cluster that needs it
        dir: PathBuf,
        /// The folder to make
        to: PathBuf,
    },

    /// Run buildah in namespaces of its own; started by `build` and `deploy`
    #[command(hide = true)]
    #[mcp(exclude)]
    ImageBuilder {
        /// The file that describes the run
        job: PathBuf,
    },

    /// Pull images for a native cluster's node; started by `up` and `deploy`
    #[command(hide = true)]
    #[mcp(exclude)]
    ImageMirror {
        /// The cluster's state folder
        dir: PathBuf,
    },
}

impl Command {
    /// What `--var` was given.
    pub fn variables(&self) -> &[String] {
        match self {
            Self::Workload(
                WorkloadCommand::Deploy(DeployArgs { variables, .. })
                | WorkloadCommand::Verify(VerifyArgs { variables, .. })
                | WorkloadCommand::Build(BuildArgs { variables, .. })
                | WorkloadCommand::Diff(DiffArgs { variables, .. }),
            )
            | Self::Config(ConfigCommand::Validate(variables)) => &variables.var,
            _ => &[],
        }
    }
}

/// A command about `xianyun.yaml`.
#[derive(Debug, Subcommand, Mcp)]
#[mcp(handlers = ConfigCommands)]
pub enum ConfigCommand {
    /// Check xianyun.yaml; errors show the line
    #[mcp(expose, read_only, in_process, output = ValidateReport)]
    Validate(Variables),

    /// Print the JSON Schema of xianyun.yaml
    #[mcp(expose, read_only, in_process, without(worktree))]
    Schema,
}

// The server passes `--yes` once it has a person's answer; an agent cannot. This and the next
// structs have no doc comment, since clap would take it for that of the command.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, Args, Mcp)]
pub struct Yes {
    /// Do not ask for confirmation
    #[arg(long, short)]
    #[mcp(fixed = true)]
    pub yes: bool,
}

#[allow(missing_docs)]
#[derive(Clone, Debug, Args, Mcp)]
pub struct Variables {
    /// NAME=VALUE, for ${NAME}
    #[arg(long, value_name = "NAME=VALUE")]
    #[mcp(unlogged_after = "=")]
    pub var: Vec<String>,
}

#[allow(missing_docs)]
#[derive(Debug, Args)]
pub struct PassThrough {
    /// Passed to the program as they are
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub args: Vec<OsString>,
}

/// What the question says of each gated command, over MCP and at a terminal.
pub mod consequence {
    /// Of `down`.
    pub const DOWN: &str = "Stops the cluster and everything that runs in it. Its data stays.";
    /// Of `destroy`.
    pub const DESTROY: &str = "Deletes the cluster and all its data (of an external cluster, only what xianyun deployed). This cannot be undone.";
    /// Of `checkpoint delete`.
    pub const CHECKPOINT_DELETE: &str =
        "Deletes this checkpoint, so that the cluster can never go back to it. This cannot be undone.";
    /// Of `undeploy`.
    pub const UNDEPLOY: &str = "Deletes these objects from the cluster, with any data in them. Without a checkpoint, this cannot be undone.";
    /// Of `update-etc-hosts`.
    pub const UPDATE_ETC_HOSTS: &str =
        "Edits the hosts file, which changes where names lead for every program on this machine.";
    /// Of `set-kube-context`.
    pub const SET_KUBE_CONTEXT: &str =
        "Edits your kubeconfig, so that kubectl and other tools act on this cluster from now on.";
}
