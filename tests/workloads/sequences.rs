//! Random sequences of edit, deploy, change by hand, remove and interrupt. Whenever `verify` has
//! nothing against the cluster, it must hold what the same files give in an empty namespace.
//!
//! `XIANYUN_TEST_SEEDS=N` runs N sequences of each kind instead of one.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use fastrand::Rng;

use super::drift::{staleness, using};
use super::*;

const STEPS: usize = 40;
const NAMES: [&str; 2] = ["a", "b"];

struct Sequence {
    agent: Agent,
    rng: Rng,
    name: String,
    write: fn(&Agent, &str, &str),
    /// By `Kind/name`.
    files: BTreeMap<String, Value>,
    log: Vec<String>,
}

fn key(object: &Value) -> String {
    format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
}

impl Sequence {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn edit(&mut self) {
        let (name, number) = (self.pick(&NAMES), self.rng.u8(1..4));
        let mut object = match self.rng.u8(..4) {
            0 => config_map(name, &number.to_string()),
            1 => service(name),
            2 => deployment(name, &format!("sleep {number}")),
            _ => using(deployment(name, "true"), self.pick(&NAMES)),
        };
        if object["kind"] == "Deployment" {
            match self.rng.u8(..4) {
                0 => object["spec"]["replicas"] = number.into(),
                1 => object["spec"]["strategy"] = json!({"type": "Recreate"}),
                _ => {}
            }
        }
        self.log.push(format!("edit {object}"));
        self.files.insert(key(&object), object);
    }

    fn remove(&mut self) {
        let key = self.pick(&Vec::from_iter(self.files.keys().cloned()));
        if key != "ConfigMap/fixed" {
            self.log.push(format!("remove {key}"));
            self.files.remove(&key);
        }
    }

    fn change_by_hand(&mut self) {
        let key = self.pick(&Vec::from_iter(self.files.keys().cloned()));
        let edits: &[&str] = match key.split_once('/').unwrap().0 {
            "Deployment" => {
                &["scale --replicas=0", "scale --replicas=2", "set env HAND=1", "rollout restart", "delete"]
            }
            "Service" => &["set selector hand=1", "label hand=1", "delete"],
            _ => &[r#"patch -p{"data":{"value":"hand"}}"#, r#"patch -p{"data":{"hand":"1"}}"#, "delete"],
        };
        let mut words = Vec::from_iter(self.pick(edits).split(' '));
        words.insert(if matches!(words[0], "set" | "rollout") { 2 } else { 1 }, &key);
        // It fails if the object has not been deployed yet.
        let code = self.agent.project.run(&[&["kubectl", "-n", &self.name], &*words].concat()).code;
        self.log.push(format!("kubectl {} ({code:?})", words.join(" ")));
    }

    fn interrupt(&mut self) {
        let mut deploy = self.agent.project.command(&["deploy", "--prune"]);
        let mut deploy = deploy.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(deploy.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let pause = Duration::from_millis(1 << self.rng.u8(2..10));
        std::thread::sleep(pause);
        deploy.kill().unwrap();
        deploy.wait().unwrap();
        self.log.push(format!("deploy, killed after {pause:?}"));
    }

    fn deploy(&mut self, prune: bool) {
        self.log.push(format!("deploy, prune {prune}"));
        let reply = self.agent.client.call("deploy", json!({"prune": prune}));
        assert_eq!(reply.exit_code(), 0, "{}\n{:#?}", reply.text(), self.log);
    }

    fn text(&self) -> String {
        yaml(&Vec::from_iter(self.files.values().cloned()))
    }

    fn save(&self) {
        (self.write)(&self.agent, &self.name, &self.text());
    }

    fn uses(&self, config_map: &str) -> bool {
        let used = "/spec/template/spec/containers/0/envFrom/0/configMapRef/name";
        self.files.values().any(|object| object.pointer(used).is_some_and(|name| name == config_map))
    }

    fn objects(&self, arguments: &str) -> BTreeMap<String, Value> {
        let printed = self.agent.kubectl(arguments);
        let values = serde_json::Deserializer::from_str(&printed).into_iter::<Value>().map(Result::unwrap);
        let items =
            values.flat_map(|value| value["items"].as_array().cloned().unwrap_or_else(|| vec![value]));
        let essence = |mut object: Value| {
            object["spec"]["template"]["metadata"]["annotations"].take();
            object["spec"]["clusterIP"].take();
            object["spec"]["clusterIPs"].take();
            (key(&object), json!([object["spec"], object["data"], object["metadata"]["labels"]["hand"]]))
        };
        items.map(essence).collect()
    }

    /// Gives whether `verify` had nothing against the cluster.
    fn judge(&mut self) -> bool {
        if !staleness(&mut self.agent).is_empty() {
            return false;
        }
        let mut live = self.objects(&format!("get -n {} deploy,service,configmap -o json", self.name));
        live.remove("ConfigMap/kube-root-ca.crt");
        // A ConfigMap may stay behind if nothing uses it.
        for change in self.agent.ok("diff", json!({}))["changes"].as_array().unwrap() {
            let name = change["object"].as_str().unwrap().strip_prefix(&format!("ConfigMap {}/", self.name));
            let is_unused = name.is_some_and(|name| !self.uses(name));
            assert!(change["action"] == "orphan" && is_unused, "{change:#}\n{:#?}", self.log);
            live.remove(&format!("ConfigMap/{}", name.unwrap()));
        }
        self.agent.project.write("fresh.yaml", self.text());
        let fresh = self.objects("create -n kube-node-lease --dry-run=server -f fresh.yaml -o json");
        assert_eq!(live, fresh, "{:#?}", self.log);
        true
    }
}

fn run(kind: &str, write: fn(&Agent, &str, &str)) {
    for seed in 0..std::env::var("XIANYUN_TEST_SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        let mut sequence = Sequence {
            agent: Agent::shared_without_pods(),
            rng: Rng::with_seed(seed + kind.len() as u64 * 1000),
            name: format!("random-{kind}-{seed}"),
            write,
            files: [("ConfigMap/fixed".to_owned(), config_map("fixed", "1"))].into(),
            log: Vec::new(),
        };
        let mut passes = 0;
        sequence.save();
        for _ in 0..STEPS {
            match sequence.rng.u8(..12) {
                0..3 => sequence.edit(),
                3 => sequence.remove(),
                4..7 => sequence.change_by_hand(),
                7 => sequence.interrupt(),
                choice => sequence.deploy(choice % 2 == 0),
            }
            sequence.save();
            passes += usize::from(sequence.judge());
        }
        for name in NAMES {
            sequence.files.entry(format!("ConfigMap/{name}")).or_insert_with(|| config_map(name, "1"));
        }
        sequence.save();
        sequence.deploy(true);
        assert!(sequence.judge() && passes > 0, "{:#?}\n{:#?}", staleness(&mut sequence.agent), sequence.log);
    }
}

#[test]
fn manifests_that_pass_are_what_the_cluster_holds() {
    run("manifests", Agent::manifests);
}

#[test]
fn a_chart_that_passes_is_what_the_cluster_holds() {
    run("helm", Agent::chart);
}
