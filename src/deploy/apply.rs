//! Putting one deployer's objects into the cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xianyun_cli_def::workloads::{Failure, Reason};

use super::Target;
use super::ledger::{Entry, Progress};
use super::plan::DeployerSnapshot;
use super::risks::{self, Risks};
use super::source::Lookups;
use super::source::helm::{self, upgrade};
use super::stamps::{self, Stamped};
use crate::k8s::POLL;
use crate::k8s::api::{self, Api, status_of};
use crate::k8s::json::Fields;
use crate::k8s::object::{Id, Object};
use crate::k8s::rollout::FAILURES_SHOWN;

/// The field manager of what xianyun applies itself.
pub const MANAGER: &str = "xianyun";

/// A pod may take its whole grace period to go.
pub const DELETION_TIMEOUT: Duration = Duration::from_secs(120);
const DEFINITION_TIMEOUT: Duration = Duration::from_secs(30);

/// What came of applying a deployer. The ledger says the same.
pub struct Applied {
    pub entry: Entry,
    pub failures: Vec<Failure>,
    /// Objects that its files no longer hold, and that stay in the cluster.
    pub orphans: Vec<Id>,
}

/// Renders a deployer now that its needs are met, and applies it unless it has a risk that is
/// not among those `approved`.
pub async fn apply(
    target: &Target,
    deployer: &DeployerSnapshot,
    approved: &Risks,
    timeout: Duration,
) -> Result<Applied> {
    let entry = Entry::load(&target.cluster, &deployer.name)?.unwrap_or_default();
    let mut applied = Applied { entry, failures: Vec::new(), orphans: Vec::new() };
    applied.entry.inputs = deployer.digest();
    target.api.forget_kinds().await;

    let mut objects = Vec::new();
    let faults = match deployer.render(target, Lookups::Live).await {
        Err(error) => vec![Fault { reason: Reason::InvalidManifest, object: None, error }],
        Ok(rendered) => {
            objects = rendered;
            let result = install(target, deployer, &mut objects, approved, timeout, &mut applied).await;
            result.unwrap_or_else(|error| vec![Fault::new(None, error)])
        }
    };
    if !faults.is_empty() {
        let redactor = deployer.redactor(target, &objects).await?;
        for Fault { reason, object, error } in faults.into_iter().take(FAILURES_SHOWN) {
            let object = object.as_ref().map(Id::to_string);
            applied.failures.push(Failure { object, ..deployer.failure(&redactor, reason, &error) });
        }
    }
    applied.entry.progress = match applied.failures.first() {
        Some(failure) => Progress::Rejected(Box::new(failure.clone())),
        None => Progress::Applied,
    };
    applied.entry.store(&target.cluster, &deployer.name)?;
    Ok(applied)
}

/// A failure whose words are yet to be cleared of secrets.
struct Fault {
    reason: Reason,
    object: Option<Id>,
    error: anyhow::Error,
}

impl Fault {
    fn new(object: Option<&Id>, error: anyhow::Error) -> Self {
        Self { reason: reason_for(&error), object: object.cloned(), error }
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

async fn install(
    target: &Target,
    deployer: &DeployerSnapshot,
    objects: &mut [Object],
    approved: &Risks,
    timeout: Duration,
    applied: &mut Applied,
) -> Result<Vec<Fault>> {
    let release = deployer.release(target);
    if let Some(release) = &release {
        release.prepare().await?;
    }
    let risks = risks::find(target, objects, release.as_ref()).await?;
    if let Some(error) = risks::unapproved(&risks, approved) {
        return Ok(vec![Fault { reason: Reason::NotApproved, object: None, error }]);
    }
    let Stamped { live, borrowed } = stamps::stamp(target, &deployer.name, objects).await?;

    // Noted first, so that `undeploy` finds whatever an interrupted deploy leaves.
    let is_hook = |object: &Object| release.is_some() && object.is_helm_hook();
    let listed = objects.iter().filter(|object| release.is_none() || !helm::is_in_crds_folder(object));
    let (hooks, lasting): (Vec<_>, Vec<_>) = listed.partition(|object| is_hook(object));
    let ids = |objects: Vec<&Object>| objects.iter().map(|object| object.id.clone()).collect();
    let entry = &mut applied.entry;
    let dropped = entry.replace(ids(lasting), ids(hooks));
    entry.releases.extend(release.as_ref().map(|_| deployer.namespace().to_owned()));
    entry.images = stamps::images_used(&target.project, objects);
    entry.borrowed = borrowed;
    entry.progress = Progress::Applying;
    entry.store(&target.cluster, &deployer.name)?;

    for (object, live) in objects.iter().zip(&live) {
        if let Some(live) = live
            && !is_hook(object)
            && stamps::must_replace(&target.project, object, live)
        {
            target.api.delete_and_wait(&object.id, live.uid(), DELETION_TIMEOUT).await?;
        }
    }
    let faults = match &release {
        None => apply_in_stages(&target.api, deployer.namespace(), objects).await?,
        Some(release) => {
            ensure_namespace(&target.api, deployer.namespace()).await?;
            applied.failures = upgrade(target, deployer, release, objects, &live, timeout).await?;
            Vec::new()
        }
    };
    applied.orphans = stamps::left_by(target, &deployer.name, dropped).await?;
    Ok(faults)
}

async fn apply_in_stages(api: &Api, namespace: &str, objects: &[Object]) -> Result<Vec<Fault>> {
    for stage in 0..=Id::LAST_STAGE {
        let due: Vec<&Object> = objects.iter().filter(|object| object.id.stage() == stage).collect();
        let mut requests = Vec::new();
        for object in &due {
            requests.push(async move {
                let result = api.apply(&object.body, MANAGER, false).await;
                Ok(result
                    .err()
                    .map(|error| Fault::new(Some(&object.id), error.context(object.origin.clone()))))
            });
        }
        let faults: Vec<Fault> = api::each(requests).await?.into_iter().flatten().collect();
        if !faults.is_empty() {
            return Ok(faults);
        }
        for definition in due.iter().filter(|object| object.id.is_definition()) {
            wait_until_served(api, &definition.body).await?;
        }
        if stage == 0 && objects.iter().any(|object| object.id.namespace == namespace) {
            ensure_namespace(api, namespace).await?;
        }
    }
    Ok(Vec::new())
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

/// Makes a namespace that is missing. Others may come to share it, so it is never deleted.
pub async fn ensure_namespace(api: &Api, name: &str) -> Result<()> {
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
