//! Whether the cluster runs what the files say, and nothing else props it up.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;
use xianyun_cli_def::workloads::{Failure, Reason, VerifyReport};

use crate::application::{Application, Node};
use crate::deploy::changes::{self, Changes, State};
use crate::deploy::declared::Declared;
use crate::deploy::ledger::{Entry, Progress};
use crate::deploy::leftovers::{self, Leftover, Retired};
use crate::deploy::live::{self, Live};
use crate::deploy::source::Lookups;
use crate::deploy::{DeployerSnapshot, Environment, hooks, images, plan, stamps, volumes};
use crate::images::archive::{self, full_name};
use crate::k8s::json::Fields;
use crate::k8s::object::{DIGEST, Id};
use crate::k8s::pod::{self, PodContainer};
use crate::k8s::typed::OptionalText;
use crate::k8s::{api, discovery};
use crate::rollout::{FAILURES_SHOWN, GONE, Rollout, Subject, Workload};
use crate::session::output;
use crate::sys::files;

/// Adds each reason why the pods would prove nothing about the files to the report, and gives the
/// deployers that have been deployed. With `everything`, one that has not is a failure.
pub async fn check(
    env: &Environment,
    everything: bool,
    report: &mut VerifyReport,
) -> Result<Vec<(String, Entry)>> {
    report.failures.extend(hooks::unresolved_failures(&env.project, &env.cluster)?);
    let mut deployed = Vec::new();
    for name in plan::in_needs_order(&env.project.config, &[]) {
        match Entry::load(&env.cluster, &name)? {
            Some(entry) => deployed.push((name, entry)),
            None if everything => {
                report.failures.push(Failure::new(&name, Reason::NotDeployed, "`deploy` has not applied it"));
            }
            None => {}
        }
    }
    let archived = &images::current(env, deployed.iter().map(|(_, entry)| entry)).await;
    let declared = &Declared::of_entries(env, deployed.iter().map(|(_, entry)| entry));
    let mut comparisons = Vec::new();
    for (name, entry) in &deployed {
        comparisons.push(async move {
            let deployer = DeployerSnapshot::load(&env.project, name).await;
            match why_not_current(&deployer, entry, archived) {
                Some(failure) => Ok(vec![failure]),
                None => changes_in_the_cluster(env, &deployer, entry, declared).await,
            }
        });
    }
    report.failures.extend(api::each(comparisons).await?.into_iter().flatten());
    check_leftovers(env, &deployed, declared, report).await?;
    Ok(deployed)
}

/// What the ledger and the files alone tell.
fn why_not_current(
    deployer: &DeployerSnapshot,
    entry: &Entry,
    archived: &BTreeMap<String, String>,
) -> Option<Failure> {
    let name = &deployer.name;
    let changed_image = entry.images.iter().find(|(image, id)| archived.get(*image) != Some(id));
    let outdated = |what: &str| {
        Some(Failure::new(
            name,
            Reason::Outdated,
            format!("{what} changed since the last `deploy`; run it again"),
        ))
    };
    match (&entry.progress, changed_image) {
        (Progress::Applying, _) => {
            Some(Failure::new(name, Reason::NotDeployed, "its last `deploy` was interrupted; run it again"))
        }
        _ if entry.inputs != deployer.digest() => outdated("its files have"),
        (Progress::Rejected(failure), _) => Some((**failure).clone()),
        (_, Some((image, _))) => outdated(&format!("{} has", images::describe(image))),
        _ => None,
    }
}

/// The workloads whose pods run another image than the archive of that name holds. They began while the
/// node had another archive's.
pub async fn old_images(env: &Environment, rollout: &Rollout<'_>) -> Result<Vec<Failure>> {
    let mut failures = Vec::new();
    if env.project.config.cluster.images.is_empty() {
        return Ok(failures);
    }
    let project = env.project.clone();
    let archives = files::blocking(move || Vec::from_iter(archive::all(&project))).await;
    let is_old = |container: &PodContainer<'_>| {
        let (name, running) = (full_name(container.spec.image.text()), &container.status.image_id);
        let holder = archives.iter().rfind(|(_, contents)| contents.images.contains_key(&name));
        // An image that was pulled goes by a repository's digest.
        running.starts_with("sha256:")
            && holder.is_some_and(|(_, it)| !it.configs.is_empty() && !it.configs.contains(running))
    };
    for Subject { name, id, .. } in rollout.subjects.iter().filter(|it| !it.id.runs_once()) {
        let pods = Workload::find(rollout.snapshot(), id).into_iter().flat_map(|it| it.pods);
        if let Some(old) = pods.flat_map(|pod| pod::containers(pod)).find(is_old) {
            let image = old.spec.image.text();
            let message =
                format!("it runs another {image} than the archive holds; `deploy`, and then `restart` it");
            failures.push(failure_of(name, id, Reason::Outdated, message));
        }
    }
    failures.truncate(FAILURES_SHOWN);
    Ok(failures)
}

