//! What all of a project's deployers hold, which one deployer needs to know about the others.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::Environment;
use super::ledger::Entry;
use crate::k8s::object::{Id, Object};
use crate::project::namespace_or_default;
use crate::sys::files;

#[derive(Default)]
pub struct Declared {
    /// The [`Id::text_key`] of each object.
    keys: HashSet<String>,
    namespaces: HashSet<String>,
    /// For each ConfigMap and Secret that is about to be deployed: its deployer and [`data`].
    planned: HashMap<String, (String, String)>,
    /// Whether the call has `--prune`.
    prunes_all: bool,
    /// A deployer that cannot be rendered. Any leftover may have moved there.
    pub unreadable: Option<String>,
}

impl Declared {
    pub fn new(env: &Environment, prunes_all: bool) -> Self {
        let config = &env.project.config;
        let named = config.deployers.values().map(|deployer| &deployer.namespace);
        let named = named.chain(config.checks.values().map(|check| &check.namespace));
        let namespaces = named.map(|namespace| namespace_or_default(namespace).to_owned()).collect();
        Self { namespaces, prunes_all, ..Self::default() }
    }

    /// What the deployers held when they were last deployed.
    pub fn of_entries<'a>(env: &Environment, entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut declared = Self::new(env, false);
        declared.add(entries.into_iter().flat_map(|entry| &entry.objects));
        declared
    }

    pub fn add<'a>(&mut self, ids: impl IntoIterator<Item = &'a Id>) {
        for id in ids {
            self.keys.insert(id.text_key());
            self.namespaces.insert(id.namespace.clone());
        }
    }

    /// Adds the objects of a deployer that the call deploys.
    pub fn plan(&mut self, deployer: &str, objects: &[Object]) {
        self.add(objects.iter().map(|object| &object.id));
        for Object { id, body, .. } in objects.iter().filter(|object| object.id.is_configuration()) {
            self.planned.insert(id.text_key(), (deployer.to_owned(), data(body)));
        }
    }

    /// For when the deployers that others borrow from have been applied.
    pub fn without_plans(self) -> Self {
        Self { planned: HashMap::new(), ..self }
    }

    /// Whether some deployer holds it or, if it is a namespace, something in it.
    pub fn holds(&self, id: &Id) -> bool {
        self.keys.contains(&id.text_key())
            || (id.group_kind() == ("", "Namespace") && self.namespaces.contains(&id.name))
    }

    /// The deployer that is about to apply a ConfigMap or Secret, and its [`data`].
    pub fn planned(&self, id: &Id) -> Option<&(String, String)> {
        self.planned.get(&id.text_key())
    }

    /// Whether the leftovers of a deployer with this `prune` are deleted.
    pub fn may_prune(&self, prune: bool) -> bool {
        (prune || self.prunes_all) && self.unreadable.is_none()
    }
}

/// A digest of what a ConfigMap or Secret holds.
pub fn data(body: &Value) -> String {
    files::digest([&body["data"], &body["binaryData"]].map(Value::to_string))
}
