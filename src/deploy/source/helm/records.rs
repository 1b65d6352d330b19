//! helm's records of a release: one Secret for each revision.

use std::collections::{BTreeSet, HashSet};
use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::definitions::is_in_crds_folder;
use super::release::{DEPLOYER_LABEL, PROJECT_LABEL, Release, is_kept};
use crate::deploy::source::files::MAX_BYTES;
use crate::k8s::api::Selector;
use crate::k8s::json::Fields;
use crate::k8s::manifest::{self, Dialect};
use crate::k8s::object::{Id, Object};

/// Begins each object in a record's manifest.
const SEPARATOR: &str = "---\n# Source: ";

impl Release<'_> {
    /// The records of the release of this name, oldest first.
    pub(super) async fn revisions(&self, name: &str) -> Result<Vec<Value>> {
        self.records(&format!("name={name}")).await
    }

    async fn records(&self, labels: &str) -> Result<Vec<Value>> {
        let labels = format!("owner=helm,{labels}");
        let filter = [Selector::Labels(&labels)];
        let mut records = self.env.api.list(("v1", "Secret"), self.namespace, &filter).await?;
        records.iter_mut().for_each(migrate);
        records.sort_by_key(|record| record.label("version").parse::<u64>().ok());
        Ok(records)
    }

    fn is_ours(&self, record: &Value) -> bool {
        record.label(PROJECT_LABEL) == self.env.project.config.name
    }

    /// The last record of the release that the deployer has here, whatever xianyun.yaml calls it now.
    pub(super) async fn last_of_deployer(&self) -> Result<Option<Value>> {
        let ours = self.records(&format!("{PROJECT_LABEL}={}", self.env.project.config.name)).await?;
        let is_deployers = |record: &Value| record.label(DEPLOYER_LABEL) == self.deployer;
        let names: BTreeSet<&str> =
            ours.iter().filter(|it| is_deployers(it)).map(|it| it.label("name")).collect();
        for name in names {
            let last = self.revisions(name).await?.pop();
            if let Some(last) = last.filter(|last| self.is_ours(last) && is_deployers(last)) {
                return Ok(Some(last));
            }
        }
        Ok(None)
    }

    /// The name under which this project has it installed, if it does.
    pub async fn installed_name(&self) -> Result<Option<String>> {
        Ok(self.last_of_deployer().await?.map(|record| record.label("name").to_owned()))
    }

    /// The record that an upgrade starts from.
    async fn current(&self) -> Result<Option<Value>> {
        let mut records = self.revisions(self.name).await?;
        records.retain(|record| !is_unfinished(record));
        let deployed = records.iter().rposition(|record| record.label("status") == "deployed");
        Ok(deployed.map(|index| records.swap_remove(index)).or_else(|| records.pop()))
    }

    /// The objects that an upgrade starts from: it deletes those that the chart no longer has.
    pub async fn installed(&self) -> Result<Vec<Id>> {
        self.listed_in(self.current().await?, |_| true).await
    }

    /// The live objects that helm deletes on upgrading to `objects`.
    pub async fn pruned_by_upgrade(&self, objects: &[Object]) -> Result<Vec<(Id, Value)>> {
        let staying = objects.iter().filter(|object| !object.is_helm_hook() && !is_in_crds_folder(object));
        let staying: HashSet<_> = staying.map(|object| object.id.key()).collect();
        let mut leaving = self.installed().await?;
        leaving.retain(|id| !staying.contains(&id.key()));
        let live = self.env.api.get_all(&leaving).await?;
        let pairs = leaving.into_iter().zip(live);
        Ok(pairs.filter_map(|(id, live)| Some((id, live.filter(|live| !is_kept(live))?))).collect())
    }

    /// The objects that uninstalling deletes. For this helm goes by its record alone.
    pub async fn uninstalled(&self) -> Result<Vec<Id>> {
        self.listed_in(self.last_of_deployer().await?, |body| !is_kept(body)).await
    }

    async fn listed_in(&self, record: Option<Value>, wanted: fn(&Value) -> bool) -> Result<Vec<Id>> {
        let Some(record) = record else { return Ok(Vec::new()) };
        self.ids_in(unpack(&record)?["manifest"].text(), wanted).await
    }

    async fn ids_in(&self, manifest: &str, wanted: fn(&Value) -> bool) -> Result<Vec<Id>> {
        let budget = &self.env.project.budget;
        let mut objects =
            manifest::parse_within(manifest.as_bytes(), "the installed release", Dialect::Helm, budget)?;
        objects.retain(|object| wanted(&object.body));
        let mut ids = Vec::new();
        for Object { mut id, .. } in objects {
            match self.env.api.resource(&id).await? {
                Some(resource) if !resource.namespaced => id.namespace.clear(),
                _ if id.namespace.is_empty() => self.namespace.clone_into(&mut id.namespace),
                _ => {}
            }
            ids.push(id);
        }
        Ok(ids)
    }

    /// Takes objects out of the release without deleting them. It is one write, and touches none of
    /// them, so an interruption leaves nothing to undo.
    pub async fn disown(&self, ids: &[Id]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let Some(record) = self.current().await? else { return Ok(()) };
        let leaving: HashSet<_> = ids.iter().map(Id::key).collect();
        let mut release = unpack(&record)?;
        let mut manifest = String::new();
        // Each part is one line of JSON, so no value can hold the separator.
        for part in release["manifest"].text().split(SEPARATOR).filter(|part| !part.is_empty()) {
            let part = format!("{SEPARATOR}{part}");
            if !self.ids_in(&part, |_| true).await?.iter().any(|id| leaving.contains(&id.key())) {
                manifest += &part;
            }
        }
        release["manifest"] = manifest.into();
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        packer.write_all(release.to_string().as_bytes())?;
        let packed = BASE64_STANDARD.encode(BASE64_STANDARD.encode(packer.finish()?));
        let metadata = json!({"name": record.name(), "namespace": self.namespace, "uid": record.uid()});
        let body =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"release": packed}});
        self.env.api.apply(&body, "xianyun", false).await.map(drop)
    }

    /// Deletes helm's records of the release, and nothing else.
    pub async fn forget(&self) -> Result<()> {
        let Some(last) = self.last_of_deployer().await? else { return Ok(()) };
        for record in self.revisions(last.label("name")).await?.iter().filter(|record| self.is_ours(record)) {
            self.env
                .api
                .delete(&Id::new("v1", "Secret", self.namespace, record.name()), record.uid())
                .await?;
        }
        Ok(())
    }

    /// Refuses another's release, and clears what an interrupted helm left, which would
    /// otherwise block every later upgrade. The cluster's lock shows that none is running.
    pub async fn prepare(&self) -> Result<()> {
        if let Some(last) = self.last_of_deployer().await? {
            let old = last.label("name");
            ensure!(
                old == self.name,
                "its release is installed as {old}, and helm cannot rename one; set `release: {old}`, or \
                 `undeploy` it first"
            );
        }
        let records = self.revisions(self.name).await?;
        let Some(last) = records.last() else { return Ok(()) };
        ensure!(
            self.is_ours(last),
            "the namespace {} has a helm release {} that this project did not make; give yours another `release`",
            self.namespace,
            self.name
        );
        let was_uninstalling = last.label("status") == "uninstalling";
        for record in records.iter().filter(|record| was_uninstalling || is_unfinished(record)) {
            let id = Id::new("v1", "Secret", self.namespace, record.name());
            self.env.api.delete(&id, record.uid()).await?;
        }
        Ok(())
    }
}

/// In a7b36f3 a release had its deployer's name, and so no label for that.
fn migrate(record: &mut Value) {
    if record.label(DEPLOYER_LABEL).is_empty() {
        record["metadata"]["labels"][DEPLOYER_LABEL] = record.label("name").into();
    }
}

fn is_unfinished(record: &Value) -> bool {
    record.label("status").starts_with("pending-")
}

fn unpack(record: &Value) -> Result<Value> {
    let unpack = || -> Result<Value> {
        let packed = BASE64_STANDARD.decode(BASE64_STANDARD.decode(record["data"]["release"].text())?)?;
        let mut text = Vec::new();
        flate2::read::GzDecoder::new(packed.as_slice()).take(2 * MAX_BYTES as u64).read_to_end(&mut text)?;
        Ok(serde_json::from_slice(&text)?)
    };
    unpack().context("cannot read helm's record of the release")
}
