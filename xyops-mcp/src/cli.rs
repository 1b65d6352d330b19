//! The commands. Their doc comments are both the help and the tool descriptions.

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use serde::Serialize;
use xianyun_mcp::{Json, Mcp};

use crate::Object;
use crate::definition::Part;
use crate::input::{EventChanges, EventType, Id, JobInput, NewEvent, NewTicket, TicketChanges};
use crate::report;

/// Work with xyOps events, jobs, tickets and servers, at a terminal or over MCP
#[derive(Parser, Mcp)]
#[command(
    name = "xyops-mcp",
    version,
    after_help = "Set XYOPS_BASE_URL and XYOPS_API_KEY, or base_url and api_key in ~/.config/xyops/cli.json."
)]
#[mcp(root, handlers)]
pub struct Cli {
    /// Print lists as JSON instead of a table
    #[arg(long, global = true)]
    #[mcp(exclude)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand, Mcp)]
#[mcp(rename_all = "snake_case", handlers = Commands)]
pub enum Command {
    /// List events and workflows, as summaries
    #[mcp(expose, read_only, open_world, in_process, output = report::Page<report::EventSummary>)]
    ListEvents(EventFilter),

    /// Show an event's definition and its revision
    #[mcp(expose, read_only, open_world, in_process, output = report::EventDetail)]
    GetEvent {
        /// The event's ID
        id: Id,
        /// Show only these fields, with id and revision
        #[arg(long, value_delimiter = ',', num_args = 0..=1)]
        fields: Option<Vec<String>>,
    },

    /// List the categories, server groups and plugins that an event can use, and describe its parts
    #[mcp(expose, read_only, open_world, in_process, output = report::EventOptions)]
    GetEventOptions {
        /// Also show the parameters of this plugin
        #[arg(long)]
        plugin_id: Option<Id>,
        /// Also show the kinds of these parts of an event, and the fields of each kind
        #[arg(long, value_delimiter = ',')]
        describe: Vec<Part>,
        #[command(flatten)]
        page: Paging,
    },

    /// Create an event or a workflow
    ///
    /// An event needs plugin, targets and algo; a workflow needs type "workflow" and workflow. It can
    /// be run on demand only if triggers holds {"type":"manual","enabled":true}. get_event_options
    /// describes every kind of trigger, limit, action and node. A definition with code, or whose runs delete or
    /// overwrite, needs confirmation.
    #[mcp(
        expose,
        destructive,
        open_world,
        review,
        in_process,
        consequence = "Creates this xyOps event.",
        output = report::EventDetail
    )]
    CreateEvent {
        /// The definition, a JSON object
        event: Json<NewEvent>,
        #[command(flatten)]
        consent: Consent,
    },

    /// Change an event, unless it has changed since you read it
    ///
    /// Omitted fields stay as they are. A given list or object replaces the saved one. get_event_options
    /// describes every kind of trigger, limit, action and node. A change that overwrites a saved value, brings code
    /// or can lead to a deletion needs confirmation.
    #[mcp(
        expose,
        destructive,
        open_world,
        review,
        in_process,
        consequence = "Changes this xyOps event.",
        output = report::EventDetail
    )]
    UpdateEvent {
        /// The event's ID
        id: Id,
        /// The revision that you last read
        #[arg(long, value_parser = value_parser!(u32).range(1..))]
        revision: u32,
        /// The fields to change, a JSON object
        changes: Json<EventChanges>,
        #[command(flatten)]
        consent: Consent,
    },

    /// Delete an event, keeping the history of its jobs
    #[mcp(
        gated,
        open_world,
        review,
        in_process,
        consequence = "Deletes this xyOps event and its schedule. This cannot be undone.",
        output = report::DeletedEvent
    )]
    DeleteEvent(Deletion),

    /// Start a job from an event, without waiting for it
    ///
    /// The event must be enabled and have a manual trigger. Each call starts another job. A run that
    /// can delete or overwrite something, or that brings code, needs confirmation.
    #[mcp(
        expose,
        destructive,
        open_world,
        review,
        in_process,
        consequence = "Starts a job from this xyOps event.",
        output = report::Launch
    )]
    RunEvent {
        /// The event's ID
        id: Id,
        /// Parameters to lay over the saved ones, a JSON object
        #[arg(long)]
        params: Option<Json<Object>>,
        /// The job's input, as {"data":{...}}
        #[arg(long)]
        input: Option<Json<JobInput>>,
        #[command(flatten)]
        consent: Consent,
    },

    /// Show a job's state, result and output
    ///
    /// It has ended once final is true. Then code is 0 for success, and otherwise description says why. Long
    /// output comes in pages: pass output_page.next_offset as output_offset.
    #[mcp(expose, read_only, open_world, in_process, output = report::JobDetail)]
    GetJob {
        /// The job's ID
        id: Id,
        /// Show only these fields, with id, state and final
        #[arg(long, value_delimiter = ',', num_args = 0..=1)]
        fields: Option<Vec<String>>,
        #[command(flatten)]
        output: OutputPaging,
    },

    /// Search finished jobs
    ///
    /// Query fields: code, date, source, tags, event, category, plugin, server, groups, workflow,
    /// tickets. Example: "event:backup tags:_error date:>=today".
    #[mcp(expose, read_only, open_world, in_process, output = report::Page<report::Job>)]
    SearchJobs {
        #[command(flatten)]
        search: Search,
        /// The order; _id is the order of creation
        #[arg(long, default_value = "_id")]
        sort_by: JobOrder,
    },

    /// Create a ticket
    ///
    /// Unless it is a draft, xyOps may mail its assignees.
    #[mcp(expose, destructive, open_world, in_process, output = report::SavedTicket)]
    CreateTicket {
        /// The ticket, a JSON object with at least a subject
        ticket: Json<NewTicket>,
    },

    /// Change a ticket
    ///
    /// Omitted fields stay as they are. A given list replaces the saved one. A change that overwrites a saved
    /// value, other than the status, needs confirmation.
    #[mcp(
        expose,
        destructive,
        open_world,
        review,
        in_process,
        consequence = "Changes this xyOps ticket.",
        output = report::SavedTicket
    )]
    UpdateTicket {
        /// The ticket's ID, not its number
        id: Id,
        /// The fields to change, a JSON object
        changes: Json<TicketChanges>,
        #[command(flatten)]
        consent: Consent,
    },

    /// Delete a ticket and its comments
    #[mcp(
        gated,
        open_world,
        review,
        in_process,
        consequence = "Deletes this xyOps ticket and its comments. This cannot be undone.",
        output = report::Deleted
    )]
    DeleteTicket(Deletion),

    /// Add a comment to a ticket
    #[mcp(expose, destructive, open_world, in_process, output = report::Commented)]
    CommentTicket {
        /// The ticket's ID, not its number
        id: Id,
        /// The comment, in Markdown
        body: String,
    },

    /// Search active and cleared alerts
    ///
    /// Query fields: active, alert, groups, server, start, end, jobs, tickets. Example: "active:true".
    #[mcp(expose, read_only, open_world, in_process, output = report::Page<report::Alert>)]
    SearchAlerts {
        #[command(flatten)]
        search: Search,
        /// The order; _id is the order of creation
        #[arg(long, default_value = "_id")]
        sort_by: CreationOrder,
    },

    /// Search snapshots of servers and groups
    ///
    /// Query fields: type, source, server, groups, date, alerts, jobs. Example: "source:alert". A row
    /// can be 12 KB, and far more when verbose, so ask for few.
    #[mcp(expose, read_only, open_world, in_process, output = report::Page<report::Snapshot>)]
    SearchSnapshots {
        #[command(flatten)]
        search: Search,
        /// The order; _id is the order of creation
        #[arg(long, default_value = "_id")]
        sort_by: CreationOrder,
        /// Include processes, connections and a group's servers
        #[arg(long)]
        verbose: bool,
    },

    /// Store the latest monitoring sample of one server or one group
    #[mcp(expose, destructive, open_world, in_process, output = report::TakenSnapshot)]
    TakeSnapshot(SnapshotTarget),

    /// List the connected worker servers
    #[mcp(expose, read_only, open_world, in_process, output = report::Page<report::Server>)]
    ListServers(ServerFilter),
}

