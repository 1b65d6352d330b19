//! Helm releases.
//!
//! A chart can render differently each time, so checking one rendering says nothing about the
//! next. The chart is therefore rendered once, and helm installs a stand-in chart that holds
//! exactly the objects that were checked. Hooks, pruning and history stay helm's.

mod upgrade;

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tokio::process::Command;

pub use self::upgrade::upgrade;
use super::files::{MAX_BYTES, Sources};
use super::{Lookups, run_tool};
use crate::deploy::{Target, stamps};
use crate::k8s::json::{self, Fields};
use crate::k8s::object::{self, Id, Object};
use crate::k8s::{discovery, yaml};
use crate::programs;
use crate::sys::files::{scratch, write_below};

/// The label on a release's records that says which project made it.
const PROJECT_LABEL: &str = "xianyun-project";

pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

pub struct Release<'a> {
    target: &'a Target,
    name: &'a str,
    namespace: &'a str,
}

impl<'a> Release<'a> {
    pub fn new(target: &'a Target, name: &'a str, namespace: &'a str) -> Self {
        Self { target, name, namespace }
    }

    /// helm with none of the user's plugins, repositories or settings.
    async fn helm(&self, action: &[&str]) -> Result<Command> {
        let mut command = self.target.cluster.command(programs::HELM.path(&self.target.session).await?);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"HELM_") {
                command.env_remove(name);
            }
        }
        for folder in ["HELM_DATA_HOME", "HELM_CONFIG_HOME", "HELM_CACHE_HOME"] {
            command.env(folder, self.target.cluster.dir().join("helm"));
        }
        command.env("KUBECACHEDIR", self.target.cluster.dir().join("helm"));
        command.args(action).arg(format!("--namespace={}", self.namespace));
        Ok(command)
    }

    pub async fn render(&self, sources: &Sources, lookups: Lookups) -> Result<Vec<Object>> {
        let copy = sources.write()?;
        let mut output = None;
        if lookups == Lookups::Live {
            let is_upgrade = !self.revisions().await?.is_empty();
            let flags = ["--dry-run=server".to_owned(), format!("--is-upgrade={is_upgrade}")];
            match run_tool(self.template(sources, &flags).await?, copy.path()).await {
                // The chart brings its own CRDs, and the cluster does not have them yet.
                Err(error) if error.to_string().contains("ensure CRDs are installed first") => {}
                other => output = Some(other?),
            }
        }
        let output = match output {
            Some(output) => output,
            None => {
                let command = self.template(sources, &self.capabilities().await?).await?;
                run_tool(command, copy.path()).await?
            }
        };
        split(&String::from_utf8_lossy(&output))
    }

    async fn template(&self, sources: &Sources, flags: &[String]) -> Result<Command> {
        let mut command = self.helm(&["template", "--include-crds", "--disable-openapi-validation"]).await?;
        for values in &sources.entries[1..] {
            // The flag takes a line of CSV.
            let path = values.display().to_string().replace('"', "\"\"");
            command.arg(format!("--values=\"./{path}\""));
        }
        if !schemas_are_self_contained(sources) {
            command.arg("--skip-schema-validation");
        }
        command.args(flags).args(["--", self.name]).arg(Path::new(".").join(&sources.entries[0]));
        Ok(command)
    }

    /// The flags that tell helm what the cluster serves, without letting it ask.
    async fn capabilities(&self) -> Result<Vec<String>> {
        let version = self.target.api.read("/version").await?.unwrap_or_default();
        let mut flags = vec![format!("--kube-version={}", version["gitVersion"].text())];
        for kind in discovery::served(&self.target.api).await? {
            flags.push(format!("--api-versions={}", kind.resource.api_version));
            flags.push(format!("--api-versions={}/{}", kind.resource.api_version, kind.resource.kind));
        }
        flags.sort();
        flags.dedup();
        Ok(flags)
    }

    /// helm's records of this release, oldest first.
    async fn revisions(&self) -> Result<Vec<Value>> {
        let labels = format!("owner=helm,name={}", self.name);
        let filter = [("labelSelector", labels.as_str())];
        let mut records = self.target.api.list(("v1", "Secret"), self.namespace, &filter).await?;
        records.sort_by_key(|record| record.label("version").parse::<u64>().ok());
        Ok(records)
    }

    fn is_ours(&self, record: &Value) -> bool {
        record.label(PROJECT_LABEL) == self.target.project.config.name
    }

    /// The objects that an upgrade starts from: it deletes those that the chart no longer has.
    pub async fn installed(&self) -> Result<Vec<Id>> {
        let records = self.revisions().await?;
        let finished = || records.iter().rev().filter(|record| !is_unfinished(record));
        let deployed = finished().find(|record| record.label("status") == "deployed");
        self.listed_in(deployed.or_else(|| finished().next()), |_| true).await
    }

    /// The objects that uninstalling deletes. For this helm goes by its record alone.
    pub async fn uninstalled(&self) -> Result<Vec<Id>> {
        self.listed_in(self.revisions().await?.last(), |body| !is_kept(body)).await
    }

    async fn listed_in(&self, record: Option<&Value>, wanted: fn(&Value) -> bool) -> Result<Vec<Id>> {
        let Some(record) = record else { return Ok(Vec::new()) };
        let manifest = manifest_of(record).context("cannot read helm's record of the release")?;
        let mut objects = object::parse_rendered(manifest.as_bytes(), "the installed release")?;
        objects.retain(|object| wanted(&object.body));
        let mut ids = Vec::new();
        for Object { mut id, .. } in objects {
            match self.target.api.resource(&id).await? {
                Some(resource) if !resource.namespaced => id.namespace.clear(),
                _ if id.namespace.is_empty() => self.namespace.clone_into(&mut id.namespace),
                _ => {}
            }
            ids.push(id);
        }
        Ok(ids)
    }

    /// Refuses another's release, and clears what an interrupted helm left, which would
    /// otherwise block every later upgrade. The cluster's lock shows that none is running.
    pub async fn prepare(&self) -> Result<()> {
        let records = self.revisions().await?;
        let Some(last) = records.last() else { return Ok(()) };
        ensure!(
            self.is_ours(last),
            "the namespace {} has a helm release {} that this project did not make; rename the deployer",
            self.namespace,
            self.name
        );
        let was_uninstalling = last.label("status") == "uninstalling";
        for record in records.iter().filter(|record| was_uninstalling || is_unfinished(record)) {
            let id = Id::new("v1", "Secret", self.namespace, record.name());
            self.target.api.delete(&id, record.uid()).await?;
        }
        Ok(())
    }

    pub async fn install(&self, sources: &Sources, objects: &[Object], timeout: Duration) -> Result<()> {
        let mut show = self.helm(&["show", "chart"]).await?;
        show.arg("--").arg(Path::new(".").join(&sources.entries[0]));
        let original = yaml::documents(&run_tool(show, sources.write()?.path()).await?)?;
        let original = original.first().context("the chart has no Chart.yaml")?;
        let about = json!({
            "apiVersion": "v2",
            "name": original["name"],
            "version": original["version"],
            "appVersion": original["appVersion"],
        });

        let chart = scratch()?;
        write_below(chart.path(), "Chart.yaml", json::to_yaml(&about))?;
        for (index, object) in objects.iter().enumerate() {
            let (file, text) = (format!("{index:05}.yaml"), json::to_yaml(&object.body));
            if is_in_crds_folder(object) {
                write_below(chart.path(), format!("crds/{file}"), text)?;
            } else {
                // Included as a file, so that `{{` in a value stays text.
                write_below(chart.path(), format!("objects/{file}"), text)?;
                let template = format!("{{{{ .Files.Get \"objects/{file}\" }}}}");
                write_below(chart.path(), format!("templates/{file}"), template)?;
            }
        }
        let flags = ["upgrade", "--install", "--server-side=true", "--force-conflicts", "--reset-values"];
        let mut command = self.helm(&flags).await?;
        command.arg(format!("--labels={PROJECT_LABEL}={}", self.target.project.config.name));
        command.arg(format!("--timeout={}s", timeout.as_secs())).args(["--", self.name, "."]);
        super::output(command, chart.path()).await.map(drop)
    }

    /// Whether this project has it installed.
    pub async fn exists(&self) -> Result<bool> {
        Ok(self.revisions().await?.last().is_some_and(|record| self.is_ours(record)))
    }

    pub async fn uninstall(&self) -> Result<()> {
        let mut command = self.helm(&["uninstall", "--ignore-not-found"]).await?;
        command.args(["--", self.name]);
        super::output(command, scratch()?.path()).await.map(drop)
    }

    /// Deletes helm's records of the release, and nothing else.
    pub async fn forget(&self) -> Result<()> {
        for record in self.revisions().await?.iter().filter(|record| self.is_ours(record)) {
            self.target
                .api
                .delete(&Id::new("v1", "Secret", self.namespace, record.name()), record.uid())
                .await?;
        }
        Ok(())
    }

    /// Whether this release's deployer made a live object.
    pub fn made(&self, live: &Value) -> bool {
        live.annotation(stamps::MADE_BY) == stamps::maker(&self.target.project, self.name)
    }

    /// Adds what helm adds to each object of a release.
    pub fn mark(&self, object: &mut Object) {
        json::set(&mut object.body, &["metadata", "labels", "app.kubernetes.io/managed-by"], "Helm");
        object.annotate("meta.helm.sh/release-name", self.name);
        object.annotate("meta.helm.sh/release-namespace", self.namespace);
    }
}

