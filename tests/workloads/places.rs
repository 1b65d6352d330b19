//! A failure in reading, rendering or applying manifests says where the fault is written.

use std::path::Path;

use super::*;
use crate::support::{Run, cache};

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";
const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\ndata:\n";
const POD: &str = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\nspec:\n  containers:\n  - name: one\n    image: a\n  \
                   - name: two\n    image: b\n";
/// Ends the line that a failure must name.
const HERE: &str = " # here";

/// Each with its path and its text.
type Files<'a> = &'a [(&'a str, &'a str)];

/// Deploys each scene's files, and asserts the failure's place and the kind of its object.
fn assert_places(name: &str, source: &str, common: Files<'_>, scenes: &[(Files<'_>, Option<&str>)]) {
    let (mut agent, mut wrong) = (Agent::shared_without_pods(), Vec::new());
    agent.forget_deployers_but(name);
    agent.configure(&format!("deployers: {{{name}: {{namespace: {name}, {source}}}}}"));
    for (files, kind) in scenes {
        common
            .iter()
            .chain(*files)
            .for_each(|(path, text)| agent.project.write(format!("{name}/{path}"), text));
        let marked = |(path, text): &(&str, &str)| {
            Some((format!("{name}/{path}"), 1 + text.lines().position(|line| line.ends_with(HERE))?))
        };
        let (file, line) = files.iter().find_map(marked).unwrap();
        let failure = agent.client.call("deploy", json!({})).data()["failures"][0].clone();
        assert!(!failure.to_string().contains("kuberc"), "{failure:#}");
        let object = kind.map(|kind| format!("{kind} {name}/a"));
        if json!([failure["file"], failure["line"], failure["object"]]) != json!([file, line, object]) {
            wrong.push(format!("not {file}:{line}, {object:?}: {failure:#}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_fault_in_a_manifest_has_its_line() {
    let file = |head: &str, rest: &str| format!("{MAP}---\n{head}{rest}{HERE}\n");
    let scenes = [
        (file(MAP, "data: a: b"), None),
        (file("", "kind: Pod"), None),
        (file(SECRET, "  token: not encoded!"), Some("Secret")),
        (file(SECRET, "  bad key: YQ=="), Some("Secret")),
        (file(MAP, "dat: {}"), Some("ConfigMap")),
        (file(MAP, "data:\n  a: b\n  app.port: 80"), Some("ConfigMap")),
        (file(MAP, "  labels:\n    a: b\n    c: no way"), Some("ConfigMap")),
        (file(POD, "    prots: []"), Some("Pod")),
        (file(POD, "    ports:\n    - name: a\n      containerPort: 70000"), Some("Pod")),
        (file(POD, "    env:\n    - name: A\n      value: 1"), Some("Pod")),
        (file(POD, "    volumeMounts:\n    - mountPath: /a\n      name: none"), Some("Pod")),
        (file(POD, "    resources:\n      limits:\n        cpu: 1\n        memory: -1"), Some("Pod")),
        (format!("{MAP}---\napiVersion: v9{HERE}\nkind: Service\nmetadata: {{name: a}}\n"), Some("Service")),
    ];
    let files = scenes.each_ref().map(|(text, _)| [("a.yaml", text.as_str())]);
    let scenes = Vec::from_iter(files.iter().zip(&scenes).map(|(files, (_, kind))| (&files[..], *kind)));
    assert_places("misread", "manifests: [misread]", &[], &scenes);
}

#[test]
fn a_fault_in_a_kustomization_has_its_line() {
    let top = "kustomization.yaml";
    let with = |rest: &str| format!("resources: [a.yaml]\n{rest}");
    let operation = with(
        "patches:\n- target: {kind: Pod}\n  patch: |\n    - op: remove\n      path: /spec/none # here\n",
    );
    let patch = format!(
        "{}spec:\n  containers:\n  - name: two\n    imagePullPolicy: Maybe{HERE}\n",
        MAP.replace("ConfigMap", "Pod")
    );
    assert_places(
        "miskept",
        "kustomize: miskept",
        &[("a.yaml", POD), (top, &with(""))],
        &[
            (&[(top, "resources:\n- a.yaml\n- none.yaml # here\n")], None),
            (&[(top, &with("Resources: [] # here\n"))], None),
            (&[(top, &with("namespace: a: b # here\n"))], None),
            (&[("a.yaml", &format!("{MAP}data: a: b{HERE}\n"))], None),
            (&[("a.yaml", &format!("{MAP}---{}", format!("\n{MAP}").replacen("v1", "v1 # here", 1)))], None),
            (&[("a.yaml", &format!("{SECRET}  token: not encoded!{HERE}\n"))], Some("Secret")),
            (&[(top, &operation)], None),
            (
                &[
                    (top, &with("patches: [{path: p.yaml}]")),
                    ("p.yaml", &MAP.replace("name: a", "name: b # here")),
                ],
                None,
            ),
            (&[(top, &with("configMapGenerator:\n- {name: b, behavior: merge} # here\n"))], None),
            (&[(top, &with("patches: [{path: p.yaml}]")), ("p.yaml", &patch)], Some("Pod")),
        ],
    );
}

#[test]
fn a_fault_in_a_chart_has_its_line() {
    let (template, given) = ("chart/templates/a.yaml", "given.yaml");
    let pod = format!(
        "{POD}    imagePullPolicy: {{{{ .Values.policy }}}}\n    resources:\n      {{{{- toYaml .Values.resources | nindent 6 }}}}\n"
    );
    let schema = "chart/values.schema.json";
    assert_places(
        "mischarted",
        "helm: {chart: mischarted/chart, values: [mischarted/given.yaml]}",
        &[
            ("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n"),
            ("chart/values.yaml", "policy: Never\nresources: {}\n"),
            (schema, "{}"),
            (template, &pod),
            (given, "{}"),
        ],
        &[
            (&[(template, &format!("{MAP}data: {{{{ nothing }}}}{HERE}\n"))], None),
            (&[(template, &format!("{MAP}data: {{{{ .Values.a.b }}}}{HERE}\n"))], None),
            (&[(template, &format!("{MAP}data: {{{{ required \"set a\" .Values.a }}}}{HERE}\n"))], None),
            (&[(template, &format!("{MAP}data: a: b{HERE}\n"))], None),
            (&[(template, &format!("{SECRET}  token: not encoded!{HERE}\n"))], Some("Secret")),
            (&[(given, "a: b\nc: d: e # here\n")], None),
            (
                &[
                    (given, "a: b\npolicy: 1 # here\n"),
                    (schema, r#"{"properties": {"policy": {"type": "string"}}}"#),
                ],
                None,
            ),
            (&[(given, "a: b\npolicy: Maybe # here\n")], Some("Pod")),
            (&[(given, "resources:\n  limits: {cpu: 1}\n  request: {cpu: 1} # here\n")], Some("Pod")),
        ],
    );
}

#[test]
fn a_missing_file_is_a_fault_of_the_deployers_entry() {
    let mut agent = Agent::shared_without_pods();
    agent.forget_deployers_but("absent");
    agent.configure("deployers:\n  absent:\n    namespace: absent\n    manifests: [none.yaml]\n");
    let failure = agent.failure("deploy", json!({}));
    let text = std::fs::read_to_string(agent.project.root().join("xianyun.yaml")).unwrap();
    let line = 1 + text.lines().position(|line| line.contains("none.yaml")).unwrap();
    assert_eq!(json!([failure["file"], failure["line"]]), json!(["xianyun.yaml", line]));
}

/// The tests of `src/deploy/source` find places in what is recorded there.
#[test]
fn the_recorded_renderings_are_what_kustomize_and_helm_print() {
    let mut agent = Agent::shared_without_pods();
    // This fetches helm.
    agent.chart("recorded", MAP);
    agent.ok("diff", json!({}));
    let programs = std::fs::read_dir(cache().join("programs")).unwrap().flatten();
    let helm = programs.map(|it| it.path().join("bin/helm")).filter(|it| it.exists()).max().unwrap();
    let app = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/apps/traced");
    let path = |name: &str| app.join(name).display().to_string();
    let recorded = |name| std::fs::read_to_string(path(name)).unwrap();
    assert_eq!(
        agent.project.ok(&["kubectl", "kustomize", &path("overlay")]),
        recorded("printed/overlay.yaml")
    );
    let set = "--set=replicas=3,env.MODE=quick,extraEnv[0].name=EXTRA,extraEnv[0].value=given";
    let arguments = ["template", "shop", &path("chart"), "-f", &path("dev.yaml"), set];
    assert_eq!(Run::of(agent.project.program(helm).args(arguments)).ok(), recorded("printed/shop.yaml"));
}
