//! The library's entry points.

use std::io::{self, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, fmt, process};

use clap::error::ErrorKind;
use clap::{Command, Parser};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::app::{App, Callback};
use crate::catalog::{Catalog, Definition, Invalid, Pins};
use crate::exit::sealed::Sealed;
use crate::program::{self, ArgumentFiles, Program};
use crate::settings::{self, OwnSetting};
use crate::{Application, BoxError, Context, Dispatch, Exit, Mcp, Review, commands, text};

/// Runs the `mcp` command that the command line asks for, such as the server, and exits the process.
/// With any other command line it returns at once.
///
/// Make it the first line of `main`: each tool call runs the executable again, and what comes after this
/// line then sets that run up as it would a person's. It also works from inside `#[tokio::main]`.
pub fn serve_if_asked<C: Parser + Mcp>() {
    Builder::<C>::new().serve_if_asked();
}

/// [`serve_if_asked`], then [`Parser::parse`]. The CLI's `--help` also lists `mcp`.
pub fn parse_or_serve<C: Parser + Mcp>() -> C {
    Builder::new().parse_or_serve()
}

/// Checks, in a test, what the derive cannot see. [`Builder::assert_valid`] checks a builder too.
///
/// # Panics
///
/// If the server would refuse to start, as when two commands have one tool name or a mark names an
/// unknown argument, or if a tool could never run, as when clap rejects a fixed value. The message
/// names the culprits.
#[track_caller]
pub fn assert_valid<C: Parser + Mcp>() {
    if let Err(invalid) = checked_catalog(&App::new(Definition::of::<C>())) {
        panic!("{invalid}");
    }
}

fn checked_catalog(app: &App) -> Result<Catalog, Invalid> {
    let root = (app.definition.command)();
    let catalog = Catalog::new(app.definition, Program::new(app, &root, None), root, &Pins::new())?;
    let problems = catalog.tools.iter().filter_map(|tool| catalog.probe(tool));
    Invalid::unless_empty(&catalog.program.typed, problems.collect())?;
    Ok(catalog)
}

