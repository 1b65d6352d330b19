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
