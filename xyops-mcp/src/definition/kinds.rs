//! The triggers, limits, actions, fields and workflow nodes of xyOps 1.0.88.
//!
//! They follow its manual and what its scheduler, job runner, workflow engine and editor read. xyOps
//! itself checks few of them, and none inside a workflow node.

use super::shape::Shape::{
    Any, Choice, Collection, Day, Due, Environment, Integer, List, Number, OneOf, Params, Record, Switch,
    Text,
};
use super::shape::{
    Family, Field, LAST_TIME, Pattern, Shape, is_line, is_name, kind, optional, required, supplied,
};
use crate::{Object, text};

/// Bounds the depth to which xyOps recurses through a workflow.
const MAX_ITEMS: usize = 1000;
/// Bounds how many jobs one event can queue in a minute.
const MAX_TRIGGERS: usize = 100;
const BILLION: i64 = 1_000_000_000;

/// How a job can end.
pub const OUTCOMES: [&str; 7] = ["complete", "success", "error", "user", "warning", "critical", "abort"];
/// xyOps has these for alerts and for running scripts. They never fire on an event.
pub const IDLE_CONDITIONS: [&str; 3] = ["alert_new", "alert_cleared", "instant"];
pub const ALGORITHMS: [&str; 9] = [
    "random",
    "round_robin",
    "prefer_first",
    "prefer_last",
    "prefer_first_natural",
    "prefer_last_natural",
    "least_cpu",
    "least_mem",
    "fewest_jobs",
];

fn is_condition(text: &str) -> bool {
    text == "start" || OUTCOMES.contains(&text) || text.strip_prefix("tag:").is_some_and(|id| is_name(id, ""))
}

const fn pattern(expected: &'static str, accepts: fn(&str) -> bool) -> Pattern {
    Pattern { expected, accepts }
}

const PROSE: Shape = Text(&pattern("a string", |_| true));
const LINE: Shape = Text(&pattern("a string of up to 4096 bytes", is_line));
const FILLED: Shape =
    Text(&pattern("a string of 1 to 4096 bytes", |it| is_line(it) && !it.trim().is_empty()));
const LABEL: Shape = Text(&pattern("a string without < and >", |it| is_line(it) && !it.contains(['<', '>'])));
const ID: Shape = Text(&pattern("an ID made of letters, digits and _", |it| is_name(it, "")));
const ID_OR_NONE: Shape = Text(&pattern("an ID or \"\"", |it| it.is_empty() || is_name(it, "")));
const FIELD_ID: Shape = Text(&pattern("a name made of letters, digits, _, - and .", |it| is_name(it, "-.")));
const ICON: Shape = Text(&pattern("an icon's name or \"\"", |it| it.is_empty() || is_name(it, "-")));
const ALGO: Shape = Text(&pattern(
    "a way to pick a server: random, round_robin, prefer_first, prefer_last, prefer_first_natural, \
     prefer_last_natural, least_cpu, least_mem, fewest_jobs or monitor:ID",
    |it| is_name(it, ":"),
));
const ALGO_OR_NONE: Shape =
    Text(&pattern("a way to pick a server, or \"\"", |it| it.is_empty() || is_name(it, ":")));
const CONDITION: Shape =
    Text(&pattern("start, complete, success, error, user, warning, critical, abort or tag:ID", |it| {
        is_condition(it) || IDLE_CONDITIONS.contains(&it)
    }));
const WIRE_CONDITION: Shape = Text(&pattern(
    "complete, success, error, user, warning, critical, abort, tag:ID, continue or start",
    |it| is_condition(it) || matches!(it, "continue" | ""),
));
const REGEX: Shape = Text(&pattern(
    "a regular expression that does not repeat a repetition, as (a+)+ does, which can stall xyOps",
    |it| is_line(it) && !text::repeats_a_repetition(it),
));
const MAIL: Shape =
    Text(&pattern("Markdown, in which a `Buttons:` comment holds a JSON list of objects", |it| {
        let comments = it.split("<!--").skip(1).filter_map(|rest| rest.split_once("-->")?.0.split_once(':'));
        let mut buttons = comments.filter(|(name, _)| name.trim().eq_ignore_ascii_case("buttons"));
        buttons.all(|(_, list)| serde_json::from_str::<Vec<Object>>(list).is_ok())
    }));

