//! Upgrading a deployer's helm release.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use xianyun_cli_def::workloads::{Failure, Reason};

use super::Release;
use super::install::goes_on_failure;
use crate::deploy::source::Sources;
use crate::deploy::stamps;
use crate::k8s::json::Fields;
use crate::k8s::object::Object;
use crate::k8s::typed::Typed;
use crate::k8s::{location, pod};
use crate::rollout::{Problem, Rollout, Rules, Subject};

/// Runs helm, which must not prune what has moved to another deployer.
pub async fn upgrade(
    release: &Release<'_>,
    sources: &Sources,
    objects: &[Object],
    before: &[Option<Value>],
    timeout: Duration,
) -> Result<Vec<Failure>> {
    let env = release.env;
    let staying: HashSet<_> = objects.iter().map(|object| object.id.key()).collect();
    let mut leaving = release.installed().await?;
    leaving.retain(|id| !staying.contains(&id.key()));
    let live = env.api.get_all(&leaving).await?;
    let has_moved = |live: &Value| stamps::is_ours(&env.project, live) && !release.made(live);
    let moved = leaving.into_iter().zip(live).filter_map(|(id, live)| has_moved(&live?).then_some(id));
    release.disown(&moved.collect::<Vec<_>>()).await?;

    let failures = install_watching_hooks(release, sources, objects, before, timeout).await?;
    // Their logs have been read, so now they can go as their chart wants.
    for failure in &failures {
        let is_it = |hook: &&Object| goes_on_failure(hook) && failure.object == Some(hook.id.to_string());
        if let Some(hook) = objects.iter().find(is_it)
            && let Some(live) = env.api.get(&hook.id).await?
        {
            env.api.delete(&hook.id, live.uid()).await?;
        }
    }
    Ok(failures)
}

/// helm itself would sit out its timeout on a hook's missing image, and says nothing of why a
/// hook failed.
async fn install_watching_hooks(
    release: &Release<'_>,
    sources: &Sources,
    objects: &[Object],
    before: &[Option<Value>],
    timeout: Duration,
) -> Result<Vec<Failure>> {
    let env = release.env;
    let hooks: Vec<(&Object, &str)> = objects
        .iter()
        .zip(before)
        .filter(|(object, _)| object.is_helm_hook() && object.id.runs_once())
        .map(|(object, live)| (object, live.as_ref().map_or("", Fields::uid)))
        .collect();
    let rules = Rules { must_finish: true, ..env.rules()? };
    let subjects = hooks.iter().map(|(hook, _)| Subject {
        name: release.deployer.to_owned(),
        id: hook.id.clone(),
        rules,
    });
    let mut rollout = Rollout::open(&env.api, subjects.collect()).await?;
    let watch = async {
        loop {
            if let Some(failure) = failing_hook(&mut rollout, &hooks, true).await? {
                return anyhow::Ok(failure);
            }
            rollout.changed(Duration::MAX).await?;
        }
    };
    let error = tokio::select! {
        failure = watch => return Ok(vec![failure?]),
        result = release.install(sources, objects, timeout) => match result {
            Ok(()) => return Ok(Vec::new()),
            Err(error) => error,
        },
    };
    rollout.refresh().await?;
    Ok(vec![failing_hook(&mut rollout, &hooks, false).await?.ok_or(error)?])
}

/// Looks at the hooks of this upgrade, which are those with another uid than before.
async fn failing_hook(
    rollout: &mut Rollout<'_>,
    hooks: &[(&Object, &str)],
    only_certain: bool,
) -> Result<Option<Failure>> {
    for (index, availability) in rollout.look().await?.iter().enumerate() {
        let (hook @ Object { id, .. }, old_uid) = hooks[index];
        let is_old = |problem: &&Problem| {
            let owner = |pod: &Arc<Pod>| pod.controller().map_or(pod.uid(), |job| &job.uid) == old_uid;
            let job = rollout.snapshot().get::<Job>(&id.namespace, &id.name);
            job.is_some_and(|job| job.uid() == old_uid) || problem.pod.as_ref().is_some_and(owner)
        };
        let problem = availability
            .problem()
            .filter(|it| it.reason != Reason::NotDeployed && (it.certain || !only_certain));
        if let Some(problem) = problem.filter(|problem| !is_old(problem)) {
            let mut containers = problem.pod.iter().flat_map(|pod| pod::containers(pod));
            let container = containers.find(|it| Some(it.name()) == problem.container.as_deref());
            let field = id.workload_kind().zip(container).filter(|_| problem.reason == Reason::MissingImage);
            let field =
                field.map(|(kind, container)| format!("{}{}/image", kind.pod_spec(), container.pointer()));
            let failure = rollout.failure(index, problem).await?;
            return Ok(Some(location::at(hook.locate(&field.unwrap_or_default()), failure)));
        }
    }
    Ok(None)
}
