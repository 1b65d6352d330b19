//! The `checks` section.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::or_empty;
use super::names::{check_label, check_name, check_path, require};
use super::requests::{check_http, check_step};
use super::validate::Violations;
use super::{Config, HttpCheck, Step, Timeout};

const MAX_STEPS: usize = 100;

/// Something to verify: exactly one of `http`, `steps`, `run`, `job` and `helm_test`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// A request to a Service, or through the ingress.
    pub http: Option<HttpCheck>,
    /// Requests that are sent in order, and share cookies and captured values.
    #[serde(default, deserialize_with = "or_empty")]
    pub steps: Vec<Step>,
    /// A command, such as the project's test suite, that must succeed in a pod of its own.
    pub run: Option<RunCheck>,
    /// A manifest of a Job that must succeed.
    pub job: Option<PathBuf>,
    /// A helm deployer whose chart's test hooks must succeed.
    pub helm_test: Option<String>,
    /// Checks that must pass first. If one does not, this one is skipped.
    #[serde(default, deserialize_with = "or_empty")]
    pub needs: Vec<String>,
    /// The namespace of the Service or Job. The default is `default`.
    pub namespace: Option<String>,
    /// How long it, or each of its steps, may take to pass, such as `30s`.
    pub timeout: Option<Timeout>,
}

/// What a check does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckKind<'a> {
    /// Sends a request.
    Http(&'a HttpCheck),
    /// Sends requests in order.
    Steps(&'a [Step]),
    /// Runs a command in a pod.
    Run(&'a RunCheck),
    /// Runs the Job in this file.
    Job(&'a Path),
    /// Runs the test hooks of this deployer.
    HelmTest(&'a str),
}

impl Check {
    /// Its one kind. `None` only for a check that [`Config::parse`] refuses.
    pub fn kind(&self) -> Option<CheckKind<'_>> {
        let kinds = [
            self.http.as_ref().map(CheckKind::Http),
            (!self.steps.is_empty()).then_some(CheckKind::Steps(&self.steps)),
            self.run.as_ref().map(CheckKind::Run),
            self.job.as_deref().map(CheckKind::Job),
            self.helm_test.as_deref().map(CheckKind::HelmTest),
        ];
        let mut given = kinds.into_iter().flatten();
        given.next().filter(|_| given.next().is_none())
    }

    /// The requests that it sends, in order.
    pub fn requests(&self) -> impl Iterator<Item = &HttpCheck> {
        self.http.iter().chain(self.steps.iter().map(|step| &step.http))
    }

    /// The files and folders of the project that it is made from.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.job.iter().chain(self.run.iter().flat_map(|run| &run.files))
    }
}

/// A command in a pod of its own, which has exactly one of `like` and `image`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCheck {
    /// A workload, such as `Deployment/api`, whose image, variables, mounts and labels the pod gets.
    pub like: Option<String>,
    /// The pod's image.
    pub image: Option<String>,
    /// The program and its arguments. With `image`, the default is the image's own.
    #[serde(default, deserialize_with = "or_empty")]
    pub command: Vec<String>,
    /// Further environment variables.
    #[serde(default, deserialize_with = "or_empty")]
    pub env: BTreeMap<String, String>,
    /// Files and folders of the project to put in the working directory.
    #[serde(default, deserialize_with = "or_empty")]
    pub files: Vec<PathBuf>,
    /// The working directory. With `files` and an image that the project does not build, the default is `/work`.
    pub workdir: Option<String>,
    /// The file in the pod to which the command writes JUnit XML.
    pub junit: Option<String>,
}

pub(super) fn check_check(violations: &mut Violations, name: &str, check: &Check, config: &Config) {
    let at = |key| ["checks", name, key];
    violations.check(&["checks", name], check_name(name));
    match check.kind() {
        Some(CheckKind::Http(http)) => check_http(violations, &at("http"), http, config),
        Some(CheckKind::Steps(steps)) => {
            let fault = || format!("a check may have at most {MAX_STEPS} steps");
            violations.check(&at("steps"), require(steps.len() <= MAX_STEPS, fault));
            for (index, step) in steps.iter().enumerate() {
                check_step(violations, &["checks", name, "steps", &index.to_string()], step, config);
            }
        }
        Some(CheckKind::Run(run)) => check_run(violations, name, run),
        Some(CheckKind::Job(file)) => violations.check(&at("job"), check_path(file)),
        Some(CheckKind::HelmTest(deployer)) => {
            let is_chart = config.deployers.get(deployer).is_some_and(|deployer| deployer.helm.is_some());
            let fault = || format!("there is no helm deployer {deployer:?}");
            violations.check(&at("helm_test"), require(is_chart, fault));
        }
        None => {
            let message = "a check needs exactly one of `http`, `steps`, `run`, `job` and `helm_test`";
            violations.require(&["checks", name], false, message);
        }
    }
    violations.check_each(&at("needs"), &check.needs, |need| {
        require(config.checks.contains_key(need), || format!("there is no check {need:?}"))
    });
    if let Some(namespace) = &check.namespace {
        violations.check(&at("namespace"), check_label(namespace));
    }
}

fn check_run(violations: &mut Violations, name: &str, run: &RunCheck) {
    let at = |key| ["checks", name, "run", key];
    let (whole, is_text) =
        (["checks", name, "run"], |text: &String| !text.is_empty() && !text.contains('\0'));
    violations.require(
        &whole,
        run.like.is_some() != run.image.is_some(),
        "give exactly one of `like` and `image`",
    );
    if let Some(workload) = &run.like {
        let parts = Vec::from_iter(workload.split('/'));
        let fault = || format!("{workload:?} names no workload; write it like Deployment/api");
        violations.check(&at("like"), require(parts.len() == 2 && !parts.contains(&""), fault));
    }
    violations.require(&at("image"), run.image.iter().all(is_text), "this is not an image's name");
    let may_be_left_out = run.like.is_none() && run.junit.is_none();
    let message = "give the `command`: the program and its arguments, like [npm, test]";
    violations.require(&at("command"), run.command.first().map_or(may_be_left_out, is_text), message);
    for (variable, value) in &run.env {
        let is_valid = is_text(variable) && !variable.contains('=') && !value.contains('\0');
        let message = "this is not an environment variable's name and value";
        violations.require(&["checks", name, "run", "env", variable], is_valid, message);
    }
    violations.check_each(&at("files"), &run.files, |path| check_path(path));
    let is_absolute = run.workdir.iter().all(|folder| folder.starts_with('/'));
    violations.require(&at("workdir"), is_absolute, "write it from the root, like /app");
    violations.require(&at("junit"), run.junit.iter().all(is_text), "this is not a file's name");
}
