//! What the node lacks: images, room and volumes.

use super::*;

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
