//! `update`, with real git and repositories of the test's own.

use std::fs;
use std::os::unix::fs::symlink;

use super::*;
use crate::support::{Run, write_script};

struct Repositories {
    agent: Agent,
    remote: TestProject,
}

impl Repositories {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let this =
            Self { agent: Agent::connect(sandbox.folder("shop"), ""), remote: sandbox.folder("remote") };
        git(&this.remote, "init --initial-branch=main");
        this.publish("one");
        this.configure("");
        this
    }

    fn configure(&self, fields: &str) {
        let url = format!("file://{}", self.remote.root().display());
        self.agent.configure(&format!("repositories: {{api: {{url: '{url}', {fields}}}}}"));
    }

    fn publish(&self, text: &str) {
        self.remote.write("file", text);
        git(&self.remote, "add .");
        git(&self.remote, &format!("commit -m {text}"));
    }

    /// The outcome, and then the detail.
    fn update(&mut self) -> String {
        let reply = self.agent.client.call("update", json!({}));
        let checkout = &reply.data()["repositories"][0];
        assert_eq!(reply.is_error(), checkout["outcome"] == "failed", "{}", reply.text());
        format!("{}: {}", checkout["outcome"].as_str().unwrap(), checkout["detail"].as_str().unwrap())
    }

    fn local(&self, arguments: &str) -> String {
        git(&self.agent.project, &format!("-C repos/api {arguments}"))
    }

    fn file(&self) -> String {
        fs::read_to_string(self.agent.project.root().join("repos/api/file")).unwrap()
    }
}

fn git(folder: &TestProject, arguments: &str) -> String {
    let identity = ["-c", "user.name=test", "-c", "user.email=test@shop.test"];
    Run::of(folder.program("git").args(identity).args(arguments.split(' '))).ok()
}

#[test]
fn it_clones_and_fast_forwards() {
    let mut repos = Repositories::new();
    assert_has(&repos.update(), &["cloned"]);
    assert_has(&repos.update(), &["current"]);
    repos.publish("two");
    assert_eq!(repos.update(), format!("updated: {}", git(&repos.remote, "rev-parse --short HEAD").trim()));
    assert_eq!(
        (&*repos.file(), &*repos.local("status --short --branch")),
        ("two", "## main...origin/main\n")
    );
    assert_eq!(repos.local("reflog").lines().count(), 2);

    repos.configure("ref: absent");
    assert_has(&repos.update(), &["failed", "no branch or tag absent"]);
}

#[test]
fn it_follows_a_tag() {
    let mut repos = Repositories::new();
    git(&repos.remote, "tag v1");
    repos.publish("two");
    git(&repos.remote, "tag -a v2 -m v2");
    repos.configure("ref: v1");
    assert_has(&repos.update(), &["cloned"]);
    assert_eq!(repos.file(), "one");
    repos.configure("ref: v2");
    assert_has(&repos.update(), &["updated"]);
    assert_eq!((&*repos.file(), &*repos.local("status --short")), ("two", ""));

    // Some projects move a tag, such as `nightly`.
    repos.publish("three");
    git(&repos.remote, "tag --force v1");
    assert_has(&repos.update(), &["current"]);
    repos.configure("ref: v1");
    assert_has(&repos.update(), &["updated"]);
    assert_eq!(repos.file(), "three");
}

#[test]
fn local_work_is_left_alone() {
    let mut repos = Repositories::new();
    repos.configure("ref: main");
    repos.update();
    repos.remote.write("new", "theirs");
    repos.publish("two");

    repos.agent.project.write("repos/api/new", "mine");
    assert_has(&repos.update(), &["left_alone", "in the way"]);
    repos.agent.project.write("repos/api/file", "edited");
    assert_has(&repos.update(), &["left_alone", "local changes"]);
    repos.local("commit -am mine");
    assert_has(&repos.update(), &["left_alone", "has commits"]);
    repos.local("switch -c topic");
    assert_has(&repos.update(), &["left_alone", "on topic"]);
    repos.local("remote set-url origin file:///elsewhere");
    assert_has(&repos.update(), &["left_alone", "origin"]);
    assert_eq!(repos.file(), "edited");
}

