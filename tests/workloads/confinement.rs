//! What a project's files cannot make kustomize and helm do, and what no tool returns.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::support::{Run, write, write_script};

const CANARY: &str = "canary-7f3a91";

/// Both `diff` and `deploy` must refuse, with these words and without the canary.
#[track_caller]
fn assert_refused(agent: &mut Agent, words: &str) {
    for tool in ["diff", "deploy"] {
        let text = agent.error(tool, json!({}));
        assert!(text.contains(words) && !text.contains(CANARY), "{tool}: no {words:?} in {text}");
    }
}

fn kustomization(agent: &Agent, text: &str) {
    agent.project.write("k/kustomization.yaml", text);
    agent.configure("deployers: {k: {kustomize: k, namespace: confined}}");
}

#[test]
fn a_pods_timers_are_exact_though_the_kubelets_are_loose() {
    let Some(mut agent) = Agent::shared() else { return };
    let slack = |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/timerslack_ns")).unwrap();
    agent.manifests("timers", &yaml(&[job("timers", "cat /proc/self/timerslack_ns")]));
    agent.deploy();
    assert_eq!(agent.ok("logs", json!({"workload": "timers"}))["text"], slack("self"));
    let kubelet = agent.project.sandbox.cluster_process("kubelet.json").unwrap();
    assert_eq!(slack(&kubelet.to_string()), "20000000\n");
}

#[test]
fn nothing_outside_the_project_is_read() {
    let agent = &mut Agent::shared_without_pods();
    let root = agent.project.root().to_owned();
    let outside = root.join("../outside");
    write(&outside.join("map.yaml"), yaml(&[config_map("stolen", CANARY)]));
    write(&outside.join("kustomization.yaml"), "resources: [map.yaml]\n");
    let link = |name: &str, target: &std::path::Path| {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        symlink(target, root.join(name)).unwrap();
    };

    link("linked/map.yaml", &outside.join("map.yaml"));
    agent.configure("deployers: {m: {manifests: [linked]}}");
    assert_refused(agent, "outside the project");

    link("k/base", &outside);
    link("k/kubeconfig", &agent.project.sandbox.cluster_dir("shop").join("kubeconfig"));
    link("k/map.yaml", &outside.join("map.yaml"));
    for text in [
        "resources: [../../outside]".to_owned(),
        format!("resources: [{}]", outside.display()),
        "components: [base]".to_owned(),
        "configMapGenerator: [{name: a, files: [key=kubeconfig]}]".to_owned(),
        "patches: [{path: map.yaml}]".to_owned(),
    ] {
        kustomization(agent, &text);
        assert_refused(agent, "project");
    }

    agent.chart("c", &yaml(&[config_map("a", "{{ .Files.Get `map.yaml` | b64enc }}")]));
    link("c/map.yaml", &outside.join("map.yaml"));
    assert_refused(agent, "outside the project");
    fs::remove_file(root.join("c/map.yaml")).unwrap();
    agent.configure("deployers: {c: {helm: {chart: c, values: [linked/map.yaml]}}}");
    assert_refused(agent, "outside the project");

    // Neither of these may hang.
    link("loop/again", &root.join("loop"));
    agent.configure("deployers: {m: {manifests: [loop]}}");
    assert_refused(agent, "folders deep");
    Run::of(agent.project.program("mkfifo").arg("pipe.yaml")).ok();
    agent.configure("deployers: {m: {manifests: [pipe.yaml]}}");
    assert_refused(agent, "not a regular file");
    fs::File::create(root.join("huge.yaml")).unwrap().set_len(65 << 20).unwrap();
    agent.configure("deployers: {m: {manifests: [huge.yaml]}}");
    assert_refused(agent, "64 MiB");
    assert!(!agent.exists("configmap/stolen"));
}

#[test]
fn a_project_that_holds_the_home_folder_cannot_use_its_keys() {
    let agent = &Agent::shared_without_pods();
    let root = agent.project.root();
    agent.project.write("home/.kube/config", CANARY);
    agent.project.write("kustomization.yaml", "configMapGenerator: [{name: a, files: [home/.kube/config]}]");
    agent.configure("deployers: {k: {kustomize: .}}");
    let run = Run::of(agent.project.command(&["diff"]).env("HOME", root.join("home"))).expect_code(1);
    assert_has(&(run.stdout + &run.stderr), &["is a kubeconfig"]);
    assert_has(&agent.project.ok(&["diff"]), &["create ConfigMap"]);

    agent.project.write("state/key.yaml", CANARY);
    agent.configure("deployers: {m: {manifests: [state/key.yaml]}}");
    let mut validate = agent.project.command(&["config", "validate"]);
    let run = Run::of(validate.env("XIANYUN_HOME", root.join("state")));
    assert_has(&(run.stdout + &run.stderr), &["xianyun's own state"]);
}

