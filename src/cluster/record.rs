//! What is stored about a cluster.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use xianyun_cli_def::config::Driver;

use super::machine::needs;
use super::operation;
use super::secondary::Secondary;
use super::site::{RUN_FOLDER, Site};
use crate::sys::{files, random};

pub const FILE: &str = "cluster.json";

/// The first thing written of a cluster, and the last thing deleted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// Tells this cluster from an earlier or later one of the same name.
    pub id: String,
    pub project: PathBuf,
    pub driver: Driver,
    pub context: Option<String>,
    pub phase: Phase,
    /// Whether it has ever been usable, and so may hold someone's data.
    pub was_ready: bool,
    pub ports: BTreeMap<u16, u16>,
    pub why_no_pods: Option<String>,
}

/// What was last asked of the cluster. It is stored before the work begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Starting,
    Ready,
    Stopped,
    Destroying,
}

/// The folder that made the cluster of this name, if there is one.
pub fn made_by(home: &Path, name: &str) -> Result<Option<PathBuf>> {
    let dir = home.join("clusters").join(name);
    let record: Option<Record> = files::load_unless_damaged(&dir.join(FILE))?;
    let last = || operation::last_project(home, name).filter(|_| dir.exists());
    Ok(record.map(|record| record.project).or_else(last))
}

impl Site {
    /// Fails if the cluster belongs to another folder that still exists.
    pub fn record(&self) -> Result<Option<Record>> {
        let mut record =
            files::load_unless_damaged(&self.dir.join(FILE))?.or_else(|| self.recovered_record());
        // A worktree takes its cluster along when it moves.
        if let (Some(record), Some(own)) = (&mut record, &self.secondary)
            && Secondary::load(&self.home, &self.name)?.is_some_and(|stored| stored.is_for(own))
        {
            record.project.clone_from(&self.project);
        }
        if let Some(Record { project, .. }) = &record {
            ensure!(
                *project == self.project || !project.exists(),
                "the cluster {} belongs to the project in {}; give this one another `name` in \
                 xianyun.yaml, or run `xianyun destroy` there",
                self.name,
                project.display()
            );
        }
        Ok(record)
    }

    /// What the cluster's folder tells in place of a record that is damaged or was deleted.
    fn recovered_record(&self) -> Option<Record> {
        let is_native = self.dir.join(RUN_FOLDER).exists();
        let was_ready = self.kubeconfig_path().exists();
        if !is_native && !was_ready {
            return None;
        }
        let driver = if is_native { Driver::Native } else { self.wanted.driver };
        Some(Record {
            id: "recovered".to_owned(),
            project: operation::last_project(&self.home, &self.name).unwrap_or_else(|| self.project.clone()),
            driver,
            context: self.wanted.context.clone().filter(|_| !is_native),
            phase: if was_ready { Phase::Ready } else { Phase::Starting },
            was_ready,
            why_no_pods: needs::why_no_pods(self.wanted.pods).filter(|_| driver == Driver::Native),
            ..self.new_record()
        })
    }

    pub fn new_record(&self) -> Record {
        Record {
            id: format!("{:016x}", random()),
            project: self.project.clone(),
            driver: self.wanted.driver,
            context: self.wanted.context.clone(),
            phase: Phase::Starting,
            was_ready: false,
            ports: self.wanted.ports.clone(),
            why_no_pods: None,
        }
    }

    pub fn enter(&self, record: &mut Record, phase: Phase) -> Result<()> {
        record.phase = phase;
        record.was_ready |= phase == Phase::Ready;
        files::store(&self.dir.join(FILE), record)
    }

    /// Why only a new cluster will do: the file differs from this one, or it is partly deleted.
    pub fn conflict(&self) -> Result<Option<String>> {
        let Some(record) = self.record()? else { return Ok(None) };
        if record.phase == Phase::Destroying {
            let name = &self.name;
            return Ok(Some(format!(
                "the cluster {name} is partly deleted; `xianyun destroy` finishes that"
            )));
        }
        let difference = if record.project != self.project {
            format!("by the project in {}, which is gone", record.project.display())
        } else if record.driver != self.wanted.driver {
            format!("with the driver {}, and xianyun.yaml now says {}", record.driver, self.wanted.driver)
        } else if record.context != self.wanted.context {
            format!(
                "on the context {}, and xianyun.yaml now names another",
                record.context.unwrap_or_default()
            )
        } else {
            return Ok(None);
        };
        Ok(Some(self.needs_recreation(&difference)))
    }

    pub fn needs_recreation(&self, how_it_was_made: &str) -> String {
        format!(
            "the cluster {} was made {how_it_was_made}; change that back, or start afresh with \
             `xianyun destroy`, which deletes its data",
            self.name
        )
    }
}
