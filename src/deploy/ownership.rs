//! Who set each field of a live object, as its `managedFields` tell.

use serde_json::{Map, Value, json};

use crate::k8s::json::Fields;

/// The field manager of what xianyun applies itself.
pub const MANAGER: &str = "xianyun";

/// How the field managers of the tools that people edit a cluster with begin. Browsers and Lens
/// go by their HTTP clients.
const HAND_TOOLS: [&str; 8] =
    ["kubectl", "k9s", "dashboard", "headlamp", "Mozilla", "node-fetch", "curl", "Wget"];
/// Words in the field managers of controllers.
const CONTROLLER_WORDS: [&str; 9] = [
    "controller",
    "operator",
    "manager",
    "injector",
    "autoscaler",
    "webhook",
    "scheduler",
    "kubelet",
    "kube-",
];

/// Left by `kubectl rollout restart`. Taking it away would only restart the pods again.
pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// The annotations that kubectl keeps its own notes in.
pub const KUBECTL_NOTES: [&str; 2] =
    ["kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision"];

#[derive(Clone, Copy, PartialEq)]
enum Writer {
    /// The deployer's own manager.
    Deployer,
    Hand,
    Controller,
    /// Any other program. It may add fields, but not change those that the files set.
    Other,
}

/// A set of fields, in the API's `FieldsV1` form.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet(Value);

impl FieldSet {
    pub fn is_empty(&self) -> bool {
        self.0.as_object().is_none_or(Map::is_empty)
    }

    pub fn union(mut self, other: &Self) -> Self {
        merge(&mut self.0, &other.0);
        self
    }

    /// Adds the field below these keys, and all that `object` holds in it.
    pub fn insert(&mut self, object: &Value, path: &[&str]) {
        fn all_of(value: &Value) -> Value {
            let Some(fields) = value.as_object() else { return json!({}) };
            let inner = fields.iter().map(|(key, value)| (format!("f:{key}"), all_of(value)));
            inner.chain([(".".to_owned(), json!({}))]).collect()
        }
        let field = all_of(path.iter().fold(object, |value, key| &value[key]));
        merge(&mut self.0, &path.iter().rev().fold(field, |inner, key| json!({format!("f:{key}"): inner})));
    }

    pub fn contains(&self, path: &[&str]) -> bool {
        !path.iter().fold(&self.0, |set, key| &set[format!("f:{key}")]).is_null()
    }

    pub fn remove(&mut self, path: &[&str]) {
        fn remove(set: &mut Value, path: &[&str]) {
            let (Some(fields), [first, rest @ ..]) = (set.as_object_mut(), path) else { return };
            let key = format!("f:{first}");
            let Some(inner) = fields.get_mut(&key) else { return };
            remove(inner, rest);
            if rest.is_empty() || inner.as_object().is_some_and(|inner| inner.keys().all(|key| key == ".")) {
                fields.remove(&key);
            }
        }
        remove(&mut self.0, path);
    }

    /// Takes these fields out of an object, apart from those that are also in `kept`.
    pub fn strip(&self, object: &mut Value, kept: &Self) {
        strip(object, &self.0, &kept.0);
    }

    /// Copies these fields where `to` has none. Lists are copied whole or not at all.
    pub fn copy(&self, from: &Value, to: &mut Value) {
        fn copy(set: &Value, from: &Value, to: &mut Value) {
            for (key, inner) in set.as_object().into_iter().flatten() {
                let Some(name) = key.strip_prefix("f:").filter(|name| !from[name].is_null()) else {
                    continue;
                };
                if !(to.is_object() || to.is_null()) {
                    return;
                } else if from[name].is_object() && inner.as_object().is_some_and(|inner| !inner.is_empty()) {
                    copy(inner, &from[name], &mut to[name]);
                } else if to[name].is_null() {
                    to[name] = from[name].clone();
                }
            }
        }
        copy(&self.0, from, to);
    }
}

