//! What the gate remembers between calls: open questions, and each caller's unconfirmed changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use rmcp::model::{RequestId, RequestStateCodec, SealOptions};

use super::{lock, random};
use crate::settings::Settings;

/// Past this the oldest question lapses, so its answer gets a fresh question.
const MAX_OPEN_QUESTIONS: usize = 4096;

/// Past this a new caller is asked about every change. Only passed-through bearers can be so many.
const MAX_COUNTED_CALLERS: usize = 16_384;

/// A digest of everything that a question was about.
pub(super) type Subject = [u8; 32];

pub(super) struct Approvals {
    /// Its key is new in each run, so a restart, which forgets what was used, voids every state.
    codec: RequestStateCodec,
    lifetime: Duration,
    questions: Mutex<Questions>,
    change_limit: Option<usize>,
    changes: Mutex<HashMap<String, usize>>,
}

#[derive(Default)]
struct Questions {
    asked: u64,
    open: BTreeMap<u64, Question>,
}

pub(super) struct Question {
    pub(super) subject: Subject,
    pub(super) cancelled: bool,
    request_id: Option<RequestId>,
}

impl Approvals {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            codec: RequestStateCodec::try_new(random::<32>()).expect("the key is long enough"),
            lifetime: settings.question_timeout,
            questions: Mutex::default(),
            change_limit: settings.max_unconfirmed_changes,
            changes: Mutex::default(),
        }
    }

    /// Opens a question, and gives the `requestState` that must come back with its answer.
    pub(super) fn open(&self, caller: &str, subject: Subject, request_id: Option<RequestId>) -> String {
        let mut questions = lock(&self.questions);
        questions.asked += 1;
        let serial = questions.asked;
        questions.open.insert(serial, Question { subject, request_id, cancelled: false });
        if questions.open.len() > MAX_OPEN_QUESTIONS {
            questions.open.pop_first();
        }
        let options = SealOptions::new().associated_data(caller.as_bytes()).ttl(self.lifetime);
        self.codec.seal_with(&serial.to_be_bytes(), &options)
    }

    /// Closes the question that `state` stands for, whatever the answer: none is answered twice.
    pub(super) fn close(&self, caller: &str, state: &str) -> Option<Question> {
        let serial = self.codec.open_with(state, caller.as_bytes()).ok()?.try_into().ok()?;
        lock(&self.questions).open.remove(&u64::from_be_bytes(serial))
    }

    /// Notes that the client gave up on the call that a question was the reply to.
    pub(super) fn cancel(&self, request_id: &RequestId) {
        let mut questions = lock(&self.questions);
        if let Some(question) =
            questions.open.values_mut().rfind(|question| question.request_id.as_ref() == Some(request_id))
        {
            question.cancelled = true;
        }
    }

    /// Counts a change that nobody confirms, or says that the caller has made too many.
    pub(super) fn allow_unconfirmed_change(&self, caller: &str) -> bool {
        let Some(limit) = self.change_limit else { return true };
        let mut changes = lock(&self.changes);
        if changes.len() >= MAX_COUNTED_CALLERS && !changes.contains_key(caller) {
            return false;
        }
        let made = changes.entry(caller.to_owned()).or_default();
        let allowed = *made < limit;
        *made += usize::from(allowed);
        allowed
    }

    pub(super) fn reset_changes(&self, caller: &str) {
        lock(&self.changes).remove(caller);
    }
}
