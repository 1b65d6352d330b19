//! The `hooks` of `xianyun.yaml`: the one way in which that file runs programs on this machine
//! in answer to a tool call.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
pub use xianyun_cli_def::config::HookKey;
use xianyun_cli_def::workloads::{Failure, Reason};

use super::Environment;
use crate::cluster::Cluster;
use crate::project::{Mistake, Project};
use crate::session::{Impact, Session};
use crate::sys::{files, paths, spawn};

/// A person's permission for one project folder's hooks, as they read then, to run unasked.
#[derive(PartialEq, Serialize, Deserialize)]
struct Trust {
    project: PathBuf,
    hooks: Vec<(String, String)>,
}

impl Trust {
    fn of(project: &Project) -> Self {
        let mut hooks = Vec::new();
        for (key, commands) in project.config.hooks.all() {
            hooks.extend(commands.iter().map(|command| (key.to_string(), command.clone())));
        }
        Self { project: project.root.clone(), hooks }
    }

    fn path(project: &Project) -> Result<PathBuf> {
        let key = files::digest([project.root.as_os_str().as_encoded_bytes()]);
        Ok(paths::home()?.join("trust").join(format!("hooks-{key}.json")))
    }
}

/// Lets the project's present hooks run without a question.
pub fn trust(project: &Project) -> Result<()> {
    files::store(&Trust::path(project)?, &Trust::of(project))
}

pub fn revoke(project: &Project) -> Result<()> {
    files::remove(&Trust::path(project)?)
}

fn are_trusted(project: &Project) -> bool {
    let stored = Trust::path(project).and_then(|path| files::load::<Trust>(&path));
    stored.is_ok_and(|stored| stored == Some(Trust::of(project)))
}

/// Makes a call ask if the project has any hook, unless a person has trusted these very hooks.
pub fn describe(impact: Impact, project: &Project) -> Impact {
    if project.config.hooks.is_empty() || are_trusted(project) {
        return impact;
    }
    quote(impact.ask("This project has hooks: shell commands that run on your machine, as you."), project)
}

/// Adds every hook to a question.
pub fn quote(impact: Impact, project: &Project) -> Impact {
    let hooks = Trust::of(project).hooks.into_iter();
    hooks.fold(impact, |impact, (key, command)| impact.detail(format!("Hook {key}"), command))
}

pub fn exist(project: &Project, key: HookKey) -> bool {
    project.config.hooks.all().into_iter().any(|(each, hooks)| each == key && !hooks.is_empty())
}

/// Where the failure of a deploy's hooks is kept until they next succeed.
fn failure_path(cluster: &Cluster, key: HookKey) -> PathBuf {
    cluster.dir().join("deployed").join("hooks").join(format!("{key}.json"))
}

/// Runs the `pre_deploy` or `post_deploy` hooks, and gives their failure. `verify` repeats that,
/// since a build that failed leaves the pods running the old source.
pub async fn run_for_deploy(env: &Environment, key: HookKey) -> Result<Option<Failure>> {
    let (name, path) = (key.to_string(), failure_path(&env.cluster, key));
    if exist(&env.project, key) {
        env.safeguard.save("deploy").await?;
    }
    if key == HookKey::PreDeploy && !env.project.config.hooks.pre_deploy.is_empty() {
        let message = "the hooks of the last `deploy` did not finish; run it again";
        files::store(&path, &Failure::new(&name, Reason::HookFailed, message))?;
    } else {
        files::remove(&path)?;
    }
    let Err(error) = run_as_part_of("deploy", &env.session, &env.project, key).await else {
        return files::remove(&path).map(|()| None);
    };
    let failure = Failure::new(&name, Reason::HookFailed, format!("{error:#}"));
    files::store(&path, &failure)?;
    Ok(Some(failure))
}

/// The hooks that failed in the last deploy that ran them.
pub fn unresolved_failures(project: &Project, cluster: &Cluster) -> Result<Vec<Failure>> {
    let mut failures = Vec::new();
    for (key, _) in project.config.hooks.all().into_iter().filter(|(_, commands)| !commands.is_empty()) {
        failures.extend(files::load_unless_damaged::<Failure>(&failure_path(cluster, key))?);
    }
    Ok(failures)
}

/// [`run`], with a failure recorded as that of `command`. Hooks run without the lock, so that they
/// can call xianyun.
pub async fn run_as_part_of(command: &str, session: &Session, project: &Project, key: HookKey) -> Result<()> {
    match run(session, project, key).await {
        Ok(()) => Ok(()),
        failed => Cluster::ignoring_conflicts(project)?.lock(session, command).await?.finish(failed),
    }
}

/// Runs the hooks under one key, in order, up to the first that fails.
pub async fn run(session: &Session, project: &Project, key: HookKey) -> Result<()> {
    let all = project.config.hooks.all();
    for command in all.iter().filter(|(each, _)| *each == key).flat_map(|(_, commands)| *commands) {
        session.progress(format_args!("{key}: {command}"));
        let mut shell = Cluster::ignoring_conflicts(project)?.command("/bin/sh");
        // Standard output is for the command's report.
        shell.args(["-c", "--", command]).current_dir(&project.root).stdout(io::stderr());
        spawn::share_terminal(&mut shell);
        let status = shell.status().await.context("cannot start /bin/sh")?;
        ensure!(status.success(), Mistake(format!("the {key} hook `{command}` failed ({status})")));
    }
    Ok(())
}
