//! The checkpoint that comes before a call's first change, and the question if there can be none.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::sync::OnceCell;

use crate::checkpoints::Request;
use crate::cluster::Cluster;
use crate::project::Project;
use crate::session::output::clip;
use crate::session::{Impact, Session};

const UNSAVED: &str = "No checkpoint can be saved first, so what this changes cannot be undone.";
const FULL: &str = "The store of checkpoints is full, so the oldest automatic ones are deleted. If that does \
                    not make room, what this changes cannot be undone.";
/// A save that takes longer is mentioned.
const NOTICEABLE: Duration = Duration::from_secs(2);

/// One call's checkpoint.
pub struct Safeguard {
    session: Session,
    project: Project,
    cluster: Cluster,
    /// Looked up once, so that what is allowed is what was asked.
    obstacle: OnceLock<Option<Obstacle>>,
    is_waived: AtomicBool,
    /// Its id, which is `None` if the call goes on without one, or why the call cannot.
    saved: OnceCell<Result<Option<String>, String>>,
}

#[derive(Clone)]
struct Obstacle {
    consequence: &'static str,
    cause: String,
}

impl Safeguard {
    pub fn new(session: &Session, project: &Project, cluster: &Cluster) -> Self {
        Self {
            session: session.clone(),
            project: project.clone(),
            cluster: cluster.clone(),
            obstacle: OnceLock::new(),
            is_waived: AtomicBool::new(false),
            saved: OnceCell::new(),
        }
    }

    /// For a later change of the same command, for which the person's answer still holds.
    pub fn again(&self) -> Self {
        let (obstacle, is_waived) = (self.obstacle.clone(), self.is_waived.load(Ordering::Relaxed).into());
        Self { obstacle, is_waived, ..Self::new(&self.session, &self.project, &self.cluster) }
    }

    fn is_wanted(&self) -> bool {
        self.cluster.capabilities().is_ok_and(|it| it.saves_checkpoints) && !self.cluster.is_throwaway()
    }

    fn obstacle(&self) -> Option<&Obstacle> {
        let look = || {
            let store = self.cluster.checkpoints()?;
            anyhow::Ok(match store.is_full()? {
                true => Some(Obstacle { consequence: FULL, cause: store.describe_limit() }),
                false => store.trouble().map(|cause| Obstacle { consequence: UNSAVED, cause }),
            })
        };
        let unreadable = |error| Some(Obstacle { consequence: UNSAVED, cause: format!("{error:#}") });
        self.obstacle.get_or_init(|| self.is_wanted().then(look)?.unwrap_or_else(unreadable)).as_ref()
    }

    /// Makes a call that changes something ask, if it may get no checkpoint.
    pub fn ask_if_unsaved(&self, impact: Impact) -> Impact {
        match self.obstacle() {
            Some(Obstacle { consequence, cause }) => impact.ask(*consequence).detail("Checkpoints", cause),
            None => impact,
        }
    }

    /// The gate of such a call, which at a terminal asks about these consequences and its own.
    pub fn confirm(&self, mut consequences: Vec<&str>, impact: &Impact, yes: bool) -> Result<()> {
        // Only what the impact has mentioned.
        let obstacle = self.obstacle.get().and_then(Option::as_ref);
        consequences.extend(obstacle.map(|obstacle| obstacle.consequence));
        self.session.confirm(&consequences.join(" "), impact, yes || consequences.is_empty())?;
        self.is_waived.store(obstacle.is_some(), Ordering::Relaxed);
        Ok(())
    }

    /// Saves the call's checkpoint, unless it has one. After an error the call must change nothing.
    pub async fn save(&self, command: &str) -> Result<()> {
        self.save_before(command, None).await
    }

    /// As [`Self::save`], for a call that may be about to restore the checkpoint `replacement`.
    pub async fn save_before(&self, command: &str, replacement: Option<&str>) -> Result<()> {
        let saved = self.saved.get_or_init(|| self.attempt(command, replacement));
        saved.await.as_ref().map(drop).map_err(|why| {
            anyhow!(
                "no checkpoint could be saved, so nothing was changed: {why}. Run the command again, and it \
                 asks a person whether to go on without one"
            )
        })
    }

    async fn attempt(&self, command: &str, replacement: Option<&str>) -> Result<Option<String>, String> {
        if !self.is_wanted() {
            return Ok(None);
        }
        let is_waived = self.is_waived.load(Ordering::Relaxed);
        let request = Request {
            before: Some(command.to_owned()),
            commit: commit(&self.project),
            may_drop: is_waived && self.obstacle().is_some_and(|it| it.consequence == FULL),
            replacement: replacement.map(str::to_owned),
            ..Request::default()
        };
        let mention = async {
            tokio::time::sleep(NOTICEABLE).await;
            self.session.progress("saving a checkpoint");
            std::future::pending().await
        };
        let why = tokio::select! {
            saved = self.cluster.save_checkpoint(request) => match saved {
                Ok(record) => return Ok(Some(record.id)),
                Err(error) => clip(&format!("{error:#}"), 500),
            },
            never = mention => never,
        };
        if let Ok(store) = self.cluster.checkpoints()
            && !store.is_full().unwrap_or(false)
        {
            store.note_failure(&why);
        }
        if is_waived {
            self.session.progress(format_args!("warning: no checkpoint was saved: {why}"));
            return Ok(None);
        }
        Err(why)
    }

    /// Gives the time of slow work, such as a build, to the save that is likely to follow it.
    /// `is_needed` says from the work's result whether a save that has begun should be finished.
    pub async fn save_during<T>(
        &self,
        command: &str,
        work: impl Future<Output = Result<T>>,
        is_needed: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        /// Work that ends sooner has found nothing to do.
        const HEAD_START: Duration = Duration::from_millis(300);
        /// An older save lacks too much of what pods have written since. It still makes the next one quick.
        const FRESH_FOR: Duration = Duration::from_secs(5);
        if self.saved.initialized() {
            return work.await;
        }
        let save = async {
            tokio::time::sleep(HEAD_START).await;
            (self.attempt(command, None).await, Instant::now())
        };
        tokio::pin!(work, save);
        let (result, (saved, saved_at)) = tokio::select! {
            result = &mut work => match result.as_ref().is_ok_and(is_needed) {
                true => (result, save.await),
                false => return result,
            },
            saved = &mut save => (work.await, saved),
        };
        if saved_at.elapsed() < FRESH_FOR {
            // Whoever needs the checkpoint gets any error.
            let _ = self.saved.set(saved);
        }
        result
    }

    /// The id of the call's checkpoint, once it has one.
    pub fn id(&self) -> Option<String> {
        self.saved.get()?.clone().ok()?
    }
}

/// The commit that the project's folder is at.
pub fn commit(project: &Project) -> Option<String> {
    project.checkout()?.commit()
}
