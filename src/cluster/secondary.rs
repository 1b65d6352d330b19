//! The clusters of a project beside its main one: that of a linked worktree or a second clone, and a
//! throwaway. Each has a file that says whose it is and which ports it was given.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use xianyun_cli_def::config::ClusterConfig;

use super::ports;
use crate::project::Project;
use crate::project::checkout::{WorktreeId, top_above};
use crate::sys::files;

/// With kind's prefix and suffix, and a number, the name still fits in a host name.
const MAX_NAME: usize = 38;
const MAX_PROJECT_PART: usize = 24;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Worktree {
        id: WorktreeId,
        subfolder: PathBuf,
    },
    /// A checkout that the main one's repository does not know.
    Folder,
    /// One run of a command, which deletes the cluster at its end.
    Call(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Secondary {
    /// The project's `name`.
    pub of: String,
    pub owner: Owner,
    pub project: PathBuf,
    pub shared_root: PathBuf,
    /// The port that it has for each port of `xianyun.yaml`.
    pub ports: BTreeMap<u16, u16>,
}

/// It lies outside the cluster's folder, since it reserves the name before that folder is made.
pub fn path(home: &Path, name: &str, extension: &str) -> PathBuf {
    home.join("secondary").join(format!("{name}.{extension}"))
}

/// Held while a name or a port is given out.
pub async fn lock(home: &Path) -> Result<fs::File> {
    files::create_private_dir(&home.join("secondary"))?;
    files::lock(&home.join("secondary").join(".lock")).await
}

/// Frees the name and the ports of a cluster that is gone.
pub fn forget(home: &Path, name: &str) -> Result<()> {
    ["json", "owner", "watcher"].iter().try_for_each(|extension| files::remove(&path(home, name, extension)))
}

pub fn all(home: &Path) -> Result<BTreeMap<String, Secondary>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(home.join("secondary")).into_iter().flatten() {
        if let Some(name) = entry?.file_name().to_str().and_then(|name| name.strip_suffix(".json")) {
            all.extend(Secondary::load(home, name)?.map(|secondary| (name.to_owned(), secondary)));
        }
    }
    Ok(all)
}

/// The name of a project's cluster and, unless that is the main one, its file. `made_by` gives the
/// folder that a cluster's record names.
pub fn choose(
    home: &Path,
    project: &Project,
    made_by: impl Fn(&str) -> Result<Option<PathBuf>>,
) -> Result<(String, Option<Secondary>)> {
    let name = &project.config.name;
    let holder = made_by(name)?;
    let is_in_git = top_above(&project.root).is_some();
    if project.throwaway.is_none() && (!is_in_git || holder.as_ref() == Some(&project.root)) {
        return Ok((name.clone(), None));
    }
    let new = Secondary::new(project);
    let all = all(home)?;
    if let Some((name, stored)) = all.iter().find(|(_, stored)| stored.is_for(&new)) {
        return Ok((name.clone(), Some(Secondary { ports: stored.ports.clone(), ..new })));
    }
    let is_other_checkout = |holder: PathBuf| {
        let tops = top_above(&holder).zip(project.checkout());
        holder.exists() && tops.is_some_and(|(theirs, ours)| theirs != ours.top)
    };
    let label = match (&project.throwaway, top_above(&project.root)) {
        (Some(id), _) => format!("fresh-{id}"),
        (None, Some(top)) if project.linked_worktree().is_some() || holder.is_some_and(is_other_checkout) => {
            top.file_name().unwrap_or_default().to_string_lossy().into_owned()
        }
        (None, _) => return Ok((name.clone(), None)),
    };
    let stem = joined(name, &label);
    let mut candidate = stem.clone();
    for number in 2.. {
        // A cluster that has lost its file is still this folder's.
        if !all.contains_key(&candidate) && made_by(&candidate)?.is_none_or(|it| it == project.root) {
            break;
        }
        candidate = format!("{stem}-{number}");
    }
    Ok((candidate, Some(new)))
}

/// A valid name, in which a folder such as `shop-login` does not repeat the project's.
fn joined(project: &str, label: &str) -> String {
    let label = label.to_ascii_lowercase();
    let words = label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let label = Vec::from_iter(words).join("-");
    let label = label.strip_prefix(&format!("{project}-")).unwrap_or(&label);
    let label = if label.is_empty() || label == project { "copy" } else { label };
    let mut name =
        format!("{}-{label}", project[..project.len().min(MAX_PROJECT_PART)].trim_end_matches('-'));
    name.truncate(MAX_NAME);
    name.trim_end_matches('-').to_owned()
}

