//! Finding, reading and checking xianyun.yaml.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use xianyun_cli_def::config::Config;

use crate::support::{Run, Sandbox, assert_has};

#[test]
fn each_mistake_is_shown_with_its_line() {
    // The last line of each is the one at fault.
    let cases = [
        ("clustr: {}", "unknown field `clustr`"),
        ("name: again", "duplicate"),
        ("cluster:\n  driver: Kind", "expected one of native, kind, external"),
        ("cluster:\n  driver: external", "needs a `context`"),
        ("cluster:\n  context: staging", "needs `driver: external`"),
        ("cluster:\n  driver: external\n  context: --kubeconfig=x", "not a context's name"),
        ("cluster:\n  driver: kind\n  pods: never", "only the `native` driver"),
        ("cluster:\n  kubeconfig: other.yaml", "unknown field"),
        ("cluster:\n  ports:\n    8080: 80", "30000 to 32767"),
        ("cluster:\n  ports:\n    70000: 30080", "0 to 65535"),
        ("cluster:\n  ports: {8080: 30080, \"8080\": 30081}", "twice"),
        ("cluster:\n  images:\n    - a.tar\n    - /b.tar", "inside its folder"),
        ("hostnames: shop.test", "expected a list"),
        ("hostnames:\n  - a.test\n  - \"b.test\\n10.0.0.1 bank.test\"", "not a host name"),
        ("hostnames:\n  - \"a.test # b\"", "not a host name"),
        ("repositories:\n  api:\n    url: \"ext::sh -c x\"", "URL"),
        ("repositories:\n  api:\n    url: \"ext::x\"", "URL"),
        ("repositories:\n  api:\n    url: \"ssh://-oProxyCommand=x/y\"", "URL"),
        ("repositories:\n  api:\n    url: git@example.com:api\n    ref: --upload-pack=x", "branch or tag"),
        ("repositories:\n  api:\n    url: https://example.com/api\n    path: a/../../b", "inside its folder"),
        ("repositories:\n  api:\n    url: https://example.com/api\n    path: .", "folder of its own"),
        ("deployers:\n  --force: {manifests: [a]}", "not a valid name"),
        ("deployers:\n  web: {}", "exactly one of"),
        ("deployers:\n  web: {manifests: [a], kustomize: b}", "exactly one of"),
        ("deployers:\n  web:\n    manifests: [a]\n    needs: [db]", "no deployer \"db\""),
        ("deployers:\n  b: {kustomize: b, needs: [a]}\n  a: {kustomize: a, needs: [b]}", "a -> b -> a"),
        ("deployers:\n  web:\n    kustomize: a\n    namespace: A", "not a valid name"),
        ("deployers:\n  web:\n    kustomize: a\n    timeout: 90", "like 90s or 2m"),
        ("deployers:\n  web:\n    helm:\n      chart: a\n      post_renderer: x", "unknown field"),
        ("deployers:\n  web:\n    manifests:\n      - https://example.com/a.yaml", "URL is not supported"),
        ("deployers:\n  web:\n    kustomize: a\n    exclude: [b]", "needs `manifests`"),
        ("deployers:\n  web:\n    helm:\n      chart: https://example.com/a.tgz", "URL is not supported"),
        ("deployers:\n  web:\n    helm:\n      chart: oci://example.com/a", "needs a `version`"),
        ("deployers:\n  web:\n    helm: {chart: a, 'version': 1.0.0}", "only a remote chart"),
        ("deployers:\n  web:\n    helm: {chart: a, repository: s3://b}", "not an https://"),
        ("deployers:\n  web:\n    helm: {chart: b/a, repository: 'https://b'}", "not a chart's name"),
        ("deployers:\n  web:\n    helm: {chart: a, repository: 'https://me:pw@b'}", "password"),
        ("deployers:\n  web:\n    helm: {chart: a, release: --wait}", "a release's name"),
        ("deployers:\n  a: {helm: {chart: a}}\n  b: {helm: {chart: a, release: a}}", "another deployer"),
        ("deployers:\n  web:\n    helm: {chart: a, set: {'a=1,b': 2}}", "path of one value"),
        ("checks:\n  home: {}", "exactly one of"),
        ("checks:\n  home:\n    http:\n      service: web\n      path: index.html", "start it with `/`"),
        ("hooks:\n  pre_up:\n    - echo a: b", "put it in quotes"),
        ("hooks:\n  pre_destroy: [x]", "unknown field"),
        ("processes:\n  assets: \" \"", "not a shell command"),
    ];
    let project = Sandbox::new().folder("shop");
    for (yaml, message) in cases {
        project.configure(yaml);
        let (number, line) = (yaml.lines().count() + 2, yaml.lines().last().unwrap());
        let error = project.fails(&["config", "validate"]);
        assert_has(&error, &[message, &format!("line {number}: "), &format!("{number} | {line}")]);
    }
}