const NAMES: Shape = List(&Text(&pattern("a string", is_line)), 0, MAX_ITEMS);
const SOME_NAMES: Shape = List(&Text(&pattern("a string", is_line)), 1, MAX_ITEMS);
const TIME: Shape = Integer(1, LAST_TIME);
const TIME_OR_NONE: Shape = Integer(0, LAST_TIME);
const COUNT: Shape = Integer(0, BILLION);
const SECONDS: Shape = Number(0, BILLION);
const SOME_SECONDS: Shape = Number(1, BILLION);
const BYTES: Shape = Number(1, BILLION * 1_000_000);
const POSITION: Shape = Number(-BILLION, BILLION);

const ENABLED: Field = required("enabled", Switch);
const TAGS: Field = optional("tags", NAMES).note("tag IDs");
const EXPRESSION: Field = optional("expression", PROSE).note("narrows the targets");
const EMAIL: Field = optional("email", PROSE).note("mail addresses, with commas between");
const HOOK_TEXT: Field = optional("text", PROSE).note("added to the web hook's message");

/// The parts of an event that a call can set.
pub static EVENT: &[Field] = &[
    optional("id", ID),
    optional("type", ID),
    optional("title", LABEL),
    optional("enabled", Switch),
    optional("category", ID),
    optional("plugin", ID),
    optional("targets", NAMES),
    optional("algo", ALGO),
    EXPRESSION,
    optional("params", Params),
    optional("fields", List(&OneOf(&FIELDS), 0, MAX_ITEMS)),
    optional("triggers", List(&OneOf(&TRIGGERS), 0, MAX_TRIGGERS)),
    optional("limits", List(&OneOf(&LIMITS), 0, MAX_ITEMS)),
    optional("actions", List(&OneOf(&ACTIONS), 0, MAX_ITEMS)),
    TAGS,
    optional("notes", PROSE),
    optional("icon", ICON),
    optional(
        "workflow",
        Record(&[
            required("nodes", List(&OneOf(&NODES), 0, MAX_ITEMS)),
            required("connections", List(&Record(CONNECTION), 0, MAX_ITEMS)),
            optional("start", ID_OR_NONE),
        ]),
    ),
];

const LAUNCH: &[Field] = &[optional("params", Params).note("laid over the event's"), TAGS];
const INPUT: &[Field] = &[optional("data", Collection).note("the job's input")];

pub static TRIGGERS: Family = Family {
    noun: "trigger",
    tag: "type",
    common: &[ENABLED, optional("id", ID).note("in a workflow, the ID of its trigger node")],
    kinds: &[
        kind("manual", "Lets run_event start the event.", &[]),
        kind(
            "schedule",
            "Runs in each minute that matches every list. An omitted list matches all; there is no cron text.",
            &[
                &[
                    optional("years", List(&Integer(1, 9999), 0, MAX_ITEMS)),
                    optional("months", List(&Integer(1, 12), 0, MAX_ITEMS)),
                    optional("days", List(&Day, 0, MAX_ITEMS)),
                    optional("weekdays", List(&Integer(0, 6), 0, MAX_ITEMS)).note("0 is Sunday"),
                    optional("hours", List(&Integer(0, 23), 0, MAX_ITEMS)),
                    optional("minutes", List(&Integer(0, 59), 0, MAX_ITEMS)),
                    optional("timezone", LINE).note("such as Europe/Paris"),
                ],
                LAUNCH,
                INPUT,
            ],
        ),
        kind(
            "interval",
            "Runs every `duration` seconds from `start` on.",
            &[&[required("start", TIME), required("duration", SOME_SECONDS).note("seconds")], LAUNCH, INPUT],
        ),
        kind("single", "Runs once, in the minute of `epoch`.", &[&[required("epoch", TIME)], LAUNCH, INPUT]),
        kind("startup", "Runs when xyOps starts.", &[LAUNCH, INPUT]),
        kind(
            "magic",
            "Lets anyone who has a link start the event.",
            &[&[
                optional("key", LINE).note("the secret in the link"),
                optional("token", LINE).note("what xyOps stores in place of the key"),
                optional("body", PROSE).note("Markdown for the link's page"),
            ]],
        )
        .any_of(&["key", "token"]),
        kind(
            "keyboard",
            "Runs on a shortcut in the web interface.",
            &[&[required("keys", SOME_NAMES).note("such as Shift+KeyA"), optional("watch", Switch)], LAUNCH],
        ),
        kind("catchup", "Makes up for scheduled runs that were missed.", &[]),
        kind("nth", "Keeps only every nth scheduled run.", &[&[required("every", Integer(2, BILLION))]]),
        kind(
            "range",
            "Keeps scheduled runs between two times.",
            &[&[optional("start", TIME_OR_NONE), optional("end", TIME_OR_NONE)]],
        )
        .any_of(&["start", "end"]),
        kind(
            "blackout",
            "Skips scheduled runs between two times.",
            &[&[required("start", TIME), required("end", TIME)]],
        ),
        kind("delay", "Delays scheduled runs.", &[&[required("duration", SOME_SECONDS).note("seconds")]]),
        kind(
            "precision",
            "Runs at these seconds of each scheduled minute.",
            &[&[required("seconds", List(&Integer(0, 59), 0, 60))]],
        ),
        kind(
            "quiet",
            "Hides scheduled jobs while they run, or keeps no record of those that succeed.",
            &[&[optional("invisible", Switch), optional("ephemeral", Switch)]],
        )
        .any_of(&["invisible", "ephemeral"]),
        kind(
            "plugin",
            "Lets a scheduler plugin decide on each scheduled run.",
            &[&[required("plugin_id", ID), optional("params", Params), optional("timezone", LINE)]],
        ),
    ],
};

