//! Whether a controller serves each Ingress and each route of the Gateway API.

use std::time::Duration;

use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use serde_json::Value;
use xianyun_cli_def::workloads::Reason;

use super::{Wiring, annotations};
use crate::application::ingresses::{CLASS_ANNOTATION, Dialect, Ingresses};
use crate::application::routes;
use crate::k8s::json::{self, Fields};
use crate::k8s::object::Id;
use crate::k8s::served::Served;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalList, Typed};
use crate::rollout::Problem;
use crate::verdict::judge::{Cause, Deployed};

/// A controller may see a route before the Service, Secret or Gateway that came with it.
const SECOND_LOOK: Duration = Duration::from_millis(1200);
/// For a controller to start, and to write a status.
const FIRST_WORD: Duration = Duration::from_secs(30);
const OWN_CLASS: &str = "traefik";

pub(super) fn check(wiring: &mut Wiring<'_>) {
    let snapshot = wiring.app.snapshot;
    let served = snapshot.observed.served.as_ref();
    let ingresses = Ingresses::of(snapshot);
    for object in wiring.of_kind("networking.k8s.io", "Ingress") {
        if let Some((served, &(found, dialect))) =
            served.zip(ingresses.all.iter().find(|it| it.0.id() == object.id))
        {
            ingress(wiring, object, found, dialect, served);
        }
    }
    let (mut refused, mut is_behind) = (Vec::new(), false);
    for object in wiring.deployed.clone().into_iter().filter(|each| routes::is_route(&each.id)) {
        let Some(route) = snapshot.custom(&object.id) else { continue };
        let is_own = served.is_some() && has_own_gateway(snapshot, &object.id, route);
        let unserved = served.and_then(|served| match served.broken_rule(&object.id) {
            Some((rule, why)) => Some((format!("/spec/rules/{rule}"), why.to_owned(), SECOND_LOOK)),
            None if is_own && has_router(&object.id, route) && !served.has_loaded(&object.id) => Some((
                "/spec".to_owned(),
                "the controller has accepted it, and not loaded it".to_owned(),
                FIRST_WORD,
            )),
            None => None,
        });
        match refusal(wiring, &object.id, route).or(unserved) {
            Some((_, _, FIRST_WORD)) if served.is_none() => {
                wiring.findings.not_checked.push(format!("{}: no controller has accepted it", object.id));
            }
            Some((field, hint, patience)) => {
                is_behind |= is_own && patience == FIRST_WORD;
                refused.push((object, field, hint, patience));
            }
            None => {}
        }
    }
    // One certain failure ends the wait, and those that the controller has yet to read would lack their reasons.
    for (object, field, hint, patience) in refused {
        not_served(wiring, object, field, hint, if is_behind { FIRST_WORD } else { patience });
    }
}

/// The Gateway that a route's `parentRefs` entry names, or else null.
fn gateway_of<'a>(gateways: &'a [Value], route: &Id, parent: &Value) -> &'a Value {
    let wanted = (parent["namespace"].as_str().unwrap_or(&route.namespace), parent["name"].text());
    gateways.iter().find(|it| (Fields::namespace(*it), Fields::name(*it)) == wanted).unwrap_or(&Value::Null)
}

fn has_own_gateway(snapshot: &Snapshot, id: &Id, route: &Value) -> bool {
    let (gateways, mut parents) =
        (snapshot.uncontrolled("Gateway"), route["spec"]["parentRefs"].list().iter());
    parents.any(|parent| gateway_of(&gateways, id, parent)["spec"]["gatewayClassName"] == OWN_CLASS)
}

/// traefik makes one for each match of an HTTPRoute.
fn has_router(id: &Id, route: &Value) -> bool {
    id.kind == "HTTPRoute"
        && route["spec"]["rules"].list().iter().any(|rule| !rule["matches"].list().is_empty())
}

