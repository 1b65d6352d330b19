//! Each type of fault that one node can show, planted in a real cluster beside its sound twin.

use super::plants::*;
use super::*;

fn quota(resource: &str, limit: Value) -> Value {
    object("v1", "ResourceQuota", "team", json!({"spec": {"hard": {resource: limit}}}))
}

fn requesting(resource: &str, amount: impl Into<Value>) -> Value {
    with_container(idle(), "resources", json!({"requests": {resource: amount.into()}}))
}

#[test]
fn admission() {
    let (refused, team) = ("cannot_start", "ResourceQuota team");
    each_is_named_and_its_twin_passes(&[
        plant("cpu-quota", either("1", "5m"), |it| vec![quota("requests.cpu", it), requesting("cpu", "10m")])
            .gives(refused, team, "requests.cpu", &["requests.cpu=5m", "requests.cpu=10m", "Deployment web"]),
        plant("memory-quota", either("1Gi", "1Mi"), |it| {
            vec![quota("requests.memory", it), requesting("memory", "8Mi")]
        })
        .gives(refused, team, "requests.memory", &["=1Mi", "=8Mi"]),
        plant("pod-quota", either("1", "0"), |it| vec![quota("pods", it), idle()]).gives(
            refused,
            team,
            "pods",
            &["pods=0"],
        ),
        plant("account", either("runner", "runer"), |it| {
            vec![
                object("v1", "ServiceAccount", "runner", json!({})),
                with_pod(idle(), "serviceAccountName", it),
            ]
        })
        .gives(refused, "Deployment web", "runer", &["did you mean runner?"]),
    ]);
}

#[test]
fn a_quota_of_services_or_storage() {
    let outside = || object("v1", "Service", "db", json!({"spec": {"ports": [{"port": 80}]}}));
    each_is_named_and_its_twin_passes(&[
        plant("service-quota", either("1", "0"), move |it| vec![quota("services", it), outside()]).gives(
            "apply_failed",
            "ResourceQuota team",
            "services",
            &["services=0", "Service db"],
        ),
        plant("storage-quota", either("1Gi", "1Ki"), |it| vec![quota("requests.storage", it), claim("data")])
            .gives("apply_failed", "ResourceQuota team", "requests.storage", &["=1Ki", "=1Mi"]),
    ]);
}

#[test]
fn scheduling() {
    let (unplaced, web) = ("unschedulable", "Deployment web");
    each_is_named_and_its_twin_passes(&[
        plant("node-selector", either("linux", "windows"), |it| vec![with_pod(idle(), "nodeSelector", json!({"kubernetes.io/os": it}))])
            .gives(unplaced, web, "windows", &["os=windows", "the node has kubernetes.io/os=linux"]),
        plant("node-affinity", either("linux", "plan9"), |it| {
            let terms = json!([{"matchExpressions": [{"key": "kubernetes.io/os", "operator": "In", "values": [it]}]}]);
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            vec![with_pod(idle(), "affinity", json!({"nodeAffinity": required}))]
        })
        .gives(unplaced, web, "nodeAffinity", &["In [plan9]", "os=linux"]),
        plant("anti-affinity", either(1, 2), |it| {
            let term = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
            let mut web = with_pod(idle(), "affinity", json!({"podAntiAffinity": required}));
            web["spec"]["replicas"] = it;
            vec![web]
        })
        .gives(unplaced, web, "podAntiAffinity", &["app=web", "1 node"]),
        plant("two-shortages", either(json!({}), json!({"cpu": "4000", "example.test/dongle": "2"})), |it| vec![with_container(idle(), "resources", json!({"limits": it}))])
            .gives(unplaced, web, "", &["cpu 4k", "example.test/dongle, which no node has"]),
        plant("cpu", either("1m", "4000"), |it| vec![requesting("cpu", it)]).gives(unplaced, web, "4000", &["cpu 4k", "the node has"]),
        plant("memory", either("1Mi", "900Ti"), |it| vec![requesting("memory", it)]).gives(unplaced, web, "900Ti", &["900Ti", "the node has"]),
    ]);
}

