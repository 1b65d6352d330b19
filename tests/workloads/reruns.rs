//! When a Job that has succeeded runs again.

use super::losses::stateful_set;
use super::*;

fn uid(agent: &Agent, job: &str) -> String {
    agent.kubectl(&format!("get {job} -o jsonpath={{.metadata.uid}}"))
}

#[test]
fn a_job_runs_again_once_after_a_volume_is_made_anew() {
    let mut agent = Agent::shared_without_pods();
    let mut objects = vec![stateful_set("db", "true", 1), claim("files"), job("seed", "true")];
    agent.manifests("reset", &yaml(&objects));
    agent.deploy();
    testbed::eventually("the claim", || agent.exists("-n reset pvc/data-db-0"));
    objects.push(claim("added"));
    agent.manifests("reset", &yaml(&objects));
    let mut before = uid(&agent, "-n reset job/seed");
    agent.deploy();
    assert_eq!(uid(&agent, "-n reset job/seed"), before, "a further volume is no reason");

    for deleted in ["pvc/files", "pvc/data-db-0 pod/db-0"] {
        agent.kubectl(&format!("delete -n reset --wait=false {deleted}"));
        let claim = format!("-n reset --ignore-not-found {}", deleted.split(' ').next().unwrap());
        testbed::eventually("the claim to go", || {
            agent.kubectl(&format!("get {claim} -o jsonpath={{.metadata.deletionTimestamp}}")).is_empty()
        });
        agent.deploy();
        let after = uid(&agent, "-n reset job/seed");
        assert_ne!(after, before, "{deleted}");
        agent.deploy();
        assert_eq!(uid(&agent, "-n reset job/seed"), after, "{deleted}");
        before = after;
    }
}

#[test]
fn a_verdict_does_not_pass_on_a_volume_that_the_jobs_have_not_seen() {
    let Some(mut agent) = Agent::shared() else { return };
    agent.manifests("unseen", &yaml(&[claim("rows"), job("seed", "true")]));
    agent.deploy();
    agent.project.write("rows.yaml", yaml(&[claim("rows")]));
    agent.kubectl("delete -n unseen pvc/rows");
    agent.kubectl("create -n unseen -f rows.yaml");
    assert_failure(&agent.failure("verify", json!({})), "outdated", &["unseen/rows", "made anew"]);
}

#[test]
fn restart_runs_a_job_again_as_it_was_deployed() {
    let Some(mut agent) = Agent::shared() else { return };
    agent.manifests("again", &yaml(&[job("seed", "true")]));
    agent.deploy();
    let before = uid(&agent, "-n again job/seed");
    assert_eq!(agent.ok("restart", json!({"workload": "job/seed"}))["workload"], "Job again/seed");
    assert_ne!(uid(&agent, "-n again job/seed"), before);
    assert_eq!(agent.kubectl("get -n again job/seed -o jsonpath={.status.succeeded}"), "1");
    assert_eq!(agent.ok("verify", json!({}))["passed"], true);

    agent.manifests("again", &yaml(&[job("seed", "false")]));
    assert_has(&agent.error("restart", json!({"workload": "seed"})), &["has changed since it ran"]);
}
