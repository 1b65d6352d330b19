//! There is a way out of a full disk, and of damaged records.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{NO_PODS, has_mark, leave_mark};
use crate::support::{Run, Sandbox, assert_has};

/// A small tmpfs that only this thread and the programs that it starts can see.
struct Disk(PathBuf);

impl Disk {
    /// `None` where nothing may be mounted, and the test is skipped.
    #[allow(unsafe_code)]
    fn mount(folder: &Path, size: &str) -> Option<Self> {
        // SAFETY: only the mount table is unshared, and not the table of file descriptors.
        if let Err(error) = unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) } {
            testbed::skip(&format!("a mount namespace needs root ({error})"));
            return None;
        }
        fs::create_dir_all(folder).unwrap();
        Run::of(Command::new("mount").args(["--make-rprivate", "/"])).ok();
        Run::of(
            Command::new("mount").args(["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"]).arg(folder),
        )
        .ok();
        Some(Self(folder.to_owned()))
    }

    fn fill(&self) {
        let mut file = fs::File::options().create(true).append(true).open(self.0.join("filler")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut file).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn undeploy_down_and_destroy_work_on_a_full_disk() {
    let sandbox = Sandbox::new();
    let Some(disk) = Disk::mount(&sandbox.state(), "200m") else { return };
    // etcd stops at its first write to a full disk, so for `undeploy` only xianyun's records have none.
    let records = Disk::mount(&sandbox.state().join("operations"), "64k").unwrap();
    // Dropped before the disks, so that a failed test still ends its cluster.
    struct Destroys(crate::support::TestProject);
    impl Drop for Destroys {
        fn drop(&mut self) {
            self.0.run(&["destroy", "--yes"]);
        }
    }
    let guard = Destroys(
        sandbox.project("shop", &format!("{NO_PODS}\ndeployers: {{app: {{manifests: [app.yaml]}}}}")),
    );
    let project = &guard.0;
    project.write("app.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}}");
    project.ok(&["up"]);
    project.ok(&["deploy"]);

    records.fill();
    assert_eq!(project.json(&["undeploy", "--yes", "app"])["deleted"], 1);
    records.fill();
    disk.fill();
    assert_eq!(project.json(&["down", "--yes"])["state"], "stopped");
    assert_eq!(sandbox.cluster_processes(), [0_u32; 0]);
    disk.fill();
    project.ok(&["destroy", "--yes"]);
    assert!(!sandbox.cluster_dir("shop").exists());
}

#[test]
fn a_full_disk_leaves_the_hosts_file_as_it_was() {
    let sandbox = Sandbox::new();
    let Some(disk) = Disk::mount(&sandbox.path().join("etc"), "256k") else { return };
    let block = "# BEGIN xianyun shop\n127.0.0.1 a.test\n# END xianyun shop\n";
    let last = "10.0.0.1 printer\n10.0.0.2 nas\n";
    // It fills its pages, whatever their size, so any growth needs another.
    let padding = 64 * 1024 - block.len() - last.len() - 1;
    let content = format!("{block}{}\n{last}", "#".repeat(padding));
    let hosts = disk.0.join("hosts");
    fs::write(&hosts, &content).unwrap();
    disk.fill();

    let project = sandbox.project("shop", "hostnames: [a.test, another-name.test]");
    let error =
        Run::of(project.command(&["update-etc-hosts", "--yes"]).env("XIANYUN_HOSTS_FILE", &hosts)).fails();
    assert_has(&error, &["No space left"]);
    assert_eq!(fs::read_to_string(hosts).unwrap(), content);
}

#[test]
fn damaged_or_missing_records_stop_no_command() {
    let sandbox = Sandbox::new();
    let project =
        sandbox.project("shop", &format!("{NO_PODS}\ndeployers: {{app: {{manifests: [app.yaml]}}}}"));
    project.write("app.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}}");
    project.ok(&["up"]);
    project.ok(&["deploy"]);
    leave_mark(&project);
    let record = sandbox.cluster_dir("shop").join("cluster.json");
    let others = [sandbox.state().join("operations/shop.json"), record.with_file_name("deployed/app.json")];
    for (damage, command) in [("", "status"), ("{\"format\": 1", "deploy"), ("", "up")] {
        others.iter().chain([&record]).for_each(|file| fs::write(file, damage).unwrap());
        project.ok(&[command]);
    }
    assert!(has_mark(&project));

    fs::write(&record, "").unwrap();
    assert_eq!(project.json(&["down", "--yes"])["state"], "stopped");
    project.ok(&["up"]);
    fs::remove_file(&record).unwrap();
    project.ok(&["destroy", "--yes"]);
    assert_eq!(sandbox.cluster_processes(), [0_u32; 0]);
}

#[test]
fn the_processes_are_found_without_the_files_that_lead_to_them() {
    let sandbox = Sandbox::new();
    let project = sandbox.project("shop", NO_PODS);
    let folder = sandbox.cluster_dir("shop");
    for command in ["down", "destroy"] {
        project.ok(&["up"]);
        let processes = sandbox.cluster_processes();
        match command {
            "down" => fs::write(folder.join("run/supervisor.pid"), "").unwrap(),
            _ => fs::remove_dir_all(&folder).unwrap(),
        }
        project.ok(&[command, "--yes"]);
        testbed::eventually("the processes to end", || !processes.iter().copied().any(testbed::is_alive));
    }
}
