//! The kinds of risk, and their words in a question.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::application::{HostAccess, Node};
use crate::session::Impact;
use crate::session::output::{clip, some_of};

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
    ReplacesDefinition,
    GrantsRights,
}

impl Danger {
    fn consequence(self) -> &'static str {
        match self {
            Self::DeletesData => "This deletes objects that hold data.",
            Self::LoosensPodSecurity => "This loosens Pod Security, so pods may take over the node.",
            Self::MountsHostPath => {
                "This gives pods files of the host. No checkpoint holds those, so what pods do to them cannot be undone."
            }
            Self::ReplacesDefinition => {
                "This replaces a CustomResourceDefinition, so stored objects may lose fields."
            }
            Self::GrantsRights => {
                "This gives pods power over the cluster, and so over the machines that it runs on."
            }
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::DeletesData => "Deletes",
            Self::LoosensPodSecurity => "Loosens Pod Security",
            Self::MountsHostPath => "Mounts a hostPath",
            Self::ReplacesDefinition => "Replaces",
            Self::GrantsRights => "Grants rights",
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
    let new = risks.difference(approved).map(|(danger, what)| format!("{}: {what}", danger.label()));
    let new: Vec<String> = new.collect();
    (!new.is_empty()).then(|| {
        anyhow::anyhow!(
            "this needs a confirmation that the command did not start with; run it again to be asked. {}",
            some_of(&new)
        )
    })
}

/// How an object reaches into the node, beyond what the `baseline` level allows.
pub fn reach(body: &Value) -> Risks {
    let risk = |access| match access {
        HostAccess::Path(path) => Some((Danger::MountsHostPath, path)),
        HostAccess::Switch(name) => Some((Danger::LoosensPodSecurity, name)),
        HostAccess::Capability(name) if BASELINE_CAPABILITIES.contains(&&*name) => None,
        HostAccess::Capability(name) => {
            Some((Danger::LoosensPodSecurity, format!("capability {}", clip(&name, 40))))
        }
    };
    Node::of(body).host_access.into_iter().filter_map(risk).collect()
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
}
