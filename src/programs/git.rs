//! Cloning and fast-forwarding checkouts.
//!
//! A checkout's `.git` lies in the project, where an agent can edit it, and git's config can name
//! programs in dozens of ways. So git never sees that config or those hooks: it works through a
//! git folder of xianyun's own, which links to the checkout's objects, refs and index alone.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;
use xianyun_cli_def::config::Repository;
use xianyun_cli_def::workloads::CheckoutOutcome::{self, Cloned, Current, LeftAlone, Updated};

use crate::project::Project;
use crate::session::output;
use crate::sys::files::{self, scratch};
use crate::sys::spawn;

/// What the private git folder links to.
const SHARED: [&str; 6] = ["objects", "refs", "logs", "packed-refs", "index", "shallow"];

/// What git leaves while a person is in the middle of something.
const UNFINISHED: [&str; 6] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG", "rebase-merge", "rebase-apply"];

/// These override the user's own config, which could point back into the checkout.
const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "submodule.recurse=false",
    "fetch.recurseSubmodules=false",
    "maintenance.auto=false",
    "gc.auto=0",
];

/// Clones a repository, or fast-forwards its checkout.
pub async fn update(
    project: &Project,
    name: &str,
    repository: &Repository,
) -> Result<(CheckoutOutcome, String)> {
    let checkout = project.resolve(repository.checkout(name))?;
    let inside = checkout.strip_prefix(&project.root)?;
    ensure!(
        inside.components().next().is_some() && !inside.iter().any(|step| step.eq_ignore_ascii_case(".git")),
        "its path must be a folder below the project's, and not in a .git folder"
    );
    if fs::read_dir(&checkout).is_ok_and(|mut entries| entries.next().is_some()) {
        fast_forward(&checkout, repository).await
    } else {
        Ok((Cloned, clone(&checkout, repository).await?))
    }
}

/// A git that runs in a private folder, on `work_tree`.
struct Git {
    program: PathBuf,
    folder: tempfile::TempDir,
    work_tree: PathBuf,
}

impl Git {
    async fn new(work_tree: &Path) -> Result<Self> {
        let git = Self { program: spawn::find("git")?, folder: scratch()?, work_tree: work_tree.to_owned() };
        spawn::output(git.unbound().args(["init", "--quiet", "--template=", "."])).await?;
        for name in SHARED {
            let link = git.own(name);
            files::remove(&link)?;
            std::os::unix::fs::symlink(work_tree.join(".git").join(name), link)?;
        }
        Ok(git)
    }

    fn own(&self, name: &str) -> PathBuf {
        self.folder.path().join(".git").join(name)
    }

    fn unbound(&self) -> Command {
        unbound(&self.program, self.folder.path())
    }

    async fn run(&self, arguments: &[&str]) -> Result<String> {
        let mut command = self.unbound();
        command.env("GIT_DIR", self.own("")).env("GIT_WORK_TREE", &self.work_tree);
        let output = spawn::output(command.args(arguments)).await?;
        Ok(String::from_utf8_lossy(&output).trim_end().to_owned())
    }

    async fn commit(&self, name: &str) -> Option<String> {
        self.run(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
            .await
            .ok()
    }

    /// The commit that a tag has now. The checkout's own tag of that name is not moved.
    async fn remote_tag(&self, url: &str, name: &str) -> Option<String> {
        self.run(&["fetch", "--", url, &format!("refs/tags/{name}")]).await.ok()?;
        self.commit("FETCH_HEAD").await
    }
}

/// git with no repository, no prompts, no hooks, and no transport that runs a named program.
fn unbound(program: &Path, folder: &Path) -> Command {
    let mut command = spawn::command(program);
    spawn::share_terminal(&mut command);
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"] {
        command.env_remove(name);
    }
    command.env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file");
    command.env("GIT_TERMINAL_PROMPT", "0").env("GIT_NO_LAZY_FETCH", "1");
    command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).current_dir(folder);
    command
}

