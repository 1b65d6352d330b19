//! `build`.

use anyhow::{Result, ensure};
use xianyun_cli_def::workloads::{BuildArgs, BuildReport};

use super::failures::with_findings;
use crate::deploy::Target;
use crate::project::check_known;
use crate::session::output::{self, Report};

pub async fn command(target: &Target, args: &BuildArgs) -> Result<u8> {
    let all = &target.project.config.builds;
    for name in &args.builds {
        check_known("build", name, all.keys())?;
    }
    ensure!(!all.is_empty(), "{} has no builds; add one", target.project.file.display());
    let names =
        all.keys().filter(|name| args.builds.is_empty() || args.builds.contains(name)).cloned().collect();

    let operation = target.cluster.lock(&target.session, "build").await?;
    // The cluster may have been destroyed while this waited for the lock.
    if let Err(error) = target.cluster.kubeconfig() {
        return operation.finish(Err(error));
    }
    let report = target.builds().build(&names).await;
    match report.failures.first() {
        Some(failure) => operation.fail(output::headline(failure)),
        None => operation.finish(Ok(()))?,
    }
    target.session.report(&report)?;
    Ok(u8::from(!report.failures.is_empty()))
}

impl Report for BuildReport {
    fn render(&self) -> String {
        let rows = self
            .builds
            .iter()
            .map(|it| [it.name.clone(), output::word(&it.state), it.image.clone().unwrap_or_default()]);
        with_findings(output::table(rows), &self.failures, &[])
    }
}
