//! Putting one deployer's objects into the cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xianyun_cli_def::workloads::{Failure, Reason};

use super::api::{self, Api, status_of};
use super::json::Fields;
use super::ledger::{Entry, Progress};
use super::object::{Id, Object};
use super::plan::Part;
use super::render::Lookups;
use super::render::helm;
use super::risks::{self, Risks};
use super::rollout::FAILURES_SHOWN;
use super::stamps::{self, Stamped};
use super::upgrade::upgrade;
use super::{POLL, Site};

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
pub async fn apply(site: &Site, part: &Part, approved: &Risks, timeout: Duration) -> Result<Applied> {
    let entry = Entry::load(&site.cluster, &part.name)?.unwrap_or_default();
    let mut applied = Applied { entry, failures: Vec::new(), orphans: Vec::new() };
    applied.entry.inputs = part.digest();
    site.api.forget_kinds().await;

    let mut objects = Vec::new();
    let faults = match part.render(site, Lookups::Live).await {
        Err(error) => vec![Fault { reason: Reason::InvalidManifest, object: None, error }],
        Ok(rendered) => {
            objects = rendered;
            let result = install(site, part, &mut objects, approved, timeout, &mut applied).await;
            result.unwrap_or_else(|error| vec![Fault::new(None, error)])
        }
    };
    if !faults.is_empty() {
        let redactor = part.redactor(site, &objects).await?;
        for Fault { reason, object, error } in faults.into_iter().take(FAILURES_SHOWN) {
            let object = object.as_ref().map(Id::to_string);
            applied.failures.push(Failure { object, ..part.failure(&redactor, reason, &error) });
        }
    }
    applied.entry.progress = match applied.failures.first() {
        Some(failure) => Progress::Rejected(Box::new(failure.clone())),
        None => Progress::Applied,
    };
    applied.entry.store(&site.cluster, &part.name)?;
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
    site: &Site,
    part: &Part,
    objects: &mut [Object],
    approved: &Risks,
    timeout: Duration,
    applied: &mut Applied,
) -> Result<Vec<Fault>> {
    let release = part.release(site);
    if let Some(release) = &release {
        release.prepare().await?;
    }
    let risks = risks::find(site, objects, release.as_ref()).await?;
    if let Some(error) = risks::unapproved(&risks, approved) {
        return Ok(vec![Fault { reason: Reason::NotApproved, object: None, error }]);
    }
    let Stamped { live, borrowed } = stamps::stamp(site, &part.name, objects).await?;

    // Noted first, so that `undeploy` finds whatever an interrupted deploy leaves.
    let is_hook = |object: &Object| release.is_some() && object.is_helm_hook();
    let listed = objects.iter().filter(|object| release.is_none() || !helm::is_in_crds_folder(object));
    let (hooks, lasting): (Vec<_>, Vec<_>) = listed.partition(|object| is_hook(object));
    let ids = |objects: Vec<&Object>| objects.iter().map(|object| object.id.clone()).collect();
    let entry = &mut applied.entry;
    let dropped = entry.replace(ids(lasting), ids(hooks));
    entry.releases.extend(release.as_ref().map(|_| part.namespace().to_owned()));
    entry.images = stamps::images_used(&site.project, objects);
    entry.borrowed = borrowed;
    entry.progress = Progress::Applying;
    entry.store(&site.cluster, &part.name)?;

    for (object, live) in objects.iter().zip(&live) {
        if let Some(live) = live
            && !is_hook(object)
            && stamps::must_replace(&site.project, object, live)
        {
            site.api.delete_and_wait(&object.id, live.uid(), DELETION_TIMEOUT).await?;
        }
    }
    let faults = match &release {
        None => apply_in_stages(&site.api, part.namespace(), objects).await?,
        Some(release) => {
            ensure_namespace(&site.api, part.namespace()).await?;
            applied.failures = upgrade(site, part, release, objects, &live, timeout).await?;
            Vec::new()
        }
    };
    applied.orphans = stamps::left_by(site, &part.name, dropped).await?;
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
