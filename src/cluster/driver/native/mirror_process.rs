//! The process beside a node that pulls images for it. What it serves is `images::mirror`'s affair.

use std::fs::File;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::net::UnixListener;

use super::launch::{self, LaunchConfig, RunFile};
use super::processes::{is_supervised, stop_mirror};
use crate::sys::{files, paths, spawn};

/// Whether the node in `dir` may pull.
pub fn is_wanted(dir: &Path) -> bool {
    LaunchConfig::load(dir).is_ok_and(|config| config.network)
}

/// Whether it should be running, and is not.
pub fn is_lost(dir: &Path) -> bool {
    is_wanted(dir) && !files::is_locked(&RunFile::MirrorLock.path(dir))
}

/// Whether there still is a node to serve.
pub fn has_node(dir: &Path) -> bool {
    is_supervised(dir)
}

/// Starts it, or restarts one that was started with other settings.
pub async fn ensure_running(dir: &Path, settings: &str) -> Result<()> {
    let settings_path = RunFile::folder(dir).join("mirror.settings");
    if files::is_locked(&RunFile::MirrorLock.path(dir))
        && std::fs::read_to_string(&settings_path).is_ok_and(|it| it == settings)
    {
        return Ok(());
    }
    stop_mirror(dir).await?;
    let mut command = spawn::myself()?;
    command.arg("image-mirror").arg(dir).current_dir(RunFile::folder(dir)).kill_on_drop(false);
    command
        .env("XIANYUN_CACHE", paths::cache()?)
        .stdout(Stdio::null())
        .stderr(launch::open_log(&RunFile::MirrorLog.path(dir))?);
    let mut mirror = command.spawn().context("cannot start the image mirror")?;
    let deadline = Instant::now() + Duration::from_secs(60);
    while !RunFile::MirrorPid.path(dir).exists() {
        let said = || files::tail(&RunFile::MirrorLog.path(dir), 5);
        ensure!(
            mirror.try_wait()?.is_none() && Instant::now() < deadline,
            "the image mirror did not start: {}",
            said()
        );
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    files::write_private(&settings_path, settings)
}

/// In that process: the lock that shows it to be alive, and the socket that the node's relay dials.
pub async fn listen(dir: &Path) -> Result<(File, UnixListener)> {
    rustix::process::setsid().context("cannot leave the caller's session")?;
    let lock = files::lock(&RunFile::MirrorLock.path(dir)).await?;
    files::remove(&RunFile::MirrorSocket.path(dir))?;
    let listener = UnixListener::bind(RunFile::MirrorSocket.short_path(&File::open(RunFile::folder(dir))?))?;
    RunFile::MirrorPid.write(dir, std::process::id())?;
    Ok((lock, listener))
}
