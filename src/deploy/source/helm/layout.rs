//! Where a helm deployer's chart and values are among its files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use xianyun_cli_def::config::RemoteChart;

/// What a helm deployer's files are for.
#[derive(Debug)]
pub struct ChartSource {
    pub(super) place: Place,
    pub(super) values: Vec<PathBuf>,
    /// The flags for `set`.
    pub(super) set: Vec<String>,
    pub(super) release: Option<String>,
    /// The chart and its `file://` dependencies, by folder.
    pub(super) folders: BTreeMap<PathBuf, Folder>,
}

#[derive(Debug)]
pub(super) enum Place {
    Folder(PathBuf),
    Archive(PathBuf),
    Remote(RemoteChart),
}

#[derive(Debug, Default)]
pub(super) struct Folder {
    /// Those that `.helmignore` leaves.
    pub files: Vec<PathBuf>,
    /// The folder of each `file://` dependency, by its address.
    pub links: BTreeMap<String, PathBuf>,
}

impl ChartSource {
    /// What shapes the release beside the files. It is empty for a plain local chart.
    pub fn settings(&self) -> Vec<String> {
        let mut settings = self.set.clone();
        settings.extend(self.release.iter().map(|name| format!("release {name}")));
        if let Place::Remote(RemoteChart { repository, name, version }) = &self.place {
            settings.push(format!("chart {repository} {name} {version}"));
        }
        settings
    }
}
