//! What xianyun's own ingress controller says about the Ingresses and routes that it has read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::object::Id;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Served {
    /// What the controller writes into the status of an Ingress.
    pub address: String,
    pub faults: Vec<Fault>,
    /// The Ingresses whose TLS Secret could not be loaded.
    pub without_certificate: Vec<Id>,
    /// The routers of the Gateway API by name, with why one does not work. A route's status does not say.
    pub routers: BTreeMap<String, Option<String>>,
}

/// An Ingress, or a part of one, that is not served.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub ingress: Id,
    /// A JSON pointer.
    pub field: String,
    pub reason: String,
}

impl Served {
    pub fn at(address: String) -> Self {
        Self { address, ..Self::default() }
    }

    /// Whether all is served as it is written.
    pub fn is_sound(&self) -> bool {
        self.faults.is_empty()
            && self.without_certificate.is_empty()
            && self.routers.values().all(Option::is_none)
    }

    /// Whether the controller has loaded any rule of a route. It writes the status before that.
    pub fn has_loaded(&self, route: &Id) -> bool {
        self.routers_of(route).next().is_some()
    }

    /// The index of a route's rule that does not work, and why.
    pub fn broken_rule(&self, route: &Id) -> Option<(&str, &str)> {
        // The name ends in the rule's index and a hash.
        self.routers_of(route).find_map(|(name, reason)| name.rsplit('-').nth(1).zip(reason.as_deref()))
    }

    fn routers_of(&self, route: &Id) -> impl Iterator<Item = (&String, &Option<String>)> {
        let whole = format!("{}-{}-{}-gw", route.kind.to_lowercase(), route.namespace, route.name);
        let words = whole.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let start = Vec::from_iter(words).join("-") + "-";
        self.routers.iter().filter(move |(name, _)| name.starts_with(&start))
    }
}
