//! The user's own kubeconfig. No error here quotes it, since it holds keys.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use crate::sys::{files, paths};

fn unreadable(path: &Path) -> anyhow::Error {
    anyhow!("{} is not a readable kubeconfig; `kubectl config view` shows why", path.display())
}

/// A kubeconfig that holds one context of these files, and nothing of any other.
pub fn extract(paths: &[PathBuf], context: &str) -> Result<Kubeconfig> {
    let mut all = Kubeconfig::default();
    for path in paths.iter().filter(|path| path.exists()) {
        all = Kubeconfig::read_from(path).and_then(|next| all.merge(next)).map_err(|_| unreadable(path))?;
    }
    all.contexts.retain(|named| named.name == context);
    let chosen = all.contexts.first().and_then(|named| named.context.clone()).with_context(|| {
        let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        format!("there is no context {context} in {}", paths.join(" or "))
    })?;
    all.clusters.retain(|named| named.name == chosen.cluster);
    all.auth_infos.retain(|named| Some(&named.name) == chosen.user.as_ref());
    all.current_context = Some(context.to_owned());
    Ok(all)
}

/// The address of the one cluster in a kubeconfig.
pub fn server(kubeconfig: &Kubeconfig) -> Result<String> {
    let cluster = kubeconfig.clusters.first().and_then(|named| named.cluster.as_ref());
    cluster.and_then(|cluster| cluster.server.clone()).context("the context names no server")
}

/// Selects a context in `target`, after copying the one cluster and user of `source` into it
/// under the context's name. All other entries stay.
pub fn select(target: &Path, context: &str, source: Option<&Path>) -> Result<()> {
    // A link, as dotfile managers make, stays a link.
    let real = target.canonicalize().unwrap_or_else(|_| target.to_owned());
    ensure!(!real.starts_with(paths::home()?), "KUBECONFIG names one of xianyun's own files; unset it first");
    let owner =
        real.ancestors().find_map(|path| path.metadata().ok()).context("the kubeconfig has no folder")?;
    let written: Vec<&Path> = real.ancestors().take_while(|path| *path == real || !path.exists()).collect();
    files::create_private_dir(real.parent().context("the kubeconfig has no folder")?)?;
    let _lock = KubectlLock::take(target)?;
    let mut config = read(&real)?;
    if let Some(source) = source {
        let own = read(source)?;
        let entries = [
            ("clusters", "cluster", own["clusters"][0]["cluster"].clone()),
            ("users", "user", own["users"][0]["user"].clone()),
            ("contexts", "context", json!({"cluster": context, "user": context})),
        ];
        for (list, key, value) in entries {
            let mut kept = match config[list].take() {
                Value::Null => Vec::new(),
                Value::Array(entries) => entries,
                _ => return Err(unreadable(target)),
            };
            kept.retain(|entry| entry["name"] != context);
            kept.push(json!({"name": context, key: value}));
            config[list] = kept.into();
        }
    }
    config["current-context"] = context.into();
    files::write_private(&real, serde_saphyr::to_string(&config)?)?;
    // Under sudo, the file must not become root's.
    if rustix::process::geteuid().is_root() {
        written.iter().try_for_each(|path| chown(path, Some(owner.uid()), Some(owner.gid())))?;
    }
    Ok(())
}

fn read(path: &Path) -> Result<Value> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        other => other.with_context(|| format!("cannot read {}", path.display()))?,
    };
    match serde_saphyr::from_str(&text) {
        Ok(Value::Null) => Ok(json!({"apiVersion": "v1", "kind": "Config"})),
        Ok(config @ Value::Object(_)) => Ok(config),
        _ => Err(unreadable(path)),
    }
}

/// The file by which kubectl keeps other writers out.
struct KubectlLock(PathBuf);

impl KubectlLock {
    fn take(kubeconfig: &Path) -> Result<Self> {
        let path = kubeconfig.with_added_extension("lock");
        File::create_new(&path).with_context(|| {
            format!("cannot take {}; if no program is writing the kubeconfig, delete it", path.display())
        })?;
        Ok(Self(path))
    }
}

impl Drop for KubectlLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
