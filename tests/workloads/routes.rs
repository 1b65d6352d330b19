//! Ingresses and routes: what is matched, HTTPS, ingress-nginx's annotations, and what is not served.

use std::io::Write;

use super::*;
use crate::support::free_port;

const BACKENDS: [&str; 5] = ["a", "b", "c", "d", "e"];
const NGINX: Option<&str> = Some("nginx");
const GATEWAY_API: &str = "gateway.networking.k8s.io";

/// Services that answer with their name and the path that they were asked for, behind the ingress.
struct Front {
    agent: Agent,
    port: u16,
    namespace: &'static str,
}

impl Front {
    fn of(agent: Agent, namespace: &'static str) -> Self {
        Self { agent, port: free_port(), namespace }
    }

    fn write(&self, objects: &[Value], checks: &str) {
        let answer = r#"read method path rest; length=0
while read name value && [ ${#name} -gt 1 ]; do
  case $name in Content-Length:) length=${value%?};; Authorization:) path=$path+password;; esac
done
head -c $length >/dev/null
printf "HTTP/1.0 200 OK\r\n\r\n%s" "$1 $path""#;
        let (mut script, mut all) = (format!("echo '{answer}' >/tmp/answer\n"), Vec::new());
        for (name, port) in BACKENDS.into_iter().zip(8080..) {
            script += &format!("nc -ll -p {port} -e sh /tmp/answer {name} &\n");
            let spec = json!({"selector": {"app": "echo"}, "ports": [{"port": 80, "targetPort": port}]});
            all.push(object("v1", "Service", name, json!({"spec": spec})));
        }
        all.push(deployment("echo", &(script + "wait")));
        self.agent.project.write("echo.yaml", yaml(&all));
        self.agent.project.write("routes.yaml", yaml(objects));
        let Self { port, namespace, .. } = self;
        self.agent.configure(&format!(
            "cluster: {{ingress: {port}}}
deployers: {{app: {{manifests: [echo.yaml, routes.yaml], namespace: {namespace}, prune: true}}}}
checks: {{{checks}}}"
        ));
    }

    /// The report of a deploy and its verdict.
    #[track_caller]
    fn verdict(&self, objects: &[Value], checks: &str, exit_code: i32) -> Value {
        self.write(objects, checks);
        let run = self.agent.project.run(&["--output=json", "deploy", "--verify", "--yes"]);
        let report: Value = serde_json::from_str(&run.expect_code(exit_code).stdout).unwrap();
        assert!(report["verify"].is_object(), "{report:#}");
        report["verify"].clone()
    }

    /// The whole answer to a plain request.
    fn send(&self, start: &str, host: &str, rest: &str) -> String {
        let mut stream = std::net::TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        write!(stream, "{start} HTTP/1.0\r\nHost: {host}\r\n{rest}\r\n").unwrap();
        std::io::read_to_string(stream).unwrap()
    }

    /// The backend and the path that it got, or else the status.
    fn get(&self, host: &str, path: &str) -> String {
        let answer = self.send(&format!("GET {path}"), host, "");
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        if &head[9..12] == "200" { body } else { &head[9..12] }.to_owned()
    }

    /// Asserts that a failure has these words, and points at a line with this text.
    #[track_caller]
    fn assert_refused(&self, verdict: &Value, name: &str, line: &str, words: &str) {
        let is_it = |it: &&Value| it["object"].as_str().unwrap().ends_with(&format!("/{name}"));
        let failure = verdict["failures"].as_array().unwrap().iter().find(is_it);
        let failure = failure.unwrap_or_else(|| panic!("nothing on {name} in {verdict:#}"));
        assert_failure(failure, "miswired", &["routes.yaml", words]);
        let text = std::fs::read_to_string(self.agent.project.root().join("routes.yaml")).unwrap();
        let number = failure["line"].as_u64().unwrap();
        assert_has(text.lines().nth(number as usize - 1).unwrap(), &[line]);
    }
}

/// Each rule is a host, a path type, a path and a Service.
fn ingress(name: &str, class: Option<&str>, rules: &[(&str, &str, &str, &str)]) -> Value {
    let rules = rules.iter().map(|(host, kind, path, service)| {
        let path = json!({"path": path, "pathType": kind, "backend": backend(service)});
        json!({"host": host, "http": {"paths": [path]}})
    });
    let spec = json!({"ingressClassName": class, "rules": Vec::from_iter(rules)});
    object("networking.k8s.io/v1", "Ingress", name, json!({"spec": spec}))
}

fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

