//! Today's executables on the state that each release left. README.md says how that was made.

use std::fs;
use std::path::Path;

use serde_json::json;
use sha2::{Digest, Sha256};
use testbed::decline;

use crate::support::{Sandbox, TestProject, assert_has, write};

const RELEASES: [&str; 2] = ["a7b36f3", "fc0c11e"];
/// Where the project was.
const RECORDED_AT: &str = "/tmp/xianyun-release/shop";

/// What a permission's file is named after.
fn key(project: &str) -> String {
    hex::encode(
        Sha256::new().chain_update((project.len() as u64).to_le_bytes()).chain_update(project).finalize(),
    )
}

/// A sandbox with a release's files, in which only the project's path is changed.
fn restore(release: &str) -> TestProject {
    let project = Sandbox::new().folder("shop");
    let (sandbox, root) = (&project.sandbox, project.root().to_str().unwrap());
    let recorded = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(release);
    for (folder, place) in [("shop", root.into()), ("state", sandbox.state()), ("home", sandbox.home())] {
        let folder = recorded.join(folder);
        for file in walkdir::WalkDir::new(&folder).into_iter().map(Result::unwrap) {
            if file.file_type().is_file() {
                let name = file.path().strip_prefix(&folder).unwrap().to_str().unwrap();
                let text = fs::read_to_string(file.path()).unwrap().replace(RECORDED_AT, root);
                write(&place.join(name.replace(&key(RECORDED_AT), &key(root))), text);
            }
        }
    }
    project
}

#[test]
fn a_stopped_cluster_is_known_with_its_last_change() {
    for release in RELEASES {
        let status = restore(release).json(&["status"]);
        assert_eq!((&status["state"], &status["driver"]), (&json!("stopped"), &json!("native")), "{status}");
        let last = &status["last_operation"];
        assert_eq!((&last["command"], &last["outcome"]), (&json!("down"), &json!("succeeded")), "{status}");
    }
}

#[test]
fn the_projects_file_is_valid() {
    for release in RELEASES {
        restore(release).ok(&["config", "validate"]);
    }
}

#[test]
fn the_audit_log_is_read() {
    for release in RELEASES {
        assert_has(&restore(release).ok(&["mcp", "audit"]), &["xianyun up"]);
    }
}

/// What `up` asks once one of the two permissions is gone.
fn question_without(permission: &str) -> String {
    let project = restore("fc0c11e");
    let file = format!("trust/{permission}-{}.json", key(project.root().to_str().unwrap()));
    fs::remove_file(project.sandbox.state().join(file)).unwrap();
    let mut asked = String::new();
    project.mcp().call_answering("up", json!({}), |question| {
        question.clone_into(&mut asked);
        decline()
    });
    asked
}

#[test]
fn the_permission_for_the_network_holds() {
    let question = question_without("hooks");
    assert!(question.contains("has hooks") && !question.contains("use the network"), "{question}");
}

#[test]
fn the_permission_for_hooks_holds() {
    let question = question_without("network");
    assert!(question.contains("use the network") && !question.contains("has hooks"), "{question}");
}
