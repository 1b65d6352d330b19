//! The container cannot be made: its image, its command or something that it reads is missing.

use super::Case;
use crate::application::Application;
use crate::k8s::kinds::WorkloadKind;
use crate::k8s::object::Id;
use crate::k8s::observed::unrunnable_program;
use crate::k8s::pod;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalList, OptionalText};
use crate::rollout::neighbours;
use crate::verdict::judge::names::{alternatives, nearest};
use crate::verdict::judge::{Cause, Spot};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret};

pub(super) fn references(case: Case<'_>) -> Option<Cause> {
    let pod = case.pod()?;
    let may_come = case.rules.more_may_come || neighbours::may_make_objects(case.snapshot(), pod);
    Some(missing_reference(case.app, case.workload)?.certain_if(!may_come))
}

/// The first object, or key of one, that `holder` needs and lacks.
pub fn missing_reference(app: &Application<'_>, holder: &Id) -> Option<Cause> {
    let snapshot = app.snapshot;
    app.references(holder).iter().filter(|named| named.usage.is_required()).find_map(|named| {
        if snapshot.lacks(&named.to) {
            return Some(Cause::new(holder.clone(), &named.field, no_such_object(snapshot, &named.to)));
        }
        let keys = keys(snapshot, &named.to)?;
        let (key, field) = named.keys.iter().find(|(key, _)| !keys.contains(&&**key))?;
        let hint = format!("{} has no key {key}; {}", named.to.short(), alternatives(key, keys));
        Some(Cause::new(holder.clone(), field, hint))
    })
}

pub fn no_such_object(snapshot: &Snapshot, id: &Id) -> String {
    let Id { kind, namespace, name, .. } = id;
    let all = snapshot.names(kind);
    let has_it = |other: &WorkloadKind| {
        snapshot.names(other.name()).iter().any(|key| (&key.0, &key.1) == (namespace, name))
    };
    let is_workload = WorkloadKind::ALL.iter().any(|each| each.name() == kind);
    let other_kind = WorkloadKind::ALL.into_iter().filter(|_| is_workload).find(has_it);
    let others = match (all.iter().find(|(_, other)| other == name), other_kind) {
        (_, Some(other)) => format!("there is {} {name} ({})", other.name(), other.api_version()),
        (Some((elsewhere, _)), _) => format!("there is one in {elsewhere}"),
        (None, None) => {
            let here = all.iter().filter(|(home, name)| home == namespace && name != "kube-root-ca.crt");
            alternatives(name, here.map(|(_, name)| &**name))
        }
    };
    format!("there is no {kind} {name} in {namespace}; {others}")
}

pub(super) fn keys<'a>(snapshot: &'a Snapshot, id: &Id) -> Option<Vec<&'a str>> {
    let keys: Vec<&String> = match &*id.kind {
        "Secret" => {
            snapshot.get::<Secret>(&id.namespace, &id.name)?.data.iter().flat_map(|it| it.keys()).collect()
        }
        "ConfigMap" => {
            let map = snapshot.get::<ConfigMap>(&id.namespace, &id.name)?;
            map.data
                .iter()
                .flat_map(|it| it.keys())
                .chain(map.binary_data.iter().flat_map(|it| it.keys()))
                .collect()
        }
        _ => return None,
    };
    Some(keys.into_iter().map(String::as_str).collect())
}

