//! Observing: gathering what a judgement goes by, from the API, the node, the pods and the project's
//! files. It only reads.

mod objects;
mod pods;
mod recording;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use k8s_openapi::jiff::Timestamp;

pub use self::objects::{everything, routes};
pub use self::pods::try_failing_probe;
use super::judge::{
    self, Deployed, Entrance, Exchange, Findings, Logs, Observation, Scope, Symptom, Unavailable,
};
use super::stacks;
use crate::application::Application;
use crate::application::routes::{is_route, serving};
use crate::cluster::mirror_process;
use crate::deploy::Environment;
use crate::images::build::{self, Origins};
use crate::k8s::api::{self, Api};
use crate::k8s::object::Id;
use crate::k8s::observed::Outcome;
use crate::k8s::pod;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalText, Typed};
use crate::project::namespace_or_default;
use crate::rollout::evidence;

/// A server logs after it has answered, and the line takes a moment to reach the node's file.
pub const LOG_DELAY: Duration = Duration::from_millis(100);
/// How long a worker gets to log what a write has made it do.
pub const AFTERMATH: Duration = Duration::from_millis(400);
/// The most pods whose logs are read at one time.
pub const PODS_READ: usize = 64;

/// Judges an observation, and saves it if `XIANYUN_RECORD` names a folder.
pub async fn judged(env: &Environment, observation: &Observation) -> Result<Findings> {
    recording::save(env, observation).await?;
    Ok(judge::judge(observation))
}

/// What the project adds to any snapshot.
pub fn scope(env: &Environment) -> Result<Scope> {
    let config = &env.project.config;
    let checked = config.checks.iter().flat_map(|(name, check)| {
        check.requests().filter_map(|http| {
            let service =
                Id::new("v1", "Service", namespace_or_default(&check.namespace), http.service.as_ref()?);
            Some((name.clone(), service, http.port.unwrap_or(80)))
        })
    });
    Ok(Scope {
        rules: env.rules()?,
        ignored: config.deployers.values().flat_map(|deployer| deployer.ignore.clone()).collect(),
        checked: checked.collect(),
        has_ingress: config.cluster.ingress.is_some(),
        has_route_out: env.cluster.has_network(),
        has_lost_mirror: mirror_process::is_lost(env.cluster.dir()),
        ..Scope::default()
    })
}

/// Workloads that are not available, each with how its failing probe went when it was last tried.
pub async fn workloads(env: &Environment, all: Vec<(Unavailable, Option<Outcome>)>) -> Result<Observation> {
    let mut snapshot = everything(env).await?;
    for (Unavailable { problem, .. }, tried) in &all {
        if let Some(pod) = &problem.pod {
            snapshot.observed.of_mut(pod.uid()).failing_probe.clone_from(tried);
        }
    }
    let all: Vec<Unavailable> = all.into_iter().map(|(unavailable, _)| unavailable).collect();
    pods::troubled(&env.api, &mut snapshot, &Vec::from_iter(all.iter().map(|it| &it.problem))).await?;
    complete(env, scope(env)?, Symptom::Unavailable(all), snapshot)
}

/// The wiring of these objects. Most wiring is sound, which a look that is not `thorough` shows.
pub async fn wiring(
    env: &Environment,
    deployed: &[Deployed],
    waited: Duration,
    thorough: bool,
) -> Result<Observation> {
    let scope = Scope { deployed: deployed.to_vec(), waited, ..scope(env)? };
    let judged: Vec<&Id> = deployed.iter().map(|each| &each.id).filter(|id| !scope.ignores(id)).collect();
    // First, so that the snapshot has the status that the controller has written by then.
    let has_routes = judged.iter().any(|id| id.kind == "Ingress" || is_route(id));
    let served = if has_routes { env.cluster.served_routes().await? } else { None };
    let mut snapshot = if thorough { everything(env).await? } else { objects::around(env, &judged).await? };
    snapshot.observed.served = served;
    let services = judged.iter().filter(|id| id.group_kind() == ("", "Service"));
    let services =
        Vec::from_iter(services.filter_map(|id| snapshot.get::<Service>(&id.namespace, &id.name).cloned()));
    pods::endpoints(&env.api, &mut snapshot, &services).await?;
    if thorough {
        let callers = Vec::from_iter(snapshot.everywhere::<Pod>().cloned());
        pods::callees(&env.api, &mut snapshot, &callers).await?;
    }
    // Dialling takes time, and the rules go by the pods' ages.
    complete(env, Scope { rules: env.rules()?, ..scope }, Symptom::None, snapshot)
}

/// The whole application, with where its failing calls lead.
pub async fn application(env: &Environment) -> Result<Observation> {
    wiring(env, &[], Duration::ZERO, true).await
}

