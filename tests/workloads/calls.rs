//! Faults that show in what pods call, whatever they log.

use super::plants::*;
use super::*;

/// A client that logs nothing and never exits, and so stays ready.
fn polling(url: &str) -> Value {
    deployment("web", &format!("while :; do timeout 2 wget -q -O/dev/null {url} 2>/dev/null; sleep 1; done"))
}

fn server(name: &str) -> [Value; 2] {
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    [with_container(deployment(name, &serve("hello")), "readinessProbe", probe), service(name)]
}

#[test]
fn a_ready_client_that_never_reaches_its_server() {
    let (miswired, web) = ("miswired", "Deployment web");
    each_is_named_and_its_twin_passes(&[
        plant("db-port", either("80", "5433"), |it| {
            let client =
                with_env(polling("http://$DB_HOST:$DB_PORT"), &[("DB_HOST", "db".into()), ("DB_PORT", it)]);
            [&server("db")[..], &[client]].concat()
        })
        .gives(miswired, web, "5433", &["DB_PORT", "port 5433 of Service db, which has 80"]),
        plant("shortened", either("stock-api", "stock"), |it| {
            [&server("stock-api")[..], &[polling(&format!("http://{}/", it.as_str().unwrap()))]].concat()
        })
        .gives(
            miswired,
            web,
            "http://stock/",
            &["names stock, which is no Service", "did you mean stock-api?"],
        ),
        plant("in-a-file", either("db:80", "db:81"), |it| {
            let file = object("v1", "ConfigMap", "web", json!({"data": {"peer": it}}));
            let client = with_pod(
                polling("http://$(cat /etc/web/peer)"),
                "volumes",
                json!([{"name": "v", "configMap": {"name": "web"}}]),
            );
            [
                &server("db")[..],
                &[
                    file,
                    with_container(client, "volumeMounts", json!([{"name": "v", "mountPath": "/etc/web"}])),
                ],
            ]
            .concat()
        })
        .gives(miswired, "ConfigMap web", "db:81", &["port 81 of Service db"]),
        plant("headless", either("8080", "80"), |it| {
            let [db, mut service] = server("db");
            service["spec"]["clusterIP"] = "None".into();
            vec![db, service, with_env(polling("http://db:$DB_PORT"), &[("DB_PORT", it)])]
        })
        .gives(miswired, web, "\"80\"", &["is headless, and its pods listen on 8080"]),
    ]);
}

#[test]
fn a_client_that_exits_or_waits() {
    each_is_named_and_its_twin_passes(&[
        plant("exits", either("http://db:80", "http://db:5433"), |it| {
            let client = deployment("web", "wget -q -O/dev/null $DB_URL 2>/dev/null && exec sleep 1000");
            [&server("db")[..], &[with_env(client, &[("DB_URL", it)])]].concat()
        })
        .gives("crash_loop", "Deployment web", "db:5433", &["port 5433 of Service db"]),
        plant("init", either("db", "queue"), |it| {
            let script = format!(
                "until nslookup {}.NAMESPACE.svc.cluster.local; do sleep 1; done",
                it.as_str().unwrap()
            );
            let init =
                json!([{"name": "await", "image": "localhost/busybox:1", "command": ["sh", "-c", script]}]);
            [&server("db")[..], &[with_pod(idle(), "initContainers", init)]].concat()
        })
        .gives(
            "miswired",
            "Deployment web",
            "nslookup queue",
            &["container await", "which is no Service"],
        ),
    ]);
}

fn guarded(policy: Value) -> Vec<Value> {
    let policy = object("networking.k8s.io/v1", "NetworkPolicy", "guard", json!({"spec": policy}));
    [&server("db")[..], &[policy, polling("http://db")]].concat()
}

