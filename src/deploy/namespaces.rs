//! Getting namespaces ready for a deployer or check: making them, and lifting Pod Security in them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::json;

use super::ledger::Entry;
use super::pod_security::{Admission, admission, close, open, other_violations};
use super::risks::Risks;
use super::{Environment, host_paths, risks};
use crate::k8s::api::{Api, status_of};
use crate::k8s::object::{Id, Object};

/// Makes a namespace that is missing. Others may come to share it, so it is never deleted.
pub async fn ensure(api: &Api, name: &str) -> Result<()> {
    match api.get(&Id::new("v1", "Namespace", "", name)).await {
        Ok(None) => {
            let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            // Under a manager of its own, so that it takes nothing from a manifest of the same.
            let made = api.apply(&body, "xianyun-namespace", false).await;
            made.map(drop).with_context(|| format!("cannot make the namespace {name}"))
        }
        // An account that is confined to a namespace may not look at it.
        Err(error) if status_of(&error) == Some(403) => Ok(()),
        other => other.map(drop),
    }
}

/// The namespaces that must be open for the pods of some of `all` the objects of a deployer.
pub async fn to_open<'a>(
    env: &Environment,
    objects: impl Iterator<Item = &'a Object>,
    all: &[Object],
) -> Result<BTreeSet<String>> {
    // By namespace: whether an object in it is one that xianyun asks about everywhere.
    let mut candidates: BTreeMap<&str, bool> = BTreeMap::new();
    for Object { id, body, .. } in objects.filter(|object| !object.id.namespace.is_empty()) {
        let is_risky = !risks::reach(body).is_empty();
        if is_risky || !other_violations(body).is_empty() {
            *candidates.entry(&id.namespace).or_default() |= is_risky;
        }
    }
    let mut needed = BTreeSet::new();
    for (namespace, is_risky) in candidates {
        match admission(env, namespace, all).await? {
            Admission::Opened => drop(needed.insert(namespace.to_owned())),
            Admission::Default if is_risky => drop(needed.insert(namespace.to_owned())),
            Admission::Default | Admission::NotOurs => {}
        }
    }
    Ok(needed)
}

/// Does the `work` of the check whose ledger entry is `holder`, with what its objects need opened and mounted.
pub async fn while_open<T>(
    env: &Environment,
    holder: &str,
    objects: &[Object],
    approved: &Risks,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let paths = host_paths::Wanted::of(env, None, objects)?;
    risks::unapproved(&risks::of_host_paths(&paths), approved).map_or(Ok(()), Err)?;
    paths.grant(env, holder).await?;
    let result = while_admitted(env, holder, objects, work).await;
    host_paths::keep_only(env, holder, []).await?;
    result
}

async fn while_admitted<T>(
    env: &Environment,
    holder: &str,
    objects: &[Object],
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut entry = Entry::load(&env.cluster, holder)?.unwrap_or_default();
    let needed = to_open(env, objects.iter(), objects).await?;
    // An interrupted run may have left some.
    entry.opened.extend(needed.iter().cloned());
    if entry.opened.is_empty() {
        return work.await;
    }
    entry.store(&env.cluster, holder)?;
    for namespace in &needed {
        ensure(&env.api, namespace).await?;
    }
    open(env, &needed).await?;
    let result = work.await;
    let mut entry = Entry::load(&env.cluster, holder)?.unwrap_or_default();
    let opened = std::mem::take(&mut entry.opened);
    entry.store(&env.cluster, holder)?;
    close(env, holder, &opened).await?;
    result
}
