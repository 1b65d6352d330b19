//! What in a deployer's objects needs a person's yes.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use serde_json::Value;

use super::Target;
use super::source::helm;
use crate::k8s::json::{self, Fields};
use crate::k8s::object::{Id, Object};
use crate::session::Impact;
use crate::session::output::clip;

const LEVEL: &str = "pod-security.kubernetes.io/enforce";
const VERSION: &str = "pod-security.kubernetes.io/enforce-version";

/// What the `baseline` Pod Security level lets a container add.
const BASELINE_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Danger {
    DeletesData,
    LoosensPodSecurity,
    MountsHostPath,
}

impl Danger {
    fn consequence(self) -> &'static str {
        match self {
            Self::DeletesData => "This deletes objects that hold data, which cannot be undone.",
            Self::LoosensPodSecurity => "This loosens Pod Security, so pods may take over the node.",
            Self::MountsHostPath => "This gives pods files of the node, which may be this machine.",
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::DeletesData => "Deletes",
            Self::LoosensPodSecurity => "Loosens Pod Security",
            Self::MountsHostPath => "Mounts a hostPath",
        }
    }
}

pub type Risks = BTreeSet<(Danger, String)>;

/// One sentence for each kind of danger.
pub fn consequences(risks: &Risks) -> Vec<&'static str> {
    let mut sentences: Vec<_> = risks.iter().map(|(danger, _)| danger.consequence()).collect();
    sentences.dedup();
    sentences
}

/// Adds the risks to a question.
pub fn describe(impact: Impact, risks: &Risks) -> Impact {
    let impact = consequences(risks).into_iter().fold(impact, Impact::ask);
    risks.iter().fold(impact, |impact, (danger, what)| impact.detail(danger.label(), what))
}

/// The error for a risk that has turned up since the question was, or was not, asked.
pub fn unapproved(risks: &Risks, approved: &Risks) -> Option<anyhow::Error> {
    let (danger, what) = risks.difference(approved).next()?;
    Some(anyhow::anyhow!(
        "this needs a confirmation that the command did not start with; run it again to be asked. {}: {what}",
        danger.label()
    ))
}

/// The risks of applying these objects to the cluster as it is now.
pub async fn find(target: &Target, objects: &[Object], release: Option<&helm::Release<'_>>) -> Result<Risks> {
    let mut risks = Risks::new();
    for object in objects {
        let id = &object.id;
        let is_hook = release.is_some() && object.is_helm_hook();
        let live = if id.holds_data() || is_hook { target.api.get(id).await? } else { None };
        let mut add = |danger, what: String| risks.insert((danger, format!("{id}: {what}")));

        // A volume that exists is not made again. A pod's use of the node is asked about every
        // time, since what the pod does there may have changed.
        let standing = live.as_ref().filter(|_| id.namespace.is_empty()).map(reach).unwrap_or_default();
        for (danger, what) in reach(&object.body).difference(&standing) {
            add(*danger, what.clone());
        }
        if id.group_kind() == ("", "Namespace")
            && let Some(what) = loosening(&object.body, live.as_ref())
        {
            add(Danger::LoosensPodSecurity, what);
        }
        if id.holds_data() && !object.body["metadata"]["ownerReferences"].list().is_empty() {
            add(Danger::DeletesData, "ownerReferences delete it along with its owner".to_owned());
        }
        let is_anothers = |live: &Value| release.is_some_and(|release| !release.made(live));
        if is_hook && live.is_some_and(|live| id.holds_data() || is_anothers(&live)) {
            add(Danger::DeletesData, "as a helm hook it is deleted and made anew".to_owned());
        }
    }
    if let Some(release) = release {
        for (id, _) in pruned(target, objects, release, Id::holds_data).await? {
            risks.insert((Danger::DeletesData, format!("{id}: the chart no longer holds it")));
        }
    }
    Ok(risks)
}

