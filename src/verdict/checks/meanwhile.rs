//! What the application logged while a check ran. A suite or a later step sees only the effect of an
//! error, which may lie in a pod that no request reached.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use xianyun_cli_def::workloads::Failure;

use crate::deploy::Environment;
use crate::images::build::Origins;
use crate::k8s::pod;
use crate::k8s::typed::Typed;
use crate::rollout::evidence::states_an_error;
use crate::verdict::judge::{self, Symptom};
use crate::verdict::report::Reporter;
use crate::verdict::{observe, stacks};

const PODS_SHOWN: usize = 3;
const STACKS_HINTED: usize = 2;
/// Of a pod that has logged no stack trace.
const LINES_SHOWN: usize = 3;

/// Adds the pods' lines to a failure's, each after its workload's name, and their stack traces to its hint.
pub async fn add(env: &Environment, failure: &mut Failure, since: Timestamp) -> Result<()> {
    let shown = failure.pod.as_deref().filter(|_| !failure.logs.is_empty());
    let observation = observe::logged_since(env, since, |pod| Some(pod.name()) != shown).await?;
    let (snapshot, Symptom::Logs(logs)) = (&observation.snapshot, &observation.symptom) else {
        return Ok(());
    };

    let mut telling = Vec::new();
    for pod in snapshot.everywhere::<Pod>() {
        let Some(lines) = logs.get(pod.uid()) else { continue };
        let errors = Vec::from_iter(lines.iter().filter(|line| states_an_error(line)).cloned());
        let last = |lines: &[String]| lines[lines.len().saturating_sub(LINES_SHOWN)..].to_vec();
        telling.push(match stacks::find(lines).into_iter().rfind(|stack| stack.is_trace) {
            Some(stack) => (0, pod, lines[stack.lines].to_vec()),
            None if !errors.is_empty() => (1, pod, last(&errors)),
            None => (2, pod, last(lines)),
        });
    }
    if telling.is_empty() {
        return Ok(());
    }
    telling.sort_by_key(|(rank, ..)| *rank);
    let has_errors = telling[0].0 < 2;
    let reporter = Reporter::new(env, &[]).await?;
    for (_, pod, lines) in telling.iter().filter(|(rank, ..)| *rank < 2 || !has_errors).take(PODS_SHOWN) {
        let origins =
            Vec::from_iter(pod::images(pod).iter().filter_map(|image| Origins::of(&env.project, image)));
        let is_own = |frame: &stacks::Frame| origins.iter().any(|it| it.source_of(&frame.file).is_some());
        let name = snapshot.workload_of(pod).name;
        let lines = stacks::excerpt(lines, is_own, reporter.redactor());
        failure.logs.extend(lines.iter().map(|line| format!("{name}: {line}")));
    }

    let mut notes = judge::judge(&observation).notes;
    notes.truncate(STACKS_HINTED);
    let notes = Reporter::notes(env, notes, &[]).await?;
    if !notes.is_empty() {
        let earlier = failure.hint.take().map(|hint| hint + "; ").unwrap_or_default();
        failure.hint = Some(format!("{earlier}meanwhile {}", notes.join("; ")));
    }
    Ok(())
}
