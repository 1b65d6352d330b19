//! A pod is told to call something that is not there. Many addresses are optional, so one that leads
//! nowhere is never a failure by itself: it explains one.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Service};
use percent_encoding::percent_decode_str;
use xianyun_cli_def::workloads::Reason;

use super::settings::{self, Setting};
use super::{Case, Cause, alternatives, nearest, routing};
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalText, Typed};
use crate::k8s::{pod, service};
use crate::rollout::evidence::states_an_error;

/// How programs say that they could not reach a server.
const UNREACHED: [&str; 15] = [
    "refused",
    "connect",
    "resolv",
    "no such host",
    "not known",
    "bad address",
    "enotfound",
    "eai_again",
    "unknownhost",
    "translate host",
    "timed out",
    "timeout",
    "unreachable",
    "unavailable",
    "bad gateway",
];
/// A pod that is not ready may be starting, and logging about a server that it can do without.
const STARTING: Duration = Duration::from_secs(10);

/// A server inside the cluster, as a pod's settings name it.
pub struct Address {
    pub(super) setting: Setting,
    /// The variable that holds the port, where that is another.
    port_setting: Option<Setting>,
    pub(super) host: String,
    pub(super) password: Option<String>,
    pub namespace: String,
    pub service: String,
    pub port: Option<u16>,
}

impl Address {
    pub fn find<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Arc<Service>> {
        snapshot.get(&self.namespace, &self.service)
    }

    /// Callers of a headless Service or an ExternalName can use any port.
    pub fn missing_port(&self, service: &Service) -> Option<Cause> {
        let (port, spec) = (self.port?, service.spec.as_ref()?);
        let takes_any = spec.type_.text() == "ExternalName" || spec.cluster_ip.text() == "None";
        let has_it = service::ports(service).iter().any(|each| each.port == i32::from(port));
        (!takes_any && !has_it && !self.is_local()).then(|| self.blame_port(service, port))
    }

    fn blame_port(&self, service: &Service, port: u16) -> Cause {
        let setting = self.port_setting.as_ref().unwrap_or(&self.setting);
        let (place, name, ports) = (setting.describe(), service.name(), service::spell_ports(service));
        setting
            .blame(format!("{place} points at port {port} of Service {name}, which has {ports}"))
            .certain_if(true)
    }

    /// Whether a line of a log names this host, and says that something could not be reached.
    pub fn is_unreached_in(&self, line: &str) -> bool {
        let line = line.to_lowercase();
        let mut words = line.split(|c: char| !c.is_alphanumeric() && !"-._".contains(c));
        let has_failed =
            ["cannot", "can't", "could not", "unable", "fail", "error"].iter().any(|it| line.contains(it));
        // On their own, "connecting to db" and "timeout=5" are no complaints.
        let counts = |sign: &str| has_failed || !["connect", "resolv", "timeout"].contains(&sign);
        words.any(|word| word.trim_end_matches('.') == self.host)
            && UNREACHED.iter().any(|sign| line.contains(sign) && counts(sign))
    }

    fn is_local(&self) -> bool {
        matches!(&*self.host, "localhost" | "127.0.0.1")
    }
}

pub fn of(snapshot: &Snapshot, pod: &Pod) -> Vec<Address> {
    let all = settings::of(snapshot, pod);
    let mut addresses = Vec::new();
    for setting in
        all.iter().filter(|each| !each.name_has(&["IMAGE", "LISTEN", "BIND", "ORIGIN", "PASS", "TOKEN"]))
    {
        let name = setting.name.to_uppercase();
        let stem = ["HOSTNAME", "HOST", "ADDRESS", "ADDR", "SERVER", "SERVICE", "ENDPOINT"]
            .iter()
            .find_map(|end| name.strip_suffix(end));
        let stem = stem.filter(|stem| !stem.is_empty());
        for word in setting.value.split(|c: char| c.is_whitespace() || ",;'\"".contains(c)) {
            let Some((host, mut port, password)) = parse(word, stem.is_some(), !name.is_empty()) else {
                continue;
            };
            let Some((namespace, service)) = resolve(snapshot, pod.namespace(), &host) else { continue };
            let sibling = stem
                .and_then(|stem| all.iter().find(|each| each.name.to_uppercase() == format!("{stem}PORT")));
            let port_setting = sibling.filter(|_| port.is_none()).cloned();
            port = port.or_else(|| port_setting.as_ref()?.value.trim().parse().ok());
            addresses.push(Address {
                setting: setting.clone(),
                port_setting,
                host,
                password,
                namespace,
                service,
                port,
            });
        }
    }
    addresses
}

/// The host, port and password in a URL, in `host:port`, or in a bare host.
fn parse(word: &str, may_be_bare: bool, is_variable: bool) -> Option<(String, Option<u16>, Option<String>)> {
    let (scheme, rest) = word.split_once("://").unwrap_or(("", word.rsplit('=').next()?));
    let authority = if scheme.is_empty() { rest } else { rest.split(['/', '?', '#']).next()? };
    let (user, place) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (host, port) = match place.split_once(':') {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (place, None),
    };
    let is_address = !scheme.is_empty()
        || may_be_bare
        || word.starts_with("host=")
        || port > Some(79) && (is_variable || word.contains('='));
    let is_name = host.starts_with(|c: char| c.is_ascii_alphabetic())
        && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let usual = match scheme.rsplit([':', '=']).next()?.split('+').next()? {
        "http" | "ws" => Some(80),
        "https" | "wss" => Some(443),
        "postgres" | "postgresql" => Some(5432),
        "mysql" | "mariadb" => Some(3306),
        "redis" => Some(6379),
        "mongodb" => Some(27017),
        "amqp" => Some(5672),
        "file" | "s3" | "gs" | "unix" | "sqlite" => return None,
        _ => None,
    };
    let password = user
        .split_once(':')
        .map(|(_, password)| percent_decode_str(password).decode_utf8_lossy().into_owned());
    (is_address && (is_name || host == "127.0.0.1")).then(|| (host.to_lowercase(), port.or(usual), password))
}

