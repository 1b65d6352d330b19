//! Which rules are not served, and the controller's reason, from its routers and its log.

use k8s_openapi::api::networking::v1::Ingress;
use serde_json::Value;

use super::table::{Outcome, Table};
use super::traefik::{GATEWAYS, Loaded, PUBLISHED, provider};
use crate::application::ingresses::{Dialect, Ingresses};
use crate::cluster::driver::native::addresses::NODE_IP;
use crate::k8s::json::{self, Fields};
use crate::k8s::served::{Fault, Served};
use crate::k8s::typed::{OptionalLabels, OptionalList, OptionalText, Typed};
use crate::session::output::{clip, one_line};

const REASON_BYTES: usize = 400;
/// How those of traefik's messages begin that leave an Ingress served.
const NO_CERTIFICATE: [&str; 2] = ["Error configuring TLS", "Error loading TLS certificates"];
const NO_STATUS: &str = "Error while updating ingress status";

/// `log` holds what traefik wrote while it read these very Ingresses.
pub fn find(ingresses: &Ingresses<'_>, table: &Table, loaded: &Loaded, log: &str) -> Served {
    let lines: Vec<Value> = log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let mut served = Served::at(NODE_IP.to_string());
    for &(ingress, dialect) in ingresses.all.iter().filter(|(_, dialect)| *dialect != Dialect::Other) {
        let (id, said) = (ingress.id(), lines.iter().filter(|line| is_about(line, ingress, dialect)));
        let is_about_tls =
            |line: &Value| NO_CERTIFICATE.iter().any(|it| line["message"].text().starts_with(it));
        if said.clone().any(is_about_tls) {
            served.without_certificate.push(id.clone());
        }
        let mut errors =
            said.filter(|it| it["level"] == "error" && !is_about_tls(it) && it["message"] != NO_STATUS);
        let logged = errors.next_back().map(|line| match line["error"].as_str() {
            Some(error) => format!("{}: {error}", line["message"].text()),
            None => line["message"].text().to_owned(),
        });
        let mut outcomes = table.outcomes.iter().filter(|it| it.backend.holder == id);
        let failed = outcomes.find_map(|it| Some((it.backend.fields.path.clone(), why_not(it, loaded)?)));
        let (field, reason) = match (resource_backend(ingress), failed, logged) {
            (Some(field), ..) => (field, "a backend must be a Service".to_owned()),
            (_, Some((field, Some(reason))), _) | (_, Some((field, None)), Some(reason)) => (field, reason),
            (_, Some((field, None)), None) => {
                let made =
                    loaded.routers.values().filter(|it| it.origin()[..2] == [&*id.namespace, &*id.name]);
                let error = made.flat_map(|router| &router.error).next().cloned();
                (field, error.unwrap_or("the controller has made no router for this rule".to_owned()))
            }
            (_, None, Some(reason)) => ("/spec".to_owned(), reason),
            (None, None, None) => continue,
        };
        let field = field_named_by(ingress, &reason).unwrap_or(field);
        served.faults.push(Fault { ingress: id, field, reason: clip(&one_line(&reason), REASON_BYTES) });
    }
    for (name, router) in loaded.routers.iter().filter(|(name, _)| name.ends_with(GATEWAYS)) {
        let filter =
            router.service.contains("-err-wrr").then_some("it has a filter that traefik does not support");
        let reason = router.error.first().map(String::as_str).or(filter);
        served.routers.insert(name.clone(), reason.map(|reason| clip(&one_line(reason), REASON_BYTES)));
    }
    served
}

fn is_about(line: &Value, ingress: &Ingress, dialect: Dialect) -> bool {
    // Some lines have "namespace/name rule-0 path-0" for the name, and those on canaries no provider.
    let name = line["ingress"].text().split(' ').next().and_then(|name| name.rsplit('/').next());
    line["providerName"].as_str().unwrap_or(provider(Dialect::Nginx)) == provider(dialect)
        && line["namespace"] == ingress.namespace()
        && name == Some(ingress.name())
}

/// `None` if the rule is served, and otherwise the reason if it is known.
fn why_not(outcome: &Outcome, loaded: &Loaded) -> Option<Option<String>> {
    if outcome.routers.is_empty() {
        return Some(outcome.obstacle.clone());
    }
    outcome.routers.iter().find_map(|name| {
        let name = format!("{name}@{PUBLISHED}");
        match loaded.routers.get(&name).or(loaded.tcp_routers.get(&name)) {
            Some(router) => router.error.first().cloned().map(Some),
            None => Some(None),
        }
    })
}

/// Each path's field, with the path, its type, and whether it leads to a Service.
fn paths(ingress: &Ingress) -> impl Iterator<Item = (String, &str, &str, bool)> {
    let rules = ingress.spec.iter().flat_map(|spec| spec.rules.list()).enumerate();
    rules.flat_map(|(index, rule)| {
        rule.http.iter().flat_map(|http| &http.paths).enumerate().map(move |(at, it)| {
            let field = format!("/spec/rules/{index}/http/paths/{at}");
            (field, it.path.text(), &*it.path_type, it.backend.service.is_some())
        })
    })
}

fn resource_backend(ingress: &Ingress) -> Option<String> {
    let default = ingress.spec.as_ref()?.default_backend.as_ref().filter(|it| it.service.is_none());
    let path = paths(ingress).find(|(.., is_service)| !is_service).map(|(field, ..)| field + "/backend");
    path.or(default.map(|_| "/spec/defaultBackend".to_owned()))
}

/// The field that a reason speaks of: a path, or the annotation that has the most of its words.
fn field_named_by(ingress: &Ingress, reason: &str) -> Option<String> {
    let reason = reason.to_lowercase();
    if reason.contains("for pathtype") {
        let is_plain = |path: &str| path.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c));
        let found =
            paths(ingress).find(|(_, path, kind, _)| *kind != "ImplementationSpecific" && !is_plain(path));
        return found.map(|(field, ..)| field + "/pathType");
    } else if reason.contains("regexp") || reason.contains("the same rule") {
        return None;
    }
    let keys = ingress.metadata.annotations.map_or_empty().keys();
    let scored = keys.filter_map(|key| {
        let words = key.split_once(".ingress.kubernetes.io/")?.1.split(['-', '.']);
        let found = words.clone().filter(|word| reason.contains(word.trim_end_matches('s'))).count();
        (2 * found >= words.count()).then_some((found, key))
    });
    scored.max().map(|(_, key)| format!("/metadata/annotations/{}", json::pointer_step(key)))
}
