//! Carrying out one deployer's [`Changes`].

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;
use xianyun_cli_def::workloads::{Failure, Reason};

use super::changes::{Changes, State};
use super::ledger::{Entry, HelmState, Progress};
use super::live::Live;
use super::plan::Plan;
use super::rejection::{self, Quota};
use super::source::Lookups;
use super::source::helm::{self, Release};
use super::{
    DELETION_TIMEOUT, DeployerSnapshot, Environment, host_paths, leftovers, namespaces, pod_security, risks,
    stamps,
};
use crate::application::Application;
use crate::k8s::api::{self, Api, status_of};
use crate::k8s::json::Fields;
use crate::k8s::object::{Id, Object};
use crate::k8s::{POLL, discovery, location};
use crate::rollout::FAILURES_SHOWN;

const DEFINITION_TIMEOUT: Duration = Duration::from_secs(30);

/// What came of applying a deployer. The ledger says the same.
#[derive(Default)]
pub struct Applied {
    pub entry: Entry,
    pub failures: Vec<Failure>,
    /// Objects that its files no longer hold, and that stay in the cluster.
    pub orphans: Vec<Id>,
    pub pruned: Vec<Id>,
    /// Whether a Job or bare pod was started.
    pub started_job: bool,
}

/// Renders a deployer now that its needs are met, and applies what differs, unless that has a risk
/// which the plan was not approved for.
pub async fn apply(
    env: &Environment,
    deployer: &DeployerSnapshot,
    plan: &Plan,
    timeout: Duration,
) -> Result<Applied> {
    let entry = Entry::load(&env.cluster, &deployer.name)?.unwrap_or_default();
    let mut applied = Applied { entry, ..Applied::default() };
    applied.entry.inputs = deployer.digest();
    applied.entry.prune = deployer.config.prune;
    if !deployer.config.needs.is_empty() {
        env.api.forget_kinds().await;
    }

    // Enough of the objects to know the secrets that an error may quote.
    let mut secrets = Vec::new();
    let errors = match render_for_install(env, deployer).await {
        Err(error) if error.is::<helm::FetchFailed>() => vec![ApplyError::new(None, error)],
        Err(error) => vec![ApplyError { reason: Reason::InvalidManifest, quota: None, error }],
        Ok(objects) => {
            let mut namespaces = HashSet::new();
            let telling =
                objects.iter().filter(|it| namespaces.insert(&it.id.namespace) || it.id.is_secret());
            secrets.extend(telling.cloned());
            let result = install(env, deployer, objects, plan, timeout, &mut applied).await;
            result.unwrap_or_else(|error| vec![ApplyError::new(None, error)])
        }
    };
    if !errors.is_empty() {
        let redactor = deployer.redactor(env, &secrets).await?;
        for ApplyError { reason, quota, error } in errors.into_iter().take(FAILURES_SHOWN) {
            let mut failure = deployer.failure(&redactor, reason, &error);
            if let Some(quota) = quota {
                failure = location::at(quota.locate(env).await?, failure);
                (failure.object, failure.hint) = (Some(quota.id.to_string()), Some(quota.hint));
            }
            if is_about_immutable_field(&error) {
                failure.message += &format!(
                    "; Kubernetes cannot change that in place, so give the object a new name, or `undeploy {}` first",
                    deployer.name
                );
            }
            applied.failures.push(failure);
        }
    }
    let entry = &mut applied.entry;
    match applied.failures.first() {
        Some(failure) => entry.progress = Progress::Rejected(Box::new(failure.clone())),
        // Nothing was sent.
        None if matches!(entry.progress, Progress::RolledOut) => {}
        None => entry.progress = Progress::Applied,
    }
    entry.store(&env.cluster, &deployer.name)?;
    Ok(applied)
}

/// As `helm install` does, this first creates what the cluster lacks of a chart's `crds` folder.
async fn render_for_install(env: &Environment, deployer: &DeployerSnapshot) -> Result<Vec<Object>> {
    let objects = deployer.render(env, Lookups::Live).await?;
    if deployer.config.helm.is_none() || !helm::brings_kinds(&env.api, &objects).await? {
        return Ok(objects);
    }
    env.safeguard.save("deploy").await?;
    helm::create_unowned_definitions(&env.api, &objects).await?;
    deployer.render(env, Lookups::Install).await
}

/// A failure whose words are yet to be cleared of secrets.
struct ApplyError {
    reason: Reason,
    quota: Option<Quota>,
    error: anyhow::Error,
}

