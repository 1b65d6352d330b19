//! What can be wrong with a CLI's marks, and with a call's inputs.

use super::MAX_NAME;

/// Every mistake that keeps a CLI from being served.
#[derive(Debug, thiserror::Error)]
#[error("`{program}` cannot be served over MCP:{}", .problems.iter().map(|problem| format!("\n  - {problem}")).collect::<String>())]
pub(crate) struct Invalid {
    program: String,
    problems: Vec<Problem>,
}

impl Invalid {
    pub(crate) fn unless_empty(program: &str, problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self { program: program.to_owned(), problems }) }
    }
}

/// A mistake that the derive could not see. A `label` is a command as a person types it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Problem {
    #[error(
        "`{0}` has no subcommands, so the struct itself needs #[mcp(expose)], #[mcp(gated)] or #[mcp(exclude)]"
    )]
    UnclassifiedRoot(&'static str),
    #[error(
        "it has a subcommand named `{0}`, which is the server's own; move the server with #[mcp(command = \"...\")] on the root type"
    )]
    ServerCommandTaken(&'static str),
    #[error("`{0}` has #[mcp(command = ...)], but is not the root type")]
    CommandBelowRoot(&'static str),
    #[error(
        "the struct `{inner}` has a class, but is part of `{outer}`; only a variant or the root takes one"
    )]
    ClassBelowRoot { inner: &'static str, outer: &'static str },
    #[error("`{label}` requires a subcommand and classifies none; mark it #[mcp(exclude)]")]
    NoClassifiedSubcommand { label: String },
    #[error(
        "`{label}` requires a subcommand, so it is no tool; put `also`, `stdin` and `produces` on its subcommands"
    )]
    ToolOptionOnGroup { label: String },
    #[error(
        "clap has no subcommand for the variant `{variant}` under `{label}`; name it with #[command(name = \"...\")]"
    )]
    NoSubcommand { variant: &'static str, label: String },
    #[error("clap has no argument for the field `{id}` of `{label}`")]
    NoArgument { id: String, label: String },
    #[error("the marks of `{label}` name `{id}`, which is not one of its arguments{hint}")]
    UnknownId { id: &'static str, label: String, hint: String },
    #[error("`{first}` and `{second}` are both the tool `{tool}`; rename one with #[mcp(name = \"...\")]")]
    SameToolName { tool: String, first: String, second: String },
    #[error(
        "`{label}` would be the tool `{tool}`, but a tool name is at most {MAX_NAME} ASCII letters, digits, `_` and `-`; \
         give it #[mcp(name = \"...\")]"
    )]
    BadToolName { tool: String, label: String },
    #[error(
        "clients refuse the input name `{id}` of `{label}`; give it an `id` of at most {MAX_NAME} ASCII letters, digits, `_`, `-` and `.`"
    )]
    BadInputName { id: String, label: String },
    #[error(
        "the tool `{tool}` gets the input `{id}` from both `{first}` and `{second}`; give one another `id`, or exclude it"
    )]
    SameInputName { tool: String, id: String, first: String, second: String },
    #[error(
        "the tool `{tool}` needs the input name `{id}` for {purpose}; give that argument another `id`, or add `without({id})`"
    )]
    ReservedInputName { tool: String, id: &'static str, purpose: &'static str },
    #[error("a fixed value of `{label}` is wrong: {source}")]
    BadFixedValue { label: String, source: BadInput },
    #[error(
        "the tool `{tool}` can never run: `{label}` requires `{id}`, which is hidden or excluded; give it a default or #[mcp(fixed = ...)]"
    )]
    RequiredLeftOut { tool: String, label: String, id: String },
    #[error("the tool `{tool}` can never run: it requires one of {ids}, and each is hidden or excluded")]
    RequiredGroupLeftOut { tool: String, ids: String },
    #[error(
        "the tool `{tool}` can never run: its fixed arguments need `{id}`, which is hidden or excluded; fix that one too"
    )]
    FixedNeedsLeftOut { tool: String, id: String },
    #[error("the tool `{tool}` can never run with the arguments that `fixed` or `set` gives it: {source}")]
    FixedRefused { tool: String, source: BadInput },
    #[error("the setting `set` names `{id}`, which is not an argument of any tool{hint}")]
    UnknownPin { id: String, hint: String },
    #[error("the setting `set` gives the tool `{tool}` a wrong value: {source}")]
    BadPin { tool: String, source: BadInput },
    #[error(
        "the setting `set` names `{id}`, but the tool `{tool}` fixes it or is offered only without it; \
         drop `{id}` from `set`, or add the tool to `hide_tools`"
    )]
    PinAgainstMarks { tool: String, id: String },
    #[error(
        "`review` is set on {0}, but no reviewer was given; call `Builder::run`, `Builder::handlers` or `Builder::reviewer`"
    )]
    NoReviewer(String),
    #[error(
        "`in_process` is set on {0}, but no handler was given; call `Builder::run`, `Builder::handlers` or `Builder::handler`"
    )]
    NoHandler(String),
}

/// Why a call's inputs make no command line. A message never repeats a value that may be a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum BadInput {
    #[error("`{path}` takes {expected}, but was given {given}")]
    WrongType { path: String, expected: String, given: &'static str },
    #[error("`{path}` is out of range: it takes {expected}")]
    OutOfRange { path: String, expected: String },
    #[error("`{path}` is required; it takes {expected}")]
    Missing { path: String, expected: String },
    #[error("unknown input `{path}`{hint}; the inputs are {known}")]
    Unknown { path: String, hint: String, known: String },
    #[error("unknown input `{path}`; there are no inputs")]
    NoInputs { path: String },
    #[error("`{id}` holds a NUL character, which no command line can carry")]
    Nul { id: String },
    #[error("the default or the variable of `{id}` is not UTF-8, so it cannot be shown; give `{id}` a value")]
    NotText { id: String },
    #[error("`{id}` would be split at {delimiter:?}; send the parts as separate items")]
    Delimiter { id: String, delimiter: char },
    #[error("the values are longer than a command line can carry. Send shorter values.")]
    TooLong,
    #[error(
        "a value starts with `{0}`, so the command might read further arguments from the file that it names. \
         For a path, put `./` before it"
    )]
    ArgumentFile(char),
    #[error(
        "{what} would not reach the command as sent. That happens when an earlier positional input is left out, \
         another input or a default overrides it, or a value looks like a flag or subcommand where the CLI cannot escape it"
    )]
    Undeliverable { what: String },
    #[error("these inputs would also change `{id}`, which this tool may not set")]
    ChangesLeftOut { id: String },
    #[error("a value would be read as another subcommand; send a different one")]
    OtherCommand,
    #[error("the command needs at least one input")]
    NeedsAnInput,
    #[error("invalid value for '{id}'")]
    InvalidSecret { id: String },
    #[error("the secret inputs hold more than {0} separate values or lines")]
    TooManySecrets(usize),
    /// In clap's own words.
    #[error("{0}")]
    Rejected(String),
}
