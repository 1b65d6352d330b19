//! `set-kube-context` and `trust`: the two commands that concern the user's own kubeconfig.

use std::path::PathBuf;

use anyhow::Result;
use xianyun_cli_def::config::Driver;
use xianyun_cli_def::consequence;
use xianyun_cli_def::reports::ContextReport;

use crate::cluster::{Cluster, external, kubeconfig};
use crate::output::Report;
use crate::project::Project;
use crate::session::Session;
use crate::stakes::Stakes;

struct Selection {
    file: PathBuf,
    context: String,
    /// The kubeconfig to copy in; an external context is there already.
    source: Option<PathBuf>,
    stakes: Stakes,
}

fn selection(project: &Project) -> Result<Selection> {
    let cluster = Cluster::of(project)?;
    let stakes = cluster.describe(Stakes::new(project))?;
    let file = kubeconfig::user_files()?.remove(0);
    let (context, source) = match cluster.driver()? {
        Driver::External => (external::trust(&cluster)?.context, None),
        Driver::Native | Driver::Kind => (format!("xianyun-{}", cluster.name()), Some(cluster.kubeconfig()?)),
    };
    let stakes =
        stakes.detail("Kubeconfig", file.display().to_string()).detail("Context to select", &context);
    Ok(Selection { file, context, source, stakes })
}

pub fn stakes(project: &Project) -> Result<Stakes> {
    Ok(selection(project)?.stakes)
}

pub fn set(session: &Session, yes: bool) -> Result<()> {
    let Selection { file, context, source, stakes } = selection(&session.project()?)?;
    session.confirm(consequence::SET_KUBE_CONTEXT, &stakes, yes)?;
    kubeconfig::select(&file, &context, source.as_deref())?;
    session.report(&ContextReport { file: file.display().to_string(), context })
}

impl Report for ContextReport {
    fn render(&self) -> String {
        format!("The context {} is selected in {}.", self.context, self.file)
    }
}

pub fn trust(session: &Session, unattended_deploys: bool, yes: bool) -> Result<()> {
    let project = session.project()?;
    let cluster = Cluster::as_made(&project)?;
    let trust = external::propose(&cluster, !unattended_deploys)?;
    let deploys = if unattended_deploys { "run without asking" } else { "need a person's yes" };
    let stakes = Stakes::new(&project)
        .detail("Project", project.root.display().to_string())
        .detail("Context", &trust.context)
        .detail("Server", &trust.server)
        .detail("An agent's deploys", deploys);
    session.confirm(
        "Lets this project, and any agent working on it, use the context with your credentials.",
        &stakes,
        yes,
    )?;
    external::grant(&cluster, &trust)?;
    session.progress(format_args!("This project may use {}. An agent's deploys {deploys}.", trust.context));
    Ok(())
}

pub fn revoke(session: &Session) -> Result<()> {
    external::revoke(&Cluster::as_made(&session.project()?)?)?;
    session.progress("This project may no longer use its context.");
    Ok(())
}
