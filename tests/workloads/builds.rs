//! Images built from Dockerfiles, on the built-in busybox, so that nothing is pulled.

use std::fs;

use testbed::{eventually, signal};

use super::*;
use crate::support::{images, processes, write};

const DOCKERFILE: &str = "FROM localhost/busybox:1\nCOPY index.html /www/\n";

/// A Deployment that runs this image and serves its `/www`.
fn server(name: &str, image: &str) -> Value {
    let server = with_container(deployment(name, "exec httpd -f -p 8080 -h /www"), "image", image.into());
    with_container(server, "readinessProbe", json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1}))
}

/// A project with one build and one deployer, both of this name.
fn project(agent: &Agent, name: &str, objects: &[Value]) {
    agent.project.write("web/Dockerfile", DOCKERFILE);
    agent.project.write("web/index.html", "first");
    agent.project.write("app.yaml", yaml(objects));
    agent.configure(&format!(
        "builds: {{{name}: {{image: shop/{name}, context: web}}}}\ndeployers: {{{name}: {{manifests: [app.yaml], namespace: {name}}}}}"
    ));
}

fn page(agent: &Agent, namespace: &str) -> String {
    agent.kubectl(&format!("exec -n {namespace} deploy/web -- cat /www/index.html"))
}

fn pods(agent: &Agent, namespace: &str, app: &str) -> String {
    agent.kubectl(&format!("get pods -n {namespace} -l app={app} -o name"))
}

/// An agent whose project has one build of this Dockerfile. `build` needs no node.
pub fn builder(name: &str, dockerfile: &str) -> Option<Agent> {
    Sandbox::new().project("shop", "").can_run_pods().then(|| {
        let agent = Agent::shared_without_pods();
        agent.project.write("web/Dockerfile", dockerfile);
        agent.project.write("web/index.html", name);
        agent.configure(&format!("builds: {{{name}: {{image: {name}, context: web}}}}"));
        agent
    })
}

pub fn state_after_build(agent: &mut Agent) -> Value {
    agent.ok("build", json!({}))["builds"][0]["state"].clone()
}

#[test]
fn a_source_edit_is_outdated_until_deployed_and_restarts_only_its_own_pods() {
    let Some(mut agent) = Agent::shared() else { return };
    project(&agent, "edited", &[server("web", "shop/edited:v3"), deployment("other", "sleep 600")]);
    assert_eq!(agent.deploy()["built"], json!(["edited"]));
    let other = pods(&agent, "edited", "other");

    agent.project.write("web/index.html", "second");
    assert_failure(&agent.failure("verify", json!({})), "outdated", &["source of the build edited"]);
    let change = json!({"deployer": "edited", "object": "Image shop/edited", "action": "build"});
    assert_eq!(agent.ok("diff", json!({}))["changes"], json!([change]));
    agent.ok("build", json!({}));
    assert_failure(&agent.failure("verify", json!({})), "outdated", &["build edited"]);

    agent.ok("deploy", json!({"verify": true}));
    assert_eq!(page(&agent, "edited"), "second");
    assert_eq!(pods(&agent, "edited", "other"), other);
}

#[test]
fn a_file_that_the_dockerfile_cannot_read_is_no_change() {
    let Some(mut agent) = Agent::shared() else { return };
    project(&agent, "uncopied", &[server("web", "docker.io/shop/uncopied")]);
    agent.deploy();
    let before = pods(&agent, "uncopied", "web");
    agent.project.write("web/README.md", "about");
    agent.ok("verify", json!({}));
    agent.project.write("web/Dockerfile", format!("# Only a comment is new.\n{DOCKERFILE}"));
    assert_eq!(agent.deploy()["built"], json!(["uncopied"]));
    assert_eq!(pods(&agent, "uncopied", "web"), before);
}

