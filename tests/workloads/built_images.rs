//! Where a built image's name is replaced, and when the node frees the image.

use super::*;

/// One build of the folder `web`, and one deployer, both of this name.
fn project(agent: &Agent, name: &str, objects: &[Value]) {
    agent.project.write("web/Dockerfile", "FROM localhost/busybox:1\nCOPY page /\n");
    agent.project.write("web/page", "first");
    agent.project.write("app.yaml", yaml(objects));
    agent.configure(&format!(
        "builds: {{{name}: {{image: shop/{name}, context: web}}}}
deployers: {{{name}: {{manifests: [app.yaml], namespace: {name}}}}}"
    ));
}

/// Starts a pod as an operator would, and gives the page in its image.
pub fn page_in(agent: &Agent, namespace: &str, image: &str) -> String {
    let pod = image.rsplit(':').next().unwrap();
    agent.kubectl(&format!("run -n {namespace} p{pod} --restart=Never --image={image} -- cat /page"));
    agent.kubectl(&format!(
        "wait -n {namespace} --for=jsonpath={{.status.phase}}=Succeeded --timeout=120s pod/p{pod}"
    ));
    agent.kubectl(&format!("logs -n {namespace} p{pod}"))
}

#[test]
fn an_image_that_only_a_variable_names_is_built_and_can_be_run() {
    let Some(mut agent) = Agent::shared() else { return };
    let variables = json!([{"name": "WORKER", "value": "shop/launched:dev"}]);
    project(&agent, "launched", &[with_container(deployment("launcher", "sleep 600"), "env", variables)]);
    assert_eq!(agent.deploy()["built"], json!(["launched"]));
    let variables = agent.kubectl("exec -n launched deploy/launcher -- env");
    let image = variables.lines().find_map(|line| line.strip_prefix("WORKER=")).unwrap();
    assert_eq!(page_in(&agent, "launched", image), "first");

    agent.project.write("web/page", "second");
    assert_failure(&agent.failure("verify", json!({})), "outdated", &["source of the build launched"]);
}

#[test]
fn the_node_frees_old_images_but_not_one_that_an_object_names() {
    let Some(mut agent) = Agent::shared() else { return };
    project(&agent, "freed", &[config_map("image", "shop/freed")]);
    agent.deploy();
    let first = agent.kubectl("get -n freed configmap/image -o jsonpath={.data.value}");
    agent.kubectl(&format!("create -n freed deployment idle --replicas=0 --image={first}"));
    let blobs = "node/var-lib/containerd/io.containerd.content.v1.content/blobs/sha256";
    let blobs = agent.project.sandbox.cluster_dir("shop").join(blobs);
    // Each import leaves one until containerd next collects its garbage.
    let is_index =
        |blob: &[u8]| serde_json::from_slice::<Value>(blob).is_ok_and(|it| it["manifests"].is_array());
    let mut counts = Vec::new();
    for edit in 0..12 {
        agent.project.write("web/page", format!("edit {edit}"));
        agent.deploy();
        let contents =
            std::fs::read_dir(&blobs).unwrap().filter_map(|it| std::fs::read(it.unwrap().path()).ok());
        counts.push(contents.filter(|blob| !is_index(blob)).count());
    }
    // An image has three blobs of its own.
    assert!(counts[9] >= counts[7] + 6 && counts[11] <= counts[9], "{counts:?}");
    assert_eq!(page_in(&agent, "freed", &first), "first");
}
