//! Generated manifests, each applied by the pinned kubectl and by xianyun, which must agree on
//! whether it is accepted and on what is stored. XIANYUN_TEST_SEED and XIANYUN_TEST_CASES vary the run.

use std::collections::BTreeMap;

use super::*;

/// Scalars whose type or value depends on the YAML dialect.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "y", "N", "yes", "yEs", "on", "OFF", "oN", "True", "tRue", "~", "null", "Null", "nUll", "0", "-0", "+1",
    "010", "089", "0o17", "0O17", "0x1f", "0X1F", "-0x1F", "0b101", "0B11", "1_000", "1__0", "_1", "0_7",
    "0x", "0x_f", "1.0", "1.10", "1.", ".5", "-.5", "1e3", "1E+3", "1e-7", "5e12345", "1e", "1.5.2",
    "1_0.5", "123456789", "1234567.5", "1:30", "12:30:45", "2024-01-01", "2024-01-01T10:00:00Z", "=", "a b",
    "a#b", "a:b", "http://a/b", "--flag", "-x", "inf", "NaN", "+", "é", "'010'", "\"yes\"", "!!str 1",
    "!!int '7'", "!!float 1", "!custom 1",
];

/// Further values, which cannot be keys.
const VALUES: &[&str] = &[
    "",
    "[localhost:, a] #comment",
    "[a,\nb]",
    "[tar, xf, -]",
    "[a, [b, {c: -}], ]",
    "{a: 1, a: 2}",
    "{a: {b: 1}, a: {c: null}}",
    "{a, b: }",
    "[null, {a: null}]",
    "\"\\x41\\u00e9\\t\\\n      next\"",
    "'it''s\n\n      folded'",
    "|\n      line\n       more\n",
    "|+\n      kept\n",
    ">-\n      one\n      two\n\n      three",
    "!!binary aGk=",
    "9007199254740991",
];

/// What neither may accept.
const FAULTS: [&str; 8] = [".inf", "*nothing", "{~: 1}", "{[a]: 1}", "{<<: 1}", "a: b", "[a", "!!int a"];

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// An object of a kind that stores anything, full of spellings.
fn spellings(random: &mut Random, name: &str) -> String {
    let mut text = format!("apiVersion: parity.test/v1\nkind: Anything\nmetadata:\n  name: {name}\n");
    text += random.pick(&["", "  labels: {a: null, b: c}\n", "  annotations: {a: null}\n", "  labels:\n"]);
    text += "spec:\n  base: &base {a: 1, b: 2}\n  other: &other {a: 3, c: 4}\n";
    for index in 0..12 {
        let key = random.pick(WORDS);
        let (key, value) = match random.below(6) {
            0 => ("k", random.pick(VALUES).to_owned()),
            1 => (
                "k",
                random.pick(&["{a: 0, <<: *base}", "{<<: *base, a: 0}", "{<<: [*other, *base]}"]).to_owned(),
            ),
            2 => ("k", format!("[{}]", "*base, ".repeat(random.below(150)))),
            3 if !["~", "null", "Null"].contains(&key) => (key, "v".to_owned()),
            _ => ("k", key.to_owned()),
        };
        text += &format!("  f{index}:\n    {key}: {value}\n");
    }
    if random.below(10) == 0 {
        text += &format!("  fault: {}\n", random.pick(&FAULTS));
    }
    text
}

