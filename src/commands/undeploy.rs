//! `undeploy`.

use anyhow::Result;
use xianyun_cli_def::consequence;
use xianyun_cli_def::workloads::{UndeployArgs, UndeployReport};

use super::failures::with_findings;
use crate::deploy::Environment;
use crate::deploy::removal::Removal;
use crate::session::Impact;
use crate::session::output::Report;

pub async fn review(env: &Environment, args: &UndeployArgs) -> Result<Impact> {
    impact(env, args, &Removal::of(env, &args.deployers).await?)
}

fn impact(env: &Environment, args: &UndeployArgs, removal: &Removal) -> Result<Impact> {
    let impact = env.cluster.describe(Impact::new(&env.project))?;
    Ok(removal.describe(impact.detail("Deployers", args.deployers.join(", "))))
}

pub async fn command(env: &Environment, args: &UndeployArgs) -> Result<UndeployReport> {
    let asked = review(env, args).await?;
    env.session.confirm(consequence::UNDEPLOY, &asked, args.yes.yes)?;
    let operation = env.cluster.lock(&env.session, "undeploy").await?;
    let result = async {
        let removal = Removal::of(env, &args.deployers).await?;
        asked.ensure_same(&impact(env, args, &removal)?)?;
        removal.carry_out(env, &operation).await
    }
    .await;
    operation.finish(result)
}

impl Report for UndeployReport {
    fn render(&self) -> String {
        with_findings(format!("objects deleted: {}\n", self.deleted), &[], &self.notes)
    }
}