#[test]
fn a_failed_build_leaves_the_running_app_and_is_no_pass() {
    let Some(mut agent) = Agent::shared() else { return };
    project(&agent, "broken", &[server("web", "shop/broken")]);
    agent.deploy();
    let before = pods(&agent, "broken", "web");

    agent.project.write(
        "web/Dockerfile",
        format!("{DOCKERFILE}RUN echo earlier step\n\n# next\nRUN echo last words; \\\n  exit 3\n"),
    );
    let failure = agent.failure("deploy", json!({}));
    assert_failure(&failure, "build_failed", &["web/Dockerfile:6", "exit status 3"]);
    assert_eq!((&failure["file"], &failure["line"]), (&json!("web/Dockerfile"), &json!(6)));
    assert_eq!(failure["logs"], json!(["last words"]));
    assert_eq!(agent.failure("verify", json!({}))["reason"], "outdated");
    assert_eq!(pods(&agent, "broken", "web"), before);

    agent.project.write("web/Dockerfile", DOCKERFILE);
    agent.ok("verify", json!({}));
}

#[test]
fn charts_kustomizations_and_job_checks_get_the_built_image() {
    let Some(mut agent) = Agent::shared() else { return };
    project(&agent, "everywhere", &[]);
    let job = |name| {
        let job =
            with_container(job(name, "grep first /www/index.html"), "image", "shop/everywhere:latest".into());
        yaml(&[with_container(job, "imagePullPolicy", "Always".into())])
    };
    agent.project.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n");
    agent.project.write("chart/templates/job.yaml", job("from-chart"));
    agent.project.write("base/kustomization.yaml", "resources: [job.yaml]");
    agent.project.write("base/job.yaml", job("from-base"));
    agent.project.write("check.yaml", job("from-check"));
    agent.configure(
        "builds: {everywhere: {image: shop/everywhere, context: web}}
deployers: {chart: {helm: {chart: chart}, namespace: everywhere}, base: {kustomize: base, namespace: everywhere}}
checks: {job: {job: check.yaml, namespace: everywhere}}",
    );
    assert_eq!(agent.ok("deploy", json!({"verify": true}))["verify"]["checks_passed"], json!(["job"]));
}

#[test]
fn two_job_checks_build_their_images_at_once() {
    let Some(mut agent) = Agent::shared() else { return };
    for (name, seconds) in [("one", 0), ("two", 2)] {
        agent.project.write(
            format!("{name}/Dockerfile"),
            format!("FROM localhost/busybox:1\nRUN sleep {seconds}; echo {name} >/n\n"),
        );
        let job =
            with_container(job(name, &format!("grep {name} /n")), "image", format!("both/{name}").into());
        agent.project.write(format!("{name}.yaml"), yaml(&[job]));
    }
    agent.project.write("app.yaml", yaml(&[config_map("app", "a")]));
    agent.configure(
        "builds: {one: {image: both/one, context: one}, two: {image: both/two, context: two}}
deployers: {both: {manifests: [app.yaml], namespace: both}}
checks: {one: {job: one.yaml, namespace: both}, two: {job: two.yaml, namespace: both}}",
    );
    agent.deploy();
    for name in ["one", "two"] {
        let file = agent.project.root().join(name).join("Dockerfile");
        write(&file, fs::read_to_string(&file).unwrap() + "RUN touch /edited\n");
    }
    assert_eq!(agent.ok("verify", json!({}))["checks_passed"], json!(["one", "two"]));
}

#[test]
fn only_a_change_to_the_content_starts_the_builder() {
    let Some(mut agent) = builder("content", DOCKERFILE) else { return };
    agent.project.write("web/.dockerignore", "\u{feff}logs\r\n");
    assert_eq!(state_after_build(&mut agent), "built");
    agent.project.write("web/index.html", "content");
    agent.project.write("web/logs/today", "noise");
    assert_eq!(state_after_build(&mut agent), "unchanged");
    agent.project.write("web/index.html", "Content");
    assert_eq!(state_after_build(&mut agent), "built");
}

