//! `undeploy`, and the same for `destroy` of an external cluster.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use xianyun_cli_def::config::Driver;
use xianyun_cli_def::consequence;
use xianyun_cli_def::workloads::{UndeployArgs, UndeployReport};

use super::apply::DELETION_TIMEOUT;
use super::json::Fields;
use super::ledger::{self, CHECK_PREFIX, Entry};
use super::object::Id;
use super::render::helm::{self, Release};
use super::{Site, api, check_known, plan, stamps, text};
use crate::cluster::{Cluster, Operation};
use crate::project::Project;
use crate::session::Session;
use crate::stakes::Stakes;

/// The most objects that a question lists, besides those that hold data.
const LISTED: usize = 30;
const UNREACHABLE: &str = "the cluster cannot be reached, so what was deployed stays there, and is forgotten";

/// What removing some deployers deletes.
struct Removal(Vec<Share>);

/// One deployer's part of it.
struct Share {
    name: String,
    /// The namespaces of its helm releases.
    releases: Vec<String>,
    /// With each object's uid.
    doomed: Vec<(Id, String)>,
    kept: Vec<Id>,
}

pub async fn review(site: &Site, args: &UndeployArgs) -> Result<Stakes> {
    stakes(site, args, &Removal::of(site, &args.deployers).await?)
}

fn stakes(site: &Site, args: &UndeployArgs, removal: &Removal) -> Result<Stakes> {
    let stakes = site.cluster.describe(Stakes::new(&site.project))?;
    Ok(removal.describe(stakes.detail("Deployers", args.deployers.join(", "))))
}

pub async fn command(site: &Site, args: &UndeployArgs) -> Result<u8> {
    let asked = review(site, args).await?;
    site.session.confirm(consequence::UNDEPLOY, &asked, args.yes.yes)?;
    let operation = site.cluster.lock(&site.session, "undeploy").await?;
    let result = async {
        let removal = Removal::of(site, &args.deployers).await?;
        asked.ensure_same(&stakes(site, args, &removal)?)?;
        removal.carry_out(site, &operation).await
    }
    .await;
    site.session.report(&operation.finish(result)?)?;
    Ok(0)
}

/// What xianyun has deployed to a cluster that outlives `destroy`.
pub struct Leftovers(Reach);

enum Reach {
    NothingLeft,
    Found(Box<Site>, Removal),
    /// A cluster that is gone for good must not keep a project from letting go of it.
    Unreachable,
}

impl Leftovers {
    pub async fn find(session: &Session, project: &Project, cluster: &Cluster) -> Result<Self> {
        let names = ledger::names(cluster)?;
        if cluster.driver()? != Driver::External || names.is_empty() {
            return Ok(Self(Reach::NothingLeft));
        }
        if cluster.kubernetes_version().await.is_err() {
            return Ok(Self(Reach::Unreachable));
        }
        let site = Site::on(session, project, cluster.clone()).await?;
        let removal = Removal::survey(&site, names).await?;
        Ok(Self(Reach::Found(Box::new(site), removal)))
    }

    pub fn describe(&self, stakes: Stakes) -> Stakes {
        match &self.0 {
            Reach::NothingLeft => stakes,
            Reach::Found(_, removal) => removal.describe(stakes),
            Reach::Unreachable => stakes.detail("Note", UNREACHABLE),
        }
    }

    pub async fn remove(&self, operation: &Operation) -> Result<()> {
        let notes = match &self.0 {
            Reach::NothingLeft => Vec::new(),
            Reach::Found(site, removal) => removal.carry_out(site, operation).await?.notes,
            Reach::Unreachable => vec![UNREACHABLE.to_owned()],
        };
        notes.iter().for_each(|note| operation.session().progress(note));
        Ok(())
    }
}

impl Removal {
    /// A deployer that has been taken out of the file can still be named.
    async fn of(site: &Site, names: &[String]) -> Result<Self> {
        let mut known = ledger::names(&site.cluster)?;
        known.retain(|name| !name.starts_with(CHECK_PREFIX));
        known.extend(site.project.config.deployers.keys().cloned());
        for name in names {
            check_known("deployer", name, known.iter())?;
        }
        Self::survey(site, names.iter().cloned().collect()).await
    }

    async fn survey(site: &Site, names: BTreeSet<String>) -> Result<Self> {
        let order = plan::in_needs_order(&site.project.config, &[]);
        let mut names = Vec::from_iter(names);
        // Each goes before what it needs.
        names.sort_by_key(|name| order.iter().rev().position(|other| other == name));
        let mut shares = Vec::new();
        for name in names {
            shares.push(Share::survey(site, name).await?);
        }
        Ok(Self(shares))
    }

    fn describe(&self, mut stakes: Stakes) -> Stakes {
        for Share { name, releases, .. } in &self.0 {
            for namespace in releases {
                stakes = stakes.detail("Helm release", format!("{namespace}/{name}"));
            }
        }
        let (mut listed, mut unlisted) = (0, 0);
        for (id, uid) in self.0.iter().flat_map(|share| &share.doomed) {
            if id.holds_data() {
                stakes = stakes.detail("Deletes, with all that it holds", id.to_string());
            } else if listed < LISTED {
                stakes = stakes.detail("Deletes", id.to_string());
                listed += 1;
            } else {
                unlisted += 1;
            }
            stakes = stakes.pin(uid);
        }
        match unlisted {
            0 => stakes,
            _ => stakes.detail("Deletes", format!("{unlisted} more objects, none a volume or namespace")),
        }
    }

    /// Call it with the lock held. It can be run again after an interruption.
    async fn carry_out(&self, site: &Site, operation: &Operation) -> Result<UndeployReport> {
        let mut report = UndeployReport::default();
        for Share { name, releases, doomed, kept } in &self.0 {
            operation.step(format_args!("undeploying {name}"));
            for namespace in releases {
                Release::new(site, name, namespace).uninstall().await?;
            }
            for stage in (0..=Id::LAST_STAGE).rev() {
                let mut deletions = Vec::new();
                for (id, uid) in doomed.iter().filter(|(id, _)| id.stage() == stage) {
                    deletions.push(site.api.delete_and_wait(id, uid, DELETION_TIMEOUT));
                }
                report.deleted += api::each(deletions).await?.len() as u32;
            }
            Entry::remove(&site.cluster, name)?;
            if !kept.is_empty() {
                let kept = text::some_of(kept);
                report.notes.push(format!("{name}: kept, as not made by it or marked to be kept: {kept}"));
            }
        }
        Ok(report)
    }
}

impl Share {
    async fn survey(site: &Site, name: String) -> Result<Self> {
        let entry = Entry::load(&site.cluster, &name)?.unwrap_or_default();
        let mut releases = Vec::new();
        let mut in_release = Vec::new();
        for namespace in entry.releases {
            let release = Release::new(site, &name, &namespace);
            if release.exists().await? {
                in_release.extend(release.uninstalled().await?);
                releases.push(namespace);
            }
        }
        // helm deletes these whoever made them, so the question must list them.
        let helm_deletes: HashSet<_> = in_release.iter().map(Id::key).collect();
        let mut seen = HashSet::new();
        let all = entry.objects.iter().chain(&entry.others).chain(&in_release);
        let ids: Vec<Id> = all.filter(|id| seen.insert(id.key())).cloned().collect();

        let maker = stamps::maker(&site.project, &name);
        let (mut doomed, mut kept) = (Vec::new(), Vec::new());
        let live = site.api.get_all(&ids).await?;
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
