//! `logs`: the end of a container's log.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Pod;
use xianyun_cli_def::workloads::{LogsArgs, LogsReport};

use super::failures::with_more;
use super::scope::{self, RESULT_BYTES};
use crate::deploy::Environment;
use crate::k8s::api::Resource;
use crate::k8s::kinds::WorkloadKind;
use crate::k8s::logs::{Window, default_container, fetch, follow};
use crate::k8s::object::Id;
use crate::k8s::redact::Redactor;
use crate::k8s::snapshot::{Snapshot, Source};
use crate::k8s::typed::{Typed, spell};
use crate::k8s::{discovery, pod};
use crate::rollout::Workload;
use crate::session::output::{self, Report};

const LINE_BYTES: usize = 2000;

pub async fn command(env: &Environment, args: &LogsArgs) -> Result<LogsReport> {
    if let Some(why) = env.cluster.why_no_pods()? {
        bail!("there are no logs, since pods cannot run here: {why}");
    }
    let (id, snapshot) = find(env, args).await?;
    let workload = Workload::find(&snapshot, &id).unwrap_or_default();
    let pods = [workload.pods, workload.old_pods].concat();
    let Some((pod, other_pods)) = pods.split_first() else { bail!("{id} has no pod; `events` may say why") };

    let container = args.container.as_deref().unwrap_or_else(|| default_container(pod));
    let mut others: Vec<&str> = pod::containers(pod).map(|each| each.name()).collect();
    ensure!(
        others.contains(&container),
        "{} has no container {container:?}; it has {}",
        pod.name(),
        others.join(", ")
    );
    others.retain(|other| *other != container);

    let redactor = Redactor::for_namespaces(&env.api, [id.namespace].into()).await?;
    let report =
        |text, more| LogsReport { pod: pod.name().to_owned(), container: container.to_owned(), text, more };
    if args.follow {
        let print = |line: &[u8], _| {
            let line = redactor.clipped(String::from_utf8_lossy(line).trim_end_matches('\r'), LINE_BYTES);
            writeln!(std::io::stdout(), "{}", output::printable(&line)).is_ok()
        };
        follow(&env.api, pod, container, args.tail, print).await?;
        return Ok(report(String::new(), None));
    }
    let window = Window { tail: args.tail, skip: args.skip, previous: args.previous, since: None };
    let (lines, has_earlier) = fetch(&env.api, pod, container, window).await?;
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
    Ok(report(shown.into_iter().rev().collect(), (!more.is_empty()).then(|| more.join("; "))))
}

async fn find(env: &Environment, args: &LogsArgs) -> Result<(Id, Snapshot)> {
    let mut wanted = Vec::from_iter(WorkloadKind::ALL.into_iter().filter(|it| *it != WorkloadKind::CronJob));
    let mut name = args.workload.as_str();
    if let Some((kind, rest)) = name.split_once('/') {
        let kind = discovery::find(&env.api, kind).await?.kind;
        wanted.retain(|each| each.name() == kind);
        ensure!(!wanted.is_empty(), "a {kind} has no logs of its own; name a Deployment, Job or pod");
        name = rest;
    }
    let namespaces = scope::namespaces(env, args.namespace.as_deref())?;
    let mut ids = Vec::new();
    for namespace in &namespaces {
        ids.extend(wanted.iter().map(|kind| Id::new(kind.api_version(), kind.name(), namespace, name)));
    }
    let live = env.api.get_all(&ids).await?;
    let mut found: Vec<_> = ids.into_iter().zip(live).filter_map(|(id, live)| Some((id, live?))).collect();
    match found.len() {
        1 => {
            let (id, live) = found.remove(0);
            let labels =
                serde_json::from_value(live["spec"]["selector"]["matchLabels"].clone()).unwrap_or_default();
            let selected = |source| Source { labels: spell(&labels), ..source };
            let mut sources =
                Vec::from_iter((id.kind != "Pod").then(|| selected(Source::of::<Pod>(&id.namespace))));
            sources
                .extend((id.kind == "Deployment").then(|| selected(Source::of::<ReplicaSet>(&id.namespace))));
            let mut snapshot = Snapshot::default();
            snapshot.load(&env.api, &sources).await?;
            snapshot.insert(&Resource::builtin(&id.api_version, &id.kind), live)?;
            Ok((id, snapshot))
        }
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
