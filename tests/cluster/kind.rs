//! The `kind` driver. Stand-ins for `kind` and `docker` record what they are asked, and hand out
//! the kubeconfig of a native cluster; no real kind cluster is made.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use serde_json::{Value, json};
use testbed::eventually;

use super::NO_PODS;
use crate::support::pool::Lease;
use crate::support::{Run, Sandbox, TestProject, assert_has, free_port, write, write_script};

const KIND: &str = r#"
cd "$(dirname "$0")"
echo "kind $*" >> calls
case "$1 $2" in
    "--version ") cat version ;;
    "get clusters") cat clusters 2>/dev/null || true ;;
    "get nodes") echo xianyun-shop-control-plane ;;
    "get kubeconfig") cat kubeconfig ;;
    "create cluster")
        echo $$ > pid
        echo xianyun-shop > clusters
        while [ -e slow ]; do sleep 0.1; done
        [ ! -e broken ] || { echo "disk full" >&2; exit 1; } ;;
    "load image-archive") [ ! -e broken ] || { echo "content digest not found" >&2; exit 1; } ;;
    "delete cluster") rm -f clusters ;;
esac"#;

const DOCKER: &str = r#"
cd "$(dirname "$0")"
echo "${0##*/} $*" >> calls
case "$1" in
    build)
        [ ! -e broken ] || { printf 'no such file\nDockerfile:2\nERROR: failed to solve\n' >&2; exit 1; }
        cp "$3" Dockerfile
        printf sha256:%064d 7 > "$5" ;;
    save) echo saved > "$3" ;;
    exec) cat > imported ;;
esac"#;

const CREATE: &str =
    "kind create cluster --name=xianyun-shop --wait=180s --config DIR/kind.json --kubeconfig DIR/kubeconfig";
const DELETE: &str = "kind delete cluster --name=xianyun-shop --kubeconfig DIR/kubeconfig";
const NODE: &str = "xianyun-shop-control-plane";
const ON_KIND: &str = "cluster: {driver: kind}";

struct StandIns {
    project: TestProject,
    real: Lease,
}

impl StandIns {
    fn new(config: &str) -> Self {
        let this = Self { project: Sandbox::new().project("shop", config), real: Lease::take(NO_PODS) };
        write_script(&this.file("kind"), KIND);
        write_script(&this.file("docker"), DOCKER);
        write_script(&this.file("podman"), DOCKER);
        write(&this.file("version"), "kind version 0.30.0");
        write(&this.file("kubeconfig"), this.real.project().ok(&["kubectl", "config", "view", "--raw"]));
        this
    }

    fn file(&self, name: &str) -> PathBuf {
        self.project.sandbox.bin().join(name)
    }

    fn set(&self, switch: &str, is_on: bool) {
        if is_on { fs::write(self.file(switch), "") } else { fs::remove_file(self.file(switch)) }.unwrap();
    }

    /// The calls since last asked, without those that only read.
    fn changes(&self) -> Vec<String> {
        let dir = self.project.sandbox.cluster_dir("shop");
        let calls = fs::read_to_string(self.file("calls")).unwrap().replace(dir.to_str().unwrap(), "DIR");
        fs::remove_file(self.file("calls")).unwrap();
        let reads = |call: &&str| call.starts_with("kind get") || *call == "kind --version";
        calls.lines().filter(|call| !reads(call)).map(str::to_owned).collect()
    }

    /// Kills an `up` while kind creates the cluster, and gives kind's process id.
    fn cut_off_up(&self) -> u32 {
        self.set("slow", true);
        let mut up = self.project.command(&["up"]).stderr(Stdio::null()).spawn().unwrap();
        eventually("kind starts", || self.file("clusters").exists());
        up.kill().unwrap();
        up.wait().unwrap();
        fs::read_to_string(self.file("pid")).unwrap().trim().parse().unwrap()
    }
}