impl ApplyError {
    fn new(object: Option<&Object>, error: anyhow::Error) -> Self {
        let reason = reason_for(&error);
        let Some(object) = object else { return Self { reason, quota: None, error } };
        let quota = Quota::exceeded(&object.id, &error.root_cause().to_string());
        Self { reason, quota, error: rejection::placed(object, &error).into() }
    }
}

/// Whether the files or the cluster are at fault.
pub fn reason_for(error: &anyhow::Error) -> Reason {
    // Server-side apply answers 500 to a wrong field, and helm passes on only the words.
    let text = format!("{error:#}");
    let signs = ["typed patch object", " is invalid: ", "unable to build kubernetes objects"];
    if matches!(status_of(error), Some(400 | 404 | 422)) || signs.iter().any(|sign| text.contains(sign)) {
        Reason::InvalidManifest
    } else {
        Reason::ApplyFailed
    }
}

/// Each kind has words of its own for this, and no code.
fn is_about_immutable_field(error: &anyhow::Error) -> bool {
    let text = format!("{error:#}");
    let signs = ["immutable", "may not change once set", "cannot change roleRef", "are forbidden"];
    text.contains(" is invalid: ") && signs.iter().any(|sign| text.contains(sign))
}

async fn install(
    env: &Environment,
    deployer: &DeployerSnapshot,
    objects: Vec<Object>,
    plan: &Plan,
    timeout: Duration,
    applied: &mut Applied,
) -> Result<Vec<ApplyError>> {
    if let Some(release) = deployer.release(env) {
        release.prepare().await?;
    }
    let mut changes = Changes::find(env, deployer, objects, &plan.declared).await?;
    // What the ledger has never seen is sent anyway.
    changes.settle(|changes, index| changes.entry.baseline(&changes.objects[index].id).is_some()).await?;
    let risks = risks::of_changes(env, &mut changes, &plan.risks).await?;
    if let Some(error) = risks::unapproved(&risks, &plan.risks) {
        return Ok(vec![ApplyError { reason: Reason::NotApproved, quota: None, error }]);
    }
    let changes = &changes;
    let upgrades = changes.upgrades_release();
    let is_due = |&index: &usize| changes.is_sent(index) || (upgrades && !changes.is_hook(index));
    let due: Vec<usize> = (0..changes.objects.len()).filter(is_due).collect();
    let runs = |&index: &usize| upgrades || !changes.is_hook(index);
    let running = (0..changes.objects.len()).filter(runs).map(|index| &changes.objects[index]);
    let paths = host_paths::Wanted::of(env, Some(&deployer.name), running.clone())?;
    if let Some(error) = risks::unapproved(&risks::of_host_paths(&paths), &plan.risks) {
        return Ok(vec![ApplyError { reason: Reason::NotApproved, quota: None, error }]);
    }
    let opened = namespaces::to_open(env, running, &changes.objects).await?;

    if upgrades || !due.is_empty() || changes.prunes && !changes.leftovers.is_empty() {
        env.safeguard.save("deploy").await?;
    }
    // Noted first, so that `undeploy` finds whatever an interrupted deploy leaves.
    let entry = &mut applied.entry;
    let dropped = note(entry, env, changes, &due);
    entry.opened.extend(opened.iter().cloned());
    if upgrades || !due.is_empty() {
        entry.progress = Progress::Applying;
        entry.store(&env.cluster, &deployer.name)?;
    }

    paths.grant(env, &deployer.name).await?;
    for index in changes.in_state(State::Replaced).filter(|&index| !changes.is_hook(index)) {
        let live = changes.live(index).unwrap_or_default();
        env.api.delete_and_wait(&changes.objects[index].id, live.uid(), DELETION_TIMEOUT).await?;
    }
    entry.volumes.retain(|(claim, _)| !changes.new_volumes.contains(claim));
    applied.started_job = due.iter().any(|&index| {
        changes.objects[index].id.runs_once()
            && matches!(changes.comparisons[index].state, State::Missing | State::Replaced)
    });
    entry.ran_on_old_data = !entry.volumes.is_empty() && (entry.ran_on_old_data || applied.started_job);
    let mut errors = Vec::new();
    match &changes.release {
        None => errors = send_in_stages(env, changes, &due, &opened, entry).await?,
        Some(release) => {
            if upgrades {
                match upgrade(env, changes, release, &due, &opened, entry, timeout).await {
                    Ok(failures) => applied.failures = failures,
                    Err(error) => {
                        let object = rejection::named_in(&changes.objects, &error.root_cause().to_string());
                        return Ok(vec![ApplyError::new(object, error)]);
                    }
                }
            }
            // The chart may have brought the namespace.
            pod_security::open(env, &opened).await?;
            let served = discovery::digest(&env.api).await?;
            entry.helm = Some(HelmState { hooks: changes.hooks_digest(), served });
        }
    }

    let is_whole = errors.is_empty() && applied.failures.is_empty();
    if is_whole && changes.prunes {
        leftovers::prune(env, &changes.leftovers).await?;
        applied.pruned = changes.leftovers.iter().map(|leftover| leftover.id.clone()).collect();
    } else {
        let dropped: HashSet<_> = dropped.iter().map(Id::key).collect();
        let left = changes.leftovers.iter().map(|leftover| &leftover.id);
        applied.orphans = left.filter(|id| dropped.contains(&id.key())).cloned().collect();
    }
    if is_whole {
        forget_deleted(entry, changes, &applied.pruned);
    }
    let lasting = (0..changes.objects.len()).filter(|&index| !changes.is_hook(index));
    let lasting = lasting.map(|index| &changes.objects[index]);
    host_paths::keep_only(env, &deployer.name, lasting.clone().map(|object| &object.body)).await?;
    if !entry.opened.is_empty() {
        let needed = &namespaces::to_open(env, lasting, &changes.objects).await? & &entry.opened;
        pod_security::close(env, &deployer.name, &(&entry.opened - &needed)).await?;
        entry.opened = needed;
    }
    Ok(errors)
}

