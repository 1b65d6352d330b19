//! The kinds that a cluster serves, under the names that people call them.

use anyhow::{Result, bail};

use super::api::{Api, Resource};
use super::json::Fields;

const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub struct Kind {
    pub resource: Resource,
    group: String,
    names: Vec<String>,
}

/// Every kind in every version, in the cluster's order of preference.
pub async fn served(api: &Api) -> Result<Vec<Kind>> {
    let mut kinds = under(api, "/api").await?;
    kinds.extend(under(api, "/apis").await?);
    Ok(kinds)
}

async fn under(api: &Api, root: &str) -> Result<Vec<Kind>> {
    let mut kinds = Vec::new();
    for group in api.read_as(root, DISCOVERY).await?.unwrap_or_default()["items"].list() {
        for version in group["versions"].list() {
            let api_version = format!("{}/{}", group.name(), version["version"].text());
            for each in version["resources"].list() {
                let (kind, plural) = (each["responseKind"]["kind"].text(), each["resource"].text());
                let short = each["shortNames"].list().iter().map(Fields::text);
                kinds.push(Kind {
                    resource: Resource {
                        api_version: api_version.trim_start_matches('/').to_owned(),
                        kind: kind.to_owned(),
                        plural: plural.to_owned(),
                        namespaced: each["scope"] == "Namespaced",
                    },
                    group: group.name().to_owned(),
                    names: [plural, kind].into_iter().chain(short).map(str::to_lowercase).collect(),
                });
            }
        }
    }
    Ok(kinds)
}

/// The kind that `pods`, `Deployment`, `svc` or `widgets.example.com` means.
pub async fn find(api: &Api, typed: &str) -> Result<Resource> {
    let lower = typed.to_lowercase();
    let (name, group) = lower.split_once('.').map_or((&*lower, None), |(a, b)| (a, Some(b)));
    let mut known = Vec::new();
    for root in ["/api", "/apis"] {
        for kind in under(api, root).await? {
            if kind.names.iter().any(|each| each == name) && group.is_none_or(|group| group == kind.group) {
                return Ok(kind.resource);
            }
            known.push(kind.resource.plural);
        }
    }
    match known.iter().min_by_key(|plural| strsim::damerau_levenshtein(plural, name)) {
        Some(near) if strsim::damerau_levenshtein(near, name) <= 2 => {
            bail!("the cluster has no kind {typed:?}; did you mean {near}?")
        }
        _ => bail!("the cluster has no kind {typed:?}; give one, such as pods, deploy or svc"),
    }
}

/// Changes when the cluster comes to serve other API groups or versions.
pub async fn digest(api: &Api) -> Result<String> {
    let served = api.read("/apis").await?.unwrap_or_default();
    let versions = served["groups"].list().iter().flat_map(|group| group["versions"].list());
    let mut versions: Vec<&str> = versions.map(|version| version["groupVersion"].text()).collect();
    versions.sort_unstable();
    Ok(crate::sys::files::digest(versions))
}
