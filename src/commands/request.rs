//! `request`: one HTTP request, and what it made the pods log.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use xianyun_cli_def::config::json_path;
use xianyun_cli_def::workloads::{RequestArgs, RequestReport};

use super::scope;
use crate::application::{Application, routes};
use crate::deploy::risks::Risks;
use crate::deploy::{Environment, plan};
use crate::k8s::reach::{Request, Response};
use crate::k8s::redact::Redactor;
use crate::k8s::typed::Typed;
use crate::k8s::{pod, service};
use crate::session::Impact;
use crate::session::output::{Report, one_line};
use crate::sys::files;
use crate::verdict::checks::answer::Answer;
use crate::verdict::judge::names::alternatives;
use crate::verdict::judge::{Entrance, Exchange, Observation, Symptom};
use crate::verdict::observe;
use crate::verdict::proxies;

const TIMEOUT: Duration = Duration::from_secs(30);
const BODY_BYTES: usize = 8 * 1024;
const HTTPS: &str = "https://";
const HEADERS_SHOWN: usize = 40;
const LINE_BYTES: usize = 300;
/// For each pod, and for all together.
const LINES_OF_A_POD: usize = 25;
const LINES_SHOWN: usize = 60;

pub async fn review(env: &Environment, args: &RequestArgs) -> Result<Impact> {
    let route = route(env, args).await?;
    impact(env, args, &route, &request(args, &route)?)
}

fn impact(env: &Environment, args: &RequestArgs, route: &Entrance, request: &Request) -> Result<Impact> {
    let place = match route {
        Entrance::Service { id, port } => format!("{id}, port {port}"),
        Entrance::Ingress { host, port } => format!("{host}, at 127.0.0.1:{port}"),
    };
    let impact = env.cluster.describe(Impact::new(&env.project))?;
    let impact = impact.detail("Sends", format!("{} {} to {place}", request.method, request.path));
    let impact =
        env.ask_if_external(impact.pin(files::digest(args.header.iter().chain(&body_to_send(args)))))?;
    let impact = if matches!(route, Entrance::Ingress { .. }) {
        Entrance::ask_for_ingress(env, impact)?
    } else {
        impact
    };
    Ok(if request.method.is_safe() { impact.unchanging() } else { env.safeguard.ask_if_unsaved(impact) })
}

pub async fn command(env: &Environment, args: &RequestArgs) -> Result<RequestReport> {
    let route = route(env, args).await?;
    let request = request(args, &route)?;
    plan::gate(env, &impact(env, args, &route, &request)?, &Risks::new(), true, args.yes.yes)?;
    if !request.method.is_safe() {
        env.safeguard.save("request").await?;
    }

    proxies::catch_up(env).await?;
    let (api, mut exchange) = (&env.api, Exchange::new("request", &route, &args.path, Timestamp::now()));
    let hop = route.hops(api, true).await?.map(|mut hops| hops.remove(0));
    let answer = match &hop {
        Ok(hop) => hop.send(api, &request, TIMEOUT).await.map_err(|error| error.to_string()),
        Err(why) => Err(why.clone()),
    };
    exchange.pod = hop.iter().find_map(|hop| Some(hop.pod()?.uid().to_owned()));
    answer.iter().for_each(|response| exchange.answered(response));
    if !request.method.is_safe() {
        tokio::time::sleep(observe::AFTERMATH).await;
    }
    let observation = observe::request(env, exchange).await?;
    let redactor = Redactor::for_namespaces(api, env.namespaces()?).await?;
    let logs = logs(&observation, &redactor);
    let cause = match &answer {
        Ok(response) if response.status < 500 => None,
        _ => observe::judged(env, &observation).await?.failures.remove(0).cause,
    };
    let hint = cause
        .filter(|cause| !cause.hint.is_empty())
        .map(|cause| redactor.clipped(&cause.hint, 2 * LINE_BYTES));
    let response = answer.map_err(|why| {
        anyhow!(
            "{}",
            std::iter::once(redactor.text(&why))
                .chain(hint.clone())
                .chain(logs.clone())
                .collect::<Vec<_>>()
                .join("\n")
        )
    })?;

    let mut headers = BTreeMap::new();
    for name in response.headers.keys().take(HEADERS_SHOWN) {
        let values =
            response.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        headers.insert(
            redactor.text(name.as_str()),
            redactor.clipped(&values.collect::<Vec<_>>().join(", "), LINE_BYTES),
        );
    }
    let (body, answer) = (body(&response, &redactor), Answer::of(&response.body));
    let differences = expected(args).filter_map(|(path, wanted)| answer.difference(path, wanted, wanted));
    let unexpected = differences.map(|text| redactor.clipped(&text, LINE_BYTES)).collect();
    Ok(RequestReport {
        status: response.status,
        headers,
        body,
        unexpected,
        logs,
        hint,
        checkpoint: env.safeguard.id(),
    })
}

fn body(response: &Response, redactor: &Redactor) -> String {
    match response.body.contains(&0) {
        true => format!("({} bytes that are not text)", response.body.len()),
        false => redactor.clipped(&String::from_utf8_lossy(&response.body), BODY_BYTES),
    }
}

