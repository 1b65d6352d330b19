//! The few requests that xianyun makes of the Kubernetes API, for objects of any kind.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderValue, Request, header};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::core::params::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{Request as Requests, Status};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::json::{self, Fields};
use super::object::Id;
use super::redact::Secrets;
use super::resource::group_version;
pub use super::resource::{Resource, Selector, list_params, segment};
use super::retry;
use super::typed::Typed;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
pub const REQUESTS_AT_ONCE: usize = 16;
/// So many objects of one kind and namespace are listed, instead of read one by one.
const WORTH_A_LIST: usize = 100;
const JSON: &str = "application/json";
const PAGE: u32 = 500;
/// Each may hold a megabyte.
const PAGE_OF_SECRETS: u32 = 32;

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

/// Awaits several requests at a time, and gives their results in order.
pub async fn each<T, F: Future<Output = Result<T>>>(requests: Vec<F>) -> Result<Vec<T>> {
    stream::iter(requests).buffered(REQUESTS_AT_ONCE).try_collect().await
}

/// One command's connection to the cluster.
pub struct Api {
    pub client: kube::Client,
    pub node: Option<std::sync::Arc<dyn super::node_network::NodeNetwork>>,
    hidden: std::sync::Mutex<Secrets>,
    /// By API version.
    resources: Mutex<HashMap<String, Vec<APIResource>>>,
    /// Set when a fault has outlasted its retries, so that a thousand more requests do not each wait it out.
    has_given_up: AtomicBool,
}

impl Api {
    pub fn new(client: kube::Client) -> Self {
        let (hidden, resources, has_given_up) = Default::default();
        Self { client, node: None, hidden, resources, has_given_up }
    }

    /// The values that are redacted along with those of the cluster's Secrets.
    pub fn hidden(&self) -> std::sync::MutexGuard<'_, Secrets> {
        self.hidden.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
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

    /// Sends an object or a patch. The server may read it as YAML, which needs more escaped than JSON does.
    async fn write(&self, request: Request<Vec<u8>>, body: &Value) -> Result<Value> {
        self.send(request.map(|_| json::to_yaml(body).into_bytes())).await
    }

    /// The answer to a request, in the form that `accept` asks for; `None` if there is no such thing.
    pub async fn read_as(
        &self,
        mut request: Request<Vec<u8>>,
        accept: &'static str,
    ) -> Result<Option<Value>> {
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(accept));
        match self.send(request).await {
            Err(error) if status_of(&error) == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn read(&self, path: &str) -> Result<Option<Value>> {
        self.read_as(Request::get(path).body(Vec::new())?, JSON).await
    }

    /// Hands every object at a path to `take`, a page at a time, and gives the list's resource version.
    pub async fn scan(
        &self,
        path: &str,
        filter: &[Selector<'_>],
        mut take: impl FnMut(Value),
    ) -> Result<String> {
        let limit = if path.ends_with("/secrets") { PAGE_OF_SECRETS } else { PAGE };
        let mut params = list_params(filter).limit(limit);
        loop {
            let mut page = self.read_as(Requests::new(path).list(&params)?, JSON).await?.unwrap_or_default();
            if let Value::Array(items) = page["items"].take() {
                items.into_iter().for_each(&mut take);
            }
            match page["metadata"]["continue"].text() {
                "" => return Ok(page["metadata"]["resourceVersion"].text().to_owned()),
                next => params = params.continue_token(next),
            }
        }
    }

    /// The objects of a [`Resource::builtin`] kind in a namespace.
    pub async fn list(
        &self,
        (api_version, kind): (&str, &str),
        namespace: &str,
        filter: &[Selector<'_>],
    ) -> Result<Vec<Value>> {
        let path = Resource::builtin(api_version, kind).path(namespace)?;
        let mut objects = Vec::new();
        self.scan(&path, filter, |object| objects.push(object)).await?;
        Ok(objects)
    }

    /// The objects of a typed kind in a namespace, or in all when that is empty.
    pub async fn list_of<K: Typed>(&self, namespace: &str, filter: &[Selector<'_>]) -> Result<Vec<K>> {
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
            let version = &group_version(&id.api_version)?.api_version();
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

    /// What builds the requests for an object's kind and namespace.
    async fn requests(&self, id: &Id) -> Result<Requests> {
        let resource = self.resource(id).await?.ok_or_else(|| Refusal {
            code: 400,
            message: format!("the cluster has no kind {} in {}", id.kind, id.api_version),
        })?;
        resource.requests(&id.namespace)
    }

    pub async fn get(&self, id: &Id) -> Result<Option<Value>> {
        match self.resource(id).await? {
            Some(resource) => self.read(&resource.path_of(&id.namespace, &id.name)?).await,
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
        let params = PatchParams { dry_run, ..PatchParams::apply(manager).force().validation_strict() };
        self.write(self.requests(&id).await?.patch(&segment(&id.name)?, &params, &Patch::Apply(()))?, body)
            .await
    }

    /// Makes an object that does not exist yet.
    pub async fn create(&self, body: &Value, manager: &str, dry_run: bool) -> Result<Value> {
        let params = PostParams { dry_run, field_manager: Some(manager.to_owned()) };
        self.write(strict(self.requests(&Id::of(body)).await?.create(&params, Vec::new())?)?, body).await
    }

    /// Stores this in place of the whole object.
    pub async fn replace(&self, body: &Value, manager: &str, dry_run: bool) -> Result<Value> {
        let (id, params) = (Id::of(body), PostParams { dry_run, field_manager: Some(manager.to_owned()) });
        let request = self.requests(&id).await?.replace(&segment(&id.name)?, &params, Vec::new())?;
        self.write(strict(request)?, body).await
    }

    pub async fn merge_patch(&self, id: &Id, patch: &Value, manager: &str) -> Result<Value> {
        let params = PatchParams::apply(manager).validation_strict();
        self.write(self.requests(id).await?.patch(&segment(&id.name)?, &params, &Patch::Merge(()))?, patch)
            .await
    }

    /// Deletes the object with this uid, and never a later one of the same name.
    pub async fn delete(&self, id: &Id, uid: &str) -> Result<()> {
        let Some(resource) = self.resource(id).await? else { return Ok(()) };
        let params = DeleteParams::background()
            .preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        match self.send(resource.requests(&id.namespace)?.delete(&segment(&id.name)?, &params)?).await {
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

/// Has unknown fields rejected, which kube can ask for only in a patch.
fn strict(mut request: Request<Vec<u8>>) -> Result<Request<Vec<u8>>> {
    *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
    Ok(request)
}

pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => Refusal { code: status.code, message: status.message }.into(),
        // Its text holds what a credential plugin printed.
        kube::Error::Auth(_) => anyhow!("cannot log in to the cluster; try `xianyun kubectl version`"),
        other => anyhow!("the cluster does not answer ({other}); `xianyun status` tells its state"),
    }
}