/// Built-in objects, each in one of several versions, so that the next round changes a default or
/// an immutable field.
fn built_in(random: &mut Random, kind: usize) -> Value {
    let maybe = |random: &mut Random, object: &mut Value, pointer: &str, key: &str, choices: &[Value]| {
        if let Some(choice) = choices.get(random.below(choices.len() + 1)) {
            object.pointer_mut(pointer).unwrap()[key] = choice.clone();
        }
    };
    let mut made =
        [deployment("a", "true"), service("a"), config_map("a", "1"), object("v1", "Secret", "a", json!({}))]
            [kind]
            .clone();
    let it = &mut made;
    match kind {
        0 => {
            let container = "/spec/template/spec/containers/0";
            let rolling = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}});
            maybe(random, it, "/spec", "strategy", &[json!({"type": "Recreate"}), rolling]);
            maybe(random, it, "/spec", "replicas", &[json!(0), json!(2), Value::Null]);
            it["spec"]["template"]["metadata"]["labels"]["tier"] = "web".into();
            if random.below(6) == 0 {
                it["spec"]["selector"]["matchLabels"]["tier"] = "web".into();
            }
            let variable = |name: &str, value: Value| json!({"name": name, "value": value});
            let plain = json!([variable("A", json!("1")), variable("B", Value::Null)]);
            let twice = json!([variable("TWICE", json!("1")), variable("TWICE", json!("2"))]);
            maybe(random, it, container, "env", &[plain, twice, json!([variable("B", json!("2"))])]);
            maybe(random, it, container, "imagePullPolicy", &[json!("Never")]);
            maybe(random, it, container, "resources", &[json!({"limits": {"cpu": 0.5, "memory": null}})]);
        }
        1 => {
            maybe(random, it, "/spec", "clusterIP", &[json!("None")]);
            maybe(random, it, "/spec", "sessionAffinity", &[json!("ClientIP"), json!("None")]);
            maybe(random, it, "/spec/ports/0", "port", &[json!(81)]);
            maybe(random, it, "/spec/ports/0", "targetPort", &[json!("http")]);
        }
        2 => {
            maybe(random, it, "/data", "other", &[json!("a"), json!("b"), Value::Null, json!(1)]);
            maybe(random, it, "", "immutable", &[json!(true), json!(false)]);
        }
        _ => {
            maybe(random, it, "", "data", &[json!({"a": "YQ=="}), json!({"a": "Yg==", "b": null})]);
            maybe(random, it, "", "type", &[json!("Opaque"), json!("parity.test/other")]);
            it["stringData"] = json!({"c": random.pick(&["one", "two"])});
        }
    }
    made
}

fn manifest(random: &mut Random, case: usize) -> Vec<u8> {
    let text = if case.is_multiple_of(2) {
        let separator =
            random.pick(&["---\n", "--- # next\n", "---\n---\n# nothing\n---\n", "...\n---\n", "---#\n"]);
        // The same name may come twice.
        Vec::from_iter(["a", "b", random.pick(&["a", "c"])].map(|name| spellings(random, name)))
            .join(separator)
    } else {
        let objects = [built_in(random, case / 2 % 4), config_map("b", "1")];
        match random.below(4) {
            0 => format!("{}{}", objects[0], objects[1]),
            1 => format!("{:#}\n{:#}\n", objects[0], objects[1]),
            // In a list, kubectl checks the items itself and refuses a null.
            2 if !objects[0].to_string().contains("null") => {
                json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
            }
            _ => yaml(&objects),
        }
    };
    match random.below(6) {
        0 => text.replace('\n', "\r\n").into_bytes(),
        1 => format!("\u{feff}{text}").into_bytes(),
        2 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        3 => text.trim_end().into(),
        _ => text.into_bytes(),
    }
}

