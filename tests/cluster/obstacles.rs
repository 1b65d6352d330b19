//! What keeps an ordinary user from running pods. `doctor` and `up` must name each obstacle and its fix.

use std::process::Command;

use serde_json::Value;

use crate::support::{Run, Sandbox, TestProject, assert_has, write, write_script};

const USER: u32 = 4343;
const PODS: &str = "cluster: {pods: required}";

/// A machine that lacks nothing for the user `tester`, but has no cgroup v2. Files stand in for the
/// kernel's settings, and only this mount namespace sees them.
const READY: &str = r#"
for file in passwd subuid subgid os-release; do mount --bind "$FILES/$file" /etc/$file; done
for folder in /proc/sys /sys/fs/cgroup /run /dev/net; do mount -t tmpfs -o mode=755 tmpfs $folder; done
mkdir /proc/sys/kernel /proc/sys/user
install -m 666 /dev/null /dev/net/tun
hide() { for folder in /usr/local/sbin /usr/local/bin /usr/sbin /usr/bin; do
    [ ! -e "$folder/$1" ] || mount --bind /dev/null "$folder/$1"
done; }
"#;

/// A systemd session on cgroup v2, in which the user may use every controller.
const SYSTEMD: &str = "
given=/sys/fs/cgroup/user.slice/user-4343.slice/user@4343.service/cgroup.controllers
mkdir -p /run/systemd/system /run/user/4343/systemd ${given%/*}
touch /sys/fs/cgroup/cgroup.controllers /run/user/4343/bus /run/user/4343/systemd/private
echo cpu memory pids > $given
";

struct Machine {
    project: TestProject,
    /// Shell commands that root runs after [`READY`].
    changes: String,
}

impl Machine {
    fn new(config: &str, changes: &str) -> Option<Self> {
        let project = Sandbox::new().project("shop", config);
        if !rustix::process::geteuid().is_root() {
            testbed::skip("only root can give a test a machine of its own");
            return None;
        }
        let folder = project.sandbox.path();
        project.ordinary_user();
        std::os::unix::fs::chown(folder, Some(USER), None).unwrap();
        write(&folder.join("passwd"), format!("root:x:0:0::/:/bin/sh\ntester:x:{USER}:{USER}::/:/bin/sh\n"));
        write(&folder.join("subuid"), "other:100000:65536\ntester:500000:65536\n");
        write(&folder.join("subgid"), "other:100000:65536\ntester:500000:65536\n");
        write(&folder.join("os-release"), "ID=debian\n");
        write_script(&project.sandbox.bin().join("systemd-run"), "exit 1");
        project.can_run_pods().then(|| Self { project, changes: changes.to_owned() })
    }

    /// A program as `tester`, with no network. With no cache, an `up` ends once it has looked around.
    fn command(&self, program: &str, args: &[&str]) -> Command {
        let folder = self.project.sandbox.path();
        let as_user = format!(r#"exec setpriv --reuid={USER} --regid={USER} --clear-groups "$@""#);
        let mut command = self.project.program("unshare");
        command.args(["--mount", "--net", "sh", "-ec", &format!("{READY}{}\n{as_user}", self.changes), "sh"]);
        command.arg(folder.join(program)).args(args).env("FILES", folder);
        command.env("PATH", format!("{}:/usr/sbin:/usr/bin", self.project.sandbox.bin().display()));
        command.env("XIANYUN_CACHE", folder.join(if args.contains(&"doctor") { "cache" } else { "passwd" }));
        command
    }

    fn run(&self, args: &[&str]) -> Run {
        Run::of(&mut self.command("xianyun", args))
    }

    fn doctor(&self) -> Value {
        serde_json::from_str(&self.run(&["--output=json", "doctor"]).stdout).unwrap()
    }

    #[track_caller]
    fn both_say(&self, parts: &[&str]) {
        assert_has(&self.run(&["up", "--yes"]).fails(), parts);
        assert_has(&self.run(&["doctor"]).stdout, parts);
    }
}

#[track_caller]
fn assert_stopped_by(config: &str, changes: &str, parts: &[&str]) {
    let Some(machine) = Machine::new(config, changes) else { return };
    machine.both_say(parts);
    assert_eq!(machine.doctor()["ready"], false);
}

#[test]
fn a_machine_that_lacks_nothing_gets_no_warning() {
    let Some(machine) = Machine::new(PODS, SYSTEMD) else { return };
    let report = machine.doctor();
    assert!(report["findings"].as_array().unwrap().iter().all(|it| it["level"] == "ok"), "{report}");
    assert_eq!((&report["ready"], &report["command"]), (&true.into(), &Value::Null));
}

#[test]
fn missing_subordinate_ids_are_taken_from_past_the_other_users() {
    let fix = "sudo usermod --add-subuids 165536-231071 tester";
    assert_stopped_by(
        PODS,
        "echo other:100000:65536 > /etc/subuid",
        &["subordinate ids in /etc/subuid", fix],
    );
}

#[test]
fn too_few_subordinate_ids_count_as_none() {
    let changes = "echo tester:500000:1000 > /etc/subgid";
    assert_stopped_by(PODS, changes, &["/etc/subgid", "--add-subgids 501000-566535 tester"]);
}

#[test]
fn ubuntu_s_limit_on_user_namespaces_gets_a_profile() {
    let changes = "echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    assert_stopped_by(
        PODS,
        changes,
        &["AppArmor", "userns,", "sudo apparmor_parser -r /etc/apparmor.d/xianyun"],
    );
}

#[test]
fn a_sysctl_that_forbids_user_namespaces_is_named() {
    for name in ["user.max_user_namespaces", "kernel.unprivileged_userns_clone"] {
        let changes = format!("echo 0 > /proc/sys/{}", name.replace('.', "/"));
        assert_stopped_by(
            PODS,
            &changes,
            &[&format!("which {name} forbids"), &format!("sudo sysctl {name}=")],
        );
    }
}

#[test]
fn a_closed_tun_device_stops_only_a_project_with_the_network() {
    let changes = "chmod 600 /dev/net/tun";
    assert_stopped_by("cluster: {network: true}", changes, &["/dev/net/tun", "chmod 666"]);
    let Some(machine) = Machine::new(PODS, changes) else { return };
    assert_eq!(machine.doctor()["ready"], true);
}

#[test]
fn a_state_folder_that_root_made_is_named() {
    for made in ["state", "state/clusters"] {
        let changes =
            format!(r#"install -d -o {USER} "$FILES/state"; install -d -m 700 -o 0 "$FILES/{made}""#);
        let owner = format!("/{made} belongs to root");
        assert_stopped_by(PODS, &changes, &[&owner, "XIANYUN_HOME", "sudo chown -R tester: "]);
    }
}

#[test]
fn without_delegated_cgroups_pods_run_and_limits_get_a_warning() {
    for (changes, what, fix) in [
        ("rm /sys/fs/cgroup/cgroup.controllers", "cgroup v2", "systemd.unified_cgroup_hierarchy=1"),
        ("rmdir /run/systemd/system", "systemd", "driver: kind"),
        ("rm -r /run/user/4343", "a systemd user session", "sudo loginctl enable-linger tester"),
        ("rm /run/user/4343/bus", "the user's D-Bus", "sudo apt-get install dbus-user-session"),
        ("echo memory pids > $given", "delegation", "Delegate=cpu memory pids"),
    ] {
        let Some(machine) = Machine::new(PODS, &format!("{SYSTEMD}{changes}")) else { return };
        machine.both_say(&[&format!("limits need {what}"), fix]);
        assert_eq!(machine.doctor()["ready"], true);
    }
}

#[test]
fn an_old_containerd_or_runc_is_refused() {
    for (program, said, oldest) in [
        ("containerd", "containerd containerd.io 1.4.13 9cc6152", "1.6"),
        ("runc", "runc version 1.0.0-rc93", "1.1"),
    ] {
        let Some(machine) = Machine::new("", "") else { return };
        write_script(&machine.project.sandbox.bin().join(program), &format!("echo {said}"));
        machine.both_say(&[&format!("bin/{program} is version 1."), &format!("needs {oldest} or later")]);
    }
}

#[test]
fn one_command_fixes_everything_on_each_distribution() {
    for (id, install) in [
        ("ubuntu", "apt-get install runc uidmap"),
        ("fedora", "dnf install runc shadow-utils"),
        ("arch", "pacman -S --needed runc shadow"),
    ] {
        let changes = format!("echo ID={id} > /etc/os-release; hide runc; hide newuidmap; : > /etc/subuid");
        let Some(machine) = Machine::new("builds: {web: {image: web}}", &changes) else { return };
        machine.project.write("Dockerfile", "FROM scratch\n");
        let command = format!("sudo {install} && sudo usermod --add-subuids 100000-165535 tester");
        assert_eq!(machine.doctor()["command"], command);
        assert_has(&machine.run(&["doctor"]).ok(), &["pods need", "builds need", &format!("\n{command}\n")]);
    }
}

#[test]
fn the_demo_says_doctor_s_command() {
    let Some(machine) = Machine::new("", "hide runc") else { return };
    let folder = machine.project.sandbox.path();
    let mut copy = Command::new("cp");
    copy.current_dir(env!("CARGO_MANIFEST_DIR")).args(["-r", "--parents", "scripts", "examples/shop"]);
    Run::of(copy.arg(folder)).ok();
    let mut demo = machine.command("scripts/demo", &[]);
    demo.env("XIANYUN_DEMO_SERVER", folder.join("xianyun")).env("XIANYUN_CACHE", folder.join("cache"));
    assert_has(&Run::of(&mut demo).fails(), &["\nsudo apt-get install runc", "scripts/demo again"]);
}
