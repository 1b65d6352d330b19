//! `trust`.

use anyhow::{Result, ensure};

use crate::cluster::Cluster;
use crate::deploy::hooks;
use crate::session::{Impact, Session};

const HOOKS_CONSEQUENCE: &str = "Lets an agent run these hooks on your machine, as you, without asking. \
    It may be able to edit the scripts and files that they call, and so run anything.";

pub fn command(session: &Session, unattended_deploys: bool, yes: bool) -> Result<()> {
    let project = session.project()?;
    let cluster = Cluster::ignoring_conflicts(&project)?;
    let trust = cluster.propose_trust(!unattended_deploys)?;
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
    cluster.grant_trust(&trust)?;
    session.progress(format_args!("This project may use {}. An agent's deploys {deploys}.", trust.context));
    Ok(())
}

pub fn hooks(session: &Session, yes: bool) -> Result<()> {
    let project = session.project()?;
    ensure!(!project.config.hooks.is_empty(), "{} has no hooks", project.file.display());
    let impact = Impact::new(&project).detail("Project", project.root.display().to_string());
    session.confirm(HOOKS_CONSEQUENCE, &hooks::quote(impact, &project), yes)?;
    hooks::trust(&project)?;
    session.progress(
        "These hooks now run without asking, until their text changes. An agent may be able to edit \
         the scripts and files that they call.",
    );
    Ok(())
}

pub fn revoke(session: &Session) -> Result<()> {
    let project = session.project()?;
    let cluster = Cluster::ignoring_conflicts(&project)?;
    hooks::revoke(&project)?;
    let has_context = cluster.revoke_trust()?;
    cluster.revoke_network()?;
    let context = if has_context { "its context or " } else { "" };
    session.progress(format_args!(
        "This project may no longer use {context}the network, and its hooks ask again."
    ));
    Ok(())
}
