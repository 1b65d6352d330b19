//! Runs the app's own async code: reviewers and handlers.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use clap::ArgMatches;
use tokio::runtime::Runtime;

use super::call::{self, Call, Stop};
use super::execute::{self, Ending, GRACE};
use super::{Stream, Streams};
use crate::app::Callback;
use crate::catalog::Invocation;
use crate::{BoxError, Context, Review, text};

const THREADS: usize = 4;
/// A quick handler is done sooner than the protocol's thread could go to sleep and be woken.
const STAY_AWAKE: Duration = Duration::from_micros(50);

/// A runtime apart from the protocol's, so that code which blocks cannot hold up a timeout, a
/// cancellation or a stop. It starts with the first call that needs it.
#[derive(Default)]
pub(super) struct Workers(OnceLock<io::Result<Runtime>>);

impl Workers {
    fn runtime(&self) -> Result<&Runtime, Stop> {
        let start = || {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            builder.worker_threads(THREADS).thread_name("mcp-handler").enable_all().build()
        };
        let runtime = self.0.get_or_init(start).as_ref();
        runtime.map_err(|error| {
            Stop::Refused(format!(
                "Nothing ran: the server cannot start its threads ({error}). Ask a person to restart it."
            ))
        })
    }
}

impl Drop for Workers {
    /// A runtime's own drop waits for code that blocks, and panics inside another runtime.
    fn drop(&mut self) {
        if let Some(Ok(runtime)) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// A panic's message may quote a secret. The reply still carries it, redacted.
pub(super) fn keep_panic_messages_off_stderr() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let _ = writeln!(io::stderr(), "panicked at {place}");
    }));
}

pub(super) async fn review(call: &Call<'_>, invocation: &Invocation) -> Result<Review, Stop> {
    if !call.tool.marks.review {
        return Ok(Review::new());
    }
    let _turn = call.wait_for_turn().await?;
    let discarded = Arc::new(Streams::new(0, 0, call.redactor().clone()));
    let problem = match drive(
        call,
        call.server.app.reviewer.as_ref(),
        invocation.matches.clone(),
        invocation.stdin.clone(),
        None,
        &discarded,
    )
    .await?
    {
        Outcome::Returned(Ok(review)) if call.tool.marks.in_process || review.fits_a_variable() => return Ok(review),
        Outcome::Returned(Ok(_)) => {
            "its review's fingerprint holds a NUL or is over 64 KiB, which no variable can carry; the CLI should give a hash".to_owned()
        }
        Outcome::Returned(Err(error)) => text::chain(&*error),
        Outcome::Panicked(message) => format!("its review panicked: {message}"),
        Outcome::Interrupted(Ending::TimedOut(_)) => "its review timed out".to_owned(),
        Outcome::Interrupted(_) => return Err(call::cancelled()),
    };
    let problem = call.redactor().text(&problem);
    Err(Stop::Refused(format!(
        "`{}` did not run: {}",
        call.tool.name,
        text::abridge(&problem, call.server.settings.max_output_bytes)
    )))
}

pub(super) async fn run(
    call: &Call<'_>,
    invocation: Invocation,
    fingerprint: Option<String>,
    streams: &Arc<Streams>,
) -> Result<Ending, Stop> {
    let (ending, complaint) = match drive(
        call,
        call.server.app.handler.as_ref(),
        invocation.matches,
        invocation.stdin,
        fingerprint,
        streams,
    )
    .await?
    {
        Outcome::Returned(Ok(code)) => return Ok(Ending::Exited(code.into())),
        Outcome::Interrupted(ending) => return Ok(ending),
        Outcome::Returned(Err(error)) => (Ending::Exited(1), format!("error: {}\n", text::chain(&*error))),
        Outcome::Panicked(message) => (Ending::Panicked, format!("panicked: {message}\n")),
    };
    streams.write(Stream::Stderr, complaint.as_bytes());
    Ok(ending)
}

enum Outcome<T> {
    Returned(Result<T, BoxError>),
    Panicked(String),
    Interrupted(Ending),
}

async fn drive<T: Send + 'static>(
    call: &Call<'_>,
    callback: Option<&Callback<T>>,
    matches: ArgMatches,
    stdin: Option<Arc<str>>,
    fingerprint: Option<String>,
    streams: &Arc<Streams>,
) -> Result<Outcome<T>, Stop> {
    let callback = callback.expect("the server does not start without the callbacks that its tools need");
    let (runtime, begin) = (call.server.workers.runtime()?, callback.clone());
    let cancel = call.client.cancel.child_token();
    let context = Context {
        caller: call.client.caller.clone(),
        place: call.client.place.clone(),
        settings: call.server.settings.clone(),
        streams: streams.clone(),
        cancel: cancel.clone(),
        fingerprint,
        stdin,
    };
    let mut work = runtime.spawn(async move { begin(matches, context).await });
    let _ended = cancel.drop_guard_ref();
    let started = Instant::now();
    while !work.is_finished() && started.elapsed() < STAY_AWAKE {
        std::thread::yield_now();
    }
    tokio::select! {
        biased;
        joined = &mut work => Ok(match joined {
            Ok(returned) => Outcome::Returned(returned),
            Err(error) => {
                let panic = error.try_into_panic().unwrap_or_else(|_| Box::new(()));
                let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                Outcome::Panicked(message.unwrap_or("no message").to_owned())
            }
        }),
        ending = execute::interruption(call) => {
            work.abort();
            cancel.cancel();
            // Its destructors may have processes of their own to end.
            let _ = tokio::time::timeout(GRACE, work).await;
            Ok(Outcome::Interrupted(ending))
        }
    }
}
