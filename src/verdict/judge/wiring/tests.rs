//! The wiring of pods that are all ready. Each fault stands beside a twin that is sound.

use serde_json::{Value, json};

use crate::k8s::fixtures::*;
use crate::verdict::judge::scene::{Scene, assert_cause, with_env};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const FIRST_VARIABLE: &str = "web /spec/containers/0/env/0/value:1";

/// `web` with these variables, and the Service `stock-api` with its pod.
fn shop(variables: Value, more: &[Value]) -> Scene {
    let objects =
        [with_env("web", variables), with_env("stock-api", json!({})), service("stock-api", json!({}))];
    Scene::of(&[&objects, more].concat())
}

#[track_caller]
fn assert_fails(scene: &Scene, place: &str, words: &str) {
    let mut found = scene.wiring();
    assert!(found.failures.len() == 1 && found.failures[0].problem.certain, "{found:#?}");
    assert_cause(found.failures.remove(0).cause, place, words);
}

#[track_caller]
fn assert_notes(scene: &Scene, words: &[&str]) {
    let found = scene.wiring();
    assert!(found.failures.is_empty() && found.notes.len() == words.len(), "{found:#?}");
    assert!(found.notes.iter().zip(words).all(|(note, words)| note.text.contains(words)), "{found:#?}");
}

#[test]
fn one_try_at_a_port_that_the_service_lacks_fails() {
    let calling = |port: u16, failures| {
        shop(json!({"URL": format!("http://stock-api:{port}")}), &[]).connection(
            "web",
            "stock-api",
            port,
            failures,
        )
    };
    assert_fails(&calling(81, 1), FIRST_VARIABLE, "port 81 of Service stock-api, which has 80");
    assert_notes(&calling(80, 0), &[]);
}

#[test]
fn a_wrong_port_that_was_never_tried_is_a_note() {
    assert_notes(&shop(json!({"URL": "http://stock-api:81"}), &[]), &["no call to it was seen"]);
}

#[test]
fn a_port_is_named_in_the_variable_through_which_it_came() {
    let scene = shop(json!({"A_PORT": "81", "URL": "http://stock-api:$(A_PORT)"}), &[]);
    assert_fails(&scene.connection("web", "stock-api", 81, 2), FIRST_VARIABLE, "A_PORT");
}

#[test]
fn an_address_is_named_at_its_line_of_a_mounted_file() {
    let text = "# stock-api:81 was the old one\nupstream stock {\n  server stock-api:81;\n}\nproxy_pass http://stock;";
    let mounted = json!({"spec": {"volumes": [{"name": "v", "configMap": {"name": "proxy"}}]}});
    let web = with(
        pod("web", json!({"volumeMounts": [{"name": "v", "mountPath": "/etc/nginx"}]}), running(0)),
        mounted,
    );
    let file = object("v1", "ConfigMap", "proxy", json!({"data": {"nginx.conf": text}}));
    let scene = Scene::of(&[web, file, with_env("stock-api", json!({})), service("stock-api", json!({}))]);
    assert_notes(&scene, &[]);
    assert_fails(
        &scene.connection("web", "stock-api", 81, 2),
        "proxy /data/nginx.conf:3",
        "nginx.conf (ConfigMap proxy)",
    );
}

#[test]
fn an_address_that_no_setting_holds_is_looked_for_in_the_source() {
    assert_fails(
        &shop(json!({}), &[]).lookup("web", "stock-apii", 2),
        "web Host(\"stock-apii\")",
        "did you mean stock-api?",
    );
}

#[test]
fn a_lookup_of_a_near_name_fails_at_its_second_try() {
    for host in ["stock", "stokc-api", "stock-api.default", "stock-api.shop.svc.local"] {
        let scene = |tries| shop(json!({"URL": format!("http://{host}")}), &[]).lookup("web", host, tries);
        assert_notes(&scene(1), &[host]);
        assert_fails(&scene(2), FIRST_VARIABLE, "did you mean stock-api?");
    }
}

#[test]
fn a_lookup_of_any_other_name_is_a_note_however_often_it_fails() {
    for url in [
        "http://collector:4317",
        "https://stock-api.example.com",
        "http://stock-api.test",
        "redis://stock-api-cache",
    ] {
        let host = url.split('/').nth(2).unwrap().split(':').next().unwrap();
        assert_notes(&shop(json!({"URL": url}), &[]).lookup("web", host, 50), &[host]);
    }
}

#[test]
fn a_name_in_another_namespace_needs_that_namespace() {
    let elsewhere = with(
        service("db", json!({})),
        json!({"metadata": {"namespace": "data"}, "spec": {"selector": null}}),
    );
    assert_fails(
        &shop(json!({"DB_HOST": "db"}), &[elsewhere]).lookup("web", "db", 2),
        FIRST_VARIABLE,
        "use db.data",
    );
}

