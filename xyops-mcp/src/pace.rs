//! Keeps a key within its limit of requests a second.
//!
//! xyOps tells of that limit only by refusing. A refused read can be sent again, but a write cannot, so a
//! write waits for a new second unless the key has shown that it need not.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// xyOps counts requests by the second of its own clock.
pub const WINDOW: Duration = Duration::from_secs(1);
/// One window spans at most two of those seconds, so this many in one show a limit above 1.
const BURST: usize = 3;
const MAX_KEYS: usize = 1024;

/// What is known of one key.
#[derive(Default)]
pub struct Pace {
    history: Mutex<History>,
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct History {
    /// When the latest requests were answered, oldest first.
    answers: VecDeque<Instant>,
    last_read: Option<Instant>,
    was_refused: bool,
    has_burst: bool,
    has_waited: bool,
}

impl Pace {
    pub fn of(key: &str) -> Arc<Self> {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        static PACES: LazyLock<Mutex<HashMap<u64, Arc<Pace>>>> = LazyLock::new(Mutex::default);
        let mut paces = PACES.lock().unwrap_or_else(PoisonError::into_inner);
        if paces.len() >= MAX_KEYS {
            paces.clear();
        }
        paces.entry(HASHER.hash_one(key)).or_default().clone()
    }

    /// Held during a request. Those of a limited key take turns, so that none uses up another's second.
    pub async fn turn(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let is_limited = self.history().was_refused;
        if is_limited { Some(self.turn.lock().await) } else { None }
    }

    /// How long a write has to wait.
    pub fn before_write(&self) -> Duration {
        let mut history = self.history();
        let since = match *history {
            History { was_refused: true, .. } => history.answers.back().copied(),
            History { has_burst: true, has_waited: true, .. } => None,
            // The reads of this very call may have used up the second.
            _ => history.last_read,
        };
        let wait = since.map_or(Duration::ZERO, |since| WINDOW.saturating_sub(since.elapsed()));
        history.has_waited |= !wait.is_zero();
        wait
    }

    pub fn record(&self, is_read: bool, was_refused: bool) {
        let (mut history, now) = (self.history(), Instant::now());
        history.was_refused |= was_refused;
        if is_read {
            history.last_read = Some(now);
        }
        history.answers.push_back(now);
        if history.answers.len() == BURST {
            let first = history.answers.pop_front();
            history.has_burst |= first.is_some_and(|first| now - first < WINDOW);
        }
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
