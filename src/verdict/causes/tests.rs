//! The causes that a single sealed node cannot show, and the cases in which a family must stay silent.

use std::sync::Arc;

use serde_json::{Value, json};
use xianyun_cli_def::workloads::Reason;

use super::code::{self, Witness};
use super::routing::{self, Extent};
use super::{Case, Cause, addresses, ingress};
use crate::k8s::fixtures::*;
use crate::k8s::object::Id;
use crate::k8s::probe::Sockets;
use crate::k8s::reach::Dial;
use crate::k8s::snapshot::Snapshot;
use crate::rollout::{Problem, Rules};

fn cause_in(snapshot: &Snapshot, pod: &Value, reason: Reason, message: &str, log: &str) -> Option<Cause> {
    let problem = Problem {
        pod: Some(Arc::new(typed(pod.clone()))),
        container: Some("app".into()),
        ..Problem::new(reason, message, false)
    };
    let logs: Vec<String> = log.lines().map(str::to_owned).collect();
    Case { snapshot, workload: &Id::of(pod), problem: &problem, logs: &logs, rules: Rules::at(60) }.cause()
}

/// The cause of the first object's problem.
fn cause(objects: &[Value], reason: Reason, message: &str, log: &str) -> Option<Cause> {
    cause_in(&Snapshot::of(objects.to_vec()), &objects[0], reason, message, log)
}

#[track_caller]
fn assert_cause(cause: Option<Cause>, place: &str, words: &str) -> Cause {
    let cause = cause.expect("no cause");
    assert_eq!(format!("{} {}", cause.object.name, cause.field), place, "{cause:?}");
    assert!(cause.hint.contains(words), "{cause:?}");
    cause
}

fn with_env(name: &str, variables: Value) -> Value {
    let env: Vec<Value> = variables
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect();
    pod(name, json!({"env": env}), running(0))
}

#[test]
fn a_taint_that_kubernetes_set_is_the_nodes_and_may_pass() {
    let taints = json!([{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}]);
    let objects =
        [with_env("web", json!({})), object("v1", "Node", "one", json!({"spec": {"taints": taints}}))];
    let found = cause(&objects, Reason::Unschedulable, "1 node(s) had untolerated taint", "");
    assert!(!assert_cause(found, "one /spec/taints", "disk-pressure").certain);
}

#[test]
fn a_request_that_fits_an_empty_node_is_not_certain() {
    let node = object("v1", "Node", "one", json!({"status": {"allocatable": {"cpu": "2"}}}));
    for (asked, certain) in [("1500m", false), ("3", true)] {
        let web = pod("web", json!({"resources": {"requests": {"cpu": asked}}}), json!({}));
        let found = cause(&[web, node.clone()], Reason::Unschedulable, "1 Insufficient cpu", "");
        assert_eq!(
            assert_cause(found, "web /spec/containers/0/resources/requests/cpu", asked).certain,
            certain
        );
    }
}

#[test]
fn a_claim_that_a_volume_fits_has_no_cause() {
    let web = with(
        with_env("web", json!({})),
        json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}}),
    );
    let claim =
        object("v1", "PersistentVolumeClaim", "data", json!({"spec": {"storageClassName": "manual"}}));
    let volume = object("v1", "PersistentVolume", "disk", json!({"spec": {"storageClassName": "manual"}}));
    assert_eq!(
        cause(&[web, claim, volume], Reason::Unschedulable, "unbound PersistentVolumeClaims", ""),
        None
    );
}

#[test]
fn a_registry_that_refuses_is_told_from_one_that_lacks_the_image() {
    for (said, words) in [
        ("401 Unauthorized", "credentials"),
        ("app:2: not found", "name and tag"),
        ("no such host", "cannot reach r.test"),
    ] {
        let web =
            pod("web", json!({"image": "r.test/app:2"}), json!({"state": {"waiting": {"message": said}}}));
        assert_cause(cause(&[web], Reason::MissingImage, "", ""), "web /spec/containers/0/image", words);
    }
}

#[test]
fn addresses_are_found_in_each_usual_spelling() {
    let variables = json!({
        "A": "jdbc:postgresql://db/app", "B": "http://u:p@api.shop.svc.cluster.local:81/x", "C": "k-0.kafka:9092,k-1.kafka:9092",
        "D_HOST": "cache", "D_PORT": "6380", "E": "host=pg user=app",
        "OUT": "https://example.com", "IMAGE": "redis:700", "LEVEL": "debug", "HOST": "0.0.0.0",
    });
    let web = with_env("web", variables);
    let found = addresses::of(&Snapshot::of([web.clone(), service("kafka", json!({}))]), &typed(web));
    let found: Vec<_> = found.iter().map(|it| (&*it.service, it.port.unwrap_or(0))).collect();
    assert_eq!(
        found,
        [("db", 5432), ("api", 81), ("kafka", 9092), ("kafka", 9092), ("cache", 6380), ("pg", 0)]
    );
}

#[test]
fn only_a_complaint_about_its_host_shows_that_an_address_was_tried() {
    let web = with_env("web", json!({"DB_URL": "postgres://db:5433/app"}));
    let address = addresses::of(&Snapshot::of([web.clone()]), &typed(web)).remove(0);
    for line in ["Cannot connect to db", "dial db:5433: connection refused"] {
        assert!(address.is_unreached_in(line), "{line}");
    }
    for line in ["connecting to db, timeout=5", "cannot connect to mongodb", "db error: no such table"] {
        assert!(!address.is_unreached_in(line), "{line}");
    }
}