fn merge(set: &mut Value, other: &Value) {
    for (key, inner) in other.as_object().into_iter().flatten() {
        let own = &mut set[key];
        if own.is_null() {
            *own = json!({});
        }
        merge(own, inner);
    }
}

fn strip(value: &mut Value, set: &Value, kept: &Value) {
    for (key, inner) in set.as_object().into_iter().flatten() {
        let is_member = inner.as_object().is_some_and(|inner| inner.is_empty() || inner.contains_key("."));
        // Gives whether anything is left of the field or item.
        let strip_one = |child: &mut Value| {
            if is_member && kept[key].is_null() {
                return false;
            }
            strip(child, inner, &kept[key]);
            !(kept[key].is_null() && (*child == json!({}) || *child == json!([])))
        };
        match (key.split_at_checked(2), &mut *value) {
            (Some(("f:", name)), Value::Object(fields)) => {
                let goes = fields.get_mut(name).is_some_and(|child| !strip_one(child));
                if goes {
                    fields.remove(name);
                }
            }
            (Some((form @ ("k:" | "v:"), text)), Value::Array(items)) => {
                let wanted: Value = serde_json::from_str(text).unwrap_or_default();
                let is_meant = |item: &Value| match wanted.as_object().filter(|_| form == "k:") {
                    Some(keys) => keys.iter().all(|(key, value)| item[key] == *value),
                    None => *item == wanted,
                };
                items.retain_mut(|item| !is_meant(item) || strip_one(item));
            }
            _ => {}
        }
    }
}

/// One deployer's view of who owns what in a live object.
#[derive(Clone, Copy)]
pub struct Owners<'a> {
    pub live: &'a Value,
    /// The deployer's field manager.
    pub manager: &'a str,
    /// What was done by hand up to this time of the API server's is left alone.
    pub accepted_until: &'a str,
}

impl Owners<'_> {
    fn writer(&self, entry: &Value) -> Writer {
        let (manager, subresource) = (entry["manager"].text(), entry["subresource"].text());
        if !matches!(subresource, "" | "scale") {
            Writer::Controller
        } else if manager == self.manager {
            Writer::Deployer
        } else if is_hand_tool(manager) {
            if entry["time"].text() > self.accepted_until { Writer::Hand } else { Writer::Other }
        } else if subresource == "scale" || CONTROLLER_WORDS.iter().any(|word| manager.contains(word)) {
            Writer::Controller
        } else {
            Writer::Other
        }
    }

    fn fields(&self, wanted: impl Fn(Writer, &Value) -> bool) -> FieldSet {
        let mut set = FieldSet::default();
        for entry in entries(self.live).iter().filter(|entry| wanted(self.writer(entry), entry)) {
            merge(&mut set.0, &entry["fieldsV1"]);
        }
        set.remove(&["status"]);
        set
    }

    pub fn ours(&self) -> FieldSet {
        self.fields(|writer, _| writer == Writer::Deployer)
    }

    /// What the deployer's last server-side apply set.
    pub fn applied(&self) -> FieldSet {
        self.fields(|writer, entry| writer == Writer::Deployer && entry["operation"] == "Apply")
    }

    /// What the deployer set in another way, which an apply would never take away.
    pub fn updated(&self) -> FieldSet {
        self.fields(|writer, entry| writer == Writer::Deployer && entry["operation"] != "Apply")
    }

    pub fn by_hand(&self) -> FieldSet {
        let mut set = self.fields(|writer, _| writer == Writer::Hand);
        set.remove(&["spec", "template", "metadata", "annotations", RESTARTED_AT]);
        KUBECTL_NOTES.iter().for_each(|key| set.remove(&["metadata", "annotations", key]));
        set
    }

    pub fn by_controllers(&self) -> FieldSet {
        self.fields(|writer, _| writer == Writer::Controller)
    }

    /// What controllers and other programs set.
    pub fn foreign(&self) -> FieldSet {
        self.fields(|writer, _| matches!(writer, Writer::Controller | Writer::Other))
    }

    /// The `managedFields` in which `fields` are the deployer's and no longer anybody's by hand, so
    /// that its next apply removes those of them that the files omit.
    pub fn after_taking(&self, fields: &FieldSet) -> Vec<Value> {
        let others = entries(self.live).iter();
        let others = others.filter(|entry| matches!(self.writer(entry), Writer::Controller | Writer::Other));
        let ours = json!({
            "manager": self.manager,
            "operation": "Apply",
            "apiVersion": self.live["apiVersion"],
            "fieldsType": "FieldsV1",
            "fieldsV1": self.applied().union(fields).0,
        });
        others.cloned().chain([ours]).collect()
    }
}

