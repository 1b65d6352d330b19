//! `down`.

use anyhow::Result;
use xianyun_cli_def::consequence;
use xianyun_cli_def::reports::{State, StopReport};

use crate::cluster::Cluster;
use crate::project::Project;
use crate::session::output::Report;
use crate::session::{Impact, Session};

pub fn review(project: &Project, cluster: &Cluster) -> Result<Impact> {
    cluster.ensure_stoppable()?;
    cluster.describe(Impact::new(project))
}

pub async fn command(session: &Session, yes: bool) -> Result<StopReport> {
    let project = session.project()?;
    let cluster = Cluster::ignoring_conflicts(&project)?;
    let impact = review(&project, &cluster)?;
    session.confirm(consequence::DOWN, &impact, yes)?;
    let operation = cluster.lock(session, "down").await?;
    let result = async {
        impact.ensure_same(&review(&project, &cluster)?)?;
        let before = cluster.recorded_state()?;
        cluster.stop_for_later().await?;
        let state = cluster.recorded_state()?;
        Ok(StopReport { name: cluster.name().to_owned(), state, changed: state != before })
    };
    let result = result.await;
    operation.finish(result)
}

impl Report for StopReport {
    fn render(&self) -> String {
        match (self.state, self.changed) {
            (State::Absent, true) => format!("The cluster {} is destroyed.", self.name),
            (State::Absent, false) => format!("There is no cluster {}.", self.name),
            (state, true) => format!("The cluster {} is {state}.", self.name),
            (state, false) => format!("The cluster {} was already {state}.", self.name),
        }
    }
}
