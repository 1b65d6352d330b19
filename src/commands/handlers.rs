//! The handlers that `xianyun-cli-def` asks for. Each opens what its command needs, and hands over.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap_complete::Shell;
use xianyun_cli_def::checkpoints::*;
use xianyun_cli_def::reports::*;
use xianyun_cli_def::workloads::*;
use xianyun_cli_def::{Commands, ConfigCommands, PassThrough, Variables, Yes};
use xianyun_mcp::Review;

use super::*;
use crate::cluster::Cluster;
use crate::deploy::Environment;
use crate::programs;
use crate::session::Session;

/// These enter their namespaces before any runtime starts, so `main` runs them itself.
const NEEDS_A_PROCESS: &str = "this needs a process of its own";

impl Commands for Session {
    async fn init(&self, name: Option<String>) -> Result<InitReport> {
        init::command(self, name).await
    }

    async fn review_up(&self, from: &Option<String>, _: &Yes) -> Result<Review> {
        Ok(up::review(self, &self.project()?, from.as_deref())?.into())
    }

    async fn up(&self, from: Option<String>, Yes { yes }: Yes) -> Result<UpReport> {
        up::command(self, from.as_deref(), yes, false).await
    }

    async fn status(&self) -> Result<StatusReport> {
        status::command(self).await
    }

    async fn review_down(&self, _: &Yes) -> Result<Review> {
        let project = self.project()?;
        Ok(down::review(&project, &Cluster::ignoring_conflicts(&project)?)?.into())
    }

    async fn down(&self, Yes { yes }: Yes) -> Result<StopReport> {
        down::command(self, yes).await
    }

    async fn review_destroy(&self, cluster: &Option<String>, _: &Yes) -> Result<Review> {
        Ok(destroy::review(self, &destroy::Target::find(self, cluster.as_deref())?).await?.0.into())
    }

    async fn destroy(&self, cluster: Option<String>, Yes { yes }: Yes) -> Result<StopReport> {
        destroy::command(self, cluster.as_deref(), yes).await
    }

    async fn clusters(&self) -> Result<ClustersReport> {
        clusters::command().await
    }

    async fn review_update_etc_hosts(&self, remove: &bool, _: &Yes) -> Result<Review> {
        Ok(update_etc_hosts::review(&self.project()?, *remove)?.into())
    }

    async fn update_etc_hosts(&self, remove: bool, Yes { yes }: Yes) -> Result<HostsReport> {
        update_etc_hosts::command(self, remove, yes)
    }

    async fn review_set_kube_context(&self, _: &Yes) -> Result<Review> {
        Ok(set_kube_context::review(&self.project()?)?.into())
    }

    async fn set_kube_context(&self, Yes { yes }: Yes) -> Result<ContextReport> {
        set_kube_context::command(self, yes)
    }

    async fn trust(
        &self,
        unattended_deploys: bool,
        hooks: bool,
        revoke: bool,
        Yes { yes }: Yes,
    ) -> Result<()> {
        if revoke {
            trust::revoke(self)
        } else if hooks {
            trust::hooks(self, yes)
        } else {
            trust::command(self, unattended_deploys, yes)
        }
    }

    async fn kubectl(&self, rest: PassThrough) -> Result<()> {
        pass_through::exec(self, programs::KUBECTL.name, rest).await
    }

    async fn k9s(&self, rest: PassThrough) -> Result<()> {
        pass_through::exec(self, programs::K9S.name, rest).await
    }

    async fn stern(&self, rest: PassThrough) -> Result<()> {
        pass_through::exec(self, programs::STERN.name, rest).await
    }

    async fn tool(&self, program: String, rest: PassThrough) -> Result<()> {
        pass_through::exec(self, &program, rest).await
    }

    async fn doctor(&self) -> Result<DoctorReport> {
        doctor::command(self).await
    }

    async fn version(&self) -> Result<VersionReport> {
        Ok(version::command())
    }

    async fn completions(&self, shell: Shell) -> Result<()> {
        completions::command(self, shell)
    }

    async fn cluster_supervisor(
        &self,
        _: PathBuf,
        _: bool,
        _: bool,
        _: bool,
        _: Option<String>,
        _: bool,
    ) -> Result<()> {
        bail!(NEEDS_A_PROCESS)
    }

    async fn cluster_watcher(&self, name: String) -> Result<()> {
        crate::cluster::watcher::watch(self, &name).await
    }

    async fn layer_unpacker(&self, _dir: PathBuf, _to: PathBuf) -> Result<()> {
        bail!(NEEDS_A_PROCESS)
    }

    async fn checkpoint_worker(&self, _dir: PathBuf) -> Result<()> {
        bail!(NEEDS_A_PROCESS)
    }

    async fn image_builder(&self, _job: PathBuf) -> Result<()> {
        bail!(NEEDS_A_PROCESS)
    }