#[test]
fn tries_from_before_the_server_was_there_do_not_count() {
    let late = with(service("late", json!({})), json!({"metadata": {"creationTimestamp": at(49)}}));
    let scene = shop(json!({"URL": "http://late"}), &[late, with_env("late", json!({}))]);
    assert_notes(&scene.lookup("web", "late", 3).connection("web", "late", 80, 3), &[]);
}

#[test]
fn a_resolver_without_search_domains_needs_the_full_name() {
    let scene = shop(json!({"URL": "http://stock-api"}), &[]).lookup("web", "stock-api", 2);
    assert_fails(&scene, FIRST_VARIABLE, "write stock-api.shop.svc.cluster.local");
}

#[test]
fn a_port_that_was_taken_from_under_an_open_connection_fails() {
    let scene = shop(json!({"URL": "http://stock-api:81"}), &[]).connection("web", "stock-api", 81, 0);
    assert_fails(&scene, FIRST_VARIABLE, "port 81");
}

#[test]
fn ignore_lifts_a_call_at_either_end() {
    for ignored in ["Pod/web", "service/stock-api"] {
        let mut scene = shop(json!({}), &[]).connection("web", "stock-api", 81, 5);
        scene.scope.ignored = vec![ignored.to_owned()];
        assert_notes(&scene, &[]);
    }
}

#[test]
fn the_calls_of_a_pod_that_no_deployer_made_are_not_judged() {
    let mut scene = shop(json!({}), &[]).connection("web", "stock-api", 81, 5);
    scene.scope.deployed.remove(0);
    assert_notes(&scene, &[]);
}

#[test]
fn calls_that_cannot_be_seen_are_said_to_be_unchecked() {
    assert!(shop(json!({}), &[]).wiring().not_checked.is_empty());
    assert!(shop(json!({}), &[]).unseen().wiring().not_checked[0].contains("the calls that pods make"));
}

fn policy(spec: Value) -> Value {
    object("networking.k8s.io/v1", "NetworkPolicy", "guard", json!({"spec": spec}))
}

#[test]
fn a_dropped_call_names_the_part_of_the_policy_that_drops_it() {
    let guarded = |from: &str, port: u16, failures| {
        let rule =
            json!({"from": [{"podSelector": {"matchLabels": {"app": from}}}], "ports": [{"port": port}]});
        let guard = policy(json!({"podSelector": {"matchLabels": {"app": "stock-api"}}, "ingress": [rule]}));
        shop(json!({}), &[guard]).connection("web", "stock-api", 80, failures)
    };
    assert_fails(
        &guarded("web", 80, 2),
        "guard /spec/ingress/0/ports",
        "port 8080 of Pod stock-api: its rule allows only the ports 80/TCP",
    );
    assert_fails(&guarded("wbe", 8080, 2), "guard /spec/ingress/0/from", "(app=web)");
    assert_fails(&guarded("wbe", 80, 2), "guard /spec/ingress", "add an ingress rule");
    assert_notes(&guarded("wbe", 80, 1), &["NetworkPolicy guard"]);
    assert_notes(&guarded("web", 8080, 0), &[]);
}

#[test]
fn an_egress_policy_that_forgets_dns_is_named() {
    let guard = policy(
        json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"to": [{"podSelector": {}}]}]}),
    );
    assert_fails(&shop(json!({}), &[guard]).lookup("web", "stock-api", 2), "guard /spec/egress", "port 53");
}

#[test]
fn a_refusal_names_the_verb_the_resource_and_what_to_edit() {
    let role = |verb: &str| {
        object(
            RBAC,
            "Role",
            "reader",
            json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]}),
        )
    };
    let binding = |role: &str, account: &str| {
        let (subjects, role) = (
            json!([{"kind": "ServiceAccount", "name": account}]),
            json!({"apiGroup": "", "kind": "Role", "name": role}),
        );
        object(RBAC, "RoleBinding", "reads", json!({"subjects": subjects, "roleRef": role}))
    };
    let account = object("v1", "ServiceAccount", "watcher", json!({}));
    for (objects, runs_as, place, words) in [
        (
            [role("get"), binding("reader", "watcher")],
            "watcher",
            "reader /rules/0/verbs",
            "may not list pods in shop; add list to the verbs of Role reader",
        ),
        (
            [role("list"), binding("raeder", "watcher")],
            "watcher",
            "reads /roleRef/name",
            "did you mean reader?",
        ),
        (
            [role("list"), binding("reader", "watchr")],
            "watcher",
            "reads /subjects/0",
            "the pod runs as shop/watcher",
        ),
        (
            [role("list"), binding("reader", "watcher")],
            "default",
            "web /spec/serviceAccountName",
            "set serviceAccountName: watcher",
        ),
    ] {
        let scene = || shop(json!({}), &[&objects[..], std::slice::from_ref(&account)].concat());
        assert_fails(&scene().denial("web", runs_as, 2), place, words);
        assert!(scene().denial("web", runs_as, 1).wiring().failures.is_empty());
    }
}

