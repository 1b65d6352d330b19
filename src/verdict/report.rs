//! Making a failure of a problem, its evidence and its cause: redacted, and with the file to edit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use xianyun_cli_def::workloads::{Failure, Reason};

use super::causes::{Cause, admission, code, pod_spec_pointer};
use crate::deploy::ledger::Entry;
use crate::deploy::source::Lookups;
use crate::deploy::{DeployerSnapshot, Environment};
use crate::k8s::json::{self, Fields};
use crate::k8s::object::{Id, Object};
use crate::k8s::pod;
use crate::k8s::redact::{Redactor, Secrets};
use crate::rollout::Problem;
use crate::rollout::evidence::Evidence;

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
        if let Some(written) = self.find(&object).await? {
            // No one field of the container is at fault, so the fix may lie in its program.
            if field.rsplit('/').nth(1) == Some("containers")
                && let (Some(hint), [context]) = (&mut failure.hint, &contexts(env, written)[..])
            {
                *hint += &format!("; its source is in the folder {}", context.display());
            }
            let source = cause
                .is_none_or(|cause| cause.field.is_empty())
                .then(|| source_line(env, written, &evidence.logs));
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

/// Adds the file, and the cause where one is seen, to failures that came before any rollout: an object
/// that the cluster turned down, an image that could not be pulled, a helm hook.
pub async fn explain(env: &Environment, failures: &mut [Failure]) -> Result<()> {
    let redactor = Secrets::default().redactor()?;
    let mut reporter = Reporter { env, redactor, own: &[], rendered: BTreeMap::new() };
    for failure in failures.iter_mut().filter(|it| env.project.config.deployers.contains_key(&it.name)) {
        if failure.object.is_none() && !failure.message.contains("exceeded quota") {
            continue;
        }
        // helm passes on only the words of a refusal.
        let is_named = |Object { id, .. }: &&Object| match &failure.object {
            Some(object) => *object == id.to_string(),
            None => {
                failure.message.contains(&format!("{}s \"{}\" is forbidden", id.kind.to_lowercase(), id.name))
            }
        };
        let Some(object) = reporter.render(&failure.name).await.iter().find(is_named) else { continue };
        let cause = admission::quota(&object.id, &failure.message);
        if failure.file.is_none() {
            let image =
                image_pointer(object, &failure.message).filter(|_| failure.reason == Reason::MissingImage);
            (failure.file, failure.line) = place(object, &image.unwrap_or_default());
        }
        if let Some(Cause { object, field, hint, .. }) = cause {
            (failure.file, failure.line) =
                reporter.find(&object).await?.map_or((None, None), |it| place(it, &field));
            (failure.object, failure.hint) = (Some(object.to_string()), Some(hint));
        }
    }
    Ok(())
}

/// Where a workload names the image that a message is about.
fn image_pointer(workload: &Object, message: &str) -> Option<String> {
    ["initContainers", "containers"].into_iter().find_map(|group| {
        let list = format!("{}/{group}", pod_spec_pointer(&workload.id));
        let index = workload
            .body
            .pointer(&list)?
            .list()
            .iter()
            .position(|it| message.contains(it["image"].text()))?;
        Some(format!("{list}/{index}/image"))
    })
}

fn place(object: &Object, field: &str) -> (Option<String>, Option<u32>) {
    // A Secret's text is moved into `data` on reading, and may be written under either key.
    let fields = [
        Some(field.to_owned()),
        field
            .strip_prefix("/data/")
            .filter(|_| object.id.is_secret())
            .map(|key| format!("/stringData/{key}")),
    ];
    let top = object.locate("");
    let mut places = fields.iter().flatten().filter_map(|field| object.locate(field));
    places
        .find(|place| Some(place) != top.as_ref())
        .or(top)
        .map_or((None, None), |place| (Some(place.file), place.line))
}

fn container_pointer(workload: &Id, problem: &Problem) -> Option<String> {
    let container = pod::containers(problem.pod.as_ref()?)
        .find(|each| Some(each.name()) == problem.container.as_deref())?;
    Some(format!("{}{}", pod_spec_pointer(workload), container.pointer()))
}

/// The folders from which the workload's images are built.
fn contexts<'a>(env: &'a Environment, workload: &Object) -> Vec<&'a Path> {
    let mut images = BTreeSet::new();
    json::walk(&workload.body, &mut |key, value| images.extend((key == "image").then(|| value.text())));
    let builds = env.project.config.builds.values().filter(|build| {
        images.iter().any(|image| {
            image
                .strip_prefix(&build.image)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '@']))
        })
    });
    builds.map(|build| build.context.as_path()).collect()
}

/// The innermost frame of a stack that lies in the source from which the workload's image is built.
fn source_line(env: &Environment, workload: &Object, logs: &[String]) -> Option<(String, u32)> {
    let contexts = contexts(env, workload);
    let is_library = |file: &str| {
        ["/lib/", "-packages/", "node_modules/", "/pkg/mod/", "/.cargo/", "/go/src/", ".."]
            .iter()
            .any(|it| file.contains(it))
    };
    code::frames(logs).into_iter().filter(|(file, _)| !is_library(file)).find_map(|(file, line)| {
        let tails = std::iter::once(file).chain(file.match_indices('/').map(|(at, _)| &file[at + 1..]));
        let mut paths = tails
            .filter(|tail| !tail.starts_with('/'))
            .flat_map(|tail| contexts.iter().map(move |context| context.join(tail)));
        let path = paths.find(|path| env.project.root.join(path).is_file())?;
        Some((path.strip_prefix(".").unwrap_or(&path).display().to_string(), line))
    })
}
