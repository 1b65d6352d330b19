//! Upgrading a deployer's helm release.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use xianyun_cli_def::workloads::{Failure, Reason};

use super::{RESOURCE_POLICY, Release};
use crate::deploy::plan::DeployerSnapshot;
use crate::deploy::{Target, risks, stamps};
use crate::k8s::json::Fields;
use crate::k8s::object::{Id, Object};
use crate::k8s::{POLL, rollout};

/// Runs helm, which must not prune what has moved to another deployer.
pub async fn upgrade(
    target: &Target,
    deployer: &DeployerSnapshot,
    release: &Release<'_>,
    objects: &[Object],
    before: &[Option<Value>],
    timeout: Duration,
) -> Result<Vec<Failure>> {
    let mut moved = risks::pruned(target, objects, release, |_| true).await?;
    moved.retain(|(_, live)| stamps::is_ours(&target.project, live) && !release.made(live));
    annotate(target, &moved, json!({RESOURCE_POLICY: "keep"})).await?;
    let outcome = install_watching_hooks(target, deployer, release, objects, before, timeout).await;
    annotate(target, &moved, json!({})).await?;
    outcome
}

/// Under a manager of its own, so that applying no annotations takes the earlier ones away.
async fn annotate(target: &Target, objects: &[(Id, Value)], annotations: Value) -> Result<()> {
    for (id, live) in objects {
        let metadata = json!({"name": id.name, "namespace": id.namespace, "uid": live.uid(), "annotations": annotations});
        let body = json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": metadata});
        target.api.apply(&body, crate::deploy::ownership::KEEP_MANAGER, false).await?;
    }
    Ok(())
}

/// helm itself would sit out its timeout on a hook's missing image, and says nothing of why a
/// hook failed.
async fn install_watching_hooks(
    target: &Target,
    deployer: &DeployerSnapshot,
    release: &Release<'_>,
    objects: &[Object],
    before: &[Option<Value>],
    timeout: Duration,
) -> Result<Vec<Failure>> {
    let hooks: Vec<(&Id, &str)> = objects
        .iter()
        .zip(before)
        .filter(|(object, _)| object.is_helm_hook() && object.id.runs_once())
        .map(|(object, live)| (&object.id, live.as_ref().map_or("", Fields::uid)))
        .collect();
    let watch = async {
        loop {
            tokio::time::sleep(POLL).await;
            if let Some(failure) = failing_hook(target, deployer, &hooks, true).await? {
                return anyhow::Ok(failure);
            }
        }
    };
    tokio::select! {
        failure = watch => Ok(vec![failure?]),
        result = release.install(deployer.sources()?, objects, timeout) => match result {
            Ok(()) => Ok(Vec::new()),
            Err(error) => Ok(vec![failing_hook(target, deployer, &hooks, false).await?.ok_or(error)?]),
        },
    }
}

/// Looks at the hooks of this upgrade, which are those with another uid than before.
async fn failing_hook(
    target: &Target,
    deployer: &DeployerSnapshot,
    hooks: &[(&Id, &str)],
    only_certain: bool,
) -> Result<Option<Failure>> {
    let mut started = Vec::new();
    for (id, old_uid) in hooks {
        if target.api.get(id).await?.is_some_and(|live| live.uid() != *old_uid) {
            started.push((*id).clone());
        }
    }
    let mut unready = target.rollout(&deployer.name, started)?.check().await?;
    unready
        .retain(|each| each.problem.reason != Reason::NotDeployed && (each.problem.certain || !only_certain));
    match unready.first() {
        Some(each) => Ok(Some(rollout::diagnose(&target.api, &deployer.name, each).await?)),
        None => Ok(None),
    }
}