/// The namespace and Service that a name would resolve to; `None` for a name outside the cluster.
fn resolve(snapshot: &Snapshot, own: &str, host: &str) -> Option<(String, String)> {
    let (namespace, service) = match host.trim_end_matches('.').split('.').collect::<Vec<_>>()[..] {
        _ if host == "127.0.0.1" => (own, "localhost"),
        [service] => (own, service),
        [service, namespace, "svc", ..] | [_, service, namespace, "svc", ..] => (namespace, service),
        [_, service] if snapshot.get::<Service>(own, service).is_some() => (own, service),
        [service, namespace] | [_, service, namespace] if snapshot.knows::<Service>(namespace) => {
            (namespace, service)
        }
        _ => return None,
    };
    Some((namespace.to_owned(), service.to_owned()))
}

pub(super) fn cause(case: Case<'_>) -> Option<Cause> {
    let pod = case.pod()?;
    let is_unreached = case.logged(&UNREACHED).is_some();
    let has_waited = case.problem.reason != Reason::NotReady || case.rules.age(pod.created()) >= STARTING;
    let mut leads = Vec::new();
    for address in of(case.snapshot, pod) {
        let is_named = is_unreached && case.logged(&[&address.host]).is_some();
        let Some(cause) = wrong(case, pod, &address, is_named).or_else(|| miswired(case, &address)) else {
            continue;
        };
        // A log that tells of something else speaks against all but a plain slip.
        let has_other_error = case.logs.iter().any(|line| states_an_error(line));
        if is_unreached || cause.certain && !has_other_error {
            let certain = cause.certain && is_unreached && has_waited && !case.rules.more_may_come;
            leads.push(((!is_named, !cause.certain), cause.certain_if(certain)));
        }
    }
    // Where the log names a server that is there, an optional one that is not says nothing.
    let names_another = of(case.snapshot, pod)
        .iter()
        .any(|each| each.find(case.snapshot).is_some() && case.logged(&[&each.host]).is_some());
    leads.retain(|(rank, _)| *rank != (true, true) || !names_another);
    leads.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, cause)| cause)
}

/// It is certain where the address is a near miss.
fn wrong(case: Case<'_>, pod: &Pod, address: &Address, is_named: bool) -> Option<Cause> {
    let (snapshot, Address { setting, namespace, service: name, .. }) = (case.snapshot, address);
    let (place, host) = (setting.describe(), if setting.is_secret { "a host" } else { &address.host });
    if address.is_local() {
        let port = address.port.filter(|port| !routing::open_ports(snapshot, pod).contains(port))?;
        let has_port = |each: &&Arc<Service>| {
            service::ports(each).iter().any(|it| it.port == i32::from(port)) && !service::selects(each, pod)
        };
        let meant = snapshot
            .all::<Service>(namespace)
            .find(has_port)
            .filter(|_| pod::containers(pod).count() == 1)?;
        return Some(setting.blame(format!(
            "{place} names the pod itself, and port {port} is served by Service {}",
            meant.name()
        )));
    }
    let Some(found) = address.find(snapshot) else {
        let elsewhere = snapshot.everywhere::<Service>().find(|each| each.name() == name);
        if !(snapshot.knows::<Service>(namespace) || is_named && elsewhere.is_some()) {
            return None;
        }
        let names = || snapshot.all::<Service>(namespace).map(|each| each.name());
        let others = match elsewhere {
            Some(it) => format!("use {}.{}", it.name(), it.namespace()),
            None => alternatives(name, names()),
        };
        let is_near = elsewhere.is_some() || nearest(name, names()).is_some();
        let hint = format!("{place} names {host}, which is no Service in {namespace}; {others}");
        return Some(
            setting.blame(hint).certain_if(is_near || is_named && case.problem.reason == Reason::CheckFailed),
        );
    };
    // Callers of a headless Service reach the pods' own ports.
    let (port, is_headless) = (address.port?, found.spec.as_ref()?.cluster_ip.text() == "None");
    let mut pods =
        snapshot.all::<Pod>(namespace).filter(|pod| service::selects(found, pod) && pod::is_serving(pod));
    match is_headless && pods.any(|pod| routing::refuses(snapshot, pod, port)) {
        true => Some(address.blame_port(found, port)),
        false => address.missing_port(found),
    }
}

/// The address is right, and the Service leads nowhere.
fn miswired(case: Case<'_>, address: &Address) -> Option<Cause> {
    let faults = routing::faults(case.snapshot, address.find(case.snapshot)?, case.rules);
    faults.into_iter().find(|fault| fault.affects(address.port)).map(|fault| fault.cause)
}
