//! An error in the application's own code, or in a file that it reads.

use std::path::{Component, Path, PathBuf};

use k8s_openapi::api::core::v1::Pod;
use xianyun_cli_def::workloads::Reason;

use super::Case;
use super::errno::ECONNREFUSED;
use crate::application::Application;
use crate::application::settings::Form;
use crate::k8s::object::Id;
use crate::k8s::pod;
use crate::rollout::evidence::states_an_error;
use crate::verdict::judge::{Cause, Scope, Spot};
use crate::verdict::stacks::{self, Frame};

/// What Python and Node call a program that was given on the command line.
const INLINE: [&str; 2] = ["<string>", "[eval]"];

/// The innermost frame that lies in the project, of the last stack that has one. A lone file and
/// line counts only among the last words of a program that has ended, or beside an error.
pub(super) fn cause(case: Case<'_>) -> Option<Cause> {
    let pod = case.pod()?;
    let has_ended = matches!(case.problem.reason, Reason::CrashLoop | Reason::JobFailed);
    let (traces, mut lone): (Vec<_>, Vec<_>) =
        stacks::find(case.logs).into_iter().partition(|it| it.is_trace);
    lone.retain(|it| states_an_error(&it.summary) || has_ended && it.lines.end + 2 >= case.logs.len());
    let mut frames = traces.iter().rev().chain(lone.iter().rev()).flat_map(|stack| &stack.frames);
    let (object, spot) = match frames.find_map(|frame| locate(case.app, case.scope, pod, frame)) {
        Some(found) => found,
        // It is still this pod's error, though no frame is the project's.
        None if case.problem.reason == Reason::CheckFailed && !traces.is_empty() => {
            (case.workload.clone(), Spot::Nowhere)
        }
        None => return None,
    };
    Some(Cause::at(object, spot, ""))
}

/// Whether the last stack begins in the project's own code. That of a failed call begins in a library,
/// unless the code uses a socket itself.
pub(super) fn is_raised_in_own_code(case: Case<'_>) -> bool {
    let last = stacks::find(case.logs).into_iter().rfind(|stack| stack.is_trace);
    let last = last.filter(|stack| ECONNREFUSED.last_in(std::slice::from_ref(&stack.summary)).is_none());
    let innermost = last.as_ref().and_then(|stack| stack.frames.first());
    innermost.zip(case.pod()).is_some_and(|(frame, pod)| locate(case.app, case.scope, pod, frame).is_some())
}

/// Where a frame is written: in a mounted ConfigMap, in the pod's command, or in an image's source.
pub fn locate(app: &Application<'_>, scope: &Scope, pod: &Pod, frame: &Frame) -> Option<(Id, Spot)> {
    // The kubelet keeps a mounted file in a dated folder, which a runtime that follows links shows.
    let is_dated = |step: &Component<'_>| matches!(step, Component::Normal(name) if name.to_string_lossy().starts_with(".."));
    let path: PathBuf = Path::new(&frame.file).components().filter(|step| !is_dated(step)).collect();
    let settings = app.settings(pod).iter();
    let setting = match INLINE.contains(&&*frame.file) {
        true => settings.filter(|it| it.form == Form::Argument).max_by_key(|it| it.value.len()),
        false => settings.filter(|it| it.form == Form::File).find(|it| Path::new(&it.name) == path),
    };
    if let Some(place) = setting.map(|it| it.place(frame.line)) {
        return Some((place.object, Spot::Line(place.field, place.line)));
    }
    let file = pod::images(pod).iter().find_map(|image| scope.sources.get(image)?.get(&frame.file))?;
    Some((app.snapshot.workload_of(pod), Spot::Source(file.clone(), frame.line)))
}
