//! Probes, mounts and sidecars.

use super::*;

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
