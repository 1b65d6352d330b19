//! Which files a deployer's paths name, and how much they may hold.

use super::*;

fn to_be_created(agent: &mut Agent) -> Vec<String> {
    let changes = agent.ok("diff", json!({}))["changes"].clone();
    let name = |change: &Value| change["object"].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
    let mut names: Vec<String> = changes.as_array().unwrap().iter().map(name).collect();
    names.sort();
    names
}

#[test]
fn globs_and_exclude_choose_the_files() {
    let agent = &mut Agent::shared_without_pods();
    for (path, name) in [
        ("top.yaml", "top"),
        ("k8s/a.yaml", "a"),
        ("k8s/b.yml", "b"),
        ("k8s/.hidden.yaml", "hidden"),
        ("k8s/[id].yaml", "id"),
        ("k8s/prod/c.yaml", "c"),
        ("k8s/prod/deep/d.yaml", "d"),
    ] {
        agent.project.write(path, yaml(&[config_map(name, "1")]));
    }
    agent.project.write("k8s/README.md", "Not: a: manifest");
    for (keys, expected) in [
        ("manifests: ['*.yaml']", &["top"][..]),
        ("manifests: ['./k8s/*.yaml']", &["a", "id"]),
        ("manifests: ['k8s/[id].yaml']", &["id"]),
        ("manifests: ['k8s/[ab].y*ml', k8s/a.yaml]", &["a", "b"]),
        ("manifests: ['k8s/**/*.yaml']", &["a", "c", "d", "id"]),
        ("manifests: ['k8s/*'], exclude: [k8s/prod/deep/, ./k8s/a.yaml]", &["b", "c", "id"]),
        ("manifests: [.], exclude: ['**/?.yaml', 'k8s/[id].yaml']", &["b", "top"]),
    ] {
        agent.configure(&format!("deployers: {{web: {{{keys}}}}}"));
        assert_eq!(to_be_created(agent), expected, "{keys}");
    }
}

#[test]
fn of_an_object_in_two_files_the_one_named_last_counts() {
    let agent = &mut Agent::shared_without_pods();
    for side in ["left", "right"] {
        let namespace = object("v1", "Namespace", "pair", json!({}));
        agent.project.write(format!("{side}.yaml"), yaml(&[namespace, config_map("a", side)]));
    }
    agent.configure("deployers: {pair: {manifests: [right.yaml, left.yaml], namespace: pair}}");
    agent.deploy();
    assert_eq!(agent.kubectl("get -n pair configmap/a -o jsonpath={.data.value}"), "left");
}

#[test]
fn kustomize_takes_patch_transformers_and_names_with_a_colon() {
    let agent = &mut Agent::shared_without_pods();
    agent.project.write("k/system:map.yaml", yaml(&[config_map("a", "1")]));
    agent.project.write("k/patch.yaml", yaml(&[config_map("a", "2")]));
    let patcher = object("builtin", "PatchTransformer", "p", json!({"path": "patch.yaml"}));
    agent
        .project
        .write("k/patcher.yaml", yaml(&[annotated(patcher, "config.kubernetes.io/local-config", "true")]));
    agent
        .project
        .write("k/kustomization.yaml", "resources: ['system:map.yaml']\ntransformers: [patcher.yaml]");
    agent.configure("deployers: {k: {kustomize: k, namespace: patched}}");
    agent.deploy();
    assert_eq!(agent.kubectl("get -n patched configmap/a -o jsonpath={.data.value}"), "2");
    assert!(!agent.kubectl("get -n patched configmap/a -o yaml").contains("origin"));
}

#[test]
fn many_small_files_cannot_add_up_to_much_memory() {
    let agent = &mut Agent::shared_without_pods();
    let level = |n: usize| format!("  k{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(8));
    let nested: String = ["  k0: &a0 {a: b}\n".to_owned()].into_iter().chain((0..5).map(level)).collect();
    let repeated = format!("  k: [&a {}, {}]\n", "x".repeat(100_000), "*a,".repeat(90));
    for (folder, data) in [("nested", nested), ("repeated", repeated)] {
        let files = Vec::from_iter((0..60).map(|number| format!("{number}.yaml")));
        for file in &files {
            let head = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: m{file}}}\n");
            agent.project.write(format!("{folder}/{file}"), format!("{head}data:\n{data}"));
        }
        agent.configure(&format!("deployers: {{bomb: {{manifests: [{folder}]}}}}"));
        assert_has(&agent.error("diff", json!({})), &["aliases"]);
        agent.project.write(format!("{folder}/kustomization.yaml"), json!({"resources": files}).to_string());
        agent.configure(&format!("deployers: {{bomb: {{kustomize: {folder}}}}}"));
        assert_has(&agent.error("diff", json!({})), &["aliases"]);
    }
    assert!(testbed::memory_kib(agent.client.server_pid(), "VmHWM") < 200 * 1024);
}