const WHEN_EXCEEDED: &[Field] = &[
    TAGS,
    optional("users", NAMES).note("user names to mail"),
    EMAIL,
    optional("web_hook", ID_OR_NONE),
    HOOK_TEXT,
    optional("snapshot", Switch),
    optional("abort", Switch).note("without it the job goes on"),
];
const SUSTAINED: Field = required("duration", SECONDS).note("seconds over the limit before it applies");

pub static LIMITS: Family = Family {
    noun: "limit",
    tag: "type",
    common: &[ENABLED],
    kinds: &[
        kind("time", "Run time.", &[&[required("duration", SOME_SECONDS).note("seconds")], WHEN_EXCEEDED]),
        kind("log", "Size of the output.", &[&[required("amount", BYTES).note("bytes")], WHEN_EXCEEDED]),
        kind("mem", "Memory.", &[&[required("amount", BYTES).note("bytes"), SUSTAINED], WHEN_EXCEEDED]),
        kind(
            "cpu",
            "CPU use.",
            &[&[required("amount", Number(1, BILLION)).note("100 is one core"), SUSTAINED], WHEN_EXCEEDED],
        ),
        kind(
            "job",
            "Jobs at one time.",
            &[&[
                required("amount", Integer(1, BILLION)),
                optional("weight", Number(0, BILLION)).note("how many of a server's slots a job takes"),
            ]],
        ),
        kind("queue", "Jobs that may wait. It needs a `job` limit.", &[&[required("amount", COUNT)]]),
        kind(
            "retry",
            "Retries of a failed job.",
            &[&[required("amount", COUNT), optional("duration", SECONDS).note("seconds between tries")]],
        ),
        kind(
            "file",
            "Input files.",
            &[&[
                optional("amount", COUNT),
                optional("size", Number(0, BILLION * 1_000_000)).note("bytes in all"),
                optional("accept", LINE).note("such as .json,.csv"),
            ]],
        ),
        kind(
            "day",
            "Jobs a day that meet a condition.",
            &[&[
                required(
                    "condition",
                    Choice(&[
                        "start", "complete", "success", "error", "user", "warning", "critical", "abort",
                    ]),
                ),
                required("amount", COUNT),
            ]],
        ),
        kind("tag", "Tags on a job.", &[&[required("amount", COUNT)]]),
    ],
};

const USERS: Field = supplied("users", NAMES).note("user names to mail");
const BUCKET: &[Field] = &[
    required("bucket_id", ID),
    required("bucket_sync", Choice(&["data", "files", "data_and_files"])),
    optional("bucket_glob", LINE),
];
const JOB_SOURCE: Shape =
    Choice(&["scheduler", "plugin", "user", "key", "action", "alert", "workflow", "magic", "startup"]);

