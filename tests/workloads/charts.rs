//! Remote charts, from a chart repository and a real OCI registry on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use super::*;
use crate::support::{Run, cache, free_port, write};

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

/// What a server does to the downloads of charts.
#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Serves,
    Gone,
    Refuses(&'static str),
    /// Once, and serves from then on.
    IsBusy,
    WantsLogin,
    CutsOff,
    Garbles,
}

/// A web server whose mood can be set. It runs until the tests end.
struct Server {
    port: u16,
    mood: Arc<Mutex<Mood>>,
}

impl Server {
    /// `answer` gives the headers and body for a path, if there is anything there.
    fn start(answer: impl Fn(&str) -> Option<(String, Vec<u8>)> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { port: listener.local_addr().unwrap().port(), mood: Arc::new(Mutex::new(Mood::Serves)) };
        let mood = server.mood.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = respond(stream, &mood, &answer);
            }
        });
        server
    }

    /// A chart repository, which is a folder on any web server.
    fn repository(agent: &Agent) -> Self {
        let folder = agent.project.root().join("served");
        Self::start(move |path| Some((String::new(), fs::read(folder.join(&path[1..])).ok()?)))
    }

    /// Stands before a registry, since a real one cannot be made to fail on demand.
    fn before(registry: &Registry) -> Self {
        let port = registry.port;
        Self::start(move |path| {
            let mut socket = TcpStream::connect(("127.0.0.1", port)).ok()?;
            write!(
                socket,
                "GET {path} HTTP/1.0\r\nAccept: application/vnd.oci.image.manifest.v1+json\r\n\r\n"
            )
            .ok()?;
            let mut reader = BufReader::new(socket);
            let head =
                Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
            let mut body = Vec::new();
            reader.read_to_end(&mut body).ok()?;
            let wanted = head.iter().filter(|it| it.starts_with("Content-Type") || it.starts_with("Docker-"));
            head[0].contains("200").then(|| (wanted.map(|line| format!("{line}\r\n")).collect(), body))
        })
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn set(&self, mood: Mood) {
        *self.mood.lock().unwrap() = mood;
    }
}

fn respond(
    mut stream: TcpStream,
    mood: &Mutex<Mood>,
    answer: &impl Fn(&str) -> Option<(String, Vec<u8>)>,
) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        // A client that tries TLS first.
        return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
    }
    let head = Vec::from_iter(reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let path = head[0].split(' ').nth(1).unwrap_or_default();
    let found = answer(path);
    let mut status = if found.is_some() { "200 OK" } else { "404 Not Found" };
    let (headers, mut body) = found.unwrap_or_default();
    let (is_archive, mut length) = (body.starts_with(&[0x1f, 0x8b]), body.len());
    let mut mood = mood.lock().unwrap();
    match *mood {
        Mood::Gone => return Ok(()),
        Mood::Refuses(refusal) => status = refusal,
        Mood::IsBusy => (status, *mood) = ("429 Too Many Requests", Mood::Serves),
        // The user `me`, with the password `secret`.
        Mood::WantsLogin if !head.iter().any(|line| line.ends_with("Basic bWU6c2VjcmV0")) => {
            status = "401 Unauthorized"
        }
        Mood::CutsOff if is_archive => body.truncate(length / 2),
        // This byte is the time of packing, so the archive still opens.
        Mood::Garbles if is_archive => body[4] ^= 1,
        _ => {}
    }
    if status != "200 OK" {
        (body, length) = (Vec::new(), 0);
    }
    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n{headers}\r\n")?;
    if head[0].starts_with("HEAD") { Ok(()) } else { stream.write_all(&body) }
}

/// Debian's docker-registry.
struct Registry {
    port: u16,
    process: Child,
}

impl Registry {
    /// `None` where it is not installed, and the test is skipped.
    fn start(agent: &Agent) -> Option<Self> {
        let (port, root) = (free_port(), agent.project.root());
        let storage = json!({"filesystem": {"rootdirectory": root.join("registry")}});
        let config =
            json!({"version": "0.1", "storage": storage, "http": {"addr": format!("127.0.0.1:{port}")}});
        write(&root.join("registry.yml"), config.to_string());
        let mut command = agent.project.program("docker-registry");
        let Ok(process) =
            command.args(["serve", "registry.yml"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        else {
            testbed::skip("docker-registry is not installed");
            return None;
        };
        let registry = Self { port, process };
        testbed::eventually("the registry to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Some(registry)
    }

    fn address(&self) -> String {
        format!("oci://127.0.0.1:{}/charts", self.port)
    }

    fn push(&self, agent: &Agent, archive: &std::path::Path) {
        helm(agent, &["push", "--plain-http", archive.to_str().unwrap(), &self.address()]);
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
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
fn a_registrys_faults_are_named_and_harmless() {
    let (agent, cache) = &mut agent();
    let Some(registry) = Registry::start(agent) else { return };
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
    let Some(registry) = Registry::start(agent) else { return };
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
    let Some(registry) = Registry::start(agent) else { return };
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
