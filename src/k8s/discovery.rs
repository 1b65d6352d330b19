//! The kinds that a cluster serves, under the names that people call them.

use anyhow::{Result, bail};
use kube::client::APIGroupDiscoveryList;

use super::api::{Api, Resource};
use super::typed::OptionalText;

pub struct Kind {
    pub resource: Resource,
    group: String,
    names: Vec<String>,
    categories: Vec<String>,
}

/// Every kind in every version, in the cluster's order of preference.
pub async fn served(api: &Api) -> Result<Vec<Kind>> {
    let (core, groups) = tokio::try_join!(
        api.retrying(|| api.client.list_core_api_versions_aggregated()),
        api.retrying(|| api.client.list_api_groups_aggregated()),
    )?;
    Ok(kinds(core).into_iter().chain(kinds(groups)).collect())
}

fn kinds(list: APIGroupDiscoveryList) -> Vec<Kind> {
    let mut kinds = Vec::new();
    for group in list.items {
        let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for version in group.versions {
            let api_version = format!("{name}/{}", version.version.text());
            for each in version.resources {
                let kind = each.response_kind.and_then(|response| response.kind).unwrap_or_default();
                let plural = each.resource.unwrap_or_default();
                kinds.push(Kind {
                    group: name.clone(),
                    names: [&plural, &kind]
                        .into_iter()
                        .chain(&each.short_names)
                        .map(|it| it.to_lowercase())
                        .collect(),
                    categories: each.categories,
                    resource: Resource {
                        api_version: api_version.trim_start_matches('/').to_owned(),
                        kind,
                        plural,
                        namespaced: each.scope.text() == "Namespaced",
                    },
                });
            }
        }
    }
    kinds
}

/// The kind that `pods`, `Deployment`, `svc` or `widgets.example.com` means.
pub async fn find(api: &Api, typed: &str) -> Result<Resource> {
    let core = kinds(api.retrying(|| api.client.list_core_api_versions_aggregated()).await?);
    match named(&core, typed) {
        Ok(resource) => Ok(resource),
        Err(_) => named(&served(api).await?, typed),
    }
}

/// As [`find`], for a list such as `pods,svc` that may hold a category such as `all`.
pub async fn find_all(api: &Api, typed: &str) -> Result<Vec<Resource>> {
    if !typed.contains(',')
        && let Ok(resource) = find(api, typed).await
    {
        return Ok(vec![resource]);
    }
    let served = served(api).await?;
    let mut found: Vec<(&str, Resource)> = Vec::new();
    for word in typed.split(',').map(str::trim) {
        let in_category = |kind: &&Kind| kind.categories.iter().any(|each| each.eq_ignore_ascii_case(word));
        let meant: Vec<&Kind> = match named(&served, word) {
            Ok(resource) => served.iter().filter(|kind| kind.resource == resource).collect(),
            Err(error) if !served.iter().any(|kind| in_category(&kind)) => return Err(error),
            Err(_) => served.iter().filter(in_category).collect(),
        };
        for Kind { group, resource, .. } in meant {
            if !found.iter().any(|other| other.0 == group && other.1.kind == resource.kind) {
                found.push((group, resource.clone()));
            }
        }
    }
    Ok(found.into_iter().map(|(_, resource)| resource).collect())
}

fn named(kinds: &[Kind], typed: &str) -> Result<Resource> {
    let lower = typed.to_lowercase();
    let (name, group) = lower.split_once('.').map_or((&*lower, None), |(a, b)| (a, Some(b)));
    let is_meant = |kind: &&Kind| {
        kind.names.iter().any(|each| each == name) && group.is_none_or(|group| group == kind.group)
    };
    if let Some(kind) = kinds.iter().find(is_meant) {
        return Ok(kind.resource.clone());
    }
    let plurals = kinds.iter().map(|kind| &kind.resource.plural);
    match plurals.min_by_key(|plural| strsim::damerau_levenshtein(plural, name)) {
        Some(near) if strsim::damerau_levenshtein(near, name) <= 2 => {
            bail!("the cluster has no kind {typed:?}; did you mean {near}?")
        }
        _ => bail!("the cluster has no kind {typed:?}; give one, such as pods, deploy or svc"),
    }
}

/// Changes when the cluster comes to serve other API groups or versions.
pub async fn digest(api: &Api) -> Result<String> {
    let served = api.retrying(|| api.client.list_api_groups()).await?;
    let versions = served.groups.iter().flat_map(|group| &group.versions);
    let mut versions: Vec<&str> = versions.map(|version| &*version.group_version).collect();
    versions.sort_unstable();
    Ok(crate::sys::files::digest(versions))
}