#[test]
fn a_cordon_or_a_taint() {
    let Some(mut agent) = Agent::shared() else { return };
    let tainted = plant("tainted", either("dedicated", "other"), |it| {
        vec![with_pod(idle(), "tolerations", json!([{"key": it, "operator": "Exists"}]))]
    })
    .gives("unschedulable", "Deployment web", "tolerations", &["dedicated=db:NoSchedule"]);
    agent.kubectl("cordon node");
    let failure = failures(&deploy(&mut agent, &[&tainted], false)).remove(0);
    assert_failure(&failure, "unschedulable", &["\"Node node\"", "Deployment tainted/web", "uncordon"]);

    agent.kubectl("taint node node dedicated=db:NoSchedule");
    agent.kubectl("uncordon node");
    testbed::eventually("the scheduler to see the taint", || {
        agent.kubectl("get -n tainted pods -o json").contains("untolerated taint")
    });
    tainted.assert_named_by(&agent.failure("deploy", json!({})), &agent);
    assert_eq!(deploy(&mut agent, &[&tainted], true)["verify"]["passed"], true);
    agent.kubectl("taint node node dedicated-");
}

/// A volume, a claim on it with this field set, and a pod that mounts the claim.
fn stored(field: &'static str) -> impl Fn(Value) -> Vec<Value> {
    move |value| {
        let spec = json!({
            "storageClassName": "NAMESPACE", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": "SANDBOX/NAMESPACE", "type": "DirectoryOrCreate"},
        });
        let mut volume = object(
            "v1",
            "PersistentVolume",
            "NAMESPACE",
            json!({"metadata": {"labels": {"disk": "ssd"}}, "spec": spec}),
        );
        let mut claim = claim("data");
        claim["spec"]["storageClassName"] = "NAMESPACE".into();
        if field == "claimRef" {
            volume["spec"][field] = json!({"namespace": "NAMESPACE", "name": value});
            claim["spec"]["volumeName"] = "NAMESPACE".into();
        } else {
            claim["spec"][field] = value;
        }
        vec![
            volume,
            claim,
            mounting(idle(), json!({"persistentVolumeClaim": {"claimName": "data"}}), json!({})),
        ]
    }
}

fn mounting(workload: Value, mut volume: Value, mut mount: Value) -> Value {
    (volume["name"], mount["name"], mount["mountPath"]) = ("v".into(), "v".into(), "/data".into());
    with_container(with_pod(workload, "volumes", json!([volume])), "volumeMounts", json!([mount]))
}

#[test]
fn storage() {
    let (unplaced, claim) = ("unschedulable", "PersistentVolumeClaim data");
    let disk = |kind: &str| json!({"matchLabels": {"disk": kind}});
    let size = |size: &str| json!({"requests": {"storage": size}});
    each_is_named_and_its_twin_passes(&[
        plant("taken", either("data", "other"), stored("claimRef")).gives(
            unplaced,
            claim,
            "volumeName",
            &["bound to the claim taken/other"],
        ),
        plant("labels", either(disk("ssd"), disk("hdd")), stored("selector")).gives(
            unplaced,
            claim,
            "selector",
            &["disk=hdd", "disk=ssd"],
        ),
        plant("class", either("NAMESPACE", "clas"), stored("storageClassName")).gives(
            unplaced,
            claim,
            "clas",
            &["class clas, which does not exist", "did you mean class?"],
        ),
        plant("capacity", either(size("1Gi"), size("5Gi")), stored("resources")).gives(
            unplaced,
            claim,
            "5Gi",
            &["5Gi", "has 1Gi"],
        ),
        plant("access", either(["ReadWriteOnce"], ["ReadWriteMany"]), stored("accessModes")).gives(
            unplaced,
            claim,
            "accessModes",
            &["ReadWriteMany", "offers ReadWriteOnce"],
        ),
    ]);
}

fn secret(name: &str, value: impl Into<Value>) -> Value {
    object("v1", "Secret", name, json!({"stringData": {"PASSWORD": value.into()}}))
}

fn from_secret(workload: Value, name: impl Into<Value>) -> Value {
    with_container(workload, "envFrom", json!([{"secretRef": {"name": name.into()}}]))
}

