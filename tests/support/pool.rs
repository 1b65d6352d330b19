//! Running clusters that tests take turns with, since starting one costs a quarter of a minute.

use std::collections::BTreeSet;
use std::fs;
use std::sync::{Mutex, Once, PoisonError};

use super::{Sandbox, TestProject};

/// The project of every pooled cluster.
pub const NAME: &str = "shop";

struct Pooled {
    project: TestProject,
    /// The lines of xianyun.yaml that it was started with.
    cluster: &'static str,
    /// Those that it had before the present test.
    namespaces: BTreeSet<String>,
}

static IDLE: Mutex<Vec<Pooled>> = Mutex::new(Vec::new());

/// One test's sole use of a cluster, with an empty project folder and an empty ledger.
///
/// The namespaces that the test made are deleted afterwards, without waiting, so each test needs
/// names of its own. It must itself undo whatever it does outside them.
pub struct Lease(Option<Pooled>);

impl Lease {
    pub fn take(cluster: &'static str) -> Self {
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(destroy_idle_clusters_at_exit);
        let idle = IDLE.lock().unwrap().extract_if(.., |pooled| pooled.cluster == cluster).next();
        Self(Some(idle.unwrap_or_else(|| {
            let project = Sandbox::new().project(NAME, cluster);
            project.ok(&["up", "--yes"]);
            Pooled { namespaces: namespaces(&project), project, cluster }
        })))
    }

    pub fn project(&self) -> &TestProject {
        &self.0.as_ref().unwrap().project
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A test that failed may have left its cluster in any state.
        let Some(pooled) = self.0.take().filter(|_| !std::thread::panicking()) else { return };
        let project = &pooled.project;
        for entry in fs::read_dir(project.root()).unwrap().map(|entry| entry.unwrap().path()) {
            fs::remove_dir_all(&entry).or_else(|_| fs::remove_file(&entry)).unwrap();
        }
        project.configure(pooled.cluster);
        for records in ["deployed", "builds"] {
            let _ = fs::remove_dir_all(project.sandbox.cluster_dir(NAME).join(records));
        }
        let _ = fs::remove_file(project.sandbox.cluster_dir(NAME).join("failed-checks.json"));
        let now = namespaces(project);
        let made: Vec<&str> = now.difference(&pooled.namespaces).map(String::as_str).collect();
        if !made.is_empty() {
            project.ok(&[&["kubectl", "delete", "--wait=false", "--ignore-not-found"], &*made].concat());
        }
        IDLE.lock().unwrap().push(pooled);
    }
}

fn namespaces(project: &TestProject) -> BTreeSet<String> {
    project.ok(&["kubectl", "get", "namespaces", "--output=name"]).lines().map(str::to_owned).collect()
}

/// Statics are never dropped, and the test harness has no hook for its end.
#[allow(unsafe_code)]
fn destroy_idle_clusters_at_exit() {
    unsafe extern "C" {
        safe fn atexit(callback: extern "C" fn()) -> std::ffi::c_int;
    }
    extern "C" fn destroy() {
        let idle = std::mem::take(&mut *IDLE.lock().unwrap_or_else(PoisonError::into_inner));
        // This thread's thread-locals are gone by now.
        for thread in Vec::from_iter(idle.into_iter().map(|pooled| std::thread::spawn(|| drop(pooled)))) {
            let _ = thread.join();
        }
    }
    assert_eq!(atexit(destroy), 0);
}