/// The clone gets its git folder only once git is done with it, and its name only once it is
/// whole, so an interrupted clone is never taken for a checkout.
async fn clone(checkout: &Path, repository: &Repository) -> Result<String> {
    let program = spawn::find("git")?;
    let private = scratch()?;
    let mut command = unbound(&program, private.path());
    command.args(["clone", "--quiet", "--no-local", "--template=", "--origin=origin"]);
    command.args(repository.reference.iter().map(|reference| format!("--branch={reference}")));
    spawn::output(command.args(["--", &repository.url, "clone"])).await?;
    let clone = private.path().join("clone");
    let commit = spawn::output(unbound(&program, &clone).args(["rev-parse", "--short", "HEAD"])).await?;

    let parent = checkout.parent().context("its path has no folder")?;
    fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))?;
    let beside = tempfile::Builder::new().prefix(".xianyun-clone-").tempdir_in(parent)?;
    // `mv` also crosses file systems.
    spawn::output(spawn::command(spawn::find("mv")?).arg(&clone).arg(beside.path())).await?;
    fs::rename(beside.path().join("clone"), checkout)
        .with_context(|| format!("cannot create {}", checkout.display()))?;
    Ok(String::from_utf8_lossy(&commit).trim_end().to_owned())
}

async fn fast_forward(checkout: &Path, repository: &Repository) -> Result<(CheckoutOutcome, String)> {
    let theirs = checkout.join(".git");
    ensure!(
        theirs.symlink_metadata().is_ok_and(|entry| entry.is_dir()),
        "{} is not empty, and has no .git folder of its own",
        checkout.display()
    );
    refuse_links(&theirs, 0)?;
    ensure!(!theirs.join("objects/info/alternates").exists(), "it borrows objects from another repository");
    let left_alone = |why: String| Ok((LeftAlone, why));
    if UNFINISHED.iter().any(|name| theirs.join(name).exists()) {
        return left_alone("a merge, rebase or bisect is under way".to_owned());
    }

    let git = Git::new(checkout).await?;
    fs::create_dir_all(theirs.join("logs"))?;
    fs::copy(theirs.join("HEAD"), git.own("HEAD")).context("cannot read its HEAD")?;
    let config = format!("--file={}", theirs.join("config").display());
    let origin = git.run(&["config", "--no-includes", &config, "--get", "remote.origin.url"]).await;
    if origin.ok().as_ref() != Some(&repository.url) {
        return left_alone("its origin is not the url in xianyun.yaml".to_owned());
    }
    if !git
        .run(&["status", "--porcelain", "--untracked-files=no", "--ignore-submodules=all"])
        .await?
        .is_empty()
    {
        return left_alone("it has local changes".to_owned());
    }
    git.run(&["fetch", "--", &repository.url, "+refs/heads/*:refs/remotes/origin/*"]).await?;

    let branch = git.run(&["symbolic-ref", "--quiet", "--short", "HEAD"]).await.ok();
    let Some(wanted) = repository.reference.as_ref().or(branch.as_ref()) else {
        return left_alone("it is on no branch".to_owned());
    };
    let (target, expected_branch) = match git.commit(&format!("refs/remotes/origin/{wanted}")).await {
        Some(commit) => (commit, Some(wanted)),
        None => match git.remote_tag(&repository.url, wanted).await {
            Some(commit) => (commit, None),
            None if repository.reference.is_none() => {
                return left_alone(format!("it is on the local branch {wanted}"));
            }
            None => bail!("the remote has no branch or tag {wanted}"),
        },
    };
    let head = git.commit("HEAD").await.context("it has no commit")?;
    let short = git.run(&["rev-parse", "--short", &target]).await?;
    if head == target {
        return Ok((Current, short));
    } else if branch.as_ref() != expected_branch {
        return left_alone(format!("it is on {}, not {wanted}", branch.as_deref().unwrap_or("no branch")));
    } else if git.run(&["merge-base", "--is-ancestor", &head, &target]).await.is_err() {
        return left_alone(format!("it has commits that {wanted} on the remote lacks"));
    }
    if let Err(error) = git.run(&["merge", "--quiet", "--ff-only", "--no-overwrite-ignore", &target]).await {
        return left_alone(output::clip(&format!("local files are in the way: {error:#}"), 1000));
    }
    if branch.is_none() {
        files::write_private(&theirs.join("HEAD"), format!("{target}\n"))?;
    }
    Ok((Updated, short))
}

/// A link in `.git` would have git write outside the project.
fn refuse_links(folder: &Path, depth: usize) -> Result<()> {
    ensure!(depth < 64, "{} is nested too deeply", folder.display());
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        let is_used = |name| SHARED.iter().chain(&["HEAD", "config"]).any(|used| name == *used);
        if depth == 0 && !is_used(entry.file_name()) {
            continue;
        }
        ensure!(kind.is_dir() || kind.is_file(), "{} is a link or a special file", entry.path().display());
        if kind.is_dir() {
            refuse_links(&entry.path(), depth + 1)?;
        }
    }
    Ok(())
}