#[test]
fn start_up() {
    let (web, busybox) = ("Deployment web", "localhost/busybox:1");
    each_is_named_and_its_twin_passes(&[
        plant("read-only", either(false, true), |it| {
            vec![mounting(
                deployment("web", "touch /data/pid && exec sleep 1000"),
                json!({"emptyDir": {}}),
                json!({"readOnly": it}),
            )]
        })
        .gives("crash_loop", web, "{", &["/data", "readOnly: true", "Read-only file system"]),
        plant("secret", either("login", "logn"), |it| vec![secret("login", "x"), from_secret(idle(), it)])
            .gives("cannot_start", web, "logn", &["no Secret logn", "did you mean login?"]),
        plant("image", either(busybox, "localhost/busybox:2"), |it| {
            vec![with_container(idle(), "image", it)]
        })
        .gives("missing_image", web, "busybox:2", &["busybox:2"]),
        plant("registry", either(busybox, "registry.invalid/shop:1"), |it| {
            vec![with_container(idle(), "image", it)]
        })
        .gives("missing_image", web, "registry.invalid", &["cannot reach registry.invalid"]),
        plant("pull-secret", either([busybox, "login"], ["localhost/private:1", "logn"]), |it| {
            let web = with_pod(
                with_container(idle(), "image", it[0].clone()),
                "imagePullSecrets",
                json!([{"name": it[1]}]),
            );
            vec![secret("login", "x"), web]
        })
        .gives("missing_image", web, "{", &["imagePullSecrets", "no Secret logn"]),
    ]);
}

fn probed(workload: Value, key: &str, get: Value) -> Vec<Value> {
    vec![with_container(
        workload,
        key,
        json!({"httpGet": get, "periodSeconds": 2, "timeoutSeconds": 2, "failureThreshold": 30}),
    )]
}

#[test]
fn probes() {
    let (unready, it) = ("not_ready", "Deployment web");
    let mut plants = Vec::new();
    for (scheme, port, key) in
        [("live-scheme", "live-port", "livenessProbe"), ("ready-scheme", "ready-port", "readinessProbe")]
    {
        plants.extend([
            plant(scheme, either("HTTP", "HTTPS"), move |it| {
                probed(web(), key, json!({"port": 8080, "scheme": it}))
            })
            .gives(unready, it, "HTTPS", &[key, "scheme HTTPS", "speaks HTTP"]),
            plant(port, either(8080, 8081), move |it| probed(web(), key, json!({"port": it}))).gives(
                unready,
                it,
                "8081",
                &[key, "port 8081", "listens on 8080"],
            ),
        ]);
    }
    plants.push(
        plant("ready-command", either("true", "pg_isready"), |it| {
            vec![with_container(
                idle(),
                "readinessProbe",
                json!({"exec": {"command": [it]}, "periodSeconds": 1, "timeoutSeconds": 5}),
            )]
        })
        .gives(unready, it, "command", &["readinessProbe runs pg_isready", "not found"]),
    );
    plants.push(
        plant("live-timing", either(60, 1), |it| {
            let probe = json!({"httpGet": {"port": 8080}, "initialDelaySeconds": it, "periodSeconds": 1, "failureThreshold": 2});
            vec![with_container(deployment("web", &format!("sleep 9; {}", serve("hello"))), "livenessProbe", probe)]
        })
        .gives("crash_loop", it, "initialDelaySeconds", &["liveness probe has killed it", "initialDelaySeconds: 1"]),
    );
    each_is_named_and_its_twin_passes(&plants);
}

/// A stand-in for a database that checks a password, and a client that exits unless it gets in.
fn database(password: Value) -> Vec<Value> {
    let server = cgi("db", "[ \"$QUERY_STRING\" = \"$PASSWORD\" ] || answer 401");
    let log_in = "for n in 1 2 3 4 5 6 7 8; do said=$(wget -q -O- \"http://$DB_HOST:$DB_PORT/cgi-bin/run?$PASSWORD\" 2>&1) \
                  && exec sleep 1000; case $said in *401*) echo password authentication failed; exit 1; esac; \
                  echo cannot connect to $DB_HOST; sleep 1; done; exit 1";
    let client = with_env(deployment("web", log_in), &[("DB_HOST", "db".into()), ("DB_PORT", "80".into())]);
    vec![
        secret("db", "R1ght-canary"),
        from_secret(server, "db"),
        service("db"),
        secret("web", password),
        from_secret(client, "web"),
    ]
}