/// All of the host `NAME.test` goes to the Service `a`.
fn site(name: &str, class: Option<&str>) -> Value {
    ingress(name, class, &[(&format!("{name}.test"), "Prefix", "/", "a")])
}

fn nginx(ingress: Value, annotations: &[(&str, &str)]) -> Value {
    let add = |it, (name, value): &(&str, &str)| {
        annotated(it, &format!("nginx.ingress.kubernetes.io/{name}"), value)
    };
    annotations.iter().fold(ingress, add)
}

fn traefik(ingress: Value, name: &str, value: &str) -> Value {
    annotated(ingress, &format!("traefik.ingress.kubernetes.io/router.{name}"), value)
}

fn with_tls(mut ingress: Value, secret: &str) -> Value {
    ingress["spec"]["tls"] = json!([{"hosts": [ingress["spec"]["rules"][0]["host"]], "secretName": secret}]);
    ingress
}

#[test]
fn hosts_and_paths_match_by_kubernetess_rules_with_each_class_and_none() {
    let Some(agent) = Agent::shared() else { return };
    let front = Front::of(agent, "matching");
    let rules = [
        ("root", "Prefix", "/", "a"),
        ("exact", "Exact", "/foo", "a"),
        ("exact", "Exact", "/bar/", "b"),
        ("prefix", "Prefix", "/foo", "a"),
        ("prefix", "Prefix", "/aaa/bbb/", "b"),
        ("nested", "Prefix", "/", "a"),
        ("nested", "Prefix", "/aaa", "b"),
        ("nested", "Prefix", "/aaa/bbb", "c"),
        ("nested", "Exact", "/aaa", "d"),
        ("nested", "Exact", "/", "e"),
        ("nested", "ImplementationSpecific", "/own", "e"),
        ("*.wild", "Prefix", "/a/long/path/of/a/wildcard", "a"),
        ("one.wild", "Prefix", "/", "b"),
    ];
    let requests = [
        ("root", "/any/thing", "a"),
        ("ROOT", "/", "a"),
        ("exact", "/foo", "a"),
        ("exact", "/foo?x=1", "a"),
        ("exact", "/foo/", "404"),
        ("exact", "/FOO", "404"),
        ("exact", "/bar", "404"),
        ("exact", "/bar/", "b"),
        ("prefix", "/foo", "a"),
        ("prefix", "/foo/", "a"),
        ("prefix", "/foo/bar", "a"),
        ("prefix", "/foobar", "404"),
        ("prefix", "/aaa/bbb", "b"),
        ("prefix", "/aaa/bbb/ccc", "b"),
        ("prefix", "/aaa/bbbxyz", "404"),
        ("nested", "/ccc", "a"),
        ("nested", "/aaaa", "a"),
        ("nested", "/aaa/", "b"),
        ("nested", "/aaa/ccc", "b"),
        ("nested", "/aaa/bbb", "c"),
        ("nested", "/aaa", "d"),
        ("nested", "/", "e"),
        ("nested", "/owner", "e"),
        ("two.wild", "/a/long/path/of/a/wildcard", "a"),
        ("one.wild", "/a/long/path/of/a/wildcard", "b"),
        ("x.two.wild", "/a/long/path/of/a/wildcard", "404"),
        ("wild", "/a/long/path/of/a/wildcard", "404"),
        ("root", "/for/any/host/CLASS", "a"),
        ("other", "/for/any/host/CLASS", "c"),
    ];
    let classes = [("none", None), ("traefik", Some("traefik")), ("nginx", NGINX)];
    let mut objects = Vec::new();
    for (name, class) in classes {
        let hosts = rules.map(|(host, ..)| format!("{host}.{name}.test"));
        let own =
            rules.iter().zip(&hosts).map(|(&(_, kind, path, service), host)| (&**host, kind, path, service));
        objects.push(ingress(name, class, &Vec::from_iter(own)));
    }
    // An Ingress with no class that shares the empty host with one of nginx is read as that one is.
    for (name, class) in classes {
        let path = format!("/for/any/host/{name}");
        objects.push(ingress(&format!("hostless-{name}"), class, &[("", "Prefix", &path, "c")]));
    }
    front.verdict(&objects, "", 0);
    for ((class, _), (host, path, wanted)) in
        classes.into_iter().flat_map(|it| requests.map(|each| (it, each)))
    {
        let got = front.get(&format!("{host}.{class}.test:8080"), &path.replace("CLASS", class));
        assert_eq!(got.split(' ').next(), Some(wanted), "{host}{path} with the class {class}");
    }

    let with_default = classes.map(|(name, class)| {
        let mut ingress = ingress(name, class, &[(&format!("{name}.test"), "Prefix", "/foo", "a")]);
        ingress["spec"]["defaultBackend"] = backend("b");
        ingress
    });
    front.verdict(&with_default, "", 0);
    for host in ["none.test", "traefik.test", "nginx.test"] {
        assert_eq!([front.get(host, "/foo"), front.get(host, "/bar")], ["a /foo", "b /bar"], "{host}");
    }
    assert_eq!(front.get("other.test", "/"), "b /");
    front.agent.project.ok(&["undeploy", "app", "--yes"]);
}

