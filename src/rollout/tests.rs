//! The rules of availability, on snapshots.

use std::time::Duration;

use serde_json::{Value, json};
use xianyun_cli_def::workloads::Reason;

use super::{Availability, Rules};
use crate::k8s::fixtures::*;
use crate::k8s::object::Id;
use crate::k8s::observed::{Outcome, ProbeError};
use crate::k8s::snapshot::Snapshot;

/// How the first object stands.
fn state(objects: &[Value], rules: Rules) -> Availability {
    super::availability(&Snapshot::of(objects.to_vec()), &Id::of(&objects[0]), rules)
}

fn is_available(objects: &[Value], second: i64) -> bool {
    matches!(state(objects, Rules::at(second)), Availability::Available)
}

/// Its reason, and whether that is certain.
fn trouble(objects: &[Value], second: i64) -> (Reason, bool) {
    let availability = state(objects, Rules::at(second));
    availability.problem().map(|it| (it.reason, it.certain)).unwrap_or_else(|| panic!("{availability:?}"))
}

fn web(status: Value) -> Value {
    pod("web", json!({}), status)
}

fn back_up(restarts: i32, last: Value, since: i64) -> Value {
    web(with(running(since), json!({"restartCount": restarts, "lastState": last})))
}

#[test]
fn a_container_that_has_only_just_started_is_not_believed() {
    let objects = deployment(json!({}), web(running(10)));
    assert!(!is_available(&objects, 14) && is_available(&objects, 15));
}

#[test]
fn stable_for_lengthens_the_watch() {
    let objects = deployment(json!({}), web(running(0)));
    let at =
        |second| state(&objects, Rules { stable_for: Some(Duration::from_secs(60)), ..Rules::at(second) });
    assert!(matches!((at(59), at(60)), (Availability::Settling, Availability::Available)));
}

#[test]
fn stable_for_shortens_it_too() {
    let rules = Rules { stable_for: Some(Duration::from_secs(1)), watches_long: true, ..Rules::at(1) };
    assert!(state(&deployment(json!({}), web(running(0))), rules).is_final());
}

#[test]
fn a_container_that_nothing_vouches_for_is_watched_for_longer() {
    let is_believed = |container: Value, checked_container, second| {
        let rules = Rules { watches_long: true, checked_container, ..Rules::at(second) };
        state(&deployment(json!({}), pod("web", container, running(0))), rules).is_final()
    };
    assert!(!is_believed(json!({}), None, 14) && is_believed(json!({}), None, 15));
    assert!(is_believed(json!({}), Some(0), 5) && !is_believed(json!({}), Some(1), 5));
    assert!(is_believed(json!({"readinessProbe": {"tcpSocket": {"port": 80}}}), None, 2));
}

#[test]
fn a_daemon_set_that_goes_back_to_an_earlier_template_keeps_its_pods() {
    let status = json!({"desiredNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": 1});
    let set = object("apps/v1", "DaemonSet", "logs", json!({"spec": {"template": {}}, "status": status}));
    let hashed = |object, hash: &str| {
        with(owned(object, &set), json!({"metadata": {"labels": {"controller-revision-hash": hash}}}))
    };
    let revision = |hash: &str, number: i64| {
        hashed(object("apps/v1", "ControllerRevision", hash, json!({"revision": number})), hash)
    };
    let runs_a = |a, b| [set.clone(), revision("a", a), revision("b", b), hashed(web(running(0)), "a")];
    assert!(is_available(&runs_a(3, 2), 60) && !is_available(&runs_a(1, 2), 60));
}

#[test]
fn a_pod_that_has_not_started_says_what_it_waits_for() {
    let creating = web(json!({"state": {"waiting": {"reason": "ContainerCreating"}}}));
    let objects =
        [job(json!({})), owned(with(creating, json!({"status": {"phase": "Pending"}})), &job(json!({})))];
    let message = state(&objects, Rules::at(60)).problem().unwrap().message.clone();
    assert_eq!(message, "container app: it has not started (ContainerCreating)");
}

#[test]
fn min_ready_seconds_is_waited_out() {
    let objects = deployment(json!({"spec": {"minReadySeconds": 40}}), web(running(0)));
    assert!(!is_available(&objects, 20) && is_available(&objects, 40));
}

#[test]
fn a_status_about_an_earlier_spec_proves_nothing() {
    assert!(!is_available(&deployment(json!({"metadata": {"generation": 2}}), web(running(0))), 60));
}

#[test]
fn the_pods_of_an_earlier_revision_prove_nothing() {
    let newer = json!({"metadata": {"annotations": {"deployment.kubernetes.io/revision": "2"}}});
    assert!(!is_available(&deployment(newer, web(running(0))), 60));
}

