//! The server that both transports share. [`call`] holds the one path that every call takes.

mod approvals;
mod call;
mod child;
mod confirm;
mod execute;
mod in_process;
mod protocol;
mod question;
mod result;
mod streams;
mod tasks;
mod trail;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, io};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::in_process::start_workers;
pub(crate) use self::protocol::{Protocol, drop_null_parameters};
pub(crate) use self::streams::{Stream, Streams};
use crate::app::App;
use crate::catalog::{Catalog, Tool};
use crate::redact::Redactor;
use crate::settings::Settings;
use crate::{audit, text};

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

pub(crate) struct Server {
    pub(crate) app: App,
    pub(crate) settings: Arc<Settings>,
    /// Every call's cancellation follows from this.
    pub(crate) stopping: CancellationToken,
    catalog: Catalog,
    transport: Transport,
    cwd: String,
    audit_log: PathBuf,
    /// The secrets that no call may reveal, before its own are added.
    redactor: Arc<Redactor>,
    approvals: approvals::Approvals,
    tasks: tasks::Tasks,
    executable: child::Executable,
    /// Those of the server's variables that no child gets.
    withheld_variables: Vec<String>,
    workers: in_process::Workers,
    /// A place in the server, running or waiting.
    admitted: Semaphore,
    running: Semaphore,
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
    ) -> Result<Arc<Self>, String> {
        app.check_callbacks(&catalog)?;
        for (key, names) in
            [("tools", settings.tools.as_deref().unwrap_or_default()), ("hide_tools", &settings.hide_tools)]
        {
            if let Some(unknown) = names.iter().find(|name| catalog.find(name).is_none()) {
                let hint = text::did_you_mean(unknown, catalog.tools.iter().map(|tool| tool.name.as_str()));
                return Err(format!("the setting `{key}` names `{unknown}`, which is not a tool{hint}"));
            }
        }
        let audit_log = audit::location(&app, &settings)?;
        let executable =
            child::Executable::current().map_err(|error| format!("cannot find this executable: {error}"))?;
        if let Some(cwd) = &settings.cwd {
            env::set_current_dir(cwd)
                .map_err(|error| format!("cannot enter `cwd` {}: {error}", cwd.display()))?;
        }
        let cwd =
            env::current_dir().map_err(|error| format!("cannot read the working directory: {error}"))?;

        let mut redactor = Redactor::default();
        let mut withheld_variables = [app.hidden_variables.clone(), vec![app.token_variable()]].concat();
        let inputs = catalog.tools.iter().flat_map(|tool| &tool.arguments);
        withheld_variables
            .iter()
            .map(OsStr::new)
            .chain(inputs.filter_map(|input| input.secret_variable.as_deref()))
            .filter_map(|name| env::var(name).ok())
            .for_each(|value| redactor.add(value.trim()));
        tokens
            .iter()
            .copied()
            .chain(app.secrets.iter().map(String::as_str))
            .for_each(|secret| redactor.add(secret));
        withheld_variables.push(crate::FINGERPRINT_VARIABLE.to_owned());
        // Any change makes std copy the whole environment for each child.
        withheld_variables.retain(|name| env::var_os(name).is_some());
        if app.pass_bearer_through
            || catalog.tools.iter().any(|tool| tool.arguments.iter().any(|input| input.secret))
        {
            in_process::keep_panic_messages_off_stderr();
        }

        Ok(Arc::new(Self {
            stopping: CancellationToken::new(),
            cwd: cwd.display().to_string(),
            redactor: Arc::new(redactor),
            approvals: approvals::Approvals::new(&settings),
            tasks: tasks::Tasks::default(),
            workers: in_process::Workers::default(),
            admitted: Semaphore::new(settings.max_concurrent * (1 + QUEUE_FACTOR)),
            running: Semaphore::new(settings.max_concurrent),
            calls: TaskTracker::new(),
            run_id: text::hex(&random::<6>()),
            serial: AtomicU64::new(1),
            settings: Arc::new(settings),
            app,
            catalog,
            transport,
            audit_log,
            executable,
            withheld_variables,
        }))
    }

    /// The setting that keeps a tool from being listed or called, if one does.
    fn withheld_by(&self, tool: &Tool) -> Option<&'static str> {
        let settings = &self.settings;
        if settings.read_only && !tool.marks.read_only {
            Some("read_only")
        } else if settings.tools.as_ref().is_some_and(|names| !names.contains(&tool.name)) {
            Some("tools")
        } else {
            settings.hide_tools.contains(&tool.name).then_some("hide_tools")
        }
    }

    /// Gives the calls under way `patience` to finish, cancels the rest, and waits until their
    /// processes are gone and their audit records written.
    pub(crate) async fn stop(&self, patience: Duration) {
        self.calls.close();
        let _ = tokio::time::timeout(patience, self.calls.wait()).await;
        self.stopping.cancel();
        let _ = tokio::time::timeout(STOP_LIMIT, self.calls.wait()).await;
    }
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
