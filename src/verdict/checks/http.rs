//! One request of a check.
//!
//! Each endpoint must give the right answer. A GET is repeated until it does. A write is repeated
//! only while it cannot have reached the application, so each endpoint acts on it at most once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::sync::{Mutex, RwLock};
use xianyun_cli_def::config::{HttpCheck, Step};
use xianyun_cli_def::workloads::Failure;

use super::answer::Answer;
use super::values::spell;
use crate::deploy::{Environment, hidden};
use crate::k8s::object::Id;
use crate::k8s::reach::{NoAnswer, Request, Response};
use crate::k8s::redact::Redactor;
use crate::k8s::typed::Typed;
use crate::session::output::clip;
use crate::verdict::judge::{Entrance, Exchange, Finding};
use crate::verdict::observe::{self, LOG_DELAY};
use crate::verdict::report::Reporter;
use crate::verdict::route::Hop;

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

/// Where a check's last request to each host landed, if it passed. The next step need not look again.
pub type KnownHops = Mutex<HashMap<String, Arc<[Hop]>>>;

/// Why one try did not pass.
struct Miss {
    exchange: Exchange,
    may_repeat: bool,
}

/// The endpoints that have given the right answer, and what the last of them said.
#[derive(Default)]
pub struct Passed {
    endpoints: HashSet<String>,
    pub headers: http::HeaderMap,
    pub captured: BTreeMap<String, Value>,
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

/// A request that is ready to be sent.
pub struct Prepared<'a> {
    env: &'a Environment,
    name: &'a str,
    /// Messages quote this, which holds no variable's value.
    written: &'a Step,
    /// With its values filled in.
    pub check: HttpCheck,
    /// Whether it is one of a client's `steps`, whose write goes to one endpoint, and not to each.
    pub is_a_step: bool,
    entrance: Entrance,
    request: Request,
    known: &'a KnownHops,
}

/// How a read went while the pods were still settling.
pub enum Early {
    Passed,
    /// Its cause is certain.
    Failed(Box<Finding>),
    Undecided,
}

impl<'a> Prepared<'a> {
    pub fn new(
        env: &'a Environment,
        name: &'a str,
        namespace: &str,
        written: &'a Step,
        check: HttpCheck,
        known: &'a KnownHops,
    ) -> Result<Self> {
        let entrance = entrance(env, namespace, &check)?;
        let headers = check.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let body = check.body.as_deref().unwrap_or_default();
        let mut request = Request::new(&check.method, &entrance.host(), &check.path, headers, body)?;
        request.expected = Some(check.status);
        Ok(Self { env, name, written, check, is_a_step: false, entrance, request, known })
    }

    pub async fn try_early(&self, turns: &Turns) -> Result<Early> {
        let first = {
            let _turn = turns.read().await;
            self.attempt(HANG, &mut Passed::default()).await?
        };
        if first.is_none() {
            return Ok(Early::Passed);
        }
        let _turn = turns.write().await;
        let Some(Miss { exchange, .. }) = self.attempt(HANG, &mut Passed::default()).await? else {
            return Ok(Early::Passed);
        };
        let finding = self.explain(exchange).await?;
        Ok(if finding.is_certain() { Early::Failed(Box::new(finding)) } else { Early::Undecided })
    }

    /// Tries until it passes, its cause is certain, or the time is up.
    pub async fn run(&self, timeout: Duration, turns: &Turns) -> Result<Result<Passed, Box<Failure>>> {
        let (mut start, mut pause, mut passed) = (Instant::now(), FIRST_PAUSE, Passed::default());
        let mut next_search = FIRST_SEARCH;
        let finding = loop {
            let (is_due, queued) = (start.elapsed() >= next_search.min(timeout), Instant::now());
            let turn = match is_due || self.check.writes() {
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
                miss = self.attempt(patience, &mut passed) => miss?,
                finding = self.why_it_hangs() => break finding?,
            };
            let Some(Miss { exchange, may_repeat }) = miss else { return Ok(Ok(passed)) };
            let has_hung = exchange.status.is_none() && start.elapsed() >= timeout;
            let is_over = !may_repeat || has_hung || is_due && start.elapsed() >= timeout;
            if is_over || is_due {
                next_search = 3 * start.elapsed();
                let finding = self.explain(exchange).await?;
                if is_over || finding.is_certain() {
                    break finding;
                }
            }
            drop(turn);
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        };
        Ok(Err(Box::new(Reporter::failures(self.env, &[], vec![finding]).await?.remove(0))))
    }

