//! `set-kube-context`: the one command that writes the user's own kubeconfig.

use std::path::PathBuf;

use anyhow::Result;
use xianyun_cli_def::consequence;
use xianyun_cli_def::reports::ContextReport;

use crate::cluster::{Cluster, kubeconfig};
use crate::project::Project;
use crate::session::output::Report;
use crate::session::{Impact, Session};
use crate::sys::paths;

struct Selection {
    file: PathBuf,
    context: String,
    /// The kubeconfig to copy in; an external context is there already.
    source: Option<PathBuf>,
    impact: Impact,
}

fn selection(project: &Project) -> Result<Selection> {
    let cluster = Cluster::of(project)?;
    let impact = cluster.describe(Impact::new(project))?;
    let file = paths::kubeconfigs()?.remove(0);
    let (context, source) = cluster.user_context()?;
    let impact =
        impact.detail("Kubeconfig", file.display().to_string()).detail("Context to select", &context);
    Ok(Selection { file, context, source, impact })
}

pub fn review(project: &Project) -> Result<Impact> {
    Ok(selection(project)?.impact)
}

pub fn command(session: &Session, yes: bool) -> Result<ContextReport> {
    let Selection { file, context, source, impact } = selection(&session.project()?)?;
    session.confirm(consequence::SET_KUBE_CONTEXT, &impact, yes)?;
    kubeconfig::select(&file, &context, source.as_deref())?;
    Ok(ContextReport { file: file.display().to_string(), context })
}

impl Report for ContextReport {
    fn render(&self) -> String {
        format!("The context {} is selected in {}.", self.context, self.file)
    }
}
