//! Checkpoints of real clusters. The store's own tests, in src/checkpoints, need none.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use testbed::eventually;

use super::apps::App;
use super::edit_mode::Running;
use super::*;
use crate::support::island::{USER, on_island, shell};
use crate::support::{Run, images};

/// A StatefulSet with a claim at /data and an emptyDir at /scratch.
fn database() -> Value {
    let mounts =
        json!([{"name": "data", "mountPath": "/data"}, {"name": "scratch", "mountPath": "/scratch"}]);
    let mut set = with_container(deployment("db", "exec /busybox sleep 9999"), "volumeMounts", mounts);
    set = with_container(set, "image", "store:1".into());
    set["kind"] = "StatefulSet".into();
    set["spec"]["volumeClaimTemplates"] = json!([claim("data")]);
    with_pod(set, "volumes", json!([{"name": "scratch", "emptyDir": {}}]))
}

fn with_data(job: Value) -> Value {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]);
    with_container(
        with_pod(job, "volumes", volumes),
        "volumeMounts",
        json!([{"name": "data", "mountPath": "/data"}]),
    )
}

fn listed(agent: &mut Agent) -> Vec<Value> {
    agent.ok("checkpoint_list", json!({}))["checkpoints"].as_array().unwrap().clone()
}

#[test]
fn what_a_check_wiped_comes_back_with_its_objects_and_images_and_a_deploy_goes_on_from_there() {
    let Some(mut agent) = Agent::with_pods() else { return };
    let project = agent.project.clone();
    let in_db = |script: &str| project.ok(&["kubectl", "exec", "db-0", "--", "sh", "-c", script]);
    project.write("store.tar", images::archive("store:1", "old\n"));
    project.write("app.yaml", yaml(&[database()]));
    project.write("tidy.yaml", yaml(&[with_data(job("tidy", "rm /data/rows"))]));
    project.configure(
        "cluster: {images: [store.tar]}
deployers: {app: {manifests: [app.yaml], stable_for: 1s}}
checks: {tidy: {job: tidy.yaml}}",
    );
    agent.deploy();
    in_db("echo rows >/data/rows; /busybox chown 999:70 /data/rows; echo notes >/scratch/notes");
    let verdict = agent.ok("verify", json!({}));
    in_db("[ ! -e /data/rows ] && echo later >/scratch/notes");

    project.write("store.tar", images::archive("store:1", "new\n"));
    project.write("app.yaml", yaml(&[database(), with_data(job("migrate", "echo more >>/data/rows"))]));
    agent.deploy();
    let restored = agent.ok("checkpoint_restore", json!({"checkpoint": verdict["checkpoint"]}));
    let look = "/busybox cat /index.html /data/rows; /busybox stat -c %u:%g /data/rows";
    assert_eq!(in_db(&format!("{look}; /busybox cat /scratch/notes")), "old\nrows\n999:70\nnotes\n");
    assert!(!agent.exists("job/migrate"));
    let all = listed(&mut agent);
    assert_eq!(all[0]["id"], restored["checkpoint"]);
    let before = Vec::from_iter(all.iter().map(|checkpoint| checkpoint["before"].as_str().unwrap()));
    assert_eq!(before, ["checkpoint restore", "deploy", "verify", "deploy"]);

    assert_eq!(agent.failure("verify", json!({}))["reason"], "outdated");
    agent.deploy();
    assert_eq!(in_db(look), "new\nrows\nmore\n999:70\n");
    a_killed_save_leaves_nothing_paused(&project);
    agent.ok("checkpoint_save", json!({"name": "seed"}));
    agent.answer("destroy", json!({}), &["Checkpoints", ", among them seed"], true);
}

