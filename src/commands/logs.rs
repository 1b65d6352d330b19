//! `logs`: the end of a container's log.

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use xianyun_cli_def::workloads::{LogsArgs, LogsReport};

use super::failures::with_more;
use super::scope::{self, RESULT_BYTES};
use crate::deploy::Target;
use crate::k8s::json::Fields;
use crate::k8s::logs::{Window, default_container, fetch};
use crate::k8s::object::Id;
use crate::k8s::redact::Redactor;
use crate::k8s::rollout::{self, Workload};
use crate::k8s::{api, discovery};
use crate::session::output::{self, Report};

const LINE_BYTES: usize = 2000;
const WORKLOADS: [(&str, &str); 6] = [
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "Job"),
    ("apps/v1", "ReplicaSet"),
    ("v1", "Pod"),
];

pub async fn command(target: &Target, args: &LogsArgs) -> Result<u8> {
    if let Some(why) = target.cluster.why_no_pods()? {
        bail!("there are no logs, since pods cannot run here: {why}");
    }
    let (id, workload) = find(target, args).await?;
    let mut pods: Vec<&Value> = workload.pods.iter().collect();
    pods.sort_by_key(|pod| std::cmp::Reverse(pod["metadata"]["creationTimestamp"].time()));
    pods.extend(&workload.old_pods);
    let Some((pod, other_pods)) = pods.split_first() else { bail!("{id} has no pod; `events` may say why") };

    let container = args.container.as_deref().unwrap_or_else(|| default_container(pod));
    let mut others: Vec<&str> = rollout::containers(pod).map(|(spec, ..)| spec["name"].text()).collect();
    ensure!(
        others.contains(&container),
        "{} has no container {container:?}; it has {}",
        pod.name(),
        others.join(", ")
    );
    others.retain(|other| *other != container);

    let window = Window { tail: args.tail, skip: args.skip, previous: args.previous };
    let (lines, has_earlier) = fetch(&target.api, pod, container, window).await?;
    let redactor = Redactor::for_namespaces(&target.api, [id.namespace].into()).await?;
    let mut bytes = 0;
    let clean = lines.iter().rev().map(|line| redactor.clipped(line, LINE_BYTES) + "\n");
    let shown: Vec<String> = clean
        .take_while(|line| {
            bytes += line.len();
            bytes <= RESULT_BYTES
        })
        .collect();

    let mut more = Vec::new();
    if has_earlier || shown.len() < lines.len() {
        more.push(format!("for earlier lines, repeat with skip {}", args.skip as usize + shown.len()));
    }
    if !others.is_empty() {
        more.push(format!("other containers: {}", others.join(", ")));
    }
    if !other_pods.is_empty() {
        let names: Vec<&str> = other_pods.iter().map(|pod| pod.name()).collect();
        more.push(format!("other pods: {}", output::some_of(&names)));
    }
    target.session.report(&LogsReport {
        pod: pod.name().to_owned(),
        container: container.to_owned(),
        text: shown.into_iter().rev().collect(),
        more: (!more.is_empty()).then(|| more.join("; ")),
    })?;
    Ok(0)
}

async fn find(target: &Target, args: &LogsArgs) -> Result<(Id, Workload)> {
    let mut wanted = WORKLOADS.to_vec();
    let mut name = args.workload.as_str();
    if let Some((kind, rest)) = name.split_once('/') {
        let kind = discovery::find(&target.api, kind).await?.kind;
        wanted.retain(|(_, each)| *each == kind);
        ensure!(!wanted.is_empty(), "a {kind} has no logs of its own; name a Deployment, Job or pod");
        name = rest;
    }
    let namespaces = scope::namespaces(target, args.namespace.as_deref())?;
    let mut ids = Vec::new();
    for namespace in &namespaces {
        ids.extend(wanted.iter().map(|(api_version, kind)| Id::new(api_version, kind, namespace, name)));
    }
    let workloads = api::each(ids.iter().map(|id| Workload::read(&target.api, id)).collect()).await?;
    let mut found: Vec<(Id, Workload)> =
        ids.into_iter().zip(workloads).filter_map(|(id, workload)| Some((id, workload?))).collect();
    match found.len() {
        1 => Ok(found.remove(0)),
        0 => bail!(
            "there is no workload or pod {name:?} in the namespace {}; `get pods` lists them",
            namespaces.join(" or ")
        ),
        _ => {
            let ids: Vec<&Id> = found.iter().map(|(id, _)| id).collect();
            bail!("{name:?} could be {}; give the namespace, or KIND/NAME", output::some_of(&ids))
        }
    }
}

impl Report for LogsReport {
    fn render(&self) -> String {
        with_more(self.text.clone(), &self.more)
    }
}