pub(super) fn image(case: Case<'_>) -> Option<Cause> {
    let (pod, container) = (case.pod()?, case.container()?);
    let (image, said) = (container.spec.image.text(), container.waiting()?.message.text().to_lowercase());
    let said = |signs: &[&str]| signs.iter().any(|sign| said.contains(sign));
    let at = |field: &str, hint: String| {
        Some(Cause::in_pod(case.workload, &format!("{}/{field}", container.pointer()), hint))
    };

    if case.scope.has_lost_mirror && container.waiting()?.reason.text().contains("ImagePull") {
        let hint = "the process that pulls images for the node has stopped; deploy again, which starts it";
        return Some(Cause::at(case.workload.clone(), Spot::Nowhere, hint).certain_if(true));
    }
    let statuses = case.snapshot().all::<Node>("").filter_map(|node| node.status.as_ref());
    let listed = statuses.flat_map(|status| status.images.list()).flat_map(|each| each.names.list());
    let running = case.snapshot().everywhere::<Pod>().flat_map(|pod| pod::containers(pod));
    let running = running.filter(|each| each.running_since().is_some()).map(|each| each.spec.image.text());
    let present: Vec<&str> =
        listed.map(String::as_str).chain(running).map(familiar).filter(|it| !it.contains('@')).collect();
    if present.contains(&familiar(image)) && container.spec.image_pull_policy.text() == "Always" {
        return at(
            "imagePullPolicy",
            format!("the node has {image}, but the pull policy is Always; set imagePullPolicy: IfNotPresent"),
        );
    }
    let secrets = pod::spec(pod).image_pull_secrets.list();
    for (index, secret) in secrets.iter().enumerate() {
        let id = Id::new("v1", "Secret", &case.workload.namespace, &secret.name);
        if case.snapshot().lacks(&id) {
            let hint = format!("imagePullSecrets for {image}: {}", no_such_object(case.snapshot(), &id));
            return Some(Cause::in_pod(case.workload, &format!("/imagePullSecrets/{index}"), hint));
        }
    }
    let other_tag = present.iter().copied().find(|each| repository(each) == repository(familiar(image)));
    let last_step = |name| repository(name).rsplit('/').next();
    let other_registry = present.iter().copied().find(|each| last_step(each) == last_step(image));
    if let Some(near) = other_tag.or(nearest(familiar(image), present.iter().copied())).or(other_registry) {
        return at("image", format!("the image {image} cannot be had; the node has {near}"));
    }
    let registry = image
        .split_once('/')
        .map(|(first, _)| first)
        .filter(|first| first.contains(['.', ':']) || *first == "localhost");
    let registry = registry.unwrap_or("docker.io");
    let hint = if said(&["unauthorized", "denied", "forbidden", "no basic auth"]) {
        let given: Vec<&str> = secrets.iter().map(|secret| &*secret.name).collect();
        format!(
            "{registry} refuses {image}; check its name, and the credentials in imagePullSecrets [{}]",
            given.join(", ")
        )
    } else if said(&["not found", "manifest unknown"]) {
        format!("{registry} has no {image}; check its name and tag")
    } else if case.scope.has_route_out {
        format!(
            "{image} could not be pulled from {registry}; check the name, or deploy again if the fault has passed"
        )
    } else {
        format!(
            "the node has no {image}, and cannot reach {registry}; check the name, or add it to `builds` or \
             `cluster.images`, or set `cluster.network`"
        )
    };
    at("image", hint)
}

/// An image's name without what Docker fills in.
fn familiar(image: &str) -> &str {
    image.trim_start_matches("docker.io/").trim_start_matches("library/").trim_end_matches(":latest")
}

fn repository(image: &str) -> &str {
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(repository, _)| repository)
}

pub(super) fn container(case: Case<'_>) -> Option<Cause> {
    let (container, message) = (case.container()?, &case.problem.said);
    let at = |field: &str, hint: String| {
        Cause::in_pod(case.workload, &format!("{}/{field}", container.pointer()), hint)
    };
    let image = container.spec.image.text();
    if message.contains("runAsNonRoot") {
        let hint = format!(
            "runAsNonRoot is set, and {image} does not name a non-root user by number; set runAsUser"
        );
        return Some(at("securityContext", hint).certain_if(true));
    }
    let (program, why) = unrunnable_program(message)?;
    let why = if why.contains("permission denied") { "is not executable in" } else { "does not exist in" };
    Some(
        at("command", format!("the command {program} {why} {image}")).certain_if(case.workload.kind != "Job"),
    )
}