fn a_killed_save_leaves_nothing_paused(project: &TestProject) {
    let is_paused = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/status"))
            .is_ok_and(|status| !status.contains("TracerPid:\t0\n"))
    };
    let (mut random, processes) = (fastrand::Rng::with_seed(19), project.sandbox.cluster_processes());
    let (etcd, mut hits) = (project.sandbox.cluster_process("--data-dir").unwrap(), 0);
    for round in 0..5 {
        let mut save = project.command(&["checkpoint", "save", &format!("killed-{round}")]);
        let mut save = save.stdout(Stdio::null()).spawn().unwrap();
        while !is_paused(&etcd) && save.try_wait().unwrap().is_none() {}
        std::thread::sleep(Duration::from_micros(random.u64(..3000)));
        hits += usize::from(is_paused(&etcd));
        save.kill().unwrap();
        save.wait().unwrap();
        eventually("nothing is paused", || !processes.iter().any(is_paused));
    }
    assert!(hits > 0, "no kill came during a pause");
}

#[test]
fn a_checkpoint_has_the_image_that_ran_though_the_cluster_is_stopped_or_up_replaces_it() {
    let Some(mut agent) = Agent::with_pods() else { return };
    let project = agent.project.clone();
    let archive = |page: &str| project.write("store.tar", images::archive("store:1", page));
    let restored = |checkpoint: &str| {
        project.ok(&["checkpoint", "restore", checkpoint]);
        project.ok(&["kubectl", "exec", "db-0", "--", "/busybox", "cat", "/index.html"])
    };
    project.write("app.yaml", yaml(&[database()]));
    project.configure("cluster: {images: [store.tar]}\ndeployers: {app: {manifests: [app.yaml]}}");
    archive("first");
    agent.deploy();
    archive("second");
    let undo = project.json(&["deploy", "--up"])["checkpoint"].clone();
    project.ok(&["down", "--yes"]);
    project.ok(&["checkpoint", "save", "stopped"]);
    assert_eq!(restored(undo.as_str().unwrap()), "first");
    assert_eq!(restored("stopped"), "second");

    archive("third");
    project.ok(&["up"]);
    assert_eq!(restored(listed(&mut agent)[0]["id"].as_str().unwrap()), "second");
}

#[test]
fn what_is_written_during_a_long_build_is_in_the_deploys_checkpoint() {
    let Some(mut agent) = Agent::shared() else { return };
    let project = agent.project.clone();
    project.write("slow/Dockerfile", "FROM localhost/busybox:1\nRUN sleep 15\n");
    project.write("app.yaml", yaml(&[config_map("image", "shop/slow")]));
    project.configure(
        "builds: {slow: {image: shop/slow, context: slow}}\n\
         deployers: {app: {manifests: [app.yaml], namespace: slow-build}}",
    );
    agent.kubectl("create namespace slow-build");
    let newest = || project.json(&["checkpoint", "list"])["checkpoints"][0]["id"].clone();
    let (before, deploy) = (newest(), agent.client.start("deploy", json!({})));
    eventually("the save that runs during the build is done", || newest() != before);
    let early = newest();
    agent.kubectl("create -n slow-build configmap meanwhile");
    let checkpoint = report(&agent.client.finish(deploy), 0)["checkpoint"].clone();
    assert!(checkpoint != early && checkpoint == newest(), "{checkpoint}");
}

#[test]
fn a_killed_restore_leaves_the_objects_and_the_volumes_of_one_state() {
    let Some(mut agent) = Agent::with_pods() else { return };
    let (project, mut random) = (agent.project.clone(), fastrand::Rng::with_seed(19));
    project.write("store.tar", images::archive("store:1", ""));
    project.write("app.yaml", yaml(&[database()]));
    project.configure("cluster: {images: [store.tar]}\ndeployers: {app: {manifests: [app.yaml]}}");
    agent.deploy();
    let in_db = |script: &str| project.command(&["kubectl", "exec", "db-0", "--", "sh", "-c", script]);
    let set = |state: &str| {
        project.ok(&["kubectl", "label", "--overwrite", "statefulset/db", &format!("state={state}")]);
        Run::of(&mut in_db(&format!("echo -n {state} >/data/state"))).ok();
    };
    set("saved");
    agent.ok("checkpoint_save", json!({"name": "saved"}));

    let folder = project.sandbox.cluster_dir("shop");
    let has = |path: &str| folder.join(path).exists();
    let is_unpacking = || has("restore.partial");
    let is_stopping = || project.sandbox.cluster_process("kubelet.json").is_none();
    let is_decided = || has("restore") || has("restore.partial/old");
    let mut states = Vec::new();
    for is_due in [&is_unpacking as &dyn Fn() -> bool, &is_stopping, &is_decided] {
        set("later");
        let mut restore = project.command(&["checkpoint", "restore", "saved"]);
        let mut restore = restore.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while !is_due() && restore.try_wait().unwrap().is_none() {}
        std::thread::sleep(Duration::from_micros(random.u64(..3000)));
        restore.kill().unwrap();
        restore.wait().unwrap();

        project.ok(&["up"]);
        eventually("the pod runs", || in_db("true").output().unwrap().status.success());
        let state = agent.kubectl("get statefulset/db --output=jsonpath={.metadata.labels.state}");
        assert_eq!(Run::of(&mut in_db("/busybox cat /data/state")).ok(), state);
        assert!(!is_unpacking() && !is_decided());
        states.push(state);
    }
    assert!(states[0] == "later" && states[2] == "saved", "{states:?}");
}

