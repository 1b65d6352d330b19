//! From a host and a path to the Service behind them, by an Ingress or a route of the Gateway API.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Service, ServicePort};
use regex::Regex;
use serde_json::Value;

use super::ingresses::Ingresses;
use crate::k8s::json::Fields;
use crate::k8s::object::Id;
use crate::k8s::service;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::OptionalText;

/// The Gateway API's kinds of route.
pub const KINDS: [&str; 5] = ["HTTPRoute", "GRPCRoute", "TCPRoute", "TLSRoute", "UDPRoute"];
pub const GATEWAY_API: &str = "gateway.networking.k8s.io";

pub fn is_route(id: &Id) -> bool {
    id.group_kind().0 == GATEWAY_API && KINDS.contains(&&*id.kind)
}

pub fn gateway_class(name: &str) -> Id {
    Id::new(&format!("{GATEWAY_API}/v1"), "GatewayClass", "", name)
}

/// One rule of an Ingress or a route, with the Service's port that it names.
#[derive(Clone, Debug)]
pub struct Backend {
    pub holder: Id,
    pub service: Id,
    /// A number or a name.
    pub port: String,
    /// Empty for any.
    pub host: String,
    pub path: String,
    pub path_type: PathType,
    pub fields: Pointers,
}

/// Where in its holder each part of a rule is written.
#[derive(Clone, Debug, Default)]
pub struct Pointers {
    pub service: String,
    pub port: String,
    pub host: String,
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathType {
    /// A default backend, for what no rule matches.
    Fallback,
    /// A regular expression for the start of a path, in any letter case, as ingress-nginx has it.
    Pattern,
    /// A regular expression as it stands.
    Regex,
    /// The first characters of a path.
    Start,
    /// The first whole steps of a path.
    Prefix,
    Exact,
}

impl Backend {
    pub fn find<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Arc<Service>> {
        snapshot.get(&self.service.namespace, &self.service.name)
    }

    pub fn names_port(&self, port: &ServicePort) -> bool {
        port.port.to_string() == self.port || port.name.text() == self.port
    }

    pub fn port_number(&self, snapshot: &Snapshot) -> Option<u16> {
        service::ports(self.find(snapshot)?).iter().find(|it| self.names_port(it))?.port.try_into().ok()
    }

    pub fn serves_host(&self, host: &str) -> bool {
        let host = host.to_lowercase();
        match self.host.strip_prefix("*.") {
            // An Ingress's wildcard stands for one label, and a route's for any number.
            Some(domain) if self.holder.kind == "Ingress" => {
                host.split_once('.').is_some_and(|(_, rest)| rest == domain)
            }
            Some(_) => host.ends_with(&self.host[1..]),
            None => self.host.is_empty() || self.host == host,
        }
    }

    pub fn serves_path(&self, path: &str) -> bool {
        match self.path_type {
            PathType::Fallback => true,
            PathType::Pattern | PathType::Regex => {
                Regex::new(&self.regex()).is_ok_and(|it| it.is_match(path))
            }
            PathType::Start => path.starts_with(&self.path),
            PathType::Prefix => path
                .strip_prefix(self.path.trim_end_matches('/'))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
            PathType::Exact => path == self.path,
        }
    }

    /// For a path that is a regular expression.
    pub fn regex(&self) -> String {
        if self.path_type == PathType::Pattern { format!("(?i)^{}", self.path) } else { self.path.clone() }
    }

    /// Of the rules that match a request, one that names its host comes before a wildcard, and that before none.
    pub fn host_rank(&self) -> (bool, bool, usize) {
        (!self.host.is_empty(), !self.host.starts_with('*'), self.host.len())
    }

    /// Within a host, an exact path comes first, then the longest, and a default backend last.
    pub fn path_rank(&self) -> (bool, bool, usize, &str) {
        let length = match self.path_type {
            PathType::Prefix => self.path.trim_end_matches('/').len(),
            _ => self.path.len(),
        };
        (self.path_type != PathType::Fallback, self.path_type == PathType::Exact, length, &self.path)
    }
}

/// The rule that a request takes. Of equal ones, it is the first.
pub fn serving<'a>(backends: &'a [Backend], host: &str, path: &str) -> Option<&'a Backend> {
    let path = path.split('?').next().unwrap_or(path);
    let speaks_http = |each: &Backend| matches!(&*each.holder.kind, "Ingress" | "HTTPRoute");
    let serving =
        backends.iter().filter(|each| speaks_http(each) && each.serves_host(host) && each.serves_path(path));
    serving.rev().max_by_key(|each| (each.host_rank(), each.path_rank()))
}