/// [`serve_if_asked`] and [`parse_or_serve`] with options. The [crate's manual](crate#reviews) has examples.
#[must_use = "a builder does nothing until `serve_if_asked` or `parse_or_serve` is called"]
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

    /// Adds a setting of any type, with its key, variable and flag, for [`Context::setting`] to read.
    ///
    /// A settings file holds it as JSON. The text of a variable or flag is tried as a string, then as JSON,
    /// then as a list between commas. A `bool` becomes a switch.
    pub fn setting<T>(mut self, key: &'static str, default: T, help: &'static str) -> Self
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        self.app.own_settings.push(OwnSetting::new(key, default, help));
        self
    }

    /// Names variables that the commands need, such as `PATH`. `mcp install` copies those that are set
    /// into the client's entry, since a desktop client starts a server with few variables or none.
    pub fn install_env(mut self, variables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.app.installed_variables.extend(variables.into_iter().map(Into::into));
        self
    }

    /// Says whether the CLI replaces a word such as `@args.txt` with that file's content before clap parses it.
    ///
    /// With `Some(prefix)`, a value that would be such a word is refused, since the file could hold any
    /// argument. `None` lets every value through. [`serve_if_asked`] assumes `Some('@')`, and
    /// [`parse_or_serve`] refuses `@FILE` only where the file exists.
    pub fn argument_files(mut self, prefix: Option<char>) -> Self {
        self.app.argument_files = Some(prefix.map_or(ArgumentFiles::None, ArgumentFiles::Expanded));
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

    /// Lets each call run where its client works. `choose` gets the server's own directory and the
    /// [client's folders](Context::client_folders), and gives the call's directory, or `None` for the server's.
    ///
    /// A child starts there, and the question and the audit log name it. A handler or reviewer must ask
    /// [`Context::directory`]. A client can claim any folder, so give only one that it may use. `choose` may block.
    pub fn directory<F>(mut self, choose: F) -> Self
    where
        F: Fn(&Path, &[PathBuf]) -> Option<PathBuf> + Send + Sync + 'static,
    {
        self.app.directory = Some(Arc::new(choose));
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
        self.app.reviewer = Some(erase(reviewer, |review| review));
        self
    }

    /// Runs the commands marked `in_process`, in place of a child process, and gives their [exit code](Exit).
    ///
    /// An error is written to the call's stderr, with exit code 1. Handlers share one Tokio runtime
    /// for the server's life. On a cancel or a timeout the future is dropped, so move blocking work
    /// to `spawn_blocking` and have it watch [`Context::is_cancelled`].
    pub fn handler<F, Fut, E>(mut self, handler: F) -> Self
    where
        F: Fn(C, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<E, BoxError>> + Send + 'static,
        E: Exit + 'static,
    {
        self.app.handler = Some(erase(handler, Sealed::code));
        self
    }

    /// Takes reviews and `in_process` commands to the [handlers](crate#handlers) of what `application` makes.
    ///
    /// It is called for each review and each such run. It takes the place of [`reviewer`](Self::reviewer)
    /// and [`handler`](Self::handler). [`run`](Self::run) does this and the rest of `main`.
    pub fn handlers<A, F>(self, application: F) -> Self
    where
        C: Dispatch<A> + Send + 'static,
        A: Application + 'static,
        F: Fn(&C, Context) -> Result<A, A::Error> + Send + Sync + 'static,
    {
        let for_reviews = Arc::new(application);
        let for_runs = for_reviews.clone();
        self.reviewer(move |cli, context| {
            let app = for_reviews(&cli, context);
            async move {
                let app = app.map_err(Into::into)?;
                let review = cli.review(&app).ok_or("it is marked `review`, but no review serves it")?;
                review.await.map_err(Into::into)
            }
        })
        .handler(move |cli, context| {
            let app = for_runs(&cli, context);
            async move {
                let app = app.map_err(Into::into)?;
                cli.run(&app).await.map_err(Into::into)
            }
        })
    }

    /// The whole of `main` for a CLI with [handlers](crate#handlers): serves if asked, and otherwise
    /// parses the command line and runs its handler on a Tokio runtime of its own.
    ///
    /// `application` gets a [`Context`] inside the server, and `None` where the command has a process to
    /// itself. An error is printed to standard error, with exit code 1.
    ///
    /// # Panics
    ///
    /// Inside another runtime. There, use [`handlers`](Self::handlers) and [`Dispatch::run`].
    pub fn run<A, F>(self, application: F) -> ExitCode
    where
        C: Dispatch<A> + Send + 'static,
        A: Application + 'static,
        F: Fn(&C, Option<Context>) -> Result<A, A::Error> + Send + Sync + 'static,
    {
        let application = Arc::new(application);
        let in_server = application.clone();
        let cli = self.handlers(move |cli, context| in_server(cli, Some(context))).parse_or_serve();
        let run = || -> Result<u8, BoxError> {
            let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
            let outcome = runtime.block_on(async {
                let app = application(&cli, None)?;
                cli.run(&app).await
            });
            outcome.map_err(Into::into)
        };
        run().map(ExitCode::from).unwrap_or_else(|error| {
            let _ = writeln!(io::stderr(), "error: {}", text::chain(&*error));
            ExitCode::FAILURE
        })
    }

    /// The CLI's clap command with `mcp` added, for help, shell completions and manual pages.
    pub fn command(&self) -> Command {
        let (root, mcp) = (C::command(), commands::definition(&self.app));
        let arg0 = env::args_os().next().unwrap_or_default();
        match program::plugin_name(&arg0).filter(|name| root.find_subcommand(name).is_some()) {
            Some(name) => root.mut_subcommand(name, |plugin| match plugin.find_subcommand(mcp.get_name()) {
                Some(_) => plugin,
                None => plugin.subcommand(mcp),
            }),
            None => root.subcommand(mcp),
        }
    }

    /// As [`assert_valid`], and also checks this builder.
    ///
    /// # Panics
    ///
    /// Also if a tool needs a reviewer or a handler that was not given, or a default setting is wrong.
    #[track_caller]
    pub fn assert_valid(&self) {
        let check = || -> Result<(), BoxError> {
            let catalog = checked_catalog(&self.app)?;
            Invalid::unless_empty(&catalog.program.typed, self.app.missing_callbacks(&catalog))?;
            Ok(settings::check_defaults(&self.app)?)
        };
        if let Err(problem) = check() {
            panic!("{problem}");
        }
    }

    /// As [`serve_if_asked`].
    pub fn serve_if_asked(mut self) {
        self.app.parses_itself = true;
        drop(self.return_unless_asked());
    }

    /// As [`parse_or_serve`].
    pub fn parse_or_serve(self) -> C {
        let builder = self.return_unless_asked();
        C::try_parse().unwrap_or_else(|error| builder.exit_with(error))
    }

    fn return_unless_asked(self) -> Self {
        // No derive can tell that its type is the root. Here that is known, and it is still build time.
        const {
            assert!(
                !C::__SHAPE.has_subcommand(C::__SHAPE.server_command()),
                "the CLI already has the server's subcommand, `mcp` unless it was moved; \
                 give the server another with #[mcp(command = \"...\")] on the root type"
            );
        }
        match commands::asked_for(&self.app) {
            Some(request) => process::exit(commands::run(self.app, request)),
            None => self,
        }
    }

    /// `mcp` joins the command only to be shown in help, so it cannot change how anything parses.
    fn exit_with(&self, error: clap::Error) -> ! {
        let is_help = |error: &clap::Error| {
            matches!(
                error.kind(),
                ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
            )
        };
        let mcp = C::__SHAPE.server_command();
        let about_mcp = env::args_os().skip(1).take(2).eq(["help", mcp]);
        if (is_help(&error) || about_mcp) && C::command().find_subcommand(mcp).is_none() {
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

fn erase<C, R, T, Fut>(
    callback: impl Fn(C, Context) -> Fut + Send + Sync + 'static,
    convert: fn(R) -> T,
) -> Callback<T>
where
    C: Parser,
    R: 'static,
    T: 'static,
    Fut: Future<Output = Result<R, BoxError>> + Send + 'static,
{
    Arc::new(move |mut matches, context| match C::from_arg_matches_mut(&mut matches) {
        Ok(cli) => {
            let work = callback(cli, context);
            Box::pin(async move { work.await.map(convert) })
        }
        Err(error) => Box::pin(async { Err(error.into()) }),
    })
}
