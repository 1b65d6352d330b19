//! Saving and restoring a native cluster. [`crate::checkpoints`] is the store.

mod etcd_log;
mod images;
mod layout;
pub mod worker;

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::task::JoinSet;
use xianyun_cli_def::reports::State;

use self::worker::{Job, Message};
use super::driver::native::{self, processes};
use super::handle::Cluster;
use super::host_paths::Approvals;
use super::operation::Operation;
use super::record::Phase;
use crate::checkpoints::{self, Image, Record, Request, Store, Writers};
use crate::k8s::api::Api;
use crate::k8s::pod;
use crate::sys::pause::Pause;
use crate::sys::{files, spawn};

/// A cluster that does not name its images by then is saved with those that it named last.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// One that is about to be stopped may well be stuck.
const LAST_ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const STATUS_TIMEOUT: Duration = Duration::from_secs(120);
const NAMED_IMAGES: &str = "named-images.json";

#[derive(Serialize, Deserialize)]
struct NamedImages {
    images: Vec<Image>,
}

impl Cluster {
    /// Fails if this kind of cluster has none.
    pub fn checkpoints(&self) -> Result<Store> {
        ensure!(
            self.capabilities()?.saves_checkpoints,
            "only the `native` driver has checkpoints, and this cluster's is `{}`",
            self.driver()?
        );
        Store::of(self.dir())
    }

    /// Gives the checkpoint that holds the present state. The cluster need not run.
    pub async fn save_checkpoint(&self, request: Request) -> Result<Record> {
        let request = Request { host_paths: Approvals::load(self.dir())?.real_paths(), ..request };
        // A task of its own, so that nothing else that the caller does can draw out the pause.
        let (cluster, mut task) = (self.clone(), JoinSet::new());
        task.spawn(async move { cluster.work(Job::Save(request)).await });
        task.join_all().await.remove(0)?.context("no checkpoint was saved")
    }

    /// Unpacks and checks a checkpoint, and leaves the cluster as it is. Call it with the lock held.
    pub async fn prepare_restore(&self, checkpoint: &Record) -> Result<()> {
        let present = tokio::time::timeout(ANSWER_TIMEOUT, native::list_images(self.dir())).await;
        let present = present.ok().and_then(Result::ok).unwrap_or_default();
        let job = Job::Prepare { from: self.dir().to_owned(), id: checkpoint.id.clone(), present };
        self.work(job).await.map(drop)
    }

    /// Stops the cluster, and puts what was prepared in the place of its state.
    pub async fn commit_restore(&self, checkpoint: &Record) -> Result<()> {
        self.stop().await?;
        self.work(Job::Commit { id: Some(checkpoint.id.clone()) }).await.map(drop)
    }

    /// Completes a restore that was cut off after it was decided, or else deletes what it left. Call it
    /// with the lock held.
    pub async fn finish_restore(&self) -> Result<()> {
        match checkpoints::is_unfinished(self.dir()) {
            true => self.work(Job::Finish).await.map(drop),
            false => Ok(()),
        }
    }

    /// Gives a cluster that has never been started the state of another's checkpoint, without its keys.
    pub async fn fill_from(&self, other: &Self, checkpoint: &Record, operation: &Operation) -> Result<()> {
        self.checkpoints()?;
        let mut record = self.site.record()?.unwrap_or_else(|| self.site.new_record());
        ensure!(
            !record.was_ready && !processes::has_processes(self.dir()),
            "the cluster {} exists already, and only a new one can start from a checkpoint",
            self.name()
        );
        self.reserve().await?;
        operation.step(format_args!("copying the checkpoint {}", checkpoint.label()));
        self.site.enter(&mut record, Phase::Starting)?;
        let id = checkpoint.id.clone();
        self.work(Job::Prepare { from: other.dir().to_owned(), id, present: Vec::new() }).await?;
        self.work(Job::Commit { id: None }).await.map(drop)
    }