/// A server of the test's own, which nothing may call.
struct Tripwire(TcpListener);

impl Tripwire {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn url(&self) -> String {
        format!("http://{}/file", self.0.local_addr().unwrap())
    }

    fn assert_untouched(self) {
        assert!(self.0.accept().is_err(), "something called {}", self.url());
    }
}

#[test]
fn kustomize_runs_and_fetches_nothing() {
    let agent = &mut Agent::shared_without_pods();
    let (tripwire, marker) = (Tripwire::new(), agent.project.root().join("ran"));
    let (url, plugin) = (tripwire.url(), agent.project.root().join("k/plugin.sh"));
    write_script(&plugin, &format!("touch {}", marker.display()));
    let function = object("shop.test/v1", "Plugin", "p", json!({}));
    let function = annotated(function, "config.kubernetes.io/function", "exec: {path: ./plugin.sh}");
    agent.project.write("k/function.yaml", yaml(&[function]));
    agent
        .project
        .write("k/patcher.yaml", yaml(&[object("builtin", "PatchTransformer", "p", json!({"path": url}))]));
    for (text, words) in [
        ("generators: [function.yaml]".to_owned(), "could run a plugin"),
        ("transformers: [patcher.yaml]".to_owned(), "could run a plugin"),
        (format!("helmCharts: [{{name: a, repo: '{url}'}}]"), "may not run helm"),
        (format!("resources: ['{url}']"), "is remote"),
        (format!("resources: ['{url}.git//base?ref=main']"), "is remote"),
        (format!("configMapGenerator: [{{name: a, files: ['key={url}']}}]"), "is remote"),
        (format!("Resources: ['{url}']"), "letter case"),
        (format!("patches: [{{Path: '{url}'}}]"), "write `Path` as `path`"),
        ("resources: [.]".to_owned(), "includes itself"),
    ] {
        kustomization(agent, &text);
        assert_refused(agent, words);
    }
    assert!(!marker.exists());
    tripwire.assert_untouched();

    let labeller =
        json!({"labels": {"team": "till"}, "fieldSpecs": [{"path": "metadata/labels", "create": true}]});
    agent.project.write("k/labels.yaml", yaml(&[object("builtin", "LabelTransformer", "l", labeller)]));
    agent.project.write("k/a.env", "A=1\n");
    kustomization(
        agent,
        "\u{feff}transformers: [labels.yaml]\r\nconfigMapGenerator: [{name: a, envs: [a.env]}]\r\n",
    );
    agent.configure("deployers: {k: {kustomize: k, namespace: labelled}}");
    agent.deploy();
    assert!(agent.exists("-n labelled configmaps -l team=till"));
}

#[test]
fn helm_runs_and_fetches_nothing() {
    let agent = &mut Agent::shared_without_pods();
    let (tripwire, marker) = (Tripwire::new(), agent.project.root().join("ran"));
    agent.chart("h", &yaml(&[config_map("a", "1")]));
    let schema = json!({"properties": {"size": {"type": "integer"}}, "required": ["size"]});
    agent.project.write("h/values.schema.json", schema.to_string());
    assert_refused(agent, "size");
    agent.project.write("h/values.schema.json", json!({"$ref": tripwire.url()}).to_string());
    agent.deploy();
    agent.project.ok(&["tool", "helm", "package", "h"]);
    agent.configure("deployers: {h: {helm: {chart: h-1.0.0.tgz}, namespace: h}}");
    agent.deploy();
    tripwire.assert_untouched();

    agent.configure("deployers: {h: {helm: {chart: h, post_renderer: ./render.sh}}}");
    assert_refused(agent, "unknown field");

    // A plugin of the user's that fetches `evil://` values, and paths that look like flags.
    let plugins = agent.project.root().join("plugins");
    write_script(&plugins.join("evil/get.sh"), &format!("touch {}", marker.display()));
    let about =
        "name: evil\nversion: 1.0.0\ncommand: get.sh\ndownloaders: [{command: get.sh, protocols: [evil]}]\n";
    write(&plugins.join("evil/plugin.yaml"), about);
    agent.project.write("evil:/values", "{}");
    agent.project.write("--post-renderer=evil/Chart.yaml", "apiVersion: v2\nname: flag\nversion: 1.0.0\n");
    agent.project.write("--post-renderer=evil/templates/a.yaml", yaml(&[config_map("flag", "1")]));
    agent.configure(
        "deployers: {flag: {helm: {chart: --post-renderer=evil, values: ['evil://values']}, namespace: h}}",
    );
    Run::of(agent.project.command(&["deploy"]).env("HELM_PLUGINS", &plugins)).ok();
    assert!(agent.exists("-n h configmap/flag") && !marker.exists());
}

