//! Addresses that a pod calls, or is told to.

use super::*;

#[test]
fn addresses_are_found_in_each_usual_spelling() {
    let variables = json!({
        "A": "jdbc:postgresql://db/app", "B": "http://u:p@api.shop.svc.cluster.local:81/x", "C": "k-0.kafka:9092,k-1.kafka:9092",
        "D_HOST": "cache", "D_PORT": "6380", "E": "host=pg user=app",
        "OUT": "https://example.com", "IMAGE": "redis:700", "LEVEL": "debug", "HOST": "0.0.0.0",
    });
    let snapshot = Snapshot::of([with_env("web", variables), service("kafka", json!({}))]);
    let found = Vec::from_iter(
        Application::observed(&snapshot)
            .calls()
            .iter()
            .map(|call| call.port.map_or(call.host.clone(), |port| format!("{}:{port}", call.host))),
    );
    let inside =
        ["db:5432", "api.shop.svc.cluster.local:81", "k-0.kafka:9092", "k-1.kafka:9092", "cache:6380", "pg"];
    assert_eq!(found, [&inside[..], &["example.com:443"]].concat());
}

#[test]
fn an_address_that_was_never_tried_is_not_blamed_whatever_the_log_says() {
    let objects = [with_env("web", json!({"OPTIONAL_URL": "http://apm"})), service("api", json!({}))];
    assert_eq!(Scene::of(&objects).cause(unready(), "cannot connect to apm: connection refused"), None);
}

#[test]
fn where_calls_cannot_be_seen_an_address_is_a_lead_and_never_certain() {
    let objects = [with_env("web", json!({"OTEL_ENDPOINT": "http://collector:4317"}))];
    assert_eq!(cause(&objects, Reason::CrashLoop, "", "KeyError: 'price'"), None);
    let found = cause(&objects, Reason::NotReady, "", "cannot resolve collector");
    assert!(!assert_cause(found, "web /spec/containers/0/env/0/value:1", "collector").certain);
}

#[test]
fn a_failed_lookup_explains_a_crash_unless_the_error_is_raised_in_the_projects_code() {
    let mut scene =
        Scene::of(&[with_env("web", json!({"QUEUE": "amqp://broker"}))]).lookup("web", "broker", 2);
    scene.scope.sources.insert("app:1".into(), [("/app.py".into(), "api/app.py".into())].into());
    let stack = "Traceback (most recent call last):\n  File \"/app.py\", line 3, in <module>\n";
    let in_library =
        format!("{stack}  File \"/usr/lib/socket.py\", line 9, in getaddrinfo\nsocket.gaierror: -2");
    assert!(
        !assert_cause(scene.cause(crash(), &in_library), "web /spec/containers/0/env/0/value:1", "broker")
            .certain
    );
    assert_cause(scene.cause(crash(), &format!("{stack}KeyError: 'price'")), "web api/app.py:3", "");
}

#[test]
fn an_init_container_that_keeps_looking_for_a_missing_service_is_certain() {
    let init = json!({
        "spec": {"initContainers": [{"name": "app", "command": ["sh", "-c", "until nslookup queue; do :; done"]}], "containers": []},
        "status": {"initContainerStatuses": [with(json!({"name": "app"}), running(0))], "containerStatuses": []},
    });
    let web = with(with_env("web", json!({})), init);
    for (tries, certain) in [(1, false), (3, true)] {
        let found = Scene::of(std::slice::from_ref(&web))
            .lookup("web", "queue", tries)
            .cause(Problem::new(Reason::Timeout, "", false), "");
        assert_eq!(
            assert_cause(found, "web /spec/initContainers/0/command/2:1", "queue, which is no Service")
                .certain,
            certain
        );
    }
}

#[test]
fn a_checks_own_pod_is_never_failed_early_for_a_call() {
    let objects =
        [with_env("suite", json!({"DB": "db:81"})), with_env("db", json!({})), service("db", json!({}))];
    let mut scene = Scene::of(&objects).connection("suite", "db", 81, 3);
    let running = Problem::new(Reason::Timeout, "", false);
    assert!(scene.cause(running.clone(), "").unwrap().certain);
    scene.scope.rules.must_finish = true;
    assert!(!scene.cause(running, "").unwrap().certain);
}

