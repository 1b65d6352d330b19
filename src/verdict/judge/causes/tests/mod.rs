//! The causes that a single sealed node cannot show, and the cases in which a family must stay silent.

mod calls;
mod containers;
mod credentials;
mod node;
mod services;

use serde_json::{Value, json};
use xianyun_cli_def::workloads::Reason;

use super::ingress;
use super::routing::{self, Extent};
use crate::application::Application;
use crate::k8s::fixtures::*;
use crate::k8s::observed::{Dial, Outcome, ProbeError, Sockets};
use crate::k8s::snapshot::Snapshot;
use crate::rollout::{FailingProbe, ProbeKind, Problem, Rules};
use crate::verdict::judge::Cause;
use crate::verdict::judge::scene::{Scene, assert_cause, with_env};

/// The cause of the first object's problem, where no calls can be seen.
fn cause(objects: &[Value], reason: Reason, said: &str, log: &str) -> Option<Cause> {
    Scene::of(objects).unseen().cause(Problem::as_said(reason, said, false), log)
}

fn crash() -> Problem {
    Problem::new(Reason::CrashLoop, "", false)
}

fn unready() -> Problem {
    Problem {
        probe: Some(FailingProbe { kind: ProbeKind::Readiness, error: None }),
        ..Problem::new(Reason::NotReady, "", false)
    }
}

fn with_database(client: Value) -> Vec<Value> {
    let server = with_env("db", json!({"POSTGRES_PASSWORD": "r1ght!", "POSTGRES_USER": "app"}));
    vec![with_env("web", client), server, service("db", json!({"port": 5432}))]
}

/// A pod that refuses connections on 8080 and listens on these ports.
fn listening(web: &Value, tcp: &[u16]) -> Scene {
    let mut scene = Scene::of(&[web.clone(), service("web", json!({}))]);
    let facts = scene.snapshot.observed.of_mut("Pod-web");
    facts.dials.insert(8080, Dial::Refused);
    facts.sockets = Some(Sockets { tcp: tcp.iter().copied().collect(), ..Sockets::default() });
    scene
}