#[test]
fn a_password_that_differs_is_noted_though_the_pod_is_ready() {
    let database = [with_env("db", json!({"POSTGRES_PASSWORD": "right"})), service("db", json!({}))];
    assert_notes(
        &shop(json!({"PGHOST": "db", "PGPASSWORD": "wrong"}), &database),
        &["differs from POSTGRES_PASSWORD"],
    );
    assert_notes(
        &shop(json!({"PGHOST": "db", "PGPASSWORD": "right", "SMTP_PASSWORD": "other"}), &database),
        &[],
    );
}

#[test]
fn an_autoscaler_on_utilisation_needs_a_request() {
    let scaled = |target: Value, requests: Value| {
        let metrics = json!([{"type": "Resource", "resource": {"name": "cpu", "target": target}}]);
        let spec = json!({"maxReplicas": 3, "scaleTargetRef": {"kind": "Deployment", "name": "web"}, "metrics": metrics});
        let scaler = object("autoscaling/v2", "HorizontalPodAutoscaler", "scaler", json!({"spec": spec}));
        Scene::of(
            &[
                deployment(json!({}), pod("web", json!({"resources": {"requests": requests}}), running(0))),
                vec![scaler],
            ]
            .concat(),
        )
    };
    let utilisation = json!({"type": "Utilization", "averageUtilization": 60});
    assert_fails(
        &scaled(utilisation.clone(), json!({"memory": "8Mi"})),
        "web /spec/template/spec/containers/0/resources",
        "requests no cpu",
    );
    assert_notes(&scaled(utilisation, json!({"cpu": "5m"})), &[]);
    assert_notes(&scaled(json!({"type": "AverageValue", "averageValue": "1"}), json!({})), &[]);
}

#[test]
fn a_budget_that_allows_no_eviction_is_a_note() {
    let budget = |rule: Value| {
        let spec = with(json!({"selector": {"matchLabels": {"app": "web"}}}), rule);
        shop(json!({}), &[object("policy/v1", "PodDisruptionBudget", "budget", json!({"spec": spec}))])
    };
    for rule in [json!({"minAvailable": 1}), json!({"minAvailable": "50%"}), json!({"maxUnavailable": 0})] {
        assert_notes(&budget(rule), &["allows no eviction"]);
    }
    assert_notes(&budget(json!({"maxUnavailable": "10%"})), &[]);
}

#[test]
fn a_stateful_sets_service_that_is_not_headless_is_a_note() {
    let governed = |address: Value| {
        let set =
            object("apps/v1", "StatefulSet", "db", json!({"spec": {"serviceName": "db", "template": {}}}));
        Scene::of(&[
            set,
            with_env("db", json!({})),
            with(service("db", json!({})), json!({"spec": {"clusterIP": address}})),
        ])
    };
    assert_notes(&governed(Value::Null), &["not headless"]);
    assert_notes(&governed("None".into()), &[]);
}

#[test]
fn a_stateful_sets_pod_that_is_called_under_another_service_fails() {
    let governed_by = |name: &str| {
        let set =
            object("apps/v1", "StatefulSet", "kv", json!({"spec": {"serviceName": name, "template": {}}}));
        let member = with(
            with_env("kv-0", json!({})),
            json!({"metadata": {"labels": {"app": "kv"}}, "spec": {"hostname": "kv-0", "subdomain": name}}),
        );
        let headless = with(service("kv", json!({})), json!({"spec": {"clusterIP": "None"}}));
        shop(json!({}), &[owned(member, &set), set, headless])
    };
    assert_fails(
        &governed_by("store").lookup("web", "kv-0.kv", 2),
        "kv /spec/serviceName",
        "set serviceName: kv",
    );
    assert_notes(&governed_by("kv").lookup("web", "kv-1.kv", 9), &["has no such pod"]);
}

#[test]
fn a_variable_that_uses_a_later_one_fails() {
    assert_fails(
        &shop(json!({"A": "$(B)/x", "B": "1"}), &[]),
        "web /spec/containers/0/env/0/value",
        "move B up",
    );
    for sound in [json!({"A": "1", "B": "$(A)/x"}), json!({"A": "$$(B)", "B": "1"})] {
        assert_notes(&shop(sound, &[]), &[]);
    }
}

#[test]
fn a_password_in_a_servers_command_is_compared_too() {
    let server = pod("redis", json!({"args": ["--requirepass", "right"]}), running(0));
    let calling = |variables| {
        shop(variables, &[server.clone(), service("redis", json!({"port": 6379}))])
            .connection("web", "redis", 6379, 0)
    };
    assert_notes(
        &calling(json!({"REDIS_HOST": "redis", "REDIS_PASSWORD": "wrong"})),
        &["differs from the command of Pod redis"],
    );
    assert_notes(&calling(json!({"REDIS_HOST": "redis"})), &["none of its settings holds that"]);
    assert_notes(&calling(json!({"REDIS_HOST": "redis", "KEY": "right"})), &[]);
}
