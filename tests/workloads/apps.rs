//! A whole application on an island, with a mirror of the stand-ins for its base images.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::servers::{Registry, Server};
use crate::support::island::shell;
use crate::support::{Sandbox, TestProject, XIANYUN, assert_has, cache};

pub struct App {
    pub project: TestProject,
    pub mirror: Server,
    _registry: Registry,
}

impl App {
    /// A copy of one of the repository's folders, with an empty cache of images.
    pub fn copy(folder: &str) -> Option<Self> {
        let project = Sandbox::new().project(folder.rsplit('/').next()?, "");
        let registry = Registry::of_public_images(&project).filter(|_| project.can_run_pods())?;
        let (example, own) =
            (Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), project.sandbox.path().display());
        // Mounted, since the build may lie where an ordinary user cannot read.
        shell(&format!(
            "cp -r {}/. {}; mkdir -p {own}/cache/programs; mount --bind -o ro {} {own}/cache/programs; cp {XIANYUN} {own}",
            example.display(),
            project.root().display(),
            cache().join("programs").display(),
        ));
        Some(Self { project, mirror: Server::before(&registry), _registry: registry })
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let folder = self.project.sandbox.path();
        let mut command = self.project.program(folder.join("xianyun"));
        command
            .args(args)
            .env("XIANYUN_CACHE", folder.join("cache"))
            .env("XIANYUN_REGISTRY_MIRROR", self.mirror.url());
        command
    }

    /// Replaces text in a file, and gives what the file held.
    pub fn edit(&self, file: &str, old: &str, new: &str) -> String {
        let before = fs::read_to_string(self.project.root().join(file)).unwrap();
        assert_has(&before, &[old]);
        self.project.write(file, before.replace(old, new));
        before
    }
}

impl Drop for App {
    fn drop(&mut self) {
        shell(&format!("umount --lazy {}/cache/programs", self.project.sandbox.path().display()));
    }
}