/// The lines of the pod that was asked come first.
fn logs(observation: &Observation, redactor: &Redactor) -> Vec<String> {
    let (snapshot, Symptom::Request(exchange)) = (&observation.snapshot, &observation.symptom) else {
        return Vec::new();
    };
    let mut pods: Vec<_> =
        snapshot.everywhere::<Pod>().filter_map(|pod| Some((pod, exchange.logs.get(pod.uid())?))).collect();
    pods.sort_by_key(|(pod, _)| exchange.pod.as_deref() != Some(pod.uid()));
    let mut lines = Vec::new();
    for (pod, logged) in pods {
        let (name, last) = (snapshot.workload_of(pod).name, logged.len().saturating_sub(LINES_OF_A_POD));
        lines.extend(
            logged[last..].iter().map(|line| format!("{name}: {}", redactor.clipped(line, LINE_BYTES))),
        );
    }
    lines.truncate(LINES_SHOWN);
    lines
}

fn request(args: &RequestArgs, route: &Entrance) -> Result<Request> {
    let mut headers = Vec::new();
    for header in &args.header {
        let (name, value) = header.split_once(':').context("write a header as \"Name: value\"")?;
        headers.push((name.trim(), value.trim()));
    }
    if args.json.is_some() && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
        headers.push(("Content-Type", "application/json"));
    }
    for (path, _) in expected(args) {
        json_path(path).map_err(anyhow::Error::msg)?;
    }
    let body = body_to_send(args);
    let method = args.method.as_deref().unwrap_or(if body.is_some() { "POST" } else { "GET" });
    let body = body.as_deref().unwrap_or_default();
    let mut request = Request::new(method, &route.host(), &args.path, headers, body)?;
    request.is_https = args.target.to_lowercase().starts_with(HTTPS);
    Ok(request)
}

fn body_to_send(args: &RequestArgs) -> Option<String> {
    args.json.as_ref().map(|json| Value::Object(json.0.clone()).to_string()).or_else(|| args.body.clone())
}

fn expected(args: &RequestArgs) -> impl Iterator<Item = (&String, &Value)> {
    args.expect.iter().flat_map(|expect| &expect.0)
}

/// Only what lies in the project's namespaces can be named, so the target is never any other address.
async fn route(env: &Environment, args: &RequestArgs) -> Result<Entrance> {
    let namespaces = scope::namespaces(env, args.namespace.as_deref())?;
    let own = env.namespaces()?;
    ensure!(
        namespaces.iter().all(|each| own.contains(each)),
        "the project has nothing in the namespace {}",
        namespaces[0]
    );
    let snapshot = observe::routes(env, &namespaces).await?;

    let lower = args.target.to_lowercase();
    let name = ["svc/", "service/", HTTPS].iter().find_map(|kind| lower.strip_prefix(kind)).unwrap_or(&lower);
    let is_meant =
        |each: &&Arc<Service>| each.name() == name || format!("{}.{}", each.name(), each.namespace()) == name;
    match snapshot
        .everywhere::<Service>()
        .filter(|each| !lower.starts_with(HTTPS) && is_meant(each))
        .collect::<Vec<_>>()[..]
    {
        [found] => {
            let tcp = service::ports(found).iter().filter(|port| pod::protocol(&port.protocol) == "TCP");
            let usual = tcp.min_by_key(|port| port.port != 80).and_then(|port| port.port.try_into().ok());
            return Ok(Entrance::Service { id: found.id(), port: args.port.or(usual).unwrap_or(80) });
        }
        [] => {}
        _ => bail!("there is a Service {name} in several namespaces; give the namespace"),
    }
    let config = &env.project.config;
    let application = Application::observed(&snapshot);
    let rules = application.backends().iter();
    let hosts: Vec<String> = rules
        .map(|rule| rule.host.clone())
        .chain(config.hostnames.iter().map(|it| it.to_lowercase()))
        .collect();
    let is_routed = name.contains('.') && routes::serving(application.backends(), name, &args.path).is_some();
    if !is_routed && !hosts.iter().any(|host| host == name) {
        let known =
            snapshot.everywhere::<Service>().map(|each| each.name()).chain(hosts.iter().map(String::as_str));
        bail!(
            "{name:?} is no Service or ingress host of the project; {}",
            alternatives(name, known.filter(|it| !it.is_empty()))
        );
    }
    ensure!(args.port.is_none(), "a port goes with a Service; a host is reached at `cluster.ingress`");
    Entrance::ingress(env, name)
}

impl Report for RequestReport {
    fn has_failed(&self) -> bool {
        !self.unexpected.is_empty()
    }

    fn render(&self) -> String {
        let mut text = format!("HTTP {}\n", self.status);
        for (name, value) in &self.headers {
            let _ = writeln!(text, "{name}: {}", one_line(value));
        }
        let _ = writeln!(text, "\n{}\n", self.body.trim_end());
        for (label, lines) in [
            ("unexpected", &self.unexpected[..]),
            ("log", &self.logs[..]),
            ("hint", self.hint.as_slice()),
            ("checkpoint", self.checkpoint.as_slice()),
        ] {
            for line in lines {
                let _ = writeln!(text, "{label}: {line}");
            }
        }
        text
    }
}
