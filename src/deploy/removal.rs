//! Deleting what deployers made, for `undeploy` and for `destroy` of an external cluster.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use xianyun_cli_def::workloads::UndeployReport;

use super::ledger::{self, CHECK_PREFIX, Entry};
use super::source::helm::{self, Release};
use super::{DELETION_TIMEOUT, Environment, host_paths, leftovers, losses, plan, pod_security, stamps};
use crate::cluster::{Cluster, Operation};
use crate::k8s::api;
use crate::k8s::json::Fields;
use crate::k8s::object::Id;
use crate::project::{Project, check_known};
use crate::session::{Impact, Session, output};

/// The most objects that a question lists, besides those that hold data.
const LISTED: usize = 30;
const UNREACHABLE: &str = "the cluster cannot be reached, so what was deployed stays there, and is forgotten";

/// What removing some deployers deletes.
pub struct Removal {
    deployers: Vec<DeployerRemoval>,
    /// What holds data and goes with its owner.
    dependents: Vec<(Id, Id)>,
}

/// One deployer's part of it.
struct DeployerRemoval {
    name: String,
    /// The namespace and name of each of its helm releases.
    releases: Vec<(String, String)>,
    /// With each object's uid.
    doomed: Vec<(Id, String)>,
    kept: Vec<Id>,
}

/// What xianyun has deployed to a cluster that outlives `destroy`.
pub struct Remains(Reach);

enum Reach {
    NothingLeft,
    Found(Box<Environment>, Removal),
    /// A cluster that is gone for good must not keep a project from letting go of it.
    Unreachable,
}

impl Remains {
    pub async fn find(session: &Session, project: Option<&Project>, cluster: &Cluster) -> Result<Self> {
        let names = ledger::names(cluster)?;
        if cluster.capabilities()?.is_disposable || names.is_empty() {
            return Ok(Self(Reach::NothingLeft));
        }
        let Some(project) = project else { return Ok(Self(Reach::Unreachable)) };
        if cluster.kubernetes_version().await.is_err() {
            return Ok(Self(Reach::Unreachable));
        }
        let env = Environment::on(session, project, cluster.clone()).await?;
        let removal = Removal::survey(&env, names).await?;
        Ok(Self(Reach::Found(Box::new(env), removal)))
    }

    pub fn describe(&self, impact: Impact) -> Impact {
        match &self.0 {
            Reach::NothingLeft => impact,
            Reach::Found(_, removal) => removal.describe(impact),
            Reach::Unreachable => impact.detail("Note", UNREACHABLE),
        }
    }

    pub async fn remove(&self, operation: &Operation) -> Result<()> {
        let notes = match &self.0 {
            Reach::NothingLeft => Vec::new(),
            Reach::Found(env, removal) => removal.carry_out(env, operation).await?.notes,
            Reach::Unreachable => vec![UNREACHABLE.to_owned()],
        };
        notes.iter().for_each(|note| operation.session().progress(note));
        Ok(())
    }
}

impl Removal {
    /// A deployer that has been taken out of the file can still be named.
    pub async fn of(env: &Environment, names: &[String]) -> Result<Self> {
        let mut known = ledger::names(&env.cluster)?;
        known.retain(|name| !name.starts_with(CHECK_PREFIX));
        known.extend(env.project.config.deployers.keys().cloned());
        for name in names {
            check_known("deployer", name, known.iter())?;
        }
        Self::survey(env, names.iter().cloned().collect()).await
    }

    async fn survey(env: &Environment, names: BTreeSet<String>) -> Result<Self> {
        let order = plan::in_needs_order(&env.project.config, &[]);
        let mut names = Vec::from_iter(names);
        // Each goes before what it needs.
        names.sort_by_key(|name| order.iter().rev().position(|other| other == name));
        let mut removals = Vec::new();
        for name in names {
            removals.push(DeployerRemoval::survey(env, name).await?);
        }
        let doomed: Vec<&Id> = removals.iter().flat_map(|it| &it.doomed).map(|(id, _)| id).collect();
        let dependents = losses::dependents(&env.api, &doomed).await?;
        Ok(Self { deployers: removals, dependents })
    }

