//! One pod's lookups, put together from the questions that its resolvers ask.
//!
//! A resolver asks for a name with the first search domain, or as it is, and then with the others.
//! So its first question leaves two names that the program may have meant, and its next one settles it.

use std::net::Ipv4Addr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;

use super::dns::{Answer, Message};
use super::tally::{Tallies, Time};
use crate::k8s::traffic::Lookup;
use crate::k8s::typed::{OptionalList, OptionalText, Typed};

const MAX_NAMES: usize = 256;
/// Past this many open lookups, the oldest that has an outcome is closed.
const KEPT_OPEN: usize = 16;
const MAX_OPEN: usize = 128;
/// Two record types for each of Kubernetes's 32 search domains, and for the name itself.
const MAX_TRIES: usize = 66;
/// A resolver that has its answer and is going to try another domain has done so by now.
const PAUSE: Duration = Duration::from_millis(200);
/// A question with no answer is reported as failed after this long, until it gets one.
const PATIENCE: Duration = Duration::from_secs(1);
/// Just short of the time that resolvers wait before they ask again.
const RESOLVER_TIMEOUT: Duration = Duration::from_millis(4900);
const OPEN_WHEN_ANSWERED: Duration = Duration::from_secs(2);
const OPEN_WHEN_UNANSWERED: Duration = Duration::from_secs(30);

/// A failure notes whether there was no answer, and a success the addresses.
type Names = Tallies<String, bool, Vec<Ipv4Addr>>;

pub struct Lookups {
    search: Search,
    names: Names,
    /// Oldest first. These are not in the tallies yet.
    open: Vec<OpenLookup>,
}

struct OpenLookup {
    /// What the program may have asked for, the shortest first.
    names: Vec<String>,
    /// False if its first question cannot be that of a search.
    may_search: bool,
    start: Time,
    last_seen: Time,
    tries: Vec<Try>,
}

struct Try {
    question: Message,
    asked: Time,
    is_repeated: bool,
    answer: Option<(Time, Answer)>,
}

/// What the kubelet writes into a pod's `resolv.conf`.
pub struct Search {
    /// Each with a dot before it.
    domains: Vec<String>,
    /// A name with this many dots is tried as it is first, and any other last.
    ndots: usize,
}

impl Search {
    pub fn of(pod: &Pod) -> Self {
        let spec = pod.spec.as_ref();
        let own = spec.and_then(|it| it.dns_config.clone()).unwrap_or_default();
        let has_those_of_cluster =
            !matches!(spec.and_then(|it| it.dns_policy.as_deref()), Some("None" | "Default"));
        let of_cluster =
            [&format!("{}.svc.cluster.local", pod.namespace()), "svc.cluster.local", "cluster.local"]
                .map(str::to_owned);
        let all = of_cluster.iter().filter(|_| has_those_of_cluster).chain(own.searches.list());
        let ndots = own.options.list().iter().find(|option| option.name.text() == "ndots");
        Self {
            domains: all
                .map(|domain| format!(".{}", domain.trim_end_matches('.').to_ascii_lowercase()))
                .collect(),
            ndots: ndots.and_then(|it| it.value.text().parse().ok()).unwrap_or(if has_those_of_cluster {
                5
            } else {
                1
            }),
        }
    }
}

impl Lookups {
    pub fn new(search: Search) -> Self {
        Self { search, names: Tallies::new(MAX_NAMES), open: Vec::new() }
    }

    pub fn see(&mut self, mut message: Message, at: Time) {
        let answer = message.answer.take();
        // The very same question, or its answer.
        for lookup in self.open.iter_mut().rev() {
            if let Some(known) =
                lookup.tries.iter_mut().find(|it| it.question.id == message.id && it.asks(&message))
            {
                if answer.is_none() && matches!(known.answer, Some((_, Answer::Found(_) | Answer::NotFound)))
                {
                    // A resolver whose ids are not random has begun anew.
                    break;
                }
                lookup.last_seen = at;
                known.answer = answer.map(|answer| (at, answer)).or(known.answer.take());
                if lookup.found().is_some() {
                    lookup.names.truncate(1);
                }
                return;
            }
        }
        if answer.is_none() {
            self.ask(message, at);
        }
    }

