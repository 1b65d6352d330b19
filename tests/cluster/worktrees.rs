//! Which project and cluster a call means. No test here starts a cluster.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};
use testbed::{Client, Era, HttpServer};

use crate::support::{Sandbox, TestProject, assert_has, write_script};

const SHOP: &str = "version: 1\nname: shop\ndeployers: {app: {manifests: [k8s]}}\n";
const SETTINGS: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}\n";
/// What a `deploy` says once it has settled on a project.
const GOES_ON: &str = "does not exist; `xianyun up` creates it";

fn repository() -> TestProject {
    let main = Sandbox::new().project("shop", SHOP);
    main.write("k8s/settings.yaml", SETTINGS);
    main.commit();
    main
}

/// The entry that `mcp install` writes in `installed`, started by a client in `start`.
fn server(installed: &TestProject, start: &TestProject, era: Era) -> Client {
    Client::stdio(start.command(&["mcp", "start", "--cwd", installed.folder()]), era)
}

#[track_caller]
fn assert_means(status: &Value, project: &TestProject, cluster: &str) {
    assert_eq!((&status["source"]["folder"], &status["name"]), (&json!(project.folder()), &json!(cluster)));
}

/// Whether `up` would ask for the network. A hook makes it ask in any case, so that nothing starts.
fn asks_for_network(project: &TestProject) -> bool {
    let mut client = project.mcp();
    let call = client.start("up", json!({}));
    client.finish(call).question().contains("Network for")
}

/// A repository whose project has been allowed the network, and has a git-ignored secret.
fn trusted_repository() -> TestProject {
    let main = Sandbox::new().project("shop", "cluster: {network: true}\nhooks: {pre_up: ['false']}");
    main.write(".gitignore", ".env\n");
    main.write(".env", "A=b\n");
    main.commit();
    assert_has(&main.fails(&["up", "--yes"]), &["pre_up"]);
    main
}

#[test]
fn source_tells_the_folder_branch_commit_and_edits() {
    let main = repository();
    let (b, commit) = (main.worktree("b"), main.git("rev-parse HEAD"));
    let source = |project: &TestProject| project.json(&["status"])["source"].clone();
    assert_eq!(source(&b), json!({"folder": b.folder(), "branch": "b", "commit": commit, "dirty": false}));
    b.git("checkout --quiet --detach");
    b.write("k8s/new.yaml", "");
    assert_eq!(source(&b), json!({"folder": b.folder(), "commit": commit, "dirty": true}));
    assert_eq!(source(&main)["dirty"], false);
}

#[test]
fn a_change_of_mode_is_no_edit_where_git_is_told_so() {
    let main = repository();
    fs::set_permissions(main.root().join("xianyun.yaml"), PermissionsExt::from_mode(0o755)).unwrap();
    assert_eq!(main.json(&["status"])["source"]["dirty"], true);
    main.git("config core.fileMode false");
    assert_eq!(main.json(&["status"])["source"]["dirty"], false);
}

#[test]
fn a_project_without_git_or_in_an_ignored_folder_is_only_itself() {
    let main = repository();
    main.write(".gitignore", "target\n");
    main.commit();
    let b = main.worktree("b");
    b.write("target/tmp/xianyun.yaml", SHOP);
    for project in [b.at("target/tmp"), main.sandbox.project("plain", SHOP)] {
        let status = project.json(&["status", "--worktree", project.folder()]);
        assert_eq!(
            (&status["source"], &status["name"]),
            (&json!({"folder": project.folder()}), &json!("shop"))
        );
        assert_has(
            &project.fails(&["status", "--worktree", main.folder()]),
            &["no worktree of this project"],
        );
    }
}

