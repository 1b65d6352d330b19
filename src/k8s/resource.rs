//! Where the API serves a kind. kube builds the requests, but it takes names as they come, so they are
//! checked and escaped here.

use anyhow::{Result, ensure};
use kube::core::params::ListParams;
use kube::core::{ApiResource, DynamicObject, GroupVersion, GroupVersionKind, Request, Resource as _};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::typed::Typed;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// A kind of object, as the cluster serves it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    /// A namespaced kind whose plural follows the rules of English, which saves asking the cluster.
    pub fn builtin(api_version: &str, kind: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            plural: ApiResource::from_gvk(&GroupVersionKind::gvk("", api_version, kind)).plural,
            namespaced: true,
        }
    }

    pub fn of<K: Typed>() -> Self {
        Self {
            api_version: K::API_VERSION.to_owned(),
            kind: K::KIND.to_owned(),
            plural: K::URL_PATH_SEGMENT.to_owned(),
            namespaced: true,
        }
    }

    pub fn is<K: Typed>(&self) -> bool {
        self.api_version == K::API_VERSION && self.kind == K::KIND
    }

    /// The path of its objects in a namespace, or in all when that is empty.
    pub fn path(&self, namespace: &str) -> Result<String> {
        let kind = group_version(&self.api_version)?.with_kind(&self.kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, &segment(&self.plural)?);
        let namespace = (self.namespaced && !namespace.is_empty()).then(|| segment(namespace)).transpose()?;
        Ok(DynamicObject::url_path(&resource, namespace.as_deref()))
    }

    pub fn path_of(&self, namespace: &str, name: &str) -> Result<String> {
        Ok(format!("{}/{}", self.path(namespace)?, segment(name)?))
    }

    /// What builds the requests for those objects. Give it names as [`segment`] does.
    pub fn requests(&self, namespace: &str) -> Result<Request> {
        self.path(namespace).map(Request::new)
    }
}

/// A name as one step of a path, so that it can lead nowhere else.
pub fn segment(name: &str) -> Result<String> {
    ensure!(
        !matches!(name, "" | "." | "..") && !name.contains(['/', '%']) && name.len() <= 253,
        "{name:?} cannot be a name in Kubernetes"
    );
    Ok(utf8_percent_encode(name, ESCAPED).to_string())
}

/// The parts of an `apiVersion`, each as a [`segment`].
pub fn group_version(api_version: &str) -> Result<GroupVersion> {
    Ok(match api_version.split_once('/') {
        Some((group, version)) => GroupVersion::gv(&segment(group)?, &segment(version)?),
        None => GroupVersion::gv("", &segment(api_version)?),
    })
}

/// Narrows a list or a watch. An empty one selects everything.
#[derive(Clone, Copy)]
pub enum Selector<'a> {
    Fields(&'a str),
    Labels(&'a str),
}

pub fn list_params(selectors: &[Selector<'_>]) -> ListParams {
    selectors.iter().fold(ListParams::default(), |params, selector| match selector {
        Selector::Fields("") | Selector::Labels("") => params,
        Selector::Fields(fields) => params.fields(fields),
        Selector::Labels(labels) => params.labels(labels),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_to_another_path() {
        let pods = Resource::builtin("v1", "Pod");
        for name in ["", "..", "../secrets/a", "a/log", "%2e%2e"] {
            assert!(pods.path_of("shop", name).is_err(), "{name}");
        }
        assert!(Resource::builtin("v1/../..", "Pod").path("shop").is_err());
        assert_eq!(pods.path_of("shop", "a?b#c").unwrap(), "/api/v1/namespaces/shop/pods/a%3Fb%23c");
    }

    #[test]
    fn no_selector_adds_a_parameter() {
        let params = list_params(&[Selector::Labels("x&watch=1"), Selector::Fields("")]);
        let request = Resource::builtin("apps/v1", "Deployment").requests("").unwrap().list(&params).unwrap();
        assert_eq!(request.uri(), "/apis/apps/v1/deployments?&labelSelector=x%26watch%3D1");
    }
}