#[test]
fn kind_is_asked_to_create_load_stop_start_and_delete() {
    let port = free_port();
    let config = format!("cluster: {{driver: kind, images: [--web.tar], ports: {{{port}: 30080}}}}");
    let kind = StandIns::new(&config);
    let (project, dir) = (&kind.project, kind.project.sandbox.cluster_dir("shop"));
    project.write("--web.tar", crate::support::images::tar(&[("manifest.json", b"[]")]));

    project.ok(&["up"]);
    let load = format!("kind load image-archive --name=xianyun-shop {}/--web.tar", project.root().display());
    assert_eq!(kind.changes(), [CREATE, &load]);
    assert_eq!(project.state(), "running");
    let given: Value = serde_json::from_slice(&fs::read(dir.join("kind.json")).unwrap()).unwrap();
    let mapping = json!([{"listenAddress": "127.0.0.1", "hostPort": port, "containerPort": 30080}]);
    assert_eq!(given["nodes"][0]["extraPortMappings"], mapping);

    project.ok(&["down", "--yes"]);
    assert_eq!(project.state(), "stopped");
    project.ok(&["up"]);
    assert_eq!(kind.changes(), [format!("docker stop -- {NODE}"), format!("docker start -- {NODE}")]);

    project.configure(&config.replace("30080", "30081"));
    assert_has(&project.fails(&["up"]), &["other `ports`", "xianyun destroy"]);
    project.ok(&["destroy", "--yes"]);
    assert_eq!(kind.changes(), [DELETE]);
    assert!(!dir.exists() && !project.sandbox.home().join(".kube").exists());
}

#[test]
fn someone_else_s_cluster_is_left_alone() {
    let kind = StandIns::new(ON_KIND);
    write(&kind.file("clusters"), "xianyun-shop\n");
    assert_has(&kind.project.fails(&["up"]), &["that this project did not make"]);
    kind.project.ok(&["destroy", "--yes"]);
    assert_eq!(kind.changes(), [""; 0]);
}

#[test]
fn a_creation_that_failed_is_cleared_and_made_again() {
    let kind = StandIns::new(ON_KIND);
    kind.set("broken", true);
    assert_has(&kind.project.fails(&["up"]), &["disk full"]);
    assert_eq!(kind.project.state(), "incomplete");
    kind.set("broken", false);
    kind.project.ok(&["up"]);
    assert_eq!(kind.changes(), [CREATE, DELETE, CREATE]);
}

#[test]
fn an_up_that_was_cut_off_carries_on() {
    let kind = StandIns::new(ON_KIND);
    kind.cut_off_up();
    kind.set("slow", false);
    kind.project.ok(&["up"]);
    assert_eq!(kind.changes(), [CREATE]);
}

#[test]
fn destroy_ends_a_creation_that_is_under_way() {
    let kind = StandIns::new(ON_KIND);
    let pid = kind.cut_off_up();
    kind.project.ok(&["destroy", "--yes"]);
    assert!(!testbed::is_alive(pid));
    assert_eq!(kind.changes(), [CREATE, DELETE]);
}

#[test]
fn the_node_image_is_pinned_for_a_kind_that_can_run_it() {
    let kind = StandIns::new(ON_KIND);
    assert_has(&kind.project.ok(&["doctor"]), &["kind will choose", "is version 0.30", "0.31 or later"]);
    kind.changes();
    write(&kind.file("version"), "kind version 0.31.0");
    kind.project.ok(&["up"]);
    let kubernetes = kind.project.json(&["status"])["kubernetes"].as_str().unwrap().to_owned();
    assert_has(&kind.changes()[0], &[&format!("--image=kindest/node:{kubernetes}@sha256:")]);
}

#[test]
fn podman_stops_and_starts_the_node_that_it_runs() {
    let kind = StandIns::new(ON_KIND);
    for command in ["up", "down", "up"] {
        Run::of(kind.project.command(&[command, "--yes"]).env("KIND_EXPERIMENTAL_PROVIDER", "podman")).ok();
    }
    assert_eq!(
        kind.changes(),
        [CREATE, &format!("podman stop -- {NODE}"), &format!("podman start -- {NODE}")]
    );
}

