//! Pulls into the shared cache, from a real registry behind a server that can be made to fail. They
//! are those of a build's base image, which needs no node. No build here runs a step.

use std::fs;

use super::servers::{Mood, Registry, Server};
use super::*;
use crate::support::{Run, cache, free_port, write};

struct Puller {
    agent: Agent,
    server: Server,
    cache: tempfile::TempDir,
    digest: String,
    _registry: Registry,
}

impl Puller {
    /// With an empty cache, and a mirror that has `library/base:1`.
    fn start() -> Option<Self> {
        Sandbox::new().project("shop", "").can_run_pods().then_some(())?;
        let agent = Agent::lease("cluster: {pods: never, network: true}");
        let registry = Registry::start(&agent.project)?;
        let own = tempfile::tempdir().unwrap();
        for shared in ["programs", "archives"] {
            fs::create_dir_all(cache().join(shared)).unwrap();
            std::os::unix::fs::symlink(cache().join(shared), own.path().join(shared)).unwrap();
        }
        let digest = registry.push_image("library/base", "page");
        Some(Self { agent, server: Server::before(&registry), cache: own, digest, _registry: registry })
    }

    /// Builds from this image, as if for the first time.
    fn pull(&self, image: &str) -> Run {
        let project = &self.agent.project;
        let _ = fs::remove_dir_all(project.sandbox.cluster_dir("shop").join("builds"));
        project.write("web/Dockerfile", format!("FROM {image}\nCOPY Dockerfile /\n"));
        self.agent.configure("builds: {web: {image: web, context: web}}");
        let mut command = project.command(&["build"]);
        command.env("XIANYUN_CACHE", self.cache.path()).env("XIANYUN_REGISTRY_MIRROR", self.server.url());
        // What the mirror does not give is asked of Docker Hub, which must not be reached.
        command.env("HTTPS_PROXY", format!("http://127.0.0.1:{}", free_port())).env("NO_PROXY", "");
        Run::of(command.env("DOCKER_CONFIG", project.root().join("docker")))
    }

    /// The fault gives these words and leaves nothing bad in the cache, and the next pull works.
    fn recovers_from(&self, mood: Mood, words: &[&str]) {
        self.server.set(mood);
        assert_has(
            &self.pull("base:1").expect_code(1).stdout,
            &[&["web/Dockerfile:1", "library/base:1"], words].concat(),
        );
        let images = self.cache.path().join("images");
        assert_eq!(fs::read_dir(images.join("partial")).unwrap().count(), 0);
        for blob in fs::read_dir(images.join("blobs/sha256")).unwrap().map(Result::unwrap) {
            assert_eq!(
                crate::support::images::digest(&fs::read(blob.path()).unwrap())[7..],
                *blob.file_name().to_string_lossy()
            );
        }
        self.server.set(Mood::Serves);
        self.pull("base:1").ok();
    }
}

#[test]
fn a_cached_image_is_not_asked_for_again() {
    let Some(puller) = Puller::start() else { return };
    puller.pull("base:1").ok();
    let requests = puller.server.requests();
    puller.pull("docker.io/library/base:1").ok();
    puller.pull(&format!("base@{}", puller.digest)).ok();
    assert_eq!(puller.server.requests(), requests);
}

#[test]
fn a_missing_image_is_named() {
    let Some(puller) = Puller::start() else { return };
    assert_has(
        &puller.pull("base:2").expect_code(1).stdout,
        &["web/Dockerfile:1", "base:2", "404", "no such image"],
    );
}

#[test]
fn a_401_says_to_log_in_and_dockers_login_is_used() {
    let Some(puller) = Puller::start() else { return };
    puller.server.set(Mood::WantsLogin);
    assert_has(&puller.pull("base:1").expect_code(1).stdout, &["401", "docker login 127.0.0.1:"]);
    let logins = json!({"auths": {format!("127.0.0.1:{}", puller.server.port): {"auth": "bWU6c2VjcmV0"}}});
    write(&puller.agent.project.root().join("docker/config.json"), logins.to_string());
    puller.pull("base:1").ok();
}

#[test]
fn a_credential_helper_that_is_missing_is_named() {
    let Some(puller) = Puller::start() else { return };
    write(&puller.agent.project.root().join("docker/config.json"), r#"{"credsStore": "missing"}"#);
    puller.server.set(Mood::WantsLogin);
    assert_has(&puller.pull("base:1").expect_code(1).stdout, &["docker-credential-missing", "cannot be run"]);
    puller.server.set(Mood::WantsToken);
    puller.pull("base:1").ok();
}

#[test]
fn a_token_is_fetched_where_the_registry_asks_for_one() {
    let Some(puller) = Puller::start() else { return };
    puller.server.set(Mood::WantsToken);
    puller.pull("base:1").ok();
}

#[test]
fn one_429_is_waited_out() {
    let Some(puller) = Puller::start() else { return };
    puller.server.set(Mood::IsBusy);
    puller.pull("base:1").ok();
}

#[test]
fn a_lasting_429_says_what_to_do() {
    let Some(puller) = Puller::start() else { return };
    puller.recovers_from(Mood::Refuses("429 Too Many Requests"), &["429", "XIANYUN_REGISTRY_MIRROR"]);
}

#[test]
fn half_a_layer_is_not_kept() {
    let Some(puller) = Puller::start() else { return };
    puller.recovers_from(Mood::CutsOff, &["broke off the layer"]);
}

#[test]
fn a_layer_with_the_wrong_digest_is_not_kept() {
    let Some(puller) = Puller::start() else { return };
    puller.recovers_from(Mood::Garbles, &["has the digest", "not used"]);
}
