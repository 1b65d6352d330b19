//! kustomize's two kinds of patch, applied to values that know where they are written.

use crate::k8s::location;
use crate::k8s::yaml::{Content, Node};

/// The key by which a built-in kind's list is merged. Any other list is replaced.
fn merge_key(list: &str, item: &Node) -> Option<&'static str> {
    Some(match list {
        "containers"
        | "initContainers"
        | "ephemeralContainers"
        | "env"
        | "volumes"
        | "imagePullSecrets"
        | "secrets"
        | "webhooks"
        | "resourceClaims"
        | "schedulingGates" => "name",
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "hostAliases" => "ip",
        "topologySpreadConstraints" => "topologyKey",
        "ports" if item.get("containerPort").is_some() => "containerPort",
        "ports" => "port",
        _ => return None,
    })
}

/// A strategic merge. Gives false if it deletes the object.
pub fn merge(object: &mut Node, patch: &Node) -> bool {
    let mut patch = patch.clone();
    // These only say which object is meant.
    patch.remove("apiVersion");
    patch.remove("kind");
    if let Some(metadata) = patch.get_mut("metadata") {
        metadata.remove("name");
        metadata.remove("namespace");
    }
    let merges_lists = matches!(
        object.text_at(&["apiVersion"]).split('/').next(),
        Some("v1" | "apps" | "batch" | "admissionregistration.k8s.io")
    );
    merge_into(object, &patch, "", merges_lists)
}

fn merge_into(old: &mut Node, patch: &Node, name: &str, merges_lists: bool) -> bool {
    let is_replaced = patch.text_at(&["$patch"]) == "replace"
        || patch.items().iter().any(|item| item.text_at(&["$patch"]) == "replace");
    let key = patch.items().first().and_then(|item| merge_key(name, item)).filter(|_| merges_lists);
    match (&mut old.content, &patch.content, key) {
        (_, Content::Null, _) => return false,
        _ if patch.text_at(&["$patch"]) == "delete" => return false,
        _ if is_replaced => *old = patch.clone(),
        (Content::Map(_), Content::Map(entries), _) => {
            for (key, value) in entries {
                let mut merged = old.remove(key).unwrap_or(value.holding(Content::Null));
                if merge_into(&mut merged, value, key, merges_lists) {
                    old.set(key, merged);
                }
            }
        }
        // kustomize puts the patch's items first.
        (Content::List(rest), Content::List(items), Some(key)) => {
            let mut merged = Vec::new();
            for item in items {
                let mut item = item.clone();
                let at = rest.iter().position(|it| it.text_at(&[key]) == item.text_at(&[key]));
                let mut one = at.map_or(item.holding(Content::Null), |at| rest.remove(at));
                if at.is_some() {
                    item.remove(key);
                }
                if merge_into(&mut one, &item, "", merges_lists) {
                    merged.push(one);
                }
            }
            rest.splice(..0, merged);
        }
        _ => *old = patch.clone(),
    }
    true
}

/// One operation of a JSON patch. `None` if its path leads nowhere.
pub fn operate(object: &mut Node, operation: &Node) -> Option<()> {
    fn parent<'a>(object: &'a mut Node, pointer: &str) -> Option<(&'a mut Node, String)> {
        let mut steps = location::steps(pointer);
        let last = steps.pop()?;
        Some((steps.iter().try_fold(object, |node, step| node.get_mut(step))?, last))
    }
    let kind = operation.text_at(&["op"]);
    let value = match kind {
        "test" => return Some(()),
        "move" => parent(object, operation.text_at(&["from"])).and_then(|(node, step)| node.remove(&step))?,
        _ => operation.get("value").cloned().unwrap_or(operation.holding(Content::Null)),
    };
    let (parent, step) = parent(object, operation.text_at(&["path"]))?;
    // kustomize lets `replace` add a key to a map.
    if kind == "remove" || kind == "replace" && !parent.items().is_empty() {
        parent.remove(&step)?;
    }
    match &mut parent.content {
        _ if kind == "remove" => {}
        Content::List(items) if step == "-" => items.push(value),
        Content::List(items) => items.insert(step.parse().ok().filter(|&at| at <= items.len())?, value),
        _ => parent.set(&step, value),
    }
    Some(())
}
