//! The `mcp` subcommand that the library adds to a CLI.

mod approve;
mod audit;
#[cfg(feature = "install")]
mod install;
mod tools;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};

use clap::{ArgMatches, Command};
use futures_util::future::{FutureExt, LocalBoxFuture, TryFutureExt};

use crate::app::{App, BoxError};
use crate::catalog::{Catalog, Invalid, Pins};
use crate::program::{self, Program};
use crate::server::{self, Server, Transport};
use crate::{settings, stdio};

/// Mostly for the audit log, whose flushes the disk can take together.
const FILE_THREADS: usize = 16;

/// A command line that is for the library.
pub(crate) struct Request {
    /// `NAME`, if it came as `cargo NAME mcp`.
    plugin: Option<String>,
    /// From `mcp` on.
    arguments: Vec<OsString>,
}

/// The CLI's clap command, on its way to becoming a catalog.
struct Cli {
    root: Command,
    program: Program,
}

impl Cli {
    fn into_catalog(self, app: &App, pins: &Pins) -> Result<Catalog, Invalid> {
        Catalog::new(app.definition, self.program, self.root, pins)
    }
}

fn start_definition(app: &App) -> Command {
    let start =
        Command::new("start").visible_alias("stdio").about("Serve the tools on standard input and output");
    start.args(settings::flags(app, false))
}

pub(crate) fn definition(app: &App) -> Command {
    let mcp = Command::new(app.definition.shape.server_command())
        .about("Offer these commands to AI agents, as an MCP server")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(start_definition(app));
    #[cfg(feature = "http")]
    let mcp = mcp.subcommand(crate::http::definition(app));
    #[cfg(feature = "install")]
    let mcp = mcp.subcommands(install::definitions());
    #[cfg(unix)]
    let mcp = mcp.subcommand(Command::new(server::watchdog::COMMAND).hide(true));
    mcp.subcommand(approve::definition()).subcommand(tools::definition()).subcommand(audit::definition(app))
}

/// Every ordinary run comes through here, so clap's command is built only for a cargo plugin's `mcp`.
pub(crate) fn asked_for(app: &App) -> Option<Request> {
    let mcp = app.definition.shape.server_command();
    let mut words = env::args_os();
    let (arg0, first) = (words.next().unwrap_or_default(), words.next());
    let Some(first) = first else {
        return app
            .bare_serves
            .then(|| Request { plugin: None, arguments: vec![mcp.into(), "start".into()] });
    };
    if first == mcp {
        return Some(Request { plugin: None, arguments: std::iter::once(first).chain(words).collect() });
    }

    let plugin = program::plugin_name(&arg0).filter(|name| first == *name)?;
    let arguments: Vec<_> = words.collect();
    if arguments.first()? != mcp {
        return None;
    }
    let root = (app.definition.command)();
    let command = root.find_subcommand(plugin).or(app.parses_itself.then_some(&root))?;
    // In `cargo add mcp`, the word is a value.
    let could_be_a_value =
        command.get_positionals().next().is_some() || command.is_allow_external_subcommands_set();
    let goes_on = || arguments.get(1).is_some_and(|next| definition(app).find_subcommand(next).is_some());
    let is_ours = command.find_subcommand(mcp).is_none() && (!could_be_a_value || goes_on());
    is_ours.then(|| Request { plugin: Some(plugin.to_owned()), arguments })
}

/// Gives the exit code.
pub(crate) fn run(mut app: App, Request { plugin, arguments }: Request) -> i32 {
    let root = (app.definition.command)();
    app.name_after(&root, plugin.as_deref());
    let program = Program::new(&app, &root, plugin);
    let matches = definition(&app).bin_name(program.typed_server()).get_matches_from(arguments);

    let dispatch = move || dispatch(app, Cli { root, program }, &matches)?.map_or(Ok(()), block_on);
    // A runtime cannot start on a thread that is in one already, as under `#[tokio::main]`.
    let outcome = match tokio::runtime::Handle::try_current() {
        Ok(_) => std::thread::spawn(dispatch).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(_) => dispatch(),
    };
    match outcome {
        Ok(()) => 0,
        Err(problem) => {
            let _ = writeln!(io::stderr(), "error: {problem}");
            1
        }
    }
}

type Serving = LocalBoxFuture<'static, Result<(), BoxError>>;

/// Runs a command that just prints or edits. A server is handed back, to run once this large frame is gone.
#[inline(never)]
fn dispatch(app: App, cli: Cli, matches: &ArgMatches) -> Result<Option<Serving>, BoxError> {
    let (name, matches) = matches.subcommand().expect("clap requires a subcommand");
    match name {
        "start" => {
            let settings = settings::load(&app, matches)?;
            let catalog = cli.into_catalog(&app, &settings.set)?;
            let handles = stdio::Handles::take().map_err(stdio::Error::Handles)?;
            let server = Server::new(app, catalog, settings, Transport::Stdio, &[])?;
            return Ok(Some(stdio::serve(server, handles).err_into().boxed_local()));
        }
        #[cfg(feature = "http")]
        "stream" => {
            let settings = settings::load(&app, matches)?;
            let catalog = cli.into_catalog(&app, &settings.set)?;
            let listener = crate::http::Listener::prepare(app, catalog, settings, matches)?;
            return Ok(Some(listener.serve().err_into().boxed_local()));
        }
        #[cfg(feature = "install")]
        "install" => install::install(&app, cli, matches)?,
        #[cfg(feature = "install")]
        "uninstall" => install::uninstall(&app, &cli.program, matches)?,
        "tools" => {
            if matches.contains_id("check") {
                check_start(&app, Cli { root: cli.root.clone(), program: cli.program.clone() })?;
            }
            tools::run(&cli.into_catalog(&app, &Pins::new())?, matches)?;
        }
        "approve" => approve::run(&app)?,
        #[cfg(unix)]
        server::watchdog::COMMAND => server::watchdog::run(),
        "audit" => audit::run(&app, matches)?,
        _ => unreachable!("`{name}` is not in the definition"),
    }
    Ok(None)
}

/// Fails where `start`, with no flags, would.
fn check_start(app: &App, cli: Cli) -> Result<(), BoxError> {
    let settings = settings::load(app, &start_definition(app).try_get_matches_from(["start"])?)?;
    server::check(app, &cli.into_catalog(app, &settings.set)?, &settings)?;
    Ok(())
}

#[derive(Debug, thiserror::Error)]
#[error("cannot start the server: {0}")]
struct NoRuntime(io::Error);

/// One thread serves the protocol. Commands run in other processes, or on the handlers' runtime.
fn block_on(serving: Serving) -> Result<(), BoxError> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.max_blocking_threads(FILE_THREADS).enable_all().build().map_err(NoRuntime)?;
    let outcome = runtime.block_on(serving);
    // Dropping it would wait for a read of standard input that may never return.
    runtime.shutdown_background();
    outcome
}

/// Prints to standard output, where a reader that stops early, as `head` does, is no error.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}
