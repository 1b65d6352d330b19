//! Rollouts against an API server that follows a script.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Availability, Rollout, Rules, Subject};
use crate::k8s::api::Api;
use crate::k8s::fixtures::*;
use crate::k8s::object::Id;
use crate::k8s::scripted::{Answer, serve, status};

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
async fn verdict(api: &Api) -> Availability {
    let subject = Subject { name: "web".into(), id: Id::of(&web(json!({}))), rules: Rules::default() };
    let wait = async {
        let mut rollout = Rollout::open(api, vec![subject]).await.unwrap();
        loop {
            let availability = rollout.look().await.unwrap().remove(0);
            if availability.is_final() || availability.problem().is_some_and(|problem| problem.certain) {
                return availability;
            }
            rollout.changed(Duration::MAX).await.unwrap();
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("no verdict")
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
        about_pods.len() == 2
            && ["&watch=true&", "&resourceVersion=7"].iter().all(|it| about_pods[1].contains(it)),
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
