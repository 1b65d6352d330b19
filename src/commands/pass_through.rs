//! `kubectl`, `k9s`, `stern` and `tool`: xianyun becomes the other program.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Context, Result};
use xianyun_cli_def::PassThrough;

use crate::cluster::Cluster;
use crate::programs;
use crate::session::Session;
use crate::sys::spawn;

/// If these arguments run another program, gives them with `--` before that program's own, so
/// that `stern --output raw` and `kubectl --help` are not taken for xianyun's flags.
pub fn protect(arguments: impl Iterator<Item = OsString>) -> Option<Vec<OsString>> {
    let mut arguments: Vec<OsString> = arguments.collect();
    let mut index = 1;
    loop {
        match arguments.get(index)?.to_str()? {
            "--config" | "--output" | "-o" => index += 2,
            flag if flag.starts_with('-') => index += 1,
            "kubectl" | "k9s" | "stern" => break,
            "tool" if !arguments.get(index + 1)?.as_encoded_bytes().starts_with(b"-") => break,
            _ => return None,
        }
    }
    arguments.insert(index + 1, "--".into());
    Some(arguments)
}

/// Returns only if the program cannot be started.
pub async fn exec(session: &Session, name: &str, rest: PassThrough) -> Result<()> {
    let cluster = Cluster::of(&session.project()?)?;
    cluster.kubeconfig()?;
    let program = match programs::CLIENTS.into_iter().find(|pinned| pinned.name == name) {
        Some(pinned) => pinned.path(session).await?,
        None => spawn::find(name)?,
    };
    spawn::release_children();
    let error = cluster.command(&program).into_std().args(rest.args).stdin(Stdio::inherit()).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}