fn failure_of(name: &str, id: &Id, reason: Reason, message: impl Into<String>) -> Failure {
    Failure { object: Some(id.to_string()), ..Failure::new(name, reason, message) }
}

/// What has become of a deployer's objects, and of those that its pods borrow. The files are
/// rendered only if the ledger cannot vouch for an object.
async fn changes_in_the_cluster(
    env: &Environment,
    deployer: &DeployerSnapshot,
    entry: &Entry,
    declared: &Declared,
) -> Result<Vec<Failure>> {
    let (api, name) = (&env.api, &deployer.name);
    let borrowed: Vec<Id> = entry.borrowed.iter().map(|(id, _)| id.clone()).collect();
    let (live, lent) = tokio::try_join!(Live::read_all(api, &entry.objects), api.get_all(&borrowed))?;
    let is_expected =
        |index, count| entry.baseline(&entry.objects[index]).is_none_or(|it| it.replicas == Some(count));
    let autoscaled = live::autoscaled(api, &entry.objects, &live, is_expected).await?;

    let (mut failures, mut doubtful) = (Vec::new(), Vec::new());
    for ((id, live), is_autoscaled) in entry.objects.iter().zip(live).zip(autoscaled) {
        match (live.as_ref().map(Live::value).filter(|live| !live.is_terminating()), entry.baseline(id)) {
            (None, _) => failures.push(failure_of(name, id, Reason::NotDeployed, GONE)),
            (Some(live), Some(baseline))
                if changes::matches_baseline(entry, &live, baseline, is_autoscaled) => {}
            (Some(_), _) => doubtful.push(id),
        }
    }
    for ((id, content), live) in entry.borrowed.iter().zip(lent) {
        let live = live.filter(|live| !live.is_terminating());
        if stamps::borrowed_content(id, live.as_ref(), entry) != *content {
            let message = "it has changed since the pods that use it were deployed; `deploy` restarts them";
            failures.push(failure_of(name, id, Reason::Outdated, message));
        }
    }
    if let Some(claim) = volumes::made_anew(api, entry, &[]).await?.first() {
        let message = "it was made anew after this deployer's Jobs ran; `deploy` runs them again";
        failures.push(failure_of(name, claim, Reason::Outdated, message));
    }
    let has_new_kinds = match &entry.helm {
        Some(helm) => helm.served != discovery::digest(api).await?,
        None => false,
    };
    if failures.is_empty() && (has_new_kinds || !doubtful.is_empty()) {
        failures = differences(env, deployer, declared, &doubtful, has_new_kinds).await?;
    }
    failures.truncate(FAILURES_SHOWN);
    Ok(failures)
}

/// Those of the `doubtful` objects that `diff` would show, and with `has_new_kinds`, those that a
/// chart now makes for the first time.
async fn differences(
    env: &Environment,
    deployer: &DeployerSnapshot,
    declared: &Declared,
    doubtful: &[&Id],
    has_new_kinds: bool,
) -> Result<Vec<Failure>> {
    let name = &deployer.name;
    let objects = match deployer.render(env, Lookups::Live).await {
        Ok(objects) => objects,
        Err(error) => {
            let redactor = deployer.redactor(env, &[]).await?;
            return Ok(vec![deployer.failure(&redactor, Reason::InvalidManifest, &error)]);
        }
    };
    let mut unseen: BTreeMap<_, _> = doubtful.iter().map(|id| (id.key(), *id)).collect();
    let mut changes = Changes::find(env, deployer, objects, declared).await?;
    changes.settle(|changes, index| unseen.contains_key(&changes.objects[index].id.key())).await?;

    let mut failures = Vec::new();
    for (index, object) in changes.objects.iter().enumerate().filter(|(index, _)| !changes.is_hook(*index)) {
        let (id, state) = (&object.id, changes.comparisons[index].state);
        let Some(live) = &changes.live(index) else {
            if has_new_kinds {
                let message =
                    "its chart makes this now that the cluster serves more kinds; run `deploy` again";
                failures.push(failure_of(name, id, Reason::Outdated, message));
            }
            continue;
        };
        let differs = match state {
            _ if unseen.remove(&id.key()).is_none() => false,
            State::Same | State::Hook => false,
            // One that has only failed is the rollout's to explain.
            State::Replaced => live.annotation(DIGEST) != object.body.annotation(DIGEST),
            State::Missing | State::Edited | State::Drifted | State::Unsure => true,
        };
        if differs {
            failures.push(match rival(env, name, id, live)? {
                Some(other) => failure_of(
                    name,
                    id,
                    Reason::Outdated,
                    format!("the deployer {other} holds another version of it; keep it in one of the two"),
                ),
                None => failure_of(name, id, Reason::Outdated, CHANGED),
            });
        }
    }
    failures.extend(unseen.into_values().map(|id| failure_of(name, id, Reason::Outdated, CHANGED)));
    Ok(failures)
}

