//! A cluster for each worktree, and throwaway clusters.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};
use testbed::{Client, Era, eventually};

use super::{claim, deployment, job, object, report, serve, service, with_container, with_pod, yaml};
use crate::support::{Run, Sandbox, TestProject, assert_has, free_port, images, page_at};

fn with_volume(workload: Value) -> Value {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let mounts = json!([{"name": "data", "mountPath": "/data"}]);
    with_container(with_pod(workload, "volumes", volumes), "volumeMounts", mounts)
}

/// A page, and a migration that runs once for each volume.
fn write_app(project: &TestProject, page: &str, migration: &str) {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let rule = json!({"host": "shop.test", "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    let objects = [
        claim("data"),
        with_volume(job(
            "migrate",
            &format!("[ -e /data/migrated ] || {{ {migration} && touch /data/migrated; }}"),
        )),
        with_volume(deployment("web", &serve(page))),
        service("web"),
        object("networking.k8s.io/v1", "Ingress", "web", json!({"spec": {"rules": [rule]}})),
    ];
    project.write("app.yaml", yaml(&objects));
}

fn data_of(project: &TestProject) -> String {
    project.ok(&["kubectl", "exec", "deploy/web", "--", "ls", "/data"])
}

fn clusters(project: &TestProject) -> Vec<Value> {
    project.json(&["clusters"])["clusters"].as_array().unwrap().clone()
}

/// Starting a cluster takes a while, so these scenes share theirs.
#[test]
fn worktrees_have_clusters_of_their_own() {
    let port = free_port();
    let config = format!(
        "cluster: {{ingress: {port}, images: [ignored.tar]}}\ndeployers: {{app: {{manifests: [app.yaml]}}}}\n\
         checks: {{home: {{http: {{host: shop.test, contains: good}}}}}}"
    );
    let main = Sandbox::new().project("shop", &config);
    if !main.can_run_pods() {
        return;
    }
    write_app(&main, "good-main", "true");
    main.write(".gitignore", "ignored.tar");
    main.write("ignored.tar", images::archive("ignored:1", ""));
    main.commit();
    assert_eq!(main.json(&["up"])["ingress"], port);
    assert!(!main.ok(&["deploy", "--verify"]).contains("--fresh"));
    main.ok(&["kubectl", "exec", "deploy/web", "--", "touch", "/data/seeded"]);
    main.ok(&["checkpoint", "save", "seed"]);

    let b = each_server_judges_its_own_code(&main, port);
    // The archive that it borrows has not changed, so there is nothing to save.
    assert_eq!(b.json(&["deploy"]).get("checkpoint"), None);
    #[cfg(target_os = "linux")]
    one_more_cluster_needs_memory(&main);
    let moved = a_moved_worktree_keeps_its_cluster(&main, &b);
    a_removed_worktrees_cluster_stops_and_keeps_its_data(&main, &moved);
    a_broken_migration_fails_only_from_nothing(&main);
}

fn each_server_judges_its_own_code(main: &TestProject, main_port: u16) -> TestProject {
    let (b, third) = (main.worktree("b"), main.worktree("third"));
    write_app(&b, "broken", "true");
    write_app(&third, "good-third", "true");
    // One entry serves all worktrees.
    let entry = ["mcp", "start", "--cwd", main.folder()];
    let mut servers = [main, &b, &third].map(|project| Client::stdio(project.command(&entry), Era::Modern));
    let mut at_once = |tool: &str, inputs: [Value; 3], exit_codes: [i64; 3]| {
        let calls = Vec::from_iter(servers.iter_mut().zip(inputs).map(|(it, input)| it.start(tool, input)));
        let replies = servers.iter_mut().zip(calls).map(|(server, call)| server.finish(call));
        Vec::from_iter(replies.zip(exit_codes).map(|(reply, code)| report(&reply, code)))
    };
    let each =
        |reports: &[Value], pointer| json!(Vec::from_iter(reports.iter().map(|it| it.pointer(pointer))));

    let ups = at_once("up", [json!({}), json!({}), json!({})], [0; 3]);
    assert_eq!(each(&ups, "/name"), json!(["shop", "shop-b", "shop-third"]));
    assert_eq!(each(&ups, "/from"), json!([null, "seed", "seed"]));
    assert_eq!(ups[0]["ingress"], main_port);

    let input = json!({"verify": true, "timeout": "60s"});
    let verdicts =
        at_once("deploy", [json!({"verify": true, "worktree": "main"}), input.clone(), input], [0, 1, 0]);
    assert_eq!(each(&verdicts, "/source/branch"), json!(["main", "b", "third"]));
    assert_eq!(each(&verdicts, "/verify/passed"), json!([true, false, true]));
    assert_eq!(verdicts[1]["verify"]["failures"][0]["name"], "home");
    let pages =
        Vec::from_iter(ups.iter().map(|up| page_at(up["ingress"].as_u64().unwrap() as u16, "shop.test")));
    assert_eq!(pages, ["good-main\n", "broken\n", "good-third\n"]);

    b.ok(&["kubectl", "exec", "deploy/web", "--", "touch", "/data/of-b"]);
    let seeded = "migrated\nseeded\n";
    assert_eq!([main, &b, &third].map(data_of), [seeded, "migrated\nof-b\nseeded\n", seeded]);
    let key = |cluster| fs::read(main.sandbox.cluster_dir(cluster).join("pki/ca.crt")).unwrap();
    assert_ne!(key("shop"), key("shop-b"));
    assert_has(servers[1].call("up", json!({"from": "seed"})).refusal(), &["exists already"]);
    third.ok(&["destroy", "--yes"]);
    main.git("worktree remove --force ../third");
    b
}

#[cfg(target_os = "linux")]
fn one_more_cluster_needs_memory(main: &TestProject) {
    if !rustix::process::geteuid().is_root() {
        return testbed::skip("only root can stand in for /proc/meminfo");
    }
    let c = main.worktree("c");
    assert_has(&c.fails(&["up", "--from=other"]), &["main cluster shop has no checkpoint"]);
    c.write("meminfo", "MemAvailable:   102400 kB\n");
    let mut up = c.program("unshare");
    up.args([
        "--mount",
        "sh",
        "-c",
        r#"mount --bind meminfo /proc/meminfo && exec "$0" up"#,
        crate::support::XIANYUN,
    ]);
    assert_has(&Run::of(&mut up).fails(), &["only 100.00 MiB is available", "\n  shop (", "\n  shop-b ("]);
    assert_eq!(clusters(main).len(), 2);
}

fn a_moved_worktree_keeps_its_cluster(main: &TestProject, b: &TestProject) -> TestProject {
    let port = b.json(&["status"])["ingress"].clone();
    main.git("worktree move ../b ../moved");
    let moved = main.at("../moved");
    assert_has(&data_of(&moved), &["of-b"]);
    eventually("the cluster knows its new folder", || clusters(main)[1]["folder"] == moved.folder());
    let up = moved.json(&["up"]);
    assert_eq!((&up["name"], &up["ingress"]), (&json!("shop-b"), &port));
    moved
}

fn a_removed_worktrees_cluster_stops_and_keeps_its_data(main: &TestProject, moved: &TestProject) {
    assert!(clusters(main)[1]["memory"].as_u64().unwrap() > 100 << 20);
    main.git(&format!("worktree remove --force {}", moved.folder()));
    // Another worktree of the same name is not the same worktree.
    main.git("worktree add --quiet --detach ../b");
    assert_eq!(main.at("../b").json(&["status"])["name"], "shop-b-2");
    let folder = main.sandbox.cluster_dir("shop-b");
    eventually("it stops", || clusters(main)[1]["state"] == "stopped");
    eventually("its processes end", || crate::support::processes::working_under(&folder).is_empty());
    assert_eq!(clusters(main)[1]["abandoned"], true);
    assert!(folder.join("etcd").exists());

    let destroyed = main.mcp().call_answering("destroy", json!({"cluster": "shop-b"}), |question| {
        assert_has(question, &["shop-b", moved.folder()]);
        testbed::accept()
    });
    assert_eq!(report(&destroyed, 0)["changed"], true);
    assert!(!folder.exists());
    assert_eq!((clusters(main).len(), main.state()), (1, "running".to_owned()));
}

fn a_broken_migration_fails_only_from_nothing(main: &TestProject) {
    write_app(main, "good-main", "no-such-command");
    assert_has(
        &main.ok(&["deploy", "--verify"]),
        &["not checked: Job default/migrate: ", "`verify --fresh`"],
    );
    let fresh = report(&main.mcp().call("verify", json!({"fresh": true})), 1);
    super::assert_failure(&fresh["failures"][0], "job_failed", &["no-such-command"]);
    assert_eq!((clusters(main).len(), data_of(main)), (1, "migrated\nseeded\n".to_owned()));

    // On the old data it works, which is what an upgrade would meet.
    let upgrade = report(&main.mcp().call("verify", json!({"from": "seed"})), 0);
    assert_eq!(upgrade["checks_passed"], json!(["home"]));
    assert_eq!(clusters(main).len(), 1);
}

#[test]
fn a_throwaway_cluster_goes_even_if_its_command_is_killed() {
    let config = "cluster: {pods: never}\ndeployers: {app: {manifests: [app.yaml]}}\n\
                  hooks: {pre_deploy: ['\"$XIANYUN\" status >seen.tmp; mv seen.tmp seen; sleep 600']}";
    let project = Sandbox::new().project("shop", config);
    project.write("app.yaml", yaml(&[claim("data")]));
    let mut verify = project.command(&["verify", "--fresh"]);
    let mut verify = verify.env("XIANYUN", crate::support::XIANYUN).stderr(Stdio::null()).spawn().unwrap();
    let seen = project.root().join("seen");
    eventually("the hook runs", || seen.exists());
    assert_has(&fs::read_to_string(seen).unwrap(), &["shop-fresh-", "running"]);
    verify.kill().unwrap();
    verify.wait().unwrap();
    eventually("the cluster is gone", || clusters(&project).is_empty());
    assert_eq!(project.sandbox.cluster_processes(), [0; 0]);
}

#[test]
fn a_second_clone_gets_a_cluster_in_place_of_a_refusal() {
    let main = Sandbox::new().project("shop", "cluster: {pods: never}");
    main.commit();
    main.ok(&["up"]);
    main.git("clone --quiet . ../second");
    let second = main.at("../second");
    assert_eq!(second.json(&["up"])["name"], "shop-second");
    main.ok(&["destroy", "--yes"]);
    assert_eq!(
        (&second.json(&["status"])["name"], second.state()),
        (&json!("shop-second"), "running".to_owned())
    );
}