    pub fn describe(&self, mut impact: Impact) -> Impact {
        for DeployerRemoval { releases, .. } in &self.deployers {
            for (namespace, name) in releases {
                impact = impact.detail("Helm release", format!("{namespace}/{name}"));
            }
        }
        for (id, owner) in &self.dependents {
            impact = impact.detail("Deletes, with all that it holds", format!("{id}, which {owner} owns"));
        }
        let (mut listed, mut unlisted) = (0, 0);
        for (id, uid) in self.deployers.iter().flat_map(|removal| &removal.doomed) {
            if id.holds_data() {
                impact = impact.detail("Deletes, with all that it holds", id.to_string());
            } else if listed < LISTED {
                impact = impact.detail("Deletes", id.to_string());
                listed += 1;
            } else {
                unlisted += 1;
            }
            impact = impact.pin(uid);
        }
        match unlisted {
            0 => impact,
            _ => impact.detail("Deletes", format!("{unlisted} more objects, none a volume or namespace")),
        }
    }

    /// Call it with the lock held. It can be run again after an interruption.
    pub async fn carry_out(&self, env: &Environment, operation: &Operation) -> Result<UndeployReport> {
        let mut report = UndeployReport::default();
        // The pod that a check has left would keep a claim that it mounts from going.
        for name in ledger::names(&env.cluster)?.iter().filter(|name| name.starts_with(CHECK_PREFIX)) {
            let mut entry = Entry::load(&env.cluster, name)?.unwrap_or_default();
            leftovers::clear_check(env, name, &mut entry, &[]).await?;
        }
        for DeployerRemoval { name, releases, doomed, kept } in &self.deployers {
            operation.step(format_args!("undeploying {name}"));
            for (namespace, _) in releases {
                Release::new(env, name, namespace).uninstall().await?;
            }
            for stage in (0..=Id::LAST_STAGE).rev() {
                let mut deletions = Vec::new();
                for (id, uid) in doomed.iter().filter(|(id, _)| id.stage() == stage) {
                    deletions.push(env.api.delete_and_wait(id, uid, DELETION_TIMEOUT));
                }
                report.deleted += api::each(deletions).await?.len() as u32;
            }
            let opened = Entry::load(&env.cluster, name)?.unwrap_or_default().opened;
            pod_security::close(env, name, &opened).await?;
            host_paths::keep_only(env, name, []).await?;
            Entry::remove(&env.cluster, name)?;
            if !kept.is_empty() {
                let kept = output::some_of(kept);
                report.notes.push(format!("{name}: kept, as not made by it or marked to be kept: {kept}"));
            }
        }
        Ok(report)
    }
}

impl DeployerRemoval {
    async fn survey(env: &Environment, name: String) -> Result<Self> {
        let entry = Entry::load(&env.cluster, &name)?.unwrap_or_default();
        let mut releases = Vec::new();
        let mut in_release = Vec::new();
        for namespace in entry.releases {
            let release = Release::new(env, &name, &namespace);
            if let Some(installed) = release.installed_name().await? {
                in_release.extend(release.uninstalled().await?);
                releases.push((namespace, installed));
            }
        }
        // helm deletes these whoever made them, so the question must list them.
        let helm_deletes: HashSet<_> = in_release.iter().map(Id::key).collect();
        let mut seen = HashSet::new();
        let all = entry.objects.iter().chain(&entry.others).chain(&in_release);
        let ids: Vec<Id> = all.filter(|id| seen.insert(id.key())).cloned().collect();

        let maker = stamps::maker(&env.project, &name);
        let (mut doomed, mut kept) = (Vec::new(), Vec::new());
        let live = env.api.get_all(&ids).await?;
        for (id, live) in ids.into_iter().zip(live) {
            let Some(live) = live else { continue };
            let is_ours = live.annotation(stamps::MADE_BY) == maker && !helm::is_kept(&live);
            if is_ours || helm_deletes.contains(&id.key()) {
                doomed.push((id, live.uid().to_owned()));
            } else {
                kept.push(id);
            }
        }
        Ok(Self { name, releases, doomed, kept })
    }
}
