//! Which deployers a call covers, the files that they are made from, and what is at stake.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use xianyun_cli_def::config::Config;

use super::changes::Changes;
use super::declared::Declared;
use super::ledger::{Entry, Progress};
use super::leftovers::Retired;
use super::risks::{self, Risks};
use super::source::Lookups;
use super::{DeployerSnapshot, Environment, hooks, stamps};
use crate::application::Node;
use crate::cluster::network;
use crate::k8s::api;
use crate::k8s::object::Object;
use crate::project::{Mistake, Project, check_known};
use crate::session::Impact;
use crate::sys::files;

/// The objects of each deployer in a call, and what the whole project holds.
pub struct Rendered {
    pub objects: Vec<Result<Vec<Object>>>,
    pub declared: Declared,
}

pub async fn render(
    env: &Environment,
    deployers: &[DeployerSnapshot],
    lookups: Lookups,
    prune: bool,
) -> Result<Rendered> {
    let renders = deployers.iter().map(|deployer| async move { Ok(deployer.render(env, lookups).await) });
    let objects = api::each(renders.collect()).await?;
    let mut declared = Declared::new(env, prune);
    let prunes = prune || deployers.iter().any(|deployer| deployer.config.prune);
    for name in env.project.config.deployers.keys() {
        let rendered =
            deployers.iter().position(|deployer| deployer.name == *name).map(|index| &objects[index]);
        if let Some(Ok(objects)) = rendered {
            declared.plan(name, objects);
            continue;
        }
        let entry = Entry::load(&env.cluster, name)?.unwrap_or_default();
        declared.add(&entry.objects);
        if rendered.is_some() {
            declared.unreadable = Some(name.clone());
        } else if prunes {
            // What is about to be pruned may have moved to a deployer that this call leaves out.
            let other = DeployerSnapshot::load(&env.project, name).await;
            if other.digest() != entry.inputs || matches!(entry.progress, Progress::Rejected(_)) {
                match other.render(env, lookups).await {
                    Ok(objects) => declared.add(objects.iter().map(|object| &object.id)),
                    Err(_) => declared.unreadable = Some(name.clone()),
                }
            }
        }
    }
    Ok(Rendered { objects, declared })
}

/// What a `deploy` sets out to do.
pub struct Plan {
    pub deployers: Vec<DeployerSnapshot>,
    pub risks: Risks,
    pub declared: Declared,
    /// For each deployer, those that hold a ConfigMap or Secret of its pods, and so are applied first.
    pub lenders: BTreeMap<String, BTreeSet<String>>,
    /// Whether it covers the whole project, and so also the deployers that have left it.
    pub is_whole: bool,
}

impl Plan {
    pub async fn survey(env: &Environment, names: &[String], prune: bool) -> Result<Self> {
        // With no deployer left, there is still something to prune.
        let deployers = match prune && names.is_empty() && env.project.config.deployers.is_empty() {
            true => Vec::new(),
            false => snapshots(&env.project, names).await?,
        };
        let mut risks = Risks::new();
        let (declared, lenders) = loop {
            let Rendered { objects, declared } = render(env, &deployers, Lookups::Live, prune).await?;
            let lenders = lenders(&deployers, &objects, &declared);
            let rendered =
                deployers.iter().zip(objects).filter_map(|(deployer, it)| Some((deployer, it.ok()?)));
            let surveys =
                rendered.map(|(deployer, objects)| risks_of(env, deployer, objects, &declared, &risks));
            let found: Risks = api::each(surveys.collect()).await?.into_iter().flatten().collect();
            // A namespace that one deployer opens makes more of the others' pods a risk.
            let is_final = deployers.len() == 1 || !risks.is_empty() || !risks::open_a_namespace(&found);
            risks.extend(found);
            if is_final {
                break (declared.without_plans(), lenders);
            }
        };
        let mut plan = Self { deployers, risks, declared, lenders, is_whole: names.is_empty() };
        for retired in plan.retired_to_prune(env).await? {
            plan.risks.extend(risks::of_pruning(env, &retired.leftovers).await?);
        }
        Ok(plan)
    }

    /// How the files reach into the node, changed or not. Edit mode asks about that at its start,
    /// since it cannot ask when an edit changes one of those objects.
    pub async fn standing_risks(&self, env: &Environment) -> Result<Risks> {
        let rendered = render(env, &self.deployers, Lookups::Live, false).await?.objects;
        let mut found = Risks::new();
        for mut objects in rendered.into_iter().flatten() {
            objects.retain(|object| !object.id.namespace.is_empty());
            found.extend(risks::of_check(env, &objects).await?);
        }
        Ok(found)
    }

    /// The deployers that have left xianyun.yaml, and that this deploy prunes.
    pub async fn retired_to_prune(&self, env: &Environment) -> Result<Vec<Retired>> {
        let mut retired = if self.is_whole { Retired::all(env, &self.declared).await? } else { Vec::new() };
        retired.retain(|retired| self.declared.may_prune(retired.entry.prune));
        Ok(retired)
    }

