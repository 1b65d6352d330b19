//! `clusters`.

use anyhow::Result;
use indicatif::HumanBytes;
use xianyun_cli_def::reports::{ClusterSummary, ClustersReport};

use crate::cluster::Cluster;
use crate::session::output::{Report, table};
use crate::sys::files;

pub async fn command() -> Result<ClustersReport> {
    let summarize = |cluster: &Cluster| {
        Ok(ClusterSummary {
            name: cluster.name().to_owned(),
            folder: cluster.folder().display().to_string(),
            abandoned: cluster.is_abandoned(),
            state: cluster.recorded_state()?,
            memory: cluster.memory(),
            disk: cluster.disk(),
        })
    };
    let clusters = files::blocking(move || Cluster::all()?.iter().map(summarize).collect::<Result<_>>());
    Ok(ClustersReport { clusters: clusters.await? })
}

impl Report for ClustersReport {
    fn render(&self) -> String {
        if self.clusters.is_empty() {
            return "There are no clusters.".to_owned();
        }
        let row = |each: &ClusterSummary| {
            [
                each.name.clone(),
                each.state.to_string(),
                each.memory.map_or("-".to_owned(), |bytes| HumanBytes(bytes).to_string()),
                HumanBytes(each.disk).to_string(),
                format!("{}{}", each.folder, if each.abandoned { " (gone)" } else { "" }),
            ]
        };
        let heading = ["NAME", "STATE", "MEMORY", "DISK", "FOLDER"].map(str::to_owned);
        let mut text = table([heading].into_iter().chain(self.clusters.iter().map(row)));
        if self.clusters.iter().any(|each| each.abandoned) {
            text += "\n`xianyun destroy --cluster NAME` deletes a cluster whose folder is gone.";
        }
        text
    }
}
