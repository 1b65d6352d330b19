//! Making a failure of a problem, its evidence and its cause: redacted, and with the file to edit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use xianyun_cli_def::workloads::{Failure, Reason};

use super::causes::{Cause, pod_spec_pointer};
use super::stacks;
use crate::deploy::ledger::Entry;
use crate::deploy::source::Lookups;
use crate::deploy::{DeployerSnapshot, Environment};
use crate::images::build::{self, Origins};
use crate::k8s::json::{self, Fields};
use crate::k8s::object::{Id, Object};
use crate::k8s::pod;
use crate::k8s::redact::Redactor;
use crate::rollout::Problem;
use crate::rollout::evidence::{Evidence, states_an_error};

const HINT_BYTES: usize = 400;

/// A problem that is to be reported.
pub struct Finding {
    /// The deployer or check.
    pub name: String,
    /// Where the symptom showed.
    pub id: Id,
    pub problem: Problem,
    pub evidence: Evidence,
    pub cause: Option<Cause>,
}

pub struct Reporter<'a> {
    env: &'a Environment,
    redactor: Redactor,
    /// Objects that belong to no deployer.
    own: &'a [Object],
    /// A deployer is rendered again only when one of its objects is at fault.
    rendered: BTreeMap<String, Vec<Object>>,
}

impl<'a> Reporter<'a> {
    pub async fn new(env: &'a Environment, own: &'a [Object]) -> Result<Self> {
        let redactor = Redactor::for_namespaces(&env.api, env.namespaces()?).await?;
        Ok(Self { env, redactor, own, rendered: BTreeMap::new() })
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub async fn failure(&mut self, finding: Finding) -> Result<Failure> {
        let Finding { name, id, mut problem, mut evidence, cause } = finding;
        if cause.as_ref().is_some_and(|cause| cause.field.ends_with("/httpGet/scheme")) {
            // All that the server has logged is the probe's garbled requests.
            evidence.logs.clear();
        }
        let (object, field) = match &cause {
            Some(cause) => (cause.object.clone(), cause.field.clone()),
            None => (id.clone(), container_pointer(&id, &problem).unwrap_or_default()),
        };
        if object != id && !problem.message.contains(&format!("{} {}", id.kind, id.name)) {
            problem.message = format!("{id}: {}", problem.message);
        }
        let mut failure = evidence.failure(&name, object.to_string(), &problem, &self.redactor);
        failure.hint = cause.as_ref().map(|cause| self.redactor.clipped(&cause.hint, HINT_BYTES));
        let env = self.env;
        let origins: Vec<Origins> = (problem.pod.iter().flat_map(|pod| pod::containers(pod)))
            .filter_map(|container| Origins::of(&env.project, container.spec.image.as_ref()?))
            .collect();
        let is_own = |frame: &stacks::Frame| origins.iter().any(|it| it.source_of(&frame.file).is_some());
        failure.logs = stacks::excerpt(&evidence.logs, is_own, &self.redactor);
        let has_ended = matches!(problem.reason, Reason::CrashLoop | Reason::JobFailed);
        if let Some(written) = self.find(&object).await? {
            // No one field of the container is at fault, so the fix may lie in its program.
            if field.rsplit('/').nth(1) == Some("containers")
                && let (Some(hint), [context]) = (&mut failure.hint, &contexts(env, written)[..])
            {
                *hint += &format!("; its source is in the folder {}", context.display());
            }
            let source = cause
                .is_none_or(|cause| cause.field.is_empty())
                .then(|| source_line(env, written, &evidence.logs, has_ended));
            (failure.file, failure.line) = match source.flatten() {
                Some((file, line)) => (Some(file), Some(line)),
                None => place(written, &field),
            };
        }
        Ok(failure)
    }

    async fn render(&mut self, name: &str) -> &[Object] {
        if !self.rendered.contains_key(name) {
            let deployer = DeployerSnapshot::load(&self.env.project, name).await;
            let objects = deployer.render(self.env, Lookups::Empty).await;
            self.rendered.insert(name.to_owned(), objects.unwrap_or_default());
        }
        &self.rendered[name]
    }

    async fn find(&mut self, id: &Id) -> Result<Option<&Object>> {
        let is_it = |other: &Id| other.key() == id.key();
        if let Some(object) = self.own.iter().find(|object| is_it(&object.id)) {
            return Ok(Some(object));
        }
        let env = self.env;
        for name in env.project.config.deployers.keys() {
            let entry = Entry::load(&env.cluster, name)?.unwrap_or_default();
            // A record also lists what has moved from its files to another deployer's.
            if entry.objects.iter().chain(&entry.others).any(is_it)
                && let Some(index) = self.render(name).await.iter().position(|object| is_it(&object.id))
            {
                return Ok(Some(&self.rendered[name][index]));
            }
        }
        Ok(None)
    }
}

fn place(object: &Object, field: &str) -> (Option<String>, Option<u32>) {
    object.locate(field).map_or((None, None), |place| (Some(place.file), place.line))
}

fn container_pointer(workload: &Id, problem: &Problem) -> Option<String> {
    let container = pod::containers(problem.pod.as_ref()?)
        .find(|each| Some(each.name()) == problem.container.as_deref())?;
    Some(format!("{}{}", pod_spec_pointer(workload), container.pointer()))
}

/// The folders from which the workload's images are built.
fn contexts<'a>(env: &'a Environment, workload: &Object) -> Vec<&'a Path> {
    let images = images(workload);
    let builds = env.project.config.builds.values().filter(|build| {
        images.iter().any(|image| {
            image
                .strip_prefix(&build.image)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '@']))
        })
    });
    builds.map(|build| build.context.as_path()).collect()
}

/// The images of a workload's containers.
fn images(workload: &Object) -> BTreeSet<&str> {
    let mut images = BTreeSet::new();
    json::walk(&workload.body, &mut |key, value| images.extend((key == "image").then(|| value.text())));
    images
}

/// The innermost frame that lies in the project, of the last stack that has one. A lone file and
/// line counts only among the last words of a program that has ended, or beside an error.
fn source_line(
    env: &Environment,
    workload: &Object,
    logs: &[String],
    has_ended: bool,
) -> Option<(String, u32)> {
    let (traces, mut lone): (Vec<_>, Vec<_>) = stacks::find(logs).into_iter().partition(|it| it.is_trace);
    lone.retain(|it| states_an_error(&it.summary) || has_ended && it.lines.end + 2 >= logs.len());
    let images = images(workload);
    traces.iter().rev().chain(lone.iter().rev()).flat_map(|stack| &stack.frames).find_map(|frame| {
        let path = images.iter().find_map(|image| build::source_of(&env.project, image, &frame.file))?;
        Some((path.display().to_string(), frame.line))
    })
}