#[test]
fn a_checkout_cannot_make_git_run_a_program() {
    let mut repos = Repositories::new();
    repos.update();
    let root = repos.agent.project.root().to_owned();
    let (program, marker) = (root.join("program"), root.join("ran"));
    let script = format!("touch {}", marker.display());
    write_script(&program, &script);
    for hook in ["post-merge", "reference-transaction", "post-index-change"] {
        write_script(&root.join("repos/api/.git/hooks").join(hook), &script);
        write_script(&root.join("repos/api/.githooks").join(hook), &script);
    }
    // The user's own config may well point into each checkout.
    git(&repos.remote, "config --global core.hooksPath .githooks");
    for key in ["core.fsmonitor", "filter.x.smudge", "filter.x.clean", "remote.origin.uploadpack"] {
        repos.local(&format!("config {key} {}", program.display()));
    }
    repos.agent.project.write("repos/api/.gitattributes", "* filter=x\n");
    repos.publish("two");
    assert_has(&repos.update(), &["updated"]);
    assert!(!marker.exists());
    repos.local("status");
    assert!(marker.exists(), "plain git does run it");
    fs::remove_file(&marker).unwrap();

    for url in [format!("ext::{}", program.display()), format!("--upload-pack={}", program.display())] {
        repos.agent.configure(&format!("repositories: {{b: {{url: '{url}'}}}}"));
        assert_has(&repos.agent.error("update", json!({})), &["is not an https"]);
    }
    repos.configure("ref: --upload-pack=program");
    assert_has(&repos.agent.error("update", json!({})), &["not the name of a branch"]);
    assert!(!marker.exists());
}

#[test]
fn nothing_is_written_outside_the_project() {
    let mut repos = Repositories::new();
    let root = repos.agent.project.root().to_owned();
    let outside = repos.agent.project.sandbox.folder("outside").root().to_owned();
    symlink(&outside, root.join("link")).unwrap();
    repos.configure("path: link/api");
    assert_has(&repos.update(), &["failed", "outside the project"]);
    repos.configure("path: .git/hooks");
    assert_has(&repos.agent.error("update", json!({})), &[".git"]);

    repos.configure("");
    repos.update();
    repos.publish("two");
    repos.local(&format!("config core.worktree {}", outside.display()));
    assert_has(&repos.update(), &["updated"]);
    let logs = root.join("repos/api/.git/logs/refs");
    fs::remove_dir_all(&logs).unwrap();
    symlink(&outside, &logs).unwrap();
    assert_has(&repos.update(), &["failed", "is a link"]);
    fs::remove_dir_all(root.join("repos/api/.git")).unwrap();
    repos.agent.project.write("repos/api/.git", format!("gitdir: {}/.git", repos.remote.root().display()));
    assert_has(&repos.update(), &["failed", "no .git folder of its own"]);
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[test]
fn its_hook_runs_after_a_yes() {
    let mut repos = Repositories::new();
    let config = repos.agent.project.root().join("xianyun.yaml");
    fs::write(
        &config,
        fs::read_to_string(&config).unwrap() + "hooks: {post_update: [cp repos/api/file copy]}\n",
    )
    .unwrap();
    repos.agent.answer("update", json!({}), &["cp repos/api/file copy"], true);
    assert_eq!(fs::read_to_string(config.with_file_name("copy")).unwrap(), "one");
}

#[test]
fn a_missing_git_is_named_with_where_it_was_looked_for() {
    let project = Repositories::new().agent.project;
    let run = Run::of(project.command(&["update"]).env("PATH", project.sandbox.bin())).expect_code(1);
    assert_has(&run.stdout, &["`git`", project.sandbox.bin().to_str().unwrap()]);
}
