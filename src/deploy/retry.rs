//! Giving a fresh start to pods that were stuck before a deploy.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;

use super::Environment;
use crate::k8s::typed::Typed;
use crate::rollout::{Rollout, Rules, Subject, Workload};

/// Deletes each workload's [stuck pods](Workload::stuck_pods) as soon as its controller has seen the
/// change, which tells its old pods from its new. It waits for that for at most `limit`.
pub async fn replace_stuck_pods(env: &Environment, rollout: &mut Rollout<'_>, limit: Duration) -> Result<()> {
    let (start, mut unseen, mut has_deleted) = (Instant::now(), rollout.subjects.clone(), false);
    loop {
        let (snapshot, mut stuck) = (rollout.snapshot(), Vec::new());
        unseen.retain(|Subject { id, rules, .. }| {
            let Some((workload, kind)) = Workload::find(snapshot, id).zip(id.workload_kind()) else {
                return false;
            };
            if workload.is_observed {
                stuck.extend(workload.stuck_pods(snapshot, kind, Rules { now: Timestamp::now(), ..*rules }));
            }
            !workload.is_observed
        });
        for pod in stuck {
            env.safeguard.save("deploy").await?;
            env.api.delete(&pod.id(), pod.uid()).await?;
            has_deleted = true;
        }
        if unseen.is_empty() || start.elapsed() >= limit {
            // The deleted pods must not be held against the new files.
            return if has_deleted { rollout.refresh().await } else { Ok(()) };
        }
        rollout.changed(Duration::MAX).await?;
    }
}
