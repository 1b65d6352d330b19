//! Counts of attempts, for a bounded number of things.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;

use crate::k8s::traffic::Attempts;

/// Since 1970.
pub type Time = Duration;

/// The attempts at one thing, with details of the latest failure and success. Outcomes may be
/// added in any order, since that of a slow attempt comes after those of later ones.
#[derive(Clone)]
pub struct Tally<F, S> {
    total: u64,
    first: Time,
    last: Time,
    failed_in_a_row: u32,
    failing_since: Option<Time>,
    pub failure: Option<(Time, F)>,
    pub success: Option<(Time, S)>,
}

impl<F, S> Tally<F, S> {
    pub fn succeed(&mut self, at: Time, details: S) {
        if self.success.as_ref().is_some_and(|(latest, _)| *latest > at) {
            return;
        }
        self.success = Some((at, details));
        if self.failing_since.is_some_and(|since| since <= at) {
            // Of the row, only its latest failure is known to have come after this.
            self.failing_since = self.failure.as_ref().map(|(start, _)| *start).filter(|start| *start > at);
            self.failed_in_a_row = self.failing_since.is_some().into();
        }
    }

    pub fn fail(&mut self, start: Time, details: F) {
        if self.failure.as_ref().is_none_or(|(latest, _)| *latest <= start) {
            self.failure = Some((start, details));
        }
        if self.success.as_ref().is_none_or(|(latest, _)| *latest < start) {
            self.failed_in_a_row = self.failed_in_a_row.saturating_add(1);
            self.failing_since = Some(self.failing_since.map_or(start, |since| since.min(start)));
        }
    }

    pub fn is_failing(&self) -> bool {
        self.failed_in_a_row > 0
    }

    pub fn attempts(&self) -> Attempts {
        let stamp = |time: Time| Timestamp::try_from(SystemTime::UNIX_EPOCH + time).unwrap_or_default();
        Attempts {
            total: self.total,
            failed_in_a_row: self.failed_in_a_row,
            first: stamp(self.first),
            last: stamp(self.last),
            last_success: self.success.as_ref().map(|(at, _)| stamp(*at)),
            failing_since: self.failing_since.map(stamp),
        }
    }
}

/// When it is full, what was tried longest ago makes room.
#[derive(Clone)]
pub struct Tallies<K, F, S> {
    pub all: BTreeMap<K, Tally<F, S>>,
    limit: usize,
    /// Whether anything has been left out since this was last cleared.
    pub has_lost: bool,
}

impl<K: Ord + Clone, F, S> Tallies<K, F, S> {
    pub fn new(limit: usize) -> Self {
        Self { all: BTreeMap::new(), limit, has_lost: false }
    }

    /// Counts an attempt.
    pub fn begin(&mut self, key: K, start: Time) -> &mut Tally<F, S> {
        if self.all.len() >= self.limit
            && !self.all.contains_key(&key)
            && let Some(oldest) =
                self.all.iter().min_by_key(|(_, tally)| tally.last).map(|(key, _)| key.clone())
        {
            self.all.remove(&oldest);
            self.has_lost = true;
        }
        let tally = self.all.entry(key).or_insert_with(|| Tally {
            total: 0,
            first: start,
            last: start,
            failed_in_a_row: 0,
            failing_since: None,
            failure: None,
            success: None,
        });
        tally.total += 1;
        (tally.first, tally.last) = (tally.first.min(start), tally.last.max(start));
        tally
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_tried_longest_ago_makes_room() {
        let mut tallies = Tallies::<char, (), ()>::new(2);
        for (second, key) in (0..).zip("aba".chars()) {
            tallies.begin(key, Time::from_secs(second));
        }
        assert!(!tallies.has_lost);
        tallies.begin('c', Time::from_secs(9));
        assert_eq!(String::from_iter(tallies.all.keys()), "ac");
        assert!(tallies.has_lost);
    }
}
