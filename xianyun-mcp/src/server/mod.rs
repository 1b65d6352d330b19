//! The server that both transports share. [`call`] holds the one path that every call takes.

mod approvals;
mod call;
mod call_audit;
mod child;
mod confirm;
mod desk;
mod execute;
mod in_process;
mod listing;
mod offer;
mod place;
mod protocol;
mod question;
mod result;
mod streams;
mod tasks;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, io};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[cfg(unix)]
pub(crate) use self::child::watchdog;
use self::listing::Listing;
use self::offer::Offer;
pub(crate) use self::place::Place;
pub(crate) use self::protocol::{Protocol, drop_null_parameters};
pub(crate) use self::streams::{Stream, Streams};
use crate::app::App;
use crate::catalog::{Catalog, Invalid};
use crate::redact::Redactor;
use crate::settings::Settings;
use crate::{audit, environment, inbox, text};

/// How many calls may wait, for each that may run.
const QUEUE_FACTOR: usize = 4;

/// Calls end about a second after they are cancelled. This bounds a stop when a disk hangs.
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// Whom sessions, approvals, tasks and the change count belong to.
pub(crate) struct Caller {
    pub(crate) name: String,
    pub(crate) credential: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    Stdio,
    #[cfg(feature = "http")]
    Http,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("the setting `{key}` names `{name}`, which is not a tool and matches none{hint}")]
    UnknownTool { key: &'static str, name: String, hint: String },
    #[error(
        "even the briefest list of these {count} tools takes {needed} bytes, and `max_listing_bytes` is {limit}; \
         raise it, or offer fewer with `tools` or `hide_tools`"
    )]
    TooManyTools { count: usize, needed: usize, limit: usize },
    #[error(transparent)]
    AuditLog(#[from] audit::NoLocation),
    #[error("cannot find this executable: {0}")]
    Executable(io::Error),
    #[error("cannot enter `cwd` {}: {source}", .path.display())]
    Cwd { path: PathBuf, source: io::Error },
    #[error("cannot read the working directory: {0}")]
    WorkingDirectory(io::Error),
}

/// The calls of one kind. Read-only calls have their own, so that they never wait behind changes.
struct Lane {
    /// A place in the server, running or waiting.
    admitted: Semaphore,
    running: Semaphore,
}

impl Lane {
    fn new(width: usize) -> Self {
        Self { admitted: Semaphore::new(width * (1 + QUEUE_FACTOR)), running: Semaphore::new(width) }
    }
}

pub(crate) struct Server {
    pub(crate) app: App,
    pub(crate) settings: Arc<Settings>,
    /// Every call's cancellation follows from this.
    pub(crate) stopping: CancellationToken,
    catalog: Catalog,
    offer: Offer,
    listing: Listing,
    transport: Transport,
    cwd: PathBuf,
    /// Where the client started the server, before `cwd` was entered.
    started_in: Option<PathBuf>,
    audit_log: PathBuf,
    /// The secrets that no call may reveal, before its own are added.
    redactor: Arc<Redactor>,
    approvals: approvals::Approvals,
    desk: Arc<desk::Desk>,
    tasks: tasks::Tasks,
    #[cfg(unix)]
    watchdog: watchdog::Watchdog,
    executable: child::Executable,
    child_environment: Vec<(&'static OsStr, &'static OsStr)>,
    workers: in_process::Workers,
    reads: Lane,
    changes: Lane,
    calls: TaskTracker,
    /// With `serial`, makes a call's id unique among the servers that share an audit log.
    run_id: String,
    serial: AtomicU64,
}

