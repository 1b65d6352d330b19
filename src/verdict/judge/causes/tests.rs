//! The causes that a single sealed node cannot show, and the cases in which a family must stay silent.

use serde_json::{Value, json};
use xianyun_cli_def::workloads::Reason;

use super::ingress;
use super::routing::{self, Extent};
use crate::application::Application;
use crate::k8s::fixtures::*;
use crate::k8s::observed::{Dial, Outcome, ProbeError, Sockets};
use crate::k8s::snapshot::Snapshot;
use crate::rollout::{FailingProbe, ProbeKind, Problem, Rules};
use crate::verdict::judge::Cause;
use crate::verdict::judge::scene::{Scene, assert_cause, with_env};

/// The cause of the first object's problem, where no calls can be seen.
fn cause(objects: &[Value], reason: Reason, said: &str, log: &str) -> Option<Cause> {
    Scene::of(objects).unseen().cause(Problem::as_said(reason, said, false), log)
}

fn crash() -> Problem {
    Problem::new(Reason::CrashLoop, "", false)
}

fn unready() -> Problem {
    Problem {
        probe: Some(FailingProbe { kind: ProbeKind::Readiness, error: None }),
        ..Problem::new(Reason::NotReady, "", false)
    }
}

#[test]
fn a_pull_that_fails_for_want_of_the_mirror_says_to_deploy_again() {
    let waiting = json!({"state": {"waiting": {"reason": "ErrImagePull", "message": "EOF"}}});
    let mut scene = Scene::of(&[pod("web", json!({"image": "nginx:1"}), waiting)]).unseen();
    let hint = |scene: &Scene| scene.cause(Problem::new(Reason::MissingImage, "", true), "").unwrap().hint;
    assert!(hint(&scene).contains("cluster.network"));
    (scene.scope.has_route_out, scene.scope.has_lost_mirror) = (true, true);
    assert!(hint(&scene).contains("has stopped; deploy again"));
}

#[test]
fn a_taint_that_kubernetes_set_is_the_nodes_and_may_pass() {
    let taints = json!([{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}]);
    let objects =
        [with_env("web", json!({})), object("v1", "Node", "one", json!({"spec": {"taints": taints}}))];
    let found = cause(&objects, Reason::Unschedulable, "1 node(s) had untolerated taint", "");
    assert!(!assert_cause(found, "one /spec/taints", "disk-pressure").certain);
}

#[test]
fn a_request_that_fits_an_empty_node_is_not_certain() {
    let node = object("v1", "Node", "one", json!({"status": {"allocatable": {"cpu": "2"}}}));
    for (asked, certain) in [("1500m", false), ("3", true)] {
        let web = pod("web", json!({"resources": {"requests": {"cpu": asked}}}), json!({}));
        let found = cause(&[web, node.clone()], Reason::Unschedulable, "1 Insufficient cpu", "");
        assert_eq!(
            assert_cause(found, "web /spec/containers/0/resources/requests/cpu", asked).certain,
            certain
        );
    }
}

#[test]
fn every_resource_that_is_short_is_named() {
    let node = object("v1", "Node", "one", json!({"status": {"allocatable": {"cpu": "2"}}}));
    let wanted = json!({"cpu": "1500m", "example.test/dongle": "2"});
    let web = pod("web", json!({"resources": {"requests": wanted, "limits": wanted}}), json!({}));
    let said = "1 Insufficient cpu, 1 Insufficient example.test/dongle.";
    let found = cause(&[web, node], Reason::Unschedulable, said, "");
    let found = assert_cause(
        found,
        "web /spec/containers/0/resources/limits/example.test~1dongle",
        "which no node has",
    );
    assert!(found.certain && found.hint.contains("cpu 1500m"), "{found:?}");
}

#[test]
fn a_class_that_an_add_on_provides_is_no_fault() {
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    let web = with(with_env("web", json!({})), json!({"spec": {"volumes": volumes}}));
    let claim =
        object("v1", "PersistentVolumeClaim", "data", json!({"spec": {"storageClassName": "standard"}}));
    let mut scene = Scene::of(&[web, claim]);
    scene.scope.rules = Rules::at(2);
    let unbound = Problem::as_said(Reason::Unschedulable, "unbound PersistentVolumeClaims", false);
    assert_cause(scene.cause(unbound.clone(), ""), "data /spec/storageClassName", "does not exist");
    scene.scope.provided_classes = vec!["standard".to_owned()];
    assert_eq!(scene.cause(unbound, ""), None);
}

#[test]
fn a_claim_that_a_volume_fits_has_no_cause() {
    let web = with(
        with_env("web", json!({})),
        json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}}),
    );
    let claim =
        object("v1", "PersistentVolumeClaim", "data", json!({"spec": {"storageClassName": "manual"}}));
    let volume = object("v1", "PersistentVolume", "disk", json!({"spec": {"storageClassName": "manual"}}));
    assert_eq!(
        cause(&[web, claim, volume], Reason::Unschedulable, "unbound PersistentVolumeClaims", ""),
        None
    );
}

