//! tests/apps/polyglot: real nginx, Node, Go, Java and Python, built from their Dockerfiles. Each fault is
//! one edit of the sound application, and must be named by the first call.
//!
//! With `XIANYUN_TEST_RECORD` set, what each verdict observed is saved in tests/recordings.

use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::apps::App;
use super::plants::failures;
use super::*;
use crate::support::Run;
use crate::support::island::on_island;

const NGINX: &str = "k8s/nginx.conf";
const WORKER: &str = "worker/worker.py";
const GO: &str = "stock/shelf/shelf.go";
const JAVA: &str = "prices/src/main/java/com/shop/prices/PriceList.java";

/// Its name, the edit (a file, a text and what takes its place), the reason, and words in the failure.
type Fault = (&'static str, [&'static str; 3], &'static str, &'static str);

const CRASHES: [Fault; 5] = [
    (
        "node-crash",
        ["api/src/settings.js", "properties.currency", "properties.shop.currency"],
        "crash_loop",
        "TypeError",
    ),
    ("go-crash", [GO, "\treturn Shelf{", "\tShelf(nil)[\"\"] = nil; return Shelf{"], "crash_loop", "nil map"),
    ("java-crash", [JAVA, "\"mug\"", "\"tea\""], "crash_loop", "duplicate key"),
    ("python-crash", [WORKER, "known = None", "known = json.loads('')"], "crash_loop", "JSONDecodeError"),
    ("nginx-host", [NGINX, "//api:3000", "//orders-api:3000"], "crash_loop", "did you mean api?"),
];

const ADDRESSES: [Fault; 4] = [
    (
        "nginx-port",
        [NGINX, "api:3000", "api:3001"],
        "check_failed",
        "port 3001 of Service api, which has 3000",
    ),
    ("node-host", ["k8s/api.yaml", "//stock:", "//stocks:"], "check_failed", "did you mean stock?"),
    ("node-port", ["k8s/app.properties", "8082", "8083"], "check_failed", "\"ConfigMap polyglot/app\""),
    ("python-port", [WORKER, "stock:8081", "stock:8080"], "miswired", "port 8080 of Service stock"),
];

const BUGS: [Fault; 3] = [
    (
        "node-bug",
        ["api/src/shop.js", "price.cents", "price.total.cents"],
        "check_failed",
        "Deployment polyglot/api",
    ),
    ("go-bug", [GO, "s[name].Left", "s[name+\"s\"].Left"], "check_failed", "Deployment polyglot/stock"),
    (
        "java-bug",
        [JAVA, "written.get(item)", "written.get(item + \"s\")"],
        "check_failed",
        "Deployment polyglot/prices",
    ),
];

const LIST_PODS: &str = "\
    import ssl\n\
    token = open('/var/run/secrets/kubernetes.io/serviceaccount/token').read()\n\
    url = 'https://kubernetes.default.svc/api/v1/namespaces/polyglot/pods'\n\
    ask = urllib.request.Request(url, headers={'Authorization': 'Bearer ' + token})\n\
    running_low = lambda: [urllib.request.urlopen(ask, context=ssl._create_unverified_context()).status]\n\
    known = None";

const READER: &str = "---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reads},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}, subjects: [{kind: ServiceAccount, name: default}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader}
rules:
  - apiGroups: ['']
    resources: [pods]
    verbs: [get]
";

/// Deploys and verifies, and keeps the observation that gave the verdict under this name.
fn deploy(app: &App, name: &str, exit_code: i32) -> Value {
    let folder = tempfile::tempdir_in(app.project.sandbox.path()).unwrap();
    let mut command = app.command(&["deploy", "--verify", "--output", "json"]);
    let run = Run::of(command.env("XIANYUN_RECORD", folder.path())).expect_code(exit_code);
    let report: Value = serde_json::from_str(&run.stdout).unwrap();
    let kind = match failures(&report).first().map(|failure| failure["reason"].as_str().unwrap()) {
        Some("crash_loop") => "workloads",
        Some("check_failed") => "request",
        None if folder.path().join("logs.json").exists() => "logs",
        _ => "wiring",
    };
    let recording = fs::read(folder.path().join(kind).with_extension("json")).unwrap();
    if std::env::var_os("XIANYUN_TEST_RECORD").is_some() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/recordings/{name}.json.gz"));
        GzEncoder::new(fs::File::create(path).unwrap(), Compression::best()).write_all(&recording).unwrap();
    }
    report
}

