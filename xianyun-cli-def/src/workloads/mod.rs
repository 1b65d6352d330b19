//! The commands that deploy a project's workloads and tell how they are doing.

mod failure;
mod graph;
mod reads;
mod reports;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::{Map, Value};
use xianyun_mcp::{Json, Mcp};

pub use self::failure::*;
pub use self::graph::*;
pub use self::reads::*;
pub use self::reports::*;
use crate::config::Timeout;
use crate::{Variables, Yes};

// The commands of the verification loop. A doc comment here would replace the CLI's own.
#[allow(missing_docs)]
#[derive(Clone, Debug, Subcommand, Mcp)]
#[mcp(handlers = WorkloadCommands)]
pub enum WorkloadCommand {
    /// Build what has changed, apply the deployers in `needs` order and wait for their rollouts; a failure comes with its cause
    #[mcp(expose, idempotent, review, timeout = "1h", output = DeployReport)]
    Deploy(DeployArgs),
    /// Judge what was last deployed, then run the checks; a failure comes with its cause
    #[mcp(expose, idempotent, review, timeout = "1h", output = VerifyReport)]
    Verify(VerifyArgs),
    /// Build the images whose source has changed, without deploying them
    #[mcp(expose, idempotent, timeout = "1h", output = BuildReport)]
    Build(BuildArgs),
    /// Show what `deploy` would change
    #[mcp(expose, read_only, in_process, output = DiffReport)]
    Diff(DiffArgs),
    /// List objects of a kind, or show one as YAML
    #[mcp(expose, read_only, in_process, output = GetReport)]
    Get(GetArgs),
    /// List events, newest first
    #[mcp(expose, read_only, in_process, output = EventsReport)]
    Events(EventsArgs),
    /// Show the last log lines of a workload's newest pod
    #[mcp(expose, read_only, in_process, output = LogsReport)]
    Logs(LogsArgs),
    /// Show who calls whom, and which calls fail or are blocked
    #[mcp(expose, read_only, in_process, output = GraphReport)]
    Graph(GraphArgs),
    /// Send one HTTP request to a Service or ingress host; gives the answer and the log lines that it caused
    #[mcp(expose, review, output = RequestReport)]
    Request(RequestArgs),
    /// Replace a workload's pods, or run a Job again, and wait
    #[mcp(expose, review, timeout = "1h", output = RestartReport)]
    Restart(RestartArgs),
    /// Delete what these deployers made
    #[mcp(
        gated,
        review,
        consequence = crate::consequence::UNDEPLOY,
        output = UndeployReport
    )]
    Undeploy(UndeployArgs),
    /// Clone or fast-forward `repositories`, leaving local changes alone
    #[mcp(expose, idempotent, review, output = UpdateReport)]
    Update,
    /// Edit mode: deploy and verify whenever files change, and keep `processes` running
    #[mcp(exclude)]
    Run(RunArgs),
    /// Keep one process running for as long as standard input stays open
    #[command(hide = true)]
    #[mcp(exclude)]
    EditModeProcessSupervisor(SupervisorArgs),
}

/// The inputs of `deploy`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct DeployArgs {
    /// Only these, and what they need
    pub deployers: Vec<String>,
    /// Then verify; the verdict is under `verify`
    #[arg(long)]
    pub verify: bool,
    /// Delete what has left the files
    #[arg(long)]
    pub prune: bool,
    /// Longest wait for each deployer, such as 30s
    #[arg(long)]
    pub timeout: Option<Wait>,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub variables: Variables,
    /// Also write the verdict to this file, as JUnit XML
    #[arg(long, value_name = "FILE", requires = "verify")]
    #[mcp(exclude)]
    pub junit: Option<PathBuf>,
    /// First create or start the cluster, as `up` does
    #[arg(long)]
    #[mcp(exclude)]
    pub up: bool,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub yes: Yes,
}

/// The inputs of `verify`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct VerifyArgs {
    /// Only these checks, and what they need
    pub checks: Vec<String>,
    /// Deploy and judge on a throwaway cluster with empty volumes
    #[arg(long)]
    pub fresh: bool,
    /// Likewise, on a copy of this checkpoint
    #[arg(long, value_name = "CHECKPOINT", conflicts_with = "fresh")]
    #[mcp(description = "As fresh, but on a copy of this checkpoint")]
    pub from: Option<String>,
    /// Run this commit's checks instead
    #[arg(long, value_name = "REF")]
    pub checks_from: Option<String>,
    /// Longest wait for each rollout and check, such as 30s
    #[arg(long)]
    pub timeout: Option<Wait>,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub variables: Variables,
    /// Also write the verdict to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    #[mcp(exclude)]
    pub junit: Option<PathBuf>,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub yes: Yes,
}

/// The inputs of `build`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct BuildArgs {
    /// Only these, and the builds that they start from
    pub builds: Vec<String>,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub variables: Variables,
}