#[test]
fn a_call_does_not_explain_that_a_container_has_not_started() {
    let cause = |state: Value| {
        let web = pod("web", json!({"env": [{"name": "DB", "value": "db:81"}]}), json!({"state": state}));
        let objects = [web, with_env("db", json!({})), service("db", json!({}))];
        let problem = Problem { container: Some("app".into()), ..Problem::new(Reason::Timeout, "", false) };
        Scene::of(&objects).connection("web", "db", 81, 3).cause(problem, "")
    };
    assert!(cause(json!({"running": {}})).is_some());
    assert!(cause(json!({"waiting": {"reason": "ContainerCreating"}})).is_none());
}

#[test]
fn localhost_in_place_of_a_service_is_a_lead() {
    let objects =
        [with_env("web", json!({"DB": "postgres://localhost/app"})), service("db", json!({"port": 5432}))];
    assert_cause(
        Scene::of(&objects).cause(crash(), ""),
        "web /spec/containers/0/env/0/value:1",
        "Service db",
    );
}

#[test]
fn localhost_with_no_port_is_a_lead_if_its_variable_is_named_for_a_service() {
    let cause = |variable: &str| {
        let objects =
            [with_env("web", json!({variable: "localhost"})), service("redis", json!({"port": 6379}))];
        Scene::of(&objects).cause(crash(), "")
    };
    assert_cause(cause("REDIS_HOST"), "web /spec/containers/0/env/0/value:1", "Service redis");
    assert!(cause("PUBLIC_HOST").is_none());
}

#[test]
fn a_pod_that_is_starting_gets_a_moment_to_turn_to_another_name() {
    let objects = [with_env("web", json!({})), with_env("api", json!({})), service("api", json!({}))];
    let mut scene = Scene::of(&objects).lookup("web", "api-local", 3);
    assert!(scene.cause(unready(), "").unwrap().certain);
    assert!(
        !Scene::of(&objects)
            .lookup("web", "api-local", 3)
            .connection("web", "api", 80, 0)
            .cause(unready(), "")
            .unwrap()
            .certain
    );
    scene.scope.rules = Rules::at(43);
    assert!(!scene.cause(unready(), "").unwrap().certain);
}

#[test]
fn a_port_that_no_container_of_the_pod_has_is_a_lead() {
    let mut web = with_env("web", json!({"UPSTREAM": "http://127.0.0.1:8000"}));
    web["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "server"}));
    let found = listening(&web, &[80, 8080]).cause(unready(), "");
    assert_cause(
        found,
        "web /spec/containers/0/env/0/value:1",
        "port 8000 of the pod itself, which listens on 80, 8080",
    );
    assert_eq!(listening(&web, &[80, 8000]).cause(unready(), ""), None);
}

#[test]
fn https_to_a_port_that_answers_in_plain_http_is_a_lead() {
    let objects = [
        with_env("web", json!({"API": "https://api:80"})),
        with_env("api", json!({})),
        service("api", json!({})),
    ];
    let mut scene = Scene::of(&objects).connection("web", "api", 80, 0);
    assert_eq!(scene.cause(crash(), ""), None);
    scene.snapshot.observed.of_mut("Pod-api").plain_http.insert(8080);
    assert_cause(scene.cause(crash(), ""), "web /spec/containers/0/env/0/value:1", "speaks plain HTTP");
}

#[test]
fn a_service_that_selects_its_neighbour_is_told_from_an_alias() {
    let orders = with(service("orders", json!({})), json!({"spec": {"selector": {"app": "users"}}}));
    let passed_over = |more: &[Value]| {
        let objects = [
            deployment(json!({}), with_env("users", json!({}))),
            vec![service("users", json!({})), orders.clone()],
            more.to_vec(),
        ];
        routing::passed_over(&Snapshot::of(objects.concat()), &typed(orders.clone()))
    };
    assert_cause(
        passed_over(&deployment(json!({}), with_env("orders", json!({})))),
        "orders /spec/selector",
        "no Service selects Deployment orders",
    );
    assert_eq!(passed_over(&[]), None);
}
