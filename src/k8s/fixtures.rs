//! Objects for the tests of rules and causes. All are in the namespace `shop`, and times are seconds
//! after they were made.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::json::Fields;

pub fn at(second: i64) -> String {
    Timestamp::from_second(1_700_000_000 + second).unwrap().to_string()
}

pub fn typed<K: serde::de::DeserializeOwned>(object: Value) -> K {
    serde_json::from_value(object).unwrap()
}

/// Merges maps at any depth.
pub fn with(mut base: Value, patch: Value) -> Value {
    let (true, Value::Object(fields)) = (base.is_object(), &patch) else { return patch };
    for (key, value) in fields {
        base[key] = with(base[key].take(), value.clone());
    }
    base
}

pub fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let namespace = if matches!(kind, "Node" | "PersistentVolume" | "StorageClass") { "" } else { "shop" };
    let metadata = json!({"name": name, "namespace": namespace, "uid": format!("{kind}-{name}"), "creationTimestamp": at(0)});
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), rest)
}

pub fn owned(object: Value, owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(), "uid": owner.uid(), "controller": true,
    });
    with(object, json!({"metadata": {"ownerReferences": [reference]}}))
}

/// A pod labelled `app=NAME`, with one container that has this spec and status.
pub fn pod(name: &str, container: Value, status: Value) -> Value {
    let is_ready = if status["ready"] == true { "True" } else { "False" };
    let since = status["state"]["running"].get("startedAt").cloned().unwrap_or(at(0).into());
    let rest = json!({
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [with(json!({"name": "app", "image": "app:1"}), container)]},
        "status": {
            "phase": "Running",
            "containerStatuses": [with(json!({"name": "app"}), status)],
            "conditions": [{"type": "Ready", "status": is_ready, "lastTransitionTime": since}],
        },
    });
    object("v1", "Pod", name, rest)
}

pub fn running(since: i64) -> Value {
    json!({"ready": true, "state": {"running": {"startedAt": at(since)}}})
}

pub fn exit(code: i32, reason: &str, from: i64, to: i64) -> Value {
    json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": at(from), "finishedAt": at(to)}})
}

/// The status of a container that has exited `times` times, last in a run that began at `from`.
pub fn crashed(times: i32, from: i64) -> Value {
    json!({"restartCount": times - 1, "state": exit(1, "Error", from, from)})
}

pub fn service(name: &str, port: Value) -> Value {
    let port = with(json!({"port": 80, "targetPort": 8080}), port);
    object("v1", "Service", name, json!({"spec": {"selector": {"app": name}, "ports": [port]}}))
}

pub fn event(about: &Value, reason: &str, message: &str, second: i64) -> Value {
    let rest = json!({
        "involvedObject": {"uid": about.uid(), "fieldPath": "spec.containers{app}"},
        "type": "Warning", "reason": reason, "message": message, "lastTimestamp": at(second),
    });
    object("v1", "Event", &format!("{reason}-{second}"), rest)
}

/// A Deployment of one replica that its controller counts as rolled out, its ReplicaSet, and the pod.
pub fn deployment(patch: Value, pod: Value) -> Vec<Value> {
    let revision = json!({"generation": 1, "annotations": {"deployment.kubernetes.io/revision": "1"}});
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    let status =
        json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
    let rest = json!({"metadata": revision, "spec": {"template": template}, "status": status});
    let deployment = with(object("apps/v1", "Deployment", pod.name(), rest), patch);
    let set = owned(object("apps/v1", "ReplicaSet", pod.name(), json!({"metadata": revision})), &deployment);
    vec![deployment, set.clone(), owned(pod, &set)]
}
