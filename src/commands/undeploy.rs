//! `undeploy`.

use anyhow::Result;
use xianyun_cli_def::consequence;
use xianyun_cli_def::workloads::{UndeployArgs, UndeployReport};

use super::failures::{checkpoint, with_findings};
use crate::deploy::Environment;
use crate::deploy::removal::Removal;
use crate::session::Impact;
use crate::session::output::Report;

pub async fn review(env: &Environment, args: &UndeployArgs) -> Result<Impact> {
    impact(env, args, &Removal::of(env, &args.deployers).await?)
}

fn impact(env: &Environment, args: &UndeployArgs, removal: &Removal) -> Result<Impact> {
    let impact = env.cluster.describe(Impact::new(&env.project))?;
    Ok(env.safeguard.ask_if_unsaved(removal.describe(impact.detail("Deployers", args.deployers.join(", ")))))
}

pub async fn command(env: &Environment, args: &UndeployArgs) -> Result<UndeployReport> {
    let asked = review(env, args).await?;
    env.safeguard.confirm(vec![consequence::UNDEPLOY], &asked, args.yes.yes)?;
    let operation = env.cluster.lock(&env.session, "undeploy").await?;
    let result = async {
        let removal = Removal::of(env, &args.deployers).await?;
        asked.ensure_same(&impact(env, args, &removal)?)?;
        env.safeguard.save("undeploy").await?;
        Ok(UndeployReport { checkpoint: env.safeguard.id(), ..removal.carry_out(env, &operation).await? })
    }
    .await;
    operation.finish(result)
}

impl Report for UndeployReport {
    fn render(&self) -> String {
        with_findings(
            format!("{}objects deleted: {}\n", checkpoint(&self.checkpoint), self.deleted),
            &[],
            &self.notes,
        )
    }
}
