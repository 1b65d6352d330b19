//! `trust`.

use anyhow::Result;

use crate::cluster::Cluster;
use crate::cluster::driver::external;
use crate::session::{Impact, Session};

pub fn command(session: &Session, unattended_deploys: bool, yes: bool) -> Result<()> {
    let project = session.project()?;
    let cluster = Cluster::ignoring_conflicts(&project)?;
    let trust = external::propose(&cluster, !unattended_deploys)?;
    let deploys = if unattended_deploys { "run without asking" } else { "need a person's yes" };
    let impact = Impact::new(&project)
        .detail("Project", project.root.display().to_string())
        .detail("Context", &trust.context)
        .detail("Server", &trust.server)
        .detail("An agent's deploys", deploys);
    session.confirm(
        "Lets this project, and any agent working on it, use the context with your credentials.",
        &impact,
        yes,
    )?;
    external::grant(&cluster, &trust)?;
    session.progress(format_args!("This project may use {}. An agent's deploys {deploys}.", trust.context));
    Ok(())
}

pub fn revoke(session: &Session) -> Result<()> {
    external::revoke(&Cluster::ignoring_conflicts(&session.project()?)?)?;
    session.progress("This project may no longer use its context.");
    Ok(())
}