pub static ACTIONS: Family = Family {
    noun: "action",
    tag: "type",
    common: &[ENABLED, required("condition", CONDITION), optional("hidden", Switch)],
    kinds: &[
        kind("email", "Sends mail.", &[&[USERS, EMAIL, optional("body", MAIL)]]).any_of(&["users", "email"]),
        kind("web_hook", "Calls a saved web hook.", &[&[required("web_hook", ID), HOOK_TEXT]]),
        kind(
            "run_event",
            "Starts another event.",
            &[&[
                required("event_id", ID),
                optional("params", Params).note("values for its fields"),
                optional("start_delay", SECONDS).note("seconds"),
                optional("target_server", Switch).note("for alerts only"),
                optional("clear_alert", Switch).note("for alerts only"),
            ]],
        ),
        kind("channel", "Notifies a channel.", &[&[required("channel_id", ID)]]),
        kind("snapshot", "Takes a snapshot of the job's server.", &[]),
        kind(
            "ticket",
            "Creates a ticket.",
            &[&[
                required("ticket_type", FILLED).note("such as issue"),
                required("ticket_assignees", NAMES).note("user names"),
                supplied("ticket_tags", NAMES).note("tag IDs"),
                optional("ticket_due", Due),
            ]],
        ),
        kind(
            "plugin",
            "Runs an action plugin.",
            &[&[required("plugin_id", ID), optional("params", Environment)]],
        ),
        kind(
            "suspend",
            "Pauses the job until a person resumes it.",
            &[&[
                USERS,
                EMAIL,
                optional("web_hook", ID_OR_NONE),
                HOOK_TEXT,
                optional("sources", List(&JOB_SOURCE, 0, MAX_ITEMS)).note("only jobs started by these"),
            ]],
        ),
        kind("store", "Saves the job's data or files in a bucket. A person has to confirm this.", &[BUCKET]),
        kind("fetch", "Adds a bucket's data or files to the job's input.", &[BUCKET]),
        kind("tag", "Tags the job.", &[&[required("tags", SOME_NAMES).note("tag IDs")]]),
        kind("label", "Labels the job.", &[&[required("label", LABEL)]]).any_of(&["label"]),
        kind("disable", "Disables the job's event.", &[]),
        kind("delete", "Deletes the job's event. A person has to confirm this.", &[]),
    ],
};

/// In a node, the connection gives the condition.
static NODE_ACTIONS: Family = Family {
    common: &[ENABLED, optional("condition", WIRE_CONDITION), optional("hidden", Switch)],
    ..ACTIONS
};

const TYPED: &[Field] = &[optional("regex", REGEX)];
const MULTIPLE: Field = optional("multiple", Switch);
static TOOL: &[Field] = &[
    required("id", FIELD_ID),
    required("title", LABEL),
    optional("description", LABEL),
    optional("fields", List(&OneOf(&FIELDS), 0, MAX_ITEMS)),
];

pub static FIELDS: Family = Family {
    noun: "field",
    tag: "type",
    common: &[
        required("id", FIELD_ID),
        optional("title", LABEL),
        optional("caption", PROSE),
        optional("value", Any).note("the default"),
        optional("required", Switch),
        optional("locked", Switch).note("only an administrator can set it"),
    ],
    kinds: &[
        kind(
            "text",
            "One line of text.",
            &[
                TYPED,
                &[
                    optional("variant", LINE).note("such as number, date, email, password or url"),
                    optional("range", LINE).note("for a number: MIN - MAX / STEP"),
                ],
            ],
        ),
        kind("textarea", "Several lines of text.", &[TYPED]),
        kind("code", "Source code.", &[TYPED]),
        kind("json", "A JSON object.", &[]),
        kind("checkbox", "True or false.", &[]),
        kind("select", "A menu, whose `value` lists the choices with commas between.", &[&[MULTIPLE]]),
        kind(
            "bucket",
            "A menu filled from a bucket.",
            &[&[required("bucket_id", ID), optional("bucket_path", LINE), MULTIPLE]],
        ),
        kind(
            "system",
            "A menu of xyOps's records.",
            &[&[required("list_id", ID).note("such as events"), MULTIPLE]],
        ),
        kind("hidden", "A fixed value.", &[]),
        kind("group", "A heading over the fields that follow.", &[]),
        kind(
            "toolset",
            "A menu of tools, each with fields of its own.",
            &[&[required(
                "data",
                Record(&[required("tools", List(&Record(TOOL), 1, MAX_ITEMS)), optional("default", LINE)]),
            )]],
        ),
    ],
};