/// Whether helm only ever creates it: it is in a chart's `crds` folder.
pub fn is_in_crds_folder(object: &Object) -> bool {
    // The origin is CHART/crds/… or CHART/charts/SUBCHART/crds/…
    object.origin.split('/').skip(1).step_by(2).find(|step| *step != "charts") == Some("crds")
}

/// Whether helm leaves this object when its release no longer holds it.
pub fn is_kept(body: &Value) -> bool {
    body.annotation(RESOURCE_POLICY) == "keep"
}

fn is_unfinished(record: &Value) -> bool {
    record.label("status").starts_with("pending-")
}

fn manifest_of(record: &Value) -> Result<String> {
    let packed = BASE64_STANDARD.decode(BASE64_STANDARD.decode(record["data"]["release"].text())?)?;
    let mut text = Vec::new();
    let limit = 2 * MAX_BYTES as u64;
    flate2::read::GzDecoder::new(packed.as_slice()).take(limit).read_to_end(&mut text)?;
    Ok(serde_json::from_slice::<Value>(&text)?["manifest"].text().to_owned())
}

fn split(output: &str) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for part in format!("\n{output}").split("\n---\n# Source: ").skip(1) {
        let (origin, text) = part.split_once('\n').unwrap_or((part, ""));
        // The separator took the last line break, which is a part of a block of text.
        objects.extend(object::parse_rendered(format!("{text}\n").as_bytes(), origin)?);
    }
    Ok(objects)
}

/// helm follows a schema's references to any file or URL. Packed charts hide theirs.
fn schemas_are_self_contained(sources: &Sources) -> bool {
    sources.files.iter().all(|(path, bytes)| {
        if bytes.starts_with(&[0x1f, 0x8b]) {
            return false;
        }
        if !path.ends_with("values.schema.json") {
            return true;
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let Ok(schema) = serde_json::from_slice::<Value>(bytes) else { return false };
        let mut contained = true;
        json::walk(&schema, &mut |key, value| {
            let Some(target) = value.as_str() else { return };
            contained &= match key {
                "$ref" | "$dynamicRef" | "$recursiveRef" => target.starts_with('#'),
                "$schema" => target.split('/').nth(2) == Some("json-schema.org"),
                _ => true,
            };
        });
        contained
    })
}