/// The inputs of `diff`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct DiffArgs {
    /// Only these, and what they need
    pub deployers: Vec<String>,
    /// Changes to pass over
    #[arg(long, default_value_t = 0)]
    pub skip: u32,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub variables: Variables,
}

/// The inputs of `undeploy`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct UndeployArgs {
    /// Their names
    #[arg(required = true)]
    pub deployers: Vec<String>,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub yes: Yes,
}

/// Where a read looks.
#[derive(Clone, Debug, Args, Mcp)]
pub struct Scope {
    /// Default: the project's namespaces
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
}

/// The inputs of `get`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct GetArgs {
    /// Such as pods, deploy, widgets.example.com, pods,svc or all
    pub kind: String,
    /// Show this one in full
    pub name: Option<String>,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub scope: Scope,
    /// Label selector, such as app=web
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// With a name: only this JSON pointer, such as /status
    #[arg(long)]
    pub field: Option<String>,
    /// Most rows, up to 500
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=500))]
    pub limit: u16,
    /// The cursor of the page before
    #[arg(long)]
    pub cursor: Option<String>,
}

/// The inputs of `graph`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct GraphArgs {
    /// `mermaid` gives a chart for a pull request
    #[arg(long, value_enum, default_value_t)]
    pub format: GraphFormat,
}

/// How `graph` draws.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum GraphFormat {
    #[default]
    Tree,
    Mermaid,
}

/// The inputs of `events`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct EventsArgs {
    #[allow(missing_docs)]
    #[command(flatten)]
    pub scope: Scope,
    /// Only about this name, or the pods named after it
    #[arg(long)]
    pub object: Option<String>,
    /// Only warnings
    #[arg(long)]
    pub warnings: bool,
    /// Most events, up to 200
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=200))]
    pub limit: u16,
    /// Newest events to pass over
    #[arg(long, default_value_t = 0)]
    pub skip: u16,
}

/// The inputs of `logs`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct LogsArgs {
    /// A workload's or pod's name, or KIND/NAME
    pub workload: String,
    /// Default: the project's namespaces
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Default: one that is failing, else the first
    #[arg(short, long)]
    pub container: Option<String>,
    /// Keep printing new lines
    #[arg(short, long, conflicts_with_all = ["previous", "skip"])]
    #[mcp(exclude)]
    pub follow: bool,
    /// The run before the last restart
    #[arg(short, long)]
    pub previous: bool,
    /// Most lines, up to 2000
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=2000))]
    pub tail: u16,
    /// Newest lines to pass over
    #[arg(long, default_value_t = 0)]
    pub skip: u32,
}

/// The inputs of `request`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct RequestArgs {
    /// A Service's name, or an ingress host
    pub target: String,
    /// The path and query
    #[arg(default_value = "/")]
    #[mcp(unlogged_after = "?")]
    pub path: String,
    /// Default: GET, or POST with a body
    #[arg(short = 'X', long)]
    pub method: Option<String>,
    /// Each as "Name: value"
    #[arg(short = 'H', long)]
    #[mcp(unlogged)]
    pub header: Vec<String>,
    /// The request's body
    #[arg(short = 'd', long)]
    #[mcp(unlogged)]
    pub body: Option<String>,
    /// A body to send as JSON
    #[arg(long, conflicts_with = "body", value_name = "OBJECT")]
    #[mcp(unlogged)]
    pub json: Option<Json<Map<String, Value>>>,
    /// Fail unless the answer has these values, by JSONPath: {"$.state": "paid"}
    #[arg(long, value_name = "OBJECT")]
    #[mcp(unlogged)]
    pub expect: Option<Json<Map<String, Value>>>,
    /// The Service's port; default: 80, else its first
    #[arg(long)]
    pub port: Option<u16>,
    /// Default: the project's namespaces
    #[arg(short, long)]
    pub namespace: Option<String>,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub yes: Yes,
}

/// The inputs of `restart`.
#[derive(Clone, Debug, Args, Mcp)]
pub struct RestartArgs {
    /// Its name, or KIND/NAME
    pub workload: String,
    /// Default: the project's namespaces
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Longest wait, such as 30s
    #[arg(long)]
    pub timeout: Option<Wait>,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub yes: Yes,
}

/// The inputs of `run`.
#[derive(Clone, Debug, Args)]
pub struct RunArgs {
    /// Also redeploy when this file or folder changes, such as the sources that a hook builds
    #[arg(long, value_name = "PATH")]
    pub watch: Vec<PathBuf>,
    #[allow(missing_docs)]
    #[command(flatten)]
    pub yes: Yes,
}

/// The inputs of `edit-mode-process-supervisor`.
#[derive(Clone, Debug, Args)]
pub struct SupervisorArgs {
    /// What its lines of output begin with
    pub name: String,
    /// A shell command
    pub command: String,
}

/// A time to wait, written as in `xianyun.yaml`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait(pub Duration);

impl FromStr for Wait {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Timeout::try_from(text.to_owned()).map(|Timeout(time)| Self(time))
    }
}
