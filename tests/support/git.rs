//! Projects in git repositories and their worktrees.

use std::path::Path;

use super::{Run, TestProject};

impl TestProject {
    /// Runs git here, and gives its output. The arguments hold no spaces.
    #[track_caller]
    pub fn git(&self, arguments: &str) -> String {
        let settings = ["user.name=Test", "user.email=test@example.test", "protocol.file.allow=always"];
        let mut git = self.program("git");
        git.args(settings.iter().flat_map(|setting| ["-c", setting])).args(arguments.split(' '));
        Run::of(&mut git).ok().trim_end().to_owned()
    }

    /// Commits everything on `main`, in a new repository if there is none.
    pub fn commit(&self) {
        if !self.root.join(".git").exists() {
            self.git("init --quiet --initial-branch=main");
        }
        self.git("add --all");
        self.git("commit --quiet --allow-empty --message=test");
    }

    /// A new worktree beside this folder, on a new branch of its name.
    pub fn worktree(&self, name: &str) -> Self {
        self.git(&format!("worktree add --quiet ../{name}"));
        self.at(format!("../{name}"))
    }

    /// Another folder of the sandbox, by its path from this one.
    pub fn at(&self, path: impl AsRef<Path>) -> Self {
        Self { sandbox: self.sandbox.clone(), root: self.root.join(path).canonicalize().unwrap() }
    }

    /// The folder, as reports name it.
    pub fn folder(&self) -> &str {
        self.root.to_str().unwrap()
    }
}
