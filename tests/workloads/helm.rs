//! Helm releases: pruning, interruptions, and charts that try to slip past the review.

use super::*;

#[test]
fn deleting_data_asks() {
    let agent = &mut Agent::shared_without_pods();
    let kept = annotated(claim("kept"), "helm.sh/resource-policy", "keep");
    agent.chart("store", &yaml(&[claim("data"), kept, config_map("a", "1"), config_map("b", "1")]));
    agent.deploy();
    agent.chart("store", &yaml(&[claim("data"), config_map("a", "1")]));
    let changes = agent.ok("diff", json!({}))["changes"].clone();
    assert_eq!(changes, json!([{"deployer": "store", "object": "ConfigMap store/b", "action": "delete"}]));
    agent.deploy();
    assert!(!agent.exists("-n store configmap/b") && agent.exists("-n store pvc/kept"));

    // helm deletes a hook's namesake before it makes the hook.
    let hook = annotated(claim("kept"), "helm.sh/hook", "pre-upgrade");
    agent.chart("store", &yaml(&[claim("data"), hook]));
    agent.answer("deploy", json!({}), &["PersistentVolumeClaim store/kept", "helm hook"], false);

    agent.chart("store", &yaml(&[config_map("a", "2")]));
    let words = ["hold data", "PersistentVolumeClaim store/data"];
    agent.answer("deploy", json!({}), &words, false);
    assert!(agent.exists("-n store pvc/data"));
    agent.answer("deploy", json!({}), &words, true);
    testbed::eventually("the claim to go", || !agent.exists("-n store pvc/data"));

    let forged = object("v1", "Secret", "sh.helm.release.v1.store.v99", json!({}));
    agent.manifests("store", &yaml(&[forged]));
    assert_failure(&agent.failure("deploy", json!({})), "invalid_manifest", &["poses as helm's record"]);
}

#[test]
fn what_was_rendered_is_what_is_installed() {
    let agent = &mut Agent::shared_without_pods();
    // A second rendering by helm itself would be of revision 2, and would see the chart's files.
    let template = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: seen}
data:
  revision: "{{ .Release.Revision }}"
  password: "{{ dig "data" "password" (randAlpha 8) (lookup "v1" "ConfigMap" "once" "seen") }}"
  braces: {{ "{{ .Values }} é" | quote }}
  escaped: "host\x3cno value>Path"
  block: |
    line
---
apiVersion: v1
kind: ConfigMap
metadata: {name: next}
"#;
    agent.chart("once", template);
    let data = |agent: &Agent| -> Value {
        serde_json::from_str(&agent.kubectl("get -n once configmap/seen -o jsonpath={.data}")).unwrap()
    };
    agent.deploy();
    let first = data(agent);
    assert_eq!((&first["braces"], &first["block"]), (&json!("{{ .Values }} é"), &json!("line\n")));
    assert_eq!(first["escaped"], "host<no value>Path");
    agent.deploy();
    assert_eq!(data(agent), first);
    assert_has(&agent.project.ok(&["tool", "helm", "list", "-n", "once"]), &["deployed", "once-1.0.0"]);

    agent.chart("once", "{{ .Values.absent.field }}");
    assert_failure(&agent.failure("deploy", json!({})), "invalid_manifest", &["once/templates/all.yaml"]);
    agent.chart("once", &yaml(&[object("v1", "ConfigMap", "seen", json!({"dat": {}}))]));
    assert_failure(&agent.failure("deploy", json!({})), "invalid_manifest", &["dat"]);
}

#[test]
fn a_chart_may_bring_definitions_and_be_packed() {
    let agent = &mut Agent::shared_without_pods();
    agent.chart("carts", &yaml(&[object("shop.test/v1", "Cart", "first", json!({}))]));
    agent.project.write("carts/crds/cart.yaml", yaml(&[reviews::definition("carts", "Cart")]));
    agent.project.ok(&["tool", "helm", "package", "carts"]);
    agent.configure("deployers: {carts: {helm: {chart: carts-1.0.0.tgz}, namespace: carts}}");
    agent.deploy();
    assert!(agent.exists("cart/first"));
    agent.deploy();
    assert_eq!(agent.ok("diff", json!({}))["changes"], json!([]));
    agent.project.ok(&["undeploy", "--yes", "carts"]);
    assert!(!agent.exists("cart/first") && agent.exists("crd/carts.shop.test"));
    agent.deploy();
    assert!(agent.exists("cart/first"));
    agent.kubectl("delete crd/carts.shop.test");
}

