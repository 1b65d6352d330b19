//! `init`, and what it makes of a repository.

use std::fs;

use serde_json::{Value, json};
use xianyun_cli_def::config::Config;

use crate::support::{Sandbox, TestProject, assert_has, write_script};

#[test]
fn init_never_overwrites() {
    let project = Sandbox::new().folder("shop");
    assert_has(&project.fails(&["init", "--name", "x\nhooks: {}"]), &["not a valid name"]);
    project.write("xianyun.yaml", "mine");
    assert_has(&project.fails(&["init"]), &["already exists"]);
    assert_eq!(fs::read_to_string(project.root().join("xianyun.yaml")).unwrap(), "mine");
}

#[test]
fn init_chooses_kind_where_docker_answers() {
    let sandbox = Sandbox::new();
    write_script(&sandbox.bin().join("kind"), "exit 0");
    for (docker, driver) in [("exit 1", "native"), ("echo 28.0.0", "kind")] {
        write_script(&sandbox.bin().join("docker"), docker);
        let project = sandbox.folder(driver);
        project.ok(&["init", "--name", "null"]);
        assert_has(&project.ok(&["status"]), &[&format!("null ({driver})")]);
    }
}

#[test]
fn the_examples_in_the_starter_file_are_valid() {
    let project = Sandbox::new().folder("shop");
    project.ok(&["init"]);
    let text = fs::read_to_string(project.root().join("xianyun.yaml")).unwrap();
    let lines: Vec<_> = text.lines().skip(1).map(|line| line.replacen("# ", "", 1)).collect();
    let config = Config::parse(&lines.join("\n")).unwrap();
    assert_eq!((config.deployers.len(), config.checks.len(), config.cluster.ports.len()), (1, 1, 1));
}

fn workload(name: &str, image: &str) -> String {
    let pod = json!({"spec": {"containers": [{"name": name, "image": image}]}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"template": pod}}).to_string()
}

fn chart(name: &str) -> String {
    format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n")
}

/// The file that `init` writes for these files, and what it left out. The file must draw no warning.
fn init(files: &[(&str, &str)]) -> (Value, String) {
    let project: TestProject = Sandbox::new().folder("shop");
    files.iter().for_each(|(path, text)| project.write(path, text));
    let report = project.mcp().call("init", json!({})).data().clone();
    assert_eq!(project.json(&["config", "validate"])["warnings"], json!([]));
    let text = fs::read_to_string(project.root().join("xianyun.yaml")).unwrap();
    (serde_saphyr::from_str(&text).unwrap(), report["left_out"].to_string())
}

#[test]
fn dockerfiles_are_paired_with_the_images_that_containers_name() {
    let (config, left_out) = init(&[
        ("api/Dockerfile", "FROM python\nCOPY app.py .\n"),
        ("api/Dockerfile.debug", "FROM python\n"),
        ("api/app.py", ""),
        ("docker/worker.Dockerfile", "FROM python\r\nCOPY --chown=1 \\\r\n api/app.py .\r\n"),
        ("redis/Dockerfile", "FROM redis:7\n"),
        ("node_modules/x/Dockerfile", ""),
        ("k8s/api.yaml", &workload("api", "localhost:5000/team/api:v1")),
        ("k8s/jobs/worker.yaml", &workload("worker", "team/shop_worker")),
        ("k8s/redis.yaml", &workload("redis", "redis:7")),
    ]);
    let builds = json!({
        "api": {"image": "localhost:5000/team/api", "context": "api"},
        "worker": {"image": "team/shop_worker", "context": ".", "dockerfile": "docker/worker.Dockerfile"},
        "redis": {"image": "shop/redis", "context": "redis"},
    });
    assert_eq!(config["builds"], builds);
    assert_eq!(config["deployers"], json!({"shop": {"manifests": ["k8s"], "prune": true}}));
    assert_eq!(config["cluster"]["network"], true);
    assert_has(&left_out, &["api/Dockerfile.debug", "shop/redis"]);
}

