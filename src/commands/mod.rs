//! One file for each command, with its review, its run and its table, and the way to them.

mod build;
mod completions;
mod config;
mod deploy;
mod destroy;
mod diff;
mod doctor;
mod down;
mod events;
mod failures;
mod get;
mod init;
mod logs;
pub mod pass_through;
mod request;
mod restart;
mod run;
mod scope;
pub mod server;
mod set_kube_context;
mod status;
mod trust;
mod undeploy;
mod up;
mod update;
mod update_etc_hosts;
mod verify;
mod version;

use anyhow::{Result, bail};
use xianyun_cli_def::workloads::WorkloadCommand as Workload;
use xianyun_cli_def::{Command, ConfigCommand};

use crate::cluster::Cluster;
use crate::deploy::Environment;
use crate::programs;
use crate::session::{Impact, Session};
use crate::sys::spawn;

/// Runs a command, and gives its exit code.
pub async fn run(session: &Session, command: Command) -> Result<u8> {
    spawn::tie_children();
    let env = || Environment::open(session);
    match command {
        Command::Init { name } => init::command(session, name).await?,
        Command::Up(flag) => up::command(session, flag.yes).await?,
        Command::Status => status::command(session).await?,
        Command::Workload(Workload::Build(args)) => return build::command(&env().await?, &args).await,
        Command::Workload(Workload::Deploy(args)) => return deploy::command(&env().await?, &args).await,
        Command::Workload(Workload::Verify(args)) => return verify::command(&env().await?, &args).await,
        Command::Workload(Workload::Diff(args)) => return diff::command(&env().await?, &args).await,
        Command::Workload(Workload::Get(args)) => return get::command(&env().await?, &args).await,
        Command::Workload(Workload::Events(args)) => return events::command(&env().await?, &args).await,
        Command::Workload(Workload::Logs(args)) => return logs::command(&env().await?, &args).await,
        Command::Workload(Workload::Request(args)) => return request::command(&env().await?, &args).await,
        Command::Workload(Workload::Restart(args)) => return restart::command(&env().await?, &args).await,
        Command::Workload(Workload::Undeploy(args)) => {
            return undeploy::command(&env().await?, &args).await;
        }
        Command::Workload(Workload::Update) => return update::command(session).await,
        Command::Workload(Workload::Run(args)) => return run::command(session, &args).await,
        Command::Workload(Workload::EditModeProcessSupervisor(args)) => return run::supervise(&args).await,
        Command::Down(flag) => down::command(session, flag.yes).await?,
        Command::Destroy(flag) => destroy::command(session, flag.yes).await?,
        Command::UpdateEtcHosts { remove, yes } => update_etc_hosts::command(session, remove, yes.yes)?,
        Command::SetKubeContext(flag) => set_kube_context::command(session, flag.yes)?,
        Command::Trust { revoke: true, .. } => trust::revoke(session)?,
        Command::Trust { hooks: true, yes, .. } => trust::hooks(session, yes.yes)?,
        Command::Trust { unattended_deploys, yes, .. } => {
            trust::command(session, unattended_deploys, yes.yes)?
        }
        Command::Kubectl(rest) => pass_through::exec(session, programs::KUBECTL.name, rest).await?,
        Command::K9s(rest) => pass_through::exec(session, programs::K9S.name, rest).await?,
        Command::Stern(rest) => pass_through::exec(session, programs::STERN.name, rest).await?,
        Command::Tool { program, rest } => pass_through::exec(session, &program, rest).await?,
        Command::Config(ConfigCommand::Validate) => config::validate(session)?,
        Command::Config(ConfigCommand::Schema) => config::schema(session)?,
        Command::Doctor => return doctor::command(session).await,
        Command::Version => version::command(session)?,
        Command::Completions { shell } => completions::command(session, shell)?,
        Command::ImageMirror { dir } => crate::images::mirror::serve(&dir).await?,
        Command::ClusterSupervisor { .. } | Command::ImageBuilder { .. } => {
            bail!("this needs a process of its own")
        }
    }
    Ok(0)
}

/// What a command marked `review` would touch. The command works the same out again when it runs.
pub async fn review(session: &Session, command: &Command) -> Result<Impact> {
    let project = session.project()?;
    let env = || Environment::of(session, &project);
    match command {
        Command::Up(_) => up::review(&project),
        Command::Workload(Workload::Deploy(args)) => deploy::review(&env().await?, args).await,
        Command::Workload(Workload::Verify(args)) => verify::review(&env().await?, args).await,
        Command::Workload(Workload::Request(args)) => request::review(&env().await?, args).await,
        Command::Workload(Workload::Restart(args)) => restart::review(&env().await?, args).await,
        Command::Workload(Workload::Undeploy(args)) => undeploy::review(&env().await?, args).await,
        Command::Workload(Workload::Update) => Ok(update::review(&project)),
        Command::Down(_) => down::review(&project, &Cluster::ignoring_conflicts(&project)?),
        Command::Destroy(_) => {
            Ok(destroy::review(session, &project, &Cluster::ignoring_conflicts(&project)?).await?.0)
        }
        Command::UpdateEtcHosts { remove, .. } => update_etc_hosts::review(&project, *remove),
        Command::SetKubeContext(_) => set_kube_context::review(&project),
        Command::Workload(
            Workload::Build(_)
            | Workload::Diff(_)
            | Workload::Get(_)
            | Workload::Events(_)
            | Workload::Logs(_)
            | Workload::Run(_)
            | Workload::EditModeProcessSupervisor(_),
        )
        | Command::Init { .. }
        | Command::Status
        | Command::Trust { .. }
        | Command::Kubectl(_)
        | Command::K9s(_)
        | Command::Stern(_)
        | Command::Tool { .. }
        | Command::Config(_)
        | Command::Doctor
        | Command::Version
        | Command::Completions { .. }
        | Command::ImageBuilder { .. }
        | Command::ImageMirror { .. }
        | Command::ClusterSupervisor { .. } => bail!("this command has no review"),
    }
}