#[test]
fn an_interrupted_deploy_can_be_run_again() {
    let agent = &mut Agent::shared_without_pods();
    // With no node, helm waits for this hook for ever.
    let hook = annotated(job("wait", "true"), "helm.sh/hook", "post-install,post-upgrade");
    for (stage, signal) in [("pending-install", "KILL"), ("pending-upgrade", "cancel")] {
        agent.chart("cut", &yaml(&[config_map("a", stage), hook.clone()]));
        let is_pending = |agent: &Agent| agent.exists(&format!("-n cut secrets -l status={stage}"));
        if signal == "KILL" {
            use std::os::unix::process::CommandExt;
            let temporary = tempfile::tempdir().unwrap();
            let is_empty = || temporary.path().read_dir().unwrap().next().is_none();
            let mut deploy = agent.project.command(&["deploy"]);
            let mut deploy = deploy.env("TMPDIR", temporary.path()).process_group(0).spawn().unwrap();
            testbed::eventually("helm to wait", || is_pending(agent) && agent.exists("-n cut job/wait"));
            assert!(!is_empty());
            let group = rustix::process::Pid::from_child(&deploy);
            rustix::process::kill_process_group(group, rustix::process::Signal::KILL).unwrap();
            deploy.wait().unwrap();
            testbed::eventually("the rendered objects to be deleted", is_empty);
        } else {
            let call = agent.client.start("deploy", json!({}));
            testbed::eventually("helm to wait", || is_pending(agent));
            agent.client.cancel(call);
        }
        testbed::eventually("status to say interrupted", || {
            agent.ok("status", json!({}))["last_operation"]["outcome"] == "interrupted"
        });
        assert_failure(&agent.failure("verify", json!({})), "not_deployed", &["interrupted"]);

        agent.chart("cut", &yaml(&[config_map("a", "whole")]));
        agent.deploy();
        assert_eq!(agent.kubectl("get -n cut configmap/a -o jsonpath={.data.value}"), "whole");
    }
    agent.project.ok(&["undeploy", "--yes", "cut"]);
    assert!(!agent.exists("-n cut configmap/a job/wait"));
}

#[test]
fn anothers_release_is_left_alone() {
    let agent = &mut Agent::shared_without_pods();
    agent.chart("theirs", &yaml(&[config_map("a", "theirs")]));
    agent.project.ok(&[
        "tool",
        "helm",
        "install",
        "theirs",
        "./theirs",
        "-n",
        "theirs",
        "--create-namespace",
    ]);
    agent.chart("theirs", &yaml(&[config_map("a", "ours")]));
    assert_failure(&agent.failure("deploy", json!({})), "apply_failed", &["did not make"]);
    agent.project.ok(&["undeploy", "--yes", "theirs"]);
    assert_eq!(agent.kubectl("get -n theirs configmap/a -o jsonpath={.data.value}"), "theirs");
}

#[test]
fn a_hook_asks_before_it_replaces_anothers_object() {
    let agent = &mut Agent::shared_without_pods();
    agent.kubectl("create namespace swap");
    agent.kubectl("create -n swap configmap keys --from-literal=value=theirs");
    let hook = annotated(config_map("keys", "ours"), "helm.sh/hook", "pre-install,pre-upgrade");
    agent.chart("swap", &yaml(&[hook, config_map("a", "1")]));
    assert_eq!(agent.ok("diff", json!({}))["changes"][0]["action"], "replace");
    let words = ["ConfigMap swap/keys", "helm hook"];
    agent.answer("deploy", json!({}), &words, false);
    assert_eq!(agent.kubectl("get -n swap configmap/keys -o jsonpath={.data.value}"), "theirs");
    agent.answer("deploy", json!({}), &words, true);
    // It is now the release's own.
    agent.deploy();
}

#[test]
fn an_object_that_moved_to_another_deployer_is_not_pruned() {
    let agent = &mut Agent::shared_without_pods();
    agent.chart("from", &yaml(&[config_map("a", "1"), config_map("moved", "1")]));
    agent.deploy();
    agent.chart("from", &yaml(&[config_map("a", "1")]));
    agent.project.write("to.yaml", yaml(&[config_map("moved", "2")]));
    agent.configure(
        "deployers:
  to: {manifests: [to.yaml], namespace: from}
  from: {helm: {chart: from}, namespace: from, needs: [to]}",
    );
    agent.deploy();
    assert_eq!(agent.kubectl("get -n from configmap/moved -o jsonpath={.data.value}"), "2");
    assert!(!agent.kubectl("get -n from configmap/moved -o yaml").contains("resource-policy"));
    agent.project.ok(&["undeploy", "--yes", "to"]);
    assert!(!agent.exists("-n from configmap/moved"));
}

#[test]
fn what_stays_in_the_old_namespace_is_named() {
    let agent = &mut Agent::shared_without_pods();
    agent.chart("old", &yaml(&[config_map("a", "1")]));
    agent.deploy();
    agent.configure("deployers: {old: {helm: {chart: old}, namespace: new}}");
    let orphan = json!({"deployer": "old", "object": "ConfigMap old/a", "action": "orphan"});
    assert_eq!(agent.ok("diff", json!({}))["changes"][0], orphan);
    assert_has(&agent.deploy()["notes"].to_string(), &["ConfigMap old/a"]);
}