/// It fails once it has been waited for, unless something else is wrong with it.
fn not_served(wiring: &mut Wiring<'_>, object: &Deployed, field: String, hint: String, patience: Duration) {
    if wiring.findings.failures.iter().all(|other| other.id != object.id) {
        let is_certain = wiring.scope.waited >= patience.min(object.timeout);
        let problem = Problem::new(Reason::Miswired, "the controller does not serve it", is_certain);
        wiring.fail(object, problem, Cause::new(object.id.clone(), field, hint).certain_if(is_certain));
    }
}

fn ingress(wiring: &mut Wiring<'_>, object: &Deployed, found: &Ingress, dialect: Dialect, served: &Served) {
    let id = &object.id;
    if let Some(fault) = served.faults.iter().find(|fault| fault.ingress == *id) {
        let hint = format!("{}{}", fault.reason, advice(&fault.reason));
        return not_served(wiring, object, fault.field.clone(), hint, SECOND_LOOK);
    }
    let mut gaps = Vec::from_iter(annotations::differences(found, dialect));
    if served.without_certificate.contains(id) {
        gaps.push(
            "its TLS Secret is missing or unusable, so it has the cluster's own certificate".to_owned(),
        );
    }
    if dialect == Dialect::Other {
        let snapshot = wiring.app.snapshot;
        let (class, field) = match found.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_deref()) {
            Some(class) => (class, "/spec/ingressClassName".to_owned()),
            None => (
                found.annotation(CLASS_ANNOTATION),
                format!("/metadata/annotations/{}", json::pointer_step(CLASS_ANNOTATION)),
            ),
        };
        let addresses = found.status.iter().flat_map(|it| &it.load_balancer).flat_map(|it| it.ingress.list());
        // An address of the ingress's own is left from when it had another class.
        if !addresses.into_iter().any(|it| it.ip.as_ref() != Some(&served.address)) {
            let may_come = snapshot.get::<IngressClass>("", class).is_some();
            let hint = format!(
                "no controller has taken up the class {class}; `cluster.ingress` serves nginx and traefik"
            );
            return not_served(wiring, object, field, hint, if may_come { FIRST_WORD } else { SECOND_LOOK });
        }
        gaps.push(format!("another controller serves the class {class}, and not at `cluster.ingress`"));
    }
    wiring.findings.not_checked.extend(gaps.into_iter().map(|gap| format!("{id}: {gap}")));
}

fn advice(reason: &str) -> &'static str {
    let known = [
        ("for pathType", "; ingress-nginx refuses it too, so write `pathType: ImplementationSpecific`"),
        ("@kubernetescrd", "; traefik's custom resources are not read here"),
        ("entryPoint", "; the entry points are web (port 80) and websecure (port 443)"),
    ];
    known.into_iter().find(|(sign, _)| reason.contains(sign)).map_or("", |(_, advice)| advice)
}

/// The field and the reason for which one of a route's Gateways does not serve it, and how long that may pass.
fn refusal(wiring: &Wiring<'_>, id: &Id, route: &Value) -> Option<(String, String, Duration)> {
    let (snapshot, parents) = (wiring.app.snapshot, route["spec"]["parentRefs"].list());
    if parents.is_empty() {
        return Some((
            "/spec".to_owned(),
            "it has no `parentRefs`, so no Gateway serves it".to_owned(),
            SECOND_LOOK,
        ));
    }
    let gateways = snapshot.uncontrolled("Gateway");
    parents.iter().enumerate().find_map(|(index, parent)| {
        let field = format!("/spec/parentRefs/{index}");
        let (name, gateway) = (parent["name"].text(), gateway_of(&gateways, id, parent));
        let is_its = |status: &&Value| ["name", "namespace", "sectionName", "port"].iter().all(|key| status["parentRef"][key] == parent[key]);
        let conditions = route["status"]["parents"].list().iter().filter(is_its).flat_map(|it| it["conditions"].list());
        let generation = route["metadata"]["generation"].count();
        let mut current = conditions.filter(|it| it["observedGeneration"].as_i64().is_none_or(|seen| seen >= generation));
        if let Some(failed) = current.clone().find(|it| is_false(it)) {
            let is_meant = |it: &&Value| parent["sectionName"].is_null() || it["name"] == parent["sectionName"];
            let listeners = gateway["status"]["listeners"].list().iter().filter(is_meant);
            let mut faults = listeners.flat_map(|it| it["conditions"].list()).filter(|it| is_false(it));
            let listener = faults.next().filter(|_| failed["type"] == "Accepted").map(said);
            let listener = listener.map(|said| format!("; of its listener in Gateway {name}, {said}{}", advice(&said)));
            let field = if failed["type"] == "Accepted" { field } else { "/spec/rules".to_owned() };
            return Some((field, said(failed) + &listener.unwrap_or_default(), SECOND_LOOK));
        } else if current.any(|it| it["type"] == "Accepted" && it["status"] == "True") {
            return None;
        }
        let class = gateway["spec"]["gatewayClassName"].as_str().unwrap_or(OWN_CLASS);
        let is_asked = snapshot.observed.served.is_some();
        let (hint, patience) = match class {
            _ if is_asked && class != OWN_CLASS && snapshot.lacks(&routes::gateway_class(class)) => {
                (format!("Gateway {name} has the class {class}, which does not exist; `cluster.ingress` serves {OWN_CLASS}"), SECOND_LOOK)
            }
            OWN_CLASS if is_asked && matches!(&*id.kind, "TCPRoute" | "UDPRoute") => {
                (format!("`cluster.ingress` serves no {}", id.kind), SECOND_LOOK)
            }
            _ => (format!("no controller has accepted it for {name}; `cluster.ingress` serves the routes in v1 of Gateways of the class {OWN_CLASS}"), FIRST_WORD),
        };
        Some((field, hint, patience))
    })
}

