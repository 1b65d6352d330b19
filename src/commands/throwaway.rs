//! `verify --fresh` and `verify --from`: a deploy and a verdict on a cluster that is made for this one call.

use anyhow::{Context, Result, bail, ensure};
use xianyun_cli_def::reports::State;
use xianyun_cli_def::workloads::{VerifyArgs, VerifyReport};

use super::origin::Origin;
use super::{deploy, up};
use crate::cluster::{Cluster, network};
use crate::deploy::Environment;
use crate::deploy::hooks::{self, HookKey};
use crate::deploy::plan::Plan;
use crate::deploy::risks::{self, Danger, Risks};
use crate::deploy::safeguard::Safeguard;
use crate::project::{Mistake, Project, check_known};
use crate::session::{Impact, Session};
use crate::verdict::checks::Checks;

/// Those of the risks that reach beyond the cluster. What it holds is only a copy.
fn beyond_the_cluster(mut risks: Risks) -> Risks {
    risks.retain(|(danger, _)| !matches!(danger, Danger::DeletesData | Danger::ReplacesDefinition));
    risks
}

fn origin(own: &Cluster, args: &VerifyArgs) -> Result<Option<Origin>> {
    args.from.as_deref().map(|named| Origin::for_verify(own, named)).transpose()
}

/// Only a running cluster can tell what the files reach for, so the project's own stands in for the new one.
pub async fn review(session: &Session, project: &Project, args: &VerifyArgs) -> Result<(Impact, Risks)> {
    let own = Cluster::of(project)?;
    ensure!(own.capabilities()?.is_disposable, "the `external` driver cannot make a throwaway cluster");
    ensure!(
        !project.config.deployers.is_empty(),
        Mistake(format!("{} has no deployers; add one", project.file.display()))
    );
    for name in &args.checks {
        check_known("check", name, project.config.checks.keys())?;
    }
    origin(&own, args)?;
    let mut found = Risks::new();
    if own.recorded_state()? == State::Running {
        let env = Environment::on(session, project, own.clone()).await?;
        found.extend(Plan::survey(&env, &[], false).await?.standing_risks(&env).await?);
        found.extend(Checks::survey(&env, &args.checks).await?.risks);
    }
    let found = beyond_the_cluster(found);
    let impact = Impact::new(project).detail("Cluster", "a throwaway, deleted at the end of this call");
    Ok((risks::describe(hooks::describe(own.ask_for_network(impact), project), &found), found))
}

pub async fn command(session: &Session, project: &Project, args: &VerifyArgs) -> Result<VerifyReport> {
    let (impact, approved) = review(session, project, args).await?;
    let own = Cluster::of(project)?;
    let mut consequences = risks::consequences(&approved);
    consequences.extend(own.network_needs_consent().then_some(network::CONSEQUENCE));
    session.confirm(&consequences.join(" "), &impact, args.yes.yes || consequences.is_empty())?;
    own.allow_network()?;

    let project = project.for_one_call();
    let cluster = Cluster::of(&project)?;
    let _alive = cluster.keep_alive().await?;
    let result = async {
        hooks::run(session, &project, HookKey::PreUp).await?;
        let safeguard = Safeguard::new(session, &project, &cluster);
        up::start(session, &project, &cluster, || origin(&own, args), Some(&safeguard)).await?;
        hooks::run(session, &project, HookKey::PostUp).await?;
        judge(&Environment::on(session, &project, cluster.clone()).await?, args, &approved).await
    };
    let result = result.await;
    session.progress("deleting the throwaway cluster");
    let deleted = cluster.discard(session).await;
    let deleted = deleted.with_context(|| format!("the throwaway cluster {} is still there", cluster.name()));
    let mut report = result?;
    let data = args.from.as_ref().map_or("empty volumes".to_owned(), |from| format!("the checkpoint {from}"));
    report.notes.push(format!("this was judged on a throwaway cluster, starting from {data}"));
    session.report_despite(deleted, report)
}

async fn judge(env: &Environment, args: &VerifyArgs, approved: &Risks) -> Result<VerifyReport> {
    if let Some(failure) = hooks::run_for_deploy(env, HookKey::PreDeploy).await? {
        return Ok(VerifyReport { failures: vec![failure], ..VerifyReport::default() });
    }
    let mut plan = Plan::survey(env, &[], false).await?;
    let checks = Checks::survey(env, &args.checks).await?;
    plan.risks.extend(checks.risks.clone());
    let unseen = Risks::from_iter(beyond_the_cluster(plan.risks.clone()).difference(approved).cloned());
    if !unseen.is_empty() {
        let consequences = risks::consequences(&unseen).join(" ");
        if env.session.was_reviewed() {
            bail!(
                "{consequences} Nobody was asked, so nothing was deployed. Start the project's own cluster with `up` \
                 and call this again to ask, or have a person run it in a terminal"
            );
        }
        env.session.confirm(
            &consequences,
            &risks::describe(Impact::new(&env.project), &unseen),
            args.yes.yes,
        )?;
    }
    let deployed = deploy::deploy(env, &plan, args.timeout, true).await?;
    if !deployed.failures.is_empty() {
        return Ok(VerifyReport {
            failures: deployed.failures,
            notes: deployed.notes,
            ..VerifyReport::default()
        });
    }
    deploy::verify(env, &checks, &plan.risks, true, args.timeout).await
}