#[test]
fn the_input_takes_a_branch_or_a_path_of_this_repository_alone() {
    let main = repository();
    let (b, other) = (main.worktree("b"), main.sandbox.project("other", ""));
    other.commit();
    main.git("worktree add --quiet -b feature/x inner/c");
    let mut client = main.mcp();
    for (named, project, cluster) in [
        ("b", &b, "shop-b"),
        (&format!("{}/k8s/settings.yaml", b.folder()), &b, "shop-b"),
        ("feature/x", &main.at("inner/c"), "shop-c"),
        ("inner/c/k8s", &main.at("inner/c"), "shop-c"),
        ("main", &main, "shop"),
    ] {
        assert_means(client.call("status", json!({"worktree": named})).data(), project, cluster);
    }
    for named in [other.folder(), "no-such-branch", "/", "../b/missing", "--help"] {
        let reply = client.call("status", json!({"worktree": named}));
        assert_has(reply.text(), &["neither a path", &format!("{} (b)", b.folder()), "(feature/x)"]);
    }
}

#[test]
fn a_project_in_a_subfolder_has_its_counterpart_in_a_worktree() {
    let main = Sandbox::new().folder("mono");
    main.write("apps/shop/xianyun.yaml", SHOP);
    main.commit();
    let b = main.worktree("b");
    let (ours, theirs) = (main.at("apps/shop"), b.at("apps/shop"));
    assert_means(&ours.json(&["status", "--worktree=b"]), &theirs, "shop-b");
    assert_means(server(&ours, &b, Era::Modern).call("status", json!({})).data(), &theirs, "shop-b");
}

#[test]
fn the_worktrees_of_a_bare_repository_each_have_a_cluster() {
    let origin = repository();
    origin.git("clone --quiet --bare . ../bare.git");
    let bare = origin.at("../bare.git");
    let (one, two) = (bare.worktree("one"), bare.worktree("two"));
    assert_means(&one.json(&["status"]), &one, "shop-one");
    assert_means(&one.json(&["status", "--worktree=two"]), &two, "shop-two");
}

#[test]
fn a_submodule_is_a_main_checkout_with_worktrees_of_its_own() {
    let origin = repository();
    let outer = origin.sandbox.folder("outer");
    outer.commit();
    outer.git("submodule add --quiet ../shop sub");
    let sub = outer.at("sub");
    sub.git("worktree add --quiet ../../b");
    let b = outer.at("../b");
    assert_means(&sub.json(&["status", "--worktree=b"]), &b, "shop-b");
    assert_means(&b.json(&["status", "--worktree", sub.folder()]), &sub, "shop");
}

#[test]
fn a_nested_worktree_without_the_file_does_not_get_the_main_checkouts() {
    let main = Sandbox::new().folder("shop");
    main.commit();
    main.configure(SHOP);
    main.git("worktree add --quiet inner");
    assert_has(&main.at("inner").fails(&["status"]), &["the worktree", "has no xianyun.yaml"]);
}

#[test]
fn the_server_follows_the_folder_that_the_client_started_it_in() {
    let main = repository();
    let b = main.worktree("b");
    for (installed, start, meant, cluster) in [
        (&main, &b.at("k8s"), &b, "shop-b"),
        (&b, &main, &main, "shop"),
        (&b, &main.sandbox.folder("elsewhere"), &b, "shop-b"),
    ] {
        assert_means(server(installed, start, Era::Modern).call("status", json!({})).data(), meant, cluster);
    }
}

#[test]
fn the_server_follows_the_clients_root_in_both_eras() {
    let main = repository();
    let b = main.worktree("b");
    let roots = json!({"roots": [{"uri": format!("file://{}", b.folder().replace('b', "%62"))}]});

    let mut client = server(&main, &main, Era::Legacy).with_capabilities(json!({"roots": {}}));
    let call = client.start("status", json!({}));
    let asked = client.wait_for(|message| message["method"] == "roots/list");
    client.send(json!({"id": asked["id"], "result": roots}));
    assert_means(client.finish(call).data(), &b, "shop-b");

    let mut client =
        server(&main, &main, Era::Modern).with_capabilities(json!({"roots": {}, "elicitation": {}}));
    let mut call = |params: Value| client.request("tools/call", params);
    let asks_for_roots =
        |reply: &testbed::Reply| reply.0["result"]["inputRequests"]["roots"]["method"] == "roots/list";
    assert!(asks_for_roots(&call(json!({"name": "destroy"}))));
    let question = call(json!({"name": "destroy", "inputResponses": {"roots": roots}}));
    assert!(asks_for_roots(&question));
    let answers = json!({"roots": roots, "confirm": testbed::accept()});
    let done = call(json!({"name": "destroy", "requestState": question.state(), "inputResponses": answers}));
    assert_eq!(done.data()["name"], "shop-b");
}

