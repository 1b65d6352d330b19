//! The few requests that xianyun makes of the Kubernetes API, for objects of any kind.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, header};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::core::{ApiResource, GroupVersionKind, Status};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::json::{self, Fields};
use super::object::Id;
use super::retry;
use super::typed::Typed;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
pub const REQUESTS_AT_ONCE: usize = 16;
/// So many objects of one kind and namespace are listed, instead of read one by one.
const WORTH_A_LIST: usize = 100;
const PAGE: &str = "500";
/// Each may hold a megabyte.
const PAGE_OF_SECRETS: &str = "32";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// The cluster's answer to a request that it would not carry out.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

/// The HTTP status behind an error, if the cluster gave one.
pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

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
        let base = group_path(&self.api_version)?;
        let plural = segment(&self.plural)?;
        if self.namespaced && !namespace.is_empty() {
            Ok(format!("{base}/namespaces/{}/{plural}", segment(namespace)?))
        } else {
            Ok(format!("{base}/{plural}"))
        }
    }

    pub fn path_of(&self, namespace: &str, name: &str) -> Result<String> {
        Ok(format!("{}/{}", self.path(namespace)?, segment(name)?))
    }
}

/// A name as one step of a path, so that it can lead nowhere else.
fn segment(name: &str) -> Result<String> {
    ensure!(
        !matches!(name, "" | "." | "..") && !name.contains(['/', '%']) && name.len() <= 253,
        "{name:?} cannot be a name in Kubernetes"
    );
    Ok(utf8_percent_encode(name, ESCAPED).to_string())
}

fn group_path(api_version: &str) -> Result<String> {
    Ok(match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group)?, segment(version)?),
        None => format!("/api/{}", segment(api_version)?),
    })
}

/// A path with those of the parameters that have a value.
pub fn url(path: &str, query: &[(&str, &str)]) -> String {
    let pairs: Vec<String> = query
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, ESCAPED)))
        .collect();
    format!("{path}?{}", pairs.join("&"))
}

fn write_url(path: &str, manager: &str, dry_run: bool) -> String {
    let dry_run = if dry_run { "All" } else { "" };
    url(path, &[("fieldManager", manager), ("fieldValidation", "Strict"), ("dryRun", dry_run)])
}

/// Awaits several requests at a time, and gives their results in order.
pub async fn each<T, F: Future<Output = Result<T>>>(requests: Vec<F>) -> Result<Vec<T>> {
    stream::iter(requests).buffered(REQUESTS_AT_ONCE).try_collect().await
}

/// One command's connection to the cluster.
pub struct Api {
    pub client: kube::Client,
    /// By API version.
    resources: Mutex<HashMap<String, Vec<APIResource>>>,
    /// Set when a fault has outlasted its retries, so that a thousand more requests do not each wait it out.
    has_given_up: AtomicBool,
}

impl Api {
    pub fn new(client: kube::Client) -> Self {
        Self { client, resources: Mutex::default(), has_given_up: AtomicBool::new(false) }
    }

    /// Makes a request until it works, or until its fault is not one that passes.
    pub async fn retrying<T, F>(&self, request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let mut failures = 0;
        loop {
            let answer = tokio::time::timeout(REQUEST_TIMEOUT, request()).await;
            let error =
                match answer.map_err(|_| anyhow!("the cluster did not answer within {REQUEST_TIMEOUT:?}"))? {
                    Ok(answer) => {
                        self.has_given_up.store(false, Ordering::Relaxed);
                        return Ok(answer);
                    }
                    Err(error) => error,
                };
            failures += 1;
            let Some(pause) =
                retry::pause(&error, failures).filter(|_| !self.has_given_up.load(Ordering::Relaxed))
            else {
                self.has_given_up.fetch_or(retry::pause(&error, 1).is_some(), Ordering::Relaxed);
                return Err(explain(error));
            };
            tracing::debug!("trying again in {pause:?}");
            tokio::time::sleep(pause).await;
        }
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<Value> {
        let once = || async {
            let (head, body) = self.client.send(request.clone().map(Into::into)).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            if head.status.is_success() {
                return Ok(body);
            }
            // kube's own handling of a refusal drops the header that says when to try again.
            let wait =
                head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let said = serde_json::from_slice::<Status>(&body).ok().map(|status| status.message);
            let message = said.filter(|said| !said.is_empty()).unwrap_or_else(|| head.status.to_string());
            let details = serde_json::from_value(json!({"retryAfterSeconds": wait.unwrap_or(0_u32)}));
            let status = Status::failure(&message, "")
                .with_code(head.status.as_u16())
                .with_details(details.map_err(kube::Error::SerdeError)?);
            Err(kube::Error::Api(status.boxed()))
        };
        serde_json::from_slice(&self.retrying(once).await?).context("the cluster's answer is not JSON")
    }

    async fn write(&self, method: Method, url: &str, media: &str, body: &Value) -> Result<Value> {
        let request = Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, media);
        self.send(request.body(json::to_yaml(body).into_bytes())?).await
    }

