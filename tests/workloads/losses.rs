//! A claim that would go along with something else is asked about.

use super::reviews::definition;
use super::*;

pub(super) fn stateful_set(name: &str, script: &str, replicas: u32) -> Value {
    let mut set = with_container(
        deployment(name, script),
        "volumeMounts",
        json!([{"name": "data", "mountPath": "/data"}]),
    );
    set["kind"] = "StatefulSet".into();
    set["spec"]["replicas"] = replicas.into();
    set["spec"]["podManagementPolicy"] = "Parallel".into();
    set["spec"]["volumeClaimTemplates"] = json!([claim("data")]);
    set
}

fn deleting_claims(mut set: Value) -> Value {
    set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": "Delete"});
    set
}

/// Makes an object as an operator would, with an owner such as `job/NAME`.
fn create_owned(agent: &Agent, namespace: &str, mut object: Value, owner: &str) {
    let owner: Value = agent.kubectl(&format!("get -n {namespace} {owner} -o json")).parse().unwrap();
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    object["metadata"]["ownerReferences"] =
        json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}]);
    agent.project.write("owned.json", object.to_string());
    agent.kubectl(&format!("create -n {namespace} -f owned.json"));
}

#[test]
fn a_scale_down_that_deletes_a_claim_asks() {
    let mut agent = Agent::shared_without_pods();
    let set = |replicas| stateful_set("db", "true", replicas);
    agent.manifests("shrunk", &yaml(&[deleting_claims(set(2))]));
    agent.deploy();
    testbed::eventually("the claims", || agent.exists("-n shrunk pvc/data-db-1"));
    let mut unset = deleting_claims(set(2));
    unset["spec"].as_object_mut().unwrap().remove("replicas");
    let mut shifted = deleting_claims(set(2));
    shifted["spec"]["ordinals"] = json!({"start": 1});
    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db"});
    let autoscaler = json!({"spec": {"scaleTargetRef": target, "maxReplicas": 2}});
    let autoscaler = object("autoscaling/v2", "HorizontalPodAutoscaler", "db", autoscaler);
    for (objects, lost) in [
        (vec![deleting_claims(set(1))], "data-db-1"),
        (vec![unset], "data-db-1"),
        (vec![shifted], "data-db-0"),
        (vec![deleting_claims(set(2)), autoscaler], "data-db-1"),
    ] {
        agent.manifests("shrunk", &yaml(&objects));
        agent.answer("deploy", json!({}), &[&format!("PersistentVolumeClaim shrunk/{lost}")], false);
    }
    // Neither of these loses a claim.
    for set in [deleting_claims(set(3)), set(1)] {
        agent.manifests("shrunk", &yaml(&[set]));
        agent.deploy();
    }
    assert!(agent.exists("-n shrunk pvc/data-db-1"));
}

#[test]
fn deleting_the_owner_of_a_claims_owner_asks() {
    let mut agent = Agent::shared_without_pods();
    let (kind, database) =
        (definition("databases", "Database"), object("shop.test/v1", "Database", "main", json!({})));
    agent.manifests("owned", &yaml(&[kind.clone(), database, config_map("idle", "1")]));
    agent.deploy();
    create_owned(&agent, "owned", config_map("instance", "1"), "database/main");
    create_owned(&agent, "owned", claim("main-1"), "configmap/instance");
    let words = ["PersistentVolumeClaim owned/main-1", "Database main"];
    agent.answer("undeploy", json!({"deployers": ["owned"]}), &words, false);

    agent.manifests("owned", &yaml(&[kind, config_map("idle", "1")]));
    agent.answer("deploy", json!({"prune": true}), &words, false);
    assert!(agent.exists("-n owned pvc/main-1"));
    agent.answer("deploy", json!({"prune": true}), &words, true);
    agent.answer("undeploy", json!({"deployers": ["owned"]}), &[], true);
}

#[test]
fn replacing_a_job_that_owns_a_claim_asks() {
    let mut agent = Agent::shared_without_pods();
    agent.manifests("remade", &yaml(&[job("fill", "true")]));
    agent.deploy();
    create_owned(&agent, "remade", claim("filled"), "job/fill");
    agent.deploy();
    let words = ["PersistentVolumeClaim remade/filled", "Job remade/fill"];
    agent.answer("restart", json!({"workload": "job/fill"}), &words, false);
    agent.manifests("remade", &yaml(&[job("fill", "echo")]));
    agent.answer("deploy", json!({}), &words, false);
}

#[test]
fn a_new_writer_of_a_volume_on_the_host_asks() {
    let mut agent = Agent::shared_without_pods();
    let path = agent.project.sandbox.path().join("rows");
    std::fs::create_dir_all(&path).unwrap();
    let spec = json!({
        "capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": path},
        "claimRef": {"namespace": "outside", "name": "rows"},
    });
    let standing = [object("v1", "PersistentVolume", "outside", json!({"spec": spec})), claim("rows")];
    let words = ["No checkpoint", path.to_str().unwrap()];
    agent.manifests("outside", &yaml(&standing));
    agent.answer("deploy", json!({}), &words, true);

    let with_job = |read_only: bool| {
        let volumes =
            json!([{"name": "v", "persistentVolumeClaim": {"claimName": "rows", "readOnly": read_only}}]);
        yaml(&[&standing[..], &[with_pod(job("tidy", "true"), "volumes", volumes)]].concat())
    };
    agent.manifests("outside", &with_job(false));
    agent.answer("deploy", json!({}), &words, false);
    agent.manifests("outside", &with_job(true));
    agent.deploy();
    agent.kubectl("delete --wait=false pv/outside");
}
