//! The `kind` driver. Stand-ins for `kind` and `docker` record what they are asked, and hand out
//! the kubeconfig of a native cluster; no real kind cluster is made.

use std::fs;

use serde_json::{Value, json};

use super::NO_PODS;
use crate::support::{Sandbox, assert_has, free_port, write_script};

const KIND: &str = r#"
cd "$(dirname "$0")"
echo "kind $*" >> calls
case "$1 $2" in
    "get clusters") cat clusters 2>/dev/null || true ;;
    "get nodes") echo xianyun-shop-control-plane ;;
    "get kubeconfig") cat ../state/clusters/real/kubeconfig ;;
    "create cluster") echo xianyun-shop > clusters; [ ! -e broken ] || { echo "disk full" >&2; exit 1; } ;;
    "delete cluster") rm -f clusters ;;
esac"#;

#[test]
fn kind_is_asked_to_create_load_stop_start_and_delete() {
    let sandbox = Sandbox::new();
    let bin = sandbox.bin();
    write_script(&bin.join("kind"), KIND);
    write_script(&bin.join("docker"), r#"echo "docker $*" >> "$(dirname "$0")/calls""#);
    let dir = sandbox.cluster_dir("shop");
    // The calls since last asked, without those that only read.
    let changes = || {
        let calls = fs::read_to_string(bin.join("calls")).unwrap().replace(dir.to_str().unwrap(), "DIR");
        fs::remove_file(bin.join("calls")).unwrap();
        calls.lines().filter(|call| !call.starts_with("kind get")).map(str::to_owned).collect::<Vec<_>>()
    };
    let create = "kind create cluster --name=xianyun-shop --wait=180s --config DIR/kind.json --kubeconfig DIR/kubeconfig";
    let delete = "kind delete cluster --name=xianyun-shop --kubeconfig DIR/kubeconfig";

    let port = free_port();
    let config = format!("cluster: {{driver: kind, images: [--web.tar], ports: {{{port}: 30080}}}}");
    let project = sandbox.project("shop", &config);
    project.write("--web.tar", crate::support::images::tar(&[("manifest.json", b"[]")]));

    fs::write(bin.join("clusters"), "xianyun-shop\n").unwrap();
    assert_has(&project.fails(&["up"]), &["that this project did not make"]);
    project.ok(&["destroy", "--yes"]);
    assert_eq!(changes(), [""; 0]);
    fs::remove_file(bin.join("clusters")).unwrap();

    fs::write(bin.join("broken"), "").unwrap();
    assert_has(&project.fails(&["up"]), &["disk full"]);
    assert_eq!(project.state(), "incomplete");
    fs::remove_file(bin.join("broken")).unwrap();
    sandbox.project("real", NO_PODS).ok(&["up"]);
    project.ok(&["up"]);
    let load = format!("kind load image-archive --name=xianyun-shop {}/--web.tar", project.root().display());
    assert_eq!(changes(), [create, delete, create, &load]);
    assert_eq!(project.state(), "running");
    let given: Value = serde_json::from_slice(&fs::read(dir.join("kind.json")).unwrap()).unwrap();
    let mapping = json!([{"listenAddress": "127.0.0.1", "hostPort": port, "containerPort": 30080}]);
    assert_eq!(given["nodes"][0]["extraPortMappings"], mapping);

    project.ok(&["down", "--yes"]);
    assert_eq!(project.state(), "stopped");
    project.ok(&["up"]);
    let node = "xianyun-shop-control-plane";
    assert_eq!(changes(), [format!("docker stop -- {node}"), format!("docker start -- {node}")]);

    project.configure(&config.replace("30080", "30081"));
    assert_has(&project.fails(&["up"]), &["other `ports`", "xianyun destroy"]);
    project.ok(&["destroy", "--yes"]);
    assert_eq!(changes(), [delete]);
    assert!(!dir.exists() && !sandbox.home().join(".kube").exists());
}
