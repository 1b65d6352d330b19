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
    /// Why a router of the Gateway API does not work, by its name. A route's status does not say.
    broken_routers: BTreeMap<String, String>,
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
        self.faults.is_empty() && self.without_certificate.is_empty() && self.broken_routers.is_empty()
    }

    pub fn note_broken_router(&mut self, name: &str, reason: String) {
        self.broken_routers.insert(name.to_owned(), reason);
    }

    /// The index of a route's rule that does not work, and why.
    pub fn broken_rule(&self, route: &Id) -> Option<(&str, &str)> {
        let whole = format!("{}-{}-{}-gw", route.kind.to_lowercase(), route.namespace, route.name);
        let words = whole.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let start = Vec::from_iter(words).join("-") + "-";
        // The name ends in the rule's index and a hash.
        let (name, reason) = self.broken_routers.iter().find(|(name, _)| name.starts_with(&start))?;
        Some((name.rsplit('-').nth(1)?, reason))
    }
}