fn is_false(condition: &Value) -> bool {
    matches!(condition["type"].text(), "Accepted" | "ResolvedRefs") && condition["status"] == "False"
}

fn said(condition: &Value) -> String {
    let parts = [
        &format!("{} is False", condition["type"].text()),
        condition["reason"].text(),
        condition["message"].text(),
    ];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::fixtures::object;
    use crate::verdict::judge::scene::Scene;

    const API: &str = "gateway.networking.k8s.io/v1";

    /// With what the controller has said about `Accepted`, if anything.
    fn route(name: &str, accepted: Option<&str>) -> Value {
        let (parent, rule) = (json!({"name": "main"}), json!({"matches": [{"path": {"value": "/"}}]}));
        let conditions = Vec::from_iter(accepted.map(|it| json!({"type": "Accepted", "status": it})));
        let status = json!({"parents": [{"parentRef": parent, "conditions": conditions}]});
        object(
            API,
            "HTTPRoute",
            name,
            json!({"spec": {"parentRefs": [parent], "rules": [rule]}, "status": status}),
        )
    }

    /// The routes that fail after some seconds, and whether that is certain.
    fn failing(routes: &[Value], loaded: &[&str], seconds: u64) -> Vec<(String, bool)> {
        let gateway = object(API, "Gateway", "main", json!({"spec": {"gatewayClassName": OWN_CLASS}}));
        let mut scene = Scene::of(&[routes, &[gateway]].concat());
        let routers = loaded.iter().map(|name| (format!("httproute-shop-{name}-gw-shop-main-0-a"), None));
        scene.snapshot.observed.served = Some(Served { routers: routers.collect(), ..Served::default() });
        scene.scope.waited = Duration::from_secs(seconds);
        scene.wiring().failures.into_iter().map(|it| (it.id.name, it.problem.certain)).collect()
    }

    #[test]
    fn an_accepted_route_is_waited_for_until_it_is_loaded() {
        let routes = [route("web", Some("True"))];
        assert_eq!(failing(&routes, &["web"], 0), []);
        assert_eq!(failing(&routes, &["web-2"], 2), [("web".to_owned(), false)]);
        assert_eq!(failing(&routes, &[], 30), [("web".to_owned(), true)]);
    }

    #[test]
    fn a_refusal_waits_for_the_controllers_word_on_the_other_routes() {
        let beside =
            |other| failing(&[route("refused", Some("False")), route("other", other)], &["other"], 2);
        assert_eq!(beside(Some("True")), [("refused".to_owned(), true)]);
        assert!(matches!(&beside(None)[..], [(_, false), (_, false)]));
    }
}