impl Server {
    /// Also makes `cwd` the process's working directory, which handlers and children then share.
    pub(crate) fn new(
        app: App,
        catalog: Catalog,
        settings: Settings,
        transport: Transport,
        tokens: &[&str],
    ) -> Result<Arc<Self>, StartError> {
        let audit_log = audit::location(&app, &settings)?;
        let executable = child::Executable::current().map_err(StartError::Executable)?;
        let started_in = env::current_dir().ok().filter(|_| transport == Transport::Stdio);
        if let Some(path) = &settings.cwd {
            env::set_current_dir(path).map_err(|source| StartError::Cwd { path: path.clone(), source })?;
        }
        let cwd = env::current_dir().map_err(StartError::WorkingDirectory)?;
        let (offer, listing) = prepare(&app, &catalog, &settings)?;

        let token_variable = app.token_variable();
        let hidden = || app.hidden_variables.iter().chain([&token_variable]).map(OsStr::new);
        let secret =
            catalog.tools.iter().flat_map(|tool| &tool.arguments.secret_variables).map(AsRef::as_ref);
        let mut redactor = Redactor::default();
        for name in hidden().chain(secret) {
            // A child gets the first of these values, and a handler sees the second.
            for value in [environment::variable(name), env::var_os(name).as_deref()].into_iter().flatten() {
                redactor.add(value.to_string_lossy().trim());
            }
        }
        tokens
            .iter()
            .copied()
            .chain(app.secrets.iter().map(String::as_str))
            .for_each(|secret| redactor.add(secret));

        let is_withheld = |name: &OsStr| {
            let mut withheld = hidden().chain([OsStr::new(crate::FINGERPRINT_VARIABLE)]);
            withheld.any(|withheld| environment::is_same_name(withheld, name))
        };
        let child_environment = (environment::variables().iter())
            .map(|(name, value)| (name.as_os_str(), value.as_os_str()))
            .filter(|(name, _)| !is_withheld(name))
            .collect();
        let mut arguments = catalog.tools.iter().flat_map(|tool| &tool.arguments.passed);
        if app.pass_bearer_through || arguments.any(|input| input.secret) {
            in_process::keep_panic_messages_off_stderr();
        }

        Ok(Arc::new(Self {
            stopping: CancellationToken::new(),
            cwd,
            started_in,
            redactor: Arc::new(redactor),
            approvals: approvals::Approvals::new(&settings),
            desk: Arc::new(desk::Desk::new(inbox::folder(&app), settings.question_timeout)),
            tasks: tasks::Tasks::default(),
            #[cfg(unix)]
            watchdog: watchdog::Watchdog::default(),
            workers: in_process::Workers::default(),
            reads: Lane::new(settings.max_concurrent),
            changes: Lane::new(settings.max_concurrent),
            calls: TaskTracker::new(),
            run_id: text::hex(&random::<6>()),
            serial: AtomicU64::new(1),
            settings: Arc::new(settings),
            app,
            catalog,
            transport,
            audit_log,
            executable,
            child_environment,
            offer,
            listing,
        }))
    }

    /// Gives the calls under way `patience` to finish, cancels the rest, and waits until their
    /// processes are gone and their audit records written.
    pub(crate) async fn stop(&self, patience: Duration) {
        self.calls.close();
        let _ = tokio::time::timeout(patience, self.calls.wait()).await;
        self.stopping.cancel();
        let _ = tokio::time::timeout(STOP_LIMIT, self.calls.wait()).await;
        self.desk.withdraw_all();
    }
}

/// Gives what a server would offer, or why this CLI cannot be served with these settings.
pub(crate) fn check(app: &App, catalog: &Catalog, settings: &Settings) -> Result<Offer, StartError> {
    Ok(prepare(app, catalog, settings)?.0)
}

fn prepare(app: &App, catalog: &Catalog, settings: &Settings) -> Result<(Offer, Listing), StartError> {
    Invalid::unless_empty(&catalog.program.typed, app.missing_callbacks(catalog))?;
    let offer = Offer::new(catalog, settings)?;
    let listing =
        Listing::new(catalog, &offer.among(catalog).collect::<Vec<_>>(), settings.max_listing_bytes)?;
    Ok((offer, listing))
}

/// Starts listening for Ctrl-C and its kin at once, and resolves on the first.
pub(crate) fn stop_signal(heed_hang_up: bool) -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate, mut hang_up) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate, mut hang_up) = {
        use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
        (ctrl_c()?, ctrl_break()?, ctrl_close()?)
    };
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hang_up.recv(), if heed_hang_up => {}
        }
    })
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system provides random numbers");
    bytes
}

/// A panic fails one call only, and no lock here guards state that a panic can leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
