//! `diff`: what `deploy` would change, from a server-side dry run.

use std::collections::HashSet;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use xianyun_cli_def::workloads::{Action, Change, DiffArgs, DiffReport, Reason};

use super::api::{self, status_of};
use super::apply::MANAGER;
use super::json;
use super::ledger::Entry;
use super::object::{Id, Object};
use super::plan::{self, Part};
use super::render::{Lookups, helm};
use super::rollout::FAILURES_SHOWN;
use super::secrets::{self, Redactor};
use super::{Site, risks, stamps};

const RESULT_BYTES: usize = 32 * 1024;
const OBJECT_BYTES: usize = 8 * 1024;
const TEMPLATE_ANNOTATIONS: &str = "/spec/template/metadata/annotations";

pub async fn command(site: &Site, args: &DiffArgs) -> Result<u8> {
    let mut page = Page { skip: args.skip as usize, ..Page::default() };
    // The specs of the definitions that the same deploy applies first.
    let mut new_kinds = Vec::new();
    for part in plan::parts(&site.project, &args.deployers)? {
        let rendered = part.render(site, Lookups::Empty).await;
        let redactor = part.redactor(site, rendered.as_deref().unwrap_or_default()).await?;
        let errors = match rendered {
            Ok(objects) => {
                let definitions = objects.iter().filter(|object| object.id.is_definition());
                new_kinds.extend(definitions.map(|definition| definition.body["spec"].clone()));
                compare(site, &part, objects, &new_kinds, &redactor, &mut page).await
            }
            Err(error) => Err(error),
        };
        for error in errors.unwrap_or_else(|error| vec![error]).iter().take(FAILURES_SHOWN) {
            let failure = part.failure(&redactor, Reason::InvalidManifest, error);
            page.report.errors.push(format!("{}: {}", part.name, failure.message));
        }
        if page.is_full() {
            break;
        }
    }
    site.session.report(&page.report)?;
    Ok(u8::from(!page.report.errors.is_empty()))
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

    fn add(&mut self, part: &Part, id: &Id, action: Action, diff: Option<String>) -> Result<()> {
        self.seen += 1;
        if self.seen <= self.skip || self.is_full() {
            return Ok(());
        }
        let change = Change { deployer: part.name.clone(), object: id.to_string(), action, diff };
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
    site: &Site,
    part: &Part,
    mut objects: Vec<Object>,
    new_kinds: &[Value],
    redactor: &Redactor,
    page: &mut Page,
) -> Result<Vec<anyhow::Error>> {
    let live = stamps::stamp(site, &part.name, &mut objects).await?.live;
    let release = part.release(site);
    let mut pruned = Vec::new();
    if let Some(release) = &release {
        pruned.extend(risks::pruned(site, &objects, release, |_| true).await?.into_iter().map(|(id, _)| id));
    }
    // These come first, since they matter most.
    for id in &pruned {
        page.add(part, id, Action::Delete, None)?;
    }
    for id in orphans(site, part, objects.iter().map(|object| &object.id).chain(&pruned).collect()).await? {
        page.add(part, &id, Action::Orphan, None)?;
    }

    let mut comparisons = Vec::new();
    for (mut object, live) in objects.into_iter().zip(live) {
        if let Some(release) = &release {
            if object.is_helm_hook() && live.as_ref().is_some_and(|live| !release.made(live)) {
                page.add(part, &object.id, Action::Replace, None)?;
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
                live => dry_run(site, &object, live, manager).await,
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
                page.add(part, &id, action, diff.map(|diff| redactor.clipped(&diff, OBJECT_BYTES)))?
            }
            Err(error) => errors.push(error.context(format!("{origin}: {id}"))),
        }
    }
    Ok(errors)
}

/// What earlier deploys made, apart from those `accounted_for`.
async fn orphans(site: &Site, part: &Part, accounted_for: Vec<&Id>) -> Result<Vec<Id>> {
    let Entry { objects: mut ids, others, .. } = Entry::load(&site.cluster, &part.name)?.unwrap_or_default();
    let accounted_for: HashSet<_> = accounted_for.into_iter().map(Id::key).collect();
    ids.extend(others);
    ids.retain(|id| !accounted_for.contains(&id.key()));
    stamps::left_by(site, &part.name, ids).await
}

async fn dry_run(
    site: &Site,
    object: &Object,
    live: Option<Value>,
    manager: &str,
) -> Result<Option<(Action, Option<String>)>> {
    if live.as_ref().is_some_and(|live| stamps::must_replace(&site.project, object, live)) {
        return Ok(Some((Action::Replace, None)));
    }
    match (live, site.api.apply(&object.body, manager, true).await) {
        // Its namespace may come with the same deploy.
        (None, Err(error)) if status_of(&error) == Some(404) => Ok(Some((Action::Create, None))),
        (_, Err(error)) => Err(error),
        (None, Ok(_)) => Ok(Some((Action::Create, None))),
        (Some(live), Ok(wanted)) => Ok(unified(live, wanted)?.map(|diff| (Action::Update, Some(diff)))),
    }
}

fn unified(mut before: Value, mut after: Value) -> Result<Option<String>> {
    for object in [&mut before, &mut after] {
        secrets::drop_bookkeeping(object);
        json::remove(object, "", |key| key == "status");
        json::remove(object, "/metadata", |key| key == "generation");
    }
    if before == after {
        return Ok(None);
    }
    secrets::hide_values(&mut after, Some(&before));
    secrets::hide_values(&mut before, None);
    let stamp = |object: &mut Value| {
        let annotations = object.pointer_mut(TEMPLATE_ANNOTATIONS)?.as_object_mut()?;
        annotations.remove(stamps::DIGEST);
        annotations.remove(stamps::INPUTS)
    };
    let restarts = stamp(&mut before) != stamp(&mut after);
    let (before, after) = (super::text::yaml(&before)?, super::text::yaml(&after)?);
    let lines =
        similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&before, &after);
    let mut text = lines.unified_diff().context_radius(2).to_string();
    if restarts {
        text += "# its pods restart: a ConfigMap, Secret or image that they use has changed\n";
    }
    Ok(Some(text))
}
