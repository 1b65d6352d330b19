//! `status`. It never waits for the lock, and starts no program but git.

use anyhow::Result;
use xianyun_cli_def::reports::{LastOperation, Outcome, State, StatusReport};
use xianyun_cli_def::workloads::DeployerHealth;

use crate::cluster::Cluster;
use crate::session::Session;
use crate::session::output::{self, Report};
use crate::verdict::health::health as deployer_health;
use crate::verdict::history::History;

pub async fn command(session: &Session) -> Result<StatusReport> {
    let project = session.project()?;
    let source = tokio::task::spawn_blocking({
        let project = project.clone();
        move || project.source()
    });
    let cluster = Cluster::ignoring_conflicts(&project)?;
    let driver = cluster.driver()?;
    let mut state = cluster.recorded_state()?;
    let mut detail = advice(&cluster, state)?;
    let mut kubernetes = None;
    let (mut deployers, mut crashes) = (Vec::new(), Vec::new());
    if state == State::Running {
        let health = async { Ok(deployer_health(session, &project, true).await) };
        let crashed = async { Ok(History::peek(session, &project).await.unwrap_or_default()) };
        match tokio::try_join!(cluster.kubernetes_version(), health, crashed) {
            Ok((version, health, crashed)) => {
                (kubernetes, deployers, crashes) = (Some(version), health, crashed)
            }
            Err(error) => {
                // Processes that xianyun runs are known to live; of any other cluster, silence is all there is.
                state = if cluster.capabilities()?.runs_control_plane {
                    State::Incomplete
                } else {
                    State::Stopped
                };
                detail = Some(format!("it cannot be reached: {error:#}"));
            }
        }
    }
    if state != State::Running {
        deployers = deployer_health(session, &project, false).await;
    }
    let why_no_pods = cluster.why_no_pods()?;
    Ok(StatusReport {
        crashes,
        name: cluster.name().to_owned(),
        source: source.await?,
        driver,
        state,
        detail: cluster.conflict()?.or(detail),
        kubernetes,
        ports: cluster.ports()?,
        ingress: cluster.ingress()?,
        pods_can_run: why_no_pods.is_none(),
        why_no_pods,
        why_no_limits: cluster.why_no_limits().map(str::to_owned),
        last_operation: cluster.last_operation()?,
        deployers,
    })
}

fn advice(cluster: &Cluster, state: State) -> Result<Option<String>> {
    let advice = match state {
        State::Running | State::Starting => return Ok(None),
        State::Absent if !cluster.capabilities()?.is_disposable => match cluster.trust() {
            Ok(_) => "`xianyun up` connects to it".to_owned(),
            Err(error) => error.to_string(),
        },
        State::Absent => "`xianyun up` creates it".to_owned(),
        State::Incomplete => "`xianyun up` carries on, and `xianyun destroy` cleans up".to_owned(),
        State::Stopped => match cluster.failure() {
            Some(failure) => format!("`xianyun up` starts it again. It stopped because {failure}"),
            None => "`xianyun up` starts it".to_owned(),
        },
    };
    Ok(Some(advice))
}

impl Report for StatusReport {
    fn render(&self) -> String {
        let pods = self.why_no_pods.as_ref().map_or("can run".to_owned(), |why| format!("cannot run: {why}"));
        let [ingress, ports] = super::up::port_rows(&self.ports, self.ingress);
        let rows = [
            ("Cluster", Some(format!("{} ({})", self.name, self.driver))),
            ("Source", super::worktrees::describe(&self.source)),
            ("State", Some(self.state.to_string())),
            ("Kubernetes", self.kubernetes.clone()),
            ingress,
            ports,
            ("Pods", Some(pods)),
            ("Limits", self.why_no_limits.clone()),
            ("Last change", self.last_operation.as_ref().map(summarize)),
        ];
        let mut text = super::failures::crashes(&self.crashes)
            + &output::table(rows.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?])));
        if !self.deployers.is_empty() {
            text += &format!("\n{}", health_table(&self.deployers));
        }
        let error = self.last_operation.as_ref().and_then(|last| last.error.as_ref());
        for paragraph in error.into_iter().chain(&self.detail) {
            text += &format!("\n{paragraph}\n");
        }
        text
    }
}

fn summarize(LastOperation { command, started, outcome, step, .. }: &LastOperation) -> String {
    match step {
        Some(step) if *outcome != Outcome::Succeeded => format!("{command} at {started}: {outcome} ({step})"),
        _ => format!("{command} at {started}: {outcome}"),
    }
}

fn health_table(deployers: &[DeployerHealth]) -> String {
    let row = |each: &DeployerHealth| {
        [each.name.clone(), output::word(&each.health), each.detail.clone().unwrap_or_default()]
    };
    output::table(deployers.iter().map(row))
}