#[test]
fn a_registry_that_refuses_is_told_from_one_that_lacks_the_image() {
    for (said, words) in [
        ("401 Unauthorized", "credentials"),
        ("app:2: not found", "name and tag"),
        ("no such host", "cannot reach r.test"),
    ] {
        let web =
            pod("web", json!({"image": "r.test/app:2"}), json!({"state": {"waiting": {"message": said}}}));
        assert_cause(cause(&[web], Reason::MissingImage, "", ""), "web /spec/containers/0/image", words);
    }
}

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

fn with_database(client: Value) -> Vec<Value> {
    let server = with_env("db", json!({"POSTGRES_PASSWORD": "r1ght!", "POSTGRES_USER": "app"}));
    vec![with_env("web", client), server, service("db", json!({"port": 5432}))]
}

#[test]
fn passwords_are_compared_and_never_shown() {
    let login = |given: &str| {
        let objects = with_database(json!({"DATABASE_URL": format!("postgres://app:{given}@db/app")}));
        Scene::of(&objects).connection("web", "db", 5432, 0).cause(crash(), "")
    };
    let wrong = assert_cause(
        login("wr0ng"),
        "web /spec/containers/0/env/0/value:1",
        "differs from POSTGRES_PASSWORD",
    );
    assert!(wrong.certain && !wrong.hint.contains("wr0ng") && !wrong.hint.contains("r1ght"));
    assert_eq!(login("r1ght%21"), None);
}

#[test]
fn a_pod_that_never_connected_is_not_blamed_for_its_password() {
    let objects = with_database(json!({"PGHOST": "db", "PGPASSWORD": "wr0ng"}));
    assert_eq!(Scene::of(&objects).cause(crash(), "password authentication failed for db"), None);
}

#[test]
fn another_users_password_may_differ() {
    let objects = with_database(json!({"PGHOST": "db", "PGPASSWORD": "other", "PGUSER": "reader"}));
    let scene = Scene::of(&objects).connection("web", "db", 5432, 0);
    assert_eq!(scene.cause(crash(), "KeyError: 'price'"), None);
    assert_cause(
        scene.cause(crash(), "FATAL: role \"reader\" is unknown"),
        "web /spec/containers/0/env/2/value:1",
        "POSTGRES_USER",
    );
}

#[test]
fn a_database_that_the_server_was_not_given_counts_if_the_log_is_about_it() {
    let mut objects = with_database(json!({"DATABASE_URL": "postgres://app:r1ght!@db/shop_dev"}));
    objects[1]["spec"]["containers"][0]["env"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "POSTGRES_DB", "value": "shop"}));
    let scene = Scene::of(&objects).connection("web", "db", 5432, 0);
    assert_cause(
        scene.cause(crash(), "no database shop_dev"),
        "web /spec/containers/0/env/0/value:1",
        "POSTGRES_DB",
    );
    assert_eq!(scene.cause(crash(), "no table orders"), None);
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
fn a_password_that_is_newer_than_the_databases_volume_is_a_lead() {
    let mut objects = with_database(json!({"PGHOST": "db", "PGPASSWORD": "r1ght!"}));
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    objects[1] = with(
        objects[1].take(),
        json!({"metadata": {"creationTimestamp": at(30)}, "spec": {"volumes": volumes}}),
    );
    objects.push(object("v1", "PersistentVolumeClaim", "data", json!({})));
    let found =
        Scene::of(&objects).connection("web", "db", 5432, 0).cause(crash(), "password authentication failed");
    assert!(!assert_cause(found, "db /spec/containers/0/env/0/value:1", "first filled").certain);
}

/// A pod that refuses connections on 8080 and listens on these ports.
fn listening(web: &Value, tcp: &[u16]) -> Scene {
    let mut scene = Scene::of(&[web.clone(), service("web", json!({}))]);
    let facts = scene.snapshot.observed.of_mut("Pod-web");
    facts.dials.insert(8080, Dial::Refused);
    facts.sockets = Some(Sockets { tcp: tcp.iter().copied().collect(), ..Sockets::default() });
    scene
}

#[test]
fn a_server_that_opens_another_port_first_may_only_be_slow() {
    let spec = json!({"ports": [{"containerPort": 8080}, {"containerPort": 5005}], "readinessProbe": {"tcpSocket": {"port": 8080}}});
    let web = pod("web", spec, with(running(0), json!({"ready": false})));
    assert!(listening(&web, &[5005]).cause(unready(), "").is_none_or(|cause| !cause.certain));
}

