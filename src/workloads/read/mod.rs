//! `get`, `events` and `logs`: bounded reads that say how to get the rest.

pub mod events;
pub mod get;
pub mod logs;

use anyhow::{Result, anyhow};
use xianyun_cli_def::config::check_label;
use xianyun_cli_def::workloads::Scope;

use super::Site;

/// About the most that one read returns.
const RESULT_BYTES: usize = 48 * 1024;

/// The namespace that was asked for, or else the project's.
fn namespaces(site: &Site, given: Option<&str>) -> Result<Vec<String>> {
    let Some(given) = given else { return Ok(site.namespaces()?.into_iter().collect()) };
    check_label(given).map_err(|fault| anyhow!("namespace: {fault}"))?;
    Ok(vec![given.to_owned()])
}

/// As [`namespaces`], where the empty name stands for all of them.
fn scope(site: &Site, scope: &Scope) -> Result<Vec<String>> {
    if scope.all_namespaces { Ok(vec![String::new()]) } else { namespaces(site, scope.namespace.as_deref()) }
}