    fn exchange(&self, message: &str) -> Exchange {
        let exchange = Exchange::new(self.name, &self.entrance, &self.check.path, Timestamp::now());
        Exchange {
            message: format!("{} {}: {message}", self.request.method, self.written.http.path),
            ..exchange
        }
    }

    /// Asks each endpoint that has not `passed` yet, one after another, since writes may conflict.
    async fn attempt(&self, patience: Duration, passed: &mut Passed) -> Result<Option<Miss>> {
        let (Self { check, request, .. }, api) = (self, &self.env.api);
        let key = format!("{} {}", self.entrance.host(), check.host.is_some());
        let known = self.known.lock().await.remove(&key);
        let hops = match known {
            Some(hops) => hops,
            None => match self.entrance.hops(api, self.is_a_step).await? {
                Ok(hops) => hops.into(),
                Err(message) => {
                    return Ok(Some(Miss { exchange: self.exchange(&message), may_repeat: true }));
                }
            },
        };
        for hop in hops.iter().take(if self.is_a_step && check.writes() { 1 } else { usize::MAX }) {
            let uid = hop.pod().map(|pod| pod.uid().to_owned());
            if passed.endpoints.contains(uid.as_deref().unwrap_or_default()) {
                continue;
            }
            let mut exchange = Exchange { pod: uid.clone(), ..self.exchange("") };
            let answer = match request.method.is_safe() || check.status == 404 {
                true => hop.send(api, request, patience).await,
                false => hop.send_once_routed(api, request, patience).await,
            };
            let may_repeat = request.method.is_safe() || matches!(answer, Err(NoAnswer::NotSent(_)));
            let fault = match answer {
                Ok(response) => match self.examine(&response, &mut exchange)? {
                    Ok(captured) => {
                        passed.endpoints.insert(uid.unwrap_or_default());
                        (passed.headers, passed.captured) = (response.headers, captured);
                        continue;
                    }
                    Err(fault) => {
                        exchange.answered(&response);
                        fault
                    }
                },
                Err(error) => error.to_string(),
            };
            exchange.message += &fault;
            return Ok(Some(Miss { exchange, may_repeat }));
        }
        self.known.lock().await.insert(key, hops);
        Ok(None)
    }

    /// What the step captures from an answer, or else what is wrong with it.
    fn examine(
        &self,
        response: &Response,
        exchange: &mut Exchange,
    ) -> Result<Result<BTreeMap<String, Value>, String>> {
        let (Self { check, env, .. }, Step { http: written, capture }) = (self, self.written);
        let looks_inside = !capture.is_empty() || !check.expect.is_empty();
        let answer = Answer::of(if looks_inside { &response.body } else { &[] });
        let found = Vec::from_iter(capture.iter().map(|(name, path)| (name, path, answer.capture(path))));
        // A failure shows the body, so they are hidden whatever else is wrong with it.
        hidden::capture(&env.cluster, &env.api, found.iter().flat_map(|(.., it)| it).map(spell).collect())?;

        if response.status != check.status {
            return Ok(Err(format!("status {}, not {}", response.status, check.status)));
        }
        if let Some((wanted, written)) = check.contains.as_ref().zip(written.contains.as_ref())
            && !String::from_utf8_lossy(&response.body).contains(wanted)
        {
            exchange.wanted = Some(wanted.clone());
            return Ok(Err(format!("no {written:?} in the answer")));
        }
        let differences =
            check.expect.iter().filter_map(|(path, it)| answer.difference(path, it, &written.expect[path]));
        let differences = Vec::from_iter(differences);
        if !differences.is_empty() {
            return Ok(Err(differences.join("; ")));
        }
        let captured = found.into_iter().map(|(name, path, value)| match value {
            Ok(value) => Ok((name.clone(), value)),
            Err(what) => Err(format!("{path}: wanted one value to capture as {name}, got {what}")),
        });
        Ok(captured.collect())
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
        if !self.check.writes()
            && attempts.into_iter().any(|it| it.failed_in_a_row > 0 && it.last >= exchange.sent)
        {
            let has_missed = self.attempt(HANG, &mut Passed::default()).await?.is_some();
            let finding = self.explain(exchange).await?;
            if has_missed && finding.is_certain() {
                return Ok(finding);
            }
        }
        std::future::pending().await
    }
}