pub(super) fn backends(snapshot: &Snapshot) -> Vec<Backend> {
    let routes = KINDS.into_iter().flat_map(|kind| snapshot.uncontrolled(kind));
    let ingresses = Ingresses::of(snapshot);
    let of_ingresses = ingresses.all.iter().flat_map(|&(it, dialect)| ingresses.backends(it, dialect));
    of_ingresses.chain(routes.flat_map(|route| of_route(&route))).collect()
}

fn of_route(route: &Value) -> Vec<Backend> {
    /// A list that is empty matches anything, as one empty item does.
    fn or_any(list: &Value) -> &[Value] {
        Some(list.list()).filter(|items| !items.is_empty()).unwrap_or(std::slice::from_ref(&Value::Null))
    }
    let (holder, mut found) = (Id::of(route), Vec::new());
    for (index, rule) in route["spec"]["rules"].list().iter().enumerate() {
        let is_service = |named: &Value| {
            matches!(named["kind"].text(), "" | "Service") && named["group"].text().is_empty()
        };
        let named = rule["backendRefs"].list().iter().enumerate();
        for (at, named) in named.filter(|(_, named)| is_service(named) && named["weight"] != 0) {
            for (which_host, host) in or_any(&route["spec"]["hostnames"]).iter().enumerate() {
                for (which_path, matched) in or_any(&rule["matches"]).iter().enumerate() {
                    let namespace = named["namespace"].as_str().unwrap_or(&holder.namespace);
                    found.push(Backend {
                        holder: holder.clone(),
                        service: Id::new("v1", "Service", namespace, named["name"].text()),
                        port: named["port"].to_string(),
                        host: host.text().to_owned(),
                        path: matched["path"]["value"].text().to_owned(),
                        path_type: path_type(matched["path"]["type"].as_str().unwrap_or("PathPrefix")),
                        fields: Pointers {
                            service: format!("/spec/rules/{index}/backendRefs/{at}/name"),
                            port: format!("/spec/rules/{index}/backendRefs/{at}/port"),
                            host: format!("/spec/hostnames/{which_host}"),
                            path: format!("/spec/rules/{index}/matches/{which_path}/path/value"),
                        },
                    });
                }
            }
        }
    }
    found
}

fn path_type(name: &str) -> PathType {
    match name {
        "Exact" => PathType::Exact,
        "PathPrefix" => PathType::Prefix,
        _ => PathType::Regex,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::fixtures::object;

    fn served_by(objects: Value, host: &str, path: &str) -> Option<String> {
        serving(&backends(&Snapshot::of([objects])), host, path).map(|it| it.service.name.clone())
    }

    #[test]
    fn an_ingress_matches_paths_by_their_type() {
        let path = |path: &str, kind: &str, name: &str| json!({"path": path, "pathType": kind, "backend": {"service": {"name": name}}});
        let paths =
            [path("/", "Prefix", "web"), path("/api", "Prefix", "api"), path("/login", "Exact", "login")];
        let rules = json!([{"host": "*.shop.test", "http": {"paths": paths}}]);
        let ingress = object("networking.k8s.io/v1", "Ingress", "front", json!({"spec": {"rules": rules}}));
        for (path, name) in [
            ("/api/x?y", "api"),
            ("/api", "api"),
            ("/apiary", "web"),
            ("/login", "login"),
            ("/login/", "web"),
        ] {
            assert_eq!(served_by(ingress.clone(), "eu.shop.test", path).as_deref(), Some(name), "{path}");
        }
        assert_eq!(served_by(ingress, "a.eu.shop.test", "/"), None);
    }

    #[test]
    fn an_http_route_is_followed_as_an_ingress_is() {
        let rules = json!([
            {"backendRefs": [{"name": "web", "port": 80}]},
            {"matches": [{"path": {"type": "PathPrefix", "value": "/api"}}], "backendRefs": [{"name": "api", "port": 80}]},
        ]);
        let spec = json!({"spec": {"hostnames": ["shop.test"], "rules": rules}});
        let route = object("gateway.networking.k8s.io/v1", "HTTPRoute", "front", spec);
        assert_eq!(served_by(route.clone(), "shop.test", "/api/1").as_deref(), Some("api"));
        assert_eq!(served_by(route.clone(), "shop.test", "/").as_deref(), Some("web"));
        assert_eq!(served_by(route, "shop.tset", "/"), None);
    }
}
