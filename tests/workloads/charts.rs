//! Remote charts, from a chart repository and a real OCI registry on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use super::servers::{Mood, Registry, Server};
use super::*;
use crate::support::{Run, cache};

/// An agent whose project may use the network, with an empty cache of charts.
fn agent() -> (Agent, tempfile::TempDir) {
    let mut agent = Agent::lease("cluster: {pods: never, network: true}");
    let own = tempfile::tempdir().unwrap();
    agent.project.ok(&["tool", "helm", "version"]);
    std::os::unix::fs::symlink(cache().join("programs"), own.path().join("programs")).unwrap();
    let mut server = agent.project.program(XIANYUN_MCP);
    server.env("XIANYUN_CACHE", own.path()).env("XIANYUN_MCP_MAX_UNCONFIRMED_CHANGES", "off");
    server.env("HELM_CONFIG_HOME", agent.project.root().join("helm-config"));
    agent.client = Client::stdio(server, Era::Modern);
    (agent, own)
}

/// The real helm, as the user runs it.
fn helm(agent: &Agent, arguments: &[&str]) {
    let mut command = agent.project.command(&[&["tool", "helm"], arguments].concat());
    Run::of(command.env("HELM_CONFIG_HOME", agent.project.root().join("helm-config"))).ok();
}

/// Packs a chart into the project's `served` folder. Its ConfigMap holds its version.
fn publish(agent: &Agent, name: &str, version: &str, others: &[Value]) -> PathBuf {
    let folder = format!("published/{name}");
    agent
        .project
        .write(format!("{folder}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: {version}\n"));
    agent
        .project
        .write(format!("{folder}/templates/a.yaml"), yaml(&[&[config_map(name, version)], others].concat()));
    helm(agent, &["package", &folder, "--destination=served"]);
    helm(agent, &["repo", "index", "served"]);
    agent.project.root().join(format!("served/{name}-{version}.tgz"))
}

fn installed(agent: &Agent, namespace: &str, chart: &str) -> String {
    agent.kubectl(&format!("get -n {namespace} configmap/{chart} -o jsonpath={{.data.value}}"))
}

fn deploy_from(agent: &Agent, namespace: &str, helm: Value) {
    let deployers = json!({namespace: {"helm": helm, "namespace": namespace}});
    agent
        .project
        .write("xianyun.yaml", format!("version: 1\nname: shop\n{}\ndeployers: {deployers}", agent.cluster));
}

fn cached_archives(cache: &tempfile::TempDir) -> Vec<PathBuf> {
    let files = fs::read_dir(cache.path().join("charts")).into_iter().flatten().map(|it| it.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "tgz")).collect()
}

impl Server {
    /// A chart repository, which is a folder on any web server.
    fn repository(agent: &Agent) -> Self {
        let folder = agent.project.root().join("served");
        Self::start(move |path| Some((String::new(), fs::read(folder.join(&path[1..])).ok()?)))
    }
}

impl Registry {
    fn address(&self) -> String {
        format!("oci://127.0.0.1:{}/charts", self.port)
    }

    fn push(&self, agent: &Agent, archive: &std::path::Path) {
        helm(agent, &["push", "--plain-http", archive.to_str().unwrap(), &self.address()]);
    }
}

#[test]
fn a_chart_is_fetched_once_and_again_only_if_the_cache_is_damaged() {
    let (agent, cache) = &mut agent();
    let server = Server::repository(agent);
    publish(agent, "db", "1.0.0", &[]);
    publish(agent, "db", "2.0.0", &[]);
    deploy_from(agent, "once-only", json!({"chart": "db", "repository": server.url(), "version": "1.0.0"}));
    server.set(Mood::IsBusy);
    agent.deploy();
    assert_eq!(installed(agent, "once-only", "db"), "1.0.0");

    server.set(Mood::Gone);
    agent.deploy();
    fs::write(&cached_archives(cache)[0], "damaged").unwrap();
    assert_failure(&agent.failure("deploy", json!({})), "apply_failed", &["cannot fetch the chart db 1.0.0"]);
    server.set(Mood::Serves);
    agent.deploy();
}

/// Each fault must be named, cache nothing and leave version 1.0.0 running. Then 2.0.0 must install.
fn assert_faults_are_harmless(
    agent: &mut Agent,
    cache: &tempfile::TempDir,
    server: &Server,
    name: &str,
    at: &str,
) {
    let ask_for = |agent: &Agent, version| {
        deploy_from(agent, name, json!({"chart": "db", "repository": at, "version": version}));
    };
    ask_for(agent, "1.0.0");
    agent.deploy();
    for (mood, version, cause) in [
        (Mood::Serves, "9.9.9", "no such chart or version"),
        (Mood::Refuses("401 Unauthorized"), "2.0.0", "wants a login"),
        (Mood::Refuses("429 Too Many Requests"), "2.0.0", "try again later"),
        (Mood::CutsOff, "2.0.0", "cut off"),
        (Mood::Garbles, "2.0.0", "digest"),
    ] {
        server.set(mood);
        ask_for(agent, version);
        assert_has(
            &agent.error("diff", json!({})),
            &[&format!("cannot fetch the chart db {version}"), cause],
        );
        assert_eq!(cached_archives(cache).len(), 1);
    }
    assert_failure(&agent.failure("deploy", json!({})), "apply_failed", &["digest"]);
    assert_eq!(installed(agent, name, "db"), "1.0.0");
    server.set(Mood::Serves);
    agent.deploy();
    assert_eq!(installed(agent, name, "db"), "2.0.0");
}

