//! One pod's attempts to connect.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use super::packet::{Flow, Step};
use super::tally::{Tallies, Time};
use crate::k8s::traffic::{ConnectError, Connection};

const MAX_DESTINATIONS: usize = 256;
const MAX_WAITING: usize = 1024;
/// An attempt with no answer is reported as failed after this long, until it gets one.
const PATIENCE: Duration = Duration::from_secs(1);
/// By now the kernel has stopped sending the SYN again.
const GIVEN_UP: Duration = Duration::from_secs(140);

type Destinations = Tallies<(u32, u16), ConnectError, ()>;

pub struct Connections {
    destinations: Destinations,
    /// These are counted as begun, and have no outcome in the tallies yet.
    waiting: BTreeMap<Flow, Attempt>,
}

struct Attempt {
    sequence: u32,
    start: Time,
    /// The kernel may take an ICMP error as a hint only, and send the SYN again.
    error: Option<ConnectError>,
}

impl Attempt {
    fn fail(&self, flow: Flow, destinations: &mut Destinations) {
        if let Some(tally) = destinations.all.get_mut(&(flow.to, flow.port)) {
            tally.fail(self.start, self.error.unwrap_or(ConnectError::NoAnswer));
        }
    }

    fn has_failed(&self, now: Time) -> bool {
        self.error.is_some() || now >= self.start + PATIENCE
    }
}

impl Connections {
    pub fn new() -> Self {
        Self { destinations: Tallies::new(MAX_DESTINATIONS), waiting: BTreeMap::new() }
    }

    pub fn see(&mut self, flow: Flow, step: Step, at: Time) {
        match (step, self.waiting.remove(&flow)) {
            (Step::Syn(sequence), Some(attempt)) if attempt.sequence == sequence => {
                self.waiting.insert(flow, attempt);
            }
            (Step::Syn(sequence), earlier) => {
                if let Some(earlier) = earlier {
                    earlier.fail(flow, &mut self.destinations);
                }
                self.destinations.begin((flow.to, flow.port), at);
                if self.waiting.len() < MAX_WAITING {
                    self.waiting.insert(flow, Attempt { sequence, start: at, error: None });
                } else {
                    self.destinations.has_lost = true;
                }
            }
            (Step::Accepted, Some(_)) => {
                if let Some(tally) = self.destinations.all.get_mut(&(flow.to, flow.port)) {
                    tally.succeed(at, ());
                }
            }
            (Step::Reset, Some(attempt)) => {
                Attempt { error: Some(ConnectError::Refused), ..attempt }.fail(flow, &mut self.destinations);
            }
            (Step::Icmp(error), Some(attempt)) => {
                self.waiting.insert(flow, Attempt { error: Some(error), ..attempt });
            }
            (_, None) => {}
        }
    }

    /// Stops waiting for old attempts, and gives whether anything was left out since the last call.
    pub fn tidy(&mut self, now: Time) -> bool {
        let is_crowded = self.waiting.len() > MAX_WAITING / 2;
        let is_over = |it: &Attempt| now >= it.start + GIVEN_UP || (is_crowded && it.has_failed(now));
        for (flow, attempt) in self.waiting.extract_if(.., |_, attempt| is_over(attempt)) {
            attempt.fail(flow, &mut self.destinations);
        }
        std::mem::take(&mut self.destinations.has_lost)
    }

    pub fn report(&self, from: Ipv4Addr, now: Time) -> impl Iterator<Item = Connection> {
        let mut destinations = self.destinations.clone();
        for (flow, attempt) in self.waiting.iter().filter(|(_, attempt)| attempt.has_failed(now)) {
            attempt.fail(*flow, &mut destinations);
        }
        destinations.all.into_iter().map(move |((to, port), tally)| Connection {
            from,
            to: to.into(),
            port,
            attempts: tally.attempts(),
            failure: tally.failure.map(|(_, error)| error),
        })
    }
}

#[cfg(test)]
mod tests {
    use ConnectError::*;
    use Step::*;

    use super::*;

    /// The total, the failures in a row and the latest failure, after steps of (millisecond, own port, step).
    fn outcome(steps: &[(u64, u16, Step)], now: u64) -> (u64, u32, Option<ConnectError>) {
        let mut connections = Connections::new();
        for &(at, own_port, step) in steps {
            connections.see(Flow { own_port, to: 1, port: 80 }, step, Time::from_millis(at));
            connections.tidy(Time::from_millis(at));
        }
        let seen = connections.report(Ipv4Addr::LOCALHOST, Time::from_millis(now)).next().unwrap();
        (seen.attempts.total, seen.attempts.failed_in_a_row, seen.failure)
    }

    #[test]
    fn an_attempt_with_no_answer_has_failed_after_a_second_until_it_gets_one() {
        let steps = [(0, 1, Syn(5)), (1000, 1, Syn(5)), (3000, 1, Syn(5)), (3001, 1, Accepted)];
        assert_eq!(outcome(&steps[..1], 900), (1, 0, None));
        assert_eq!(outcome(&steps[..3], 3000), (1, 1, Some(NoAnswer)));
        assert_eq!(outcome(&steps, 3001), (1, 0, None));
    }

    #[test]
    fn a_success_ends_the_row_also_for_attempts_that_began_before_it() {
        let steps = [(0, 1, Syn(1)), (1, 1, Reset), (2, 2, Syn(2)), (3, 3, Syn(3)), (4, 3, Accepted)];
        assert_eq!(outcome(&steps[..3], 2000), (2, 2, Some(NoAnswer)));
        assert_eq!(outcome(&steps, 2000).1, 0);
    }

    #[test]
    fn a_syn_that_is_sent_again_after_an_icmp_error_is_the_same_attempt() {
        let steps =
            [(0, 1, Syn(1)), (1, 1, Icmp(Unreachable)), (1000, 1, Syn(1)), (1001, 1, Icmp(Unreachable))];
        assert_eq!(outcome(&steps[..2], 1), (1, 1, Some(Unreachable)));
        assert_eq!(outcome(&steps, 1001), (1, 1, Some(Unreachable)));
    }

    #[test]
    fn the_reset_of_an_open_connection_is_no_failure() {
        assert_eq!(outcome(&[(0, 1, Syn(1)), (1, 1, Accepted), (2, 1, Reset)], 5000), (1, 0, None));
    }

    #[test]
    fn a_flood_stays_within_the_limits_and_says_so() {
        let mut connections = Connections::new();
        for port in 0..2000 {
            connections.see(Flow { own_port: port, to: 1, port }, Syn(0), Time::from_micros(port.into()));
        }
        assert_eq!(
            (connections.waiting.len(), connections.destinations.all.len()),
            (MAX_WAITING, MAX_DESTINATIONS)
        );
        assert!(connections.tidy(Time::from_secs(2)));
        assert!(connections.waiting.is_empty());
    }
}