    fn ask(&mut self, question: Message, at: Time) {
        let spells = |name: &String| {
            let domain = question.name.strip_prefix(name.as_str());
            domain
                .is_some_and(|domain| domain.is_empty() || self.search.domains.iter().any(|it| it == domain))
        };
        for lookup in self.open.iter_mut().rev().filter(|lookup| lookup.names.iter().any(spells)) {
            let has_room = lookup.tries.len() < MAX_TRIES
                && (lookup.may_search || lookup.tries[0].question.name == question.name);
            match lookup.tries.iter_mut().find(|it| it.asks(&question)) {
                None if has_room => {
                    lookup.names.retain(spells);
                    lookup.tries.push(Try::new(question, at));
                }
                // Go asks once more, under a new id.
                Some(known) if known.may_be_repeated(at) => {
                    (known.question, known.is_repeated) = (question, true);
                }
                _ => continue,
            }
            lookup.last_seen = at;
            return;
        }
        if self.open.len() >= KEPT_OPEN
            && let Some(index) = self.open.iter().position(|it| it.is_decided(self.search.domains.len(), at))
        {
            self.open.remove(index).count(&mut self.names);
        }
        if self.open.len() >= MAX_OPEN {
            self.names.has_lost = true;
            return;
        }
        let short =
            self.search.domains.first().and_then(|domain| question.name.strip_suffix(domain.as_str()));
        let may_search = short.is_some() || question.name.matches('.').count() >= self.search.ndots;
        let names = short.into_iter().chain([&*question.name]).map(str::to_owned).collect();
        self.open.push(OpenLookup {
            names,
            may_search,
            start: at,
            last_seen: at,
            tries: vec![Try::new(question, at)],
        });
    }

    /// Closes old lookups, and gives whether anything was left out since the last call.
    pub fn tidy(&mut self, now: Time) -> bool {
        let is_over = |lookup: &mut OpenLookup| {
            now >= lookup.last_seen
                + if lookup.unanswered().is_some() { OPEN_WHEN_UNANSWERED } else { OPEN_WHEN_ANSWERED }
        };
        for lookup in self.open.extract_if(.., is_over) {
            lookup.count(&mut self.names);
        }
        std::mem::take(&mut self.names.has_lost)
    }

    pub fn report(&self, from: Ipv4Addr, now: Time) -> impl Iterator<Item = Lookup> {
        let mut names = self.names.clone();
        for lookup in self.open.iter().filter(|it| it.is_decided(self.search.domains.len(), now)) {
            lookup.count(&mut names);
        }
        names.all.into_iter().map(move |(name, tally)| Lookup {
            from,
            name,
            attempts: tally.attempts(),
            addresses: tally.success.map(|(_, addresses)| addresses).unwrap_or_default(),
            is_unanswered: tally.failure.is_some_and(|(_, is_unanswered)| is_unanswered),
        })
    }
}

impl Try {
    fn new(question: Message, asked: Time) -> Self {
        Self { question, asked, is_repeated: false, answer: None }
    }

    fn asks(&self, message: &Message) -> bool {
        self.question.is_for_ipv4 == message.is_for_ipv4 && self.question.name == message.name
    }

    fn may_be_repeated(&self, now: Time) -> bool {
        !self.is_repeated
            && match &self.answer {
                None => now >= self.asked + RESOLVER_TIMEOUT,
                Some((at, answer)) => *answer == Answer::Failed && now < *at + PAUSE,
            }
    }
}

impl OpenLookup {
    fn found(&self) -> Option<(Time, &[Ipv4Addr])> {
        let found = self.tries.iter().filter_map(|it| match &it.answer {
            Some((at, Answer::Found(addresses))) => Some((*at, &addresses[..])),
            _ => None,
        });
        found.max_by_key(|(_, addresses)| addresses.len())
    }

