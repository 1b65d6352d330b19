//! The application as `graph` shows it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Service;
use xianyun_cli_def::workloads::{CallState, GraphCall, GraphNode, GraphReport};

use super::causes::{calls, ingress, routing};
use super::{Observation, Scope};
use crate::application::{Application, Call, Callee, Obstacle};
use crate::k8s::service;
use crate::k8s::typed::{Typed, has_all};
use crate::rollout::Workload;

const CALLS_LISTED: usize = 300;

/// Its texts are not yet redacted.
pub fn graph(Observation { snapshot, scope, .. }: &Observation) -> GraphReport {
    let (app, makers) = (&Application::observed(snapshot), routing::makers(snapshot));
    let node = |name: String| GraphNode { name, ready: None, selects: Vec::new() };
    let mut nodes = Vec::new();
    for maker in &makers {
        let workload = Workload::find(snapshot, &maker.id).filter(|_| maker.id.kind != "Job");
        nodes.push(GraphNode {
            ready: workload.map(|it| format!("{}/{}", it.ready(), it.wanted)),
            ..node(maker.id.to_string())
        });
    }
    for each in snapshot
        .everywhere::<Service>()
        .filter(|each| (each.namespace(), each.name()) != ("default", "kubernetes"))
    {
        let here = makers.iter().filter(|maker| maker.id.namespace == each.namespace());
        let selected =
            here.filter(|maker| service::selector(each).is_some_and(|wanted| has_all(maker.labels, wanted)));
        nodes.push(GraphNode {
            selects: selected.map(|maker| maker.id.to_string()).collect(),
            ..node(each.id().to_string())
        });
    }

    let routed = app.backends().iter().map(|backend| {
        let hint = ingress::dangling(snapshot, backend).map(|cause| cause.hint);
        let state = if hint.is_some() { CallState::Failing } else { CallState::Declared };
        let port = backend.port_number(snapshot).or(backend.port.parse().ok());
        GraphCall { from: backend.holder.to_string(), to: backend.service.to_string(), port, state, hint }
    });
    // Replicas make the same calls, and the worst of them stands for all.
    let mut merged: BTreeMap<(String, String, Option<u16>), GraphCall> = BTreeMap::new();
    for call in routed.chain(app.calls().iter().filter_map(|call| edge(app, scope, call))) {
        let known =
            merged.entry((call.from.clone(), call.to.clone(), call.port)).or_insert_with(|| call.clone());
        if call.state < known.state {
            *known = call;
        }
    }
    let mut calls: Vec<GraphCall> = merged.into_values().collect();
    let more = (calls.len() > CALLS_LISTED)
        .then(|| format!("{} more calls are left out", calls.len() - CALLS_LISTED));
    if more.is_some() {
        calls.sort_by_key(|call| call.state);
        calls.truncate(CALLS_LISTED);
    }
    let known: BTreeSet<&String> = nodes.iter().map(|node| &node.name).collect();
    let others: BTreeSet<&String> =
        calls.iter().flat_map(|call| [&call.from, &call.to]).filter(|it| !known.contains(it)).collect();
    nodes.extend(Vec::from_iter(others.into_iter().cloned().map(node)));
    GraphReport { nodes, calls, mermaid: None, more }
}

fn edge(app: &Application<'_>, scope: &Scope, call: &Call<'_>) -> Option<GraphCall> {
    let to = match &call.to {
        Callee::Service(service) => service.id().to_string(),
        Callee::Pod(pod) => app.snapshot.workload_of(pod).to_string(),
        Callee::Loopback => return None,
        // A bare word in a setting that nothing has looked up may be no host at all.
        _ if call.attempts.is_none() && call.port.is_none() => return None,
        _ if call.host_at.as_ref().is_some_and(|place| place.is_secret) => {
            "a host that a Secret names".to_owned()
        }
        Callee::Missing { .. } | Callee::Outside => call.host.clone(),
    };
    let state = match (&call.obstacle, call.attempts) {
        (Some(Obstacle::Policy(..)), _) => CallState::Blocked,
        (_, None) => CallState::Declared,
        (None, Some(_)) if call.failures() == 0 => CallState::Ok,
        (_, Some(_)) => CallState::Failing,
    };
    let cause = (state != CallState::Ok).then(|| calls::explain(app, scope, call, scope.rules)).flatten();
    Some(GraphCall {
        from: call.from.to_string(),
        to,
        port: call.port,
        state,
        hint: cause.map(|cause| cause.hint),
    })
}
