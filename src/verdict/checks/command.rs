//! `run` checks: a Job for one command, like a workload or from an image.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};
use xianyun_cli_def::config::RunCheck;
use xianyun_cli_def::workloads::Failure;

use super::copies::{Copied, Copies};
use super::job::{self, Kind};
use super::suite::junit;
use super::values::Values;
use crate::deploy::ledger::Entry;
use crate::deploy::source::{self, Lookups};
use crate::deploy::{DeployerSnapshot, Environment};
use crate::images::build::{self, Origins};
use crate::k8s::json::{self, Fields};
use crate::k8s::location::{Location, Written};
use crate::k8s::manifest::{self, Dialect};
use crate::k8s::object::{Id, Object};
use crate::k8s::pod::NEVER_READY;
use crate::k8s::service;
use crate::project::{Project, namespace_or_default};
use crate::sys::files;
use crate::verdict::judge::names::alternatives;

/// For `files`, where the image's own working directory is not known.
const WORKDIR: &str = "/work";
/// What a container has for serving, and not for a command. Its limits are sized for the server too.
const NOT_COPIED: [&str; 9] = [
    "ports",
    "readinessProbe",
    "livenessProbe",
    "startupProbe",
    "lifecycle",
    "resources",
    "resizePolicy",
    "command",
    "args",
];
/// What would keep the pod off the workload's node, or make it pass for one of the workload's.
const NOT_COPIED_OF_A_POD: [&str; 5] =
    ["affinity", "topologySpreadConstraints", "hostname", "subdomain", "activeDeadlineSeconds"];

pub struct Command {
    /// The ConfigMaps of its files, and then the Job.
    pub objects: Vec<Object>,
    /// Of all that they are made from besides xianyun.yaml. A chart can render differently each time.
    pub digest: String,
    pub copied: Copied,
    pub workdir: Option<PathBuf>,
    pub junit: Option<String>,
}

impl Command {
    pub async fn read(env: &Environment, name: &str, run: &RunCheck) -> Result<Self> {
        let (project, check) = (&env.project, &env.project.config.checks[name]);
        let values = Values::new(&project.variables, false);
        let text = |text: &String| values.text(text).map_err(anyhow::Error::msg);
        let (mut template, namespace, made_from) = match (&run.like, &run.image) {
            (Some(like), _) => {
                let (workload, digest) = find(env, like, check.namespace.as_deref()).await?;
                (template_like(&workload)?, workload.id.namespace, digest)
            }
            (None, image) => {
                let image = text(image.as_ref().context("it has neither `like` nor `image`")?)?;
                let template = json!({"spec": {"containers": [{"name": "run", "image": image}]}});
                (template, namespace_or_default(&check.namespace).to_owned(), String::new())
            }
        };
        let container = &mut template["spec"]["containers"][0];

        let mut words = run.command.iter().map(text).collect::<Result<Vec<_>>>()?;
        words.splice(0..0, run.junit.iter().flat_map(|file| junit::wrapper(file)));
        if !words.is_empty() {
            container["command"] = words.iter().map(|word| literal(word)).collect();
        }
        for (variable, value) in &run.env {
            replace_in(
                &mut container["env"],
                "name",
                json!({"name": variable, "value": literal(&text(value)?)}),
            );
        }

        let image = container["image"].text().to_owned();
        let workdir = run.workdir.as_deref().or(container["workingDir"].as_str()).map(PathBuf::from);
        let workdir = workdir.or_else(|| (!run.files.is_empty()).then(|| built_workdir(project, &image)));
        let mut copies = Copies::default();
        if let Some(workdir) = &workdir {
            container["workingDir"] = json!(workdir);
            let context =
                build::build_of(project, &image).map(|build| &*project.config.builds[build].context);
            copies = Copies::read(
                &project.of_checks(),
                name,
                &run.files,
                workdir,
                context.unwrap_or(Path::new("")),
            )?;
        }
        let Copies { config_maps, volume, mounts, copied } = copies;
        let digest = files::digest([made_from, json!([volume, mounts]).to_string()]);
        mounts.into_iter().for_each(|mount| replace_in(&mut container["volumeMounts"], "mountPath", mount));
        let spec = &mut template["spec"];
        volume.into_iter().for_each(|volume| replace_in(&mut spec["volumes"], "name", volume));
        spec["restartPolicy"] = "Never".into();
        spec["terminationGracePeriodSeconds"] = 1.into();
        spec["readinessGates"] = json!([{"conditionType": NEVER_READY}]);

        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": format!("check-{name}")},
            "spec": {"backoffLimit": 0, "template": template},
        });
        let place = Arc::new(Place(source::setting(project, &["checks", name, "run"]).location()));
        let mut objects = Vec::new();
        for body in config_maps.iter().chain([&job]) {
            let (text, trace) = (json::to_yaml(body), |_: &Id| place.clone() as Arc<dyn Written>);
            objects.extend(manifest::parse_rendered(
                text.as_bytes(),
                &place.0.file,
                Dialect::Kubectl,
                &project.budget,
                &trace,
            )?);
        }
        objects.iter_mut().for_each(|object| object.set_namespace(&namespace));
        Ok(Self { objects, digest, copied, workdir, junit: run.junit.clone() })
    }

    pub async fn run(&self, env: &Environment, name: &str, timeout: Duration) -> Result<Vec<Failure>> {
        let mut objects = self.objects.clone();
        let job = objects.last_mut().context("it has no Job")?;
        if let Some(Value::Object(labels)) = job.body.pointer_mut("/spec/template/metadata/labels") {
            // The pod is never ready, so only a Service that ignores readiness would send it traffic.
            for each in env.api.list_of::<Service>(&job.id.namespace, &[]).await? {
                let ignores_it =
                    each.spec.as_ref().is_some_and(|it| it.publish_not_ready_addresses == Some(true));
                let selector = service::selector(&each).filter(|wanted| {
                    ignores_it
                        && wanted.iter().all(|(key, value)| labels.get(key).is_some_and(|it| it == value))
                });
                if let Some(key) = selector.and_then(|wanted| wanted.keys().next()) {
                    labels.remove(key);
                }
            }
        }
        job::run(env, name, &objects, Kind::Run(self), timeout).await
    }
}

/// Every field of the check's objects is written at the check.
#[derive(Debug)]
struct Place(Location);

impl Written for Place {
    fn locate(&self, _: &Value, _: &[String], _: Option<u32>) -> Option<Location> {
        Some(self.0.clone())
    }
}

/// Kubernetes would fill in `$(NAME)`, and take `$$` for `$`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// Adds an item to a list, in place of any that has the same `key`.
fn replace_in(list: &mut Value, key: &str, item: Value) {
    let others = list.list().iter().filter(|other| other[key] != item[key]).cloned();
    *list = others.collect::<Vec<_>>().into_iter().chain([item]).collect();
}

fn built_workdir(project: &Project, image: &str) -> PathBuf {
    let built = Origins::of(project, image).and_then(|origins| origins.workdir());
    built.unwrap_or_else(|| WORKDIR.into())
}

/// A workload as the files have it, since a review comes before the deploy. Also gives their digest.
async fn find(env: &Environment, like: &str, namespace: Option<&str>) -> Result<(Object, String)> {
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
fn template_like(workload: &Object) -> Result<Value> {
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
