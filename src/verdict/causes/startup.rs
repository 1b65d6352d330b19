//! The container cannot be made: its image, its command or something that it reads is missing.

use k8s_openapi::api::core::v1::{
    ConfigMap, Node, PersistentVolumeClaim, Pod, PodSpec, Secret, ServiceAccount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Case, Cause, alternatives, nearest};
use crate::k8s::object::Id;
use crate::k8s::pod;
use crate::k8s::snapshot::{Snapshot, Stored};
use crate::k8s::typed::{OptionalList, OptionalText};
use crate::rollout::neighbours;

pub(super) fn references(case: Case<'_>) -> Option<Cause> {
    let pod = case.pod()?;
    let may_come = case.rules.more_may_come || neighbours::may_make_objects(case.snapshot, pod);
    Some(missing_reference(case.snapshot, case.workload, pod::spec(pod))?.certain_if(!may_come))
}

/// The first ConfigMap, Secret, key, claim or account that pods of this spec need and lack.
pub fn missing_reference(snapshot: &Snapshot, workload: &Id, spec: &PodSpec) -> Option<Cause> {
    let look = Lookup { snapshot, workload };
    let mut found = Vec::new();
    if !matches!(spec.service_account_name.text(), "" | "default") {
        found.push(
            look.object::<ServiceAccount>("/serviceAccountName".into(), spec.service_account_name.text()),
        );
    }
    for (group, containers) in
        [("initContainers", spec.init_containers.list()), ("containers", &spec.containers)]
    {
        for (index, container) in containers.iter().enumerate() {
            for (at, variable) in container.env.list().iter().enumerate() {
                let Some(from) = &variable.value_from else { continue };
                let field = |key| format!("/{group}/{index}/env/{at}/valueFrom/{key}");
                if let Some(it) = from.secret_key_ref.as_ref().filter(|it| it.optional != Some(true)) {
                    found.push(look.key::<Secret>(field("secretKeyRef"), &it.name, &it.key));
                }
                if let Some(it) = from.config_map_key_ref.as_ref().filter(|it| it.optional != Some(true)) {
                    found.push(look.key::<ConfigMap>(field("configMapKeyRef"), &it.name, &it.key));
                }
            }
            for (at, from) in container.env_from.list().iter().enumerate() {
                let field = |key| format!("/{group}/{index}/envFrom/{at}/{key}/name");
                if let Some(it) = from.secret_ref.as_ref().filter(|it| it.optional != Some(true)) {
                    found.push(look.object::<Secret>(field("secretRef"), &it.name));
                }
                if let Some(it) = from.config_map_ref.as_ref().filter(|it| it.optional != Some(true)) {
                    found.push(look.object::<ConfigMap>(field("configMapRef"), &it.name));
                }
            }
        }
    }
    let mounts =
        || spec.containers.iter().chain(spec.init_containers.list()).flat_map(|it| it.volume_mounts.list());
    for (index, volume) in spec.volumes.list().iter().enumerate() {
        let field = |key| format!("/volumes/{index}/{key}");
        if let Some(it) = &volume.persistent_volume_claim {
            found.push(
                look.object::<PersistentVolumeClaim>(
                    field("persistentVolumeClaim/claimName"),
                    &it.claim_name,
                ),
            );
        }
        // The kubelet leaves alone a volume that no container mounts.
        if !mounts().any(|mount| mount.name == volume.name) {
            continue;
        }
        if let Some(it) = volume.secret.as_ref().filter(|it| it.optional != Some(true)) {
            found.push(look.object::<Secret>(field("secret/secretName"), it.secret_name.text()));
            found.extend(
                it.items
                    .list()
                    .iter()
                    .map(|item| look.key::<Secret>(field("secret/items"), it.secret_name.text(), &item.key)),
            );
        }
        if let Some(it) = volume.config_map.as_ref().filter(|it| it.optional != Some(true)) {
            found.push(look.object::<ConfigMap>(field("configMap/name"), &it.name));
            found.extend(
                it.items
                    .list()
                    .iter()
                    .map(|item| look.key::<ConfigMap>(field("configMap/items"), &it.name, &item.key)),
            );
        }
    }
    found.into_iter().flatten().next()
}

