//! From a host and a path to the Service behind them.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::{Ingress, IngressServiceBackend};

use super::{Cause, alternatives};
use crate::k8s::object::Id;
use crate::k8s::service;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalList, OptionalText, Typed};

/// A Service's port, as an Ingress or a route names it.
pub struct Backend {
    pub holder: Id,
    pub service: Id,
    /// A number or a name.
    pub port: String,
    /// The pointers of the Service's name and of the port, in the holder.
    pub fields: [String; 2],
    /// Empty for any.
    pub host: String,
    path: String,
}

impl Backend {
    pub fn new(holder: &Id, service: Id, port: String, fields: [String; 2]) -> Self {
        Self { holder: holder.clone(), service, port, fields, host: String::new(), path: String::new() }
    }

    pub fn port_number(&self, snapshot: &Snapshot) -> Option<u16> {
        let found = snapshot.get::<Service>(&self.service.namespace, &self.service.name)?;
        let port = service::ports(found)
            .iter()
            .find(|it| it.port.to_string() == self.port || it.name.text() == self.port)?;
        port.port.try_into().ok()
    }

    /// Why it names nothing.
    pub fn fault(&self, snapshot: &Snapshot) -> Option<Cause> {
        let (Id { namespace, name, .. }, port) = (&self.service, &self.port);
        let (field, hint) = match snapshot.get::<Service>(namespace, name) {
            // The AWS controller takes the backend from an annotation.
            _ if port == "use-annotation" => return None,
            None if snapshot.knows::<Service>(namespace) => {
                let others = alternatives(name, snapshot.all::<Service>(namespace).map(|each| each.name()));
                (&self.fields[0], format!("the backend {name} is no Service in {namespace}; {others}"))
            }
            Some(found)
                if self.port_number(snapshot).is_none()
                    && found.spec.as_ref()?.type_.text() != "ExternalName" =>
            {
                (
                    &self.fields[1],
                    format!(
                        "the backend asks for port {port} of Service {name}, which has {}",
                        service::spell_ports(found)
                    ),
                )
            }
            _ => return None,
        };
        Some(Cause::new(self.holder.clone(), field, hint).certain_if(true))
    }
}

pub fn backends(ingress: &Ingress) -> Vec<Backend> {
    let backend = |named: &IngressServiceBackend, field: String| {
        let port = named.port.clone().unwrap_or_default();
        let port = port.number.map_or_else(|| port.name.text().to_owned(), |number| number.to_string());
        let service = Id::new("v1", "Service", ingress.namespace(), &named.name);
        Backend::new(
            &ingress.id(),
            service,
            port,
            ["name", "port"].map(|key| format!("{field}/service/{key}")),
        )
    };
    let Some(spec) = &ingress.spec else { return Vec::new() };
    let default = spec.default_backend.as_ref().and_then(|default| default.service.as_ref());
    let mut found = Vec::from_iter(default.map(|named| backend(named, "/spec/defaultBackend".to_owned())));
    for (index, rule) in spec.rules.list().iter().enumerate() {
        for (at, path) in rule.http.iter().flat_map(|http| &http.paths).enumerate() {
            found.extend(path.backend.service.as_ref().map(|named| Backend {
                host: rule.host.text().to_owned(),
                path: path.path.text().to_owned(),
                ..backend(named, format!("/spec/rules/{index}/http/paths/{at}/backend"))
            }));
        }
    }
    found
}

/// The backend that serves a request, or else the Ingress that comes closest, if there is one.
pub fn route(snapshot: &Snapshot, host: &str, path: &str) -> Result<Backend, Option<Box<Cause>>> {
    let (host, path) = (host.to_lowercase(), path.split('?').next().unwrap_or(path));
    let serves_host = |backend: &Backend| match backend.host.strip_prefix("*.") {
        Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest == domain),
        None => backend.host.is_empty() || backend.host == host,
    };
    // A path may be a pattern, of which the plain start is compared.
    let serves_path = |backend: &Backend| {
        path.starts_with(
            backend.path.split(['(', '*', '[']).next().unwrap_or("").trim_end_matches(['/', '.']),
        )
    };
    let all = snapshot.everywhere::<Ingress>().flat_map(|ingress| backends(ingress));
    let (serving, others): (Vec<_>, Vec<_>) = all.partition(|each| serves_host(each) && serves_path(each));
    serving.into_iter().max_by_key(|each| (each.host.len(), each.path.len())).ok_or_else(|| {
        let closest =
            others.iter().min_by_key(|each| (!serves_host(each), strsim::levenshtein(&each.host, &host)))?;
        let rule = closest.fields[0].trim_end_matches("/backend/service/name");
        let field = match serves_host(closest) {
            true => format!("{rule}/path"),
            false => format!("{}/host", rule.split("/http/").next()?),
        };
        let hint = format!(
            "no Ingress has a rule for {host}{path}; the closest is {}{}",
            closest.host, closest.path
        );
        Some(Box::new(Cause::new(closest.holder.clone(), field, hint)))
    })
}