fn line_of(text: &str, part: &str) -> usize {
    1 + text.lines().position(|line| line.contains(part)).unwrap()
}

fn is_named_at_its_line(app: &App, (name, [file, old, new], reason, words): Fault) -> Value {
    let sound = app.edit(file, old, new);
    let report = deploy(app, name, 1);
    let failure = &failures(&report)[0];
    assert_failure(failure, reason, &[words]);
    assert_eq!(
        json!([failure["file"], failure["line"]]),
        json!([file, line_of(&sound, old)]),
        "{name}: {report:#}"
    );
    app.project.write(file, sound);
    report
}

/// The README leaves text out where it has `…`.
fn the_readmes_failure_is_what_is_printed(app: &App) {
    let sound = app.edit(NGINX, "api:3000", "api:3001");
    let shown = super::docs::block(include_str!("../../README.md"), "console");
    for (command, lines) in shown.split("$ xianyun ").skip(1).map(|it| it.split_once('\n').unwrap()) {
        let printed = Run::of(&mut app.command(&Vec::from_iter(command.split(' ')))).stdout;
        for shown in lines.lines() {
            let is_it = |line: &str| shown.strip_suffix('…').map_or(line == shown, |it| line.starts_with(it));
            assert!(printed.lines().any(is_it), "no {shown:?} in\n{printed}");
        }
    }
    app.project.write(NGINX, sound);
}

fn a_proxy_is_not_blamed_for_the_answer_that_it_passes_on(app: &App) {
    let sound = app.edit("xianyun.yaml", "/api/items", "/api/wares");
    let failure = &failures(&deploy(app, "passed-on", 1))[0];
    assert_eq!(
        json!([failure["name"], failure["object"], failure["file"]]),
        json!(["items", "Deployment polyglot/api", null])
    );
    app.project.write("xianyun.yaml", sound);
}

fn a_workers_stack_is_noted_under_a_pass(app: &App) {
    let sound = app.edit(WORKER, "[\"Left\"]", "[\"left\"]");
    let notes = deploy(app, "worker-stack", 0)["verify"]["notes"].to_string();
    assert_has(
        &notes,
        &["Deployment polyglot/worker", "KeyError: 'left'", &format!("{WORKER}:{}", line_of(&sound, "Left"))],
    );
    app.project.write(WORKER, sound);
}

fn a_refusal_by_the_api_names_the_role(app: &App) {
    app.edit(WORKER, "known = None", LIST_PODS);
    let manifests = fs::read_to_string(app.project.root().join("k8s/worker.yaml")).unwrap() + READER;
    app.project.write("k8s/worker.yaml", &manifests);
    let failure = &failures(&deploy(app, "forbidden", 1))[0];
    assert_failure(failure, "forbidden", &["Role polyglot/reader", "may not list pods in polyglot"]);
    assert_eq!(failure["line"], line_of(&manifests, "verbs"));
    app.edit("k8s/worker.yaml", "[get]", "[get, list]");
    deploy(app, "allowed", 0);
}

#[test]
fn five_runtimes_pass_and_each_fault_is_named_at_its_line() {
    on_island(|| {
        let Some(app) = App::copy("tests/apps/polyglot") else { return };
        Run::of(&mut app.command(&["up", "--yes"])).ok();
        let report = deploy(&app, "sound", 0);
        assert_eq!(report["built"], json!(["api", "prices", "stock", "worker"]));
        assert_eq!(report["verify"]["checks_passed"], json!(["items", "quote"]), "{report:#}");

        the_readmes_failure_is_what_is_printed(&app);
        for fault in CRASHES.into_iter().chain(ADDRESSES) {
            is_named_at_its_line(&app, fault);
        }
        for fault in BUGS {
            // The other check runs beside it, and shares none of the blame.
            assert_eq!(is_named_at_its_line(&app, fault)["verify"]["checks_passed"], json!(["items"]));
        }
        a_proxy_is_not_blamed_for_the_answer_that_it_passes_on(&app);
        a_workers_stack_is_noted_under_a_pass(&app);
        a_refusal_by_the_api_names_the_role(&app);
    });
}
