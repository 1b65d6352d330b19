//! The checkpoint that a new cluster starts from: for `up --from`, a worktree's `seed`, and `verify --from`.

use anyhow::{Context, Result, ensure};

use crate::checkpoints::Record;
use crate::cluster::Cluster;
use crate::project::Mistake;

/// What a worktree's cluster starts from when nothing else is named.
const SEED: &str = "seed";

pub struct Origin {
    pub cluster: Cluster,
    pub checkpoint: Record,
}

impl Origin {
    /// For `up`: one of the main cluster's checkpoints, unless `cluster` has been started before.
    pub fn for_up(cluster: &Cluster, named: Option<&str>) -> Result<Option<Self>> {
        let Some(named) = named else {
            if cluster.was_ready()? || !cluster.capabilities()?.saves_checkpoints {
                return Ok(None);
            }
            return cluster.main()?.map_or(Ok(None), |main| Self::find(main, SEED));
        };
        let main = cluster.main()?.context(
            "`--from` gives a linked worktree a copy of the main checkout's cluster, and there is none to copy here; \
             `xianyun checkpoint restore` puts a cluster's own checkpoint back",
        )?;
        cluster.checkpoints()?;
        ensure!(
            !cluster.was_ready()?,
            "the cluster {} exists already, and only a new one can start from a checkpoint; `xianyun destroy` deletes it",
            cluster.name()
        );
        let name = main.name().to_owned();
        let origin = Self::find(main, named)?;
        origin.with_context(|| format!("the main cluster {name} has no checkpoint {named:?}")).map(Some)
    }

    /// For `verify`: a checkpoint of the project's own cluster, or else of the main one.
    pub fn for_verify(own: &Cluster, named: &str) -> Result<Self> {
        own.checkpoints()?;
        let mut clusters = [own.clone()].into_iter().chain(own.main()?);
        let found = clusters.find_map(|cluster| Self::find(cluster, named).transpose()).transpose()?;
        found.with_context(|| {
            Mistake(format!("there is no checkpoint {named:?}; `xianyun checkpoint list` shows them"))
        })
    }

    fn find(cluster: Cluster, named: &str) -> Result<Option<Self>> {
        if !cluster.capabilities()?.saves_checkpoints {
            return Ok(None);
        }
        Ok(cluster.checkpoints()?.find(named)?.map(|checkpoint| Self { cluster, checkpoint }))
    }
}
