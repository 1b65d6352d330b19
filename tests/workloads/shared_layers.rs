//! The layers that nodes share: what a pod sees of them, and how long they are kept.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use super::apps::App;
use super::built_images::page_in;
use super::servers::Registry;
use super::*;
use crate::support::island::{USER, on_island, shell};
use crate::support::{Run, disk_use, images};

/// Enough to make a layer worth sharing, since it does not compress.
pub fn ballast(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; 2 << 20];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn layers(sandbox: &Sandbox) -> Vec<PathBuf> {
    let entries = fs::read_dir(sandbox.state().join("layers")).unwrap();
    let mut layers = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    layers.sort();
    layers
}

/// The third layer deletes files of the second. The last is too small to be shared.
const DOCKERFILE: &str = "FROM python:3.12-slim
RUN mkdir -p /kept /emptied && touch /kept/gone /kept/stays /emptied/old
RUN rm -r /kept/gone /emptied && mkdir /emptied && echo owned >/emptied/new && chown 999:70 /emptied/new \
 && chmod 4640 /emptied/new && ln /emptied/new /kept/same
COPY ballast /
COPY page /
";
const LOOK: &str =
    "ls /kept /emptied | xargs; stat -c '%u:%g %a %h' /kept/same; cat /page; python -c 'print(6 * 7)'";

#[test]
fn an_ordinary_users_worktree_runs_the_main_clusters_layers_and_outlives_it() {
    on_island(|| {
        let Some(app) = App::copy("examples/shop") else { return };
        let (main, sandbox) = (&app.project, &app.project.sandbox);
        main.configure(
            "cluster: {network: true}\nbuilds: {web: {image: shop/web, context: image}}\n\
             deployers: {app: {manifests: [app.yaml]}}",
        );
        let cache = with_container(deployment("cache", "sleep 600"), "image", "redis:7".into());
        let objects = [
            with_container(deployment("web", "sleep 600"), "image", "shop/web".into()),
            object("v1", "ServiceAccount", "cache", json!({})),
            with_pod(cache, "serviceAccountName", "cache".into()),
        ];
        main.write("app.yaml", yaml(&objects));
        main.write("image/Dockerfile", DOCKERFILE);
        main.write("image/ballast", ballast(0));
        main.write("image/page", "main\n");
        main.commit();
        let b = main.worktree("b");
        b.write("image/page", "b\n");
        let own = sandbox.path().display();
        shell(&format!(
            "chown {USER}:{USER} {own} {own}/cache; chown -R {USER}:{USER} {own}/projects {own}/home"
        ));
        let run = |project: &TestProject, args: &[&str]| {
            Run::of(app.command(args).current_dir(project.root()).uid(USER).gid(USER)).ok()
        };
        let assert_runs = |project: &TestProject, page: &str| {
            let seen = run(project, &["kubectl", "exec", "deploy/web", "--", "sh", "-c", LOOK]);
            assert_eq!(seen, format!("/emptied: new /kept: same stays\n999:70 4640 2\n{page}\n42\n"));
            assert_has(
                &run(project, &["kubectl", "exec", "deploy/cache", "--", "redis-cli", "-v"]),
                &["redis-cli 7"],
            );
        };

        run(main, &["up", "--yes"]);
        run(main, &["deploy"]);
        assert_runs(main, "main");
        run(main, &["checkpoint", "save", "first"]);
        let shared = layers(sandbox);
        assert_eq!(shared.len(), 5, "{shared:?}");

        run(&b, &["up", "--from=first"]);
        assert_runs(&b, "main");
        run(&b, &["deploy"]);
        run(main, &["destroy", "--yes"]);
        run(&b, &["restart", "web"]);
        assert_runs(&b, "b");
        assert_eq!(layers(sandbox), shared);
        let own_copies = ["node/var-lib/containerd", "checkpoints"];
        let own_copies = own_copies.map(|part| disk_use(&sandbox.cluster_dir("shop-b").join(part)));
        assert!(own_copies.iter().sum::<u64>() < 20 << 20, "{own_copies:?}");

        // A deploy brings back what a person has deleted.
        fs::remove_dir_all(sandbox.state().join("layers")).unwrap();
        run(&b, &["down", "--yes"]);
        run(&b, &["up"]);
        run(&b, &["deploy"]);
        assert_runs(&b, "b");

        run(&b, &["destroy", "--yes"]);
        assert_eq!(layers(sandbox), [] as [PathBuf; 0]);
    });
}