#[test]
fn a_policy_that_drops_a_call() {
    let only = |app: &Value| json!({"podSelector": {"matchLabels": {"app": app}}});
    each_is_named_and_its_twin_passes(&[
        plant("policy-peer", either("web", "frontend"), move |it| {
            guarded(
                json!({"podSelector": only(&"db".into())["podSelector"], "ingress": [{"from": [only(&it)]}]}),
            )
        })
        .gives(
            "miswired",
            "NetworkPolicy guard",
            "from",
            &["keeps Deployment web from port 8080 of Deployment db"],
        ),
        plant("policy-dns", either(53, 35), move |it| {
            let rules = json!([{"to": [only(&"db".into())]}, {"ports": [{"port": it, "protocol": "UDP"}]}]);
            guarded(json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": rules}))
        })
        .gives("miswired", "NetworkPolicy guard", "ports", &["the cluster's DNS", "35/UDP"]),
    ]);
}

/// `web` asks `api` at this address, and each runs its script first.
fn two_tiers(address: Value, front: &str, back: &str) -> Vec<Value> {
    let front = cgi("web", &format!("{front}\nwget -q -O/dev/null $API_URL/cgi-bin/run || answer 502"));
    vec![with_env(front, &[("API_URL", address)]), service("web"), cgi("api", back), service("api")]
}

#[test]
fn addresses_and_code() {
    let (failed, path) = ("check_failed", "/cgi-bin/run");
    let bug = || either("true", "echo KeyError: price >&2; answer 500");
    each_is_named_and_its_twin_passes(&[
        plant("wrong-name", either("http://api", "http://apii"), |it| two_tiers(it, "", ""))
            .checked(path)
            .gives(failed, "Deployment web", "apii", &["API_URL", "did you mean api?"]),
        plant("wrong-address", either("http://api:80", "http://api:8080"), |it| two_tiers(it, "", ""))
            .checked(path)
            .gives(failed, "Deployment web", "api:8080", &["port 8080 of Service api, which has 80"]),
        plant("bug", bug(), |it| two_tiers("http://api".into(), it.as_str().unwrap(), ""))
            .checked(path)
            .gives(failed, "Deployment web", "echo KeyError", &["KeyError: price"]),
        plant("bug-behind", bug(), |it| two_tiers("http://api".into(), "", it.as_str().unwrap()))
            .checked(path)
            .gives(
                failed,
                "Deployment api",
                "echo KeyError",
                &["status 502", "KeyError: price", "behind Service web"],
            ),
    ]);
}

#[test]
fn a_wrong_page_is_traced_to_its_text_and_not_to_a_neighbours_log() {
    let Some(mut agent) = Agent::shared() else { return };
    let noisy =
        format!("while :; do echo '\"GET / HTTP/1.1\" 200 503 error'; usleep 50000; done & {}", serve("ok"));
    let web = with_env(deployment("web", &serve("Wellcome")), &[("STOCK_URL", "http://stock".into())]);
    agent
        .project
        .write("all.yaml", yaml(&[deployment("stock", &noisy), service("stock"), web, service("web")]));
    agent.configure(
        "deployers: {all: {manifests: [all.yaml], namespace: typo}}
checks: {home: {http: {service: web, contains: Welcome}, namespace: typo, timeout: 1s}}",
    );
    let failure = &report(&agent.client.call("deploy", json!({"verify": true})), 1)["verify"]["failures"][0];
    assert_eq!(failure["object"], "Deployment typo/web", "{failure:#}");
    let text = std::fs::read_to_string(agent.project.root().join("all.yaml")).unwrap();
    assert_has(text.lines().nth(failure["line"].as_u64().unwrap() as usize - 1).unwrap(), &["Wellcome"]);
}

#[test]
fn graph_shows_each_call_and_marks_the_broken_one() {
    let Some(mut agent) = Agent::shared() else { return };
    let script = "while :; do wget -q -O/dev/null http://db; wget -q -O/dev/null http://db:81; sleep 1; done";
    let client = with_env(deployment("web", script), &[("CACHE_URL", "http://cache".into())]);
    agent.manifests("drawn", &yaml(&[&server("db")[..], &server("cache"), &[client]].concat()));
    agent.deploy();
    let mut states = Vec::new();
    testbed::eventually("the client to reach its server", || {
        let calls = agent.ok("graph", json!({}))["calls"].take();
        states = Vec::from_iter(
            calls.as_array().unwrap().iter().map(|it| json!([it["from"], it["to"], it["port"], it["state"]])),
        );
        states.iter().any(|call| call[3] == "ok")
    });
    let call = |to: &str, port: u16, state: &str| {
        json!(["Deployment drawn/web", format!("Service drawn/{to}"), port, state])
    };
    assert_eq!(states, [call("cache", 80, "declared"), call("db", 80, "ok"), call("db", 81, "failing")]);
    let tree = agent.project.ok(&["graph"]);
    assert_has(
        &tree,
        &["Deployment drawn/web (1/1)\n├─ ", "└─ ✗ Service drawn/db:81 → Deployment drawn/db (1/1)  failing"],
    );
    let chart = agent.project.ok(&["graph", "--format", "mermaid"]);
    assert_has(&chart, &["flowchart LR", "--x|\"81 failing\"|", "linkStyle 2 stroke:red"]);
    assert_eq!(agent.ok("graph", json!({"format": "mermaid"}))["mermaid"], chart);
}

#[test]
fn an_old_pod_does_not_answer_a_check_over_a_connection_that_was_open() {
    let Some(mut agent) = Agent::shared() else { return };
    // The server ignores the signal to stop, and the proxy keeps one connection to it for as long as it can.
    let deploy = |agent: &mut Agent, version: &str| {
        let mut api = deployment(
            "api",
            &format!("exec nc -ll -p 8080 -e sh -c 'while echo {version}; do usleep 100000; done'"),
        );
        api = with_pod(api, "terminationGracePeriodSeconds", 12.into());
        let proxy = "mkdir /www; httpd -p 8080 -h /www; while :; do \
                     nc api 80 -e sh -c 'while read -r it; do echo $it >/www/new; mv /www/new /www/index.html; done'; \
                     echo none >/www/index.html; sleep 1; done";
        agent
            .project
            .write("all.yaml", yaml(&[api, service("api"), deployment("web", proxy), service("web")]));
        agent.configure(
            "deployers: {all: {manifests: [all.yaml], namespace: lingering, stable_for: 1s}}
checks: {home: {http: {service: web, contains: first}, namespace: lingering, timeout: 5s}}",
        );
        agent.client.call("deploy", json!({"verify": true})).data()["verify"].clone()
    };
    assert_eq!(deploy(&mut agent, "first")["passed"], true);
    assert_failure(&deploy(&mut agent, "second")["failures"][0], "check_failed", &["no \\\"first\\\""]);
}
