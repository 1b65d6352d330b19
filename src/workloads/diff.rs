//! `diff`: what `deploy` would change, from a server-side dry run.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde_json::Value;
use xianyun_cli_def::workloads::{Action, Change, DiffArgs, DiffReport, Reason};

use super::api::{self, status_of};
use super::apply::MANAGER;
use super::json::{self, Fields};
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
    let mut report = DiffReport::default();
    let mut changes = Vec::new();
    for part in plan::parts(&site.project, &args.deployers)? {
        let rendered = part.render(site, Lookups::Empty).await;
        let redactor = part.redactor(site, rendered.as_deref().unwrap_or_default()).await?;
        let results = match rendered {
            Ok(objects) => compare(site, &part, objects, &redactor).await,
            Err(error) => Err(error),
        };
        let mut errors = Vec::new();
        for result in results.unwrap_or_else(|error| vec![Err(error)]) {
            match result {
                Ok(change) => changes.extend(change),
                Err(error) => errors.push(part.failure(&redactor, Reason::InvalidManifest, &error)),
            }
        }
        let errors = errors.iter().take(FAILURES_SHOWN);
        report.errors.extend(errors.map(|failure| format!("{}: {}", failure.name, failure.message)));
    }

    let total = changes.len();
    let mut bytes = 0;
    for change in changes.into_iter().skip(args.skip as usize) {
        bytes += serde_json::to_string(&change)?.len();
        if bytes > RESULT_BYTES && !report.changes.is_empty() {
            let shown = args.skip as usize + report.changes.len();
            report.more = Some(format!("{} more changes; repeat with skip {shown}", total - shown));
            break;
        }
        report.changes.push(change);
    }
    site.session.report(&report)?;
    Ok(u8::from(!report.errors.is_empty()))
}

async fn compare(
    site: &Site,
    part: &Part,
    mut objects: Vec<Object>,
    redactor: &Redactor,
) -> Result<Vec<Result<Option<Change>>>> {
    let change =
        |id: &Id, action, diff| Change { deployer: part.name.clone(), object: id.to_string(), action, diff };
    let live = stamps::stamp(site, &part.name, &mut objects).await?;
    let release = part.release(site);
    let (leaving, fate) = match &release {
        Some(release) => (risks::pruned(site, &objects, release, |_| true).await?, Action::Delete),
        None => (orphans(site, part, &objects).await?, Action::Orphan),
    };

    let mut comparisons = Vec::new();
    for (mut object, live) in objects.into_iter().zip(live) {
        if let Some(release) = &release {
            // Hooks run at every upgrade, and helm never changes what it made from `crds`.
            if object.is_helm_hook() || (helm::is_in_crds_folder(&object) && live.is_some()) {
                continue;
            }
            release.mark(&mut object);
        }
        let manager = if release.is_some() { "helm" } else { MANAGER };
        comparisons.push(async move {
            let found = dry_run(site, &object, live, manager).await;
            let found = found.with_context(|| format!("{}: {}", object.origin, object.id));
            Ok(found.map(|found| {
                let (action, diff) = found?;
                Some(change(&object.id, action, diff.map(|diff| redactor.clipped(&diff, OBJECT_BYTES))))
            }))
        });
    }
    let mut results = api::each(comparisons).await?;
    results.extend(leaving.iter().map(|id| Ok(Some(change(id, fate, None)))));
    Ok(results)
}

/// What earlier deploys made and the files no longer hold.
async fn orphans(site: &Site, part: &Part, objects: &[Object]) -> Result<Vec<Id>> {
    let Entry { objects: mut ids, others, .. } = Entry::load(&site.cluster, &part.name)?.unwrap_or_default();
    let staying: HashSet<_> = objects.iter().map(|object| object.id.key()).collect();
    ids.extend(others);
    ids.retain(|id| !staying.contains(&id.key()));
    let maker = stamps::maker(&site.project, &part.name);
    let live = site.api.get_all(&ids).await?;
    let pairs = ids.into_iter().zip(live);
    Ok(pairs.filter_map(|(id, live)| (live?.annotation(stamps::MADE_BY) == maker).then_some(id)).collect())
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
        // Its namespace or its kind may come with the same deploy.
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
        object.pointer_mut(TEMPLATE_ANNOTATIONS)?.as_object_mut()?.remove(stamps::INPUTS)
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
