//! HTTP checks. The request goes through the API server to a ready pod of the Service, so it
//! needs no published port, and a pod that is shutting down never answers for a new one.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use http_body_util::BodyExt;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use xianyun_cli_def::config::HttpCheck;
use xianyun_cli_def::workloads::{Failure, Reason};

use crate::k8s::POLL;
use crate::k8s::api::{self, Api, Resource};
use crate::k8s::json::Fields;
use crate::k8s::object::Id;
use crate::k8s::redact::Redactor;
use crate::k8s::rollout::{self, Problem, Unready};

/// How much of a body is searched.
const BODY_BYTES: usize = 4 * 1024 * 1024;
const BODY_BYTES_SHOWN: usize = 300;
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`').add(b'\\');

/// Why one try did not pass.
#[derive(Default)]
struct Miss {
    message: String,
    pod: Option<Value>,
    body: Option<String>,
}

/// Tries until the check passes or the time is up.
pub async fn run(
    api: &Api,
    name: &str,
    namespace: &str,
    check: &HttpCheck,
    timeout: Duration,
) -> Result<Option<Failure>> {
    if leaves_its_root(&check.path) {
        return Ok(Some(Failure::new(
            name,
            Reason::CheckFailed,
            "its path must start with / and have no `..`",
        )));
    }
    let service = Id::new("v1", "Service", namespace, &check.service);
    let start = Instant::now();
    let Miss { mut message, pod, body } = loop {
        // The last try gets long enough to say something better than that it timed out.
        let patience = timeout.saturating_sub(start.elapsed()).max(Duration::from_secs(5));
        match attempt(api, &service, check, patience).await? {
            None => return Ok(None),
            Some(miss) if start.elapsed() >= timeout => break miss,
            Some(_) => tokio::time::sleep(POLL).await,
        }
    };
    if let Some(body) = body {
        let redactor = Redactor::for_namespaces(api, [namespace.to_owned()].into()).await?;
        message += &format!("; body: {}", redactor.clipped(body.trim(), BODY_BYTES_SHOWN));
    }
    let problem = Problem { pod, ..Problem::new(Reason::CheckFailed, message, true) };
    rollout::diagnose(api, name, &Unready { id: service, problem }).await.map(Some)
}

/// The path is appended to one in the API, where this client may read every Secret.
fn leaves_its_root(path: &str) -> bool {
    let route = path.split('?').next().unwrap_or_default();
    !route.starts_with('/')
        || percent_decode_str(route).decode_utf8_lossy().split(['/', '\\']).any(|step| step == "..")
}

async fn attempt(api: &Api, id: &Id, check: &HttpCheck, patience: Duration) -> Result<Option<Miss>> {
    let (pod, port) = match backend(api, id, check.port).await? {
        Ok(found) => found,
        Err(message) => return Ok(Some(Miss { message, ..Miss::default() })),
    };
    let target = format!("{}:{port}", pod.name());
    let proxy = format!("{}/proxy", Resource::builtin("v1", "Pod").path_of(&id.namespace, &target)?);
    let url = format!("{proxy}{}", utf8_percent_encode(&check.path, ESCAPED));
    let answer = tokio::time::timeout(patience, fetch(api, &url)).await;
    let answer = answer.unwrap_or_else(|_| Err(anyhow!("none within {} s", patience.as_secs())));
    // The proxy puts its own path before the links in a page.
    let (problem, body) = match answer.map(|(status, body)| (status, body.replace(&proxy, ""))) {
        Err(error) => (format!("no answer from the pod's port {port}: {error:#}"), None),
        Ok((status, body)) if status != check.status => {
            (format!("status {status}, not {}", check.status), Some(body))
        }
        Ok((_, body)) => match &check.contains {
            Some(wanted) if !body.contains(wanted) => (format!("no {wanted:?} in the answer"), Some(body)),
            _ => return Ok(None),
        },
    };
    Ok(Some(Miss { message: format!("GET {}: {problem}", check.path), pod: Some(pod), body }))
}

/// The newest ready pod behind a Service's port, with the pod's own port; or why there is none.
async fn backend(api: &Api, id: &Id, port: u16) -> Result<Result<(Value, i64), String>> {
    let Some(service) = api.get(id).await? else {
        return Ok(Err("there is no such Service; is the check's `namespace` right?".to_owned()));
    };
    let ports = service["spec"]["ports"].list();
    let Some(served) = ports.iter().find(|each| each["port"] == port && each["protocol"] == "TCP") else {
        let ports: Vec<String> = ports.iter().map(|each| each["port"].to_string()).collect();
        return Ok(Err(format!("the Service has no TCP port {port}; it has {}", ports.join(", "))));
    };
    let labels = rollout::selector(&service["spec"]["selector"]);
    if labels.is_empty() {
        return Ok(Err("the Service has no selector, so it has no pods to ask".to_owned()));
    }
    let pods = api.list(("v1", "Pod"), &id.namespace, &[("labelSelector", &labels)]).await?;
    let ready =
        pods.into_iter().filter(|pod| !pod.is_terminating() && pod.condition("Ready", "True").is_some());
    let Some(pod) = ready.max_by_key(|pod| pod["metadata"]["creationTimestamp"].time()) else {
        return Ok(Err(format!("the Service's selector {labels} matches no ready pod")));
    };
    let target = &served["targetPort"];
    let named = rollout::containers(&pod)
        .flat_map(|(spec, ..)| spec["ports"].list())
        .find(|each| each["name"] == *target);
    Ok(match target.as_i64().or(named.map(|named| named["containerPort"].count())) {
        Some(number) => Ok((pod, number)),
        None => Err(format!("the pod {} has no port named {target}", pod.name())),
    })
}

async fn fetch(api: &Api, url: &str) -> Result<(u16, String)> {
    let request = http::Request::get(url).body(kube::client::Body::empty())?;
    let response = api.client.send(request).await.map_err(api::explain)?;
    let status = response.status().as_u16();
    let mut body = response.into_body();
    let mut bytes = Vec::new();
    while bytes.len() < BODY_BYTES
        && let Some(frame) = body.frame().await
    {
        bytes.extend(frame.map_err(api::explain)?.into_data().unwrap_or_default());
    }
    // The API server's own refusal must not pass for the status that the check expects.
    match serde_json::from_slice::<Value>(&bytes) {
        Ok(refusal) if refusal["kind"] == "Status" && refusal["status"] == "Failure" => {
            Err(anyhow!("{}", refusal["message"].text()))
        }
        _ => Ok((status, String::from_utf8_lossy(&bytes).into_owned())),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_stays_below_the_proxy() {
        for path in ["/../../secrets", "/a/%2e%2E/b", "/a%2f..%2fb", "relative", "/.."] {
            assert!(super::leaves_its_root(path), "{path}");
        }
        assert!(!super::leaves_its_root("/a..b/?next=/../c"));
    }
}
