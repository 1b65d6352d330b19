//! Services and Ingress rules.

use super::*;

#[test]
fn a_closed_target_port_is_certain_only_once_the_pod_listens_elsewhere() {
    let web = pod("web", json!({"ports": [{"containerPort": 9090}]}), running(0));
    let dead_end = |tcp: &[u16]| {
        routing::dead_ends(&listening(&web, tcp).snapshot, &typed(service("web", json!({}))), Rules::at(60))
            .remove(0)
    };
    assert!(!dead_end(&[]).cause.certain);
    assert_eq!((dead_end(&[9090]).extent, dead_end(&[9090]).cause.certain), (Extent::DeadPort(80), true));
}

#[test]
fn a_service_that_still_selects_the_old_version_is_the_one_to_edit() {
    let version = |name: &str, replicas: i32| {
        let labels = json!({"metadata": {"labels": {"app": "web", "version": name}}});
        deployment(
            json!({"spec": {"replicas": replicas}}),
            with(with_env(&format!("web-{name}"), json!({})), labels),
        )
    };
    let selecting = with(service("web", json!({})), json!({"spec": {"selector": {"version": "v1"}}}));
    let snapshot =
        Snapshot::of([&version("v1", 0)[..1], &version("v2", 1), std::slice::from_ref(&selecting)].concat());
    let found = routing::dead_ends(&snapshot, &typed(selecting), Rules::at(60)).pop().map(|it| it.cause);
    assert_cause(found, "web /spec/selector/version", "Deployment web-v2 has version=v2");
}

#[test]
fn a_request_that_no_rule_takes_points_at_the_closest() {
    let path = json!({"path": "/api", "pathType": "Exact", "backend": {"service": {"name": "api", "port": {"number": 80}}}});
    let rules = json!([{"host": "shop.test", "http": {"paths": [path]}}]);
    let snapshot =
        Snapshot::of([object("networking.k8s.io/v1", "Ingress", "front", json!({"spec": {"rules": rules}}))]);
    let missed =
        |host, path| ingress::serving(&Application::observed(&snapshot), host, path).err().map(|it| *it);
    assert_cause(missed("shop.tset", "/api"), "front /spec/rules/0/host", "shop.test");
    assert_cause(missed("shop.test", "/api/1"), "front /spec/rules/0/http/paths/0/path", "that path alone");
}
