//! HTTP checks.
//!
//! Each endpoint must give the right answer. A GET is repeated until it does. A write is repeated
//! only while it cannot have reached the application, so each endpoint acts on it at most once.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use xianyun_cli_def::config::HttpCheck;
use xianyun_cli_def::workloads::{Failure, Reason};

use crate::deploy::Environment;
use crate::k8s::api::Api;
use crate::k8s::object::Id;
use crate::k8s::reach::{NoAnswer, Request};
use crate::k8s::typed::Typed;
use crate::verdict::report::Reporter;
use crate::verdict::route::{Hop, Route};
use crate::verdict::trail::{Sent, Trail};

pub const TIMEOUT: Duration = Duration::from_secs(10);
const BODY_BYTES_SHOWN: usize = 300;
/// When a check that keeps failing is first searched for a certain cause.
const FIRST_SEARCH: Duration = Duration::from_millis(1500);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);

/// Why one try did not pass.
struct Miss {
    message: String,
    hop: Option<Hop>,
    body: Option<String>,
    may_repeat: bool,
}

/// Whether its method may change something.
pub fn writes(check: &HttpCheck) -> bool {
    !["GET", "HEAD", "OPTIONS", "TRACE"].iter().any(|safe| check.method.eq_ignore_ascii_case(safe))
}

fn route(env: &Environment, namespace: &str, check: &HttpCheck) -> Result<Route> {
    Ok(match (&check.service, &check.host) {
        (Some(name), _) => {
            Route::Service { id: Id::new("v1", "Service", namespace, name), port: check.port.unwrap_or(80) }
        }
        (None, host) => Route::ingress(env, host.as_ref().context("it has neither `service` nor `host`")?)?,
    })
}

fn request(route: &Route, check: &HttpCheck) -> Result<Request> {
    let headers = check.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    Request::new(
        &check.method,
        &route.host(),
        &check.path,
        headers,
        check.body.as_deref().unwrap_or_default(),
    )
}

/// Whether it is a read, and passes at its first try.
pub async fn passes_now(env: &Environment, namespace: &str, check: &HttpCheck) -> Result<bool> {
    if writes(check) {
        return Ok(false);
    }
    let route = route(env, namespace, check)?;
    let miss =
        attempt(&env.api, &route, &request(&route, check)?, check, TIMEOUT, &mut HashSet::new()).await?;
    Ok(miss.is_none())
}

/// Tries until the check passes, its cause is certain, or the time is up.
pub async fn run(
    env: &Environment,
    name: &str,
    namespace: &str,
    check: &HttpCheck,
    timeout: Duration,
) -> Result<Vec<Failure>> {
    let (route, request) =
        match route(env, namespace, check).and_then(|route| Ok((request(&route, check)?, route))) {
            Ok((request, route)) => (route, request),
            Err(error) => return Ok(vec![Failure::new(name, Reason::CheckFailed, error.to_string())]),
        };
    let (start, mut pause, mut passed) = (Instant::now(), FIRST_PAUSE, HashSet::new());
    let mut next_search = FIRST_SEARCH;
    loop {
        // The last try gets long enough to say something better than that it timed out.
        let patience = timeout.saturating_sub(start.elapsed()).max(Duration::from_secs(5));
        let at = Timestamp::now();
        let Some(miss) = attempt(&env.api, &route, &request, check, patience, &mut passed).await? else {
            return Ok(Vec::new());
        };
        let is_over = !miss.may_repeat || start.elapsed() >= timeout;
        if is_over || start.elapsed() >= next_search {
            next_search = 3 * start.elapsed();
            let mut reporter = Reporter::new(env, &[]).await?;
            let mut message = format!("{} {}: {}", request.method, check.path, miss.message);
            if let Some(body) = miss.body.as_deref().map(str::trim).filter(|body| !body.is_empty()) {
                message += &format!("; body: {}", reporter.redactor().clipped(body, BODY_BYTES_SHOWN));
            }
            let sent =
                Sent { route: &route, path: &check.path, at, pod: miss.hop.as_ref().and_then(Hop::pod) };
            match Trail::follow(env, sent).await?.explain(env, name, &message).await? {
                Some(finding) if is_over || finding.cause.as_ref().is_some_and(|cause| cause.certain) => {
                    return Ok(vec![reporter.failure(finding).await?]);
                }
                None if is_over => {
                    let hint = Some(format!("no Ingress of the project has a rule for {}", route.host()));
                    return Ok(vec![Failure { hint, ..Failure::new(name, Reason::CheckFailed, message) }]);
                }
                Some(_) | None => {}
            }
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Asks each endpoint that has not `passed` yet, one after another, since writes may conflict.
async fn attempt(
    api: &Api,
    route: &Route,
    request: &Request,
    check: &HttpCheck,
    patience: Duration,
    passed: &mut HashSet<String>,
) -> Result<Option<Miss>> {
    let hops = match route.hops(api).await? {
        Ok(hops) => hops,
        Err(message) => return Ok(Some(Miss { message, hop: None, body: None, may_repeat: true })),
    };
    for hop in hops {
        let uid = hop.pod().map_or("", Typed::uid).to_owned();
        if passed.contains(&uid) {
            continue;
        }
        let answer = match request.method.is_safe() || check.status == 404 {
            true => hop.send(api, request, patience).await,
            false => hop.send_once_routed(api, request, patience).await,
        };
        let may_repeat = request.method.is_safe() || matches!(answer, Err(NoAnswer::NotSent(_)));
        let (message, body) = match answer {
            Err(error) => (error.to_string(), None),
            Ok(response) => {
                let body = String::from_utf8_lossy(&response.body).into_owned();
                match &check.contains {
                    _ if response.status != check.status => {
                        (format!("status {}, not {}", response.status, check.status), Some(body))
                    }
                    Some(wanted) if !body.contains(wanted) => {
                        (format!("no {wanted:?} in the answer"), Some(body))
                    }
                    _ => {
                        passed.insert(uid);
                        continue;
                    }
                }
            }
        };
        return Ok(Some(Miss { message, hop: Some(hop), body, may_repeat }));
    }
    Ok(None)
}