#[test]
fn each_change_gets_a_checkpoint_and_one_that_cannot_asks_a_person() {
    let mut agent = Agent::without_pods();
    let change = |agent: &Agent, value: &str| agent.manifests("app", &yaml(&[config_map("app", value)]));
    let value =
        |agent: &Agent| agent.kubectl("get configmap/app --namespace=app --output=jsonpath={.data.value}");
    change(&agent, "1");
    assert_eq!(agent.deploy()["checkpoint"], listed(&mut agent)[0]["id"]);
    assert_eq!(agent.deploy().get("checkpoint"), None);

    // Leases are renewed all the time, and are no change.
    let seed = agent.ok("checkpoint_save", json!({"name": "seed"}));
    assert_has(&agent.error("checkpoint_save", json!({"name": "seed"})), &["already"]);
    assert_has(
        &agent.error("checkpoint_restore", json!({"checkpoint": "sead"})),
        &["no checkpoint \"sead\""],
    );
    agent.kubectl("annotate leases --all --namespace=kube-system renewed=yes");
    change(&agent, "2");
    assert_eq!(agent.deploy()["checkpoint"], seed["id"]);

    let deep = agent.project.sandbox.cluster_dir("shop").join("etcd/deep");
    fs::create_dir_all(deep.join("d/".repeat(300))).unwrap();
    change(&agent, "3");
    assert_has(&agent.error("deploy", json!({})), &["no checkpoint could be saved", "asks a person"]);
    agent.answer("deploy", json!({}), &["cannot be undone", "deeper than"], false);
    assert_has(&agent.project.fails(&["deploy"]), &["cannot be undone", "--yes"]);
    assert_eq!(value(&agent), "2");
    agent.answer("deploy", json!({}), &["cannot be undone"], true);
    assert_eq!(value(&agent), "3");
    change(&agent, "watched");
    let mut watching = agent.project.command(&["run", "--yes"]);
    let watching = Running(watching.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    eventually("`run` goes on without one too", || value(&agent) == "watched");
    drop(watching);
    fs::remove_dir_all(&deep).unwrap();
    agent.ok("checkpoint_save", json!({"name": "mended"}));

    fs::write(deep, Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(2 << 20))).unwrap();
    agent.ok("checkpoint_save", json!({"name": "large"}));
    change(&agent, "4");
    let limited = Run::of(agent.project.command(&["deploy"]).env("XIANYUN_CHECKPOINT_LIMIT", "1Mi"));
    assert_has(&limited.fails(), &["store of checkpoints is full", "--yes"]);

    agent.answer("checkpoint_delete", json!({"checkpoint": "mended"}), &["mended", "cannot be undone"], true);
    agent.kubectl("create configmap by-hand");
    let undeployed = agent.project.json(&["undeploy", "--yes", "app"]);
    let newest = listed(&mut agent).remove(0);
    assert!(newest["id"] == undeployed["checkpoint"] && newest["before"] == "undeploy", "{newest}");
    agent.project.ok(&["down", "--yes"]);
    assert_has(&agent.project.ok(&["checkpoint", "restore", "seed"]), &["undoes this"]);
    assert_eq!(value(&agent), "1");
}

