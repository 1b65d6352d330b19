//! Requests and rollouts against an API server that follows a script.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::api::{Api, status_of};
use super::fixtures::*;
use super::object::Id;
use super::rollout::{Rollout, Rules, Standing, Subject};

enum Answer {
    Json(Value),
    Refusal(u16, &'static str),
    /// The connection is closed with no answer.
    HangUp,
    /// A watch that sends these events and stays open.
    Events(Vec<Value>),
}

/// The script gets each request's path and query, and how many requests with that path, watches
/// and lists apart, came before it.
fn serve(script: impl Fn(&str, usize) -> Answer + Send + 'static) -> (Api, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    let seen = Arc::new(Mutex::new(Vec::<String>::new()));
    let log = seen.clone();
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let Some(url) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
            let kind = |url: &str| (url.split('?').next().map(str::to_owned), url.contains("watch="));
            let before = log.lock().unwrap().iter().filter(|earlier| kind(earlier) == kind(url)).count();
            log.lock().unwrap().push(url.to_owned());
            let (status, body, stays) = match script(url, before) {
                Answer::Json(body) => (200, body.to_string(), false),
                Answer::Refusal(code, message) => (code, status(code, message).to_string(), false),
                Answer::Events(events) => {
                    (200, events.iter().map(|event| format!("{event}\n")).collect(), true)
                }
                Answer::HangUp => continue,
            };
            let retry = if status == 429 { "Retry-After: 1\r\n" } else { "" };
            let _ = write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n{retry}\r\n{body}");
            open.extend(stays.then_some(stream));
        }
    });
    crate::sys::tls::install_provider();
    config.default_retry = false;
    (Api::new(config.try_into().unwrap()), seen)
}

fn status(code: u16, message: &str) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": message, "reason": "Scripted"})
}

fn web(status: Value) -> Value {
    pod("web", json!({}), status)
}

/// A cluster with one pod, whose lists and watches the two scripts answer.
fn cluster(list: fn(usize) -> Answer, watch: fn(usize) -> Answer) -> (Api, Arc<Mutex<Vec<String>>>) {
    serve(move |url, before| match (url.contains("/pods?"), url.contains("watch=")) {
        (true, false) => list(before),
        (true, true) => watch(before),
        (false, false) => Answer::Json(json!({"metadata": {"resourceVersion": "1"}, "items": []})),
        (false, true) => Answer::Events(Vec::new()),
    })
}

fn listing(status: Value) -> Answer {
    Answer::Json(json!({"metadata": {"resourceVersion": "7"}, "items": [web(status)]}))
}

fn starting() -> Value {
    with(running(0), json!({"ready": false}))
}

/// Watches the pod until it is available or has failed for certain.
async fn verdict(api: &Api) -> Standing {
    let subject = Subject { name: "web".into(), id: Id::of(&web(json!({}))), rules: Rules::default() };
    let wait = async {
        let mut rollout = Rollout::open(api, vec![subject]).await.unwrap();
        loop {
            let standing = rollout.look().await.unwrap().remove(0);
            if standing.is_final() || standing.problem().is_some_and(|problem| problem.certain) {
                return standing;
            }
            rollout.changed(Duration::MAX).await.unwrap();
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("no verdict")
}

#[tokio::test]
async fn a_passing_fault_is_retried() {
    let (api, seen) = serve(|_, before| match before {
        0 => Answer::Refusal(429, "slow down"),
        1 => Answer::Refusal(500, "etcdserver: leader changed"),
        2 => Answer::Refusal(503, "starting"),
        3 => Answer::HangUp,
        _ => Answer::Json(json!("at last")),
    });
    assert_eq!(api.read("/x").await.unwrap().unwrap(), "at last");
    assert_eq!(seen.lock().unwrap().len(), 5);
}

#[tokio::test]
async fn a_fault_in_the_request_is_not_retried() {
    for (code, message) in
        [(403, "forbidden"), (422, "invalid"), (500, "failed to create typed patch object")]
    {
        let (api, seen) = serve(move |_, _| Answer::Refusal(code, message));
        let error = api.read("/x").await.unwrap_err();
        assert_eq!((status_of(&error), error.to_string()), (Some(code), message.to_owned()));
        assert_eq!(seen.lock().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_fault_that_lasts_is_waited_out_only_once() {
    let (api, seen) = serve(|_, _| Answer::HangUp);
    assert!(api.read("/x").await.is_err() && api.read("/y").await.is_err());
    assert_eq!(*seen.lock().unwrap(), ["/x", "/x", "/x", "/x", "/x", "/y"]);
}

#[tokio::test]
async fn a_failure_is_learnt_from_the_watch_with_no_further_list() {
    let (api, seen) = cluster(
        |_| listing(starting()),
        |_| Answer::Events(vec![json!({"type": "MODIFIED", "object": web(crashed(2, 1))})]),
    );
    assert!(verdict(&api).await.problem().is_some());
    let about_pods = Vec::from_iter(seen.lock().unwrap().iter().filter(|url| url.contains("/pods")).cloned());
    assert!(
        about_pods.len() == 2 && about_pods[1].ends_with("watch=true&resourceVersion=7"),
        "{about_pods:?}"
    );
}

#[tokio::test]
async fn an_expired_watch_is_followed_by_a_new_list() {
    let (api, _) = cluster(
        |before| listing(if before == 0 { starting() } else { running(0) }),
        |_| Answer::Events(vec![json!({"type": "ERROR", "object": status(410, "too old resource version")})]),
    );
    assert!(verdict(&api).await.is_final());
}

#[tokio::test]
async fn a_wait_outlasts_refused_watches_and_failing_lists() {
    let list = |before| match before {
        1 => Answer::Refusal(429, "slow down"),
        2 => Answer::Refusal(502, "bad gateway"),
        0 | 3 | 4 => listing(starting()),
        _ => listing(running(0)),
    };
    let watch = |before| match before {
        0 => Answer::Refusal(429, "slow down"),
        1 => Answer::HangUp,
        _ => Answer::Refusal(500, "broken"),
    };
    assert!(verdict(&cluster(list, watch).0).await.is_final());
}

#[tokio::test]
async fn a_watch_that_lags_cannot_give_a_pass() {
    let (api, _) = cluster(
        |before| listing(if before == 0 { starting() } else { crashed(2, 1) }),
        |_| Answer::Events(vec![json!({"type": "MODIFIED", "object": web(running(0))})]),
    );
    assert!(verdict(&api).await.problem().is_some());
}