/// The live objects, of those that `matters` picks, that helm deletes on upgrading to `objects`.
pub async fn pruned(
    target: &Target,
    objects: &[Object],
    release: &helm::Release<'_>,
    matters: fn(&Id) -> bool,
) -> Result<Vec<(Id, Value)>> {
    let staying: HashSet<_> = objects
        .iter()
        .filter(|object| !object.is_helm_hook() && !helm::is_in_crds_folder(object))
        .map(|object| object.id.key())
        .collect();
    let mut leaving = release.installed().await?;
    leaving.retain(|id| matters(id) && !staying.contains(&id.key()));
    let live = target.api.get_all(&leaving).await?;
    let pairs = leaving.into_iter().zip(live);
    Ok(pairs.filter_map(|(id, live)| Some((id, live.filter(|live| !helm::is_kept(live))?))).collect())
}

/// How an object reaches into the node. It looks at any depth, so that it also finds the pod
/// templates in CronJobs and custom resources.
fn reach(body: &Value) -> Risks {
    let mut risks = Risks::new();
    let is_volume = body["kind"] == "PersistentVolume";
    json::walk(body, &mut |key, value| match key {
        "hostPath" | "local" if key == "hostPath" || is_volume => {
            if let Some(path) = value["path"].as_str() {
                risks.insert((Danger::MountsHostPath, path.to_owned()));
            }
        }
        "privileged" | "hostPID" | "hostIPC" | "hostNetwork" if *value == true => {
            risks.insert((Danger::LoosensPodSecurity, key.to_owned()));
        }
        "capabilities" => {
            let added = value["add"].list().iter().map(Fields::text);
            for name in added.filter(|name| !BASELINE_CAPABILITIES.contains(name)) {
                risks.insert((Danger::LoosensPodSecurity, format!("capability {}", clip(name, 40))));
            }
        }
        _ => {}
    });
    risks
}

/// How a Namespace would enforce less than it does. No label counts as `baseline`.
fn loosening(wanted: &Value, live: Option<&Value>) -> Option<String> {
    let live = live.unwrap_or(&Value::Null);
    let level = |namespace: &Value| match namespace.label(LEVEL) {
        "restricted" => (2, "restricted"),
        "" | "baseline" => (1, "baseline"),
        _ => (0, "privileged"),
    };
    let (before, after) = (level(live), level(wanted));
    let version = wanted.label(VERSION);
    if after < before {
        Some(format!("from {} to {}", before.1, after.1))
    } else if !matches!(version, "" | "latest") && version != live.label(VERSION) {
        Some(format!("the rules of {version}"))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reach_is_found_at_any_depth_but_not_in_a_schema() {
        let pod = json!({
            "hostPID": true,
            "hostNetwork": false,
            "volumes": [{"hostPath": {"path": "/srv"}}],
            "containers": [{"securityContext": {"capabilities": {"add": ["KILL", "SYS_ADMIN"]}}}],
        });
        let found = reach(&json!({"kind": "CronJob", "spec": {"jobTemplate": {"spec": pod}}}));
        let found: Vec<&str> = found.iter().map(|(_, what)| what.as_str()).collect();
        assert_eq!(found, ["capability SYS_ADMIN", "hostPID", "/srv"]);

        assert_eq!(reach(&json!({"kind": "PersistentVolume", "spec": {"local": {"path": "/"}}})).len(), 1);
        assert!(reach(&json!({"hostPath": {"properties": {"path": {"type": "string"}}}})).is_empty());
    }

    #[test]
    fn only_a_step_down_is_a_loosening() {
        let at = |level: &str| json!({"metadata": {"labels": {LEVEL: level}}});
        assert_eq!(loosening(&at("privileged"), None).unwrap(), "from baseline to privileged");
        assert!(loosening(&json!({}), Some(&at("restricted"))).is_some());
        assert!(loosening(&json!({"metadata": {"labels": {VERSION: "v1.0"}}}), None).is_some());
        assert!(loosening(&at("privileged"), Some(&at("privileged"))).is_none());
        assert!(loosening(&at("restricted"), None).is_none());
    }
}
