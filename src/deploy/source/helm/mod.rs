//! Helm releases.
//!
//! A chart can render differently each time, so checking one rendering says nothing about the
//! next. The chart is therefore rendered once, and helm installs a stand-in chart that holds
//! exactly the objects that were checked. Hooks, pruning and history stay helm's.

mod chart;
mod definitions;
mod dependencies;
mod gather;
mod ignore;
mod program;
mod records;
mod remote;
mod render;
mod upgrade;

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::process::Command;

use self::chart::Chart;
pub(super) use self::chart::needs_network;
pub use self::definitions::is_in_crds_folder;
pub use self::gather::local_chart;
pub(super) use self::gather::{ChartSource, gather};
pub use self::remote::FetchFailed;
pub use self::upgrade::upgrade;
use super::Sources;
use super::workspace::Workspace;
use crate::deploy::{Environment, stamps};
use crate::k8s::json::{self, Fields};
use crate::k8s::object::Object;

/// The labels on a release's records that say which project and deployer made it.
const PROJECT_LABEL: &str = "xianyun-project";
const DEPLOYER_LABEL: &str = "xianyun-deployer";

pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

/// The stand-in's one template. The objects are included as files, so that `{{` in a value stays text.
const TEMPLATE: &str =
    "{{ range $path, $_ := .Files.Glob \"objects/*\" }}\n---\n{{ $.Files.Get $path }}\n{{ end }}";

/// A deployer's release in one namespace.
pub struct Release<'a> {
    env: &'a Environment,
    deployer: &'a str,
    /// As xianyun.yaml has it now.
    name: &'a str,
    namespace: &'a str,
}

impl<'a> Release<'a> {
    pub fn new(env: &'a Environment, deployer: &'a str, namespace: &'a str) -> Self {
        let helm = env.project.config.deployers.get(deployer).and_then(|config| config.helm.as_ref());
        let name = helm.and_then(|helm| helm.release.as_deref()).unwrap_or(deployer);
        Self { env, deployer, name, namespace }
    }

    /// helm with none of the user's plugins, repositories or settings.
    async fn helm(&self, action: &[&str]) -> Result<Command> {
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

    pub async fn install(&self, sources: &Sources, objects: &[Object], timeout: Duration) -> Result<()> {
        let (in_crds_folder, objects): (Vec<_>, Vec<_>) =
            objects.iter().partition(|it| is_in_crds_folder(it));
        definitions::create(&self.env.api, &in_crds_folder).await?;

        let original = Chart::assemble(self.env, sources).await?.metadata()?;
        let about = |name: &Value| {
            let (version, app) = (&original["version"], &original["appVersion"]);
            json::to_yaml(&json!({"apiVersion": "v2", "name": name, "version": version, "appVersion": app}))
        };
        let chart = Workspace::new()?;
        chart.write("Chart.yaml", about(&original["name"]))?;
        // helm's record, which must fit in 1 MiB, holds a chart's own files but not a subchart's.
        chart.write("charts/rendered/Chart.yaml", about(&"rendered".into()))?;
        chart.write("charts/rendered/templates/objects.yaml", TEMPLATE)?;
        for (index, object) in objects.into_iter().enumerate() {
            let body = upgrade::outliving_its_failure(object);
            chart.write(format!("charts/rendered/objects/{index:05}"), json::to_yaml(&body))?;
        }

        let flags = ["upgrade", "--install", "--server-side=true", "--force-conflicts", "--reset-values"];
        let mut command = self.helm(&flags).await?;
        let project = &self.env.project.config.name;
        command.arg(format!("--labels={PROJECT_LABEL}={project},{DEPLOYER_LABEL}={}", self.deployer));
        command.arg(format!("--timeout={}s", timeout.as_secs())).args(["--", self.name, "."]);
        super::output(command, chart.path()).await.map(drop)
    }

    pub async fn uninstall(&self) -> Result<()> {
        let Some(last) = self.last_of_deployer().await? else { return Ok(()) };
        let mut command = self.helm(&["uninstall", "--ignore-not-found"]).await?;
        command.args(["--", last.label("name")]);
        super::output(command, self.env.cluster.dir()).await.map(drop)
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