#[test]
fn https_is_served_on_the_same_port_and_checks_follow_a_redirect_to_it() {
    let Some(agent) = Agent::shared() else { return };
    let mut front = Front::of(agent, "secure");
    let made = rcgen::generate_simple_self_signed(["own.test".to_owned()]).unwrap();
    let keys = json!({"tls.crt": made.cert.pem(), "tls.key": made.signing_key.serialize_pem()});
    let objects = [
        object("v1", "Secret", "own", json!({"type": "kubernetes.io/tls", "stringData": keys})),
        with_tls(site("own", NGINX), "own"),
        ingress("beside", NGINX, &[("own.test", "Prefix", "/beside", "b")]),
        with_tls(site("issued", NGINX), "by-cert-manager"),
        with_tls(ingress("wild", NGINX, &[("*.own.test", "Prefix", "/", "a")]), "own"),
        ingress("below", NGINX, &[("below.own.test", "Prefix", "/", "b")]),
        traefik(site("tls", Some("traefik")), "tls", "true"),
        traefik(site("entry", None), "entrypoints", "websecure"),
    ];
    let checks = "
  issued: {http: {host: issued.test, path: /x, contains: a /x}},
  write: {http: {host: own.test, method: POST, path: /x, body: y, contains: a /x}},
  redirect: {http: {host: own.test, status: 308}},
  tls: {http: {host: tls.test, contains: a /}},
  entry: {http: {host: entry.test, method: PUT, contains: a /}}";
    let verdict = front.verdict(&objects, checks, 0);
    assert_has(&verdict["not_checked"].to_string(), &["secure/issued: its TLS Secret is missing"]);
    assert_eq!(front.agent.ok("request", json!({"target": "own.test", "path": "/x?y"}))["body"], "a /x?y");
    assert_eq!(front.agent.ok("request", json!({"target": "https://tls.test"}))["body"], "a /");
    assert_has(&front.send("GET /beside?x", "own.test:81", ""), &[" 308 ", "https://own.test:81/beside?x"]);

    assert_eq!(front.get("below.own.test", "/"), "308");

    // A client that trusts the Secret's certificate alone.
    #[allow(deprecated, reason = "the program has no other provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let trusted = reqwest::Certificate::from_der(made.cert.der()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([trusted]);
    let client = client.resolve("own.test", ([127, 0, 0, 1], front.port).into()).build().unwrap();
    let page = async { client.get(format!("https://own.test:{}/", front.port)).send().await?.text().await };
    assert_eq!(tokio::runtime::Runtime::new().unwrap().block_on(page).unwrap(), "a /");
}

