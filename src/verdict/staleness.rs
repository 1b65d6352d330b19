//! Whether the cluster runs what the files say.

use std::collections::BTreeMap;

use anyhow::Result;
use xianyun_cli_def::workloads::{Failure, Reason};

use crate::deploy::ledger::{Entry, Progress};
use crate::deploy::plan::DeployerSnapshot;
use crate::deploy::{Target, stamps};
use crate::k8s::json::Fields;
use crate::k8s::rollout::{FAILURES_SHOWN, GONE};

/// Why the cluster does not hold what the deployer's files say, so that its pods prove nothing.
pub fn why_not_current(
    target: &Target,
    name: &str,
    entry: &Entry,
    archived: &BTreeMap<String, String>,
) -> Option<Failure> {
    let changed_image = entry.images.iter().find(|(image, id)| archived.get(*image) != Some(id));
    let outdated = |what: &str| {
        Some(Failure::new(
            name,
            Reason::Outdated,
            format!("{what} changed since the last `deploy`; run it again"),
        ))
    };
    match (&entry.progress, changed_image) {
        (Progress::Applying, _) => {
            Some(Failure::new(name, Reason::NotDeployed, "its last `deploy` was interrupted; run it again"))
        }
        _ if entry.inputs != DeployerSnapshot::read(&target.project, name).digest() => {
            outdated("its files have")
        }
        (Progress::Rejected(failure), _) => Some((**failure).clone()),
        (_, Some((image, _))) => outdated(&format!("the image {image} has")),
        _ => None,
    }
}

/// What its pods rely on and is gone, or has been changed by another deployer.
pub async fn changes_in_the_cluster(target: &Target, name: &str, entry: &Entry) -> Result<Vec<Failure>> {
    let own = entry.objects.iter().filter(|id| !id.is_workload()).map(|id| (id.clone(), None));
    let borrowed = entry.borrowed.iter().map(|(id, content)| (id.clone(), Some(content)));
    let (ids, contents): (Vec<_>, Vec<_>) = own.chain(borrowed).unzip();
    let live = target.api.get_all(&ids).await?;
    let failures = ids.iter().zip(contents).zip(live).filter_map(|((id, content), live)| {
        let (reason, message) = match (content, live.filter(|live| !live.is_terminating())) {
            (None, None) => (Reason::NotDeployed, GONE),
            (Some(content), live) if live.as_ref().map(stamps::content).as_ref() != Some(content) => (
                Reason::Outdated,
                "it has changed since the pods that use it were deployed; `deploy` restarts them",
            ),
            _ => return None,
        };
        Some(Failure { object: Some(id.to_string()), ..Failure::new(name, reason, message) })
    });
    Ok(failures.take(FAILURES_SHOWN).collect())
}
