//! The archives in `cluster.images`.

use super::*;
use crate::support::images;

/// Deploys a Job from this archive that succeeds only if the image holds this page.
fn deploy_expecting(agent: &mut Agent, namespace: &str, archive: &str, image: &str, page: &str) {
    let job =
        with_container(job("reader", &format!("/busybox grep {page} /index.html")), "image", image.into());
    agent.project.write("job.yaml", yaml(&[job]));
    let deployers = format!("{{app: {{manifests: [job.yaml], namespace: {namespace}}}}}");
    agent.project.configure(&format!("cluster: {{images: [{archive}]}}\ndeployers: {deployers}"));
    agent.deploy();
}

#[test]
fn a_short_name_in_a_compressed_oci_archive_means_what_it_means_to_docker() {
    let Some(mut agent) = Agent::shared() else { return };
    agent.project.write("greeter.tgz", images::gzip(&images::oci_archive("greeter:1", "hello")));
    deploy_expecting(&mut agent, "short-name", "greeter.tgz", "greeter:1", "hello");
}

#[test]
fn going_back_to_an_earlier_archive_of_the_same_name_loads_it_again() {
    let Some(mut agent) = Agent::shared() else { return };
    for version in ["v1", "v2"] {
        agent.project.write(format!("{version}.tar"), images::archive("versions:1", version));
    }
    for version in ["v1", "v2", "v1"] {
        deploy_expecting(&mut agent, "versions", &format!("{version}.tar"), "versions:1", version);
    }
}

#[test]
fn a_check_runs_the_image_that_its_archive_holds_now() {
    let Some(mut agent) = Agent::shared() else { return };
    let run = "{image: 'judge:1', command: [/busybox, grep, good, /index.html]}";
    agent.configure(&format!(
        "cluster: {{images: [judge.tar]}}\nchecks: {{a: {{run: {run}, namespace: judge}}}}"
    ));
    agent.project.write("judge.tar", images::archive("judge:1", "good"));
    agent.ok("verify", json!({}));
    agent.project.write("judge.tar", images::archive("judge:1", "bad"));
    assert_failure(&agent.failure("verify", json!({})), "job_failed", &[]);
}

#[test]
fn a_pod_that_began_while_another_archive_was_loaded_does_not_pass() {
    let Some(mut agent) = Agent::shared() else { return };
    let web = with_container(deployment("web", "exec /busybox sleep 600"), "image", "swapped:1".into());
    agent.project.write("web.yaml", yaml(&[web]));
    agent.configure(
        "cluster: {images: [web.tar]}\ndeployers: {web: {manifests: [web.yaml], namespace: swapped}}",
    );
    let load = |agent: &mut Agent, page: &str| {
        agent.project.write("web.tar", images::archive("swapped:1", page));
        agent.ok("up", json!({}));
    };
    load(&mut agent, "meant");
    agent.deploy();
    load(&mut agent, "other");
    agent.ok("restart", json!({"workload": "web"}));
    load(&mut agent, "meant");
    assert_failure(&agent.failure("verify", json!({})), "outdated", &["another swapped:1", "`restart`"]);
    agent.ok("restart", json!({"workload": "web"}));
    agent.ok("verify", json!({}));
}