#[derive(Args, Mcp, Clone, Copy)]
pub struct Paging {
    /// Rows to skip
    #[arg(long, default_value_t = 0)]
    pub offset: u32,
    /// Most rows to return, up to 100
    #[arg(long, default_value_t = 25, value_parser = value_parser!(u32).range(1..=100))]
    pub limit: u32,
}

#[derive(Args, Mcp, Clone, Copy)]
pub struct OutputPaging {
    /// The byte of a finished job's output to start at; a negative one counts from the end
    #[arg(long, allow_negative_numbers = true)]
    pub output_offset: Option<i64>,
    /// Most bytes of output in a page; 65536 when left out
    #[arg(long, value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub output_limit: Option<u32>,
}

#[derive(Args, Mcp)]
pub struct Search {
    /// Terms such as field:value or field:a|b, which must all match
    #[arg(default_value = "*")]
    pub query: String,
    /// -1 for descending, 1 for ascending
    #[arg(long, default_value_t = -1, allow_negative_numbers = true, value_parser = value_parser!(i8).range(-1..=1))]
    pub sort_dir: i8,
    #[command(flatten)]
    pub page: Paging,
}

#[derive(Args, Mcp)]
pub struct EventFilter {
    /// Only titles that contain this, in any case
    #[arg(long)]
    pub title: Option<String>,
    /// Only this category ID
    #[arg(long)]
    pub category: Option<Id>,
    /// Only events, or only workflows
    #[arg(long = "type", id = "type")]
    pub kind: Option<EventType>,
    /// Only enabled ones, or only disabled ones
    #[arg(long)]
    pub enabled: Option<bool>,
    #[command(flatten)]
    pub page: Paging,
}

#[derive(Args, Mcp)]
pub struct ServerFilter {
    /// Only host names that contain this, in any case
    #[arg(long)]
    pub hostname: Option<String>,
    /// Only members of this group ID
    #[arg(long)]
    pub group: Option<Id>,
    /// Only enabled ones, or only disabled ones
    #[arg(long)]
    pub enabled: Option<bool>,
    #[command(flatten)]
    pub page: Paging,
}

#[derive(Args, Mcp)]
pub struct Deletion {
    /// The ID of what to delete
    pub id: Id,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args, Mcp)]
pub struct Consent {
    /// Do not ask before deleting, overwriting or running new code
    #[arg(long, short)]
    #[mcp(fixed = true)]
    pub yes: bool,
}

#[derive(Args, Mcp)]
#[group(required = true, multiple = false)]
pub struct SnapshotTarget {
    /// The server's ID
    #[arg(long)]
    pub server: Option<Id>,
    /// The group's ID
    #[arg(long)]
    pub group: Option<Id>,
}

#[derive(ValueEnum, Serialize, Clone, Copy)]
#[serde(rename_all = "lowercase")]
pub enum JobOrder {
    #[value(name = "_id")]
    #[serde(rename = "_id")]
    Id,
    Completed,
    Elapsed,
}

/// The only order for alerts and snapshots: xyOps 1.0.88 exits when asked for any other.
#[derive(ValueEnum, Serialize, Clone, Copy)]
pub enum CreationOrder {
    #[value(name = "_id")]
    #[serde(rename = "_id")]
    Id,
}