#[test]
fn a_layer_whose_unpacking_was_killed_is_unpacked_afresh() {
    let Some(mut agent) = Agent::shared() else { return };
    let (project, mut random) = (agent.project.clone(), fastrand::Rng::with_seed(21));
    project.write(
        "app.yaml",
        yaml(&[with_container(deployment("web", "sleep 600"), "image", "cut/web".into())]),
    );
    project.write("web/Dockerfile", "FROM localhost/busybox:1\nCOPY many /many\n");
    project.configure(
        "builds: {cut: {image: cut/web, context: web}}\n\
         deployers: {app: {manifests: [app.yaml], namespace: cut-layer}}",
    );
    let store = project.sandbox.state().join("layers");
    let is_half_unpacked = || {
        let all = walkdir::WalkDir::new(&store).max_depth(5).into_iter();
        let mut unfinished =
            all.filter_entry(|it| it.depth() != 1 || it.path().extension().is_some()).flatten();
        unfinished.any(|entry| entry.depth() == 5 && entry.path().parent().unwrap().ends_with("files/many"))
    };
    let mut hits = 0;
    for _ in 0..3 {
        for number in 0..2000 {
            project.write(format!("web/many/{number}"), Vec::from_iter((0..1024).map(|_| random.u8(..))));
        }
        let mut deploy =
            project.command(&["deploy"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while !is_half_unpacked() && deploy.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        deploy.kill().unwrap();
        deploy.wait().unwrap();
        hits += usize::from(is_half_unpacked());

        agent.deploy();
        let sum = "cat many/* | sha256sum";
        let on_host = Run::of(project.program("busybox").args(["sh", "-c", &format!("cd web; {sum}")])).ok();
        let pod = agent.kubectl("get pods -n cut-layer --sort-by=.metadata.creationTimestamp -o name");
        let in_pod =
            ["kubectl", "exec", "-n", "cut-layer", pod.lines().last().unwrap(), "--", "sh", "-c", sum];
        assert_eq!(project.ok(&in_pod), on_host);
        assert!(layers(&project.sandbox).iter().all(|layer| layer.extension().is_none()));
    }
    assert!(hits > 0, "no kill came during the unpacking");
}

#[test]
fn a_checkpoint_keeps_a_layer_that_the_node_has_let_go_and_is_damaged_without_it() {
    let Some(mut agent) = Agent::with_pods() else { return };
    let project = agent.project.clone();
    let mut idle = with_container(deployment("idle", "sleep 600"), "image", "shop/web".into());
    (idle["spec"]["replicas"], idle["spec"]["revisionHistoryLimit"]) = (0.into(), 0.into());
    project.write("app.yaml", yaml(&[idle]));
    project.write("web/Dockerfile", "FROM localhost/busybox:1\nCOPY ballast page /\n");
    project.configure(
        "builds: {web: {image: shop/web, context: web}}\ndeployers: {app: {manifests: [app.yaml]}}",
    );
    let mut counts = Vec::new();
    for edit in 0..24 {
        project.write("web/page", format!("edit {edit}"));
        project.write("web/ballast", ballast(edit));
        agent.deploy();
        if edit == 0 {
            agent.ok("checkpoint_save", json!({"name": "seed"}));
        }
        counts.push(layers(&project.sandbox).len());
    }
    // The base, the seed's, the last eleven, and those of the first checkpoints of a run and of an hour.
    assert!(counts[9] == 11 && counts[23] <= 15, "{counts:?}");

    let holds_first =
        |layer: &PathBuf| fs::read(layer.join("files/page")).is_ok_and(|page| page == b"edit 0");
    let (first, aside) =
        (layers(&project.sandbox).into_iter().find(holds_first).unwrap(), project.root().join("aside"));
    fs::rename(&first, &aside).unwrap();
    let refusal = agent.error("checkpoint_restore", json!({"checkpoint": "seed"}));
    assert_has(&refusal, &["seed is damaged, so nothing was changed", "a layer of"]);
    fs::rename(&aside, &first).unwrap();

    agent.ok("checkpoint_restore", json!({"checkpoint": "seed"}));
    let image = agent.kubectl("get deploy/idle -o jsonpath={.spec.template.spec.containers[0].image}");
    assert_eq!(page_in(&agent, "default", &image), "edit 0");
}

#[test]
fn an_image_that_has_a_layer_twice_runs() {
    on_island(|| {
        let project = Sandbox::new().project("shop", "cluster: {network: true}");
        let Some(registry) = Registry::start(&project).filter(|_| project.can_run_pods()) else { return };
        let busybox = fs::read(which::which_global("busybox").unwrap()).unwrap();
        let [base, empty] = [images::tar(&[("cat", &busybox)]), images::tar(&[])];
        let [first, second] =
            [b"first", b"other"].map(|page| images::tar(&[("page", page), ("ballast", &ballast(0))]));
        registry.push_oci("twice", &images::oci_of(&[&base, &empty, &empty, &first, &second, &first]));
        project.ok(&["up", "--yes"]);
        let mut agent = Agent::connect(project, "cluster: {network: true}");
        let reader =
            with_container(job("reader", ""), "image", format!("127.0.0.1:{}/twice:1", registry.port).into());
        agent.manifests("twice", &yaml(&[with_container(reader, "command", json!(["/cat", "/page"]))]));
        agent.deploy();
        assert_eq!(agent.kubectl("logs -n twice job/reader"), "first");
        assert_eq!(layers(&agent.project.sandbox).len(), 4);
    });
}
