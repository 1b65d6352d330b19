//! What earlier calls saw of the pods: which workloads have run for a while without a crash, and what
//! the last pass vouched for. It is kept with the cluster's state.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::deploy::Environment;
use crate::k8s::object::Id;
use crate::k8s::pod;
use crate::k8s::snapshot::{Snapshot, Source};
use crate::k8s::typed::{Typed, between};
use crate::project::Project;
use crate::session::Session;
use crate::sys::files;

/// A workload that has run for this long without a crash gets the short watch.
const TRUSTED_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// By [`Id::text_key`]: since when no pod of the workload has crashed.
    sound_since: BTreeMap<String, Timestamp>,
    /// How often the containers of each pod had exited at the last pass, by its uid.
    passed: BTreeMap<String, i32>,
}

impl History {
    pub fn load(env: &Environment) -> Result<Self> {
        Ok(files::load_unless_damaged(&path(env))?.unwrap_or_default())
    }

    /// Looks at the pods before a call replaces them, and says which have crashed since the last pass.
    /// Each crash is told once.
    pub async fn catch_up(env: &Environment) -> Result<Vec<String>> {
        let (before, snapshot) = (Self::load(env)?, pods(env).await?);
        let (crashes, mut history) = (before.crashes(&snapshot), before.clone());
        history.follow(&snapshot);
        history.passed.retain(|uid, exits| {
            snapshot.everywhere::<Pod>().any(|pod| pod.uid() == uid && exits_of(pod) == *exits)
        });
        if history != before {
            files::store_unsynced(&path(env), &history)?;
        }
        Ok(crashes)
    }

    /// As [`Self::catch_up`], for a call that only reads.
    pub async fn peek(session: &Session, project: &Project) -> Result<Vec<String>> {
        let env = &Environment::of(session, project).await?;
        let history = Self::load(env)?;
        Ok(if history.passed.is_empty() { Vec::new() } else { history.crashes(&pods(env).await?) })
    }

    pub fn is_trusted(&self, workload: &Id, now: Timestamp) -> bool {
        self.sound_since.get(&workload.text_key()).is_some_and(|since| between(*since, now) >= TRUSTED_AFTER)
    }

    pub fn note_pass(mut self, env: &Environment, snapshot: &Snapshot) -> Result<()> {
        let before = self.clone();
        self.follow(snapshot);
        self.passed = lasting(snapshot).map(|pod| (pod.uid().to_owned(), exits_of(pod))).collect();
        if self == before { Ok(()) } else { files::store_unsynced(&path(env), &self) }
    }

    fn crashes(&self, snapshot: &Snapshot) -> Vec<String> {
        let crashed = lasting(snapshot)
            .filter(|pod| self.passed.get(pod.uid()).is_some_and(|exits| exits_of(pod) > *exits));
        let told = crashed.filter_map(|pod| {
            let exits = pod::containers(pod).filter_map(|each| Some((each, pod::crash(pod, each)?)));
            let (container, exit) =
                exits.max_by_key(|(_, exit)| exit.finished_at.as_ref().map(|time| time.0))?;
            let (workload, name) = (snapshot.workload_of(pod), container.name());
            let text = format!(
                "{workload} has crashed since the last pass: container {name} exited with code {}",
                exit.exit_code
            );
            Some((workload.text_key(), text))
        });
        told.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    fn follow(&mut self, snapshot: &Snapshot) {
        let known = std::mem::take(&mut self.sound_since);
        let mut starts: BTreeMap<String, Vec<(Option<Timestamp>, bool)>> = BTreeMap::new();
        for pod in lasting(snapshot) {
            let containers = pod::containers(pod).filter(|each| !pod::is_meant_to_end(pod, *each));
            let runs = containers.map(|each| (each.running_since(), pod::crash(pod, each).is_some()));
            starts.entry(snapshot.workload_of(pod).text_key()).or_default().extend(runs);
        }
        for (workload, runs) in starts {
            // After a crash the count begins again, once the container is back.
            let restarts: Option<Vec<Timestamp>> =
                runs.iter().filter(|(_, has_crashed)| *has_crashed).map(|(start, _)| *start).collect();
            let first = known.get(&workload).copied().or(runs.iter().filter_map(|(start, _)| *start).min());
            if let Some(since) = restarts.and_then(|restarts| restarts.into_iter().max().max(first)) {
                self.sound_since.insert(workload, since);
            }
        }
    }
}

/// The pods that are meant to keep running.
fn lasting(snapshot: &Snapshot) -> impl Iterator<Item = &Pod> {
    let is_of_a_job = |pod: &Pod| pod.controller().is_some_and(|owner| owner.kind == "Job");
    snapshot
        .everywhere::<Pod>()
        .map(|pod| &**pod)
        .filter(move |pod| !pod.is_terminating() && !is_of_a_job(pod))
}

fn exits_of(pod: &Pod) -> i32 {
    pod::containers(pod).filter(|each| pod::crash(pod, *each).is_some()).map(|each| each.exits()).sum()
}

async fn pods(env: &Environment) -> Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    snapshot
        .load(&env.api, &Vec::from_iter(env.namespaces()?.iter().map(|it| Source::of::<Pod>(it))))
        .await?;
    Ok(snapshot)
}

fn path(env: &Environment) -> PathBuf {
    env.cluster.dir().join("history.json")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::k8s::fixtures::{at, crashed, deployment, exit, pod, running, with};

    fn with_pod(status: Value) -> Snapshot {
        Snapshot::of(deployment(json!({}), pod("web", json!({}), status)))
    }

    fn is_trusted_after(statuses: &[Value], second: i64) -> bool {
        let mut history = History::default();
        statuses.iter().for_each(|status| history.follow(&with_pod(status.clone())));
        history.is_trusted(&Id::new("apps/v1", "Deployment", "shop", "web"), at(second).parse().unwrap())
    }

    #[test]
    fn the_runs_of_a_workloads_pods_add_up_to_a_minute() {
        let pods = [running(0), running(30), running(55)];
        assert!(!is_trusted_after(&pods, 59) && is_trusted_after(&pods, 60));
    }

    #[test]
    fn a_crash_starts_the_minute_again() {
        assert!(!is_trusted_after(&[running(0), crashed(1, 90), running(100)], 110));
        let back_up = with(running(100), json!({"restartCount": 1, "lastState": exit(1, "Error", 0, 99)}));
        assert!(
            !is_trusted_after(&[running(0), back_up.clone()], 110)
                && is_trusted_after(&[running(0), back_up], 160)
        );
    }

    #[test]
    fn only_an_exit_after_the_pass_is_told() {
        let history = History { passed: [("Pod-web".to_owned(), 1)].into(), ..History::default() };
        assert!(history.crashes(&with_pod(crashed(1, 0))).is_empty());
        let told = history.crashes(&with_pod(crashed(2, 50)));
        assert_eq!(
            told,
            ["Deployment shop/web has crashed since the last pass: container app exited with code 1"]
        );
    }
}
