//! The one place that knows how earlier releases stored a native cluster.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::launch::LaunchConfig;
use crate::cluster::host_paths::Approvals;
use crate::sys::files;

/// Gives `plan.json` the fields that it has gained. A supervisor that still runs ignores them. The owners
/// of a node's files change at its next start, in `machine::node_owners`.
pub fn run(dir: &Path) -> Result<()> {
    let Some(mut plan) = files::load_unless_damaged::<Value>(&LaunchConfig::path(dir))? else {
        return Ok(());
    };
    if plan.get("private").is_some() {
        return Ok(());
    }
    plan["private"] = json!([]);
    if plan["node"].is_object() {
        Approvals { are_unknown: true, ..Approvals::load(dir)? }.store(dir)?;
    }
    if plan.get("network").is_none() {
        plan["network"] = false.into();
        // Only root could have a node then.
        if let Some(node) = plan["node"].as_object_mut() {
            node.extend([("containerd_major".to_owned(), json!(0)), ("cgroups".to_owned(), json!("own"))]);
        }
    }
    // One that is damaged is made anew by the next start.
    serde_json::from_value::<LaunchConfig>(plan).map_or(Ok(()), |config| config.store(dir))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_from_before_the_network_keeps_all_that_it_had() {
        let node = json!({"containerd": "/c", "ctr": "/t", "ip": "/i", "busybox": "/b", "cni": "/n", "snapshotter": "native"});
        let mut plan = json!({"format": 1, "programs": {"etcd": "/e"}, "api_port": 20001, "ports": {"80": 30080}, "node": node});
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(LaunchConfig::path(dir.path()), plan.to_string()).unwrap();
        run(dir.path()).unwrap();

        let mut migrated = json!(LaunchConfig::load(dir.path()).unwrap());
        for (old, new) in [(plan["node"].take(), migrated["node"].take()), (plan, migrated)] {
            assert!(
                old.as_object().unwrap().iter().all(|(key, value)| key == "format" || new[key] == *value),
                "{new}"
            );
        }
    }
}