#[test]
fn a_hook_of_up_gets_a_checkpoint_before_it() {
    let mut agent = Agent::shared_without_pods();
    let newest = |agent: &Agent| agent.project.json(&["checkpoint", "list"])["checkpoints"][0].clone();
    for key in ["pre_up", "post_up"] {
        agent.kubectl(&format!("create namespace before-{}", key.replace('_', "-")));
        let before = newest(&agent);
        agent.configure(&format!("hooks: {{{key}: ['true']}}"));
        agent.answer("up", json!({}), &["hooks"], true);
        assert!(newest(&agent)["id"] != before["id"] && newest(&agent)["before"] == "up", "{key}");
    }
}

#[test]
fn other_drivers_have_no_checkpoints() {
    let project = Sandbox::new().project("shop", "cluster: {driver: kind}");
    for command in [&["list"][..], &["save", "seed"], &["restore", "seed"]] {
        assert_has(&project.fails(&[&["checkpoint"], command].concat()), &["only the `native` driver"]);
    }
}

/// `XIANYUN_TEST_ROUNDS` sets how often.
#[test]
fn an_ordinary_users_postgres_under_load_comes_back_with_every_committed_transaction() {
    on_island(|| {
        let Some(notes) = App::copy("examples/notes") else { return };
        let own = notes.project.sandbox.path().display();
        shell(&format!(
            "chown {USER}:{USER} {own} {own}/cache; chown -R {USER}:{USER} {own}/projects {own}/home"
        ));
        notes.project.configure("cluster: {network: true}\ndeployers: {db: {manifests: [k8s/db.yaml]}}");
        let run = |args: &[&str]| Run::of(notes.command(args).uid(USER).gid(USER)).ok();
        let in_db = |script: &str| {
            let script =
                format!("export PGUSER=postgres PGHOST=127.0.0.1 PGPASSWORD=$POSTGRES_PASSWORD; {script}");
            run(&["kubectl", "exec", "deploy/db", "--", "sh", "-ec", &script]).trim().to_owned()
        };
        let query = |sql: &str| in_db(&format!("psql --tuples-only --no-align --command \"{sql}\""));
        run(&["up", "--yes"]);
        run(&["deploy"]);
        in_db("pgbench --initialize --scale=2 --quiet");
        query("ALTER TABLE pgbench_history ADD transaction xid8 DEFAULT pg_current_xact_id()");

        for round in 0..std::env::var("XIANYUN_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap()) {
            let count = || query("SELECT count(*) FROM pgbench_history").parse::<u64>().unwrap();
            let at_first = count();
            // Postgres's own checkpoints keep it writing its tables as well as its log.
            in_db(
                "pgbench --no-vacuum --client=4 --time=600 >/dev/null 2>&1 &
                 (while psql --command CHECKPOINT; do sleep 0.2; done) >/dev/null 2>&1 &",
            );
            eventually("pgbench runs", || count() > at_first + 200);
            let committed = query("SELECT pg_current_snapshot(), count(*) FROM pgbench_history");
            let (snapshot, committed) = committed.split_once('|').unwrap();
            let name = format!("round-{round}");
            run(&["checkpoint", "save", &name]);
            query("TRUNCATE pgbench_history");
            run(&["checkpoint", "restore", &name]);

            let visible = format!("pg_visible_in_snapshot(transaction, '{snapshot}')");
            assert_eq!(query(&format!("SELECT count(*) FROM pgbench_history WHERE {visible}")), committed);
            let sums = query(
                "SELECT sum(delta) FROM pgbench_history UNION SELECT sum(abalance) FROM pgbench_accounts \
                 UNION SELECT sum(tbalance) FROM pgbench_tellers UNION SELECT sum(bbalance) FROM pgbench_branches",
            );
            assert_eq!(sums.lines().count(), 1, "the books do not balance: {sums}");
            eprintln!("round {round}: all {committed} transactions are there");
        }
        run(&["destroy", "--yes"]);
        assert!(!notes.project.sandbox.cluster_dir("notes").exists());
    });
}