#[test]
fn a_missed_progress_deadline_ends_the_wait() {
    let condition = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    let late = json!({"spec": {"progressDeadlineSeconds": 30}, "status": {"conditions": [condition]}});
    let objects = deployment(late, web(with(running(0), json!({"ready": false}))));
    assert_eq!(trouble(&objects, 31), (Reason::NotReady, true));
}

#[test]
fn a_pod_that_exits_every_40_seconds_is_never_available() {
    let objects = deployment(json!({}), back_up(2, exit(1, "Error", 50, 90), 100));
    assert!((100..=141).all(|second| !is_available(&objects, second)));
    assert!(is_available(&objects, 150));
}

#[test]
fn a_stopped_node_or_one_exit_after_a_long_run_is_no_crash_loop() {
    for last in [exit(255, "Unknown", 0, 8), exit(1, "Error", -3600, 8)] {
        assert!(is_available(&deployment(json!({}), back_up(1, last, 10)), 15));
    }
}

#[test]
fn one_exit_is_not_yet_a_crash_loop() {
    assert_eq!(trouble(&[web(crashed(1, 0))], 5), (Reason::CrashLoop, false));
    assert_eq!(trouble(&[web(crashed(2, 1))], 5), (Reason::CrashLoop, true));
}

#[test]
fn exits_from_before_a_server_was_ready_are_excused() {
    let beside = |own, db| [web(own), pod("db", json!({}), db), service("db", json!({}))];
    let starting = with(running(0), json!({"ready": false}));
    assert!(!trouble(&beside(crashed(3, 12), starting.clone()), 13).1);
    assert!(!trouble(&beside(crashed(3, 12), running(15)), 20).1);
    assert!(trouble(&beside(crashed(3, 12), running(5)), 20).1);
    assert!(trouble(&beside(crashed(4, 35), starting), 40).1);
}

#[test]
fn a_pod_that_its_liveness_probe_will_kill_is_not_available() {
    let probed = pod(
        "web",
        json!({"livenessProbe": {"tcpSocket": {"port": 81}, "initialDelaySeconds": 60}}),
        running(0),
    );
    let with_outcome = |outcome: Option<Outcome>| {
        let mut snapshot = Snapshot::of([probed.clone()]);
        snapshot.observed.of_mut("Pod-web").liveness.extend(outcome.map(|it| ("app".to_owned(), (0, it))));
        super::availability(&snapshot, &Id::of(&probed), Rules { tries_probes: true, ..Rules::at(20) })
    };
    assert!(matches!(with_outcome(None), Availability::Settling));
    assert!(matches!(with_outcome(Some(Outcome::Failed(ProbeError::Refused))), Availability::Unavailable(_)));
    assert!(matches!(with_outcome(Some(Outcome::Passed)), Availability::Available));
}

#[test]
fn a_container_that_is_being_killed_is_not_available_though_it_is_ready() {
    let doomed = web(running(0));
    let kill = event(&doomed, "Killing", "Container app failed liveness probe, will be restarted", 30);
    assert_eq!(trouble(&[doomed, kill], 31), (Reason::CrashLoop, true));
}

#[test]
fn an_unschedulable_pod_is_waited_for_where_room_may_come() {
    let conditions = json!([{"type": "PodScheduled", "status": "False"}]);
    let objects = [with(web(json!({})), json!({"status": {"conditions": conditions}}))];
    assert!(!trouble(&objects, 5).1 && trouble(&objects, 20).1);
    assert!(!state(&objects, Rules { room_may_come: true, ..Rules::at(20) }).problem().unwrap().certain);
}

#[test]
fn a_stateful_set_leaves_the_pods_below_its_partition_alone() {
    let set = |partition: i32| {
        let spec = json!({"replicas": 1, "ordinals": {"start": 5}, "updateStrategy": {"rollingUpdate": {"partition": partition}}});
        let status = json!({"replicas": 1, "readyReplicas": 1, "updateRevision": "new"});
        let set = object("apps/v1", "StatefulSet", "db", json!({"spec": spec, "status": status}));
        [set.clone(), owned(pod("db-5", json!({}), running(0)), &set)]
    };
    assert!(is_available(&set(1), 60) && !is_available(&set(0), 60));
}

#[test]
fn a_replication_controller_is_judged_by_its_pods() {
    let controller = object("v1", "ReplicationController", "web", json!({"spec": {"replicas": 1}}));
    assert_eq!(
        trouble(&[controller.clone(), owned(web(crashed(2, 1)), &controller)], 5).0,
        Reason::CrashLoop
    );
}

fn job(rest: Value) -> Value {
    with(object("batch/v1", "Job", "migrate", json!({"spec": {"backoffLimit": 6, "template": {}}})), rest)
}

