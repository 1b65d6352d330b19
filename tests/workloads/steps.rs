//! `steps` checks, on real pods.

use super::*;

const PASSWORD: &str = "canary pa$$/\"word";
const TOKEN: &str = "canary-token/&7 é";

/// Logs all that it is sent. `login` gives a token and a cookie, and an order is priced on its third read.
const SHOP: &str = r#"mkdir -p /www/cgi-bin; cat >/www/cgi-bin/shop <<'END'
#!/bin/sh
body=$(head -c ${CONTENT_LENGTH:-0})
printf '%s\n' "got $REQUEST_METHOD $PATH_INFO ?$QUERY_STRING [$HTTP_X_TOKEN] [$HTTP_COOKIE] $CONTENT_TYPE $body" >&2
answer() { printf 'HTTP/1.0 %s X\r\nSet-Cookie: session=canary-cookie; Path=/; Secure\r\n\r\n%s' "$1" "$2"; exit; }
case $PATH_INFO in
/login) answer 200 "{\"token\": \"canary-$(echo token)/&7 é\", \"id\": 7, \"sent\": $body}";;
/order) [ -n "$HTTP_COOKIE" ] || answer 401 '{}'
    echo >>/tmp/reads; [ $(wc -l </tmp/reads) -ge 3 ] && answer 200 '{"state": "priced", "id": 7}'
    answer 200 '{"state": "new", "id": 7}';;
esac
END
chmod +x /www/cgi-bin/shop; exec httpd -f -p 8080 -h /www"#;

fn configure(agent: &Agent, state: &str) {
    agent.configure(&format!(
        r#"env_file: .env
variables: {{LOGIN: dev@example.test}}
deployers: {{all: {{manifests: [all.yaml], namespace: steps}}}}
checks:
  order:
    namespace: steps
    steps:
      - http: {{service: shop, method: POST, path: /cgi-bin/shop/login, json: {{user: "${{LOGIN}}", password: "${{PASSWORD}}"}}}}
        capture: {{token: $.token, id: $.id}}
      - http:
          service: shop
          path: /cgi-bin/shop/order?t=${{token}}
          headers: {{X-Token: "${{token}}"}}
          expect: {{$.state: {state}, $.id: "${{id}}"}}
  after: {{needs: [order], namespace: steps, http: {{service: shop, path: /cgi-bin/shop/order, status: 401}}}}"#
    ));
}

#[test]
fn steps_log_in_and_read_back_and_no_value_reaches_a_result() {
    let Some(mut agent) = Agent::shared() else { return };
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    let mut shop = with_container(deployment("shop", SHOP), "readinessProbe", probe);
    shop["spec"]["replicas"] = 2.into();
    agent.project.write("all.yaml", yaml(&[shop, service("shop")]));
    agent.project.write(".env", format!("PASSWORD='{PASSWORD}'\n"));
    configure(&agent, "priced");
    let verdict = agent.ok("deploy", json!({"verify": true}))["verify"].clone();
    assert_eq!(verdict["checks_passed"], json!(["after", "order"]), "{verdict:#}");
    let log = agent.kubectl("logs -n steps -l app=shop --tail=-1");
    let login = format!("application/json {}", json!({"password": PASSWORD, "user": "dev@example.test"}));
    assert_eq!(log.matches(&login).count(), 1, "a write is sent once: {log}");
    assert_has(&log, &[&format!("?t=canary-token%2F%267%20%C3%A9 [{TOKEN}] [session=canary-cookie]")]);

    configure(&agent, "shipped");
    let verdict = report(&agent.client.call("verify", json!({"checks": ["after"], "timeout": "1s"})), 1);
    let failure = &verdict["failures"][0];
    assert_has(
        failure["message"].as_str().unwrap(),
        &["step 2 (xianyun.yaml:13)", "order?t=${token}", r#"$.state: wanted "shipped", got "priced""#],
    );
    assert_eq!((&failure["file"], &failure["line"]), (&json!("xianyun.yaml"), &json!(13)));
    assert_eq!((&verdict["checks_skipped"], &verdict["fault"]), (&json!(["after"]), &json!("application")));

    let mut told = vec![verdict.to_string(), agent.ok("logs", json!({"workload": "shop"})).to_string()];
    told.push(agent.error("verify", json!({"timeout": "1s", "var": ["PASSWORD=canary-given"]})));
    told.push(agent.project.run(&["verify", "--timeout=1s", "--junit=report.xml"]).expect_code(1).stdout);
    told.push(std::fs::read_to_string(agent.project.root().join("report.xml")).unwrap());
    for text in &told {
        assert!(text.contains("(hidden)") && !text.contains("canary"), "{text}");
    }
    assert!(!json!(agent.project.sandbox.audit()).to_string().contains("canary"));

    let mut request = json!({"target": "shop", "path": "/cgi-bin/shop/login", "json": {"n": 1}});
    request["expect"] = json!({"$.sent.n": 1, "$.id": 8});
    assert_eq!(
        report(&agent.client.call("request", request), 1)["unexpected"],
        json!(["$.id: wanted 8, got 7"])
    );

    agent.configure(
        "deployers: {all: {manifests: [all.yaml], namespace: steps}}
checks:
  login: {namespace: steps, http: {service: shop, method: POST, path: /cgi-bin/shop/order, body: '${HOME}'}}",
    );
    let failure = agent.failure("verify", json!({}));
    assert_failure(
        &failure,
        "check_failed",
        &["status 401", "was sent as it is written", r#""file":"xianyun.yaml""#],
    );
}

#[test]
fn steps_stay_with_one_pod_of_a_sticky_service() {
    let Some(mut agent) = Agent::shared() else { return };
    let script = r#"mkdir -p /www/cgi-bin; printf '#!/bin/sh\ntouch /www/me; echo; echo' >/www/cgi-bin/login
        chmod +x /www/cgi-bin/login; exec httpd -f -p 8080 -h /www"#;
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    let (mut web, mut sticky) =
        (with_container(deployment("web", script), "readinessProbe", probe), service("web"));
    (web["spec"]["replicas"], sticky["spec"]["sessionAffinity"]) = (2.into(), "ClientIP".into());
    agent.project.write("all.yaml", yaml(&[web, sticky]));
    agent.configure(
        "deployers: {all: {manifests: [all.yaml], namespace: sticky}}
checks: {session: {namespace: sticky, steps: [
  {http: {service: web, method: POST, path: /cgi-bin/login}}, {http: {service: web, path: /me}}]}}",
    );
    agent.ok("deploy", json!({"verify": true}));
}
