//! A container is not given what its spec means to give it: a variable stays unfilled, or a file is not
//! where it is looked for.

use std::path::Path;

use k8s_openapi::api::core::v1::Pod;

use super::{Case, startup};
use crate::application::settings::Form;
use crate::k8s::object::Id;
use crate::k8s::pod;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalList, OptionalText, Typed};
use crate::verdict::judge::Cause;
use crate::verdict::judge::names::alternatives;

pub(super) fn cause(case: Case<'_>) -> Option<Cause> {
    let (snapshot, pod) = (case.snapshot(), case.pod()?);
    let is_concerned =
        |path: &str| case.problem.container.is_some() || case.logs.iter().any(|line| line.contains(path));
    (unfilled_variable(snapshot, pod))
        .or_else(|| {
            missing_sub_path(snapshot, pod).filter(|(_, path)| is_concerned(path)).map(|(cause, _)| cause)
        })
        .or_else(|| misplaced_file(case, pod))
}

/// The kubelet fills in `$(NAME)` only from the variables above it.
pub fn unfilled_variable(snapshot: &Snapshot, pod: &Pod) -> Option<Cause> {
    pod::containers(pod).filter(|each| each.spec.env_from.list().is_empty()).find_map(|container| {
        let variables = container.spec.env.list();
        variables.iter().enumerate().find_map(|(index, variable)| {
            let text = variable.value.text().replace("$$", "");
            let is_early = |name: &str| variables[..index].iter().any(|each| each.name == name);
            let later = variables[index + 1..]
                .iter()
                .find(|it| text.contains(&format!("$({})", it.name)) && !is_early(&it.name))?;
            let hint = format!(
                "{} uses $({1}), which is defined below it and so stays as it is; move {1} up",
                variable.name, later.name
            );
            let field = format!("{}/env/{index}/value", container.pointer());
            Some(Cause::in_pod(&snapshot.workload_of(pod), &field, hint).certain_if(true))
        })
    })
}

/// A `subPath` that its ConfigMap or Secret lacks, with the path at which an empty folder is mounted instead.
pub fn missing_sub_path<'a>(snapshot: &Snapshot, pod: &'a Pod) -> Option<(Cause, &'a str)> {
    pod::containers(pod).find_map(|container| {
        container.spec.volume_mounts.list().iter().enumerate().find_map(|(index, mount)| {
            let part = mount.sub_path.as_deref().filter(|part| !part.is_empty())?;
            let volume = pod::spec(pod).volumes.list().iter().find(|volume| volume.name == mount.name)?;
            let of_map = volume.config_map.as_ref().map(|it| ("ConfigMap", &*it.name, it.items.list()));
            let (kind, name, items) = of_map
                .or(volume.secret.as_ref().map(|it| ("Secret", it.secret_name.text(), it.items.list())))?;
            let source = Id::new("v1", kind, pod.namespace(), name);
            let paths = if items.is_empty() {
                startup::keys(snapshot, &source)?
            } else {
                items.iter().map(|it| &*it.path).collect()
            };
            if paths.iter().any(|path| Path::new(path).starts_with(part)) {
                return None;
            }
            let (path, others) = (&mount.mount_path, alternatives(part, paths));
            let hint = format!(
                "the volume of {} has no file {part}, so {path} is an empty folder; {others}",
                source.short()
            );
            let field = format!("{}/volumeMounts/{index}/subPath", container.pointer());
            Some((Cause::in_pod(&snapshot.workload_of(pod), &field, hint), &**path))
        })
    })
}

/// The last thing that the pod logs is a path to a mounted file's name, in another folder.
fn misplaced_file(case: Case<'_>, pod: &Pod) -> Option<Cause> {
    let files = Vec::from_iter(
        case.app.settings(pod).iter().filter(|it| it.form == Form::File).map(|it| Path::new(&it.name)),
    );
    let last = case
        .logs
        .iter()
        .rev()
        .take(3)
        .flat_map(|line| line.split(|c: char| c.is_whitespace() || "'\"`,()".contains(c)));
    let sought = last
        .map(|word| Path::new(word.trim_end_matches([':', '.'])))
        .filter(|it| it.is_absolute() && !files.contains(it));
    let is_namesake = |file: &Path, path: &Path| {
        file.file_name() == path.file_name() && !path.starts_with(file.parent().unwrap_or(file))
    };
    let (path, file) =
        sought.filter_map(|path| Some((path, files.iter().find(|file| is_namesake(file, path))?))).next()?;
    pod::containers(pod).find_map(|container| {
        let index = container
            .spec
            .volume_mounts
            .list()
            .iter()
            .position(|mount| file.starts_with(&mount.mount_path))?;
        let hint = format!("it looks for {}, and that file is mounted at {}", path.display(), file.display());
        Some(Cause::in_pod(
            case.workload,
            &format!("{}/volumeMounts/{index}/mountPath", container.pointer()),
            hint,
        ))
    })
}