fn ended(kind: &str) -> Value {
    json!({"status": {"conditions": [{"type": kind, "status": "True"}]}})
}

/// A Job with this many failed pods.
fn tries(job: Value, count: i64) -> Vec<Value> {
    let failed = |n: i64| {
        let over = json!({"spec": {"restartPolicy": "Never"}, "status": {"phase": "Failed"}});
        owned(with(pod(&format!("try-{n}"), json!({}), crashed(1, 10 * n)), over), &job)
    };
    std::iter::once(job.clone()).chain((0..count).map(failed)).collect()
}

#[test]
fn a_jobs_verdict_is_its_own() {
    assert!(is_available(&tries(job(ended("Complete")), 3), 60));
    assert_eq!(trouble(&tries(job(json!({"spec": {"backoffLimit": 9}})), 5), 60), (Reason::JobFailed, false));
    assert_eq!(trouble(&tries(job(ended("FailureTarget")), 1), 60), (Reason::JobFailed, true));
}

#[test]
fn a_default_backoff_limit_is_not_waited_out_and_a_chosen_one_is() {
    assert!(!trouble(&tries(job(json!({})), 2), 60).1 && trouble(&tries(job(json!({})), 3), 60).1);
    let fields = json!([{"operation": "Apply", "fieldsV1": {"f:spec": {"f:backoffLimit": {}}}}]);
    assert!(!trouble(&tries(job(json!({"metadata": {"managedFields": fields}})), 3), 60).1);
}

#[test]
fn a_jobs_sidecar_is_stopped_at_the_end_and_that_is_no_failure() {
    let sidecar = json!({
        "spec": {"restartPolicy": "Never", "initContainers": [{"name": "proxy", "restartPolicy": "Always"}]},
        "status": {"initContainerStatuses": [{"name": "proxy", "restartCount": 3, "state": exit(137, "Error", 0, 9)}]},
    });
    let done = with(web(json!({"state": exit(0, "Completed", 0, 8)})), sidecar);
    assert_eq!(trouble(&[job(json!({})), owned(done, &job(json!({})))], 10), (Reason::Timeout, false));
}

#[test]
fn a_cron_job_stands_as_the_last_run_of_its_present_template() {
    let template =
        |image: &str| json!({"template": {"spec": {"containers": [{"name": "app", "image": image}]}}});
    let cron_job =
        object("batch/v1", "CronJob", "report", json!({"spec": {"jobTemplate": {"spec": template("new")}}}));
    let after = |image, how| {
        [cron_job.clone(), owned(with(job(ended(how)), json!({"spec": template(image)})), &cron_job)]
    };
    assert_eq!(trouble(&after("new", "Failed"), 60), (Reason::JobFailed, true));
    assert!(is_available(&after("new", "Complete"), 60));
    assert!(matches!(state(&after("old", "Failed"), Rules::at(60)), Availability::Unproven(_)));
}

#[test]
fn a_pod_that_does_not_restart_may_serve_but_a_test_must_end() {
    let server = pod("web", json!({"ports": [{"containerPort": 80}]}), running(0));
    let objects = [with(server, json!({"spec": {"restartPolicy": "Never"}}))];
    assert!(is_available(&objects, 6));
    assert!(!state(&objects, Rules { must_finish: true, ..Rules::at(600) }).is_final());
}

#[test]
fn a_custom_resource_goes_by_its_standard_conditions() {
    let widget = |status| {
        [object("example.com/v1", "Widget", "w", json!({"metadata": {"generation": 2}, "status": status}))]
    };
    let says = |kind, status| json!({"conditions": [{"type": kind, "status": status}]});
    assert!(is_available(&widget(says("Ready", "True")), 60));
    assert_eq!(trouble(&widget(says("Ready", "False")), 60), (Reason::NotReady, false));
    assert_eq!(trouble(&widget(says("Reconciling", "True")), 60), (Reason::NotReady, false));
    assert_eq!(trouble(&widget(says("Stalled", "True")), 60), (Reason::NotReady, true));
    assert!(!is_available(&widget(with(says("Ready", "True"), json!({"observedGeneration": 1}))), 60));
    assert!(matches!(state(&widget(json!({})), Rules::at(60)), Availability::Unproven(_)));
}

#[test]
fn a_pull_that_was_cut_off_is_waited_for_and_one_that_was_refused_is_not() {
    for (error, is_certain) in
        [("EOF", false), ("http: server closed idle connection", false), ("not found", true)]
    {
        let message = format!("Back-off pulling image \"web:1\": {error}");
        let pod = web(json!({"state": {"waiting": {"reason": "ImagePullBackOff", "message": message}}}));
        assert_eq!(trouble(&[pod], 100), (Reason::MissingImage, is_certain), "{error}");
    }
}