#[test]
fn a_repositorys_faults_are_named_and_harmless() {
    let (agent, cache) = &mut agent();
    let server = Server::repository(agent);
    publish(agent, "db", "1.0.0", &[]);
    publish(agent, "db", "2.0.0", &[]);
    assert_faults_are_harmless(agent, cache, &server, "faulty-repository", &server.url());
}

#[test]
fn a_chart_whose_entry_in_the_index_is_stale_is_used_as_helm_uses_it() {
    let (agent, _cache) = &mut agent();
    let server = Server::repository(agent);
    let index = publish(agent, "db", "1.0.0", &[]).with_file_name("index.yaml");
    let stale = fs::read(&index).unwrap();
    publish(agent, "db", "1.0.0", &[config_map("added", "later")]);
    fs::write(index, stale).unwrap();
    deploy_from(agent, "stale-index", json!({"chart": "db", "repository": server.url(), "version": "1.0.0"}));
    agent.deploy();
    assert_eq!(installed(agent, "stale-index", "added"), "later");
}

#[test]
fn a_registrys_faults_are_named_and_harmless() {
    let (agent, cache) = &mut agent();
    let Some(registry) = Registry::start(&agent.project) else { return };
    for version in ["1.0.0", "2.0.0"] {
        registry.push(agent, &publish(agent, "db", version, &[]));
    }
    let server = Server::before(&registry);
    let address = format!("oci://127.0.0.1:{}/charts", server.port);
    assert_faults_are_harmless(agent, cache, &server, "faulty-registry", &address);
}

#[test]
fn a_chart_comes_from_a_registry_and_then_works_offline() {
    let (agent, _cache) = &mut agent();
    let Some(registry) = Registry::start(&agent.project) else { return };
    registry.push(agent, &publish(agent, "db", "1.0.0", &[]));
    deploy_from(agent, "registered", json!({"chart": format!("{}/db:1.0.0", registry.address())}));
    agent.deploy();
    drop(registry);
    agent.project.ok(&["undeploy", "--yes", "registered"]);
    agent.deploy();
    assert_eq!(installed(agent, "registered", "db"), "1.0.0");
}

#[test]
fn dependencies_follow_the_lock_file_and_the_users_logins() {
    let (agent, _cache) = &mut agent();
    let Some(registry) = Registry::start(&agent.project) else { return };
    let server = Server::repository(agent);
    for version in ["1.0.0", "1.1.0"] {
        publish(agent, "db", version, &[]);
        registry.push(agent, &publish(agent, "cache", version, &[]));
    }
    server.set(Mood::WantsLogin);
    helm(agent, &["repo", "add", "team", &server.url(), "--username=me", "--password=secret"]);

    agent.chart("needy", &yaml(&[config_map("a", "1")]));
    let dependencies = json!([
        {"name": "db", "version": "1.x.x", "repository": server.url()},
        {"name": "cache", "version": "^1.0.0", "repository": registry.address()},
    ]);
    let about =
        json!({"apiVersion": "v2", "name": "needy", "version": "1.0.0", "dependencies": dependencies});
    agent.project.write("needy/Chart.yaml", about.to_string());
    agent.project.write("needy/Chart.lock", "dependencies: [{name: db, version: 1.0.0}]");
    agent.project.write("needy/.helmignore", "*.tgz\na.yaml\n");
    agent.deploy();
    let versions = BTreeMap::from(["db", "cache"].map(|chart| (chart, installed(agent, "needy", chart))));
    assert_eq!(json!(versions), json!({"db": "1.0.0", "cache": "1.1.0"}));
    assert!(!agent.project.root().join("needy/charts").exists());
}

#[test]
fn nothing_is_fetched_before_a_yes_and_the_first_call_says_what_is_next() {
    let (agent, cache) = &mut agent();
    let server = Server::repository(agent);
    let volume = json!([{"name": "host", "hostPath": {"path": "/srv"}}]);
    publish(agent, "db", "1.0.0", &[]);
    publish(agent, "risky", "1.0.0", &[with_pod(deployment("risky", "true"), "volumes", volume)]);
    let ask_for = |agent: &Agent, chart| {
        deploy_from(agent, "asked", json!({"chart": chart, "repository": server.url(), "version": "1.0.0"}));
    };
    let forget_the_yes =
        |agent: &Agent| fs::remove_dir_all(agent.project.sandbox.state().join("trust")).unwrap();

    let cluster = std::mem::replace(&mut agent.cluster, "cluster: {pods: never}");
    ask_for(agent, "db");
    assert_has(&agent.error("diff", json!({})), &["network: true"]);
    agent.cluster = cluster;
    ask_for(agent, "db");
    forget_the_yes(agent);
    assert_has(&agent.error("diff", json!({})), &["nobody has allowed"]);
    agent.answer("deploy", json!({}), &["use the network"], false);
    assert!(cached_archives(cache).is_empty());
    agent.answer("deploy", json!({}), &["use the network"], true);

    // The question about the network could not show this chart's risk.
    forget_the_yes(agent);
    ask_for(agent, "risky");
    let first = agent.client.call_answering("deploy", json!({}), |_: &str| testbed::accept());
    assert_failure(&first.data()["failures"][0], "not_approved", &["again to be asked", "/srv"]);
    agent.answer("deploy", json!({}), &["hostPath", "/srv"], true);
}