    /// When the first question that has no answer was asked.
    fn unanswered(&self) -> Option<Time> {
        self.tries.iter().find(|it| it.answer.is_none()).map(|it| it.asked)
    }

    fn ipv4_tries(&self) -> usize {
        self.tries.iter().filter(|it| it.question.is_for_ipv4).count()
    }

    fn is_decided(&self, search_domains: usize, now: Time) -> bool {
        self.found().is_some()
            || match self.unanswered() {
                Some(asked) => now >= asked + PATIENCE,
                None => {
                    !self.may_search || self.ipv4_tries() > search_domains || now >= self.last_seen + PAUSE
                }
            }
    }

    fn count(&self, tallies: &mut Names) {
        // In a cluster without IPv6, a lookup of that alone says nothing about the name.
        let (1.., [short, ..], [.., full]) = (self.ipv4_tries(), &self.names[..], &self.names[..]) else {
            return;
        };
        let Some((at, addresses)) = self.found() else {
            // One that is refused and tries no other domain was for the full name, as nginx's are.
            let is_unanswered = self.unanswered().is_some();
            let name = if is_unanswered { short } else { full };
            return tallies.begin(name.clone(), self.start).fail(self.start, is_unanswered);
        };
        // A first question that succeeds does not tell which was meant, so it ends either's failures.
        let asked = &self.tries[0].question.name;
        let is_failing = |name| tallies.all.get(name).map(|tally| tally.is_failing());
        let was_full = self.ipv4_tries() == 1
            && matches!((is_failing(asked), is_failing(short)), (Some(true), _) | (Some(_), None));
        tallies
            .begin(if was_full { asked } else { short }.clone(), self.start)
            .succeed(at, addresses.to_vec());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOMAINS: [&str; 3] = [".shop.svc.cluster.local", ".svc.cluster.local", ".cluster.local"];

    fn in_shop() -> Search {
        Search::of(&crate::k8s::fixtures::typed(serde_json::json!({"metadata": {"namespace": "shop"}})))
    }

    struct Resolver {
        lookups: Lookups,
        services: Vec<&'static str>,
        now: Time,
        id: u16,
    }

    impl Resolver {
        fn new() -> Self {
            let services = vec!["db.shop.svc.cluster.local", "db.ops.svc.cluster.local"];
            Self { lookups: Lookups::new(in_shop()), services, now: Time::ZERO, id: 0 }
        }

        fn send(&mut self, id: u16, name: &str, is_for_ipv4: bool, answer: Option<Answer>) {
            self.now += Duration::from_millis(1);
            self.lookups.see(Message { id, name: name.to_owned(), is_for_ipv4, answer }, self.now);
            self.lookups.tidy(self.now);
        }

        /// Asks for both types of all these names, before any answer comes.
        fn ask(&mut self, names: &[String]) -> bool {
            let questions = names.iter().flat_map(|name| [(name, true), (name, false)]);
            let questions = Vec::from_iter((self.id..).zip(questions));
            self.id += questions.len() as u16;
            for &(id, (name, is_for_ipv4)) in &questions {
                self.send(id, name, is_for_ipv4, None);
            }
            for &(id, (name, is_for_ipv4)) in &questions {
                let exists = is_for_ipv4 && self.services.contains(&name.as_str());
                let answer = if exists { Answer::Found(vec![Ipv4Addr::LOCALHOST]) } else { Answer::NotFound };
                self.send(id, name, is_for_ipv4, Some(answer));
            }
            names.iter().any(|name| self.services.contains(&name.as_str()))
        }

        /// As glibc, musl and Go do with `ndots:5`, from this many threads in step.
        fn search(&mut self, name: &str, threads: usize) {
            let mut domains = [&DOMAINS[..], &[""]].concat();
            domains.rotate_right(usize::from(name.matches('.').count() >= 5));
            domains.iter().any(|domain| self.ask(&vec![format!("{name}{domain}"); threads]));
        }

        /// Each name, with its total and its failures in a row.
        fn seen(&self, after: Duration) -> Vec<String> {
            let all = self.lookups.report(Ipv4Addr::LOCALHOST, self.now + after);
            all.map(|it| format!("{} {} {}", it.name, it.attempts.total, it.attempts.failed_in_a_row))
                .collect()
        }
    }

    #[test]
    fn a_search_is_one_lookup_of_the_name_that_was_asked_for() {
        for (name, failures) in [
            ("db", 0),
            ("db.shop", 0),
            ("db.ops", 0),
            ("db.ops.svc", 0),
            ("db.shop.svc.cluster.local", 0),
            ("dbb", 60),
            ("dbb.shop.svc.cluster.local", 60),
            ("db-0.dbb.shop.svc.cluster.local", 60),
            ("collector.example.com", 60),
        ] {
            for threads in [1, 20] {
                let mut resolver = Resolver::new();
                (0..60 / threads).for_each(|_| resolver.search(name, threads));
                assert_eq!(resolver.seen(Duration::ZERO), [format!("{name} 60 {failures}")], "{threads}");
            }
        }
    }

    #[test]
    fn all_domains_asked_at_once_are_one_lookup() {
        let mut resolver = Resolver::new();
        for name in ["db", "dbb"] {
            resolver.ask(&DOMAINS.map(|domain| format!("{name}{domain}")));
        }
        assert_eq!(resolver.seen(PAUSE), ["db 1 0", "dbb 1 1"]);
    }

    #[test]
    fn a_search_that_is_under_way_has_not_failed() {
        let mut resolver = Resolver::new();
        resolver.ask(&[format!("db.ops{}", DOMAINS[0])]);
        assert_eq!(resolver.seen(Duration::ZERO), [""; 0]);
    }

    #[test]
    fn a_full_name_that_is_asked_alone_fails_and_recovers_under_that_name() {
        let (mut resolver, name) = (Resolver::new(), "api.shop.svc.cluster.local");
        resolver.ask(&[name.to_owned()]);
        assert_eq!(resolver.seen(PAUSE), [format!("{name} 1 1")]);
        resolver.services.push(name);
        resolver.ask(&[name.to_owned()]);
        assert_eq!(resolver.seen(PAUSE), [format!("{name} 2 0")]);
    }

    #[test]
    fn a_short_name_that_is_asked_alone_is_not_the_start_of_a_search() {
        let mut resolver = Resolver::new();
        for name in ["db.shop", "db.shop.svc.cluster.local"] {
            resolver.ask(&[name.to_owned()]);
        }
        assert_eq!(resolver.seen(Duration::ZERO), ["db 1 0", "db.shop 1 1"]);
    }

    #[test]
    fn questions_that_are_dropped_and_asked_again_are_one_unanswered_lookup() {
        for ids in [[1, 1], [1, 2]] {
            let mut resolver = Resolver::new();
            for (domain, id) in DOMAINS.iter().flat_map(|domain| ids.map(|id| (domain, id))) {
                resolver.send(id, &format!("db{domain}"), true, None);
                assert_eq!(resolver.seen(PATIENCE), ["db 1 1"]);
                resolver.now += Duration::from_secs(5);
            }
            assert!(resolver.lookups.report(Ipv4Addr::LOCALHOST, resolver.now).all(|it| it.is_unanswered));
        }
    }

    #[test]
    fn a_flood_stays_within_the_limits_and_says_so() {
        let mut lookups = Lookups::new(in_shop());
        for id in 0..2000 {
            let question = Message { id, name: format!("n{id}"), is_for_ipv4: true, answer: None };
            lookups.see(question, Time::from_millis(u64::from(id) * 5));
        }
        assert_eq!((lookups.open.len(), lookups.names.all.len()), (MAX_OPEN, MAX_NAMES));
        assert!(lookups.tidy(Time::ZERO));
    }
}
