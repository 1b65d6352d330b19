//! The values that no result may hold, besides those of Secrets: private variables, and what steps
//! have captured. A pod may log the latter, so they are kept for the calls that read its log.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;
use xianyun_cli_def::workloads::Failure;

use crate::cluster::Cluster;
use crate::k8s::api::Api;
use crate::k8s::redact::{SHORTEST_VALUE, Secrets};
use crate::project::Project;
use crate::sys::files;

const CAPTURES_KEPT: usize = 200;
/// As much of a value as the redactor knows it by.
const CAPTURE_BYTES_KEPT: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
struct Captured {
    /// Oldest first.
    values: Vec<String>,
}

fn path(cluster: &Cluster) -> PathBuf {
    cluster.dir().join("captured.json")
}

fn variables(project: &Project) -> Secrets {
    let mut secrets = Secrets::default();
    for (name, value) in &project.variables.private {
        secrets.add_secret(&json!({"stringData": {name: value}}));
        secrets.add_escaped(value);
    }
    secrets
}

/// Makes every redactor of this connection know them.
pub fn load(project: &Project, cluster: &Cluster, api: &Api) -> Result<()> {
    let mut secrets = variables(project);
    let Captured { values } = files::load_unless_damaged(&path(cluster))?.unwrap_or_default();
    values.iter().for_each(|value| add(&mut secrets, value));
    api.hidden().extend(&secrets);
    Ok(())
}

/// Hides these values from now on.
pub fn capture(cluster: &Cluster, api: &Api, mut new: Vec<String>) -> Result<()> {
    new.retain(|value| value.len() >= SHORTEST_VALUE);
    if new.is_empty() {
        return Ok(());
    }
    let Captured { mut values } = files::load_unless_damaged(&path(cluster))?.unwrap_or_default();
    for mut value in new {
        add(&mut api.hidden(), &value);
        value.truncate(value.floor_char_boundary(CAPTURE_BYTES_KEPT));
        values.retain(|known| *known != value);
        values.push(value);
    }
    values.drain(..values.len().saturating_sub(CAPTURES_KEPT));
    files::store_unsynced(&path(cluster), &Captured { values })
}

fn add(secrets: &mut Secrets, value: &str) {
    secrets.add_value(value.as_bytes());
    secrets.add_escaped(value);
}

/// Clears the private variables from what a build or a hook has printed.
pub fn clear(project: &Project, failures: &mut [Failure]) {
    let redactor = variables(project).redactor().expect("an env_file is far below the limit");
    for Failure { message, hint, logs, .. } in failures {
        [message].into_iter().chain(hint).chain(logs).for_each(|text| *text = redactor.text(text));
    }
}