impl Secondary {
    fn new(project: &Project) -> Self {
        let worktree = || {
            let checkout = project.linked_worktree().filter(|_| project.is_in_confirmed_worktree())?;
            let subfolder = project.root.strip_prefix(&checkout.top).ok()?.to_owned();
            Some(Owner::Worktree { id: checkout.worktree_id()?, subfolder })
        };
        Self {
            of: project.config.name.clone(),
            owner: project.throwaway.clone().map(Owner::Call).or_else(worktree).unwrap_or(Owner::Folder),
            project: project.root.clone(),
            shared_root: project.shared_root(),
            ports: BTreeMap::new(),
        }
    }

    pub fn load(home: &Path, name: &str) -> Result<Option<Self>> {
        files::load_unless_damaged(&path(home, name, "json"))
    }

    pub fn store(&self, home: &Path, name: &str) -> Result<()> {
        files::store(&path(home, name, "json"), self)
    }

    /// Whether this stored file is `caller`'s. git knows where a worktree has moved to, and does not
    /// know one that only claims another's `.git`.
    pub fn is_for(&self, caller: &Self) -> bool {
        let has_moved = || self.present_folder().as_ref() == Some(&caller.project);
        self.of == caller.of && self.owner == caller.owner && (self.project == caller.project || has_moved())
    }

    /// For a worktree's cluster, where the project is now. This runs git.
    pub fn present_folder(&self) -> Option<PathBuf> {
        let Owner::Worktree { id, subfolder } = &self.owner else { return None };
        id.top()?.join(subfolder).canonicalize().ok()
    }

    /// Reserves the name, and a port for each that is `wanted`: the one that it had or else that very one,
    /// unless something else has it. `foreign` gives the ports of other clusters, and `open` holds those on
    /// which this one listens.
    pub async fn claim(
        &self,
        home: &Path,
        name: &str,
        wanted: &BTreeSet<u16>,
        open: &BTreeSet<u16>,
        foreign: impl FnOnce() -> BTreeSet<u16>,
    ) -> Result<Self> {
        let _lock = lock(home).await?;
        let stored = Self::load(home, name)?;
        ensure!(
            stored.as_ref().is_none_or(|stored| stored.is_for(self)),
            "another worktree has just taken the name {name}; run this again"
        );
        let mut ports = stored.map(|stored| stored.ports).unwrap_or_default();
        ports.retain(|wish, _| wanted.contains(wish));
        if wanted.iter().any(|wish| !ports.get(wish).is_some_and(|port| open.contains(port))) {
            let foreign = foreign();
            for &wish in wanted {
                let earlier = ports.remove(&wish);
                // A throwaway must not stand in the way of a cluster that is started meanwhile.
                let preferred = earlier.or((!matches!(self.owner, Owner::Call(_))).then_some(wish));
                let is_taken = |port| foreign.contains(&port) || ports.values().any(|own| *own == port);
                let port = match earlier.filter(|port| open.contains(port)) {
                    Some(port) => port,
                    None => ports::pick(preferred, is_taken)?,
                };
                ports.insert(wish, port);
            }
        }
        let claimed = Self { ports, ..self.clone() };
        claimed.store(home, name)?;
        Ok(claimed)
    }

    /// The settings with the ports that it was given. One that it has not been given yet is left out.
    pub fn granted(&self, wanted: &ClusterConfig) -> ClusterConfig {
        let real = |wish: &u16| self.ports.get(wish).copied();
        ClusterConfig {
            ports: wanted.ports.iter().filter_map(|(wish, node)| Some((real(wish)?, *node))).collect(),
            ingress: wanted.ingress.as_ref().and_then(real),
            ..wanted.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use xianyun_cli_def::config::check_name;

    use super::*;

    #[test]
    fn any_folder_gives_a_valid_name() {
        let long = "a-".repeat(19) + "bc";
        for (project, folder, name) in [
            ("shop", "b", "shop-b"),
            ("shop", "Shop.Fix_Login", "shop-fix-login"),
            ("shop", "shop", "shop-copy"),
            ("shop", "仙云", "shop-copy"),
            (&long, "--a very long name of a folder", "a-a-a-a-a-a-a-a-a-a-a-a-a-very-long-na"),
        ] {
            assert_eq!(joined(project, folder), name);
            assert_eq!(check_name(name), Ok(()));
        }
    }
}
