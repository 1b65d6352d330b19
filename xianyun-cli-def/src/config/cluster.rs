//! The `cluster` section.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::{distinct_ports, or_empty};
use super::names::{check_context, check_path, check_registry, require};
use super::validate::Violations;

/// How the cluster is run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    /// What provides the cluster.
    pub driver: Driver,
    /// Whether the `native` driver adds a node that runs pods.
    pub pods: Pods,
    /// Image archives, loaded by `up`, and again by `deploy` when they change.
    #[serde(deserialize_with = "or_empty")]
    pub images: Vec<PathBuf>,
    /// Ports on 127.0.0.1, each with the node port that it reaches.
    #[serde(deserialize_with = "distinct_ports")]
    pub ports: BTreeMap<u16, u16>,
    /// Allows pulls, remote charts, and a route out for pods and builds, once a person has said yes.
    pub network: bool,
    /// A port on 127.0.0.1 that reaches the ingress controller.
    pub ingress: Option<u16>,
    /// For the `external` driver: where built images are pushed, such as `registry.example.com/team`.
    pub registry: Option<String>,
    /// For the `external` driver: a context in the user's own kubeconfig.
    pub context: Option<String>,
}

/// What provides the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Driver {
    /// Upstream Kubernetes as plain processes, without Docker.
    #[default]
    Native,
    /// The `kind` program, on Docker.
    Kind,
    /// A cluster that already exists.
    External,
}

/// Whether the `native` driver adds a node that runs pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pods {
    /// Where this machine can.
    #[default]
    Auto,
    /// Always: `up` fails where this machine cannot.
    Required,
    /// Never: the control plane alone.
    Never,
}

pub(super) fn check_cluster(violations: &mut Violations, cluster: &ClusterConfig) {
    let is_external = cluster.driver == Driver::External;
    match &cluster.context {
        Some(context) if is_external => violations.check(&["cluster", "context"], check_context(context)),
        Some(_) => violations.require(&["cluster", "context"], false, "this needs `driver: external`"),
        None => violations.require(&["cluster", "driver"], !is_external, "`external` needs a `context`"),
    }
    violations.require(
        &["cluster", "pods"],
        cluster.pods == Pods::Auto || cluster.driver == Driver::Native,
        "only the `native` driver has this setting",
    );
    for (key, is_empty) in [("images", cluster.images.is_empty()), ("ports", cluster.ports.is_empty())] {
        let message = "the `external` driver has no node of its own for this";
        violations.require(&["cluster", key], is_empty || !is_external, message);
    }
    if let Some(port) = cluster.ingress {
        violations.require(&["cluster", "ingress"], port != 0, "0 is not a port");
        violations.require(
            &["cluster", "ingress"],
            !cluster.ports.contains_key(&port),
            "`ports` has this port too",
        );
    }
    if let Some(registry) = &cluster.registry {
        violations.require(&["cluster", "registry"], is_external, "this needs `driver: external`");
        violations.check(&["cluster", "registry"], check_registry(registry));
    }
    violations.check_each(&["cluster", "images"], &cluster.images, |path| check_path(path));
    for (host, node) in &cluster.ports {
        let keys = ["cluster", "ports", &host.to_string()];
        violations.require(&keys, *host != 0, "0 is not a port");
        let fault = || format!("{node} is not a node port: those run from 30000 to 32767");
        violations.check(&keys, require((30000..=32767).contains(node), fault));
    }
}