#[test]
fn a_probes_command_is_named_and_is_certain_only_if_it_cannot_be_run() {
    let web = pod("web", json!({"readinessProbe": {"exec": {"command": ["pg_isready", "-q"]}}}), running(0));
    let exits = ProbeError::Exit { code: 2, output: String::new() };
    for (error, words, certain) in [
        (exits, "`pg_isready -q`, and its command exits with code 2", false),
        (ProbeError::CannotRun("not found".into()), "not found", true),
    ] {
        let mut scene = Scene::of(std::slice::from_ref(&web));
        scene.snapshot.observed.of_mut("Pod-web").failing_probe = Some(Outcome::Failed(error));
        let found = assert_cause(
            scene.cause(unready(), ""),
            "web /spec/containers/0/readinessProbe/exec/command",
            words,
        );
        assert_eq!(found.certain, certain);
    }
}

#[test]
fn a_closed_target_port_is_certain_only_once_the_pod_listens_elsewhere() {
    let web = pod("web", json!({"ports": [{"containerPort": 9090}]}), running(0));
    let dead_end = |tcp: &[u16]| {
        routing::dead_ends(&listening(&web, tcp).snapshot, &typed(service("web", json!({}))), Rules::at(60))
            .remove(0)
    };
    assert!(!dead_end(&[]).cause.certain);
    assert_eq!((dead_end(&[9090]).extent, dead_end(&[9090]).cause.certain), (Extent::DeadPort(80), true));
}

#[test]
fn a_service_that_still_selects_the_old_version_is_the_one_to_edit() {
    let version = |name: &str, replicas: i32| {
        let labels = json!({"metadata": {"labels": {"app": "web", "version": name}}});
        deployment(
            json!({"spec": {"replicas": replicas}}),
            with(with_env(&format!("web-{name}"), json!({})), labels),
        )
    };
    let selecting = with(service("web", json!({})), json!({"spec": {"selector": {"version": "v1"}}}));
    let snapshot =
        Snapshot::of([&version("v1", 0)[..1], &version("v2", 1), std::slice::from_ref(&selecting)].concat());
    let found = routing::dead_ends(&snapshot, &typed(selecting), Rules::at(60)).pop().map(|it| it.cause);
    assert_cause(found, "web /spec/selector/version", "Deployment web-v2 has version=v2");
}

#[test]
fn a_request_that_no_rule_takes_points_at_the_closest() {
    let path = json!({"path": "/api", "pathType": "Exact", "backend": {"service": {"name": "api", "port": {"number": 80}}}});
    let rules = json!([{"host": "shop.test", "http": {"paths": [path]}}]);
    let snapshot =
        Snapshot::of([object("networking.k8s.io/v1", "Ingress", "front", json!({"spec": {"rules": rules}}))]);
    let missed =
        |host, path| ingress::serving(&Application::observed(&snapshot), host, path).err().map(|it| *it);
    assert_cause(missed("shop.tset", "/api"), "front /spec/rules/0/host", "shop.test");
    assert_cause(missed("shop.test", "/api/1"), "front /spec/rules/0/http/paths/0/path", "that path alone");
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
fn a_file_that_is_not_where_it_is_looked_for_points_at_its_mount() {
    let mounting = |mount: Value| {
        let web = pod("web", json!({"volumeMounts": [with(json!({"name": "v"}), mount)]}), running(0));
        let web = with(web, json!({"spec": {"volumes": [{"name": "v", "configMap": {"name": "conf"}}]}}));
        Scene::of(&[web, object("v1", "ConfigMap", "conf", json!({"data": {"app.ini": ""}}))])
            .cause(crash(), "open /etc/app/app.ini: no")
    };
    let mount = "web /spec/containers/0/volumeMounts/0";
    assert_cause(
        mounting(json!({"mountPath": "/etc/app/app.ini", "subPath": "ap.ini"})),
        &format!("{mount}/subPath"),
        "did you mean app.ini?",
    );
    assert_cause(
        mounting(json!({"mountPath": "/etc/config"})),
        &format!("{mount}/mountPath"),
        "mounted at /etc/config/app.ini",
    );
    assert_eq!(mounting(json!({"mountPath": "/etc/app"})), None);
    assert_eq!(mounting(json!({"mountPath": "/etc/app/app.ini", "subPath": "app.ini"})), None);
}

#[test]
fn a_container_that_keeps_a_job_from_ending_is_named() {
    let mut report = with(
        pod("report", json!({}), json!({"state": exit(0, "Completed", 0, 2)})),
        json!({"spec": {"restartPolicy": "Never"}}),
    );
    report["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "shipper"}));
    report["status"]["containerStatuses"]
        .as_array_mut()
        .unwrap()
        .push(with(json!({"name": "shipper"}), running(0)));
    assert_cause(
        cause(&[report], Reason::Timeout, "", ""),
        "report /spec/containers/1/name",
        "shipper still runs",
    );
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
