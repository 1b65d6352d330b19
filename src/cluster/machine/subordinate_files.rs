//! Files that belong to an ordinary user's subordinate ids, which only a user namespace can delete.

use std::path::Path;

use anyhow::Result;

use crate::sys::{files, spawn};

/// Deletes a folder that a pod or a build has written in, so that its files may belong to subordinate ids.
pub async fn remove_tree(folder: &Path) -> Result<()> {
    let owned = folder.to_owned();
    match files::blocking(move || files::remove(&owned)).await {
        Err(_) if cfg!(target_os = "linux") && !rustix::process::geteuid().is_root() => {
            spawn::output(spawn::myself()?.args(["cluster-supervisor", "--remove"]).arg(folder))
                .await
                .map(drop)
        }
        other => other,
    }
}

/// Deletes a folder from inside a user namespace, where subordinate ids are this user's.
pub fn remove_as_owner(folder: &Path) -> Result<u8> {
    #[cfg(target_os = "linux")]
    match super::needs::find_for_builds() {
        Ok(tools) => tools.ids.enter()?,
        Err(missing) => {
            anyhow::bail!("deleting {} needs {}", folder.display(), super::needs::explain(&missing))
        }
    }
    files::remove(folder).map(|()| 0)
}