#[test]
fn a_build_can_start_from_another_build_or_an_archive() {
    let Some(mut agent) = builder("unused", "") else { return };
    agent.project.write("base.tar.gz", images::gzip(&images::archive("vendor/base:1", "from the archive")));
    agent.project.write(
        "lower/Dockerfile",
        "FROM vendor/base:1 AS one\nARG WORD\nRUN echo \"$WORD\" >/word\nFROM scratch\n",
    );
    agent.project.write("upper/Dockerfile", "FROM shop/lower\nRUN /busybox cat /index.html /word; exit 1\n");
    let configure = |agent: &Agent, word: &str| {
        agent.project.configure(&format!(
            "cluster: {{pods: never, images: [base.tar.gz]}}
builds:
  lower: {{image: shop/lower, context: lower, target: one, args: {{WORD: '{word}'}}}}
  upper: {{image: shop/upper, context: upper}}"
        ));
    };
    for word in [" $HOME --x", " again"] {
        configure(&agent, word);
        let failure = agent.failure("build", json!({"builds": ["upper"]}));
        assert_eq!(failure["logs"], json!([format!("from the archive{word}")]), "{failure}");
    }
}

#[test]
fn a_base_that_must_be_pulled_says_that_it_needs_the_network() {
    let Some(mut agent) = builder("sealed", "# first\nFROM python:3.12-slim\n") else { return };
    let words = ["web/Dockerfile:2", "python:3.12-slim", "network: true"];
    assert_failure(&agent.failure("build", json!({})), "build_failed", &words);
}

#[test]
fn a_build_reads_no_file_or_variable_of_the_host() {
    let Some(mut agent) = builder("prying", "") else { return };
    let secret = agent.project.root().join("secret");
    write(&secret, "canary-4711");
    std::os::unix::fs::symlink(&secret, agent.project.root().join("web/link")).unwrap();
    let mut attempt = |steps: &str| {
        agent.project.write("web/Dockerfile", format!("FROM localhost/busybox:1\n{steps}; exit 1\n"));
        agent.failure("build", json!({})).to_string()
    };
    assert_has(&attempt("COPY index.html /a\nRUN cat /a"), &["\"logs\":[\"prying\"]"]);
    for steps in [
        "COPY ../secret /a\nRUN cat /a".to_owned(),
        "COPY link /a\nRUN cat /a".to_owned(),
        "RUN --mount=type=bind,source=..,target=/up cat /up/secret".to_owned(),
        format!("RUN cat {}", secret.display()),
    ] {
        assert!(!attempt(&steps).contains("canary-4711"), "{steps}");
    }
    assert_has(
        &attempt(&format!("COPY --from=oci:{} / /\nRUN true", secret.display())),
        &["is not an image's name"],
    );
    let variables = attempt("RUN env");
    assert!(
        variables.contains("PATH=") && !variables.contains("XIANYUN") && !variables.contains("DOCKER_HOST"),
        "{variables}"
    );
}

#[test]
fn a_context_lies_in_the_project() {
    let Some(mut agent) = builder("outside", DOCKERFILE) else { return };
    std::os::unix::fs::symlink(agent.project.sandbox.home(), agent.project.root().join("away")).unwrap();
    agent.configure("builds: {outside: {image: outside, context: away, dockerfile: web/Dockerfile}}");
    assert_failure(&agent.failure("build", json!({})), "build_failed", &["leads outside the project"]);
}

#[test]
fn a_killed_build_leaves_no_process_or_mount_and_the_next_one_works() {
    let Some(mut agent) = builder("killed", "FROM localhost/busybox:1\nRUN sleep 86399\n") else { return };
    let sandbox = agent.project.sandbox.clone();
    let mut build = agent.project.command(&["build"]).stderr(std::process::Stdio::null()).spawn().unwrap();
    eventually("the step runs", || sandbox.cluster_process("sleep 86399").is_some());
    let processes = ["sleep 86399", "/run/buildah"].map(|words| sandbox.cluster_process(words).unwrap());
    signal(build.id(), "KILL");
    build.wait().unwrap();
    eventually("the build's processes have ended", || {
        !processes.into_iter().any(testbed::is_alive) && sandbox.cluster_process("image-builder").is_none()
    });
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(sandbox.path().to_str().unwrap()));

    agent.project.write("web/Dockerfile", DOCKERFILE);
    assert_eq!(state_after_build(&mut agent), "built");
}

