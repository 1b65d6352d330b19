//! From a parsed command to the code that reviews it and the code that runs it.

mod about;
mod config;
mod doctor;
mod hosts;
mod kube_context;
mod lifecycle;
pub mod pass_through;
mod status;

use anyhow::{Result, bail};
use xianyun_cli_def::{Command, ConfigCommand};

use crate::cluster::Cluster;
use crate::programs;
use crate::session::Session;
use crate::stakes::Stakes;
use crate::workloads;

/// Runs a command, and gives its exit code.
pub async fn run(session: &Session, command: Command) -> Result<u8> {
    match command {
        Command::Init { name } => config::init(session, name).await?,
        Command::Up => lifecycle::up(session).await?,
        Command::Status => status::status(session).await?,
        Command::Down(flag) => lifecycle::down(session, flag.yes).await?,
        Command::Destroy(flag) => lifecycle::destroy(session, flag.yes).await?,
        Command::UpdateEtcHosts { remove, yes } => hosts::update(session, remove, yes.yes)?,
        Command::SetKubeContext(flag) => kube_context::set(session, flag.yes)?,
        Command::Trust { revoke: true, .. } => kube_context::revoke(session)?,
        Command::Trust { unattended_deploys, yes, .. } => {
            kube_context::trust(session, unattended_deploys, yes.yes)?
        }
        Command::Kubectl(rest) => pass_through::exec(session, programs::KUBECTL.name, rest).await?,
        Command::K9s(rest) => pass_through::exec(session, programs::K9S.name, rest).await?,
        Command::Stern(rest) => pass_through::exec(session, programs::STERN.name, rest).await?,
        Command::Tool { program, rest } => pass_through::exec(session, &program, rest).await?,
        Command::Config(ConfigCommand::Validate) => config::validate(session)?,
        Command::Config(ConfigCommand::Schema) => config::schema(session)?,
        Command::Workload(command) => return workloads::run(session, command).await,
        Command::Doctor => return doctor::doctor(session).await,
        Command::Version => about::version(session)?,
        Command::Completions { shell } => about::completions(session, shell)?,
        Command::ClusterSupervisor { .. } => bail!("the supervisor needs a process of its own"),
    }
    Ok(0)
}

/// What a command marked `review` would touch. The command works the same out again when it runs.
pub async fn review(session: &Session, command: &Command) -> Result<Stakes> {
    let project = session.project()?;
    match command {
        Command::Up => lifecycle::up_stakes(&project),
        Command::Down(_) => lifecycle::down_stakes(&project, &Cluster::as_made(&project)?),
        Command::Destroy(_) => {
            Ok(lifecycle::destroy_stakes(session, &project, &Cluster::as_made(&project)?).await?.0)
        }
        Command::Workload(command) => workloads::review(session, command).await,
        Command::UpdateEtcHosts { remove, .. } => hosts::stakes(&project, *remove),
        Command::SetKubeContext(_) => kube_context::stakes(&project),
        _ => bail!("this command has no review"),
    }
}
