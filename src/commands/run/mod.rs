//! `run`: deploys and verifies whenever files change.
//!
//! An agent may be editing those files, and nobody is asked while this runs. So the hooks, the
//! processes, the cluster and the risks are fixed when it starts.

mod supervisor;
mod watcher;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{Signal, SignalKind, signal};
use xianyun_cli_def::workloads::RunArgs;

use self::supervisor::Processes;
pub use self::supervisor::supervise;
use self::watcher::{State, Watcher};
use super::deploy;
use crate::deploy::Environment;
use crate::deploy::hooks::{self, HookKey};
use crate::deploy::plan::Plan;
use crate::deploy::risks::Risks;
use crate::deploy::safeguard::Safeguard;
use crate::project::Project;
use crate::session::Session;
use crate::sys::spawn;
use crate::verdict::checks::Checks;

/// A file that is saved while the hooks run makes them run again. When that happens this often in
/// a row, they are taken to write it themselves.
const MOST_HOOK_RUNS: usize = 3;

pub async fn command(session: &Session, args: &RunArgs) -> Result<()> {
    let env = Environment::open(session).await?;
    for path in &args.watch {
        path.metadata().with_context(|| format!("cannot watch {}", path.display()))?;
    }
    let mut plan = Plan::survey(&env, &[], false).await?;
    plan.risks.extend(Checks::survey(&env, &[]).await?.risks);
    plan.risks.extend(plan.standing_risks(&env).await?);
    plan.confirm(&env, &plan.impact(&env)?, args.yes.yes)?;

    let watcher = Watcher::new(&env.project, &args.watch)?;
    let mut signals = StopSignals::listen()?;
    let processes = Processes::start(&env.project, &env.cluster)?;
    let editor =
        Editor { session, first: &env.project, approved: &plan.risks, safeguard: &env.safeguard, watcher };
    tokio::select! {
        () = editor.keep_going() => {}
        () = signals.next() => {}
    }
    session.progress("stopping");
    spawn::kill_children();
    // After a second signal the supervisors finish by themselves.
    tokio::select! {
        () = processes.stop() => {}
        () = signals.next() => {}
    }
    Ok(())
}

struct Editor<'a> {
    session: &'a Session,
    first: &'a Project,
    approved: &'a Risks,
    safeguard: &'a Safeguard,
    watcher: Arc<Watcher>,
}

impl Editor<'_> {
    async fn keep_going(&self) {
        let mut hook_runs = 0;
        loop {
            let mut seen = self.watcher.state().await;
            if let Err(error) = self.round(&mut seen, &mut hook_runs).await {
                self.session.progress(format_args!("error: {error:#}"));
            }
            if self.watcher.state().await == seen {
                self.session.progress("watching for changes; Ctrl-C stops");
                self.watcher.changed_from(seen).await;
            }
        }
    }

    /// One deploy and verify, which ends early if files change.
    async fn round(&self, seen: &mut State, hook_runs: &mut usize) -> Result<()> {
        let project = Project::load(&self.first.file)?;
        let (now, first) = (&project.config, &self.first.config);
        ensure!(
            (&now.hooks, &now.processes, &now.name, &now.cluster.driver, &now.cluster.context)
                == (
                    &first.hooks,
                    &first.processes,
                    &first.name,
                    &first.cluster.driver,
                    &first.cluster.context
                ),
            "the hooks, processes or cluster in xianyun.yaml have changed; read them, then restart `xianyun run`"
        );
        let env = Environment {
            safeguard: self.safeguard.again(),
            ..Environment::of(self.session, &project).await?
        };
        let hook_failure = hooks::run_for_deploy(&env, HookKey::PreDeploy).await?;
        if !now.hooks.pre_deploy.is_empty() {
            let after = self.watcher.state().await;
            *hook_runs += 1;
            if after.sources != seen.sources {
                if *hook_runs < MOST_HOOK_RUNS {
                    return Ok(());
                }
                self.session.progress(
                    "watched files changed during each run of the hooks, so they are not run again; \
                     keep what they write out of --watch",
                );
            }
            (*seen, *hook_runs) = (after, 0);
        }
        let plan = Plan { risks: self.approved.clone(), ..Plan::survey(&env, &[], false).await? };
        if let Some(failure) = hook_failure {
            return self.session.report(&deploy::not_begun(&plan.deployers, failure));
        }
        tokio::select! {
            result = self.deploy_and_verify(&env, &plan) => result,
            () = self.watcher.changed_from(*seen) => Ok(()),
        }
    }

    async fn deploy_and_verify(&self, env: &Environment, plan: &Plan) -> Result<()> {
        let deployed = deploy::deploy(env, plan, None, false).await?;
        self.session.report(&deployed)?;
        if !deployed.failures.is_empty() {
            return Ok(());
        }
        let checks = Checks::survey(env, &[]).await?;
        self.session.report(&deploy::verify(env, &checks, self.approved, true, None).await?)
    }
}

/// The signals that ask a program to stop.
struct StopSignals([Signal; 3]);

impl StopSignals {
    fn listen() -> Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    }
}
