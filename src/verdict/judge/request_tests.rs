//! Whose error a failed request is.

use serde_json::json;

use super::scene::{Scene, assert_cause, with_env};
use crate::k8s::fixtures::service;

const STACK: &str =
    "Traceback (most recent call last):\n  File \"/app.py\", line 3, in get\nKeyError: 'price'";
const ERROR: (u16, &str) = (500, "");

/// `web` has called `api`, and `api` has called `db`. Nothing calls `noisy`.
fn shop() -> Scene {
    let tier = |name: &str, port: u16| [with_env(name, json!({})), service(name, json!({"port": port}))];
    let scene = Scene::of(&[tier("web", 80), tier("api", 80), tier("db", 5432), tier("noisy", 80)].concat());
    scene.connection("web", "api", 80, 0).connection("api", "db", 5432, 0)
}

fn blamed(answer: (u16, &str), are_new: bool, logs: &[(&str, &str)]) -> String {
    shop().request(answer, are_new, logs).unwrap().object.name
}

#[test]
fn the_deepest_stack_is_the_cause() {
    for are_new in [true, false] {
        assert_eq!(blamed(ERROR, are_new, &[("web", STACK), ("api", STACK)]), "api");
    }
}

#[test]
fn a_pod_that_the_request_did_not_reach_is_never_blamed() {
    assert_eq!(blamed(ERROR, true, &[("web", "Internal Server Error: /"), ("noisy", STACK)]), "web");
}

#[test]
fn an_error_in_a_pod_that_may_not_have_been_called_yields_to_one_in_the_pod_that_was_asked() {
    let logs = [("web", "Internal Server Error: /"), ("api", "error: cache is cold")];
    assert_eq!([blamed(ERROR, false, &logs), blamed(ERROR, true, &logs)], ["web", "api"]);
}

#[test]
fn a_databases_error_is_that_of_its_caller() {
    assert_eq!(
        blamed(ERROR, true, &[("api", "error: no table"), ("db", "ERROR: relation does not exist")]),
        "api"
    );
}

#[test]
fn an_answers_size_is_no_status() {
    let access = |status: u16, size: u16| format!("10.0.0.9 - - \"GET / HTTP/1.1\" {status} {size}");
    assert_eq!(blamed(ERROR, true, &[("web", &access(500, 9)), ("api", &access(200, 503))]), "web");
    assert_eq!(blamed(ERROR, true, &[("web", &access(500, 9)), ("api", &access(500, 9))]), "api");
}

#[test]
fn a_status_that_a_proxy_passed_on_names_the_server_and_no_file() {
    assert_cause(shop().request((401, "nginx/1.27"), true, &[]), "api", "behind Service web");
    assert_cause(shop().request((401, "gunicorn"), true, &[]), "web", "");
}

#[test]
fn a_call_that_failed_for_another_request_does_not_hide_this_ones_stack() {
    let scene = shop().connection("web", "noisy", 81, 4);
    assert_cause(scene.request(ERROR, false, &[("web", STACK)]), "web", "logged an error");
    assert!(scene.request(ERROR, true, &[("web", STACK)]).unwrap().hint.contains("port 81"));
}