#[test]
fn a_question_and_the_command_for_a_person_name_the_worktree() {
    let main = repository();
    let b = main.worktree("b");
    let declined = server(&main, &b, Era::Modern).call_answering("destroy", json!({}), |question| {
        assert_has(question, &[&format!("Worktree: `{} (b)`", b.folder()), "shop-b"]);
        testbed::decline()
    });
    assert_has(declined.text(), &[&format!("A person can run this in {}:", b.folder())]);
    assert_eq!(main.sandbox.audit().last().unwrap()["cwd"], b.folder());
}

#[test]
fn newer_edits_in_a_worktree_stop_a_verdict_on_the_main_checkout() {
    let main = repository();
    let b = main.worktree("b");
    let mut client = main.mcp();
    let mut refusal = |tool, arguments| client.call(tool, arguments).refusal().to_owned();
    b.write("README.md", "No deploy reads this.");
    assert_has(&refusal("deploy", json!({})), &[GOES_ON]);

    let edits: [&dyn Fn(); 3] = [
        &|| b.write("k8s/settings.yaml", "edited"),
        &|| fs::remove_file(b.root().join("k8s/settings.yaml")).unwrap(),
        &|| {
            b.git("checkout --quiet .");
            b.write("k8s/settings.yml", "committed");
            b.commit();
        },
    ];
    for edit in edits {
        edit();
        for tool in ["deploy", "verify"] {
            assert_has(
                &refusal(tool, json!({})),
                &["newer edits", &format!("{} (b): k8s/settings.y", b.folder())],
            );
        }
    }
    for relative in [".", "k8s"] {
        assert_has(&refusal("deploy", json!({"worktree": relative})), &["newer edits"]);
    }
    assert_has(&refusal("deploy", json!({"worktree": main.folder()})), &["cluster shop does not exist"]);
    assert_has(&refusal("deploy", json!({"worktree": "main"})), &["cluster shop does not exist"]);
    assert_has(&refusal("deploy", json!({"worktree": "b"})), &["cluster shop-b does not exist"]);
    assert_has(&main.fails(&["deploy"]), &[GOES_ON]);
    main.write("k8s/settings.yaml", format!("# The last edit is here now.\n{SETTINGS}"));
    assert_has(&refusal("deploy", json!({})), &[GOES_ON]);
}

#[test]
fn over_http_the_folder_that_the_server_started_in_is_not_the_clients() {
    let main = repository();
    let b = main.worktree("b");
    b.write("k8s/settings.yaml", "edited");
    let server =
        HttpServer::start(b.command(&["mcp", "stream", "--no-auth", "--port=0", "--cwd", main.folder()]));
    let mut client = Client::http(server.url(), None, Era::Modern);
    assert_has(client.call("verify", json!({})).refusal(), &["newer edits", b.folder()]);
    assert_means(client.call("status", json!({"worktree": "b"})).data(), &b, "shop-b");
}

#[test]
fn a_client_in_a_second_clone_gets_no_verdict_on_the_first() {
    let main = repository();
    main.git("clone --quiet . ../second");
    let second = main.at("../second");
    let reply = server(&main, &second, Era::Modern).call("verify", json!({}));
    assert_has(reply.refusal(), &[second.folder(), "another copy of the project"]);
}

#[test]
fn a_worktree_has_the_permission_for_the_network_but_not_for_hooks() {
    let main = trusted_repository();
    main.ok(&["trust", "--hooks", "--yes"]);
    let b = main.worktree("b");
    assert!(!asks_for_network(&b));
    main.ok(&["trust", "--revoke"]);
    assert!(asks_for_network(&b));
}

