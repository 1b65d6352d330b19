//! Which dead ends of a Service fail the verdict, and which are what a chart does on purpose.

use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use xianyun_cli_def::workloads::Reason;

use super::Wiring;
use crate::k8s::object::Id;
use crate::k8s::typed::Typed;
use crate::k8s::{pod, service};
use crate::rollout::{self, Problem};
use crate::verdict::judge::causes::routing::{self, Extent};

/// How long an operator gets to make the pods that a Service selects.
const OPERATOR: Duration = Duration::from_secs(10);

pub(super) fn check(wiring: &mut Wiring<'_>) {
    let (snapshot, rules, waited) = (wiring.app.snapshot, wiring.scope.rules, wiring.scope.waited);
    let has_operator = wiring.deployed.iter().any(|each| rollout::is_custom(&each.id));
    let needs = needs(wiring);
    for object in wiring.of_kind("", "Service") {
        let Some(service) = snapshot.get::<Service>(&object.id.namespace, &object.id.name) else { continue };
        let dead_ends = routing::dead_ends(snapshot, service, rules);
        let dead_ports = dead_ends.iter().filter(|each| matches!(each.extent, Extent::DeadPort(_))).count();
        for dead_end in dead_ends {
            let caller = needs.iter().find(|need| need.service == object.id && dead_end.affects(need.port));
            let is_excusable = match dead_end.extent {
                Extent::Parked => true,
                Extent::NoPods => {
                    let has_workloads = wiring
                        .deployed
                        .iter()
                        .any(|it| it.id.is_workload() && it.id.namespace == object.id.namespace);
                    object.id.namespace != object.home && !has_workloads
                }
                Extent::DeadPort(_) => dead_ports < service::ports(service).len(),
                Extent::Strays(_) => false,
            };
            if is_excusable && caller.is_none() {
                if dead_end.extent != Extent::Parked || dead_end.cause.object == object.id {
                    wiring.note(&object.id, dead_end.cause, "; nothing here depends on it");
                }
                continue;
            }
            let age = dead_end.pod.as_ref().map_or(waited, |pod| rules.age(pod::since(pod, "Ready", "True")));
            let may_be_made = dead_end.extent == Extent::NoPods && has_operator && waited < OPERATOR;
            let is_over = dead_end.cause.certain && !may_be_made || age.max(waited) >= object.timeout;
            let message = match caller {
                Some(need) => format!("{}, and {} needs it", dead_end.message, need.by),
                None => dead_end.message,
            };
            wiring.fail(
                object,
                Problem { pod: dead_end.pod, ..Problem::new(Reason::Miswired, message, is_over) },
                dead_end.cause,
            );
        }
    }
    if snapshot.observed.has_unreachable_pods() {
        wiring
            .findings
            .not_checked
            .push("whether pods answer on their ports: the API server cannot reach them".to_owned());
    }
}

struct Need {
    service: Id,
    port: Option<u16>,
    by: String,
}

/// The Services that a check, an Ingress, a route or a pod calls.
fn needs(wiring: &Wiring<'_>) -> Vec<Need> {
    let (app, scope) = (wiring.app, wiring.scope);
    let checks = scope.checked.iter().map(|(name, service, port)| Need {
        service: service.clone(),
        port: Some(*port),
        by: format!("the check {name}"),
    });
    let backends =
        app.backends().iter().filter(|backend| !scope.ignores(&backend.holder)).map(|backend| Need {
            service: backend.service.clone(),
            port: backend.port_number(app.snapshot),
            by: backend.holder.to_string(),
        });
    let calls = app.calls().iter().filter(|call| !pod::has_ended(call.pod)).filter_map(|call| {
        let called = call.service().filter(|called| !service::selects(called, call.pod))?;
        // One try at an address that no setting names shows no need.
        (call.address.is_some() || call.failures() > 1).then_some(())?;
        // A bare host name is taken to mean the first port.
        let port = call.port.or_else(|| service::ports(called).first()?.port.try_into().ok());
        Some(Need { service: called.id(), port, by: call.from.to_string() })
    });
    checks.chain(backends).chain(calls).collect()
}
