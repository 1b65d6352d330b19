//! What `deploy` would change, from a server-side dry run.

use std::collections::HashSet;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use xianyun_cli_def::workloads::{Action, Change, DiffArgs, DiffReport, Reason};

use super::apply::MANAGER;
use super::ledger::Entry;
use super::plan::{self, DeployerSnapshot};
use super::source::{Lookups, helm};
use super::{Target, risks, stamps};
use crate::k8s::api::{self, status_of};
use crate::k8s::object::{DIGEST, Id, Object};
use crate::k8s::redact::{self, Redactor};
use crate::k8s::rollout::FAILURES_SHOWN;
use crate::k8s::{json, yaml};

const RESULT_BYTES: usize = 32 * 1024;
const OBJECT_BYTES: usize = 8 * 1024;
const TEMPLATE_ANNOTATIONS: &str = "/spec/template/metadata/annotations";

/// One page of the changes.
pub async fn report(target: &Target, args: &DiffArgs) -> Result<DiffReport> {
    let mut page = Page { skip: args.skip as usize, ..Page::default() };
    // The specs of the definitions that the same deploy applies first.
    let mut new_kinds = Vec::new();
    for deployer in plan::snapshots(&target.project, &args.deployers)? {
        let rendered = deployer.render(target, Lookups::Empty).await;
        let redactor = deployer.redactor(target, rendered.as_deref().unwrap_or_default()).await?;
        let errors = match rendered {
            Ok(objects) => {
                let definitions = objects.iter().filter(|object| object.id.is_definition());
                new_kinds.extend(definitions.map(|definition| definition.body["spec"].clone()));
                compare(target, &deployer, objects, &new_kinds, &redactor, &mut page).await
            }
            Err(error) => Err(error),
        };
        for error in errors.unwrap_or_else(|error| vec![error]).iter().take(FAILURES_SHOWN) {
            let failure = deployer.failure(&redactor, Reason::InvalidManifest, error);
            page.report.errors.push(format!("{}: {}", deployer.name, failure.message));
        }
        if page.is_full() {
            break;
        }
    }
    Ok(page.report)
}

/// The report, as it fills up.
#[derive(Default)]
struct Page {
    report: DiffReport,
    skip: usize,
    seen: usize,
    bytes: usize,
}

impl Page {
    fn is_full(&self) -> bool {
        self.report.more.is_some()
    }

    fn add(
        &mut self,
        deployer: &DeployerSnapshot,
        id: &Id,
        action: Action,
        diff: Option<String>,
    ) -> Result<()> {
        self.seen += 1;
        if self.seen <= self.skip || self.is_full() {
            return Ok(());
        }
        let change = Change { deployer: deployer.name.clone(), object: id.to_string(), action, diff };
        self.bytes += serde_json::to_string(&change)?.len();
        if self.bytes > RESULT_BYTES && !self.report.changes.is_empty() {
            self.report.more = Some(format!("there are more changes; repeat with skip {}", self.seen - 1));
        } else {
            self.report.changes.push(change);
        }
        Ok(())
    }
}