#[test]
fn a_killed_builder_is_named_and_no_step_is_blamed() {
    let Some(agent) = builder("starved", "FROM localhost/busybox:1\nRUN sleep 86398\n") else { return };
    let sandbox = &agent.project.sandbox;
    // The command's child is the sandbox, whose child is its first process, whose child is buildah.
    for depth in 1..=3 {
        let mut command = agent.project.command(&["build", "--output=json"]);
        let build =
            command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::null()).spawn().unwrap();
        eventually("the step runs", || sandbox.cluster_process("sleep 86398").is_some());
        let builder_below = |pid| {
            let mut children = processes::children(pid).into_iter();
            children.find(|child| {
                ["image-builder", "/run/buildah"]
                    .iter()
                    .any(|it| processes::command_line(*child).contains(it))
            })
        };
        signal((0..depth).fold(build.id(), |pid, _| builder_below(pid).unwrap()), "KILL");
        let report: Value = serde_json::from_slice(&build.wait_with_output().unwrap().stdout).unwrap();
        assert_failure(&report["failures"][0], "build_failed", &["the builder was killed by signal 9"]);
        assert!(report["failures"][0]["line"].is_null(), "{report}");
        eventually("the step has ended", || sandbox.cluster_process("sleep 86398").is_none());
    }
}

#[test]
fn an_external_cluster_gets_its_images_through_the_registry() {
    let Some(owner) = builder("owner", "") else { return };
    let Some(registry) = servers::Registry::start(&owner.project) else { return };
    let sandbox = Sandbox::new();
    write(
        &sandbox.home().join(".kube/config"),
        fs::read(owner.project.sandbox.cluster_dir("shop").join("kubeconfig")).unwrap(),
    );
    let cluster = format!(
        "cluster: {{driver: external, context: xianyun, registry: '127.0.0.1:{}/team'}}",
        registry.port
    )
    .leak();
    let guest = sandbox.project("guest", cluster);
    guest.ok(&["trust", "--unattended-deploys", "--yes"]);
    guest.ok(&["up"]);
    let mut guest = Agent::connect(guest, cluster);
    let mut parked = server("web", "shop/pushed");
    parked["spec"]["replicas"] = 0.into();
    project(&guest, "pushed", &[parked]);
    for page in ["first", "second"] {
        guest.project.write("web/index.html", page);
        guest.deploy();
    }

    let image = guest.kubectl("get -n pushed deploy/web -o jsonpath={..image}");
    assert!(image.starts_with(&format!("127.0.0.1:{}/team/shop/pushed:", registry.port)), "{image}");
    let mut puller = Agent::lease("cluster: {pods: never, network: true}");
    puller.project.write("Dockerfile", format!("FROM {image}\nCOPY --from={image} /www/index.html /copy\n"));
    puller.configure("builds: {pulled-back: {image: pulled-back}}");
    assert_eq!(state_after_build(&mut puller), "built");
}

#[test]
fn a_missing_image_mentions_a_build_that_nothing_uses() {
    let Some(mut agent) = Agent::shared() else { return };
    let web = with_container(deployment("web", "true"), "image", "acme/schema:1".into());
    agent.project.write("unpaired.yaml", yaml(&[web]));
    agent.project.write("db/Dockerfile", "FROM localhost/busybox:1\n");
    agent.configure(
        "builds: {db: {image: shop/db, context: db}}
deployers: {unpaired: {manifests: [unpaired.yaml], namespace: unpaired}}",
    );
    assert_failure(&agent.failure("deploy", json!({})), "missing_image", &["db (shop/db)"]);
}
