//! Letting the native node see the host paths that a person has approved, for as long as files name them.
//!
//! A pod may be the cluster's administrator, so that an object stands in the cluster approves nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Environment;
use super::ledger::{self, CHECK_PREFIX, Entry};
use crate::application::{HostAccess, Node};
use crate::cluster::Cluster;
use crate::cluster::host_paths::{HostPath, HostPaths, IfMissing, is_nodes_own};
use crate::k8s::api::Resource;
use crate::k8s::json::{self, Fields};
use crate::k8s::object::Object;
use crate::sys::paths;

/// Holds the paths of the volumes that were made by hand while the node saw every path.
const HAND_MADE: &str = ".volumes";

/// The paths of this machine in an object, as it spells them.
fn named_in(body: &Value) -> Vec<(String, IfMissing)> {
    let mut types = BTreeMap::new();
    json::walk(body, &mut |key, value| {
        types.extend((key == "hostPath").then(|| (value["path"].text(), value["type"].text())));
    });
    let with_type = |access| {
        let HostAccess::Path(name) = access else { return None };
        let if_missing = match types.get(&*name).copied() {
            Some("" | "DirectoryOrCreate") => IfMissing::MakeFolder,
            Some("FileOrCreate") => IfMissing::MakeFile,
            _ => IfMissing::Wait,
        };
        // Kubernetes refuses the others.
        let is_valid = name.starts_with('/') && !name.split('/').any(|step| step == "..");
        (is_valid && !is_nodes_own(Path::new(&name))).then_some((name, if_missing))
    };
    Node::of(body).host_access.into_iter().filter_map(with_type).collect()
}

fn add(paths: &mut HostPaths, name: &str, if_missing: IfMissing) -> PathBuf {
    let name = paths::normalize(Path::new(name));
    let path = paths.entry(name).or_insert_with_key(|name| HostPath { real: paths::real(name), if_missing });
    path.if_missing = path.if_missing.max(if_missing);
    path.real.clone()
}

/// The host paths of some objects, with their links resolved once.
#[derive(Default)]
pub struct Wanted {
    paths: HostPaths,
    /// The lines of a question, for those that are not approved yet.
    pub unapproved: Vec<String>,
}

impl Wanted {
    /// Without a `holder`, none counts as approved.
    pub fn of<'a>(
        env: &Environment,
        holder: Option<&str>,
        objects: impl IntoIterator<Item = &'a Object>,
    ) -> Result<Self> {
        let mut wanted = Self::default();
        let Some(approvals) = env.cluster.host_paths()? else { return Ok(wanted) };
        let held = holder.and_then(|holder| approvals.holders.get(holder));
        for Object { id, body, .. } in objects {
            for (name, if_missing) in named_in(body) {
                let real = add(&mut wanted.paths, &name, if_missing);
                let is_held =
                    held.and_then(|held| held.get(Path::new(&name))).is_some_and(|it| it.real == real);
                if !is_held && !approvals.are_unknown {
                    wanted.unapproved.push(format!("{id}: {name}"));
                    let is_link = real != Path::new(&name);
                    wanted.unapproved.extend(is_link.then(|| format!("{name} leads to {}", real.display())));
                }
            }
        }
        Ok(wanted)
    }

    /// Mounts them in the node. Call it only once a person has said yes to [`Self::unapproved`].
    pub async fn grant(self, env: &Environment, holder: &str) -> Result<()> {
        if self.paths.is_empty() {
            return Ok(());
        }
        for own in paths::private()? {
            for (name, HostPath { real, .. }) in &self.paths {
                let (name, shown) = (name.display(), own.display());
                ensure!(!real.starts_with(&own), "no pod can mount {name}: {shown} is xianyun's own folder");
            }
        }
        env.cluster
            .change_host_paths(|all| all.holders.entry(holder.to_owned()).or_default().extend(self.paths))
            .await
    }
}

/// Takes back the holder's approvals, but for the paths that these objects name.
pub async fn keep_only<'a>(
    env: &Environment,
    holder: &str,
    bodies: impl IntoIterator<Item = &'a Value>,
) -> Result<()> {
    let approvals = env.cluster.host_paths()?.unwrap_or_default();
    let Some(mut held) = approvals.holders.get(holder).cloned() else { return Ok(()) };
    let named = Vec::from_iter(bodies.into_iter().flat_map(named_in));
    let count = held.len();
    held.retain(|path, _| named.iter().any(|(name, _)| path == Path::new(name)));
    if held.len() == count {
        return Ok(());
    }
    let replace = env.cluster.change_host_paths(|all| match held.is_empty() {
        true => drop(all.holders.remove(holder)),
        false => drop(all.holders.insert(holder.to_owned(), held)),
    });
    replace.await
}

/// Whether [`adopt`] has work to do.
pub fn are_inherited(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.host_paths()?.is_some_and(|all| all.are_unknown || all.holders.contains_key(HAND_MADE)))
}

/// Once, approves the paths that a release's node was already giving to deployed objects and to volumes.
/// Later, takes back those of hand-made volumes that are gone.
pub async fn adopt(env: &Environment) -> Result<()> {
    let mut volumes = Vec::new();
    let path = Resource::builtin("v1", "PersistentVolume").path("")?;
    let keep = |mut live: Value| {
        // The items of a list have none.
        live["kind"] = "PersistentVolume".into();
        volumes.push(live);
    };
    env.api.scan(&path, &[], keep).await?;
    if !env.cluster.host_paths()?.unwrap_or_default().are_unknown {
        return keep_only(env, HAND_MADE, &volumes).await;
    }
    let mut used = Vec::new();
    for name in ledger::names(&env.cluster)?.into_iter().filter(|name| !name.starts_with(CHECK_PREFIX)) {
        let ids = Entry::load(&env.cluster, &name)?.unwrap_or_default().objects;
        volumes.retain(|live| !ids.iter().any(|id| id.kind == "PersistentVolume" && id.name == live.name()));
        let live = env.api.get_all(&ids).await?.into_iter().flatten();
        used.push((name, Vec::from_iter(live.flat_map(|body| named_in(&body)))));
    }
    used.push((HAND_MADE.to_owned(), volumes.iter().flat_map(named_in).collect()));
    let note = env.cluster.change_host_paths(|all| {
        all.are_unknown = false;
        for (holder, named) in used {
            for (name, if_missing) in named {
                add(all.holders.entry(holder.clone()).or_default(), &name, if_missing);
            }
        }
    });
    note.await
}
