//! HTTP checks.
//!
//! Each endpoint must give the right answer. A GET is repeated until it does. A write is repeated
//! only while it cannot have reached the application, so each endpoint acts on it at most once.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use tokio::sync::RwLock;
use xianyun_cli_def::config::HttpCheck;
use xianyun_cli_def::workloads::{Failure, Reason};

use crate::deploy::Environment;
use crate::k8s::object::Id;
use crate::k8s::reach::{NoAnswer, Request};
use crate::k8s::redact::Redactor;
use crate::k8s::typed::Typed;
use crate::session::output::clip;
use crate::verdict::judge::{Entrance, Exchange, Finding};
use crate::verdict::observe::{self, LOG_DELAY};
use crate::verdict::report::Reporter;

pub const TIMEOUT: Duration = Duration::from_secs(10);
const BODY_BYTES_SHOWN: usize = 300;
/// When a check that keeps failing is first searched for a certain cause.
const FIRST_SEARCH: Duration = Duration::from_millis(300);
/// The node takes a connection that has had no answer for a second to have failed.
const HANG: Duration = Duration::from_millis(1200);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);

/// Checks share this while they try, and one takes it alone for a try that may have to be explained.
/// What pods log and call in that time is then its own doing.
pub type Turns = RwLock<()>;

/// Why one try did not pass.
struct Miss {
    exchange: Exchange,
    may_repeat: bool,
}

/// Whether its method may change something.
pub fn writes(check: &HttpCheck) -> bool {
    !["GET", "HEAD", "OPTIONS", "TRACE"].iter().any(|safe| check.method.eq_ignore_ascii_case(safe))
}

pub fn entrance(env: &Environment, namespace: &str, check: &HttpCheck) -> Result<Entrance> {
    Ok(match (&check.service, &check.host) {
        (Some(name), _) => Entrance::Service {
            id: Id::new("v1", "Service", namespace, name),
            port: check.port.unwrap_or(80),
        },
        (None, host) => {
            Entrance::ingress(env, host.as_ref().context("it has neither `service` nor `host`")?)?
        }
    })
}

/// A check that is ready to be sent.
struct Prepared<'a> {
    env: &'a Environment,
    name: &'a str,
    check: &'a HttpCheck,
    entrance: Entrance,
    request: Request,
}

/// How a read went while the pods were still settling.
pub enum Early {
    Passed,
    /// Its cause is certain.
    Failed(Box<Finding>),
    Undecided,
}

pub async fn try_early(
    env: &Environment,
    name: &str,
    namespace: &str,
    check: &HttpCheck,
    turns: &Turns,
) -> Result<Early> {
    let Some(prepared) = Prepared::new(env, name, namespace, check).ok().filter(|_| !writes(check)) else {
        return Ok(Early::Undecided);
    };
    let first = {
        let _turn = turns.read().await;
        prepared.attempt(HANG, &mut HashSet::new()).await?
    };
    if first.is_none() {
        return Ok(Early::Passed);
    }
    let _turn = turns.write().await;
    let Some(Miss { exchange, .. }) = prepared.attempt(HANG, &mut HashSet::new()).await? else {
        return Ok(Early::Passed);
    };
    let finding = prepared.explain(exchange).await?;
    Ok(if finding.is_certain() { Early::Failed(Box::new(finding)) } else { Early::Undecided })
}

