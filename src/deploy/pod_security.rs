//! Letting approved pods past Pod Security on the native node.
//!
//! Pod Security admits by namespace, and that node enforces `baseline` in one with no label. So such a
//! namespace is opened for as long as an approved workload is deployed in it. Meanwhile xianyun asks
//! about all that `baseline` forbids, since nothing else would stop it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::ledger::{self, Entry};
use super::{Environment, ownership};
use crate::k8s::api::Resource;
use crate::k8s::json::{self, Fields};
use crate::k8s::kinds::WorkloadKind;
use crate::k8s::object::{Id, Object};

pub const LEVEL: &str = "pod-security.kubernetes.io/enforce";
const MANAGER: &str = "xianyun-pod-security";

const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
const SELINUX_TYPES: [&str; 5] =
    ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];

#[derive(Clone, Copy, PartialEq)]
pub enum Admission {
    /// The cluster's default of `baseline` holds, and xianyun may lift it.
    Default,
    /// xianyun has lifted it.
    Opened,
    /// The namespace has a level of its own, or the cluster is not xianyun's to configure.
    NotOurs,
}

fn namespace_id(name: &str) -> Id {
    Id::new("v1", "Namespace", "", name)
}

pub fn is_opened(namespace: &Value) -> bool {
    ownership::last_written_by(namespace, MANAGER).is_some() && namespace.label(LEVEL) == "privileged"
}

/// What holds in a namespace once these objects are applied.
pub async fn admission(env: &Environment, namespace: &str, objects: &[Object]) -> Result<Admission> {
    let id = namespace_id(namespace);
    let sets_level = |object: &Object| object.id == id && !object.body.label(LEVEL).is_empty();
    if !env.cluster.capabilities()?.enforces_baseline || objects.iter().any(sets_level) {
        return Ok(Admission::NotOurs);
    }
    Ok(match env.api.get(&id).await? {
        Some(live) if is_opened(&live) => Admission::Opened,
        Some(live) if !live.label(LEVEL).is_empty() => Admission::NotOurs,
        _ => Admission::Default,
    })
}

/// The workloads that a namespace has now, apart from those that others own.
pub async fn workloads_in(env: &Environment, namespace: &str) -> Result<Vec<(Id, Value)>> {
    let mut workloads = Vec::new();
    for maker in WorkloadKind::ALL.into_iter().filter(|kind| *kind != WorkloadKind::Pod) {
        let (api_version, kind) = (maker.api_version(), maker.name());
        let keep = |live: Value| {
            if live["metadata"]["ownerReferences"].list().is_empty() {
                workloads.push((Id::new(api_version, kind, namespace, live.name()), live));
            }
        };
        env.api.scan(&Resource::builtin(api_version, kind).path(namespace)?, &[], keep).await?;
    }
    Ok(workloads)
}

/// Lifts the default in those of the namespaces that exist and have no level.
pub async fn open(env: &Environment, namespaces: &BTreeSet<String>) -> Result<()> {
    for name in namespaces {
        if env.api.get(&namespace_id(name)).await?.is_some_and(|live| live.label(LEVEL).is_empty()) {
            label(env, name, json!({LEVEL: "privileged"})).await?;
        }
    }
    Ok(())
}

/// Restores the default in those of the namespaces that nobody but `holder` has had opened.
pub async fn close(env: &Environment, holder: &str, namespaces: &BTreeSet<String>) -> Result<()> {
    if namespaces.is_empty() {
        return Ok(());
    }
    let mut unneeded = namespaces.clone();
    for name in ledger::names(&env.cluster)?.iter().filter(|name| *name != holder) {
        unneeded = &unneeded - &Entry::load(&env.cluster, name)?.unwrap_or_default().opened;
    }
    for name in &unneeded {
        if env.api.get(&namespace_id(name)).await?.is_some_and(|live| is_opened(&live)) {
            label(env, name, json!({})).await?;
        }
    }
    Ok(())
}

/// Under a manager of its own, so that applying no labels takes the earlier ones away.
async fn label(env: &Environment, name: &str, labels: Value) -> Result<()> {
    let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
    let labelled = env.api.apply(&body, MANAGER, false).await;
    labelled.map(drop).with_context(|| format!("cannot set Pod Security in the namespace {name}"))
}

/// What `baseline` forbids in an object, beyond what xianyun asks about in every namespace.
pub fn other_violations(body: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    json::walk(&body["spec"], &mut |key, value| {
        let is_forbidden = match key {
            "hostPort" => value.count() != 0,
            "hostProcess" => *value == true,
            "procMount" => *value == "Unmasked",
            "seccompProfile" | "appArmorProfile" => value["type"] == "Unconfined",
            "seLinuxOptions" => {
                !SELINUX_TYPES.contains(&value["type"].text())
                    || ["user", "role"].iter().any(|key| !value[key].text().is_empty())
            }
            "sysctls" => value.list().iter().any(|sysctl| !SAFE_SYSCTLS.contains(&sysctl["name"].text())),
            "httpGet" | "tcpSocket" => !value["host"].text().is_empty(),
            _ => false,
        };
        if is_forbidden {
            found.insert(if matches!(key, "httpGet" | "tcpSocket") {
                format!("{key}.host")
            } else {
                key.to_owned()
            });
        }
    });
    json::walk(body, &mut |key, value| {
        if key.starts_with("container.apparmor.security.beta.kubernetes.io/") && *value == "unconfined" {
            found.insert("appArmorProfile".to_owned());
        }
    });
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_baseline_is_known() {
        let pod = |context: Value, port: u16| json!({"spec": {"securityContext": context, "containers": [{"ports": [{"hostPort": port}]}]}});
        let tame =
            json!({"seccompProfile": {"type": "RuntimeDefault"}, "sysctls": [{"name": SAFE_SYSCTLS[0]}]});
        assert!(other_violations(&pod(tame, 0)).is_empty());
        let wild = json!({
            "seccompProfile": {"type": "Unconfined"},
            "seLinuxOptions": {"type": "spc_t"},
            "sysctls": [{"name": "kernel.msgmax"}],
        });
        let found = Vec::from_iter(other_violations(&pod(wild, 80)));
        assert_eq!(found, ["hostPort", "seLinuxOptions", "seccompProfile", "sysctls"]);
    }
}
