//! Running xianyun as someone who is not root.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{TestProject, XIANYUN, cache};

const NOBODY: u32 = 65534;

/// The user `nobody` if the tests run as root, and otherwise whoever runs them.
pub struct OrdinaryUser {
    project: TestProject,
    executable: PathBuf,
    cache: PathBuf,
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl TestProject {
    /// Hands the sandbox's folder to an ordinary user. The build may lie where they cannot read.
    pub fn ordinary_user(&self) -> OrdinaryUser {
        let folder = self.sandbox.path();
        let user = OrdinaryUser {
            project: self.clone(),
            executable: folder.join("xianyun"),
            cache: folder.join("cache"),
        };
        share(Path::new(XIANYUN), &user.executable);
        if is_root() {
            std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        user
    }
}

impl OrdinaryUser {
    /// Gives them these programs from the shared cache, which must have them.
    pub fn with_programs(self, programs: &[&str]) -> Self {
        for program in programs {
            share(&cache().join("programs").join(program), &self.cache.join("programs").join(program));
        }
        self
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.project.program(&self.executable);
        command.args(args).env("XIANYUN_CACHE", &self.cache);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

/// `cp` does any copying: a file that this process had open for writing could be inherited by
/// another test's child, and could not be run meanwhile.
fn share(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    if fs::hard_link(from, to).is_err() {
        assert!(Command::new("cp").arg(from).arg(to).status().unwrap().success());
    }
}