/// Writes what is about to be applied into the entry, and gives the objects that have left it.
fn note(entry: &mut Entry, env: &Environment, changes: &Changes<'_>, due: &[usize]) -> Vec<Id> {
    let listed = (0..changes.objects.len()).filter(|&index| !changes.is_made_once(index));
    let (hooks, lasting): (Vec<_>, Vec<_>) = listed.partition(|&index| changes.is_hook(index));
    let ids = |indexes: &[usize]| indexes.iter().map(|&index| changes.objects[index].id.clone()).collect();
    let dropped = entry.replace(ids(&lasting), ids(&hooks));
    entry.baselines.clear();
    for index in lasting {
        let Some(live) = &changes.live(index) else { continue };
        let mut baseline = changes.baseline(index, live);
        if due.binary_search(&index).is_ok() {
            baseline.void();
        }
        entry.baselines.insert(changes.objects[index].id.text_key(), baseline);
    }
    entry.releases.extend(changes.release.as_ref().map(|_| changes.deployer.namespace().to_owned()));
    entry.helm = changes.release.as_ref().map(|_| HelmState::default());
    entry.images = stamps::images_used(&env.project, &changes.objects);
    entry.images.extend(super::images::built_images(env, &changes.objects));
    entry.borrowed.clone_from(&changes.borrowed);
    dropped
}

/// Keeps the ledger from growing. What a workload still needs stays in it, for `verify` to name.
fn forget_deleted(entry: &mut Entry, changes: &Changes<'_>, pruned: &[Id]) {
    // `helm rollback` may bring the others back.
    let harmless = changes.pruned_by_helm.iter().filter(|id| id.is_configuration());
    let mut deleted: HashSet<_> = pruned.iter().chain(harmless).map(Id::key).collect();
    if deleted.is_empty() {
        return;
    }
    let application = Application::declared(changes.objects.iter().map(|object| &object.body));
    for needed in application.nodes().flat_map(|node| &node.references).filter(|it| it.usage.is_required()) {
        deleted.remove(&needed.to.key());
    }
    entry.others.retain(|id| !deleted.contains(&id.key()));
}