const REPLAY: Field = optional("replay", ID_OR_NONE).note("a finished job whose result is used instead");
const NODE_LABEL: Field = optional("label", LABEL);
const NODE_ICON: Field = optional("icon", ICON);

pub static NODES: Family = Family {
    noun: "node",
    tag: "type",
    common: &[
        required("id", ID),
        required("x", POSITION).note("pixels in the editor"),
        required("y", POSITION).note("pixels in the editor"),
        optional("compact", Switch),
    ],
    kinds: &[
        kind(
            "trigger",
            "Where a run starts. Its `id` is that of one of the event's triggers.",
            &[&[optional("data", Record(&[]))]],
        ),
        kind(
            "event",
            "Runs a saved event.",
            &[&[required(
                "data",
                Record(&[
                    required("event", ID),
                    optional("params", Params),
                    optional("targets", NAMES),
                    optional("algo", ALGO_OR_NONE),
                    EXPRESSION,
                    TAGS,
                    REPLAY,
                    NODE_LABEL,
                    NODE_ICON,
                ]),
            )]],
        ),
        kind(
            "job",
            "Runs a plugin. Its limits and actions are nodes that it connects to.",
            &[&[required(
                "data",
                Record(&[
                    required("plugin", ID),
                    required("category", ID),
                    required("targets", SOME_NAMES).note("IDs of groups or servers"),
                    required("algo", ALGO),
                    optional("params", Params),
                    EXPRESSION,
                    TAGS,
                    REPLAY,
                    NODE_LABEL,
                    NODE_ICON,
                    optional("notes", PROSE),
                ]),
            )]],
        ),
        kind("controller", "Steers the flow.", &[&[required("data", OneOf(&CONTROLLERS))]]),
        kind(
            "action",
            "An action, whose condition is on the connection that leads to it.",
            &[&[required("data", OneOf(&NODE_ACTIONS))]],
        ),
        kind(
            "limit",
            "A limit on the event or job node that connects to it.",
            &[&[required("data", OneOf(&LIMITS))]],
        ),
        kind(
            "note",
            "Text in the editor.",
            &[&[required(
                "data",
                Record(&[
                    optional("body", PROSE).note("Markdown"),
                    optional("color", LINE),
                    optional("wide", Switch),
                    optional("show", Switch).note("also while a job runs"),
                ]),
            )]],
        ),
    ],
};

const CONTINUE: Field = optional("continue", Number(0, 100))
    .note("the percentage of jobs that must succeed for `continue` connections to fire");

pub static CONTROLLERS: Family = Family {
    noun: "controller",
    tag: "controller",
    common: &[NODE_LABEL, NODE_ICON],
    kinds: &[
        kind(
            "decision",
            "Goes on only if an expression is true.",
            &[&[
                required("decision", FILLED).note("such as data.count > 0"),
                optional("abort", Switch).note("ends the workflow if it is false"),
            ]],
        ),
        kind("wait", "Pauses.", &[&[required("wait", SECONDS).note("seconds")]]),
        kind("join", "Waits for all its inputs, then goes on to one node.", &[]),
        // xyOps goes round its loop even after the workflow has reached its limit of jobs.
        kind(
            "repeat",
            "Runs one node several times.",
            &[&[required("repeat", Integer(0, 10_000)), CONTINUE]],
        ),
        kind(
            "multiplex",
            "Runs one node on each of its servers.",
            &[&[optional("stagger", SECONDS).note("seconds between starts"), CONTINUE]],
        ),
        kind(
            "split",
            "Runs one node for each item of a list.",
            &[&[
                required("split", FILLED).note("such as data.rows or files"),
                optional("filter", LINE).note("such as item.size > 0"),
                optional("chunk", COUNT).note("items for each job"),
                CONTINUE,
            ]],
        ),
    ],
};

pub static CONNECTION: &[Field] = &[
    required("id", ID),
    required("source", ID).note("a node's ID"),
    required("dest", ID).note("a node's ID"),
    optional("condition", WIRE_CONDITION).note("needed from an event or job node, except to a limit"),
];
