//! `like`: a check's pod that is made after a workload's, and has to live beside it.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

use crate::deploy::ledger::Entry;
use crate::deploy::source::Lookups;
use crate::deploy::{DeployerSnapshot, Environment};
use crate::k8s::api::{Resource, status_of};
use crate::k8s::json::{self, Fields};
use crate::k8s::object::{Id, Object};
use crate::k8s::service;
use crate::k8s::typed::{self, Labels, OptionalList};
use crate::verdict::judge::names::alternatives;

/// What a container has for serving, and not for a command.
const NOT_COPIED: [&str; 8] = [
    "ports",
    "readinessProbe",
    "livenessProbe",
    "startupProbe",
    "lifecycle",
    "resizePolicy",
    "command",
    "args",
];
/// What would keep the pod off the workload's node, or make it pass for one of the workload's.
const NOT_COPIED_OF_A_POD: [&str; 5] =
    ["affinity", "topologySpreadConstraints", "hostname", "subdomain", "activeDeadlineSeconds"];

/// A workload as the files have it, since a review comes before the deploy. Also gives their digest.
pub async fn find(env: &Environment, like: &str, namespace: Option<&str>) -> Result<(Object, String)> {
    let (kind, name) = like.split_once('/').context("write `like` as Kind/name")?;
    let could_be = |id: &Id| id.workload_kind().is_some() && namespace.is_none_or(|it| it == id.namespace);
    let is_it = |id: &Id| could_be(id) && id.kind.eq_ignore_ascii_case(kind) && id.name == name;
    let mut deployers = Vec::new();
    for deployer in env.project.config.deployers.keys() {
        let held = Entry::load(&env.cluster, deployer)?.map(|entry| entry.objects.iter().any(is_it));
        deployers.push((held == Some(false), deployer));
    }
    // Those that held no such workload at their last deploy are rendered only if no other has it.
    deployers.sort();
    let (mut found, mut others, mut unreadable) = (Vec::new(), Vec::new(), None);
    for (is_unlikely, deployer) in deployers {
        if is_unlikely && !found.is_empty() {
            break;
        }
        let deployer = DeployerSnapshot::load(&env.project, deployer).await;
        match deployer.render(env, Lookups::Live).await {
            Ok(objects) => {
                for object in objects.into_iter().filter(|object| could_be(&object.id)) {
                    match is_it(&object.id) {
                        true => found.push((object, deployer.digest())),
                        false => others.push(format!("{}/{}", object.id.kind, object.id.name)),
                    }
                }
            }
            Err(_) => unreadable = Some(deployer.name),
        }
    }
    match (found.pop(), found.pop(), unreadable) {
        (Some(one), None, _) => Ok(one),
        (Some(_), Some(_), _) => bail!("there is more than one {like}; give the check a `namespace`"),
        (None, _, Some(deployer)) => {
            bail!("{like} was not found, since the deployer {deployer} cannot be rendered")
        }
        (None, ..) => {
            bail!("no deployer holds {like}; {}", alternatives(like, others.iter().map(String::as_str)))
        }
    }
}

/// The workload's pod, with its main container alone.
pub fn template(workload: &Object) -> Result<Value> {
    let template = workload.id.pod_spec().strip_suffix("/spec").unwrap_or_default();
    let own = workload.body.pointer(template).unwrap_or_default();
    let (mut spec, chosen) = (own["spec"].clone(), own.annotation("kubectl.kubernetes.io/default-container"));
    let containers = spec["containers"].list();
    let main = containers.iter().find(|each| each["name"] == chosen).or(containers.first());
    let mut main = main
        .filter(|it| it.is_object())
        .with_context(|| format!("{} has no container", workload.id))?
        .clone();
    json::remove(&mut main, "", |key| NOT_COPIED.contains(&key));
    json::remove(&mut spec, "", |key| NOT_COPIED_OF_A_POD.contains(&key));
    spec["containers"] = json!([main]);
    // A StatefulSet's claims belong to its own pods.
    for claim in workload.body["spec"]["volumeClaimTemplates"].list() {
        replace_in(&mut spec["volumes"], "name", json!({"name": claim.name(), "emptyDir": {}}));
    }
    Ok(json!({"metadata": {"labels": own["metadata"]["labels"]}, "spec": spec}))
}

/// Puts an item in the place of any that has the same `key`, or else last. A variable can use only those before it.
pub fn replace_in(list: &mut Value, key: &str, item: Value) {
    let mut items = list.list().to_vec();
    let mut same = items.iter_mut().filter(|other| other[key] == item[key]).peekable();
    match same.peek() {
        Some(_) => same.for_each(|other| *other = item.clone()),
        None => items.push(item),
    }
    *list = items.into();
}

/// Adapts a check's Job to what its namespace holds now. `resources` are the workload's.
pub async fn fit_in(env: &Environment, job: &mut Object, resources: &Value) -> Result<()> {
    let (namespace, template) = (&job.id.namespace, &mut job.body["spec"]["template"]);
    if let Ok(mut labels) = serde_json::from_value::<Labels>(template["metadata"]["labels"].clone()) {
        for selector in selectors_to_escape(env, namespace).await? {
            let keys = selector.match_labels.iter().flatten().map(|(key, _)| key);
            for key in keys.chain(selector.match_expressions.list().iter().map(|it| &it.key)) {
                if typed::selects(&selector, &labels) {
                    labels.remove(key);
                }
            }
        }
        template["metadata"]["labels"] = json!(labels);
    }
    if !resources.is_null() && has_compute_quota(env, namespace).await? {
        template["spec"]["containers"][0]["resources"] = resources.clone();
    }
    Ok(())
}

/// Those that would send traffic to a pod that is never ready, or keep it off the node.
async fn selectors_to_escape(env: &Environment, namespace: &str) -> Result<Vec<LabelSelector>> {
    let (services, pods) =
        tokio::try_join!(env.api.list_of::<Service>(namespace, &[]), env.api.list_of::<Pod>(namespace, &[]))?;
    let ignores_readiness =
        |each: &&Service| each.spec.as_ref().is_some_and(|it| it.publish_not_ready_addresses == Some(true));
    let of_services = services.iter().filter(ignores_readiness).filter_map(service::selector);
    let of_services =
        of_services.map(|it| LabelSelector { match_labels: Some(it.clone()), ..Default::default() });
    let terms = pods.into_iter().filter_map(|pod| {
        pod.spec?.affinity?.pod_anti_affinity?.required_during_scheduling_ignored_during_execution
    });
    let terms = terms.flatten().filter(|term| term.topology_key == "kubernetes.io/hostname");
    Ok(of_services.chain(terms.filter_map(|term| term.label_selector)).collect())
}

/// Such a quota refuses a pod that does not say what it needs.
async fn has_compute_quota(env: &Environment, namespace: &str) -> Result<bool> {
    let (path, mut found) = (Resource::builtin("v1", "ResourceQuota").path(namespace)?, false);
    let look = |quota: Value| {
        let mut names = quota["spec"]["hard"].as_object().into_iter().flatten().map(|(name, _)| name);
        found |= names.any(|name| name.ends_with("cpu") || name.ends_with("memory"));
    };
    match env.api.scan(&path, &[], look).await {
        Err(error) if status_of(&error) == Some(403) => Ok(false),
        other => other.map(|_| found),
    }
}
