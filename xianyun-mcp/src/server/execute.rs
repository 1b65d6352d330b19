//! Runs a cleared command, in a child or in process, until it ends or is cut short.

use std::sync::Arc;
use std::time::Duration;

use super::call::{self, Call, Stop};
use super::confirm::Cleared;
use super::{Streams, child, in_process};

const TIMED_OUT: i32 = 124;
/// 128 plus SIGTERM, which is what a cancelled child usually dies of.
const CANCELLED: i32 = 143;

/// How long a command has to clean up, once it is told to end.
pub(super) const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Ending {
    Exited(i32),
    #[cfg_attr(not(unix), expect(dead_code))]
    Signalled(i32),
    Panicked,
    TimedOut(Duration),
    Cancelled,
}

pub(super) struct Finished {
    pub(super) ending: Ending,
    pub(super) exit_code: i32,
    pub(super) streams: Arc<Streams>,
}

pub(super) async fn execute(call: &Call<'_>, cleared: Cleared) -> Result<Finished, Stop> {
    if call.client.cancel.is_cancelled() {
        return Err(call::cancelled());
    }
    let (invocation, fingerprint) = cleared.into_parts();
    let settings = &call.server.settings;
    let data_limit = if call.tool.data_schema.is_some() || call.tool.marks.produces.is_some() {
        settings.max_result_bytes
    } else {
        0
    };
    let streams = Streams::new(
        settings.max_output_bytes.max(data_limit),
        settings.max_output_bytes,
        call.redactor().clone(),
    );
    let streams = call.client.streams.get_or_init(|| Arc::new(streams)).clone();

    let ending = if call.tool.marks.in_process {
        in_process::run(call, invocation, fingerprint, &streams).await?
    } else {
        child::run(call, &invocation, fingerprint, &streams).await?
    };
    let exit_code = match ending {
        Ending::Exited(code) => code,
        Ending::Signalled(signal) => 128 + signal,
        Ending::Panicked => 101,
        Ending::TimedOut(_) => TIMED_OUT,
        Ending::Cancelled => CANCELLED,
    };
    Ok(Finished { ending, exit_code, streams })
}

/// Resolves when work that starts now must be cut short.
pub(super) async fn interruption(call: &Call<'_>) -> Ending {
    let timeout = call.tool.marks.timeout.unwrap_or(call.server.settings.timeout);
    match tokio::time::timeout(timeout, call.client.cancel.cancelled()).await {
        Ok(()) => Ending::Cancelled,
        Err(_) => Ending::TimedOut(timeout),
    }
}
