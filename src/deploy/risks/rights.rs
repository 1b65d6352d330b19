//! How an object gives pods power over the cluster. That matters where the cluster's administrator
//! can reach the user's machine, or other people's work.

use anyhow::Result;
use serde_json::Value;

use crate::application::Node;
use crate::k8s::api::{Api, status_of};
use crate::k8s::json::Fields;
use crate::k8s::object::{Id, Object};

const RBAC: &str = "rbac.authorization.k8s.io";
const READS: [&str; 3] = ["get", "list", "watch"];
/// A `get` of one of these runs a command, or passes any request on.
const CONNECTIONS: [&str; 5] = ["exec", "attach", "portforward", "proxy", "*"];

/// Whether [`granted`] may find anything.
pub fn may_grant(Object { id, body, .. }: &Object) -> bool {
    id.group_kind().0 == RBAC || by_itself(id, body).is_some()
}

/// The power that an object gives, in words. A binding's role is among `all`, or in the cluster.
pub async fn granted(api: &Api, Object { id, body, .. }: &Object, all: &[Object]) -> Result<Option<String>> {
    if !matches!(id.group_kind(), (RBAC, "RoleBinding" | "ClusterRoleBinding")) {
        return Ok(by_itself(id, body));
    }
    let [kind, name] = ["kind", "name"].map(|key| body["roleRef"][key].text());
    let namespace = if kind == "Role" { &*id.namespace } else { "" };
    let role = Id::new(&format!("{RBAC}/v1"), kind, namespace, name);
    let is_harmless = match all.iter().find(|object| object.id.key() == role.key()) {
        Some(object) => by_itself(&role, &object.body).is_none(),
        None => match api.get(&role).await {
            Err(error) if status_of(&error) == Some(403) => false,
            // One that is not there yet may come with any rules.
            live => live?.is_some_and(|live| of_rules(&live).is_none()),
        },
    };
    Ok((!is_harmless).then(|| format!("it binds {}", role.short())))
}

fn by_itself(id: &Id, body: &Value) -> Option<String> {
    let what = match id.group_kind() {
        (RBAC, _) if body["aggregationRule"].is_object() => "it takes the rules of other roles",
        (RBAC, _) => of_rules(body)?,
        ("admissionregistration.k8s.io", kind)
            if kind.contains("Webhook") || kind.starts_with("Mutating") =>
        {
            "it sees or changes the objects that others write"
        }
        ("apiregistration.k8s.io", _) => "it answers a part of the cluster's API",
        _ if id.namespace == "kube-system" && !Node::of(body).images.is_empty() => {
            "its pods can use the accounts of the cluster's own controllers"
        }
        _ => return None,
    };
    Some(what.to_owned())
}

fn of_rules(role: &Value) -> Option<&'static str> {
    let has = |rule: &Value, key: &str, test: &dyn Fn(&str) -> bool| {
        rule[key].list().iter().any(|it| test(it.text()))
    };
    let connects = |name: &str| name.split_once('/').is_some_and(|(_, part)| CONNECTIONS.contains(&part));
    let is_core = |rule: &&Value| has(rule, "apiGroups", &|group| matches!(group, "" | "*"));
    let rules = role["rules"].list();
    if rules
        .iter()
        .any(|rule| has(rule, "verbs", &|verb| !READS.contains(&verb)) || has(rule, "resources", &connects))
    {
        Some("it allows writes")
    } else {
        let reads_secrets = |rule: &Value| has(rule, "resources", &|name| matches!(name, "secrets" | "*"));
        rules.iter().filter(is_core).any(reads_secrets).then_some("it allows reading Secrets")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_role_that_only_reads_is_harmless_unless_it_reads_secrets() {
        for (group, resource, verb, found) in [
            ("", "pods", "list", None),
            ("", "pods/log", "get", None),
            ("apps", "*", "watch", None),
            ("", "configmaps", "update", Some("it allows writes")),
            ("", "serviceaccounts", "impersonate", Some("it allows writes")),
            ("apps", "deployments", "*", Some("it allows writes")),
            ("", "pods/exec", "get", Some("it allows writes")),
            ("", "nodes/proxy", "get", Some("it allows writes")),
            ("", "secrets", "list", Some("it allows reading Secrets")),
            ("*", "*", "get", Some("it allows reading Secrets")),
        ] {
            let role = json!({"rules": [{"apiGroups": [group], "resources": [resource], "verbs": [verb]}]});
            assert_eq!(of_rules(&role), found, "{role}");
        }
    }
}
