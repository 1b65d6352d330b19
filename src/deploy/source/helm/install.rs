//! Having helm install a stand-in chart that holds the rendered objects, and uninstall it.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::definitions::{self, is_in_crds_folder};
use super::release::{DEPLOYER_LABEL, PROJECT_LABEL, Release};
use super::remote;
use crate::deploy::source::workspace::Workspace;
use crate::deploy::source::{Sources, tool};
use crate::k8s::json::{self, Fields};
use crate::k8s::object::Object;

const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";

/// The stand-in's one template. The objects are included as files, so that `{{` in a value stays text.
const TEMPLATE: &str =
    "{{ range $path, $_ := .Files.Glob \"objects/*\" }}\n---\n{{ $.Files.Get $path }}\n{{ end }}";

impl Release<'_> {
    pub async fn install(&self, sources: &Sources, objects: &[Object], timeout: Duration) -> Result<()> {
        let (in_crds_folder, objects): (Vec<_>, Vec<_>) =
            objects.iter().partition(|it| is_in_crds_folder(it));
        definitions::create(&self.env.api, &in_crds_folder).await?;

        let original = remote::assemble(self.env, sources).await?.metadata()?;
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
            let body = outliving_its_failure(object);
            chart.write(format!("charts/rendered/objects/{index:05}"), json::to_yaml(&body))?;
        }

        let flags = ["upgrade", "--install", "--server-side=true", "--force-conflicts", "--reset-values"];
        let mut command = self.helm(&flags).await?;
        let project = &self.env.project.config.name;
        command.arg(format!("--labels={PROJECT_LABEL}={project},{DEPLOYER_LABEL}={}", self.deployer));
        command.arg(format!("--timeout={}s", timeout.as_secs())).args(["--", self.name, "."]);
        tool::output(command, chart.path()).await.map(drop)
    }

    pub async fn uninstall(&self) -> Result<()> {
        let Some(last) = self.last_of_deployer().await? else { return Ok(()) };
        let mut command = self.helm(&["uninstall", "--ignore-not-found"]).await?;
        command.args(["--", last.label("name")]);
        tool::output(command, self.env.cluster.dir()).await.map(drop)
    }
}

/// Whether it is a hook of an install or upgrade whose pods helm deletes as soon as it fails.
pub fn goes_on_failure(object: &Object) -> bool {
    let events = object.body.annotation("helm.sh/hook").to_lowercase();
    object.id.runs_once()
        && (events.contains("-install") || events.contains("-upgrade"))
        && object.body.annotation(DELETE_POLICY).to_lowercase().contains("hook-failed")
}

/// The object for helm, changed so that a failed hook stays until it has been diagnosed. Should
/// xianyun be interrupted before it deletes the hook, the next upgrade does.
fn outliving_its_failure(object: &Object) -> Cow<'_, Value> {
    if !goes_on_failure(object) {
        return Cow::Borrowed(&object.body);
    }
    let policy =
        object.body.annotation(DELETE_POLICY).to_lowercase().replace("hook-failed", "before-hook-creation");
    let mut body = object.body.clone();
    json::set(&mut body, &["metadata", "annotations", DELETE_POLICY], policy);
    Cow::Owned(body)
}
