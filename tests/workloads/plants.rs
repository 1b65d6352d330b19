//! Planting a fault in a real cluster. Each gets a namespace and one call of its own, whose first failure
//! must name it. `--nocapture` shows how long each took.

use std::time::Instant;

use super::*;

/// A fault, and what its failure must say.
pub struct Plant {
    name: &'static str,
    /// The objects, given the right value or the wrong one.
    objects: Box<dyn Fn(Value) -> Vec<Value>>,
    right: Value,
    wrong: Value,
    reason: &'static str,
    /// The object to edit, as `Kind name`.
    object: &'static str,
    /// What the line that the failure points at holds.
    line: &'static str,
    words: Vec<&'static str>,
    /// The path that a check asks of the Service `web`.
    check: Option<&'static str>,
}

pub fn plant(
    name: &'static str,
    (right, wrong): (Value, Value),
    objects: impl Fn(Value) -> Vec<Value> + 'static,
) -> Plant {
    let (reason, object, line) = Default::default();
    Plant {
        name,
        objects: Box::new(objects),
        right,
        wrong,
        reason,
        object,
        line,
        words: Vec::new(),
        check: None,
    }
}

impl Plant {
    pub fn gives(
        self,
        reason: &'static str,
        object: &'static str,
        line: &'static str,
        words: &[&'static str],
    ) -> Self {
        Self { reason, object, line, words: words.to_vec(), ..self }
    }

    pub fn checked(self, path: &'static str) -> Self {
        Self { check: Some(path), ..self }
    }

    #[track_caller]
    pub fn assert_named_by(&self, failure: &Value, agent: &Agent) {
        assert_failure(failure, self.reason, &self.words);
        assert_eq!(failure["object"], self.object.replace(' ', &format!(" {}/", self.name)), "{failure:#}");
        let file =
            std::fs::read_to_string(agent.project.root().join(failure["file"].as_str().unwrap())).unwrap();
        let line = file.lines().nth(failure["line"].as_u64().unwrap() as usize - 1).unwrap();
        assert!(line.contains(self.line), "{line:?} in {failure:#}");
        assert!(!failure["message"].as_str().unwrap().contains("after 4m"), "{failure:#}");
        assert!(failure.to_string().len() < 1900, "{failure:#}");
    }
}

/// Deploys and verifies these plants or their twins, and nothing else.
pub fn deploy(agent: &mut Agent, plants: &[&Plant], is_sound: bool) -> Value {
    let (mut objects, mut checks) = (Vec::new(), serde_json::Map::new());
    for plant in plants {
        let namespace = format!("{}{}", plant.name, if is_sound { "-twin" } else { "" });
        let made = yaml(&(plant.objects)(if is_sound { &plant.right } else { &plant.wrong }.clone()));
        let made = made
            .replace("NAMESPACE", &namespace)
            .replace("SANDBOX", agent.project.sandbox.path().to_str().unwrap());
        objects.push(object("v1", "Namespace", &namespace, json!({})));
        for text in made.split("---\n").skip(1) {
            objects.push(serde_json::from_str(text).unwrap());
            objects.last_mut().unwrap()["metadata"]["namespace"] = namespace.clone().into();
        }
        let check =
            |path| json!({"http": {"service": "web", "path": path}, "namespace": namespace, "timeout": "5s"});
        checks.extend(plant.check.map(|path| (namespace.clone(), check(path))));
    }
    agent.forget_deployers_but("none");
    agent.configure(&format!(
        "deployers: {{all: {{manifests: [all.yaml], timeout: 4m}}}}\nchecks: {}",
        json!(checks)
    ));
    // A quota holds only once its controller has counted what is in use.
    let quotas = objects.iter().filter(|it| it["kind"] == "ResourceQuota").count();
    if quotas > 0 {
        let first = objects.iter().filter(|it| it["kind"] == "ResourceQuota" || it["kind"] == "Namespace");
        agent.project.write("all.yaml", yaml(&first.cloned().collect::<Vec<_>>()));
        agent.deploy();
        let counted = "get resourcequota -A -o jsonpath={range.items[*]}[{.status.used}]{end}";
        testbed::eventually("quotas to be counted", || !agent.kubectl(counted).contains("[]"));
    }
    agent.project.write("all.yaml", yaml(&objects));
    let arguments = json!({"verify": true});
    let reply = match objects.iter().any(|it| it["kind"] == "PersistentVolume") {
        true => agent.client.call_answering("deploy", arguments, |_: &str| testbed::accept()),
        false => agent.client.call("deploy", arguments),
    };
    reply.data().clone()
}

pub fn failures(report: &Value) -> Vec<Value> {
    report.get("verify").unwrap_or(report)["failures"].as_array().cloned().unwrap_or_default()
}

fn remove(agent: &Agent) {
    agent.kubectl("delete -f all.yaml --wait=false --ignore-not-found");
}

pub fn each_is_named_and_its_twin_passes(plants: &[Plant]) {
    let Some(mut agent) = Agent::shared() else { return };
    let all: Vec<&Plant> = plants.iter().collect();
    for plant in &all {
        let start = Instant::now();
        let report = deploy(&mut agent, &[plant], false);
        let bytes = report.to_string().len();
        eprintln!("{:5.1} s {bytes:5} bytes {}", start.elapsed().as_secs_f32(), plant.name);
        plant.assert_named_by(failures(&report).first().unwrap_or(&report), &agent);
        assert!(bytes <= 2048 && report["deployers"][0]["state"] == "failed", "{report:#}");
        remove(&agent);
    }
    let report = deploy(&mut agent, &all, true);
    assert_eq!(report["verify"]["passed"], true, "{report:#}");
    remove(&agent);
}

pub fn idle() -> Value {
    deployment("web", "exec sleep 1000")
}

pub fn web() -> Value {
    with_container(deployment("web", &serve("hello")), "ports", json!([{"containerPort": 8080}]))
}

pub fn either(right: impl Into<Value>, wrong: impl Into<Value>) -> (Value, Value) {
    (right.into(), wrong.into())
}

/// A server that runs this script for `/cgi-bin/run`. What the script writes to standard error is logged.
pub fn cgi(name: &str, script: &str) -> Value {
    let file = format!(
        "#!/bin/sh\nanswer() {{ printf 'HTTP/1.0 %s X\\r\\n\\r\\n' $1; exit; }}\n{script}\nanswer 200"
    );
    deployment(
        name,
        &format!(
            "mkdir -p /www/cgi-bin; cd /www/cgi-bin; cat >run <<'END'\n{file}\nEND\nchmod +x run; exec httpd -f -p 8080 -h /www"
        ),
    )
}

pub fn with_env(workload: Value, variables: &[(&str, Value)]) -> Value {
    with_container(
        workload,
        "env",
        variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect(),
    )
}