/// By namespace, without what the tool or the cluster adds of its own.
fn stored(agent: &Agent) -> BTreeMap<String, Vec<Value>> {
    let listed = agent.kubectl("get anythings,deployments,services,configmaps,secrets -A -o json");
    let mut by_namespace: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for mut object in serde_json::from_str::<Value>(&listed).unwrap()["items"].as_array().unwrap().clone() {
        let metadata = object["metadata"].take();
        let is_own = |key: &String| !key.starts_with("xianyun/") && !key.contains("kubernetes.io/");
        let annotations = metadata["annotations"].as_object().into_iter().flatten().filter(|it| is_own(it.0));
        let annotations = Value::from_iter(annotations.map(|(key, value)| (key.clone(), value.clone())));
        object["metadata"] = json!([metadata["name"], metadata["labels"], annotations]);
        object["status"].take();
        if object["kind"] == "Service" && object["spec"]["clusterIP"] != "None" {
            (object["spec"]["clusterIP"], object["spec"]["clusterIPs"]) = (Value::Null, Value::Null);
        }
        if metadata["name"] != "kube-root-ca.crt" {
            by_namespace.entry(metadata["namespace"].as_str().unwrap().to_owned()).or_default().push(object);
        }
    }
    by_namespace
}

#[test]
fn xianyun_accepts_and_stores_what_kubectl_does() {
    let agent = Agent::shared_without_pods();
    let (seed, cases) = (setting("XIANYUN_TEST_SEED", 1), setting("XIANYUN_TEST_CASES", 24) as usize);
    let random = &mut Random(seed);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "parity.test", "scope": "Namespaced", "names": {"plural": "anythings", "kind": "Anything"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let kind = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "anythings.parity.test",
        json!({"spec": spec}),
    );
    let namespaces = (0..cases).flat_map(|case| [format!("by-kubectl-{case}"), format!("by-xianyun-{case}")]);
    let namespaces = namespaces.map(|name| object("v1", "Namespace", &name, json!({})));
    agent.project.write("setup.yaml", yaml(&Vec::from_iter(namespaces.chain([kind]))));
    agent.kubectl("create -f setup.yaml");
    agent.kubectl("wait --for=condition=established crd/anythings.parity.test");

    let (mut open, mut differences, mut refusals) = (Vec::from_iter(0..cases), Vec::new(), 0);
    let mut has_repeated = Vec::new();
    for round in 0..2 {
        let mut texts = BTreeMap::new();
        // After a refusal the two have stored different parts of the file, so the case ends.
        open.retain(|&case| {
            let (file, bytes) = (format!("{case}.yaml"), manifest(random, case));
            agent.project.write(&file, &bytes);
            let text = texts.entry(case).or_insert(String::from_utf8_lossy(&bytes).replace('\0', ""));
            // kubectl's patch loses entries when an update adds or removes a repeated variable.
            let repeats = text.contains("TWICE");
            if round > 0 && (repeats || has_repeated.contains(&case)) {
                return false;
            }
            has_repeated.extend(repeats.then_some(case));
            agent.configure(&format!(
                "deployers: {{c{case}: {{manifests: [{file}], namespace: by-xianyun-{case}}}}}"
            ));
            let theirs =
                agent.project.run(&["kubectl", "apply", "-n", &format!("by-kubectl-{case}"), "-f", &file]);
            let ours = agent.project.run(&["deploy"]);
            if (theirs.code == Some(0)) != (ours.code == Some(0)) {
                differences.push(format!("case {case}, round {round}:\n{text}\n{theirs:?}\n{ours:?}"));
            }
            refusals += usize::from(theirs.code != Some(0));
            theirs.code == Some(0) && ours.code == Some(0)
        });
        let stored = stored(&agent);
        for case in &open {
            let [theirs, ours] =
                ["kubectl", "xianyun"].map(|tool| json!(stored[&format!("by-{tool}-{case}")]));
            if theirs != ours {
                let [theirs, ours] = [theirs, ours].map(|objects| format!("{objects:#}"));
                let diff = similar::TextDiff::from_lines(&theirs, &ours).unified_diff().to_string();
                differences.push(format!("case {case}, round {round}:\n{}\n{diff}", texts[case]));
            }
        }
    }
    agent.kubectl("delete --wait=false crd/anythings.parity.test");
    assert!(differences.is_empty(), "with seed {seed}:\n{}", differences.join("\n\n"));
    assert!(refusals > 0 && !open.is_empty(), "the cases must include both kinds of outcome");
}