#[test]
fn one_of_several_descriptions_of_an_application_is_taken() {
    let (config, left_out) = init(&[
        ("Dockerfile", "FROM scratch\n"),
        ("deploy/base/kustomization.yaml", "resources: [web.yaml]"),
        ("deploy/base/web.yaml", &workload("web", "team/store")),
        ("deploy/overlays/a-prod/kustomization.yaml", "resources: [../../base]"),
        ("deploy/overlays/dev/kustomization.yaml", "resources: [../../base]"),
        ("chart/Chart.yaml", &chart("shop")),
        ("chart/values.yaml", "image: {repository: team/store}"),
        ("charts/cache/Chart.yaml", &chart("cache")),
        ("release/all.yaml", &workload("web", "team/store:1")),
        ("examples/other.yaml", &workload("other", "other")),
    ]);
    let deployers = json!({
        "shop": {"kustomize": "deploy/overlays/dev", "prune": true},
        "cache": {"helm": {"chart": "charts/cache"}, "prune": true},
    });
    assert_eq!(config["deployers"], deployers);
    assert_eq!(config["builds"], json!({"shop": {"image": "team/store", "context": "."}}));
    assert_has(&left_out, &["a-prod", "chart: ", "release", "examples"]);
}

#[test]
fn what_cannot_be_deployed_is_excluded_and_named() {
    let ingress = "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web, namespace: shop}, \
                   spec: {rules: [{host: shop.test}, {host: '*.shop.test'}, {host: \"x\\nhooks: {}\"}]}}";
    let (config, left_out) = init(&[
        ("k8s/web.yaml", &workload("web", "web")),
        ("k8s/ingress.yaml", ingress),
        ("k8s/db.yaml", &workload("db", "postgres")),
        ("k8s/web-prod.yaml", &workload("web", "web:1")),
        ("k8s/monitor.yaml", "{apiVersion: monitoring.coreos.com/v1, kind: PodMonitor, metadata: {name: a}}"),
        ("k8s/settings.json", "{}"),
        ("setup/kustomization.yaml", "resources: [namespace.yaml]"),
        ("setup/namespace.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"),
        ("remote/kustomization.yaml", "resources: ['https://example.com/base']"),
    ]);
    let exclude = ["k8s/monitor.yaml", "k8s/settings.json", "k8s/web-prod.yaml"];
    let expected = json!({"manifests": ["k8s"], "exclude": exclude, "needs": ["setup"], "prune": true});
    assert_eq!(config["deployers"]["shop"], expected);
    assert_eq!((&config["hostnames"], &config["hooks"]), (&json!(["shop.test"]), &Value::Null));
    assert_has(&left_out, &["PodMonitor", "web-prod.yaml", "is remote", "*.shop.test"]);
}

