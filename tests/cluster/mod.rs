// These need no cluster.
mod config;
mod credentials;
mod gate;
mod hosts;
mod machine;
#[cfg(target_os = "linux")]
mod obstacles;
mod surface;
mod worktrees;

// Each test here starts real clusters, so each checks many things.
mod control_plane;
mod external;
mod init;
mod interrupted;
mod kind;
mod node;
#[cfg(target_os = "linux")]
mod recovery;

use crate::support::TestProject;

const NO_PODS: &str = "cluster: {pods: never}";

/// Stores an object by which the cluster's data can be recognised later.
fn leave_mark(project: &TestProject) {
    project.ok(&["kubectl", "create", "configmap", "mark", "--from-literal=by=test"]);
}

fn has_mark(project: &TestProject) -> bool {
    project.ok(&["kubectl", "get", "configmaps", "--output", "name"]).contains("configmap/mark")
}
