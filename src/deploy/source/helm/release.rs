//! A deployer's helm release.

use anyhow::Result;
use serde_json::Value;
use tokio::process::Command;

use super::program;
use crate::deploy::{Environment, stamps};
use crate::k8s::json::{self, Fields};
use crate::k8s::object::Object;

/// The labels on a release's records that say which project and deployer made it.
pub const PROJECT_LABEL: &str = "xianyun-project";
pub const DEPLOYER_LABEL: &str = "xianyun-deployer";

const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

/// A deployer's release in one namespace.
pub struct Release<'a> {
    pub(super) env: &'a Environment,
    pub(super) deployer: &'a str,
    /// As xianyun.yaml has it now.
    pub(super) name: &'a str,
    pub(super) namespace: &'a str,
}

impl<'a> Release<'a> {
    pub fn new(env: &'a Environment, deployer: &'a str, namespace: &'a str) -> Self {
        let helm = env.project.config.deployers.get(deployer).and_then(|config| config.helm.as_ref());
        let name = helm.and_then(|helm| helm.release.as_deref()).unwrap_or(deployer);
        Self { env, deployer, name, namespace }
    }

    /// helm with none of the user's plugins, repositories or settings.
    pub(super) async fn helm(&self, action: &[&str]) -> Result<Command> {
        let mut command = self.env.cluster.command(program::path(&self.env.session).await?);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"HELM_") {
                command.env_remove(name);
            }
        }
        for folder in ["HELM_DATA_HOME", "HELM_CONFIG_HOME", "HELM_CACHE_HOME"] {
            command.env(folder, self.env.cluster.dir().join("helm"));
        }
        command.env("KUBECACHEDIR", self.env.cluster.dir().join("helm"));
        command.args(action).arg(format!("--namespace={}", self.namespace));
        Ok(command)
    }

    /// Whether this release's deployer made a live object.
    pub fn made(&self, live: &Value) -> bool {
        live.annotation(stamps::MADE_BY) == stamps::maker(&self.env.project, self.deployer)
    }

    /// Adds what helm adds to each object of a release.
    pub fn mark(&self, object: &mut Object) {
        json::set(&mut object.body, &["metadata", "labels", "app.kubernetes.io/managed-by"], "Helm");
        object.annotate("meta.helm.sh/release-name", self.name);
        object.annotate("meta.helm.sh/release-namespace", self.namespace);
    }
}

/// Whether helm leaves this object when its release no longer holds it.
pub fn is_kept(body: &Value) -> bool {
    body.annotation(RESOURCE_POLICY) == "keep"
}
