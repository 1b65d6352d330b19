//! Upgrading a deployer's helm release.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use xianyun_cli_def::workloads::{Failure, Reason};

use super::json::Fields;
use super::object::{Id, Object};
use super::plan::Part;
use super::render::helm::{self, Release};
use super::rollout::{self, Rollout};
use super::{POLL, Site, risks, stamps};

/// Runs helm, which must not prune what has moved to another deployer.
pub async fn upgrade(
    site: &Site,
    part: &Part,
    release: &Release<'_>,
    objects: &[Object],
    before: &[Option<Value>],
    timeout: Duration,
) -> Result<Vec<Failure>> {
    let mut moved = risks::pruned(site, objects, release, |_| true).await?;
    moved.retain(|(_, live)| stamps::is_ours(&site.project, live) && !release.made(live));
    annotate(site, &moved, json!({helm::RESOURCE_POLICY: "keep"})).await?;
    let outcome = install_watching_hooks(site, part, release, objects, before, timeout).await;
    annotate(site, &moved, json!({})).await?;
    outcome
}

/// Under a manager of its own, so that applying no annotations takes the earlier ones away.
async fn annotate(site: &Site, objects: &[(Id, Value)], annotations: Value) -> Result<()> {
    for (id, live) in objects {
        let metadata = json!({"name": id.name, "namespace": id.namespace, "uid": live.uid(), "annotations": annotations});
        let body = json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": metadata});
        site.api.apply(&body, "xianyun-keep", false).await?;
    }
    Ok(())
}

/// helm itself would sit out its timeout on a hook's missing image, and says nothing of why a
/// hook failed.
async fn install_watching_hooks(
    site: &Site,
    part: &Part,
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
            if let Some(failure) = failing_hook(site, part, &hooks, true).await? {
                return anyhow::Ok(failure);
            }
        }
    };
    tokio::select! {
        failure = watch => Ok(vec![failure?]),
        result = release.install(part.sources()?, objects, timeout) => match result {
            Ok(()) => Ok(Vec::new()),
            Err(error) => Ok(vec![failing_hook(site, part, &hooks, false).await?.ok_or(error)?]),
        },
    }
}

/// Looks at the hooks of this upgrade, which are those with another uid than before.
async fn failing_hook(
    site: &Site,
    part: &Part,
    hooks: &[(&Id, &str)],
    only_certain: bool,
) -> Result<Option<Failure>> {
    let mut started = Vec::new();
    for (id, old_uid) in hooks {
        if site.api.get(id).await?.is_some_and(|live| live.uid() != *old_uid) {
            started.push((*id).clone());
        }
    }
    let mut lags = Rollout::new(site, &part.name, started)?.look().await?;
    lags.retain(|lag| lag.finding.reason != Reason::NotDeployed && (lag.finding.certain || !only_certain));
    match lags.first() {
        Some(lag) => Ok(Some(rollout::diagnose(&site.api, &part.name, lag).await?)),
        None => Ok(None),
    }
}