    async fn image_mirror(&self, dir: PathBuf) -> Result<()> {
        crate::images::mirror::serve(&dir).await
    }
}

impl WorkloadCommands for Session {
    async fn review_deploy(&self, args: &DeployArgs) -> Result<Review> {
        worktrees::ensure_meant(self).await?;
        Ok(deploy::review(&Environment::open(self).await?, args).await?.into())
    }

    async fn deploy(&self, args: DeployArgs) -> Result<DeployReport> {
        let work = async {
            if args.up {
                up::command(&self.quiet(), None, args.yes.yes, true).await?;
            }
            let env = Environment::open(self).await?;
            let (source, report) = worktrees::with_source(&env.project, deploy::command(&env, &args)).await?;
            Ok(DeployReport { source: Some(source), ..report })
        };
        ci::judged(self, args.junit.as_deref(), work).await
    }

    async fn review_verify(&self, args: &VerifyArgs) -> Result<Review> {
        worktrees::ensure_meant(self).await?;
        Ok(verify::review(self, &self.project()?, args).await?.into())
    }

    async fn verify(&self, args: VerifyArgs) -> Result<VerifyReport> {
        let work = async {
            let project = self.project()?;
            let (source, report) =
                worktrees::with_source(&project, verify::command(self, &project, &args)).await?;
            Ok(VerifyReport { source: Some(source), ..report })
        };
        ci::judged(self, args.junit.as_deref(), work).await
    }

    async fn build(&self, args: BuildArgs) -> Result<BuildReport> {
        build::command(&Environment::open(self).await?, &args).await
    }

    async fn diff(&self, args: DiffArgs) -> Result<DiffReport> {
        let env = Environment::open(self).await?;
        let (source, report) = worktrees::with_source(&env.project, diff::command(&env, &args)).await?;
        Ok(DiffReport { source: Some(source), ..report })
    }

    async fn get(&self, args: GetArgs) -> Result<GetReport> {
        get::command(&Environment::open(self).await?, &args).await
    }

    async fn events(&self, args: EventsArgs) -> Result<EventsReport> {
        events::command(&Environment::open(self).await?, &args).await
    }

    async fn graph(&self, args: GraphArgs) -> Result<GraphReport> {
        graph::command(&Environment::open(self).await?, &args).await
    }

    async fn logs(&self, args: LogsArgs) -> Result<LogsReport> {
        logs::command(&Environment::open(self).await?, &args).await
    }

    async fn review_request(&self, args: &RequestArgs) -> Result<Review> {
        Ok(request::review(&Environment::open(self).await?, args).await?.into())
    }

    async fn request(&self, args: RequestArgs) -> Result<RequestReport> {
        request::command(&Environment::open(self).await?, &args).await
    }

    async fn review_restart(&self, args: &RestartArgs) -> Result<Review> {
        Ok(restart::review(&Environment::open(self).await?, args).await?.into())
    }

    async fn restart(&self, args: RestartArgs) -> Result<RestartReport> {
        restart::command(&Environment::open(self).await?, &args).await
    }

    async fn review_undeploy(&self, args: &UndeployArgs) -> Result<Review> {
        Ok(undeploy::review(&Environment::open(self).await?, args).await?.into())
    }

    async fn undeploy(&self, args: UndeployArgs) -> Result<UndeployReport> {
        undeploy::command(&Environment::open(self).await?, &args).await
    }

    async fn review_update(&self) -> Result<Review> {
        Ok(update::review(&self.project()?).into())
    }

    async fn update(&self) -> Result<UpdateReport> {
        update::command(self).await
    }

    async fn run(&self, args: RunArgs) -> Result<()> {
        run::command(self, &args).await
    }

    async fn edit_mode_process_supervisor(&self, args: SupervisorArgs) -> Result<()> {
        run::supervise(&args).await
    }
}

impl CheckpointCommands for Session {
    async fn save(&self, name: String) -> Result<Checkpoint> {
        checkpoint::save(self, name).await
    }

    async fn list(&self) -> Result<CheckpointList> {
        checkpoint::list(self)
    }

    async fn review_restore(&self, args: &RestoreArgs) -> Result<Review> {
        Ok(checkpoint::Target::find(self, &args.checkpoint)?.impact_of_restore()?.into())
    }

    async fn restore(&self, args: RestoreArgs) -> Result<RestoreReport> {
        checkpoint::restore(self, &args).await
    }

    async fn review_delete(&self, wanted: &String, _: &Yes) -> Result<Review> {
        Ok(checkpoint::Target::find(self, wanted)?.impact()?.into())
    }

    async fn delete(&self, wanted: String, Yes { yes }: Yes) -> Result<DeleteReport> {
        checkpoint::delete(self, &wanted, yes).await
    }
}

impl ConfigCommands for Session {
    async fn validate(&self, _: Variables) -> Result<ValidateReport> {
        config::validate(self)
    }

    async fn schema(&self) -> Result<()> {
        config::schema(self)
    }
}