fn stored(agent: &Agent, object: &str) -> Value {
    serde_json::from_str(&agent.kubectl(&format!("get -o json {object}"))).unwrap()
}

#[test]
fn a_live_definition_is_left_alone_by_a_crds_folder() {
    let agent = &mut Agent::shared_without_pods();
    let mut live = reviews::definition("tills", "Till");
    live["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"size": {"type": "integer"}});
    agent.project.write("live.yaml", yaml(&[live.clone()]));
    agent.kubectl("apply --server-side -f live.yaml");

    agent.chart("tills", &yaml(&[config_map("a", "1")]));
    let both = [reviews::definition("tills", "Till"), reviews::definition("trays", "Tray")];
    let exported = yaml(&both).replace("---\n", "---\n# Source: other/templates/crds.yaml\n");
    agent.project.write("tills/crds/both.yaml", exported);
    agent.deploy();
    assert_eq!(stored(agent, "crd/tills.shop.test")["spec"]["versions"], live["spec"]["versions"]);
    agent.kubectl("delete crd/tills.shop.test crd/trays.shop.test");
}

#[test]
fn templates_see_the_kinds_that_their_chart_brings_and_still_look_things_up() {
    let agent = &mut Agent::shared_without_pods();
    agent.kubectl("create namespace garden");
    agent.kubectl("create -n garden configmap found");
    let template = r#"
{{- if not (.Capabilities.APIVersions.Has "shop.test/v1/Hose") }}{{ fail "no hoses" }}{{ end }}
apiVersion: shop.test/v1
kind: Hose
metadata:
  name: {{ dig "metadata" "name" "blind" (lookup "v1" "ConfigMap" "garden" "found") }}
  labels: {taps: "{{ .Capabilities.APIVersions.Has "shop.test/v1/Tap" }}"}
"#;
    agent.chart("garden", template);
    let off = "dependencies: [{name: taps, version: 1.0.0, condition: taps.enabled}]";
    agent.project.write("garden/Chart.yaml", format!("apiVersion: v2\nname: garden\nversion: 1.0.0\n{off}"));
    agent.project.write("garden/values.yaml", "taps: {enabled: false}");
    for (plural, kind) in [("hoses", "Hose"), ("taps", "Tap")] {
        let about = format!("apiVersion: v2\nname: {plural}\nversion: 1.0.0\n");
        agent.project.write(format!("garden/charts/{plural}/Chart.yaml"), about);
        agent
            .project
            .write(format!("garden/charts/{plural}/crds/a.yaml"), yaml(&[reviews::definition(plural, kind)]));
    }
    assert_has(&agent.ok("diff", json!({})).to_string(), &["Hose blind"]);
    assert!(!agent.exists("crd/hoses.shop.test"));
    agent.deploy();
    assert_eq!(stored(agent, "hose/found")["metadata"]["labels"]["taps"], "false");
    assert!(!agent.exists("crd/taps.shop.test"));
    agent.kubectl("delete crd/hoses.shop.test");
}

#[test]
fn a_release_that_fits_with_plain_helm_fits() {
    let agent = &mut Agent::shared_without_pods();
    // This does not compress, and takes about 800 KB of the record's 1 MiB.
    let template = "{{ range until 6 }}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: 'part-{{ . }}'}\n\
                    data: {value: '{{ randBytes 100000 }}'}\n{{ end }}";
    agent.chart("large", template);
    agent.deploy();
    assert!(agent.exists("-n large configmap/part-5"));
}

#[test]
fn what_helmignore_names_has_no_effect() {
    let agent = &mut Agent::shared_without_pods();
    agent.chart("tidy", &yaml(&[config_map("a", "{{ len (.Files.Glob `**.txt`) }}")]));
    agent.project.write("tidy/.helmignore", "\u{feff}scratch/\r\n*.swp\r\n");
    agent.project.write("tidy/kept.txt", "");
    agent.project.write("tidy/scratch/todo.txt", "");
    std::fs::File::create(agent.project.root().join("tidy/scratch/dump")).unwrap().set_len(70 << 20).unwrap();
    std::os::unix::fs::symlink("/", agent.project.root().join("tidy/outside.swp")).unwrap();
    agent.deploy();
    assert_eq!(stored(agent, "-n tidy configmap/a")["data"]["value"], "1");
    agent.project.write("tidy/scratch/todo.txt", "edited");
    assert!(!agent.client.call("verify", json!({})).text().contains("outdated"));
    agent.project.write("tidy/other.txt", "");
    assert!(agent.client.call("verify", json!({})).text().contains("outdated"));
}

#[test]
fn set_keeps_each_values_type_and_spelling() {
    let agent = &mut Agent::shared_without_pods();
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n\
                    data: {all: {{ toJson .Values | quote }}, big: '{{ .Values.big }}'}";
    agent.chart("typed", template);
    agent.project.write("typed/values.yaml", "{gone: 1, db: {name: old, user: kept}}");
    let saved = "\u{feff}db: {name: file, port: 1}".encode_utf16().flat_map(u16::to_le_bytes);
    agent.project.write("dev.yaml", Vec::from_iter(saved));
    agent.configure(
        r#"deployers:
  typed:
    namespace: typed
    helm:
      chart: typed
      values: [dev.yaml]
      set: {db.name: '{a,b=c\}', big: 1000000, tag: 1.10, code: 007, quoted: "5", flag: true,
            gone: null, list: [1, x], 'hosts[0].name': a, 'dotted\.key': b}"#,
    );
    agent.deploy();
    let data = stored(agent, "-n typed configmap/a")["data"].clone();
    let expected = json!({
        "db": {"name": "{a,b=c\\}", "port": 1, "user": "kept"}, "big": 1_000_000, "tag": "1.10", "code": "007",
        "quoted": "5", "flag": true, "list": [1, "x"], "hosts": [{"name": "a"}], "dotted.key": "b",
    });
    assert_eq!(serde_json::from_str::<Value>(data["all"].as_str().unwrap()).unwrap(), expected);
    assert_eq!(data["big"], "1000000");
}

#[test]
fn a_release_may_have_a_name_of_its_own() {
    let agent = &mut Agent::shared_without_pods();
    agent.chart("named", &yaml(&[config_map("{{ .Release.Name }}", "1")]));
    let with_release = |name: &str| {
        format!("deployers: {{db: {{helm: {{chart: named, release: {name}}}, namespace: named}}}}")
    };
    agent.configure(&with_release("first"));
    agent.deploy();
    assert!(agent.exists("-n named configmap/first"));
    agent.configure(&with_release("second"));
    assert_failure(&agent.failure("deploy", json!({})), "apply_failed", &["set `release: first`"]);

    agent.configure("");
    agent.answer("undeploy", json!({"deployers": ["db"]}), &["named/first"], true);
    assert!(!agent.exists("-n named configmap/first") && !agent.exists("-n named secrets -l owner=helm"));
}

#[test]
fn a_dependency_may_be_another_folder_of_the_project() {
    let agent = &mut Agent::shared_without_pods();
    agent.chart("common", &yaml(&[config_map("from-common", "1")]));
    agent.chart("linking", &yaml(&[config_map("a", "1")]));
    let needing = |address: &str| {
        let dependency = format!("{{name: common, version: 1.x, repository: 'file://{address}'}}");
        format!("apiVersion: v2\nname: linking\nversion: 1.0.0\ndependencies: [{dependency}]")
    };
    agent.project.write("linking/Chart.yaml", needing("../common"));
    agent.deploy();
    assert!(agent.exists("-n linking configmap/from-common"));
    agent.project.write("linking/Chart.yaml", needing("../../common"));
    assert_failure(&agent.failure("deploy", json!({})), "invalid_manifest", &["outside the project"]);
}

#[test]
fn a_hook_that_is_deleted_on_failure_gives_its_log_first() {
    let Some(agent) = &mut Agent::shared() else { return };
    let mut hook =
        annotated(job("migrate", "echo column price exists; exit 3"), "helm.sh/hook", "pre-install");
    hook["spec"]["backoffLimit"] = 1.into();
    agent.chart("ledger", &yaml(&[annotated(hook, "helm.sh/hook-delete-policy", "hook-failed")]));
    assert_failure(&agent.failure("deploy", json!({})), "job_failed", &["code 3", "column price exists"]);
    assert!(!agent.exists("-n ledger job/migrate"));
}

#[test]
fn a_damaged_archive_or_one_that_leaves_its_folder_is_refused() {
    let agent = &mut Agent::shared_without_pods();
    let pack = |name: &str| {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(0);
        header.set_cksum();
        let mut tar =
            tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        tar.append(&header, &[][..]).unwrap();
        tar.into_inner().unwrap().finish().unwrap()
    };
    let whole = pack("a/Chart.yaml");
    agent.configure("deployers: {a: {helm: {chart: a.tgz}}}");
    for (archive, cause) in [
        (&pack("a/../../b")[..], "outside the chart"),
        (&pack("a//b"), "outside the chart"),
        (&pack("a/values.yaml"), "no Chart.yaml"),
        (&whole[..whole.len() - 4], "cut short"),
    ] {
        agent.project.write("a.tgz", archive);
        assert_has(&agent.error("diff", json!({})), &["a.tgz", cause]);
    }
}
