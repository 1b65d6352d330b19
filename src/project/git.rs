//! Running git on a repository that an agent can edit.
//!
//! A repository's config can name programs. [`plumbing`] switches off those that reading refs, objects
//! or the index could start. Filters cannot be switched off, so [`changed_files`] hides that config from git.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::sys::{files, spawn};

/// git waits for ever on a config that is a named pipe.
const TIME_LIMIT: Duration = Duration::from_secs(20);

const SETTINGS: [&str; 2] = ["core.hooksPath=/dev/null", "core.fsmonitor="];

/// The settings that say how files are compared, and name no program.
const COMPARING: &str = r"^core\.(autocrlf|eol|filemode|ignorecase|precomposeunicode|symlinks)$";

/// git in `folder`. Only for commands that neither compare files with the index nor format commits.
pub fn plumbing(folder: &Path) -> Command {
    let mut command = spawn::command("git").into_std();
    // A git hook that calls xianyun hands these down, and they name the hook's repository.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"] {
        command.env_remove(name);
    }
    // A partial clone fetches what it lacks, through a program that its config names.
    command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "none").env("GIT_OPTIONAL_LOCKS", "0");
    command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).current_dir(folder);
    command
}

/// Runs git to its end and gives its output. The error holds its last words.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().context("cannot run git")?;
    let (pid, (sender, ended)) = (Pid::from_child(&child), mpsc::channel());
    std::thread::spawn(move || sender.send(child.wait_with_output()));
    let Ok(output) = ended.recv_timeout(TIME_LIMIT) else {
        let _ = kill_process(pid, Signal::KILL);
        bail!("git did not answer in {} s", TIME_LIMIT.as_secs());
    };
    let output = output?;
    ensure!(output.status.success(), "git failed: {}", files::last_lines(&output.stderr, 3));
    Ok(output.stdout)
}

/// The paths in git's output, each of which ends with `terminator`.
pub fn paths(output: &[u8], terminator: u8) -> Vec<PathBuf> {
    let items = output.split(|&byte| byte == terminator).filter(|item| !item.is_empty());
    items.map(|item| OsStr::from_bytes(item).into()).collect()
}

/// What differs from `commit` at these paths from `folder`, or is untracked. git works through a git folder of
/// xianyun's own, which links to the repository's objects, index and ignore rules alone.
pub fn changed_files(
    [top, git_dir, common_dir]: [&Path; 3],
    commit: &str,
    folder: &Path,
    paths: &[PathBuf],
) -> Result<Vec<PathBuf>> {
    let private = files::scratch()?;
    let own = |name: &str| private.path().join(name);
    fs::create_dir(own("refs"))?;
    fs::create_dir(own("info"))?;
    fs::write(own("HEAD"), commit)?;
    if commit.len() == 64 {
        fs::write(
            own("config"),
            "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n",
        )?;
    }
    for name in ["objects", "info/exclude"] {
        symlink(common_dir.join(name), own(name))?;
    }
    for entry in fs::read_dir(git_dir)? {
        let name = entry?.file_name();
        if name == "index" || name.as_bytes().starts_with(b"sharedindex.") {
            symlink(git_dir.join(&name), private.path().join(name))?;
        }
    }
    let mut status = plumbing(folder);
    // git fails where none of them is set.
    let copied =
        output(plumbing(top).args(["config", "--null", "--get-regexp", COMPARING])).unwrap_or_default();
    for setting in String::from_utf8_lossy(&copied).split_terminator('\0') {
        status.arg("-c").arg(setting.replacen('\n', "=", 1));
    }
    status.env("GIT_DIR", private.path()).env("GIT_WORK_TREE", top);
    // To look inside a submodule, git would run there with that repository's config.
    status.args([
        "--literal-pathspecs",
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=normal",
    ]);
    let entries = output(
        status
            .args(["--ignore-submodules=dirty", "--"])
            .args(paths.iter().map(|path| Path::new(".").join(path))),
    )?;
    // Each begins with two letters and a space.
    Ok(entries
        .split(|&byte| byte == 0)
        .filter_map(|entry| Some(OsStr::from_bytes(entry.get(3..)?).into()))
        .collect())
}