#[test]
fn a_worktree_reads_a_git_ignored_file_from_the_main_checkout() {
    let main = Sandbox::new().project("shop", "deployers: {app: {kustomize: .}}");
    main.write("kustomization.yaml", "configMapGenerator: [{name: settings, envs: [.env]}]");
    main.commit();
    main.write(".env", "A=b\n");
    let b = main.worktree("b");
    let warnings = || b.json(&["config", "validate"])["warnings"].to_string();
    // A file that is merely not committed yet would be missing for everybody else too.
    assert_has(&warnings(), &[".env"]);
    main.write(".gitignore", ".env\n");
    assert_eq!(warnings(), "[]");
    symlink(main.root().join(".env"), b.root().join(".env")).unwrap();
    assert_eq!(warnings(), "[]");
    fs::remove_file(b.root().join(".env")).unwrap();
    symlink(main.sandbox.hosts_file(), b.root().join(".env")).unwrap();
    assert_has(&warnings(), &["leads outside"]);
}

#[test]
fn a_worktree_that_moves_while_its_cluster_is_stopped_keeps_it() {
    let main = Sandbox::new().project("shop", "cluster: {pods: never}");
    main.commit();
    let b = main.worktree("b");
    b.ok(&["up"]);
    b.ok(&["down", "--yes"]);
    main.git("worktree move ../b ../moved");
    assert_ne!(main.json(&["clusters"])["clusters"][0]["abandoned"], true);
    fs::create_dir(b.root()).unwrap();
    assert_eq!(main.at("../moved").json(&["status"])["name"], "shop-b");
}

#[test]
fn a_forged_link_gains_nothing_of_another_project() {
    let victim = trusted_repository();
    victim.worktree("real");
    let theirs = victim.root().join(".git");
    let forgeries: [&dyn Fn(&TestProject); 5] = [
        &|own| own.write(".git", format!("gitdir: {}/worktrees/real\n", theirs.display())),
        &|own| own.write(".git", format!("gitdir: {}\n", theirs.display())),
        &|own| symlink(&theirs, own.root().join(".git")).unwrap(),
        &|own| {
            own.write(".git", "gitdir: fake\n");
            own.write("fake/HEAD", "ref: refs/heads/main\n");
            own.write("fake/commondir", theirs.to_str().unwrap());
            own.write("fake/gitdir", format!("{}/.git\n", own.folder()));
        },
        &|own| {
            own.commit();
            own.write(".git/worktrees/x/HEAD", "ref: refs/heads/real\n");
            own.write(".git/worktrees/x/commondir", "../..\n");
            own.write(".git/worktrees/x/gitdir", theirs.to_str().unwrap());
        },
    ];
    for (number, forge) in forgeries.iter().enumerate() {
        let own = victim.sandbox.folder(&format!("own-{number}"));
        let file = fs::read_to_string(victim.root().join("xianyun.yaml")).unwrap();
        own.configure(&format!("{file}deployers: {{app: {{manifests: [.env]}}}}"));
        forge(&own);
        assert!(asks_for_network(&own), "{number}");
        assert_has(&own.json(&["config", "validate"])["warnings"].to_string(), &[".env does not exist"]);
        assert_has(&own.fails(&["status", "--worktree", victim.folder()]), &["neither a path"]);
        let status = server(&own, &victim, Era::Modern).call("status", json!({}));
        assert_eq!(status.data()["source"]["folder"], own.folder());
    }
}

#[test]
fn git_runs_no_program_that_the_repository_names() {
    let main = repository();
    let b = main.worktree("b");
    let (program, marker) = (main.sandbox.path().join("program"), main.sandbox.path().join("marker"));
    let script = format!("touch {}; cat", marker.display());
    write_script(&program, &script);
    write_script(&main.root().join(".git/hooks/post-index-change"), &script);
    main.write(".git/info/attributes", "* filter=own diff=own\n");
    for key in ["core.fsmonitor", "core.pager", "filter.own.clean", "diff.own.textconv", "diff.external"] {
        main.git(&format!("config {key} {}", program.display()));
    }
    // With the same size, only its content tells git that it has changed.
    b.write("k8s/settings.yaml", SETTINGS.replace("settings", "SETTINGS"));
    assert_eq!(b.json(&["status"])["source"]["dirty"], true);
    assert_has(main.mcp().call("deploy", json!({})).refusal(), &["newer edits"]);
    assert!(!marker.exists());
    b.git("-c core.fsmonitor=false status");
    assert!(marker.exists(), "plain git does run them");
}