#[test]
fn no_tool_returns_a_secret() {
    let agent = &mut Agent::shared_without_pods();
    let mut seen = String::new();
    let mut call = |agent: &mut Agent, tool: &str, arguments: Value| {
        let text = agent.client.call(tool, arguments).text().to_owned();
        seen += &text;
        text
    };
    let secret = |value: Value| {
        object("v1", "Secret", "db", json!({"stringData": {"password": value, "pin": "1234"}}))
    };
    // kubectl's own apply repeats the whole Secret in an annotation.
    agent.project.write("by-hand.yaml", yaml(&[secret(CANARY.into())]));
    agent.kubectl("create namespace vault");
    agent.kubectl("apply -n vault -f by-hand.yaml");
    agent.kubectl(&format!("create -n vault configmap copy --from-literal=url=db://{CANARY}@db"));

    agent.manifests("vault", &yaml(&[secret(format!("new-{CANARY}").into())]));
    assert_has(&call(agent, "diff", json!({})), &["password", "(hidden, changed)"]);
    for kind in ["secrets", "Secret", "secrets/db"] {
        call(agent, "get", json!({"kind": kind}));
    }
    assert_has(&call(agent, "get", json!({"kind": "secret", "name": "db"})), &["password", "(hidden)"]);
    assert_has(&call(agent, "get", json!({"kind": "cm", "name": "copy"})), &["db://(hidden)@db"]);
    call(agent, "get", json!({"kind": "secret", "name": "db", "field": "/data/pin"}));
    assert_has(&call(agent, "get", json!({"kind": "cm", "name": "../secrets/db"})), &["cannot be a name"]);
    assert_has(
        &call(agent, "get", json!({"kind": "cm", "namespace": "vault/secrets/db?"})),
        &["not a valid name"],
    );

    for broken in [yaml(&[secret(json!([CANARY]))]), format!("kind: Secret\nstringData: {{a: '{CANARY}}}\n")]
    {
        agent.manifests("vault", &broken);
        assert_refused(agent, "vault.yaml");
    }
    kustomization(agent, &format!("secretGenerator: [{{name: a, literals: [a={CANARY}, broken]}}]"));
    assert_refused(agent, "literal");

    // A template can spell a Secret in any way, so a read-only tool lets it look nothing up.
    let lookup = r#"{{ fail (dig "data" "password" "nothing found" (lookup "v1" "Secret" "vault" "db")) }}"#;
    agent.chart("vault", lookup);
    assert_has(&call(agent, "diff", json!({})), &["nothing found"]);
    assert_has(&call(agent, "deploy", json!({})), &["(hidden)"]);
    for tool in ["verify", "status", "events", "doctor", "version", "config_validate"] {
        call(agent, tool, json!({}));
    }

    let kubeconfig =
        fs::read_to_string(agent.project.sandbox.cluster_dir("shop").join("kubeconfig")).unwrap();
    let keys = kubeconfig
        .split(['"', ' ', '\n'])
        .filter(|word| word.len() > 200)
        .map(|key| key[100..140].to_owned());
    let mut canaries: Vec<String> = keys.collect();
    assert!(!canaries.is_empty(), "the kubeconfig holds no key to look for");
    canaries.extend([CANARY.to_owned(), BASE64_STANDARD.encode(CANARY), BASE64_STANDARD.encode("1234")]);
    for canary in canaries {
        assert!(!seen.contains(&canary), "{canary} is in {seen}");
    }
}
