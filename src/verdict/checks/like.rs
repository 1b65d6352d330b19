//! `like`: a check's pod that is made after a workload's, and has to live beside it.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Pod, Service};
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
        let (services, pods) = tokio::try_join!(
            env.api.list_of::<Service>(namespace, &[]),
            env.api.list_of::<Pod>(namespace, &[])
        )?;
        // The pod is never ready, so only a Service that ignores readiness would send it traffic.
        let ignores_readiness = |each: &&Service| {
            each.spec.as_ref().is_some_and(|it| it.publish_not_ready_addresses == Some(true))
        };
        for selector in services.iter().filter(ignores_readiness).filter_map(service::selector) {
            if let Some(key) = selector.keys().next().filter(|_| typed::has_all(&labels, selector)) {
                labels.remove(key);
            }
        }
        // Only the scheduler heeds anti-affinity.
        if let Some(node) = pods.iter().find_map(|pod| node_if_repelling(pod, &labels)) {
            template["spec"]["nodeName"] = node.into();
        }
        template["metadata"]["labels"] = json!(labels);
    }
    if !resources.is_null() {
        for (side, resource) in demanded(env, namespace).await? {
            // A limit stands for a request that is not given, so it never goes without the request.
            for side in [side, "requests"] {
                let mut given = [&resources[side][resource], &resources["limits"][resource]].into_iter();
                if let Some(amount) = given.find(|it| !it.is_null()) {
                    template["spec"]["containers"][0]["resources"][side][resource] = amount.clone();
                }
            }
        }
    }
    Ok(())
}

/// The node of a pod that allows none with these labels near it.
fn node_if_repelling<'a>(pod: &'a Pod, labels: &Labels) -> Option<&'a str> {
    let spec = pod.spec.as_ref()?;
    let terms = &spec
        .affinity
        .as_ref()?
        .pod_anti_affinity
        .as_ref()?
        .required_during_scheduling_ignored_during_execution;
    let mut selectors = terms.list().iter().filter_map(|term| term.label_selector.as_ref());
    spec.node_name.as_deref().filter(|_| selectors.any(|selector| typed::selects(selector, labels)))
}

/// The requests and limits that a quota makes every container state, and that no LimitRange fills in.
async fn demanded(env: &Environment, namespace: &str) -> Result<Vec<(&'static str, &'static str)>> {
    let specs = async |kind: &str| {
        let (path, mut all) = (Resource::builtin("v1", kind).path(namespace)?, Vec::new());
        match env.api.scan(&path, &[], |object| all.push(object["spec"].clone())).await {
            Err(error) if status_of(&error) != Some(403) => Err(error),
            _ => Ok(all),
        }
    };
    let (quotas, ranges) = (specs("ResourceQuota").await?, specs("LimitRange").await?);
    let mut demanded = Vec::new();
    for (side, default) in [("requests", "defaultRequest"), ("limits", "default")] {
        for resource in ["cpu", "memory"] {
            let is_named = |hard: &Value| {
                !hard[format!("{side}.{resource}")].is_null()
                    || side == "requests" && !hard[resource].is_null()
            };
            let mut defaults = ranges.iter().flat_map(|range| range["limits"].list());
            if quotas.iter().any(|it| is_named(&it["hard"]))
                && defaults.all(|it| it[default][resource].is_null())
            {
                demanded.push((side, resource));
            }
        }
    }
    Ok(demanded)
}
