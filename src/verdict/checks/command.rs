//! `run` checks: a Job for one command, like a workload or from an image.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xianyun_cli_def::config::RunCheck;
use xianyun_cli_def::workloads::Failure;

use super::copies::{Copied, Copies};
use super::job::{self, Kind};
use super::like::{self, replace_in};
use super::suite::junit;
use super::values::Values;
use crate::deploy::source;
use crate::deploy::{Environment, images};
use crate::images::build::{self, Origins};
use crate::k8s::json::{self, Fields};
use crate::k8s::location::{Location, Written};
use crate::k8s::manifest::{self, Dialect};
use crate::k8s::object::{Id, Object};
use crate::k8s::pod::NEVER_READY;
use crate::project::namespace_or_default;
use crate::sys::files;

/// For `files`, where the image's own working directory is not known.
const WORKDIR: &str = "/work";

pub struct Command {
    /// The ConfigMaps of its files, and then the Job.
    pub objects: Vec<Object>,
    /// Of all that they are made from besides xianyun.yaml. A chart can render differently each time.
    pub digest: String,
    pub copied: Copied,
    pub workdir: Option<PathBuf>,
    pub junit: Option<String>,
    /// Those of the workload that it is like.
    resources: Value,
}

impl Command {
    pub async fn read(env: &Environment, name: &str, run: &RunCheck) -> Result<Self> {
        let (project, check) = (&env.project, &env.project.config.checks[name]);
        let values = Values::new(&project.variables, false);
        let text = |text: &String| values.text(text).map_err(anyhow::Error::msg);
        let (mut template, namespace, made_from) = match (&run.like, &run.image) {
            (Some(like), _) => {
                let (workload, digest) = like::find(env, like, check.namespace.as_deref()).await?;
                (like::template(&workload)?, workload.id.namespace, digest)
            }
            (None, image) => {
                let image = text(image.as_ref().context("it has neither `like` nor `image`")?)?;
                let template = json!({"spec": {"containers": [{"name": "run", "image": image}]}});
                (template, namespace_or_default(&check.namespace).to_owned(), String::new())
            }
        };
        let container = &mut template["spec"]["containers"][0];
        // They are sized for the server.
        let resources = container.as_object_mut().and_then(|it| it.remove("resources")).unwrap_or_default();

        let mut words = run.command.iter().map(text).collect::<Result<Vec<_>>>()?;
        words.splice(0..0, run.junit.iter().flat_map(|file| junit::wrapper(file)));
        if !words.is_empty() {
            container["command"] = words.iter().map(|word| literal(word)).collect();
        }
        for (variable, value) in &run.env {
            replace_in(
                &mut container["env"],
                "name",
                json!({"name": variable, "value": literal(&text(value)?)}),
            );
        }

        let image = container["image"].text().to_owned();
        let workdir = run.workdir.as_deref().or(container["workingDir"].as_str()).map(PathBuf::from);
        let workdir = match workdir {
            None if !run.files.is_empty() => Some(built_workdir(env, &image)?),
            given => given,
        };
        let mut copies = Copies::default();
        if let Some(workdir) = &workdir {
            container["workingDir"] = json!(workdir);
            let building = project.with_former_builds();
            let context =
                build::build_of(&building, &image).map(|build| &*building.config.builds[build].context);
            copies = Copies::read(
                &project.of_checks(),
                name,
                &run.files,
                workdir,
                context.unwrap_or(Path::new("")),
            )?;
        }
        let Copies { config_maps, volume, mounts, copied } = copies;
        let digest = files::digest([made_from, json!([volume, mounts]).to_string()]);
        mounts.into_iter().for_each(|mount| replace_in(&mut container["volumeMounts"], "mountPath", mount));
        let spec = &mut template["spec"];
        volume.into_iter().for_each(|volume| replace_in(&mut spec["volumes"], "name", volume));
        spec["restartPolicy"] = "Never".into();
        spec["terminationGracePeriodSeconds"] = 1.into();
        spec["readinessGates"] = json!([{"conditionType": NEVER_READY}]);

        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": format!("check-{name}")},
            "spec": {"backoffLimit": 0, "template": template},
        });
        let place = Arc::new(Place(source::setting(project, &["checks", name, "run"]).location()));
        let mut objects = Vec::new();
        for body in config_maps.iter().chain([&job]) {
            let (text, trace) = (json::to_yaml(body), |_: &Id| place.clone() as Arc<dyn Written>);
            objects.extend(manifest::parse_rendered(
                text.as_bytes(),
                &place.0.file,
                Dialect::Kubectl,
                &project.budget,
                &trace,
            )?);
        }
        objects.iter_mut().for_each(|object| object.set_namespace(&namespace));
        Ok(Self { objects, digest, copied, workdir, junit: run.junit.clone(), resources })
    }

    pub async fn run(&self, env: &Environment, name: &str, timeout: Duration) -> Result<Vec<Failure>> {
        let mut objects = self.objects.clone();
        let job = objects.last_mut().context("it has no Job")?;
        like::fit_in(env, job, &self.resources).await?;
        job::run(env, name, &objects, Kind::Run(self), timeout).await
    }
}

/// Every field of the check's objects is written at the check.
#[derive(Debug)]
struct Place(Location);

impl Written for Place {
    fn locate(&self, _: &Value, _: &[String], _: Option<u32>) -> Option<Location> {
        Some(self.0.clone())
    }
}

/// Kubernetes would fill in `$(NAME)`, and take `$$` for `$`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn built_workdir(env: &Environment, image: &str) -> Result<PathBuf> {
    let project =
        images::for_checks(env, |project| build::build_of(project, image).into_iter().cloned().collect())?;
    let built = Origins::of(&project, image).and_then(|origins| origins.workdir());
    Ok(built.unwrap_or_else(|| WORKDIR.into()))
}
