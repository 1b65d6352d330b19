//! The `mcp` subcommand that the library adds to a CLI.

mod audit;
#[cfg(feature = "install")]
mod install;
mod tools;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{ArgMatches, Command};

use crate::app::App;
use crate::catalog::Catalog;
use crate::server::{Server, Transport};
use crate::{settings, stdio};

/// Mostly for the audit log, whose flushes the disk can take together.
const FILE_THREADS: usize = 16;

pub(crate) fn definition(app: &App) -> Command {
    let start =
        Command::new("start").visible_alias("stdio").about("Serve the tools on standard input and output");
    let mcp = Command::new("mcp")
        .about("Offer these commands to AI agents, as an MCP server")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(start.args(settings::flags(app, false)));
    #[cfg(feature = "http")]
    let mcp = mcp.subcommand(crate::http::definition(app));
    #[cfg(feature = "install")]
    let mcp = mcp.subcommands(install::definitions());
    mcp.subcommand(tools::definition()).subcommand(audit::definition(app))
}

/// Runs the command line `arguments`, which starts with `mcp`, and gives the exit code.
pub(crate) fn run(mut app: App, arguments: Vec<OsString>) -> i32 {
    let cli = (app.definition.command)();
    if app.name.is_empty() {
        app.name = cli.get_name().to_owned();
    }
    let matches = definition(&app).bin_name(format!("{} mcp", cli.get_name())).get_matches_from(arguments);

    let dispatch = move || dispatch(app, cli, &matches);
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

fn dispatch(app: App, cli: Command, matches: &ArgMatches) -> Result<(), String> {
    let (name, matches) = matches.subcommand().expect("clap requires a subcommand");
    let catalog = Catalog::new(app.definition, cli)?;
    match name {
        "start" => {
            let settings = settings::load(&app, matches)?;
            let handles = stdio::Handles::take()
                .map_err(|error| format!("cannot take over standard input and output: {error}"))?;
            block_on(stdio::serve(Server::new(app, catalog, settings, Transport::Stdio, &[])?, handles))
        }
        #[cfg(feature = "http")]
        "stream" => block_on(crate::http::Listener::prepare(app, catalog, matches)?.serve()),
        #[cfg(feature = "install")]
        "install" => install::install(&app, matches),
        #[cfg(feature = "install")]
        "uninstall" => install::uninstall(&app, matches),
        "tools" => tools::run(&catalog, matches),
        "audit" => audit::run(&app, matches),
        _ => unreachable!("`{name}` is not in the definition"),
    }
}

/// One thread serves the protocol. Commands run in other processes, or on the handlers' runtime.
fn block_on(serving: impl Future<Output = Result<(), String>>) -> Result<(), String> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // `build` would link the threaded scheduler too; see `Callback::start_runtime`.
    let runtime = builder.max_blocking_threads(FILE_THREADS).enable_all().build_local(Default::default());
    let runtime = runtime.map_err(|error| format!("cannot start the server: {error}"))?;
    let outcome = runtime.block_on(serving);
    // Dropping it would wait for a read of standard input that may never return.
    runtime.shutdown_background();
    outcome
}

/// Prints to standard output, where a reader that stops early, as `head` does, is no error.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), String> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.to_string()),
        _ => Ok(()),
    }
}
