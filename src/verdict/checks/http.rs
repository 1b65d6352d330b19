//! HTTP checks.
//!
//! Each endpoint must give the right answer. A GET is repeated until it does. A write is repeated
//! only while it cannot have reached the application, so each endpoint acts on it at most once.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xianyun_cli_def::config::HttpCheck;
use xianyun_cli_def::workloads::{Failure, Reason};

use crate::deploy::Target;
use crate::k8s::api::Api;
use crate::k8s::object::Id;
use crate::k8s::reach::{NoAnswer, Request};
use crate::k8s::redact::Redactor;
use crate::k8s::rollout::{self, Problem, Unready};
use crate::verdict::route::{Hop, Route};

pub const TIMEOUT: Duration = Duration::from_secs(10);
const BODY_BYTES_SHOWN: usize = 300;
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

pub fn route(target: &Target, namespace: &str, check: &HttpCheck) -> Result<Route> {
    Ok(match (&check.service, &check.host) {
        (Some(name), _) => {
            Route::Service { id: Id::new("v1", "Service", namespace, name), port: check.port.unwrap_or(80) }
        }
        (None, host) => Route::Ingress {
            host: host.clone().context("it has neither `service` nor `host`")?,
            port: target.project.config.cluster.ingress.context("`cluster.ingress` is not set")?,
        },
    })
}

/// Tries until the check passes or the time is up.
pub async fn run(
    target: &Target,
    name: &str,
    namespace: &str,
    check: &HttpCheck,
    timeout: Duration,
) -> Result<Vec<Failure>> {
    let (api, route) = (&target.api, route(target, namespace, check)?);
    let headers = check.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let body = check.body.as_deref().unwrap_or_default();
    let request = match Request::new(&check.method, &route.host(), &check.path, headers, body) {
        Ok(request) => request,
        Err(error) => return Ok(vec![Failure::new(name, Reason::CheckFailed, error.to_string())]),
    };
    let (start, mut pause, mut passed) = (Instant::now(), FIRST_PAUSE, HashSet::new());
    let Miss { message, hop, body, .. } = loop {
        // The last try gets long enough to say something better than that it timed out.
        let patience = timeout.saturating_sub(start.elapsed()).max(Duration::from_secs(5));
        match attempt(api, &route, &request, check, patience, &mut passed).await? {
            None => return Ok(Vec::new()),
            Some(miss) if !miss.may_repeat || start.elapsed() >= timeout => break miss,
            Some(_) => tokio::time::sleep(pause).await,
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    };
    let mut message = format!("{} {}: {message}", request.method, check.path);
    if let Some(body) = body {
        let redactor = Redactor::for_namespaces(api, target.namespaces()?).await?;
        message += &format!("; body: {}", redactor.clipped(body.trim(), BODY_BYTES_SHOWN));
    }
    let Route::Service { id, .. } = route else {
        return Ok(vec![Failure::new(name, Reason::CheckFailed, message)]);
    };
    let pod = match hop {
        Some(Hop::Endpoint(endpoint)) => Some(serde_json::to_value(&endpoint.pod)?),
        _ => None,
    };
    let problem = Problem { pod, ..Problem::new(Reason::CheckFailed, message, true) };
    Ok(vec![rollout::diagnose(api, name, &Unready { id, problem }).await?])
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
        if passed.contains(hop.pod()) {
            continue;
        }
        let answer = hop.send(api, request, patience).await;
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
                        passed.insert(hop.pod().to_owned());
                        continue;
                    }
                }
            }
        };
        return Ok(Some(Miss { message, hop: Some(hop), body, may_repeat }));
    }
    Ok(None)
}