#[test]
fn a_restarted_cluster_is_ready_only_once_its_kubelet_is_back() {
    let kind = StandIns::new(ON_KIND);
    let real = kind.real.project();
    let renew = |second: u32| {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": NODE, "namespace": "kube-node-lease"},
            "spec": {"renewTime": format!("2026-01-01T00:00:{second:02}.000000Z")},
        });
        real.write("lease.json", lease.to_string());
        real.ok(&["kubectl", "apply", "--server-side", "--filename=lease.json"]);
    };
    renew(0);
    // A cluster that is new, or runs already, has nothing to wait for.
    for command in ["up", "up", "down"] {
        kind.project.ok(&[command, "--yes"]);
    }
    let log = kind.file("log");
    let mut up = kind.project.command(&["--verbose", "up"]);
    let mut up = up.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
    eventually("`up` has looked three times", || {
        assert_eq!(up.try_wait().unwrap(), None);
        fs::read_to_string(&log)
            .unwrap()
            .lines()
            .filter(|it| it.contains("/leases") && it.contains("requesting"))
            .count()
            >= 3
    });
    renew(10);
    assert!(up.wait().unwrap().success());
    real.ok(&["kubectl", "delete", "--filename=lease.json"]);
}

#[test]
fn an_archive_that_kind_cannot_load_is_imported_for_the_node_s_platform() {
    let kind = StandIns::new(ON_KIND);
    kind.project.ok(&["up"]);
    let archive = crate::support::images::tar(&[("manifest.json", b"[]")]);
    kind.project.write("web.tar", &archive);
    kind.project.configure("cluster: {driver: kind, images: [web.tar]}");
    kind.set("broken", true);
    kind.project.ok(&["up"]);
    let import = format!("docker exec --interactive {NODE} ctr --namespace=k8s.io images import --digests -");
    assert_eq!(kind.changes().last(), Some(&import));
    assert_eq!(fs::read(kind.file("imported")).unwrap(), archive);
}

#[test]
fn docker_builds_what_has_changed_and_kind_loads_it() {
    let kind = StandIns::new(
        "cluster: {driver: kind}
builds: {web: {image: shop/web, args: {MODE: a b}}}
deployers: {web: {manifests: [web.yaml], namespace: built-by-docker}}",
    );
    let project = &kind.project;
    project.write("Dockerfile", "FROM scratch\nCOPY page /\n");
    project.write("page", "one");
    let pod = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": "shop/web"}]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": "web"}}, "template": pod});
    let web =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
    project.write("web.yaml", web.to_string());
    project.ok(&["up"]);
    kind.changes();

    project.ok(&["deploy"]);
    let (calls, image) = (kind.changes(), "shop/web:000000000000");
    let [build, tag, .., save, load] = &calls[..] else { panic!("{calls:?}") };
    assert_has(build, &["docker build --file ", "--network=none --build-arg=MODE=a b "]);
    assert_eq!(fs::read_to_string(kind.file("Dockerfile")).unwrap(), "FROM scratch\nCOPY page /\n");
    assert_eq!(*tag, format!("docker tag {:064} docker.io/{image}", 7));
    assert_has(save, &["docker save --output DIR/", &format!(".tar docker.io/{image}")]);
    assert_has(load, &["kind load image-archive --name=xianyun-shop DIR/"]);
    assert_has(&project.ok(&["kubectl", "get", "deployments", "-n", "built-by-docker", "-owide"]), &[image]);

    project.ok(&["deploy"]);
    assert!(!kind.file("calls").exists(), "{:?}", kind.changes());

    assert_has(&project.ok(&["verify"]), &["not checked: whether data was lost", "nothing was saved"]);

    project.write("page", "two");
    kind.set("broken", true);
    assert_has(
        &project.run(&["build"]).expect_code(1).stdout,
        &["Dockerfile:2", "failed to solve", "no such file"],
    );
}
