//! A chart's `crds` folder. What is missing of it is created, and what exists is never touched.
//!
//! This is not left to helm, which applies the folder server-side at every install, and so would
//! replace a live definition and could drop fields of the objects that are stored under it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::api::PostParams;

use crate::k8s::api::Api;
use crate::k8s::json::Fields;
use crate::k8s::object::Object;
use crate::k8s::{POLL, discovery};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Whether it is only ever created: it is in a chart's `crds` folder.
pub fn is_in_crds_folder(object: &Object) -> bool {
    // The origin is CHART/crds/… or CHART/charts/SUBCHART/crds/…
    object.origin.split('/').skip(1).step_by(2).find(|step| *step != "charts") == Some("crds")
}

/// Kinds as `.Capabilities.APIVersions` has them: each as its API version and its kind.
pub type Kinds = BTreeSet<(String, String)>;

pub async fn served(api: &Api) -> Result<Kinds> {
    let kinds = discovery::served(api).await?.into_iter();
    Ok(kinds.map(|kind| (kind.resource.api_version, kind.resource.kind)).collect())
}

/// What these objects define and the cluster has in no version.
pub fn brought<'a>(objects: impl IntoIterator<Item = &'a Object>, served: &Kinds) -> Kinds {
    let mut kinds = Kinds::new();
    for definition in objects.into_iter().filter(|object| object.id.is_definition()) {
        let spec = &definition.body["spec"];
        let (group, kind) = (format!("{}/", spec["group"].text()), spec["names"]["kind"].text());
        if !served.iter().any(|known| known.1 == kind && known.0.starts_with(&group)) {
            let versions = spec["versions"].list().iter().filter(|version| version["served"] == true);
            kinds.extend(
                versions.map(|version| (format!("{group}{}", version["name"].text()), kind.to_owned())),
            );
        }
    }
    kinds
}

/// Whether the `crds` folder among a chart's objects defines a kind that the cluster lacks.
pub async fn brings_kinds(api: &Api, objects: &[Object]) -> Result<bool> {
    let in_folder: Vec<&Object> = objects.iter().filter(|object| is_in_crds_folder(object)).collect();
    Ok(!in_folder.is_empty() && !brought(in_folder, &served(api).await?).is_empty())
}

/// Creates the definitions in that folder, but for those with an owner, which need a person's yes.
pub async fn create_unowned_definitions(api: &Api, objects: &[Object]) -> Result<()> {
    let is_due = |object: &&Object| {
        is_in_crds_folder(object)
            && object.id.is_definition()
            && object.body["metadata"]["ownerReferences"].is_null()
    };
    create(api, &Vec::from_iter(objects.iter().filter(is_due))).await
}

/// Creates those of the objects that do not exist, and waits until their kinds are served.
pub async fn create(api: &Api, objects: &[&Object]) -> Result<()> {
    if objects.is_empty() {
        return Ok(());
    }
    let awaited = brought(objects.iter().copied(), &served(api).await?);
    for Object { id, body, origin, .. } in objects {
        let create = async {
            let resource = api.resource(id).await?.context("the cluster has no such kind")?;
            if api.get(id).await?.is_none() {
                let params = PostParams { field_manager: Some("helm".to_owned()), ..PostParams::default() };
                let request = resource.requests(&id.namespace)?.create(&params, body.to_string().into())?;
                match api.client.request_text(request).await {
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    Err(kube::Error::Api(status)) => anyhow::bail!("{}", status.message),
                    other => drop(other?),
                }
            }
            Ok(())
        };
        create.await.with_context(|| format!("{origin}: {id}"))?;
    }
    let start = Instant::now();
    while let Some((api_version, kind)) = awaited.difference(&served(api).await?).next().cloned() {
        ensure!(start.elapsed() < TIMEOUT, "the cluster does not serve {kind} in {api_version}");
        tokio::time::sleep(POLL).await;
    }
    api.forget_kinds().await;
    Ok(())
}