    pub fn impact(&self, env: &Environment) -> Result<Impact> {
        let names: Vec<&str> = self.deployers.iter().map(|deployer| deployer.name.as_str()).collect();
        let impact = env.cluster.describe(Impact::new(&env.project))?.detail("Deployers", names.join(", "));
        let impact = self.deployers.iter().fold(impact, |impact, deployer| impact.pin(deployer.digest()));
        let impact =
            hooks::describe(env.safeguard.ask_if_unsaved(env.ask_if_external(impact)?), &env.project);
        Ok(risks::describe(env.cluster.ask_for_network(impact), &self.risks))
    }

    /// [`gate`] for a deploy, which also asks for the network and remembers the answer.
    pub fn confirm(&self, env: &Environment, impact: &Impact, yes: bool) -> Result<()> {
        let mut consequences = risks::consequences(&self.risks);
        consequences.extend(env.cluster.deploys_need_confirmation()?.then_some(super::EXTERNAL_CONSEQUENCE));
        consequences.extend(env.cluster.network_needs_consent().then_some(network::CONSEQUENCE));
        env.safeguard.confirm(consequences, impact, yes)?;
        env.cluster.allow_network()
    }
}

/// Whatever cannot be rendered or compared now is approved for nothing, and `deploy` says why.
async fn risks_of(
    env: &Environment,
    deployer: &DeployerSnapshot,
    mut objects: Vec<Object>,
    declared: &Declared,
    others: &Risks,
) -> Result<Risks> {
    let entry = Entry::load(&env.cluster, &deployer.name)?.unwrap_or_default();
    if !risks::can_arise(env, &objects, &entry, deployer.config.helm.is_some())? {
        return Ok(Risks::new());
    }
    super::images::mark_rebuilt(env, &mut objects).await?;
    let Ok(mut changes) = Changes::find(env, deployer, objects, declared).await else {
        return Ok(Risks::new());
    };
    Ok(risks::of_changes(env, &mut changes, others).await.unwrap_or_default())
}

/// Leaves out each lender that, through others, waits for its borrower.
fn lenders(
    deployers: &[DeployerSnapshot],
    objects: &[Result<Vec<Object>>],
    declared: &Declared,
) -> BTreeMap<String, BTreeSet<String>> {
    let needs = |it: &DeployerSnapshot| (it.name.clone(), it.config.needs.iter().cloned().collect());
    let mut before: BTreeMap<String, BTreeSet<String>> = deployers.iter().map(needs).collect();
    for (deployer, objects) in deployers.iter().zip(objects) {
        let application = stamps::workloads(objects.as_deref().unwrap_or_default());
        let used = application.nodes().flat_map(Node::reads);
        for lender in used.filter_map(|id| Some(&declared.planned(id)?.0)).collect::<BTreeSet<_>>() {
            let (mut seen, mut pending) = (BTreeSet::new(), vec![lender]);
            while let Some(name) = pending.pop() {
                if seen.insert(name) {
                    pending.extend(&before[name]);
                }
            }
            if !seen.contains(&deployer.name) {
                before.entry(deployer.name.clone()).or_default().insert(lender.clone());
            }
        }
    }
    before
}

/// The named deployers and what they need, or all of them, each after its needs.
pub async fn snapshots(project: &Project, names: &[String]) -> Result<Vec<DeployerSnapshot>> {
    let config = &project.config;
    project.variables.check()?;
    for name in names {
        check_known("deployer", name, config.deployers.keys())?;
    }
    ensure!(
        !config.deployers.is_empty(),
        Mistake(format!("{} has no deployers; add one", project.file.display()))
    );
    let (project, order) = (project.clone(), in_needs_order(config, names));
    Ok(files::blocking(move || order.iter().map(|name| DeployerSnapshot::read(&project, name)).collect())
        .await)
}

pub fn in_needs_order(config: &Config, names: &[String]) -> Vec<String> {
    fn visit(config: &Config, name: &String, order: &mut Vec<String>) {
        if !order.contains(name) {
            config.deployers[name].needs.iter().for_each(|need| visit(config, need, order));
            order.push(name.clone());
        }
    }
    let mut order = Vec::new();
    for name in config.deployers.keys().filter(|name| names.is_empty() || names.contains(name)) {
        visit(config, name, &mut order);
    }
    order
}

/// Refuses a call that differs from its review. At a terminal, asks about `risks` and external
/// clusters, but not about hooks: whoever types the command means them to run.
pub fn gate(
    env: &Environment,
    impact: &Impact,
    risks: &Risks,
    changes_cluster: bool,
    yes: bool,
) -> Result<()> {
    let is_external = changes_cluster && env.cluster.deploys_need_confirmation()?;
    let mut consequences = risks::consequences(risks);
    consequences.extend(is_external.then_some(super::EXTERNAL_CONSEQUENCE));
    env.safeguard.confirm(consequences, impact, yes)
}