trait Keyed: Stored {
    fn keys(&self) -> Vec<&str>;
}

impl Keyed for Secret {
    fn keys(&self) -> Vec<&str> {
        self.data.iter().flat_map(|data| data.keys()).map(String::as_str).collect()
    }
}

impl Keyed for ConfigMap {
    fn keys(&self) -> Vec<&str> {
        let binary = self.binary_data.iter().flat_map(|data| data.keys());
        self.data.iter().flat_map(|data| data.keys()).chain(binary).map(String::as_str).collect()
    }
}

struct Lookup<'a> {
    snapshot: &'a Snapshot,
    workload: &'a Id,
}

impl Lookup<'_> {
    fn object<K: Stored>(&self, field: String, name: &str) -> Option<Cause> {
        let namespace = &self.workload.namespace;
        self.snapshot.lacks::<K>(namespace, name).then(|| {
            let is_made_by_kubernetes = |metadata: &ObjectMeta| metadata.name.text() == "kube-root-ca.crt";
            let names =
                self.snapshot.all::<K>(namespace).filter(|each| !is_made_by_kubernetes(each.metadata()));
            let others = match self.snapshot.everywhere::<K>().find(|each| each.name() == name) {
                Some(elsewhere) => format!("there is one in {}", elsewhere.namespace()),
                None => alternatives(name, names.map(|each| each.name())),
            };
            Cause::in_pod(
                self.workload,
                &field,
                format!("there is no {} {name} in {namespace}; {others}", K::KIND),
            )
        })
    }

    fn key<K: Keyed>(&self, field: String, name: &str, key: &str) -> Option<Cause> {
        let Some(found) = self.snapshot.get::<K>(&self.workload.namespace, name) else {
            return self.object::<K>(format!("{field}/name"), name);
        };
        (!found.keys().contains(&key)).then(|| {
            let hint = format!("{} {name} has no key {key}; {}", K::KIND, alternatives(key, found.keys()));
            Cause::in_pod(self.workload, &format!("{field}/key"), hint)
        })
    }
}

pub(super) fn image(case: Case<'_>) -> Option<Cause> {
    let (pod, container) = (case.pod()?, case.container()?);
    let (image, said) = (container.spec.image.text(), container.waiting()?.message.text().to_lowercase());
    let said = |signs: &[&str]| signs.iter().any(|sign| said.contains(sign));
    let at = |field: &str, hint: String| {
        Some(Cause::in_pod(case.workload, &format!("{}/{field}", container.pointer()), hint))
    };

    let statuses = case.snapshot.all::<Node>("").filter_map(|node| node.status.as_ref());
    let listed = statuses.flat_map(|status| status.images.list()).flat_map(|each| each.names.list());
    let running = case.snapshot.everywhere::<Pod>().flat_map(|pod| pod::containers(pod));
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
    let look = Lookup { snapshot: case.snapshot, workload: case.workload };
    let mut missing = secrets.iter().enumerate().filter_map(|(index, secret)| {
        look.object::<Secret>(format!("/imagePullSecrets/{index}"), &secret.name)
    });
    if let Some(cause) = missing.next() {
        return Some(Cause { hint: format!("imagePullSecrets for {image}: {}", cause.hint), ..cause });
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
    let (container, message) = (case.container()?, &case.problem.message);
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
    let (program, why) = message.split_once("exec: \"")?.1.split_once("\": ")?;
    let why = if why.contains("permission denied") { "is not executable in" } else { "does not exist in" };
    Some(
        at("command", format!("the command {program} {why} {image}")).certain_if(case.workload.kind != "Job"),
    )
}
