//! Observations that tests write by hand: some objects, and what the node saw their pods try.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::causes::Case;
use super::{Cause, Deployed, Entrance, Exchange, Findings, Scope, Spot, request, wiring};
use crate::application::Application;
use crate::k8s::fixtures::{at, pod, running, with};
use crate::k8s::json::Fields;
use crate::k8s::object::Id;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::traffic::{Attempts, ConnectError, Connection, Denial, Lookup, Traffic};
use crate::rollout::{Problem, Rules};

pub struct Scene {
    pub snapshot: Snapshot,
    pub scope: Scope,
    /// Each has the address that goes with its place in this list.
    ids: Vec<Id>,
}

/// A ready pod with these variables, in the order of their names.
pub fn with_env(name: &str, variables: Value) -> Value {
    let mut variables = Vec::from_iter(variables.as_object().unwrap());
    variables.sort_by_key(|(name, _)| *name);
    let env =
        Vec::from_iter(variables.into_iter().map(|(name, value)| json!({"name": name, "value": value})));
    pod(name, json!({"env": env}), running(0))
}

/// Such as `web /spec/selector`, with the line after a colon if there is one.
pub fn place(object: &Id, spot: &Spot) -> String {
    match spot {
        Spot::Field(field) => format!("{} {field}", object.name),
        Spot::Line(text, line) | Spot::Source(text, line) => format!("{} {text}:{line}", object.name),
        Spot::Search(_, literal) => format!("{} {literal:?}", object.name),
        Spot::Nowhere => object.name.clone(),
    }
}

#[track_caller]
pub fn assert_cause(cause: Option<Cause>, expected: &str, words: &str) -> Cause {
    let cause = cause.expect("no cause");
    assert_eq!(place(&cause.object, &cause.spot), expected, "{cause:?}");
    assert!(cause.hint.contains(words), "{cause:?}");
    cause
}

/// With no failures, one try that succeeded.
fn attempts(failures: u32) -> Attempts {
    let (first, last) = (at(40).parse().unwrap(), at(50).parse().unwrap());
    let (last_success, failing_since) = ((failures == 0).then_some(last), (failures > 0).then_some(first));
    Attempts {
        total: failures.max(1).into(),
        failed_in_a_row: failures,
        first,
        last,
        last_success,
        failing_since,
    }
}

impl Scene {
    /// One deployer has applied them all a minute ago, and no pod has tried anything yet.
    pub fn of(objects: &[Value]) -> Self {
        let mut traffic = Traffic::default();
        let addressed = objects.iter().enumerate().map(|(index, object)| match object["kind"].text() {
            "Pod" => {
                traffic.pods.insert(address(index), object.uid().to_owned());
                with(object.clone(), json!({"status": {"podIP": address(index)}}))
            }
            "Service" if object["spec"]["clusterIP"].is_null() => {
                with(object.clone(), json!({"spec": {"clusterIP": address(index)}}))
            }
            _ => object.clone(),
        });
        let mut snapshot = Snapshot::of(addressed);
        snapshot.observed.traffic = Some(traffic);
        let ids = Vec::from_iter(objects.iter().map(Id::of));
        let deployed = |id: &Id| Deployed {
            deployer: "app".into(),
            home: "shop".into(),
            id: id.clone(),
            timeout: Duration::from_secs(120),
        };
        let rules = Rules { runs_pods: true, ..Rules::at(60) };
        Self {
            snapshot,
            scope: Scope { rules, deployed: ids.iter().map(deployed).collect(), ..Scope::default() },
            ids,
        }
    }

    /// As on a cluster that is not native.
    pub fn unseen(mut self) -> Self {
        self.snapshot.observed.traffic = None;
        self
    }

    fn address_of(&self, kind: &str, name: &str) -> Ipv4Addr {
        address(self.ids.iter().position(|id| id.kind == kind && id.name == name).unwrap())
    }

    fn traffic(&mut self) -> &mut Traffic {
        self.snapshot.observed.traffic.as_mut().unwrap()
    }

    pub fn lookup(mut self, pod: &str, name: &str, failures: u32) -> Self {
        let (from, name, attempts) = (self.address_of("Pod", pod), name.to_owned(), attempts(failures));
        self.traffic().lookups.push(Lookup {
            from,
            name,
            addresses: Vec::new(),
            attempts,
            is_unanswered: false,
        });
        self
    }

    pub fn connection(mut self, pod: &str, service: &str, port: u16, failures: u32) -> Self {
        let (from, to) = (self.address_of("Pod", pod), self.address_of("Service", service));
        let failure = (failures > 0).then_some(ConnectError::Refused);
        self.traffic().connections.push(Connection { from, to, port, attempts: attempts(failures), failure });
        self
    }

    /// The API server has refused to let the pod's account list pods.
    pub fn denial(mut self, pod: &str, account: &str, tries: u32) -> Self {
        let denial = Denial {
            namespace: "shop".into(),
            service_account: account.into(),
            pod: Some(pod.into()),
            verb: "list".into(),
            group: String::new(),
            resource: "pods".into(),
            name: None,
            in_namespace: Some("shop".into()),
            attempts: attempts(tries),
        };
        self.traffic().denials.push(denial);
        self
    }

    /// The cause of a problem of the container `app` in the first object, which is a pod.
    pub fn cause(&self, problem: Problem, log: &str) -> Option<Cause> {
        let (workload, logs) = (&self.ids[0], &Vec::from_iter(log.lines().map(str::to_owned)));
        let pod: Option<Arc<Pod>> = self.snapshot.get(&workload.namespace, &workload.name).cloned();
        let (app, problem) = (
            &Application::observed(&self.snapshot),
            &Problem { pod, container: Some("app".into()), ..problem },
        );
        Case { app, scope: &self.scope, workload, problem, logs, since: None, rules: self.scope.rules }
            .cause()
    }

    /// The cause of a request to the first Service that got this status, while each pod logged its text.
    /// The calls were made during the request if `are_new`, and else before it.
    pub fn request(
        &self,
        (status, server): (u16, &str),
        are_new: bool,
        logs: &[(&str, &str)],
    ) -> Option<Cause> {
        let id = self.ids.iter().find(|id| id.kind == "Service").unwrap().clone();
        let sent = at(if are_new { 49 } else { 55 }).parse().unwrap();
        let lines = |text: &str| text.lines().map(str::to_owned).collect();
        let exchange = Exchange {
            status: Some(status),
            server: server.to_owned(),
            logs: logs.iter().map(|(pod, text)| (format!("Pod-{pod}"), lines(text))).collect(),
            ..Exchange::new("home", &Entrance::Service { id, port: 80 }, "/", sent)
        };
        request::judge(&Application::observed(&self.snapshot), &self.scope, &exchange).cause
    }

    pub fn wiring(&self) -> Findings {
        wiring::judge(&Application::observed(&self.snapshot), &self.scope)
    }
}

fn address(index: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, index.try_into().unwrap())
}