    /// After a start, the API says what pods did before it, until the kubelet has looked at each.
    pub async fn await_fresh_pod_statuses(&self, start: Timestamp) -> Result<()> {
        if self.why_no_pods()?.is_some() {
            return Ok(());
        }
        let (api, deadline) = (Api::new(self.client().await?), Instant::now() + STATUS_TIMEOUT);
        let is_stale = |pod: &Pod| {
            let mut starts = pod::containers(pod).filter_map(|container| container.running_since());
            starts.any(|since| since.as_second() < start.as_second())
        };
        while api.list_of::<Pod>("", &[]).await?.iter().any(is_stale) {
            ensure!(
                Instant::now() < deadline,
                "the node has not started its pods again; see `xianyun status`"
            );
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    /// Has a worker do a job, and answers its questions.
    async fn work(&self, job: Job) -> Result<Option<Record>> {
        let mut worker = spawn::myself()?;
        worker.arg("checkpoint-worker").arg(self.dir()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut worker = worker.spawn().context("cannot start a process")?;
        let (mut input, output) = worker.stdin.take().zip(worker.stdout.take()).context("no pipe")?;
        let (mut lines, mut answer) = (BufReader::new(output).lines(), serde_json::to_value(job)?);
        let (mut pause, mut paused_at) = (None, Instant::now());
        loop {
            input.write_all(format!("{answer}\n").as_bytes()).await?;
            let Some(line) = lines.next_line().await? else {
                bail!("the process that copies the files ended ({})", worker.wait().await?);
            };
            answer = match serde_json::from_str(&line)? {
                Message::Images => json!(self.named_images().await.or_else(|| self.last_named_images())),
                Message::Writers => {
                    let processes = processes::of(self.dir());
                    let mapped = files::blocking(|| processes.map(|mut all| all.mapped_inodes())).await;
                    json!(Writers { mapped: mapped.unwrap_or_default(), are_all_paused: false })
                }
                Message::Pause => {
                    let processes = processes::of(self.dir());
                    paused_at = Instant::now();
                    pause = files::blocking(|| processes.map(Pause::begin)).await.transpose()?;
                    json!(pause.as_ref().map_or_else(Writers::default, |pause| Writers {
                        mapped: pause.mapped_inodes.clone(),
                        are_all_paused: pause.is_whole,
                    }))
                }
                Message::Resume => {
                    pause.take().map_or(Ok(()), Pause::end)?;
                    tracing::debug!("paused the cluster for {} ms", paused_at.elapsed().as_millis());
                    json!(null)
                }
                Message::Done(record) => return Ok(record.map(|record| *record)),
                Message::Failed(why) => bail!(why),
            };
        }
    }

    /// A cluster that is stuck is the one that most needs a restore, which saves it first.
    async fn named_images(&self) -> Option<Vec<Image>> {
        if self.why_no_pods().ok()?.is_some() || self.recorded_state().ok()? != State::Running {
            return None;
        }
        let named = async { images::named(&Api::new(self.client().await?), self.dir()).await };
        let named = tokio::time::timeout(ANSWER_TIMEOUT, named).await.ok()?;
        let named = named
            .inspect_err(|error| tracing::warn!("the checkpoint may lack new images: {error:#}"))
            .ok()?;
        let _ = files::store_unsynced(&self.dir().join(NAMED_IMAGES), &NamedImages { images: named.clone() });
        Some(named)
    }

    /// Stops the cluster, and first notes which images a checkpoint of it will need.
    pub async fn stop_for_later(&self) -> Result<()> {
        if self.checkpoints().is_ok() {
            let _ = tokio::time::timeout(LAST_ANSWER_TIMEOUT, self.named_images()).await;
        }
        self.stop().await
    }

    fn last_named_images(&self) -> Option<Vec<Image>> {
        Some(files::load::<NamedImages>(&self.dir().join(NAMED_IMAGES)).ok()??.images)
    }
}