async fn send_in_stages(
    env: &Environment,
    changes: &Changes<'_>,
    due: &[usize],
    opened: &BTreeSet<String>,
    entry: &mut Entry,
) -> Result<Vec<ApplyError>> {
    let (api, namespace) = (&env.api, changes.deployer.namespace());
    for stage in 0..=Id::LAST_STAGE {
        let due: Vec<usize> =
            due.iter().copied().filter(|&index| changes.objects[index].id.stage() == stage).collect();
        let send = |&index: &usize| async move {
            // Boxed once it starts, since thousands may wait for their turn.
            let stored = Box::pin(changes.write(index, &changes.objects[index].body).commit()).await;
            anyhow::Ok(stored.map(|stored| changes.baseline(index, &stored)))
        };
        let mut errors = Vec::new();
        for (&index, result) in due.iter().zip(api::each(due.iter().map(send).collect()).await?) {
            let object @ Object { id, origin, .. } = &changes.objects[index];
            match result {
                Ok(baseline) => drop(entry.baselines.insert(id.text_key(), baseline)),
                Err(error) => errors.push(ApplyError::new(Some(object), error.context(origin.clone()))),
            }
        }
        if !errors.is_empty() {
            return Ok(errors);
        }
        for definition in due.iter().map(|&index| &changes.objects[index]).filter(|it| it.id.is_definition())
        {
            wait_until_served(api, &definition.body).await?;
        }
        if stage == 0 {
            if changes.in_state(State::Missing).any(|index| changes.objects[index].id.namespace == namespace)
            {
                namespaces::ensure(api, namespace).await?;
            }
            pod_security::open(env, opened).await?;
        }
    }
    Ok(Vec::new())
}

async fn upgrade(
    env: &Environment,
    changes: &Changes<'_>,
    release: &Release<'_>,
    due: &[usize],
    opened: &BTreeSet<String>,
    entry: &mut Entry,
    timeout: Duration,
) -> Result<Vec<Failure>> {
    let Changes { deployer, objects, .. } = changes;
    let is_applied = |&index: &usize| !changes.is_hook(index) && !changes.is_made_once(index);
    let applied: Vec<usize> = due.iter().copied().filter(is_applied).collect();
    namespaces::ensure(&env.api, deployer.namespace()).await?;
    pod_security::open(env, opened).await?;
    let take_over = |&index: &usize| async move {
        Box::pin(changes.write(index, &objects[index].body).take_over()).await
    };
    api::each(applied.iter().map(take_over).collect()).await?;
    let hooks: Vec<_> =
        (0..objects.len()).map(|index| changes.live(index).filter(|_| changes.is_hook(index))).collect();
    let failures = helm::upgrade(release, deployer.sources()?, objects, &hooks, timeout).await?;
    if !failures.is_empty() {
        return Ok(failures);
    }
    if objects.iter().any(|object| object.id.is_definition()) {
        env.api.forget_kinds().await;
    }
    let ids: Vec<Id> = applied.iter().map(|&index| objects[index].id.clone()).collect();
    let ran_hook = objects.iter().any(|object| object.is_helm_hook() && object.id.runs_once());
    for ((&index, id), stored) in applied.iter().zip(&ids).zip(Live::read_all(&env.api, &ids).await?) {
        let Some(stored) = stored.as_ref().map(Live::value) else { continue };
        let mut baseline = changes.baseline(index, &stored);
        if ran_hook {
            baseline.accept(&stored, changes.manager());
        }
        entry.baselines.insert(id.text_key(), baseline);
    }
    Ok(Vec::new())
}

/// Takes what kubectl has done to some of a deployer's objects for right. Call it when the project's
/// own hooks or Jobs have just run, or each deploy would undo their work.
pub async fn accept_edits(env: &Environment, entry: &mut Entry, wanted: fn(&Id) -> bool) -> Result<()> {
    let ids: Vec<Id> = entry.objects.iter().filter(|id| wanted(id)).cloned().collect();
    let manager = entry.manager();
    for (id, live) in ids.iter().zip(Live::read_all(&env.api, &ids).await?) {
        if let Some((baseline, live)) = entry.baselines.get_mut(&id.text_key()).zip(live) {
            baseline.accept(&live.value(), manager);
        }
    }
    Ok(())
}

async fn wait_until_served(api: &Api, definition: &Value) -> Result<()> {
    let spec = &definition["spec"];
    let start = Instant::now();
    for version in spec["versions"].list().iter().filter(|version| version["served"] == true) {
        let api_version = format!("{}/{}", spec["group"].text(), version["name"].text());
        let sample = Id::new(&api_version, spec["names"]["kind"].text(), "", "");
        loop {
            api.forget_kinds().await;
            if api.resource(&sample).await?.is_some() {
                break;
            }
            ensure!(start.elapsed() < DEFINITION_TIMEOUT, "the cluster does not serve {}", definition.name());
            tokio::time::sleep(POLL).await;
        }
    }
    Ok(())
}