/// Adds one deployer's changes until the page is full, and gives its objects' errors.
async fn compare(
    target: &Target,
    deployer: &DeployerSnapshot,
    mut objects: Vec<Object>,
    new_kinds: &[Value],
    redactor: &Redactor,
    page: &mut Page,
) -> Result<Vec<anyhow::Error>> {
    let live = stamps::stamp(target, &deployer.name, &mut objects).await?.live;
    let release = deployer.release(target);
    let mut pruned = Vec::new();
    if let Some(release) = &release {
        pruned
            .extend(risks::pruned(target, &objects, release, |_| true).await?.into_iter().map(|(id, _)| id));
    }
    // These come first, since they matter most.
    for id in &pruned {
        page.add(deployer, id, Action::Delete, None)?;
    }
    for id in
        orphans(target, deployer, objects.iter().map(|object| &object.id).chain(&pruned).collect()).await?
    {
        page.add(deployer, &id, Action::Orphan, None)?;
    }

    let mut comparisons = Vec::new();
    for (mut object, live) in objects.into_iter().zip(live) {
        if let Some(release) = &release {
            if object.is_helm_hook() && live.as_ref().is_some_and(|live| !release.made(live)) {
                page.add(deployer, &object.id, Action::Replace, None)?;
            }
            // Hooks run at every upgrade, and helm never changes what it made from `crds`.
            if object.is_helm_hook() || (helm::is_in_crds_folder(&object) && live.is_some()) {
                continue;
            }
            release.mark(&mut object);
        }
        let manager = if release.is_some() { "helm" } else { MANAGER };
        comparisons.push(async move {
            let (group, kind) = object.id.group_kind();
            let is_new_kind =
                new_kinds.iter().any(|new| new["group"] == group && new["names"]["kind"] == kind);
            let found = match live {
                None if is_new_kind => Ok(Some((Action::Create, None))),
                live => dry_run(target, &object, live, manager).await,
            };
            (object, found)
        });
    }
    let mut results = stream::iter(comparisons).buffered(api::REQUESTS_AT_ONCE);
    let mut errors = Vec::new();
    while !page.is_full()
        && let Some((Object { id, origin, .. }, found)) = results.next().await
    {
        match found {
            Ok(None) => {}
            Ok(Some((action, diff))) => {
                page.add(deployer, &id, action, diff.map(|diff| redactor.clipped(&diff, OBJECT_BYTES)))?
            }
            Err(error) => errors.push(error.context(format!("{origin}: {id}"))),
        }
    }
    Ok(errors)
}

/// What earlier deploys made, apart from those `accounted_for`.
async fn orphans(target: &Target, deployer: &DeployerSnapshot, accounted_for: Vec<&Id>) -> Result<Vec<Id>> {
    let Entry { objects: mut ids, others, .. } =
        Entry::load(&target.cluster, &deployer.name)?.unwrap_or_default();
    let accounted_for: HashSet<_> = accounted_for.into_iter().map(Id::key).collect();
    ids.extend(others);
    ids.retain(|id| !accounted_for.contains(&id.key()));
    stamps::left_by(target, &deployer.name, ids).await
}

async fn dry_run(
    target: &Target,
    object: &Object,
    live: Option<Value>,
    manager: &str,
) -> Result<Option<(Action, Option<String>)>> {
    if live.as_ref().is_some_and(|live| stamps::must_replace(&target.project, object, live)) {
        return Ok(Some((Action::Replace, None)));
    }
    match (live, target.api.apply(&object.body, manager, true).await) {
        // Its namespace may come with the same deploy.
        (None, Err(error)) if status_of(&error) == Some(404) => Ok(Some((Action::Create, None))),
        (_, Err(error)) => Err(error),
        (None, Ok(_)) => Ok(Some((Action::Create, None))),
        (Some(live), Ok(wanted)) => Ok(unified(live, wanted)?.map(|diff| (Action::Update, Some(diff)))),
    }
}

fn unified(mut before: Value, mut after: Value) -> Result<Option<String>> {
    for object in [&mut before, &mut after] {
        redact::drop_bookkeeping(object);
        json::remove(object, "", |key| key == "status");
        json::remove(object, "/metadata", |key| key == "generation");
    }
    if before == after {
        return Ok(None);
    }
    redact::hide_values(&mut after, Some(&before));
    redact::hide_values(&mut before, None);
    let stamp = |object: &mut Value| {
        let annotations = object.pointer_mut(TEMPLATE_ANNOTATIONS)?.as_object_mut()?;
        annotations.remove(DIGEST);
        annotations.remove(stamps::INPUTS)
    };
    let restarts = stamp(&mut before) != stamp(&mut after);
    let (before, after) = (yaml::to_string(&before)?, yaml::to_string(&after)?);
    let lines =
        similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&before, &after);
    let mut text = lines.unified_diff().context_radius(2).to_string();
    if restarts {
        text += "# its pods restart: a ConfigMap, Secret or image that they use has changed\n";
    }
    Ok(Some(text))
}
