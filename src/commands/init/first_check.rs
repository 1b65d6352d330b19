//! The path to ask each Ingress host for. An API's `/` is often a 404, so a probe's path is better.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::k8s::json::Fields;
use crate::k8s::object::Object;

#[derive(Default)]
pub struct Paths {
    /// Each rule's host, path and Service.
    rules: Vec<(String, String, String)>,
    /// By Service.
    selectors: BTreeMap<String, Value>,
    /// A pod's labels, and the path of its probe.
    probes: Vec<(Value, String)>,
}

impl Paths {
    pub fn add(&mut self, Object { id, body, .. }: &Object) {
        let spec = &body["spec"];
        for rule in spec["rules"].list().iter().filter(|_| id.kind == "Ingress") {
            for path in rule["http"]["paths"].list() {
                let parts = [&rule["host"], &path["path"], &path["backend"]["service"]["name"]];
                self.rules.push(parts.map(|part| part.text().to_owned()).into());
            }
        }
        if id.kind == "Service" {
            self.selectors.insert(id.name.clone(), spec["selector"].clone());
        }
        for container in spec["template"]["spec"]["containers"].list() {
            let path = container["readinessProbe"]["httpGet"]["path"].as_str();
            self.probes
                .extend(path.map(|path| (spec["template"]["metadata"]["labels"].clone(), path.to_owned())));
        }
    }

    pub fn best_for(&self, host: &str) -> Option<&str> {
        let is_plain = |path: &str| path.starts_with('/') && !path.contains(['(', '[', '*', '$']);
        let rules = || self.rules.iter().filter(|(other, path, _)| other == host && is_plain(path));
        let probed = rules().find_map(|(_, prefix, service)| {
            let selector = self.selectors.get(service)?.as_object()?;
            let behind =
                self.probes.iter().filter(|(labels, _)| selector.iter().all(|(key, it)| labels[key] == *it));
            behind.map(|(_, path)| path).find(|path| path.starts_with(prefix))
        });
        probed.or_else(|| rules().map(|(_, path, _)| path).min_by_key(|path| path.len())).map(String::as_str)
    }
}