#[test]
fn annotations_act_as_in_ingress_nginx_or_are_named() {
    let Some(agent) = Agent::shared() else { return };
    let front = Front::of(agent, "annotations");
    let pattern = [("classless.test", "ImplementationSpecific", "/api(/|$)(.*)", "a")];
    let canary = ingress("canary", NGINX, &[("main.test", "Prefix", "/", "b")]);
    let mut root = ingress("root", NGINX, &[("root.test", "Prefix", "/api", "a")]);
    root["spec"]["defaultBackend"] = backend("b");
    let objects = [
        nginx(ingress("classless", None, &pattern), &[("rewrite-target", "/$2")]),
        ingress("beside", None, &[("classless.test", "Prefix", "/", "b")]),
        nginx(root, &[("rewrite-target", "/")]),
        nginx(site("small", NGINX), &[("proxy-body-size", "1k")]),
        nginx(site("snippet", NGINX), &[("configuration-snippet", "more_set_headers \"X-A: b\";")]),
        nginx(site("main", NGINX), &[("server-alias", "alias.test"), ("from-to-www-redirect", "true")]),
        nginx(canary, &[("canary", "true"), ("canary-by-header", "Canary")]),
        nginx(
            site("unlike", NGINX),
            &[("limit-rps", "50"), ("ssl-redirect", "false"), ("rewite-target", "/")],
        ),
        nginx(site("ignored", Some("traefik")), &[("rewrite-target", "/")]),
        ingress("aliased", NGINX, &[("main.test", "Prefix", "/api", "c")]),
        nginx(ingress("start", NGINX, &[("start.test", "Prefix", "/app", "a")]), &[("app-root", "/app")]),
        // `me`, with the password `secret`.
        object(
            "v1",
            "Secret",
            "users",
            json!({"stringData": {"auth": "me:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="}}),
        ),
        nginx(site("guarded", NGINX), &[("auth-type", "basic"), ("auth-secret", "users")]),
    ];
    let post = |host, size| format!("{{http: {{host: {host}, method: POST, body: {}", "x".repeat(size));
    let checks = format!(
        "fits: {}}}}}, over: {}, status: 413}}}}",
        post("main.test", 40_000),
        post("small.test", 1025)
    );
    let not_checked = front.verdict(&objects, &checks, 0)["not_checked"].to_string();
    assert_has(
        &not_checked,
        &["otherwise: configuration-snippet\"", "otherwise: limit-rps, rewite-target\""],
    );
    assert_has(&not_checked, &["no effect: rewrite-target\""]);
    assert_eq!(not_checked.matches("Ingress ").count(), 3, "{not_checked}");
    for (host, path, wanted) in [
        ("classless.test", "/API/users/me?x", "a /users/me?x"),
        ("classless.test", "/apiary", "b /apiary"),
        ("root.test", "/api/users/api", "a /"),
        ("root.test", "/assets/app.js", "b /assets/app.js"),
        ("alias.test", "/", "a /"),
        ("alias.test", "/api", "c /api"),
        ("start.test", "/", "302"),
        ("guarded.test", "/", "401"),
        ("www.main.test", "/", "308"),
    ] {
        assert_eq!(front.get(host, path), wanted, "{host}{path}");
    }
    assert!(front.send("GET /", "guarded.test", "Authorization: Basic bWU6c2VjcmV0\r\n").ends_with("a /"));
    assert_has(&front.send("GET /", "snippet.test", ""), &["X-A: b"]);
    assert_has(&front.send("GET /", "main.test", "Canary: always\r\n"), &["b /"]);
    assert_has(&front.send("POST /", "main.test", "Content-Length: 1048577\r\n"), &[" 413 "]);
}

#[test]
fn an_ingress_that_is_not_served_fails_with_the_controllers_reason() {
    let Some(agent) = Agent::shared() else { return };
    let (front, open) =
        (Front::of(agent, "unserved"), ingress("open", NGINX, &[("open.test", "Prefix", "/app", "a")]));
    front.verdict(&[site("snippet", NGINX), site("first", None), open.clone()], "", 0);
    let lookahead = [("lookahead.test", "ImplementationSpecific", "/(?!api)", "a")];
    let objects = [
        site("first", None),
        open.clone(),
        nginx(ingress("twin", NGINX, &[("open.test", "Prefix", "/app", "a")]), &[("app-root", "/app")]),
        nginx(site("snippet", NGINX), &[("configuration-snippet", "sub_filter a b;")]),
        nginx(
            ingress("strict", NGINX, &[("strict.test", "Prefix", "/a(.*)", "a")]),
            &[("use-regex", "true")],
        ),
        nginx(ingress("lookahead", NGINX, &lookahead), &[("use-regex", "true")]),
        nginx(site("locked", None), &[("auth-type", "basic"), ("auth-secret", "absent")]),
        nginx(site("canary", NGINX), &[("canary", "true")]),
        traefik(site("middleware", None), "middlewares", "unserved-strip@kubernetescrd"),
        traefik(site("entry", None), "entrypoints", "https"),
        ingress("second", None, &[("first.test", "Prefix", "/", "b")]),
        annotated(site("foreign", None), "kubernetes.io/ingress.class", "gce"),
    ];
    let verdict = front.verdict(&objects, "", 1);
    for (name, line, words) in [
        ("snippet", "configuration-snippet", "sub_filter"),
        ("strict", "pathType", "ImplementationSpecific"),
        ("lookahead", "/(?!api)", "regexp"),
        ("locked", "auth-secret", "absent"),
        ("canary", "canary", "does not match any Ingress"),
        ("middleware", "router.middlewares", "does not exist"),
        ("entry", "router.entrypoints", "websecure"),
        ("second", "\"path\"", "unserved/first has the same rule"),
        ("twin", "\"path\"", "has other annotations"),
        ("foreign", "ingress.class", "gce"),
    ] {
        front.assert_refused(&verdict, name, line, words);
    }
    assert_eq!(front.get("locked.test", "/"), "404");
}

