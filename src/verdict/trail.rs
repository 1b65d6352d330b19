//! Following a request to the pods that it reached, and to the Services that they call.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::jiff::Timestamp;
use xianyun_cli_def::workloads::Reason;

use super::causes::code::{self, Witness};
use super::causes::{Case, Cause, alternatives, ingress, routing};
use super::report::Finding;
use super::route::Route;
use super::{is_ignored, survey};
use crate::deploy::Environment;
use crate::k8s::object::Id;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::Typed;
use crate::k8s::{pod, service};
use crate::rollout::Problem;
use crate::rollout::evidence::{self, Evidence};

/// The most pods whose logs are read for one request.
const WITNESSES: usize = 24;
/// A server logs after it has answered, and the line takes a moment to reach the node's file.
const LOG_DELAY: Duration = Duration::from_millis(100);

/// A request that was sent.
pub struct Sent<'a> {
    pub route: &'a Route,
    pub path: &'a str,
    pub at: Timestamp,
    /// The pod that it went to, where that is known.
    pub pod: Option<&'a Pod>,
}

pub struct Trail {
    snapshot: Snapshot,
    /// The Service that was asked and its port, or else the fault in the Ingress, if one is seen.
    entry: Result<(Id, Option<u16>), Option<Box<Cause>>>,
    pub witnesses: Vec<Witness>,
    sent_at: Timestamp,
}

impl Trail {
    pub async fn follow(env: &Environment, sent: Sent<'_>) -> Result<Self> {
        let (api, mut snapshot, namespaces) = (&env.api, Snapshot::default(), env.namespaces()?);
        tokio::join!(survey::everything(api, &mut snapshot, &namespaces), tokio::time::sleep(LOG_DELAY)).0?;
        let entry = match sent.route {
            Route::Service { id, port } => Ok((id.clone(), Some(*port))),
            Route::Ingress { host, .. } => ingress::route(&snapshot, host, sent.path).and_then(|backend| {
                backend.fault(&snapshot).map_or_else(
                    || Ok((backend.service.clone(), backend.port_number(&snapshot))),
                    |it| Err(Some(Box::new(it))),
                )
            }),
        };
        let asked = entry.iter().filter_map(|(id, _)| snapshot.get::<Service>(&id.namespace, &id.name));
        let asked = match sent.pod {
            Some(pod) => vec![Arc::new(pod.clone())],
            None => asked
                .flat_map(|it| service::pods(&snapshot, it))
                .filter(|pod| pod::is_serving(pod))
                .cloned()
                .collect(),
        };
        let mut witnesses = code::witnesses(&snapshot, asked, WITNESSES);
        let logs =
            join_all(witnesses.iter().map(|each| evidence::logged_since(api, &each.pod, sent.at, sent.path)))
                .await;
        witnesses.iter_mut().zip(logs).for_each(|(witness, logs)| witness.logs = logs);
        Ok(Self { snapshot, entry, witnesses, sent_at: sent.at })
    }

    pub fn workload_of(&self, witness: &Witness) -> Id {
        self.snapshot.workload_of(&witness.pod)
    }

    /// Why the request failed as `message` says. `None` where nothing is known to serve it.
    pub async fn explain(mut self, env: &Environment, name: &str, message: &str) -> Result<Option<Finding>> {
        let finding = |id: &Id, cause| Finding {
            name: name.to_owned(),
            id: id.clone(),
            problem: Problem::new(Reason::CheckFailed, message, true),
            evidence: Evidence::default(),
            cause,
        };
        let (id, port) = match self.entry.clone() {
            Ok(entry) => entry,
            Err(cause) => return Ok(cause.map(|cause| finding(&cause.object.clone(), Some(*cause)))),
        };
        let Some(asked) = self.snapshot.get::<Service>(&id.namespace, &id.name).cloned() else {
            let others = match self.snapshot.everywhere::<Service>().find(|each| each.name() == id.name) {
                Some(elsewhere) => {
                    format!("there is one in {}, so give the check that `namespace`", elsewhere.namespace())
                }
                None => alternatives(
                    &id.name,
                    self.snapshot.all::<Service>(&id.namespace).map(|each| each.name()),
                ),
            };
            let hint = format!("there is no Service {} in {}; {others}", id.name, id.namespace);
            return Ok(Some(finding(&id, Some(Cause::new(id.clone(), "", hint)))));
        };
        let (api, services, rules) = (&env.api, [asked], env.rules()?);
        let callers: Vec<Arc<Pod>> =
            self.witnesses.iter().filter(|it| it.depth.is_some()).map(|it| it.pod.clone()).collect();
        survey::endpoints(api, &mut self.snapshot, &services).await?;
        survey::closed_endpoints(api, &mut self.snapshot, &services).await?;
        survey::callees(api, &mut self.snapshot, &callers).await?;
        if let Some(fault) =
            routing::faults(&self.snapshot, &services[0], rules).into_iter().find(|it| it.affects(port))
        {
            return Ok(Some(finding(&id, Some(fault.cause))));
        }
        if message.contains("the Service has no TCP port") {
            let hint = format!(
                "the check asks port {}, and the Service has {}",
                port.unwrap_or(80),
                service::spell_ports(&services[0])
            );
            return Ok(Some(finding(
                &id,
                Some(Cause::new(id.clone(), "/spec/ports", hint).certain_if(true)),
            )));
        }

        let about = |witness: &Witness, cause| {
            let mut found = finding(&self.workload_of(witness), cause);
            found.problem.pod = Some(witness.pod.clone());
            let events = evidence::warnings(&self.snapshot, &witness.pod, Some(self.sent_at), message);
            Finding { evidence: Evidence { events, logs: witness.logs.clone() }, ..found }
        };
        let Some(culprit) = code::culprit(&self.witnesses, message) else {
            return Ok(Some(finding(&id, None)));
        };
        // A wrong setting explains the errors on both ends of a call, so it is looked for first.
        for witness in self.witnesses.iter().filter(|each| each.depth.is_some()) {
            let Finding { id, problem, .. } = about(witness, None);
            let mut logs = witness.logs.clone();
            logs.extend(
                message
                    .split_once("; body: ")
                    .filter(|_| witness.depth == Some(0))
                    .map(|(_, body)| body.to_owned()),
            );
            logs.extend(code::last_error(&culprit.logs).filter(|_| culprit.depth > witness.depth).cloned());
            let has_erred = message.contains("status 5")
                || message.contains("no answer")
                || code::last_error(&logs).is_some();
            let cause =
                Case { snapshot: &self.snapshot, workload: &id, problem: &problem, logs: &logs, rules }
                    .cause();
            if let Some(cause) = cause.filter(|cause| has_erred && !is_ignored(env, &cause.object))
                && (cause.certain || culprit.depth <= witness.depth)
            {
                return Ok(Some(about(witness, Some(cause))));
            }
        }
        let workload = self.workload_of(culprit);
        let hint = match (culprit.depth, code::last_error(&culprit.logs)) {
            (Some(0), None) => None,
            (Some(0), Some(_)) => {
                Some(format!("{} {} logged an error for this request", workload.kind, workload.name))
            }
            _ => Some(format!(
                "the error is in {} {}, behind Service {}; the log lines are its own",
                workload.kind, workload.name, id.name
            )),
        };
        Ok(Some(about(culprit, hint.map(|hint| Cause::new(workload, "", hint)))))
    }
}
