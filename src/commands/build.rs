//! `build`.

use anyhow::{Result, ensure};
use xianyun_cli_def::workloads::{BuildArgs, BuildReport};

use super::failures::with_findings;
use crate::deploy::{Environment, hidden};
use crate::project::check_known;
use crate::session::output::{self, Report};

pub async fn command(env: &Environment, args: &BuildArgs) -> Result<BuildReport> {
    env.project.variables.check()?;
    let all = &env.project.config.builds;
    for name in &args.builds {
        check_known("build", name, all.keys())?;
    }
    ensure!(!all.is_empty(), "{} has no builds; add one", env.project.file.display());
    let names =
        all.keys().filter(|name| args.builds.is_empty() || args.builds.contains(name)).cloned().collect();

    let operation = env.cluster.lock(&env.session, "build").await?;
    // The cluster may have been destroyed while this waited for the lock.
    if let Err(error) = env.cluster.kubeconfig() {
        return operation.finish(Err(error));
    }
    let mut report = env.builds().build(&names).await;
    hidden::clear(&env.project, &mut report.failures);
    match report.failures.first() {
        Some(failure) => operation.fail(output::headline(failure)),
        None => operation.finish(Ok(()))?,
    }
    Ok(report)
}

impl Report for BuildReport {
    fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }

    fn render(&self) -> String {
        let rows = self
            .builds
            .iter()
            .map(|it| [it.name.clone(), output::word(&it.state), it.image.clone().unwrap_or_default()]);
        with_findings(output::table(rows), &self.failures, &[])
    }
}
