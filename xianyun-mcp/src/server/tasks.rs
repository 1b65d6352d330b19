//! Calls that outlive their request, for clients with the tasks extension.
//!
//! rmcp's own task manager gives a task no owner, and aborts one that is still running at its TTL.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use rmcp::ErrorData;
use rmcp::model::{CallToolResponse, DetailedTask, ServerResult, Task, TaskPayload, TaskStatus};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Streams, lock, random};
use crate::text;

/// How long a result is kept after its command has ended.
const RETENTION: Duration = Duration::from_secs(10 * 60);
/// A caller's results beyond this many are dropped, oldest first.
const MAX_KEPT_PER_CALLER: usize = 64;
/// With this many tasks in all, a long call is answered as an ordinary one.
const MAX_TASKS: usize = 1024;
const POLL_INTERVAL_MS: u64 = 1000;

pub(super) type Running = JoinHandle<Result<CallToolResponse, ErrorData>>;

#[derive(Default)]
pub(super) struct Tasks(Arc<Mutex<HashMap<String, Entry>>>);

struct Entry {
    owner: String,
    task: Task,
    created: Instant,
    cancel: CancellationToken,
    streams: Arc<Streams>,
    ended: Option<(Instant, TaskPayload)>,
}

impl Tasks {
    /// Turns a running call into a task, or hands it back if there is no room.
    pub(super) fn adopt(
        &self,
        owner: &str,
        running: Running,
        cancel: CancellationToken,
        streams: Arc<Streams>,
    ) -> Result<Task, Running> {
        let mut entries = lock(&self.0);
        entries.retain(|_, entry| entry.ended.as_ref().is_none_or(|(when, _)| when.elapsed() < RETENTION));
        let kept = || {
            entries
                .iter()
                .filter(|(_, entry)| entry.owner == owner)
                .filter_map(|(id, entry)| Some((entry.ended.as_ref()?.0, id)))
        };
        if let Some((_, oldest)) = kept().min().filter(|_| kept().count() >= MAX_KEPT_PER_CALLER) {
            let oldest = oldest.clone();
            entries.remove(&oldest);
        }
        if entries.len() >= MAX_TASKS {
            return Err(running);
        }

        let id = text::hex(&random::<16>());
        let task = Task::new(&id, TaskStatus::Working, now(), now()).with_poll_interval_ms(POLL_INTERVAL_MS);
        entries.insert(
            id.clone(),
            Entry {
                owner: owner.to_owned(),
                task: task.clone(),
                created: Instant::now(),
                cancel,
                streams,
                ended: None,
            },
        );
        let entries = self.0.clone();
        tokio::spawn(async move {
            let outcome =
                running.await.unwrap_or_else(|error| Err(ErrorData::internal_error(error.to_string(), None)));
            if let Some(entry) = lock(&entries).get_mut(&id) {
                entry.end(outcome);
            }
        });
        Ok(task)
    }

    pub(super) fn get(&self, caller: &str, id: &str) -> Result<DetailedTask, ErrorData> {
        self.with(caller, id, |entry| match &entry.ended {
            Some((_, payload)) => DetailedTask::new(entry.task.clone(), payload.clone()),
            None => {
                let mut task = entry.task.clone();
                task.status_message = entry.streams.latest_progress();
                DetailedTask::new(task, TaskPayload::Working)
            }
        })
    }

    pub(super) fn cancel(&self, caller: &str, id: &str) -> Result<(), ErrorData> {
        self.with(caller, id, |entry| entry.cancel.cancel())
    }

    /// Another caller's task is the same as none.
    fn with<T>(&self, caller: &str, id: &str, action: impl FnOnce(&Entry) -> T) -> Result<T, ErrorData> {
        let entries = lock(&self.0);
        let entry = entries.get(id).filter(|entry| entry.owner == caller);
        entry
            .map(action)
            .ok_or_else(|| ErrorData::invalid_params("unknown task; its result may have expired", None))
    }
}

impl Entry {
    fn end(&mut self, outcome: Result<CallToolResponse, ErrorData>) {
        let object = |value| if let Value::Object(members) = value { members } else { Default::default() };
        let payload = match outcome {
            // A command that succeeded before the cancel reached it still says so.
            Ok(CallToolResponse::Complete(result))
                if result.is_error == Some(true) && self.cancel.is_cancelled() =>
            {
                self.task.status_message = Some("Cut short, so its outcome is uncertain.".to_owned());
                TaskPayload::Cancelled
            }
            Ok(response) => TaskPayload::Completed { result: object(json!(ServerResult::from(response))) },
            Err(error) => TaskPayload::Failed { error: object(json!(error)) },
        };
        self.task.last_updated_at = now();
        self.task.ttl_ms = Some((self.created.elapsed() + RETENTION).as_millis() as u64);
        self.ended = Some((Instant::now(), payload));
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}
