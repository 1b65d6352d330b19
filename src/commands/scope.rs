//! What `get`, `events` and `logs` share: where they look, and how much they return.

use anyhow::{Result, anyhow};
use xianyun_cli_def::config::check_label;
use xianyun_cli_def::workloads::Scope;

use crate::deploy::Environment;

/// About the most that one read returns.
pub const RESULT_BYTES: usize = 48 * 1024;

/// The namespace that was asked for, or else the project's.
pub fn namespaces(env: &Environment, given: Option<&str>) -> Result<Vec<String>> {
    let Some(given) = given else { return Ok(env.namespaces()?.into_iter().collect()) };
    check_label(given).map_err(|fault| anyhow!("namespace: {fault}"))?;
    Ok(vec![given.to_owned()])
}

/// As [`namespaces`], where the empty name stands for all of them.
pub fn covered(env: &Environment, scope: &Scope) -> Result<Vec<String>> {
    if scope.all_namespaces { Ok(vec![String::new()]) } else { namespaces(env, scope.namespace.as_deref()) }
}