#[test]
fn all_the_mistakes_come_at_once() {
    let project = Sandbox::new().project("shop", "version: 2\nname: ../shop\nhostnames: [\"a b\"]\n");
    assert_has(&project.fails(&["status"]), &["line 1: version", "line 2: name", "line 3: hostnames"]);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "version: 1\nname: shop\nhostnames:\n  - shop.test\nhooks:\n  pre_up:\n    - make image\n";
    let saved = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("\n\n# Shop\n---\n{}", clean.replace('\n', "  \n\n")),
        clean.trim_end().to_owned(),
        format!("{clean}  post_up:\ncluster:\n  ports:\n  images:\ndeployers:\n  # web: {{}}\n"),
    ];
    for text in saved {
        assert_eq!(Config::parse(&text).unwrap(), Config::parse(clean).unwrap(), "{text:?}");
    }
    let error = Config::parse("\u{feff}version: 1\r\n\r\nname: Shop\r\n").unwrap_err().to_string();
    assert!(error.ends_with("\n  3 | name: Shop"), "{error}");
}

#[test]
fn the_file_may_be_utf_16_and_use_many_aliases() {
    let project = Sandbox::new().folder("shop");
    let aliases: String = (0..200).map(|number| format!("  p{number}: *run\n")).collect();
    let text = format!("\u{feff}version: 1\nname: shop\nprocesses:\n  first: &run make\n{aliases}");
    project.write("xianyun.yaml", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    project.ok(&["config", "validate"]);
}

#[test]
fn a_form_that_is_not_supported_is_an_error() {
    let project = Sandbox::new().folder("shop");
    for (deployer, cause) in [
        ("manifests: ['k8s/{a,b}.yaml']", "list each path"),
        ("manifests: ['$HOME/a.yaml']", "variables"),
        ("manifests: ['!k8s/a.yaml']", "use `exclude`"),
        ("manifests: ['k8s/**.yaml']", "not a glob"),
        (r"manifests: ['k8s\a.yaml']", "separate folders"),
        ("kustomize: github.com/team/app/base", "URL is not supported"),
        ("helm: {chart: a, values: ['values/*.yaml']}", "take globs"),
    ] {
        project.configure(&format!("deployers: {{web: {{{deployer}}}}}"));
        assert_has(&project.fails(&["config", "validate"]), &[cause]);
    }
}

#[test]
fn validate_warns_of_what_would_fail_a_deploy() {
    let project = Sandbox::new().folder("shop");
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
    project.write("a.yaml", map);
    project.write("b.yaml", map.replace("kind", "data: {a: b}, kind"));
    project.write("broken.yaml", "a: b: c");
    project.write("api/Dockerfile", "FROM scratch AS Base\n");
    project.write("chart/Chart.yaml", "dependencies: [{name: a, repository: 'https://example.com'}]");
    for (yaml, warning) in [
        ("builds: {api: {image: api}}", "Dockerfile does not exist"),
        ("builds: {api: {image: api, context: a.yaml}}", "not a folder"),
        ("builds: {api: {image: api, context: api, target: dev}}", "no stage dev"),
        ("deployers: {a: {manifests: ['*.json']}}", "matches no file"),
        ("deployers: {a: {manifests: [a.yaml], exclude: [prod.yaml]}}", "prod.yaml does not exist"),
        ("deployers: {a: {manifests: [broken.yaml]}}", "line 1"),
        ("deployers: {a: {manifests: ['?.yaml']}}", "differs in a.yaml and b.yaml"),
        ("deployers: {a: {kustomize: api}}", "one kustomization.yaml"),
        ("deployers: {a: {helm: {chart: api}}}", "no Chart.yaml"),
        ("deployers: {a: {helm: {chart: bitnami/redis}}}", "with `repository` and `version`"),
        ("deployers: {a: {helm: {chart: chart}}}", "network: true"),
    ] {
        project.configure(yaml);
        assert_has(&project.json(&["config", "validate"])["warnings"].to_string(), &[warning]);
    }
    project.configure(
        "cluster: {network: true}\nbuilds: {api: {image: api, context: api, target: base}}\n\
         deployers: {a: {helm: {chart: chart}}, b: {manifests: ['*.yaml'], exclude: ['b*']}}",
    );
    assert_eq!(project.json(&["config", "validate"])["warnings"], json!([]));
}

#[test]
fn what_cannot_be_a_config_is_refused_by_its_cause() {
    let project = Sandbox::new().folder("shop");
    let hostnames = format!("version: 1\nname: shop\nhostnames: [{}]", "a.test,".repeat(257));
    let deep = format!("version: 1\nname: shop\nhostnames: {}", "[".repeat(100_000));
    let cases = [
        (b"version: 1 # caf\xe9".to_vec(), "UTF-8"),
        (vec![b'#'; 300_000], "256 KiB"),
        (Vec::new(), "`version: 1`"),
        (hostnames.into(), "256 allowed"),
        (deep.into(), "line 3"),
    ];
    for (content, cause) in cases {
        project.write("xianyun.yaml", content);
        let error = project.fails(&["config", "validate"]);
        assert_has(&error, &[cause]);
        assert!(error.len() < 1000, "{error}");
    }
}

#[test]
fn a_link_cannot_make_an_error_quote_another_file() {
    let sandbox = Sandbox::new();
    let project = sandbox.folder("shop");
    fs::write(sandbox.home().join("keys"), "token: canary\n").unwrap();
    symlink(sandbox.home().join("keys"), project.root().join("xianyun.yaml")).unwrap();
    let reply = project.mcp().call("config_validate", json!({}));
    assert_has(reply.stderr(), &["outside its folder"]);
    assert!(!reply.text().contains("canary"));
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_nearest_file() {
    let sandbox = Sandbox::new();
    let (near, by_variable, by_flag) =
        (sandbox.project("near", ""), sandbox.project("variable", ""), sandbox.project("flag", ""));
    near.write("deep/down/file", "");
    let mut status = near.command(&["status"]);
    status.current_dir(near.root().join("deep/down"));
    assert_has(&Run::of(&mut status).ok(), &["near (native)"]);
    status.env("XIANYUN_CONFIG", by_variable.root().join("xianyun.yaml"));
    assert_has(&Run::of(&mut status).ok(), &["variable (native)"]);
    status.arg("--config").arg(by_flag.root().join("xianyun.yaml"));
    assert_has(&Run::of(&mut status).ok(), &["flag (native)"]);
}

#[test]
fn paths_follow_the_file_and_stay_in_its_folder() {
    let sandbox = Sandbox::new();
    let project =
        sandbox.project("shop", "deployers: {web: {manifests: [here.yaml, missing.yaml, out/hosts]}}");
    project.write("here.yaml", "");
    symlink(sandbox.path(), project.root().join("out")).unwrap();
    let config = project.root().join("xianyun.yaml");
    let report =
        sandbox.folder("elsewhere").json(&["--config", config.to_str().unwrap(), "config", "validate"]);
    let outside = format!("out/hosts leads outside the project folder {}", project.root().display());
    assert_eq!(report["warnings"], json!(["missing.yaml does not exist", outside]));
}

#[test]
fn one_server_sees_a_file_appear_break_and_change() {
    let project = Sandbox::new().folder("My Shop_2");
    let mut client = project.mcp();
    assert!(client.tool_names().contains(&"status".to_owned()));
    let reply = client.call("status", json!({}));
    assert_eq!(reply.exit_code(), 1);
    assert_has(reply.stderr(), &["no xianyun.yaml in", project.root().to_str().unwrap(), "xianyun init"]);

    assert_eq!(client.call("init", json!({})).data()["name"], "my-shop-2");
    let reply = client.call("status", json!({}));
    assert_eq!(
        (reply.exit_code(), &reply.data()["name"], &reply.data()["state"]),
        (0, &json!("my-shop-2"), &json!("absent"))
    );

    project.write("xianyun.yaml", "version: 1\nnmae: shop\n");
    assert_has(client.call("status", json!({})).stderr(), &["2 | nmae: shop"]);
    assert_has(client.call("destroy", json!({})).refusal(), &["2 | nmae: shop"]);
    project.write("xianyun.yaml", "version: 1\nname: shop\n");
    assert_eq!(client.call("status", json!({})).data()["name"], "shop");
}

#[test]
fn the_manual_has_valid_examples_and_every_key() {
    let root = env!("CARGO_MANIFEST_DIR");
    for page in ["config", "clusters", "builds", "network", "sources", "init"] {
        let text = fs::read_to_string(format!("{root}/docs/{page}.md")).unwrap();
        let examples: Vec<_> =
            text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        assert!(!examples.is_empty());
        for example in examples {
            Config::parse(example).unwrap_or_else(|error| panic!("{page}.md: {error}"));
        }
    }

    let manual = fs::read_to_string(format!("{root}/docs/config.md")).unwrap();
    let schema: Value =
        serde_json::from_str(&Sandbox::new().folder("empty").ok(&["config", "schema"])).unwrap();
    assert_eq!(schema["required"], json!(["version", "name"]));
    for object in schema["$defs"].as_object().unwrap().values().chain([&schema]) {
        for key in object["properties"].as_object().into_iter().flat_map(|properties| properties.keys()) {
            assert!(manual.contains(&format!("{key}`")), "config.md lacks {key}");
        }
    }
}
