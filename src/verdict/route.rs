//! Where an HTTP request goes: to a Service's endpoints, or through the ingress.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Pod, Service};

use super::judge::Entrance;
use crate::deploy::Environment;
use crate::k8s::api::Api;
use crate::k8s::ingress::{self, is_from_a_proxy};
use crate::k8s::reach::{self, NoAnswer, Request, Response};
use crate::k8s::service::{self, Endpoint};
use crate::session::Impact;

/// One place that answers for a route.
pub enum Hop {
    Endpoint(Box<Endpoint>),
    Ingress(u16),
}

impl Entrance {
    pub fn ingress(env: &Environment, host: &str) -> Result<Self> {
        let wish =
            env.project.config.cluster.ingress.context("a host needs `cluster.ingress` in xianyun.yaml")?;
        let port = env.cluster.ingress()?.unwrap_or(wish);
        // The file could name the port of any other program on this machine.
        ensure!(
            !env.cluster.capabilities()?.serves_ingress || env.cluster.own_ingress() == Some(port),
            "the cluster does not serve an ingress on port {port} yet; `up` or `deploy` starts it"
        );
        Ok(Self::Ingress { host: host.to_owned(), port })
    }

    /// Makes a call that sends to `cluster.ingress` ask, unless xianyun itself listens there.
    pub fn ask_for_ingress(env: &Environment, impact: Impact) -> Result<Impact> {
        Ok(match env.cluster.ingress()?.or(env.project.config.cluster.ingress) {
            Some(port) if !env.cluster.capabilities()?.serves_ingress => impact
                .ask("This sends requests to a port of this machine that xianyun does not run.")
                .detail("Ingress", format!("127.0.0.1:{port}")),
            _ => impact,
        })
    }

    /// The Host header that a real client would send.
    pub fn host(&self) -> String {
        match self {
            Self::Service { id, port: 80 } => id.name.clone(),
            Self::Service { id, port } => format!("{}:{port}", id.name),
            Self::Ingress { host, .. } => host.clone(),
        }
    }

    /// Every place where a request can land, or why there is none. A Service may keep `one_client` to one.
    pub async fn hops(&self, api: &Api, one_client: bool) -> Result<Result<Vec<Hop>, String>> {
        let (id, port) = match self {
            Self::Service { id, port } => (id, *port),
            Self::Ingress { port, .. } => return Ok(Ok(vec![Hop::Ingress(*port)])),
        };
        let Some(service) = api.get_of::<Service>(&id.namespace, &id.name).await? else {
            return Ok(Err("there is no such Service".to_owned()));
        };
        let endpoints = service::endpoints(api, &service, port).await?;
        let is_sticky = service.spec.is_some_and(|spec| spec.session_affinity.as_deref() == Some("ClientIP"));
        let count = if one_client && is_sticky { 1 } else { usize::MAX };
        Ok(endpoints.map(|all| all.into_iter().take(count).map(Box::new).map(Hop::Endpoint).collect()))
    }
}

impl Hop {
    pub fn pod(&self) -> Option<&Pod> {
        match self {
            Self::Endpoint(endpoint) => Some(&endpoint.pod),
            Self::Ingress(_) => None,
        }
    }

    pub async fn send(&self, api: &Api, request: &Request, patience: Duration) -> Result<Response, NoAnswer> {
        let (place, answer) = match self {
            Self::Endpoint(to) => (
                format!("the pod's port {}", to.port),
                reach::to_pod(api, &to.pod, to.port, request, patience).await,
            ),
            Self::Ingress(port) => {
                (format!("the ingress at 127.0.0.1:{port}"), ingress::send(*port, request, patience).await)
            }
        };
        answer.map_err(|error| match error {
            NoAnswer::NotSent(why) => NoAnswer::NotSent(format!("no answer from {place}: {why}")),
            why => NoAnswer::Lost(format!("no answer from {place}: {why}")),
        })
    }

    /// For a write, which cannot be repeated. An ingress learns of routes and pods a moment late, so
    /// a harmless request must get through first.
    pub async fn send_once_routed(
        &self,
        api: &Api,
        request: &Request,
        patience: Duration,
    ) -> Result<Response, NoAnswer> {
        if matches!(self, Self::Endpoint(_)) {
            return self.send(api, request, patience).await;
        }
        let not_sent = |why: &str| NoAnswer::NotSent(format!("the ingress {why}"));
        let mut request = request.clone();
        match self.send(api, &request.preflight(), patience).await {
            Ok(response) if is_from_a_proxy(&response) && response.status != 404 => {
                return Err(not_sent(&format!("reaches no pod (status {})", response.status)));
            }
            Ok(response) => request.is_https = response.is_https,
            Err(error) => return Err(NoAnswer::NotSent(error.to_string())),
        }
        match self.send(api, &request, patience).await? {
            // No handler has run, whether this is the controller's 404 or a Go router's.
            response if response.status == 404 && is_from_a_proxy(&response) => {
                Err(not_sent("has no route for it (status 404)"))
            }
            response => Ok(response),
        }
    }
}