#[test]
fn an_optional_address_is_not_blamed_for_another_error() {
    let objects = [with_env("web", json!({"OTEL_ENDPOINT": "http://collector:4317"}))];
    assert_eq!(cause(&objects, Reason::CrashLoop, "", "KeyError: 'price'"), None);
    let found = cause(&objects, Reason::NotReady, "", "cannot resolve collector");
    assert!(!assert_cause(found, "web /spec/containers/0/env/0/value", "collector").certain);
}

#[test]
fn localhost_in_place_of_a_service_is_a_lead() {
    let objects =
        [with_env("web", json!({"DB": "postgres://localhost/app"})), service("db", json!({"port": 5432}))];
    assert_cause(
        cause(&objects, Reason::CrashLoop, "", "connection refused"),
        "web /spec/containers/0/env/0/value",
        "Service db",
    );
}

#[test]
fn passwords_are_compared_and_never_shown() {
    let refused = |given: &str| {
        let web = with_env("web", json!({"DATABASE_URL": format!("postgres://app:{given}@db/app")}));
        let objects = [
            web,
            with_env("db", json!({"POSTGRES_PASSWORD": "r1ght!"})),
            service("db", json!({"port": 5432})),
        ];
        cause(&objects, Reason::CrashLoop, "", "FATAL: password authentication failed for user \"app\"")
    };
    let wrong = assert_cause(
        refused("wr0ng"),
        "web /spec/containers/0/env/0/value",
        "differs from POSTGRES_PASSWORD",
    );
    assert!(!wrong.hint.contains("wr0ng") && !wrong.hint.contains("r1ght"));
    assert_cause(refused("r1ght%21"), "db /spec/containers/0/env/0/value", "first filled");
}

/// A pod that refuses connections on 8080 and listens on these ports.
fn listening(web: &Value, tcp: &[u16]) -> Snapshot {
    let mut snapshot = Snapshot::of([web.clone(), service("web", json!({}))]);
    snapshot.observed.dials.insert(("Pod-web".into(), 8080), Dial::Refused);
    snapshot
        .observed
        .sockets
        .insert("Pod-web".into(), Sockets { tcp: tcp.iter().copied().collect(), ..Sockets::default() });
    snapshot
}

#[test]
fn a_server_that_opens_another_port_first_may_only_be_slow() {
    let spec = json!({"ports": [{"containerPort": 8080}, {"containerPort": 5005}], "readinessProbe": {"tcpSocket": {"port": 8080}}});
    let web = pod("web", spec, with(running(0), json!({"ready": false})));
    let found = cause_in(&listening(&web, &[5005]), &web, Reason::NotReady, "connection refused", "");
    assert!(found.is_none_or(|cause| !cause.certain));
}

#[test]
fn a_closed_target_port_is_certain_only_once_the_pod_listens_elsewhere() {
    let web = pod("web", json!({"ports": [{"containerPort": 9090}]}), running(0));
    let fault = |tcp: &[u16]| {
        routing::faults(&listening(&web, tcp), &typed(service("web", json!({}))), Rules::at(60)).remove(0)
    };
    assert!(!fault(&[]).cause.certain);
    assert_eq!((fault(&[9090]).extent, fault(&[9090]).cause.certain), (Extent::DeadPort(80), true));
}

#[test]
fn a_host_leads_to_the_backend_of_its_longest_path() {
    let path = |path: &str, name: &str| json!({"path": path, "backend": {"service": {"name": name, "port": {"number": 80}}}});
    let rules = json!([{"host": "*.shop.test", "http": {"paths": [path("/", "web"), path("/api", "api")]}}]);
    let snapshot =
        Snapshot::of([object("networking.k8s.io/v1", "Ingress", "front", json!({"spec": {"rules": rules}}))]);
    assert_eq!(ingress::route(&snapshot, "eu.shop.test", "/api/x?y").ok().unwrap().service.name, "api");
    assert_cause(
        ingress::route(&snapshot, "shop.tset", "/").err().unwrap().map(|it| *it),
        "front /spec/rules/0/host",
        "*.shop.test",
    );
}

#[test]
fn the_blame_goes_to_the_service_whose_error_it_is() {
    let blamed = |front: &str, back: &str, depth| {
        let witness = |log: &str, depth| Witness {
            pod: Arc::default(),
            depth,
            logs: log.lines().map(str::to_owned).collect(),
        };
        let all = [witness(front, Some(0)), witness(back, depth)];
        if code::culprit(&all, "status 500, not 200").unwrap().depth == Some(0) { "front" } else { "back" }
    };
    let stack = "Traceback (most recent call last):\n";
    assert_eq!(blamed(&format!("{stack}HTTPError: HTTP Error 500"), "error: no price", Some(1)), "back");
    assert_eq!(
        blamed(&format!("{stack}UndefinedTable: notes"), "ERROR: no relation notes", Some(1)),
        "front"
    );
    assert_eq!(blamed("", &format!("{stack}KeyError"), None), "back");
    assert_eq!(blamed("TypeError: x", &format!("{stack}KeyError"), None), "front");
}
