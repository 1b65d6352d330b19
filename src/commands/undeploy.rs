//! `undeploy`.

use anyhow::Result;
use xianyun_cli_def::consequence;
use xianyun_cli_def::workloads::{UndeployArgs, UndeployReport};

use super::failures::with_findings;
use crate::deploy::Target;
use crate::deploy::removal::Removal;
use crate::session::Impact;
use crate::session::output::Report;

pub async fn review(target: &Target, args: &UndeployArgs) -> Result<Impact> {
    impact(target, args, &Removal::of(target, &args.deployers).await?)
}

fn impact(target: &Target, args: &UndeployArgs, removal: &Removal) -> Result<Impact> {
    let impact = target.cluster.describe(Impact::new(&target.project))?;
    Ok(removal.describe(impact.detail("Deployers", args.deployers.join(", "))))
}

pub async fn command(target: &Target, args: &UndeployArgs) -> Result<u8> {
    let asked = review(target, args).await?;
    target.session.confirm(consequence::UNDEPLOY, &asked, args.yes.yes)?;
    let operation = target.cluster.lock(&target.session, "undeploy").await?;
    let result = async {
        let removal = Removal::of(target, &args.deployers).await?;
        asked.ensure_same(&impact(target, args, &removal)?)?;
        removal.carry_out(target, &operation).await
    }
    .await;
    target.session.report(&operation.finish(result)?)?;
    Ok(0)
}

impl Report for UndeployReport {
    fn render(&self) -> String {
        with_findings(format!("objects deleted: {}\n", self.deleted), &[], &self.notes)
    }
}
