//! `events`: what the cluster has noted, newest first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event as Noted;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use xianyun_cli_def::workloads::{Event, EventsArgs, EventsReport};

use super::failures::with_more;
use super::scope::{self, RESULT_BYTES};
use crate::deploy::Environment;
use crate::k8s::api::{Resource, Selector};
use crate::k8s::events::last_seen;
use crate::k8s::object::Id;
use crate::k8s::redact::Redactor;
use crate::k8s::typed::{OptionalText, Typed};
use crate::session::output::{Report, table};

const MESSAGE_BYTES: usize = 500;

pub async fn command(env: &Environment, args: &EventsArgs) -> Result<EventsReport> {
    let (skip, limit) = (usize::from(args.skip), usize::from(args.limit));
    let wanted = args.object.as_deref().map(|object| object.rsplit('/').next().unwrap_or(object));
    let filter = [Selector::Fields(if args.warnings { "type=Warning" } else { "" })];
    // The cluster lists events by name, so all are read, and only the newest are kept.
    let mut newest = BTreeMap::new();
    let mut total = 0;
    for namespace in scope::covered(env, &args.scope)? {
        let keep = |event: Value| {
            let Ok(event) = serde_json::from_value::<Noted>(event) else { return };
            let rest = |wanted| event.involved_object.name.text().strip_prefix(wanted);
            if wanted.is_some_and(|wanted| {
                !rest(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
            }) {
                return;
            }
            total += 1;
            // Times are in whole seconds. Within one, the later write has the higher version.
            let version = event.metadata.resource_version.text().parse::<u64>().ok();
            newest.insert(
                Reverse((last_seen(&event), version, total)),
                (event.namespace().to_owned(), summary(&event)),
            );
            if newest.len() > skip + limit {
                newest.pop_last();
            }
        };
        env.api.scan(&Resource::of::<Noted>().path(&namespace)?, &filter, keep).await?;
    }

    let (namespaces, events): (_, Vec<Event>) = newest.into_values().skip(skip).unzip();
    let redactor = Redactor::for_namespaces(&env.api, namespaces).await?;
    let mut report = EventsReport::default();
    let mut bytes = 0;
    for mut event in events {
        event.message = redactor.clipped(&event.message, MESSAGE_BYTES);
        bytes += serde_json::to_string(&event)?.len();
        if bytes > RESULT_BYTES && !report.events.is_empty() {
            break;
        }
        report.events.push(event);
    }
    let shown = skip + report.events.len();
    report.more = (total > shown).then(|| {
        format!("{} older events; repeat with skip {shown}, or narrow with object or warnings", total - shown)
    });
    Ok(report)
}

fn summary(event: &Noted) -> Event {
    let seconds = last_seen(event).map_or(0, |time| Timestamp::now().duration_since(time).as_secs().max(0));
    let mut age = match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        _ => format!("{}h", seconds / 3600),
    };
    let count = event.count.max(event.series.as_ref().and_then(|series| series.count)).unwrap_or(1);
    if count > 1 {
        age += &format!(" (x{count})");
    }
    let about = &event.involved_object;
    Event {
        age,
        severity: event.type_.text().to_owned(),
        object: Id::new("", about.kind.text(), about.namespace.text(), about.name.text()).to_string(),
        reason: event.reason.text().to_owned(),
        message: event.message.text().trim().to_owned(),
    }
}

impl Report for EventsReport {
    fn render(&self) -> String {
        if self.events.is_empty() {
            return "no events".to_owned();
        }
        let heading = ["AGE", "TYPE", "OBJECT", "REASON", "MESSAGE"];
        let rows = self.events.iter().map(|e| [&*e.age, &e.severity, &e.object, &e.reason, &e.message]);
        with_more(table(std::iter::once(heading).chain(rows)), &self.more)
    }
}