/// A request that has just been answered, with what every pod has logged since it was sent.
pub async fn request(env: &Environment, mut exchange: Exchange) -> Result<Observation> {
    tokio::time::sleep(LOG_DELAY).await;
    let mut snapshot = everything(env).await?;
    let asked = match &exchange.entrance {
        Entrance::Service { id, .. } => Some(id.clone()),
        Entrance::Ingress { host, .. } => {
            serving(Application::observed(&snapshot).backends(), host, &exchange.path)
                .map(|it| it.service.clone())
        }
    };
    let asked =
        Vec::from_iter(asked.and_then(|id| snapshot.get::<Service>(&id.namespace, &id.name).cloned()));
    let mut running =
        Vec::from_iter(snapshot.everywhere::<Pod>().filter(|pod| pod::phase(pod) == "Running").cloned());
    running.sort_by_key(|pod| !asked.iter().any(|service| crate::k8s::service::selects(service, pod)));
    exchange.logs = logs(&env.api, &running, exchange.sent, &exchange.path).await?;
    pods::endpoints(&env.api, &mut snapshot, &asked).await?;
    pods::callees(&env.api, &mut snapshot, &running).await?;
    complete(env, scope(env)?, Symptom::Request(Box::new(exchange)), snapshot)
}

/// What these pods have logged since a time; `None` if it holds no stack trace, as is usual.
pub async fn stack_traces(
    env: &Environment,
    pods: &[Arc<Pod>],
    since: Timestamp,
) -> Result<Option<Observation>> {
    let mut logs = logs(&env.api, pods, since, "").await?;
    logs.retain(|_, lines| stacks::find(lines).iter().any(|stack| stack.is_trace));
    if logs.is_empty() {
        return Ok(None);
    }
    complete(env, scope(env)?, Symptom::Logs(logs), everything(env).await?).map(Some)
}

/// What the application's `wanted` pods have logged since a time.
pub async fn logged_since(
    env: &Environment,
    since: Timestamp,
    wanted: impl Fn(&Pod) -> bool,
) -> Result<Observation> {
    let snapshot = everything(env).await?;
    let running =
        snapshot.everywhere::<Pod>().filter(|pod| pod::phase(pod) == "Running" && !pod::is_never_ready(pod));
    let running = Vec::from_iter(running.filter(|pod| wanted(pod)).cloned());
    complete(env, scope(env)?, Symptom::Logs(logs(&env.api, &running, since, "").await?), snapshot)
}

async fn logs(api: &Api, pods: &[Arc<Pod>], since: Timestamp, path: &str) -> Result<Logs> {
    let mut reads = Vec::new();
    for pod in pods.iter().take(PODS_READ) {
        reads.push(
            async move { Ok((pod.uid().to_owned(), evidence::logged_since(api, pod, since, path).await)) },
        );
    }
    Ok(api::each(reads).await?.into_iter().filter(|(_, lines)| !lines.is_empty()).collect())
}

/// Adds the project's files behind the frames in the symptom's logs, and what the add-ons will provide.
fn complete(
    env: &Environment,
    mut scope: Scope,
    symptom: Symptom,
    snapshot: Snapshot,
) -> Result<Observation> {
    let logs: Vec<&Vec<String>> = match &symptom {
        Symptom::None => Vec::new(),
        Symptom::Unavailable(all) => all.iter().map(|each| &each.evidence.logs).collect(),
        Symptom::Request(exchange) => exchange.logs.values().collect(),
        Symptom::Logs(logs) => logs.values().collect(),
    };
    let body = match &symptom {
        Symptom::Request(exchange) => Vec::from_iter(exchange.body.lines().map(str::to_owned)),
        _ => Vec::new(),
    };
    let frames =
        logs.into_iter().chain([&body]).flat_map(|lines| stacks::find(lines)).flat_map(|stack| stack.frames);
    let paths: BTreeSet<String> = frames.map(|frame| frame.file).collect();
    let images: BTreeSet<String> = snapshot.everywhere::<Pod>().flat_map(|pod| pod::images(pod)).collect();
    for image in images.into_iter().filter(|image| build::build_of(&env.project, image).is_some()) {
        let origins = (!paths.is_empty()).then(|| Origins::of(&env.project, &image)).flatten();
        let source =
            |path: &String| Some((path.clone(), origins.as_ref()?.source_of(path)?.display().to_string()));
        scope.sources.insert(image.clone(), paths.iter().filter_map(source).collect());
    }
    let classes = snapshot
        .everywhere::<PersistentVolumeClaim>()
        .filter_map(|it| Some(it.spec.as_ref()?.storage_class_name.text()));
    scope.provided_classes =
        classes.filter(|name| env.cluster.provides_storage_class(name)).map(str::to_owned).collect();
    Ok(Observation { scope, symptom, snapshot })
}
