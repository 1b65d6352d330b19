//! Job checks, and the running of a check's objects.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use xianyun_cli_def::config::Source;
use xianyun_cli_def::workloads::{Failure, Reason};

use super::command::Command;
use super::suite::Suite;
use crate::deploy::ledger::{CHECK_PREFIX, Entry};
use crate::deploy::ownership::MANAGER;
use crate::deploy::source::{self, Sources};
use crate::deploy::{DELETION_TIMEOUT, Environment, apply, images, leftovers, namespaces, stamps};
use crate::k8s::json::{self, Fields};
use crate::k8s::object::Object;
use crate::k8s::redact::Redactor;

pub async fn read(env: &Environment, file: &Path, namespace: &str) -> Result<Vec<Object>> {
    let sources = Sources::read(&env.project.of_checks(), Source::Manifests(&[file.to_owned()]))?;
    let mut objects = source::place(env, source::manifests(&sources)?, namespace).await?;
    ensure!(
        objects.len() == 1 && objects[0].id.group_kind() == ("batch", "Job"),
        "{} must hold one Job and nothing else",
        file.display()
    );
    let job = &mut objects[0].body;
    ensure!(job["spec"]["suspend"] != true, "{}: a suspended Job checks nothing", file.display());
    // By default Kubernetes tries seven times, over minutes.
    if job["spec"]["backoffLimit"].is_null() {
        json::set(job, &["spec", "backoffLimit"], 0);
    }
    Ok(objects)
}

/// Which kind of check some objects are made for.
#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Job,
    Run(&'a Command),
    /// Of this deployer's chart.
    HelmTest(&'a str),
}

/// Makes the objects afresh and in order, and waits for each Job or pod to succeed. A Job stays until
/// the next run, so that its log can be read, and after a failure all else does too. Only what this
/// check or its chart made is replaced.
pub async fn run(
    env: &Environment,
    name: &str,
    objects: &[Object],
    kind: Kind<'_>,
    timeout: Duration,
) -> Result<Vec<Failure>> {
    let mut objects = objects.to_vec();
    let failures = images::prepare_check(env, &mut objects).await?;
    if !failures.is_empty() {
        return Ok(failures);
    }
    let api = &env.api;
    let entry_name = format!("{CHECK_PREFIX}{name}");
    let maker = stamps::maker(&env.project, &entry_name);
    let (deployer, command) = match kind {
        Kind::Job => (None, None),
        Kind::Run(command) => (None, Some(command)),
        Kind::HelmTest(deployer) => (Some(stamps::maker(&env.project, deployer)), None),
    };
    let ids = Vec::from_iter(objects.iter().map(|object| object.id.clone()));
    let mut entry = Entry::load(&env.cluster, &entry_name)?.unwrap_or_default();
    leftovers::clear_check(env, &entry_name, &mut entry, &ids).await?;
    entry.replace(ids, Vec::new());
    entry.store(&env.cluster, &entry_name)?;

    let mut to_delete = Vec::new();
    for object in &objects {
        let id = &object.id;
        let failure = |reason, message: String| {
            Ok(vec![Failure { object: Some(id.to_string()), ..Failure::new(name, reason, message) }])
        };
        if let Some(live) = api.get(id).await? {
            let made_by = live.annotation(stamps::MADE_BY);
            // As after a check was renamed.
            let is_left_over = made_by.starts_with(&stamps::maker(&env.project, CHECK_PREFIX))
                && id.kind == "Job"
                && live["status"]["active"].is_null()
                && !live["status"]["conditions"].list().is_empty();
            if made_by != maker && Some(made_by) != deployer.as_deref() && !is_left_over {
                let message = format!("it exists, and is not this check's; rename the {}", id.kind);
                return failure(Reason::InvalidManifest, message);
            } else if id.runs_once() {
                api.delete_and_wait(id, live.uid(), DELETION_TIMEOUT).await?;
            } else if made_by != maker {
                // It is a hook of the install too, which has made it.
                continue;
            }
        }
        let mut object = object.clone();
        object.annotate(stamps::MADE_BY, &maker);
        if !id.namespace.is_empty() {
            namespaces::ensure(api, &id.namespace).await?;
        }
        let began = Timestamp::now();
        let uid = match api.apply(&object.body, MANAGER, false).await {
            Ok(made) => made.uid().to_owned(),
            Err(error) => {
                let redactor = Redactor::for_namespaces(api, [id.namespace.clone()].into()).await?;
                let message = redactor.clipped(&format!("{}: {error:#}", object.origin), 1000);
                let failure = Failure::new(name, apply::reason_for(&error), message);
                return Ok(vec![crate::deploy::rejection::placed(&object, &error).mark(failure)]);
            }
        };
        if id.runs_once() {
            let failures =
                Suite { env, name, object: &object, uid: &uid, command, began }.judge(timeout).await?;
            if !failures.is_empty() {
                return Ok(failures);
            }
        }
        if !id.holds_data() && (deployer.is_some() || !id.runs_once()) {
            to_delete.push((id, uid));
        }
    }
    for (id, uid) in to_delete {
        api.delete(id, &uid).await?;
    }
    Ok(Vec::new())
}