const CHANGED: &str =
    "it was changed in the cluster since the last `deploy`; `diff` shows how, and `deploy` undoes it";

/// Another deployer that holds the same object, and may have applied it last.
fn rival<'a>(env: &'a Environment, name: &str, id: &Id, live: &Value) -> Result<Option<&'a String>> {
    for other in env.project.config.deployers.keys().filter(|other| *other != name) {
        let entry = Entry::load(&env.cluster, other)?.unwrap_or_default();
        if entry.baseline(id).is_some_and(|baseline| changes::matches_baseline(&entry, live, baseline, true))
        {
            return Ok(Some(other));
        }
    }
    Ok(None)
}

/// What the deployers have applied, as it stands in the cluster.
async fn running(env: &Environment, deployed: &[(String, Entry)]) -> Result<Application<'static>> {
    let ids = deployed.iter().flat_map(|(_, entry)| &entry.objects);
    let ids: Vec<Id> = ids.filter(|id| !id.is_configuration() && !id.is_definition()).cloned().collect();
    let nodes = env.api.get_all_as(&ids, |live| Node::of(&live)).await?;
    Ok(Application::of_nodes(nodes.into_iter().flatten()))
}

/// Fails for what has left the files and may be in use, and notes the rest.
async fn check_leftovers(
    env: &Environment,
    deployed: &[(String, Entry)],
    declared: &Declared,
    report: &mut VerifyReport,
) -> Result<()> {
    let retired = Retired::all(env, declared).await?;
    let entries = || {
        deployed
            .iter()
            .map(|(name, entry)| (name, entry))
            .chain(retired.iter().map(|it| (&it.name, &it.entry)))
    };
    let has_left = |id: &&Id| leftovers::is_passive(id) && !declared.holds(id);
    let mut application = Application::of_nodes([]);
    if entries().any(|(_, entry)| entry.objects.iter().chain(&entry.others).any(|id| has_left(&id))) {
        application = running(env, deployed).await?;
    }
    let user_of = |id: &Id| application.user_of(id).filter(|_| leftovers::is_passive(id));
    for (name, entry) in entries() {
        let config = env.project.config.deployers.get(name);
        let what =
            if config.is_some() { "it has left the files" } else { "its deployer has left xianyun.yaml" };
        let (mut failures, mut unused) = (Vec::new(), Vec::new());
        let found = leftovers::find(env, name, entry, &[], declared).await?;
        // The ledger cannot tell a chart's present hooks from its earlier ones.
        for Leftover { id, has_ended, .. } in found.iter().filter(|leftover| !leftover.is_helm_hook) {
            let message = match user_of(id) {
                Some((user, _)) => format!("{what}, but {user} still uses it; put it back, or stop using it"),
                None if (*has_ended || leftovers::is_passive(id))
                    && !config.map_or(entry.prune, |it| it.prune) =>
                {
                    unused.push(id);
                    continue;
                }
                None => format!("{what}, and may still be in use; put it back, or run `deploy --prune`"),
            };
            failures.push(failure_of(name, id, Reason::Outdated, message));
        }
        // A running pod keeps what it has read or mounted, though no new one could start.
        for id in entry.others.iter().filter(has_left) {
            if let Some((user, true)) = user_of(id)
                && env.api.get(id).await?.is_none_or(|live| live.is_terminating())
            {
                let message =
                    format!("{what} and was deleted, but {user} needs it; put it back, or stop using it");
                failures.push(failure_of(name, id, Reason::Outdated, message));
            }
        }
        report.failures.extend(failures.into_iter().take(FAILURES_SHOWN));
        if !unused.is_empty() {
            let unused = output::some_of(&unused);
            report.notes.push(format!("{name}: left over and unused; `deploy --prune` deletes: {unused}"));
        }
    }
    Ok(())
}
