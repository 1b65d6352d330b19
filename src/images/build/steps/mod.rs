//! Carrying out a plan with buildah, one layer at a time.
//!
//! xianyun decides which layers it has already: a layer's key is a digest of the snapshot below it, its
//! normal form and the files that it reads. A step that is in the cache costs no program and no copy.

mod copy;
mod run;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};

use super::buildah::{Buildah, Failed};
use super::cache::{Claim, Image};
use super::context::Context;
use super::context::listing::{Listing, Listings, Selection};
use super::context::view::File;
use super::dockerfile::step::{Action, Step, Supplier};
use super::dockerfile::{BuildError, Plan, Stage};
use super::job_files;
use super::layer::{Layer, SCRATCH};
use super::secrets::Secrets;
use super::transcript::is_blameless;
use crate::cluster::machine::subordinate_files::remove_tree;
use crate::k8s::json::Fields;
use crate::k8s::redact::Redactor;
use crate::session::output::clip;
use crate::sys::files;

/// One run of one build.
pub struct Steps<'a> {
    pub buildah: &'a Buildah,
    pub context: &'a Arc<Context>,
    pub listings: &'a Arc<Listings>,
    pub secrets: &'a Secrets,
    pub redactor: Arc<Redactor>,
    /// By their names in the plan.
    pub bases: BTreeMap<String, Image>,
    /// Where this build's bind mounts are kept from one run to the next.
    pub views: PathBuf,
    pub claim: Claim,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct Outcome {
    /// What the steps have read from the context.
    pub reads: BTreeSet<Selection>,
    /// Whether a file was saved between being listed and being copied.
    pub has_raced: bool,
    /// The cache of each cache mount in the steps that are still to come.
    caches_ahead: Vec<String>,
    /// The snapshots of the stages that are done.
    stages: BTreeMap<usize, String>,
}

/// The builder's own trouble, which no step is to blame for.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Trouble(anyhow::Error);

impl Steps<'_> {
    /// Gives the image's id.
    pub async fn build(&mut self, plan: &Plan) -> Result<String> {
        for step in plan.stages.values().flat_map(|stage| &stage.steps) {
            if let Action::Unsupported(what) = &step.action {
                bail!(BuildError::at(step.line, format!("{what} is not supported by xianyun's builder")));
            } else if let Action::Run(run) = &step.action {
                self.outcome
                    .caches_ahead
                    .extend(run.mounts.iter().filter_map(|it| Some(it.cache()?.to_owned())));
            }
        }
        for base in self.bases.values() {
            self.claim.add(&base.snapshot)?;
        }
        for (index, stage) in &plan.stages {
            let snapshot = self.stage(stage).await?;
            self.outcome.stages.insert(*index, snapshot);
        }
        let (index, target) = plan.stages.last_key_value().context("it has no stage")?;
        let id = self.buildah.cache.add_image(&self.outcome.stages[index], &target.settings)?;
        self.claim.finish(&id)?;
        Ok(id)
    }

    async fn stage(&mut self, stage: &Stage) -> Result<String> {
        // The layer that comes next. A WORKDIR shares it with the step after it.
        let mut next = Layer::on(&self.snapshot_of(&stage.base));
        if let Supplier::Image(name) = &stage.base
            && !self.bases[name].settings()["OnBuild"].list().is_empty()
        {
            // The plan has those steps, and buildah would run them again.
            let lines = vec![format!("COPY --from={} / /", next.from)];
            next = Layer::on(&self.cached(&Layer { lines, ..Layer::on(SCRATCH) }, &[]).await?);
        }
        let mut workdir = None;
        for step in &stage.steps {
            let result = match &step.action {
                Action::Folder { path, user } => {
                    workdir = Some(step);
                    next.enter(path, user);
                    continue;
                }
                Action::Copy(transfer) => self.copy(next, transfer).await,
                Action::Run(run) => self.run(next, run).await,
                Action::Unsupported(_) => continue,
            };
            next = result.map_err(|error| blame(error, step, workdir.take()))?;
            workdir = workdir.filter(|_| !next.lines.is_empty());
        }
        if next.lines.is_empty() && next.from != SCRATCH {
            return Ok(next.from);
        }
        self.cached(&next, &[]).await.map_err(|error| match workdir {
            Some(step) => blame(error, step, None),
            None => error,
        })
    }

    fn snapshot_of(&self, supplier: &Supplier) -> String {
        match supplier {
            Supplier::Stage(index) => self.outcome.stages[index].clone(),
            Supplier::Image(name) => self.bases[name].snapshot.clone(),
            Supplier::Context | Supplier::Scratch => SCRATCH.to_owned(),
        }
    }

    /// Lists and digests what a step reads from the context.
    async fn read(&mut self, selection: Selection) -> Result<Arc<Listing>> {
        self.outcome.reads.insert(selection.clone());
        let (context, listings) = (self.context.clone(), self.listings.clone());
        files::blocking(move || {
            let listing = listings.get(&context, &selection)?;
            listing.content()?;
            Ok(listing)
        })
        .await
    }

    fn recall(&mut self, key: &str) -> Result<Option<String>> {
        let snapshot = self.buildah.cache.recall(key);
        snapshot.iter().try_for_each(|snapshot| self.claim.add(snapshot))?;
        Ok(snapshot)
    }

    /// Once a file has raced, no key can be trusted to say what a layer holds.
    fn remember(&mut self, key: &str, snapshot: &str) -> Result<()> {
        self.claim.add(snapshot)?;
        if self.outcome.has_raced { Ok(()) } else { self.buildah.cache.remember(key, snapshot) }
    }

    /// The snapshot of a layer that copies these files, from the cache if it is there.
    async fn cached(&mut self, layer: &Layer, files: &[&File]) -> Result<String> {
        let key = layer.key();
        let _lock = self.buildah.cache.lock_step(&key).await?;
        if let Some(snapshot) = self.recall(&key)? {
            return Ok(snapshot);
        }
        let snapshot = self.make(layer, files).await?;
        self.remember(&key, &snapshot)?;
        Ok(snapshot)
    }

    async fn make(&mut self, layer: &Layer, files: &[&File]) -> Result<String> {
        layer.check()?;
        let job = self.buildah.job().map_err(Trouble)?;
        job_files::list(job.path(), files).map_err(Trouble)?;
        let result = self.buildah.commit(&job, layer, &self.redactor).await;
        self.outcome.has_raced |= job_files::has_raced(job.path());
        remove_tree(&job.keep()).await.map_err(Trouble)?;
        result.map_err(|error| if error.is::<Failed>() { error } else { Trouble(error).into() })
    }
}

/// Puts a step's failure at its line. `workdir` is an earlier step that shares its layer.
fn blame(error: anyhow::Error, step: &Step, workdir: Option<&Step>) -> anyhow::Error {
    if is_blameless(&error) || error.is::<Trouble>() {
        return error;
    }
    let failed = error.downcast_ref::<Failed>();
    let step = workdir.filter(|_| failed.is_some_and(|it| it.keyword == "WORKDIR")).unwrap_or(step);
    let message = format!("`{}` failed: {error:#}", clip(&step.text, 200));
    BuildError {
        line: Some(step.line),
        message,
        output: failed.map(|it| it.output.clone()).unwrap_or_default(),
    }
    .into()
}
