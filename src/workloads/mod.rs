//! The verification loop: deploy, get a verdict, learn why it failed.
//!
//! A deployer's files are copied (`render`), rendered into objects, searched for what needs a
//! person's yes (`risks`), stamped (`stamps`), noted in the `ledger`, applied, and then watched
//! (`rollout`). `diff` takes the same steps with a dry run.

mod api;
mod apply;
mod archives;
mod checks;
mod deploy;
mod diff;
mod edit_mode;
mod health;
pub mod hooks;
mod json;
mod kinds;
mod ledger;
mod object;
mod plan;
mod read;
mod render;
mod risks;
mod rollout;
mod secrets;
mod stamps;
mod text;
mod undeploy;
mod update;
mod upgrade;
mod verify;
mod yaml;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use xianyun_cli_def::config::Timeout;
use xianyun_cli_def::workloads::{Wait, WorkloadCommand};

use self::api::Api;
pub use self::health::health;
pub use self::text::health_table;
pub use self::undeploy::Leftovers;
use crate::cluster::Cluster;
use crate::project::Project;
use crate::session::Session;
use crate::stakes::Stakes;

/// How often the cluster is asked while waiting for it.
const POLL: Duration = Duration::from_millis(400);
const ROLLOUT_TIMEOUT: Duration = Duration::from_secs(120);
const EXTERNAL_CONSEQUENCE: &str = "This changes an external cluster.";

pub async fn run(session: &Session, command: WorkloadCommand) -> Result<u8> {
    let site = || Site::open(session);
    match command {
        WorkloadCommand::Deploy(args) => deploy::command(&site().await?, &args).await,
        WorkloadCommand::Verify(args) => verify::command(&site().await?, &args).await,
        WorkloadCommand::Diff(args) => diff::command(&site().await?, &args).await,
        WorkloadCommand::Get(args) => read::get::command(&site().await?, &args).await,
        WorkloadCommand::Events(args) => read::events::command(&site().await?, &args).await,
        WorkloadCommand::Logs(args) => read::logs::command(&site().await?, &args).await,
        WorkloadCommand::Undeploy(args) => undeploy::command(&site().await?, &args).await,
        WorkloadCommand::Update => update::command(session).await,
        WorkloadCommand::Run(args) => edit_mode::command(session, &args).await,
        WorkloadCommand::EditModeProcessSupervisor(args) => edit_mode::supervise(&args).await,
    }
}

pub async fn review(session: &Session, command: &WorkloadCommand) -> Result<Stakes> {
    let site = || Site::open(session);
    match command {
        WorkloadCommand::Deploy(args) => {
            let site = site().await?;
            plan::Plan::survey(&site, &args.deployers).await?.stakes(&site)
        }
        WorkloadCommand::Verify(args) => {
            let site = site().await?;
            checks::Checks::survey(&site, &args.checks).await?.stakes(&site)
        }
        WorkloadCommand::Undeploy(args) => undeploy::review(&site().await?, args).await,
        WorkloadCommand::Update => Ok(update::stakes(&session.project()?)),
        _ => bail!("this command has no review"),
    }
}

/// A project and its running cluster, for the length of one command.
struct Site {
    session: Session,
    project: Project,
    cluster: Cluster,
    api: Api,
}

impl Site {
    async fn open(session: &Session) -> Result<Self> {
        Self::of(session, &session.project()?).await
    }

    async fn of(session: &Session, project: &Project) -> Result<Self> {
        Self::on(session, project, Cluster::of(project)?).await
    }

    async fn on(session: &Session, project: &Project, cluster: Cluster) -> Result<Self> {
        let api = Api::new(cluster.client().await?);
        Ok(Self { session: session.clone(), project: project.clone(), cluster, api })
    }

    /// The namespaces that the project's file names or its deploys have used.
    fn namespaces(&self) -> Result<BTreeSet<String>> {
        let config = &self.project.config;
        let named = config.deployers.values().map(|deployer| &deployer.namespace);
        let named = named.chain(config.checks.values().map(|check| &check.namespace));
        let mut namespaces: BTreeSet<String> =
            named.map(|namespace| namespace_or_default(namespace).to_owned()).collect();
        for name in ledger::names(&self.cluster)? {
            let entry = ledger::Entry::load(&self.cluster, &name)?.unwrap_or_default();
            namespaces.extend(entry.objects.into_iter().map(|id| id.namespace));
        }
        namespaces.remove("");
        if namespaces.is_empty() {
            namespaces.insert(namespace_or_default(&None).to_owned());
        }
        Ok(namespaces)
    }

    /// Makes a change to an external cluster ask, if `trust` said so.
    fn ask_if_external(&self, stakes: Stakes) -> Result<Stakes> {
        Ok(match self.cluster.deploys_need_confirmation()? {
            true => stakes.ask(EXTERNAL_CONSEQUENCE),
            false => stakes,
        })
    }
}

fn namespace_or_default(namespace: &Option<String>) -> &str {
    namespace.as_deref().unwrap_or("default")
}

/// The call's own limit, else the file's, else the default.
fn time_limit(given: Option<Wait>, configured: Option<Timeout>, default: Duration) -> Duration {
    given.map(|wait| wait.0).or(configured.map(|timeout| timeout.0)).unwrap_or(default)
}

/// Refuses a name that is not among those known, and lists them.
fn check_known<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Result<()> {
    let known: Vec<&str> = known.map(String::as_str).collect();
    match known.as_slice() {
        _ if known.contains(&name) => Ok(()),
        [] => bail!("there is no {what} {name:?}; xianyun.yaml has none"),
        _ => bail!("there is no {what} {name:?}; choose from {}", known.join(", ")),
    }
}
