//! Which faults of a Service fail the verdict, and which are what a chart does on purpose.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Service};
use xianyun_cli_def::workloads::Reason;

use super::{Deployed, Look};
use crate::deploy::Environment;
use crate::k8s::object::Id;
use crate::k8s::reach::Dial;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::Typed;
use crate::k8s::{pod, service};
use crate::project::namespace_or_default;
use crate::rollout::{self, Problem};
use crate::verdict::causes::addresses;
use crate::verdict::causes::ingress::Backend;
use crate::verdict::causes::routing::{self, Extent};

/// How long an operator gets to make the pods that a Service selects.
const OPERATOR: Duration = Duration::from_secs(10);

/// Says whether any Service has a fault, even an excusable one.
pub(super) fn check(
    env: &Environment,
    snapshot: &Snapshot,
    deployed: &[&Deployed<'_>],
    backends: &[Backend],
    waited: Duration,
    look: &mut Look,
) -> Result<bool> {
    let (rules, mut has_faults, mut needs) = (env.rules()?, false, None);
    let has_operator = deployed.iter().any(|each| rollout::is_custom(each.id));
    for object in deployed.iter().filter(|each| each.id.group_kind() == ("", "Service")) {
        let Some(service) = snapshot.get::<Service>(&object.id.namespace, &object.id.name) else { continue };
        let faults = routing::faults(snapshot, service, rules);
        let dead = faults.iter().filter(|fault| matches!(fault.extent, Extent::DeadPort(_))).count();
        let home = namespace_or_default(&env.project.config.deployers[object.deployer].namespace);
        let is_abroad = object.id.namespace != home
            && !deployed.iter().any(|each| each.id.is_workload() && each.id.namespace == object.id.namespace);
        for fault in faults {
            has_faults = true;
            let needs = needs.get_or_insert_with(|| needed(env, snapshot, backends));
            let caller = needs.iter().find(|need| need.service == *object.id && fault.affects(need.port));
            let is_excusable = match fault.extent {
                Extent::Parked => true,
                Extent::NoPods => is_abroad,
                Extent::DeadPort(_) => dead < service::ports(service).len(),
                Extent::Strays(_) => false,
            };
            if is_excusable && caller.is_none() {
                let note = format!("{}: {}; nothing here depends on it", object.id, fault.cause.hint);
                look.notes.extend((fault.extent != Extent::Parked).then_some(note));
                continue;
            }
            let age = fault.pod.as_ref().map_or(waited, |pod| rules.age(pod::since(pod, "Ready", "True")));
            let may_be_made = fault.extent == Extent::NoPods && has_operator && waited < OPERATOR;
            let is_over = fault.cause.certain && !may_be_made || age.max(waited) >= object.timeout;
            let message = match caller {
                Some(need) => format!("{}, and {} needs it", fault.message, need.by),
                None => fault.message,
            };
            look.fail(
                object,
                Problem { pod: fault.pod, ..Problem::new(Reason::Miswired, message, is_over) },
                fault.cause,
            );
        }
    }
    if snapshot.observed.dials.values().any(|dial| matches!(dial, Dial::Unknown(_))) {
        look.not_checked
            .push("whether pods answer on their ports: the API server cannot reach them".to_owned());
    }
    Ok(has_faults)
}

struct Need {
    service: Id,
    port: Option<u16>,
    by: String,
}

/// The Services that a check, an Ingress, a route or a pod's settings name.
fn needed(env: &Environment, snapshot: &Snapshot, backends: &[Backend]) -> Vec<Need> {
    let mut needs = Vec::new();
    for (name, check) in &env.project.config.checks {
        if let Some((http, service)) =
            check.http.as_ref().and_then(|http| Some((http, http.service.as_ref()?)))
        {
            let service = Id::new("v1", "Service", namespace_or_default(&check.namespace), service);
            needs.push(Need {
                service,
                port: Some(http.port.unwrap_or(80)),
                by: format!("the check {name}"),
            });
        }
    }
    for backend in backends {
        needs.push(Need {
            service: backend.service.clone(),
            port: backend.port_number(snapshot),
            by: backend.holder.to_string(),
        });
    }
    for pod in snapshot.everywhere::<Pod>().filter(|pod| !pod.is_terminating() && !pod::has_ended(pod)) {
        for address in addresses::of(snapshot, pod) {
            let Some(called) = address.find(snapshot).filter(|called| !service::selects(called, pod)) else {
                continue;
            };
            // A bare host name is taken to mean the first port.
            let port = address.port.or_else(|| service::ports(called).first()?.port.try_into().ok());
            needs.push(Need { service: called.id(), port, by: snapshot.workload_of(pod).to_string() });
        }
    }
    needs
}