/// The field manager of a helm deployer, or of any other.
pub fn manager(is_helm: bool) -> &'static str {
    if is_helm { "helm" } else { MANAGER }
}

fn is_hand_tool(manager: &str) -> bool {
    HAND_TOOLS.iter().any(|tool| manager.starts_with(tool))
}

fn entries(live: &Value) -> &[Value] {
    live["metadata"]["managedFields"].list()
}

/// The last time that an object was changed by hand, if it ever was.
pub fn last_edited_by_hand(live: &Value) -> Option<&str> {
    let by_hand = entries(live).iter().filter(|entry| is_hand_tool(entry["manager"].text()));
    by_hand.map(|entry| entry["time"].text()).max()
}

/// The last time that a field manager changed an object, if it ever did.
pub fn last_written_by<'a>(live: &'a Value, manager: &str) -> Option<&'a str> {
    entries(live).iter().filter(|entry| entry["manager"] == manager).map(|entry| entry["time"].text()).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn live(entries: &[(&str, Value)]) -> Value {
        let entry = |(manager, fields): &(&str, Value)| json!({"manager": manager, "operation": "Apply", "time": "2", "fieldsV1": fields});
        json!({
            "metadata": {"managedFields": Vec::from_iter(entries.iter().map(entry))},
            "spec": {"env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}], "paused": true},
        })
    }

    fn variable(name: &str) -> Value {
        json!({"f:spec": {"f:env": {".": {}, format!(r#"k:{{"name":"{name}"}}"#): {".": {}, "f:value": {}}}}})
    }

    #[test]
    fn an_item_added_by_hand_is_stripped_and_its_list_stays() {
        let live = live(&[("xianyun", variable("A")), ("kubectl-set", variable("B"))]);
        let owners = Owners { live: &live, manager: "xianyun", accepted_until: "" };
        let mut object = live.clone();
        owners.by_hand().strip(&mut object, &owners.ours());
        assert_eq!(object["spec"], json!({"env": [{"name": "A", "value": "1"}], "paused": true}));
    }

    #[test]
    fn only_a_recent_change_with_a_persons_tool_is_by_hand() {
        for (manager, accepted_until, expected) in [
            ("kubectl-edit", "1", true),
            ("k9s", "", true),
            ("kubectl-edit", "2", false),
            ("istiod", "", false),
        ] {
            let live = live(&[(manager, variable("B"))]);
            let owners = Owners { live: &live, manager: "xianyun", accepted_until };
            assert_eq!(!owners.by_hand().is_empty(), expected, "{manager} after {accepted_until:?}");
        }
    }

    #[test]
    fn a_restart_is_no_change_by_hand() {
        let annotations = json!({".": {}, format!("f:{RESTARTED_AT}"): {}});
        let fields = json!({"f:spec": {"f:template": {"f:metadata": {"f:annotations": annotations}}}});
        let live = live(&[("kubectl-rollout", fields)]);
        assert!(Owners { live: &live, manager: "xianyun", accepted_until: "" }.by_hand().is_empty());
    }
}