#[test]
fn an_ingress_cannot_lead_to_the_controllers_own_api() {
    let Some(agent) = Agent::shared() else { return };
    let front = Front::of(agent, "inward");
    let spec = json!({"type": "ExternalName", "externalName": "127.0.0.1", "ports": [{"port": 10501}]});
    let mut inward = ingress("inward", None, &[("inward.test", "Prefix", "/", "inward")]);
    inward["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"]["number"] = 10501.into();
    front.verdict(&[object("v1", "Service", "inward", json!({"spec": spec})), inward], "", 0);
    assert_eq!(front.get("inward.test", "/api/rawdata"), "502");
}

/// A Gateway API kind with no schema. The real definitions only add checks and defaults.
fn definition(kind: &str, plural: &str, versions: &[&str]) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == versions[0], "schema": schema, "subresources": {"status": {}}});
    let spec = json!({
        "group": GATEWAY_API,
        "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
        "names": {"kind": kind, "plural": plural},
        "versions": Vec::from_iter(versions.iter().map(version)),
    });
    let name = format!("{plural}.{GATEWAY_API}");
    let definition =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({"spec": spec}));
    annotated(definition, "api-approved.kubernetes.io", "unapproved, a test's own")
}

fn gateway(name: &str, class: &str, port: u16) -> Value {
    let listener = json!({"name": "web", "port": port, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "Same"}}});
    let spec = json!({"gatewayClassName": class, "listeners": [listener]});
    object(&format!("{GATEWAY_API}/v1"), "Gateway", name, json!({"spec": spec}))
}

fn route(name: &str, gateway: &str) -> Value {
    let spec = json!({
        "parentRefs": [{"group": GATEWAY_API, "kind": "Gateway", "name": gateway}],
        "hostnames": [format!("{name}.test")],
        "rules": [{
            "matches": [{"path": {"type": "PathPrefix", "value": "/"}}],
            "backendRefs": [{"group": "", "kind": "Service", "name": "a", "port": 80, "weight": 1}],
        }],
    });
    object(&format!("{GATEWAY_API}/v1"), "HTTPRoute", name, json!({"spec": spec}))
}

#[test]
fn routes_are_served_or_refused_with_each_release_of_the_gateway_api() {
    let Some(agent) = Agent::with_pods() else { return };
    let front = Front::of(agent, "routes");
    let mut objects = vec![
        definition("GatewayClass", "gatewayclasses", &["v1beta1", "v1"]),
        definition("Gateway", "gateways", &["v1beta1", "v1"]),
        definition("HTTPRoute", "httproutes", &["v1beta1", "v1"]),
        definition("ReferenceGrant", "referencegrants", &["v1beta1"]),
        gateway("main", "traefik", 80),
        route("old", "main"),
    ];
    let verdict = front.verdict(&objects, "old: {http: {host: old.test, contains: a /}}", 0);
    assert!(!verdict["not_checked"].to_string().contains("routes/"), "{verdict:#}");

    let later =
        [("GRPCRoute", "grpcroutes"), ("BackendTLSPolicy", "backendtlspolicies"), ("TLSRoute", "tlsroutes")];
    objects.extend(later.map(|(kind, plural)| definition(kind, plural, &["v1"])));
    let (mut filtered, mut inward) = (route("filtered", "main"), route("inward", "main"));
    filtered["spec"]["rules"][0]["filters"] = json!([{"type": "RequestMirror"}]);
    inward["spec"]["rules"][0]["backendRefs"] =
        json!([{"group": "traefik.io", "kind": "TraefikService", "name": "api@internal"}]);
    objects.extend([gateway("odd", "traefik", 8000), gateway("envoy", "eg", 80), filtered, inward]);
    objects.extend([route("port", "odd"), route("class", "envoy"), route("new", "main")]);
    let verdict = front.verdict(&objects, "", 1);
    front.assert_refused(&verdict, "class", "", "class eg, which does not exist");
    for (name, words) in [("port", "PortUnavailable"), ("filtered", "filter"), ("inward", "RefNotPermitted")]
    {
        front.assert_refused(&verdict, name, "", words);
    }
    testbed::eventually("the new route is served", || {
        crate::support::page_at(front.port, "new.test") == "a /"
    });
}
