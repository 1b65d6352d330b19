//! The library's entry points.

use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::{env, fmt, process};

use clap::error::ErrorKind;
use clap::{Command, Parser};
use serde_json::Value;

use crate::app::{App, Callback, IntegerSetting};
use crate::catalog::{Catalog, Definition};
use crate::{BoxError, Context, Mcp, Review, commands, server};

/// Parses the command line as [`Parser::parse`] does, unless its first argument is `mcp`.
///
/// Then it runs that `mcp` command, such as the server, and exits the process. An ordinary command
/// starts no async runtime, and the call also works from inside `#[tokio::main]`.
///
/// Call it before the program does anything else: each tool call runs the executable again.
pub fn parse_or_serve<C: Parser + Mcp>() -> C {
    Builder::new().parse_or_serve()
}

/// Checks, in a test, what the derive cannot see and the server would refuse to start with.
///
/// # Panics
///
/// If two commands have one tool name, a name is one that clients refuse, an input's name is used
/// at two levels, or a required argument is hidden or excluded. The message names the culprits.
#[track_caller]
pub fn assert_valid<C: Parser + Mcp>() {
    if let Err(problems) = Catalog::new(Definition::of::<C>(), C::command()) {
        panic!("{problems}");
    }
}

/// [`parse_or_serve`] with options. The [crate's manual](crate#reviews) has examples.
#[must_use = "a builder does nothing until `parse_or_serve` is called"]
pub struct Builder<C> {
    app: App,
    cli: PhantomData<fn() -> C>,
}

impl<C: Parser + Mcp> Builder<C> {
    /// A builder with nothing set.
    pub fn new() -> Self {
        Self { app: App::new(Definition::of::<C>()), cli: PhantomData }
    }

    /// Names the server, its variables (`NAME_MCP_*`), its settings files and its state folder.
    ///
    /// The default is the name of the clap command.
    pub fn app_name(mut self, name: impl Into<String>) -> Self {
        self.app.name = name.into();
        self
    }

    /// Tells agents, in a few lines, how the tools are meant to be used together.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.app.instructions = Some(instructions.into());
        self
    }

    /// Makes the executable serve on stdio when it is given no arguments, as `mcp start` does.
    pub fn serve_without_arguments(mut self) -> Self {
        self.app.bare_serves = true;
        self
    }

    /// Changes the default of a setting. Files, variables and flags still override it.
    pub fn default_setting(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.app.defaults.push((key.into(), value.into()));
        self
    }

    /// Adds a setting, with its key, variable and flag, for [`Context::integer_setting`] to read.
    pub fn integer_setting(
        mut self,
        key: &'static str,
        default: i64,
        range: RangeInclusive<i64>,
        help: &'static str,
    ) -> Self {
        self.app.integer_settings.push(IntegerSetting { key, default, range, help });
        self
    }

    /// On HTTP, takes each request's bearer token as that caller's credential for an upstream service.
    ///
    /// The server checks no token itself: handlers get it from [`Context::credential`], and the
    /// upstream service judges it. So every tool must be `in_process`, and `--no-auth` is refused.
    pub fn pass_bearer_through(mut self) -> Self {
        self.app.pass_bearer_through = true;
        self
    }

    /// Keeps a variable out of child processes, and its value out of results, questions and the audit log.
    pub fn hide_env(mut self, variable: impl Into<String>) -> Self {
        self.app.hidden_variables.push(variable.into());
        self
    }

    /// Keeps a secret, such as a key from the app's own config file, out of results, questions and the audit log.
    pub fn redact(mut self, secret: impl Into<String>) -> Self {
        self.app.secrets.push(secret.into());
        self
    }

    /// Sees each call of a command marked `review` before it runs, and again when a person has answered.
    ///
    /// An error refuses the call, and its text goes to the agent. A reviewer must change nothing.
    pub fn reviewer<F, Fut>(mut self, reviewer: F) -> Self
    where
        F: Fn(C, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Review, BoxError>> + Send + 'static,
    {
        self.app.reviewer = Some(erase(reviewer));
        self
    }

    /// Runs the commands marked `in_process`, in place of a child process, and gives their exit code.
    ///
    /// An error is written to the call's stderr, with exit code 1. Handlers share one Tokio runtime
    /// for the server's life. On a cancel or a timeout the future is dropped, so move blocking work
    /// to `spawn_blocking` and have it watch [`Context::is_cancelled`].
    pub fn handler<F, Fut>(mut self, handler: F) -> Self
    where
        F: Fn(C, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<u8, BoxError>> + Send + 'static,
    {
        self.app.handler = Some(erase(handler));
        self
    }

    /// The CLI's clap command with `mcp` added, for shell completions and manual pages.
    pub fn command(&self) -> Command {
        C::command().subcommand(commands::definition(&self.app))
    }

    /// As [`parse_or_serve`].
    pub fn parse_or_serve(self) -> C {
        let arguments = match env::args_os().nth(1) {
            Some(first) if first == "mcp" => env::args_os().skip(1).collect(),
            None if self.app.bare_serves => vec!["mcp".into(), "start".into()],
            _ => return C::try_parse().unwrap_or_else(|error| self.exit_with(error)),
        };
        process::exit(commands::run(self.app, arguments))
    }

    /// `mcp` joins the command only to be shown in help, so it cannot change how anything parses.
    fn exit_with(&self, error: clap::Error) -> ! {
        let is_help = |error: &clap::Error| {
            matches!(
                error.kind(),
                ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
            )
        };
        let about_mcp = env::args_os().skip(1).take(2).eq(["help", "mcp"]);
        if (is_help(&error) || about_mcp) && C::command().find_subcommand("mcp").is_none() {
            self.command().try_get_matches().err().filter(is_help).unwrap_or(error).exit()
        }
        error.exit()
    }
}

impl<C: Parser + Mcp> Default for Builder<C> {
    fn default() -> Self {
        Self::new()
    }
}

impl<C> fmt::Debug for Builder<C> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Builder").finish_non_exhaustive()
    }
}

fn erase<C, T, Fut>(callback: impl Fn(C, Context) -> Fut + Send + Sync + 'static) -> Callback<T>
where
    C: Parser,
    Fut: Future<Output = Result<T, BoxError>> + Send + 'static,
{
    Callback {
        begin: Arc::new(move |mut matches, context| match C::from_arg_matches_mut(&mut matches) {
            Ok(cli) => Box::pin(callback(cli, context)),
            Err(error) => Box::pin(async { Err(error.into()) }),
        }),
        start_runtime: server::start_workers,
    }
}
