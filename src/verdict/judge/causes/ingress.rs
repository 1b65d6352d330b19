//! An Ingress or a route that does not lead to a Service.

use k8s_openapi::api::core::v1::Service;

use crate::application::{Application, Backend, routes};
use crate::k8s::object::Id;
use crate::k8s::service;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::Typed;
use crate::verdict::judge::names::alternatives;
use crate::verdict::judge::{Cause, Spot};

/// Why a backend names nothing.
pub fn dangling(snapshot: &Snapshot, backend: &Backend) -> Option<Cause> {
    let (Id { namespace, name, .. }, port) = (&backend.service, &backend.port);
    let (field, hint) = match backend.find(snapshot) {
        // The AWS controller takes the backend from an annotation.
        _ if port == "use-annotation" => return None,
        None if snapshot.knows::<Service>(namespace) => {
            let others = alternatives(name, snapshot.all::<Service>(namespace).map(|each| each.name()));
            (&backend.fields.service, format!("the backend {name} is no Service in {namespace}; {others}"))
        }
        Some(found) if backend.port_number(snapshot).is_none() && !service::is_external_name(found) => {
            let ports = service::spell_ports(found);
            (
                &backend.fields.port,
                format!("the backend asks for port {port} of Service {name}, which has {ports}"),
            )
        }
        _ => return None,
    };
    Some(Cause::new(backend.holder.clone(), field, hint).certain_if(true))
}

/// The backend that serves a request, or else what is wrong with the rule that comes closest.
pub fn serving<'a>(app: &'a Application<'_>, host: &str, path: &str) -> Result<&'a Backend, Box<Cause>> {
    if let Some(backend) = routes::serving(app.backends(), host, path) {
        return dangling(app.snapshot, backend).map_or(Ok(backend), |cause| Err(Box::new(cause)));
    }
    let path = path.split('?').next().unwrap_or(path);
    let distance = |each: &&Backend| match each.serves_host(host) {
        true => (0, strsim::levenshtein(&each.path, path)),
        false => (1, strsim::levenshtein(&each.host, host)),
    };
    let Some(closest) = app.backends().iter().min_by_key(distance) else {
        let hint = format!("no Ingress of the project has a rule for {host}");
        return Err(Box::new(Cause::at(Id::default(), Spot::Nowhere, hint)));
    };
    let field = if closest.serves_host(host) { &closest.fields.path } else { &closest.fields.host };
    let kind = match closest.path_type {
        routes::PathType::Exact => ", which matches that path alone",
        routes::PathType::Prefix if path.starts_with(&closest.path) && closest.serves_host(host) => {
            ", which matches whole steps of a path"
        }
        _ => "",
    };
    let hint = format!(
        "no {} has a rule for {host}{path}; the closest is {}{}{kind}",
        closest.holder.kind, closest.host, closest.path
    );
    Err(Box::new(Cause::new(closest.holder.clone(), field, hint)))
}
