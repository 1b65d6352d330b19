//! Keeping a server from judging one checkout while its agent edits another.

use std::path::Path;

use anyhow::{Context, Result, bail};
use xianyun_cli_def::reports::Source;

use crate::deploy::inputs;
use crate::project::Project;
use crate::session::Session;
use crate::sys::files;

/// Refuses a call over MCP that names no worktree, if the agent may mean another than the server chose.
pub async fn ensure_meant(session: &Session) -> Result<()> {
    let Some(client_folders) = session.client_folders() else { return Ok(()) };
    let (project, client_folders) = (session.project()?, client_folders.to_vec());
    let named = session.worktree().map(str::to_owned);
    files::blocking(move || {
        if named.is_some_and(|named| is_unmistakable(&named, &project)) {
            return Ok(());
        }
        let root = project.root.display();
        let mut folders = client_folders.iter().filter_map(|folder| folder.canonicalize().ok());
        if let Some(other) = folders.find_map(|folder| project.copy_at(&folder)) {
            bail!(
                "this would act on {root}, but the client also works in {}, another copy of the project. Set \
                 `worktree` to the one that you mean. A separate clone needs a server of its own, which \
                 `xianyun mcp install` adds there",
                other.display()
            );
        }
        let newer = project.newer_worktrees(|| inputs::of(&project)).with_context(|| {
            format!("cannot tell whether a linked worktree has newer edits; to go on, set `worktree` to {root}")
        })?;
        if !newer.is_empty() {
            let line = |(worktree, file): &(_, std::path::PathBuf)| format!("\n  {worktree}: {}", file.display());
            bail!(
                "this would act on the main checkout, but a linked worktree has newer edits. Set `worktree` to the \
                 path or branch of the one that you edited:\n  {root} (the main checkout){}",
                String::from_iter(newer.iter().map(line))
            );
        }
        Ok(())
    })
    .await
}

/// A relative path such as `.` starts from the server's folder, while the agent may be in another.
fn is_unmistakable(named: &str, project: &Project) -> bool {
    Path::new(named).is_absolute()
        || project.linked_worktree().is_some()
        || project.checkout().is_none_or(|checkout| checkout.branch().as_deref() == Some(named))
}

/// Asks git beside the command's own work, and gives both answers.
pub async fn with_source<T>(project: &Project, work: impl Future<Output = Result<T>>) -> Result<(Source, T)> {
    let project = project.clone();
    let (source, report) = tokio::join!(files::blocking(move || project.source()), work);
    Ok((source, report?))
}

/// A line for a person. Without git there is only one copy, and nothing to say.
pub fn describe(Source { folder, branch, commit, dirty }: &Source) -> Option<String> {
    let commit = commit.as_ref().map(|commit| commit.chars().take(12).collect());
    let changes = (*dirty)?.then(|| "with uncommitted changes".to_owned());
    Some(format!(
        "{folder} ({})",
        Vec::from_iter([branch.clone(), commit, changes].into_iter().flatten()).join(", ")
    ))
}

/// The first line of a report.
pub fn heading(source: Option<&Source>) -> String {
    source.and_then(describe).map(|line| format!("source: {line}\n")).unwrap_or_default()
}
