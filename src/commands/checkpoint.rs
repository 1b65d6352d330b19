//! `checkpoint save`, `list`, `restore` and `delete`.

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use k8s_openapi::jiff::Timestamp;
use xianyun_cli_def::checkpoints::{Checkpoint, CheckpointList, DeleteReport, RestoreArgs, RestoreReport};
use xianyun_cli_def::consequence;
use xianyun_cli_def::reports::State;
use xianyun_cli_def::workloads::Failure;

use super::failures::{coloured, with_findings};
use crate::checkpoints::{self, Record, Request};
use crate::cluster::machine::layer_store::LayerStore;
use crate::cluster::{Cluster, Operation};
use crate::deploy::ledger::Entry;
use crate::deploy::risks::{self, Danger, Risks};
use crate::deploy::safeguard::{self, Safeguard};
use crate::deploy::{Environment, ROLLOUT_TIMEOUT, plan, time_limit};
use crate::images::mirror;
use crate::project::Project;
use crate::session::output::{self, Report, table};
use crate::session::{Impact, Session};
use crate::sys::files;
use crate::verdict::wait::{self, Batch, Goal};

const COMMIT_SHOWN: usize = 12;

fn describe(record: Record) -> Checkpoint {
    let Record { id, name, created, before, commit, bytes, .. } = record;
    Checkpoint { id, name, created: format!("{created:.0}"), before, commit, bytes }
}

pub async fn save(session: &Session, name: String) -> Result<Checkpoint> {
    checkpoints::check_name(&name)?;
    let project = session.project()?;
    let cluster = Cluster::of(&project)?;
    cluster.checkpoints()?;
    // It waits out a deploy, so as not to hold half of one.
    let _lock = cluster.hold(session).await?;
    if cluster.recorded_state()? != State::Stopped {
        cluster.kubeconfig()?;
    }
    cluster.finish_restore().await?;
    let request = Request { name: Some(name), commit: safeguard::commit(&project), ..Request::default() };
    cluster.save_checkpoint(request).await.map(describe)
}

pub fn list(session: &Session) -> Result<CheckpointList> {
    let store = Cluster::ignoring_conflicts(&session.project()?)?.checkpoints()?;
    Ok(CheckpointList {
        checkpoints: store.list()?.into_iter().map(describe).collect(),
        bytes: store.bytes()?,
    })
}

/// The checkpoint that a call names.
pub struct Target {
    project: Project,
    cluster: Cluster,
    checkpoint: Record,
    safeguard: Safeguard,
}

impl Target {
    pub fn find(session: &Session, wanted: &str) -> Result<Self> {
        let project = session.project()?;
        let cluster = Cluster::of(&project)?;
        let checkpoint = cluster.checkpoints()?.get(wanted)?;
        Ok(Self { safeguard: Safeguard::new(session, &project, &cluster), project, cluster, checkpoint })
    }

    pub fn impact(&self) -> Result<Impact> {
        let Record { id, created, .. } = &self.checkpoint;
        let impact = self.cluster.describe(Impact::new(&self.project))?.pin(id);
        Ok(impact.detail("Checkpoint", format!("{}, saved at {created:.0}", self.checkpoint.label())))
    }

    /// An approval that has ended comes back only with a new yes.
    fn risks_of_restore(&self) -> Result<Risks> {
        let approved = self.cluster.host_paths()?.unwrap_or_default().real_paths();
        let ended = self.checkpoint.host_paths.difference(&approved);
        Ok(ended.map(|path| (Danger::MountsHostPath, path.display().to_string())).collect())
    }

    pub fn impact_of_restore(&self) -> Result<Impact> {
        Ok(self.safeguard.ask_if_unsaved(risks::describe(self.impact()?, &self.risks_of_restore()?)))
    }
}

pub async fn delete(session: &Session, wanted: &str, yes: bool) -> Result<DeleteReport> {
    let target = Target::find(session, wanted)?;
    session.confirm(consequence::CHECKPOINT_DELETE, &target.impact()?, yes)?;
    // A restore of it may be under way.
    let _lock = target.cluster.hold(session).await?;
    let (store, id) = (target.cluster.checkpoints()?, target.checkpoint.id.clone());
    files::blocking(move || store.delete(&id)).await?;
    LayerStore::of(target.cluster.dir()).collect_garbage().await;
    Ok(DeleteReport { deleted: target.checkpoint.id })
}