    /// What is at a URL, in the form that `accept` asks for; `None` if nothing is.
    pub async fn read_as(&self, url: &str, accept: &str) -> Result<Option<Value>> {
        match self.send(Request::get(url).header(header::ACCEPT, accept).body(Vec::new())?).await {
            Err(error) if status_of(&error) == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn read(&self, url: &str) -> Result<Option<Value>> {
        self.read_as(url, "application/json").await
    }

    /// Hands every object at a path to `take`, a page at a time, and gives the list's resource version.
    pub async fn scan(
        &self,
        path: &str,
        filter: &[(&str, &str)],
        mut take: impl FnMut(Value),
    ) -> Result<String> {
        let mut next = String::new();
        let limit = if path.ends_with("/secrets") { PAGE_OF_SECRETS } else { PAGE };
        loop {
            let query = [filter, &[("limit", limit), ("continue", &next)]].concat();
            let mut page = self.read(&url(path, &query)).await?.unwrap_or_default();
            next = page["metadata"]["continue"].text().to_owned();
            if let Value::Array(items) = page["items"].take() {
                items.into_iter().for_each(&mut take);
            }
            if next.is_empty() {
                return Ok(page["metadata"]["resourceVersion"].text().to_owned());
            }
        }
    }

    /// The objects of a [`Resource::builtin`] kind in a namespace.
    pub async fn list(
        &self,
        (api_version, kind): (&str, &str),
        namespace: &str,
        filter: &[(&str, &str)],
    ) -> Result<Vec<Value>> {
        let path = Resource::builtin(api_version, kind).path(namespace)?;
        let mut objects = Vec::new();
        self.scan(&path, filter, |object| objects.push(object)).await?;
        Ok(objects)
    }

    /// The objects of a typed kind in a namespace, or in all when that is empty.
    pub async fn list_of<K: Typed>(&self, namespace: &str, filter: &[(&str, &str)]) -> Result<Vec<K>> {
        let mut objects = Vec::new();
        let path = Resource::of::<K>().path(namespace)?;
        self.scan(&path, filter, |object| objects.push(serde_json::from_value(object))).await?;
        Ok(objects.into_iter().collect::<Result<_, _>>()?)
    }

    pub async fn get_of<K: Typed>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        let found = self.read(&Resource::of::<K>().path_of(namespace, name)?).await?;
        Ok(found.map(serde_json::from_value).transpose()?)
    }

    /// How the cluster serves an object's kind; `None` if it does not.
    pub async fn resource(&self, id: &Id) -> Result<Option<Resource>> {
        if id.is_workload() && matches!(id.api_version.as_str(), "v1" | "apps/v1" | "batch/v1") {
            return Ok(Some(Resource::builtin(&id.api_version, &id.kind)));
        }
        let mut known = self.resources.lock().await;
        if !known.contains_key(&id.api_version) {
            let path = group_path(&id.api_version)?;
            let version = path.splitn(3, '/').nth(2).unwrap_or_default();
            let served = self.retrying(|| async {
                match id.api_version.contains('/') {
                    true => self.client.list_api_group_resources(version).await,
                    false => self.client.list_core_api_resources(version).await,
                }
            });
            let served = match served.await {
                Err(error) if status_of(&error) == Some(404) => Vec::new(),
                served => served?.resources,
            };
            known.insert(id.api_version.clone(), served);
        }
        let found =
            known[&id.api_version].iter().find(|each| each.kind == id.kind && !each.name.contains('/'));
        Ok(found.map(|found| Resource {
            api_version: id.api_version.clone(),
            kind: id.kind.clone(),
            plural: found.name.clone(),
            namespaced: found.namespaced,
        }))
    }

    /// Call this when kinds may have been added.
    pub async fn forget_kinds(&self) {
        self.resources.lock().await.clear();
    }

    async fn path(&self, id: &Id) -> Result<Option<String>> {
        let resource = self.resource(id).await?;
        resource.map(|resource| resource.path_of(&id.namespace, &id.name)).transpose()
    }

    pub async fn get(&self, id: &Id) -> Result<Option<Value>> {
        match self.path(id).await? {
            Some(path) => self.read(&path).await,
            None => Ok(None),
        }
    }

    /// The live object for each id.
    pub async fn get_all(&self, ids: &[Id]) -> Result<Vec<Option<Value>>> {
        self.get_all_as(ids, |live| live).await
    }

    /// As [`Self::get_all`], but each is converted as it arrives.
    pub async fn get_all_as<T>(&self, ids: &[Id], convert: fn(Value) -> T) -> Result<Vec<Option<T>>> {
        let mut groups: HashMap<_, HashMap<&str, usize>> = HashMap::new();
        for (index, id) in ids.iter().enumerate() {
            groups
                .entry((&id.api_version, &id.kind, &id.namespace))
                .or_default()
                .entry(&id.name)
                .or_insert(index);
        }
        groups.retain(|_, names| names.len() >= WORTH_A_LIST);
        let mut listed: Vec<Option<T>> = ids.iter().map(|_| None).collect();
        for ((api_version, kind, namespace), names) in &groups {
            let Some(resource) = self.resource(&Id::new(api_version, kind, "", "")).await? else { continue };
            let keep = |mut live: Value| {
                if let Some(&index) = names.get(live.name()) {
                    // A list's items do not repeat these.
                    live["apiVersion"] = api_version.as_str().into();
                    live["kind"] = kind.as_str().into();
                    listed[index] = Some(convert(live));
                }
            };
            self.scan(&resource.path(namespace)?, &[], keep).await?;
        }
        let was_listed = |index: usize, id: &Id| {
            let group = groups.get(&(&id.api_version, &id.kind, &id.namespace));
            group.is_some_and(|names| names[id.name.as_str()] == index)
        };
        let mut reads = Vec::new();
        for (index, id) in ids.iter().enumerate().filter(|&(index, id)| !was_listed(index, id)) {
            reads.push(async move { Ok((index, self.get(id).await?.map(convert))) });
        }
        for (index, live) in each(reads).await? {
            listed[index] = live;
        }
        Ok(listed)
    }

    /// Server-side apply, which wins over changes made by hand and rejects unknown fields.
    pub async fn apply(&self, body: &Value, manager: &str, dry_run: bool) -> Result<Value> {
        let id = Id::of(body);
        let path = self.path(&id).await?.ok_or_else(|| Refusal {
            code: 400,
            message: format!("the cluster has no kind {} in {}", id.kind, id.api_version),
        })?;
        let query = [
            ("fieldManager", manager),
            ("force", "true"),
            ("fieldValidation", "Strict"),
            ("dryRun", if dry_run { "All" } else { "" }),
        ];
        self.write(Method::PATCH, &url(&path, &query), "application/apply-patch+yaml", body).await
    }

    /// Makes an object that does not exist yet.
    pub async fn create(&self, body: &Value, manager: &str, dry_run: bool) -> Result<Value> {
        let id = Id::of(body);
        let resource =
            self.resource(&id).await?.with_context(|| format!("the cluster has no kind {}", id.kind))?;
        let url = write_url(&resource.path(&id.namespace)?, manager, dry_run);
        self.write(Method::POST, &url, "application/json", body).await
    }

    /// Stores this in place of the whole object.
    pub async fn replace(&self, body: &Value, manager: &str, dry_run: bool) -> Result<Value> {
        let id = Id::of(body);
        let path = self.path(&id).await?.with_context(|| format!("the cluster has no kind {}", id.kind))?;
        self.write(Method::PUT, &write_url(&path, manager, dry_run), "application/json", body).await
    }

    pub async fn merge_patch(&self, id: &Id, patch: &Value, manager: &str) -> Result<Value> {
        let path = self.path(id).await?.with_context(|| format!("the cluster has no kind {}", id.kind))?;
        self.write(Method::PATCH, &write_url(&path, manager, false), "application/merge-patch+json", patch)
            .await
    }

    /// Deletes the object with this uid, and never a later one of the same name.
    pub async fn delete(&self, id: &Id, uid: &str) -> Result<()> {
        let Some(path) = self.path(id).await? else { return Ok(()) };
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        match self.write(Method::DELETE, &path, "application/json", &options).await {
            Err(error) if matches!(status_of(&error), Some(404 | 409)) => Ok(()),
            other => other.map(drop).with_context(|| format!("cannot delete {id}")),
        }
    }

    /// [`Self::delete`], and then waits until it is gone.
    pub async fn delete_and_wait(&self, id: &Id, uid: &str, timeout: Duration) -> Result<()> {
        self.delete(id, uid).await?;
        let deadline = tokio::time::Instant::now() + timeout;
        while let Some(live) = self.get(id).await?.filter(|live| live.uid() == uid) {
            ensure!(
                tokio::time::Instant::now() < deadline,
                "{id} is still being deleted after {}s (finalizers: {}); try again later",
                timeout.as_secs(),
                live["metadata"]["finalizers"]
            );
            tokio::time::sleep(super::POLL).await;
        }
        Ok(())
    }
}

pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => Refusal { code: status.code, message: status.message }.into(),
        // Its text holds what a credential plugin printed.
        kube::Error::Auth(_) => anyhow!("cannot log in to the cluster; try `xianyun kubectl version`"),
        other => anyhow!("the cluster does not answer ({other}); `xianyun status` tells its state"),
    }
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
        assert_eq!(url("/p", &[("a", "x&watch=1"), ("b", "")]), "/p?a=x%26watch%3D1");
    }
}