/// Tries until the check passes, its cause is certain, or the time is up.
pub async fn run(
    env: &Environment,
    name: &str,
    namespace: &str,
    check: &HttpCheck,
    timeout: Duration,
    turns: &Turns,
) -> Result<Vec<Failure>> {
    let prepared = match Prepared::new(env, name, namespace, check) {
        Ok(prepared) => prepared,
        Err(error) => return Ok(vec![Failure::new(name, Reason::CheckFailed, error.to_string())]),
    };
    let (mut start, mut pause, mut passed) = (Instant::now(), FIRST_PAUSE, HashSet::new());
    let mut next_search = FIRST_SEARCH;
    loop {
        let (is_due, queued) = (start.elapsed() >= next_search.min(timeout), Instant::now());
        let turn = match is_due || writes(check) {
            true => (Some(turns.write().await), None),
            false => (None, Some(turns.read().await)),
        };
        if is_due {
            // The lines of earlier tries may still be on their way to the logs.
            tokio::time::sleep(LOG_DELAY).await;
        }
        start += queued.elapsed();
        // The last try gets long enough to say something better than that it timed out.
        let patience = timeout.saturating_sub(start.elapsed()).max(Duration::from_secs(5));
        let miss = tokio::select! {
            miss = prepared.attempt(patience, &mut passed) => miss?,
            finding = prepared.why_it_hangs() => return Reporter::failures(env, &[], vec![finding?]).await,
        };
        let Some(Miss { exchange, may_repeat }) = miss else { return Ok(Vec::new()) };
        let has_hung = exchange.status.is_none() && start.elapsed() >= timeout;
        let is_over = !may_repeat || has_hung || is_due && start.elapsed() >= timeout;
        if is_over || is_due {
            next_search = 3 * start.elapsed();
            let finding = prepared.explain(exchange).await?;
            if is_over || finding.is_certain() {
                return Reporter::failures(env, &[], vec![finding]).await;
            }
        }
        drop(turn);
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

impl<'a> Prepared<'a> {
    fn new(env: &'a Environment, name: &'a str, namespace: &str, check: &'a HttpCheck) -> Result<Self> {
        let entrance = entrance(env, namespace, check)?;
        let headers = check.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let body = check.body.as_deref().unwrap_or_default();
        let request = Request::new(&check.method, &entrance.host(), &check.path, headers, body)?;
        Ok(Self { env, name, check, entrance, request })
    }

    fn exchange(&self, message: &str) -> Exchange {
        let exchange = Exchange::new(self.name, &self.entrance, &self.check.path, Timestamp::now());
        Exchange { message: format!("{} {}: {message}", self.request.method, self.check.path), ..exchange }
    }

    /// Asks each endpoint that has not `passed` yet, one after another, since writes may conflict.
    async fn attempt(&self, patience: Duration, passed: &mut HashSet<String>) -> Result<Option<Miss>> {
        let (Self { check, request, .. }, api) = (self, &self.env.api);
        let hops = match self.entrance.hops(api).await? {
            Ok(hops) => hops,
            Err(message) => return Ok(Some(Miss { exchange: self.exchange(&message), may_repeat: true })),
        };
        for hop in hops {
            let uid = hop.pod().map(|pod| pod.uid().to_owned());
            if passed.contains(uid.as_deref().unwrap_or_default()) {
                continue;
            }
            let mut exchange = Exchange { pod: uid.clone(), ..self.exchange("") };
            let answer = match request.method.is_safe() || check.status == 404 {
                true => hop.send(api, request, patience).await,
                false => hop.send_once_routed(api, request, patience).await,
            };
            let may_repeat = request.method.is_safe() || matches!(answer, Err(NoAnswer::NotSent(_)));
            exchange.message += &match (&answer, &check.contains) {
                (Err(error), _) => error.to_string(),
                (Ok(response), _) if response.status != check.status => {
                    format!("status {}, not {}", response.status, check.status)
                }
                (Ok(response), Some(wanted)) if !String::from_utf8_lossy(&response.body).contains(wanted) => {
                    exchange.wanted = Some(wanted.clone());
                    format!("no {wanted:?} in the answer")
                }
                _ => {
                    passed.insert(uid.unwrap_or_default());
                    continue;
                }
            };
            answer.iter().for_each(|response| exchange.answered(response));
            return Ok(Some(Miss { exchange, may_repeat }));
        }
        Ok(None)
    }

    async fn explain(&self, mut exchange: Exchange) -> Result<Finding> {
        let (env, body) = (self.env, exchange.body.trim());
        if !body.is_empty() {
            let redactor = Redactor::for_namespaces(&env.api, env.namespaces()?).await?;
            exchange.message = format!(
                "{}; body: {}",
                exchange.message,
                clip(&Vec::from_iter(redactor.text(body).split_whitespace()).join(" "), BODY_BYTES_SHOWN)
            );
        }
        Ok(observe::judged(env, &observe::request(env, exchange).await?).await?.failures.remove(0))
    }

    /// Returns only if a read that is under way waits for a call that can never work. One try of that
    /// call proves nothing, so the read is sent again beside the first.
    async fn why_it_hangs(&self) -> Result<Finding> {
        let exchange = self.exchange("no answer, since a call behind it gets none");
        tokio::time::sleep(HANG).await;
        let traffic = self.env.cluster.traffic().await?.unwrap_or_default();
        let attempts = traffic
            .connections
            .iter()
            .map(|it| &it.attempts)
            .chain(traffic.lookups.iter().map(|it| &it.attempts));
        if !writes(self.check)
            && attempts.into_iter().any(|it| it.failed_in_a_row > 0 && it.last >= exchange.sent)
        {
            let has_missed = self.attempt(HANG, &mut HashSet::new()).await?.is_some();
            let finding = self.explain(exchange).await?;
            if has_missed && finding.is_certain() {
                return Ok(finding);
            }
        }
        std::future::pending().await
    }
}
