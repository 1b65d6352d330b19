//! The [`Changes`] of a deploy, as `diff` shows them.

use anyhow::Result;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use xianyun_cli_def::workloads::{Action, Change, DiffArgs, DiffReport, Reason};

use super::changes::{self, Changes, State};
use super::leftovers::Retired;
use super::plan::{self, Rendered};
use super::source::Lookups;
use super::{Environment, stamps};
use crate::k8s::api::{self, status_of};
use crate::k8s::object::{DIGEST, Id, Object};
use crate::k8s::redact::{self, Redactor};
use crate::k8s::yaml;
use crate::rollout::FAILURES_SHOWN;

const RESULT_BYTES: usize = 32 * 1024;
const OBJECT_BYTES: usize = 8 * 1024;
const TEMPLATE_ANNOTATIONS: &str = "/spec/template/metadata/annotations";

/// One page of the changes.
pub async fn report(env: &Environment, args: &DiffArgs) -> Result<DiffReport> {
    let mut page = Page { skip: args.skip as usize, ..Page::default() };
    let deployers = plan::snapshots(&env.project, &args.deployers).await?;
    let Rendered { objects, declared } = plan::render(env, &deployers, Lookups::Empty, false).await?;
    // The specs of the definitions that the same deploy applies first.
    let mut new_kinds = Vec::new();
    for (deployer, rendered) in deployers.iter().zip(objects) {
        let redactor = deployer.redactor(env, rendered.as_deref().unwrap_or_default()).await?;
        let errors = async {
            let objects = rendered?;
            let definitions = objects.iter().filter(|object| object.id.is_definition());
            new_kinds.extend(definitions.map(|definition| definition.body["spec"].clone()));
            let changes = Changes::find(env, deployer, objects, &declared).await?;
            show(&changes, &new_kinds, &redactor, &mut page).await
        };
        for error in errors.await.unwrap_or_else(|error| vec![error]).iter().take(FAILURES_SHOWN) {
            let failure = deployer.failure(&redactor, Reason::InvalidManifest, error);
            page.report.errors.push(format!("{}: {}", deployer.name, failure.message));
        }
        if page.is_full() {
            break;
        }
    }
    if args.deployers.is_empty() {
        for Retired { name, entry, leftovers } in Retired::all(env, &declared).await? {
            let action = if declared.may_prune(entry.prune) { Action::Delete } else { Action::Orphan };
            leftovers.iter().try_for_each(|leftover| page.add(&name, &leftover.id, action, None))?;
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

    fn add(&mut self, deployer: &str, id: &Id, action: Action, diff: Option<String>) -> Result<()> {
        self.seen += 1;
        if self.seen <= self.skip || self.is_full() {
            return Ok(());
        }
        let change = Change { deployer: deployer.to_owned(), object: id.to_string(), action, diff };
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
async fn show(
    changes: &Changes<'_>,
    new_kinds: &[Value],
    redactor: &Redactor,
    page: &mut Page,
) -> Result<Vec<anyhow::Error>> {
    let name = &changes.deployer.name;
    for build in super::images::to_build(changes.env, &changes.objects).await? {
        let image = &changes.env.project.config.builds[&build].image;
        page.add(name, &Id::new("", "Image", "", image), Action::Build, None)?;
    }
    // These come before the other objects, since they matter most.
    for id in &changes.pruned_by_helm {
        page.add(name, id, Action::Delete, None)?;
    }
    for leftover in &changes.leftovers {
        page.add(name, &leftover.id, if changes.prunes { Action::Delete } else { Action::Orphan }, None)?;
    }
    for index in changes.in_state(State::Replaced) {
        page.add(name, &changes.objects[index].id, Action::Replace, None)?;
    }
    let previews = (0..changes.objects.len())
        .map(|index| async move { (index, preview(changes, index, new_kinds).await) });
    let mut results = stream::iter(previews).buffered(api::REQUESTS_AT_ONCE);
    let mut errors = Vec::new();
    while !page.is_full()
        && let Some((index, found)) = results.next().await
    {
        let Object { id, origin, .. } = &changes.objects[index];
        match found {
            Ok(None) => {}
            Ok(Some((action, diff))) => {
                page.add(name, id, action, diff.map(|diff| redactor.clipped(&diff, OBJECT_BYTES)))?
            }
            Err(error) => errors.push(error.context(format!("{origin}: {id}"))),
        }
    }
    Ok(errors)
}

async fn preview(
    changes: &Changes<'_>,
    index: usize,
    new_kinds: &[Value],
) -> Result<Option<(Action, Option<String>)>> {
    let (group, kind) = changes.objects[index].id.group_kind();
    let state = changes.comparisons[index].state;
    Ok(match (state, &changes.live(index)) {
        (State::Same | State::Hook | State::Replaced, _) => None,
        (State::Missing, _) | (_, None) => {
            if !new_kinds.iter().any(|new| new["group"] == group && new["names"]["kind"] == kind) {
                match changes.preview(index).await {
                    // Its namespace may come with the same deploy.
                    Err(error) if status_of(&error) != Some(404) => return Err(error),
                    _ => {}
                }
            }
            Some((Action::Create, None))
        }
        (State::Edited | State::Drifted | State::Unsure, Some(live)) => {
            let preview = changes.preview(index).await?;
            if state == State::Unsure && changes.is_same(index, &preview) {
                return Ok(None);
            }
            unified(live, &preview)?.map(|diff| (Action::Update, Some(diff)))
        }
    })
}

fn unified(before: &Value, after: &Value) -> Result<Option<String>> {
    let [mut before, mut after] = [before, after].map(changes::comparable);
    redact::drop_bookkeeping(&mut before);
    redact::drop_bookkeeping(&mut after);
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