pub async fn restore(session: &Session, args: &RestoreArgs) -> Result<RestoreReport> {
    let target = Target::find(session, &args.checkpoint)?;
    let approved = target.risks_of_restore()?;
    target.safeguard.confirm(risks::consequences(&approved), &target.impact_of_restore()?, args.yes.yes)?;
    let operation = target.cluster.lock(session, "checkpoint restore").await?;
    let result = async {
        put_back(&target, &approved, &operation).await?;
        let Target { project, cluster, checkpoint, safeguard } = target;
        let env = Environment { safeguard, ..Environment::on(session, &project, cluster).await? };
        let failures = await_workloads(&env, &operation).await?;
        Ok(RestoreReport { restored: checkpoint.id, checkpoint: env.safeguard.id(), failures })
    };
    match result.await {
        Ok(report) if !report.failures.is_empty() => {
            operation.fail(output::headline(&report.failures[0]));
            Ok(report)
        }
        other => operation.finish(other),
    }
}

async fn put_back(target: &Target, approved: &Risks, operation: &Operation) -> Result<()> {
    let Target { cluster, checkpoint, safeguard, .. } = target;
    ensure!(
        cluster.conflict()?.is_none() && target.risks_of_restore()?.is_subset(approved),
        "the cluster changed while this waited, so nothing ran"
    );
    operation.step(format_args!("unpacking the checkpoint {}", checkpoint.label()));
    cluster.prepare_restore(checkpoint).await?;
    if let Err(error) = safeguard.save_before("checkpoint restore", Some(&checkpoint.id)).await {
        cluster.finish_restore().await?;
        return Err(error);
    }
    operation.step("stopping the cluster");
    cluster.commit_restore(checkpoint).await?;
    let start = Timestamp::now();
    cluster.start(operation).await?;
    mirror::ensure_running(cluster).await?;
    cluster.await_fresh_pod_statuses(start).await
}

/// In the order of a deploy, so that a pod which crashed for want of another gets a fresh start.
pub async fn await_workloads(env: &Environment, operation: &Operation) -> Result<Vec<Failure>> {
    let config = &env.project.config;
    if env.cluster.why_no_pods()?.is_some() {
        return Ok(Vec::new());
    }
    for name in plan::in_needs_order(config, &[]) {
        let Some(entry) = Entry::load(&env.cluster, &name)? else { continue };
        operation.step(format_args!("waiting for {name}"));
        let limit = time_limit(None, config.deployers[&name].timeout, ROLLOUT_TIMEOUT);
        let outcome = wait::for_deployer(env, &name, &entry, limit, Goal::Ready, &Batch::default()).await?;
        let failures = outcome.failures();
        if !failures.is_empty() {
            return Ok(failures);
        }
    }
    Ok(Vec::new())
}

fn rows<'a>(checkpoints: impl IntoIterator<Item = &'a Checkpoint>) -> String {
    let row = |each: &Checkpoint| {
        let commit = each.commit.as_ref().map(|commit| commit.chars().take(COMMIT_SHOWN).collect());
        let [name, before, commit] =
            [each.name.clone(), each.before.clone(), commit].map(Option::unwrap_or_default);
        [each.id.clone(), name, each.created.clone(), before, commit, HumanBytes(each.bytes).to_string()]
    };
    let heading = ["ID", "NAME", "CREATED", "BEFORE", "COMMIT", "ADDED"].map(str::to_owned);
    table([heading].into_iter().chain(checkpoints.into_iter().map(row)))
}

impl Report for Checkpoint {
    fn render(&self) -> String {
        rows([self])
    }
}

impl Report for CheckpointList {
    fn render(&self) -> String {
        match self.checkpoints.is_empty() {
            true => "There are no checkpoints.".to_owned(),
            false => format!("{}\nThey take {} in all.", rows(&self.checkpoints), HumanBytes(self.bytes)),
        }
    }
}

impl Report for DeleteReport {
    fn render(&self) -> String {
        format!("The checkpoint {} is deleted.", self.deleted)
    }
}

impl Report for RestoreReport {
    fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }

    fn render(&self) -> String {
        let mut text = format!("The cluster is back at the checkpoint {}.\n", self.restored);
        text.extend(
            self.checkpoint.as_ref().map(|id| format!("`xianyun checkpoint restore {id}` undoes this.\n")),
        );
        with_findings(text, &self.failures, &[])
    }

    fn is_timed(&self) -> bool {
        true
    }

    fn colour(&self, text: &str) -> String {
        coloured(text)
    }
}