#[test]
fn a_skaffold_file_says_what_is_wanted() {
    let top = "
apiVersion: skaffold/v4beta11
requires: [{path: api}]
build:
  artifacts:
  - {image: ledger, jib: {}}
manifests:
  rawYaml: [k8s/*.yaml, 'https://example.com/a.yaml']
deploy:
  helm:
    releases:
    - {name: db, remoteChart: postgresql, repo: 'https://example.com', version: 1.2.3, namespace: data,
       setValues: {auth: {database: 'on'}}}
    - {name: cache, remoteChart: bitnami/redis, repo: 'https://example.com'}
";
    let api = "
apiVersion: skaffold/v2beta29
build:
  artifacts:
  - image: team/api
    docker: {dockerfile: dev.Dockerfile, target: dev, buildArgs: {PORT: 80, TOKEN: '{{.TOKEN}}'}}
profiles:
- name: local
  activation: [{command: dev}]
  deploy:
    helm:
      releases:
      - {name: api, chartPath: chart, setValueTemplates: {image.repository: '{{.IMAGE_REPO_team_api}}'}}
";
    let (config, left_out) = init(&[
        ("skaffold.yaml", top),
        ("api/skaffold.yaml", api),
        ("api/dev.Dockerfile", "FROM scratch AS dev\n"),
        ("api/chart/Chart.yaml", &chart("api")),
        ("k8s/web.yaml", &workload("web", "web")),
    ]);
    let build = json!({
        "image": "team/api", "context": "api", "dockerfile": "api/dev.Dockerfile", "target": "dev",
        "args": {"PORT": "80"},
    });
    assert_eq!(config["builds"], json!({"api": build}));
    let db = json!({
        "chart": "postgresql", "repository": "https://example.com", "version": "1.2.3",
        "set": {"auth.database": "on"},
    });
    let deployers = json!({
        "shop": {"manifests": ["k8s/*.yaml"], "prune": true},
        "db": {"helm": db, "namespace": "data", "prune": true},
        "api": {"helm": {"chart": "api/chart", "set": {"image.repository": "team/api"}}, "prune": true},
    });
    assert_eq!(config["deployers"], deployers);
    assert_has(&left_out, &["jib", "https://example.com/a.yaml", "TOKEN", "bitnami/redis"]);
}

#[test]
fn a_chart_that_is_named_after_a_deployed_image_is_an_alternative() {
    let (config, left_out) = init(&[
        ("charts/store/Chart.yaml", &chart("store")),
        ("charts/store/values.yaml", "{image: team/store, probe: {image: team/probe}}"),
        ("k8s/kustomization.yaml", "resources: [web.yaml]"),
        ("k8s/web.yaml", &workload("web", "team/store")),
    ]);
    assert_eq!(config["deployers"], json!({"shop": {"kustomize": "k8s", "prune": true}}));
    assert_has(&left_out, &["charts/store: k8s deploys the same"]);
}

#[test]
fn a_tiltfiles_literal_calls_are_read_and_the_others_named() {
    let tiltfile = r#"
load('ext://restart_process', 'docker_build_with_restart')
REGISTRY = "ghcr.test/acme"  # docker_build('no', 'no')
docker_build(REGISTRY + '/schema', './db', live_update=[sync('db', '/db')])
docker_build(ref='acme/api:dev', context='.', dockerfile='api/dev.Dockerfile', target='dev',
             build_args={'PORT': '80', 'TOKEN': os.getenv('TOKEN')})
for name in ['worker']:
    docker_build('acme/' + name, name)
k8s_yaml(['k8s/a.yaml', kustomize('overlay')])
k8s_yaml('k8s/b.yaml')
k8s_yaml(local('./generate'))
local_resource('seed', 'make seed')
include('./cache/Tiltfile')
"#;
    let cache =
        "yaml = helm('chart', name='kv', namespace='data', set=['size=2', 'tag=007'])\nk8s_yaml(yaml)\n";
    for tiltfile in [tiltfile.to_owned(), format!("\u{feff}{}", tiltfile.replace('\n', "\r\n"))] {
        let (config, left_out) = init(&[
            ("Tiltfile", &tiltfile),
            ("cache/Tiltfile", cache),
            ("cache/chart/Chart.yaml", &chart("cache")),
            ("db/Dockerfile", "FROM postgres\n"),
            ("api/dev.Dockerfile", "FROM scratch AS dev\n"),
            ("worker/Dockerfile", "FROM scratch\n"),
            ("k8s/a.yaml", &workload("a", "ghcr.test/acme/schema")),
            ("k8s/b.yaml", &workload("b", "acme/worker")),
            ("overlay/kustomization.yaml", "resources: [api.yaml]"),
            ("overlay/api.yaml", &workload("api", "acme/api")),
        ]);
        let builds = json!({
            "schema": {"image": "ghcr.test/acme/schema", "context": "db"},
            "api": {"image": "acme/api", "context": ".", "dockerfile": "api/dev.Dockerfile", "target": "dev", "args": {"PORT": "80"}},
            "worker": {"image": "acme/worker", "context": "worker"},
        });
        assert_eq!(config["builds"], builds);
        let deployers = json!({
            "overlay": {"kustomize": "overlay", "prune": true},
            "shop": {"manifests": ["k8s/a.yaml", "k8s/b.yaml"], "prune": true},
            "kv": {"helm": {"chart": "cache/chart", "set": {"size": 2, "tag": "007"}}, "namespace": "data", "prune": true},
        });
        assert_eq!(config["deployers"], deployers);
        assert_has(&left_out, &["TOKEN", "docker_build at line 8", "k8s_yaml at line 11", "local_resource"]);
    }
}

#[test]
fn a_tiltfile_that_cannot_be_parsed_is_named_and_the_files_are_used() {
    let (config, left_out) =
        init(&[("Tiltfile", "\ndocker_build('a',\n"), ("k8s/a.yaml", &workload("a", "a"))]);
    assert_eq!(config["deployers"]["shop"]["manifests"], json!(["k8s"]));
    assert_has(&left_out, &["Tiltfile: the statement at line 2"]);
}

#[test]
fn a_compose_file_says_which_folder_builds_which_image() {
    let compose = "
services:
  one: {image: 'acme/schema:1', build: {context: db, target: dev}, volumes: ['./db:/sql']}
  shop_front: {build: {context: ./client, dockerfile: dev.Dockerfile, args: [MODE=dev, TOKEN]}}
  mock: {build: mock}
";
    let (config, left_out) = init(&[
        ("docker-compose.yml", compose),
        ("db/Dockerfile", "FROM postgres\n"),
        ("client/dev.Dockerfile", "FROM scratch\n"),
        ("mock/Dockerfile", "FROM scratch\n"),
        ("k8s/a.yaml", &workload("a", "acme/schema:2")),
        ("k8s/b.yaml", &workload("b", "acme/shop-front")),
    ]);
    let front = json!({
        "image": "acme/shop-front", "context": "client", "dockerfile": "client/dev.Dockerfile", "args": {"MODE": "dev"},
    });
    assert_eq!(
        config["builds"],
        json!({"one": {"image": "acme/schema", "context": "db"}, "shop-front": front})
    );
    assert_has(&left_out, &["the build of mock", "TOKEN", "the services in docker-compose.yml"]);
}

#[test]
fn a_tiltfiles_listdir_stays_in_its_folder_and_unread_arguments_are_named() {
    let tiltfile = "args = {'A': '1'}\nargs['B'] = '2'\nk8s_yaml(listdir('k8s'))
docker_build('acme/a', '.', build_args=args, only=['src'], entrypoint='serve')";
    let (config, left_out) = init(&[
        ("Tiltfile", tiltfile),
        ("Dockerfile", "FROM scratch\n"),
        ("k8s/a.yaml", &workload("a", "acme/a")),
        ("k8s/prod/a.yaml", &workload("live", "acme/a")),
    ]);
    assert_eq!(config["deployers"]["shop"]["manifests"], json!(["k8s/*.yaml"]));
    assert_has(&left_out, &["entrypoint, only of docker_build at line 4", "the build arguments of acme/a"]);
}

#[test]
fn a_compose_service_gets_the_image_of_its_own_name_before_one_that_ends_so() {
    let (config, _) = init(&[
        ("compose.yaml", "services: {api: {build: api}}"),
        ("api/Dockerfile", "FROM scratch\n"),
        ("admin-api/Dockerfile", "FROM scratch\n"),
        ("k8s/a.yaml", &workload("a", "acme/admin-api")),
        ("k8s/b.yaml", &workload("b", "acme/api")),
    ]);
    assert_eq!(config["builds"]["api"], json!({"image": "acme/api", "context": "api"}));
}

#[test]
fn each_ingress_host_gets_a_check_of_a_path_that_should_answer() {
    let objects = "
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: all}, spec: {rules: [
  {host: api.test, http: {paths: [{path: /, backend: {service: {name: api}}}]}},
  {host: docs.test, http: {paths: [{path: /docs, backend: {service: {name: api}}}]}}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {selector: {app: api}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: api}, spec: {template: {metadata: {labels: {app: api}},
  spec: {containers: [{name: api, image: nginx, readinessProbe: {httpGet: {path: /ready}}}]}}}}
";
    let checks = json!({
        "api-test": {"http": {"host": "api.test", "path": "/ready"}},
        "docs-test": {"http": {"host": "docs.test", "path": "/docs"}},
    });
    assert_eq!(init(&[("k8s/all.yaml", objects)]).0["checks"], checks);
}
