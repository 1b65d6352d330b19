//! Where an HTTP request goes: to a Service's endpoints, or through the ingress.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;

use crate::k8s::api::Api;
use crate::k8s::object::Id;
use crate::k8s::pod::Meta;
use crate::k8s::reach::{self, NoAnswer, Request, Response};
use crate::k8s::service::{self, Endpoint};

pub enum Route {
    Service { id: Id, port: u16 },
    Ingress { host: String, port: u16 },
}

/// One place that answers for a route.
pub enum Hop {
    Endpoint(Box<Endpoint>),
    Ingress(u16),
}

impl Route {
    /// The Host header that a real client would send.
    pub fn host(&self) -> String {
        match self {
            Self::Service { id, port: 80 } => id.name.clone(),
            Self::Service { id, port } => format!("{}:{port}", id.name),
            Self::Ingress { host, .. } => host.clone(),
        }
    }

    /// Every place where a request can land, or why there is none.
    pub async fn hops(&self, api: &Api) -> Result<Result<Vec<Hop>, String>> {
        let (id, port) = match self {
            Self::Service { id, port } => (id, *port),
            Self::Ingress { port, .. } => return Ok(Ok(vec![Hop::Ingress(*port)])),
        };
        let Some(service) = api.get_of::<Service>(&id.namespace, &id.name).await? else {
            return Ok(Err("there is no such Service; is the check's `namespace` right?".to_owned()));
        };
        let endpoints = service::endpoints(api, &service, port).await?;
        Ok(endpoints.map(|all| all.into_iter().map(Box::new).map(Hop::Endpoint).collect()))
    }
}

impl Hop {
    /// The pod's name; empty for the ingress.
    pub fn pod(&self) -> &str {
        match self {
            Self::Endpoint(endpoint) => endpoint.pod.name(),
            Self::Ingress(_) => "",
        }
    }

    pub async fn send(&self, api: &Api, request: &Request, patience: Duration) -> Result<Response, NoAnswer> {
        let (place, answer) = match self {
            Self::Endpoint(to) => (
                format!("the pod's port {}", to.port),
                reach::to_pod(api, &to.pod, to.port, request, patience).await,
            ),
            Self::Ingress(port) => {
                (format!("the ingress at 127.0.0.1:{port}"), through_ingress(*port, request, patience).await)
            }
        };
        answer.map_err(|error| match error {
            NoAnswer::NotSent(why) => NoAnswer::NotSent(format!("no answer from {place}: {why}")),
            NoAnswer::Lost(why) => NoAnswer::Lost(format!("no answer from {place}: {why}")),
        })
    }
}

/// A controller learns of routes and pods a moment late. A write cannot be repeated, so it waits
/// until a harmless request gets through.
async fn through_ingress(port: u16, request: &Request, patience: Duration) -> Result<Response, NoAnswer> {
    if !request.method.is_safe() {
        match reach::to_loopback(port, &request.preflight(), patience).await {
            Ok(response) if is_from_a_proxy(&response) && response.status != 404 => {
                return Err(NoAnswer::NotSent(format!("it reaches no pod (status {})", response.status)));
            }
            Ok(_) => {}
            Err(error) => return Err(NoAnswer::NotSent(error.to_string())),
        }
    }
    match reach::to_loopback(port, request, patience).await? {
        // No handler has run, whether this is the controller's 404 or a Go router's.
        response if !request.method.is_safe() && response.status == 404 && is_from_a_proxy(&response) => {
            Err(NoAnswer::NotSent("it has no route for the request (status 404)".to_owned()))
        }
        response => Ok(response),
    }
}

/// Whether this is the page with which traefik or nginx says that it has no route or no backend.
fn is_from_a_proxy(response: &Response) -> bool {
    let body = String::from_utf8_lossy(&response.body);
    let pages = [
        "404 page not found",
        "no available server",
        "Service Unavailable",
        "Bad Gateway",
        "Gateway Timeout",
    ];
    matches!(response.status, 404 | 502..=504)
        && (pages.contains(&body.trim()) || body.contains("<center>nginx</center>"))
}
