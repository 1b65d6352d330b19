//! `helm_test` checks. xianyun runs the chart's test hooks itself, so that what runs is what was
//! reviewed, and a test that fails is explained like any other pod.

use anyhow::{Result, ensure};

use crate::deploy::source::Lookups;
use crate::deploy::{DeployerSnapshot, Environment};
use crate::k8s::json::{self, Fields};
use crate::k8s::location::Placed;
use crate::k8s::object::Object;

/// The deployer's files, as the commit of the checks has them if they are not today's.
pub async fn chart(env: &Environment, name: &str) -> Result<DeployerSnapshot> {
    let project = &env.project;
    let is_chart = project.config.deployers.get(name).is_some_and(|it| it.helm.is_some());
    ensure!(is_chart, "it runs the tests of the chart of {name}, and no such deployer is left");
    let today = DeployerSnapshot::load(project, name).await;
    if project.checks_from.is_none() {
        return Ok(today);
    }
    let earlier = project.with_chart_of_checks(name, &Vec::from_iter(today.sources()?.files.keys()))?;
    Ok(DeployerSnapshot::load(&earlier, name).await)
}

/// The test hooks, in the order in which they run.
pub async fn read(env: &Environment, deployer: &DeployerSnapshot) -> Result<Vec<Object>> {
    let mut hooks = match deployer.render(env, Lookups::Live).await {
        Ok(objects) => objects,
        Err(error) => {
            // A template's error can quote what `lookup` has found.
            let placed = Placed::new(&error, || None);
            let words = deployer.redactor(env, &[]).await?.text(&placed.words);
            return Err(Placed { words, ..placed }.into());
        }
    };
    hooks.retain(|object| {
        let mut events = object.body.annotation("helm.sh/hook").split(',');
        events.any(|event| matches!(&*event.trim().to_lowercase(), "test" | "test-success"))
    });
    ensure!(
        hooks.iter().any(|hook| hook.id.runs_once()),
        "the chart of {} has no pod or Job with the annotation `helm.sh/hook: test`",
        deployer.name
    );
    for hook in hooks.iter_mut().filter(|hook| hook.id.kind == "Job") {
        ensure!(hook.body["spec"]["suspend"] != true, "{}: a suspended Job checks nothing", hook.origin);
        // A Job that deleted itself would take its verdict along.
        json::remove(&mut hook.body, "/spec", |key| key == "ttlSecondsAfterFinished");
    }
    hooks.sort_by_cached_key(|hook| {
        let weight: i64 = hook.body.annotation("helm.sh/hook-weight").parse().unwrap_or(0);
        (weight, hook.id.runs_once(), hook.id.name.clone())
    });
    Ok(hooks)
}