#[test]
fn runtime() {
    each_is_named_and_its_twin_passes(&[
        plant("memory-limit", either("200Mi", "16Mi"), |it| {
            let hungry =
                deployment("web", "dd if=/dev/zero of=/dev/null bs=40M count=1 || exit 137; exec sleep 1000");
            vec![with_container(hungry, "resources", json!({"limits": {"memory": it}}))]
        })
        .gives("out_of_memory", "Deployment web", "16Mi", &["memory limit of 16Mi"]),
        plant("port-clash", either(9090, 8080), |it| {
            let mut web = web();
            let command = json!(["sh", "-c", format!("sleep 1; exec httpd -f -p {it}")]);
            let sidecar = json!({"name": "sidecar", "image": "localhost/busybox:1", "command": command});
            web["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
            vec![web]
        })
        .gives(
            "crash_loop",
            "Deployment web",
            "{",
            &["both listen on port 8080", "give sidecar another"],
        ),
        plant("password", either("R1ght-canary", "Wr0ng-canary"), database).gives(
            "crash_loop",
            "Secret web",
            "PASSWORD",
            &["differs from PASSWORD (Secret db", "Deployment db"],
        ),
    ]);
}

fn routed(key: &'static str) -> impl Fn(Value) -> Vec<Value> {
    move |value| {
        let mut service = service("web");
        *if key == "selector" {
            &mut service["spec"][key]["app"]
        } else {
            &mut service["spec"]["ports"][0][key]
        } = value;
        vec![web(), service]
    }
}

#[test]
fn routing() {
    let (miswired, it) = ("miswired", "Service web");
    each_is_named_and_its_twin_passes(&[
        plant("selector", either("web", "wbe"), routed("selector")).gives(
            miswired,
            it,
            "selector",
            &["selector app=wbe matches no pod; Deployment web has app=web"],
        ),
        plant("target-port", either(8080, 8081), routed("targetPort")).gives(
            miswired,
            it,
            "8081",
            &["targetPort is 8081", "listens on 8080"],
        ),
        plant("port-name", either(8080, "http"), routed("targetPort")).gives(
            miswired,
            it,
            "http",
            &["targetPort http"],
        ),
        plant("protocol", either("TCP", "UDP"), routed("protocol")).gives(
            miswired,
            it,
            "UDP",
            &["UDP", "over TCP"],
        ),
        plant("no-replicas", either(1, 0), |it| {
            let mut web = web();
            web["spec"]["replicas"] = it;
            vec![web, service("web")]
        })
        .checked("/")
        .gives(
            miswired,
            "Deployment web",
            "replicas",
            &["replicas: 0", "the check no-replicas needs it"],
        ),
        plant("worker", either("worker", "web"), |it| {
            let mut worker = deployment("worker", "exec sleep 1000");
            worker["spec"]["selector"]["matchLabels"] = json!({"app": it, "role": "worker"});
            worker["spec"]["template"]["metadata"]["labels"] = json!({"app": it, "role": "worker"});
            vec![web(), worker, service("web")]
        })
        .gives(
            miswired,
            it,
            "selector",
            &["Deployment worker as well as Deployment web", "1 of 2 endpoints"],
        ),
        plant("old-version", either("v2", "v1"), |it| {
            let version = |name: &str, replicas: u32| {
                let mut made = web();
                (made["metadata"]["name"], made["spec"]["replicas"]) =
                    (format!("web-{name}").into(), replicas.into());
                made["spec"]["selector"]["matchLabels"]["version"] = name.into();
                made["spec"]["template"]["metadata"]["labels"]["version"] = name.into();
                made
            };
            let mut service = service("web");
            service["spec"]["selector"]["version"] = it;
            vec![version("v1", 0), version("v2", 1), service]
        })
        .checked("/")
        .gives(miswired, it, "v1", &["Deployment web-v2 has version=v2"]),
        plant("backend", either("web", "wbe"), |it| {
            let spec = json!({"defaultBackend": {"service": {"name": it, "port": {"number": 80}}}});
            vec![
                web(),
                service("web"),
                object("networking.k8s.io/v1", "Ingress", "front", json!({"spec": spec})),
            ]
        })
        .gives(miswired, "Ingress front", "wbe", &["did you mean web?"]),
    ]);
}
