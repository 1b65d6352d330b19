//! What an Ingress's rules mean, which in part depends on the controller that it was written for.

use std::collections::BTreeSet;

use k8s_openapi::api::networking::v1::{Ingress, IngressClass, IngressServiceBackend};

use super::routes::{Backend, PathType, Pointers};
use crate::k8s::object::Id;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalLabels, OptionalList, OptionalText, Typed};

/// Begins the name of each of ingress-nginx's annotations.
const NGINX: &str = "nginx.ingress.kubernetes.io/";
const TRAEFIK: &str = "traefik.ingress.kubernetes.io/";
pub const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
/// The usual name of each class that xianyun's own ingress serves, with its controller.
pub const CLASSES: [(&str, &str, Dialect); 2] = [
    ("traefik", "traefik.io/ingress-controller", Dialect::Traefik),
    ("nginx", "k8s.io/ingress-nginx", Dialect::Nginx),
];

/// The controller that an Ingress was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Nginx,
    Traefik,
    Other,
}

/// Ingresses that are read together, since those of one host affect each other.
pub struct Ingresses<'a> {
    /// The oldest first.
    pub all: Vec<(&'a Ingress, Dialect)>,
    /// The hosts on which ingress-nginx takes every path for a regular expression.
    regex_hosts: BTreeSet<&'a str>,
}

impl<'a> Ingresses<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let classes = Vec::from_iter(snapshot.everywhere::<IngressClass>().map(|it| &**it));
        Self::new(snapshot.everywhere::<Ingress>().map(|it| &**it), &classes)
    }

    /// Without any `classes`, a class is known by its name.
    pub fn new(ingresses: impl IntoIterator<Item = &'a Ingress>, classes: &[&IngressClass]) -> Self {
        let mut stated = Vec::from_iter(ingresses.into_iter().map(|it| (it, stated_dialect(it, classes))));
        stated.sort_by_key(|(ingress, _)| ingress.created());
        let for_nginx = || stated.iter().filter(|(_, it)| *it == Some(Dialect::Nginx)).map(|(it, _)| *it);
        let nginx_hosts: BTreeSet<&str> = for_nginx().flat_map(hosts).collect();
        let regex_hosts = for_nginx().filter(|it| uses_regex(it)).flat_map(hosts).collect();
        let by_company = |ingress| match hosts(ingress).any(|host| nginx_hosts.contains(host)) {
            true => Dialect::Nginx,
            false => Dialect::Traefik,
        };
        let all = stated.iter().map(|&(it, dialect)| (it, dialect.unwrap_or_else(|| by_company(it))));
        Self { all: all.collect(), regex_hosts }
    }

    /// The rules of one of them, with its default backend first.
    pub fn backends(&self, ingress: &Ingress, dialect: Dialect) -> Vec<Backend> {
        let backend = |named: &IngressServiceBackend, field: &str| {
            let port = named.port.clone().unwrap_or_default();
            Backend {
                holder: ingress.id(),
                service: Id::new("v1", "Service", ingress.namespace(), &named.name),
                port: port.number.map_or_else(|| port.name.text().to_owned(), |number| number.to_string()),
                host: String::new(),
                path: String::new(),
                path_type: PathType::Fallback,
                fields: Pointers {
                    service: format!("{field}/service/name"),
                    port: format!("{field}/service/port"),
                    path: field.to_owned(),
                    ..Pointers::default()
                },
            }
        };
        let Some(spec) = &ingress.spec else { return Vec::new() };
        let default = spec.default_backend.as_ref().and_then(|default| default.service.as_ref());
        let mut found = Vec::from_iter(default.map(|named| backend(named, "/spec/defaultBackend")));
        let matcher = ingress.annotation("traefik.ingress.kubernetes.io/router.pathmatcher");
        for (index, rule) in spec.rules.list().iter().enumerate() {
            for (at, path) in rule.http.iter().flat_map(|http| &http.paths).enumerate() {
                let Some(named) = &path.backend.service else { continue };
                let field = format!("/spec/rules/{index}/http/paths/{at}");
                let mut backend = backend(named, &format!("{field}/backend"));
                (backend.host, backend.fields.host) =
                    (rule.host.text().to_owned(), format!("/spec/rules/{index}/host"));
                (backend.path, backend.fields.path) = (path.path.text().to_owned(), format!("{field}/path"));
                backend.path_type = match (dialect, &*path.path_type, matcher) {
                    (Dialect::Nginx, ..) if self.regex_hosts.contains(rule.host.text()) => PathType::Pattern,
                    (_, "Prefix", _) => PathType::Prefix,
                    (_, "Exact", _) | (Dialect::Traefik, _, "Path") => PathType::Exact,
                    (Dialect::Traefik, _, "PathRegexp") => PathType::Regex,
                    (Dialect::Other, ..) => PathType::Pattern,
                    _ => PathType::Start,
                };
                found.push(backend);
            }
        }
        found
    }
}

/// The hosts of its rules. An empty one stands for any.
pub fn hosts(ingress: &Ingress) -> impl Iterator<Item = &str> {
    ingress.spec.iter().flat_map(|spec| spec.rules.list()).map(|rule| rule.host.text())
}

/// The value of one of ingress-nginx's annotations.
pub fn nginx<'a>(ingress: &'a Ingress, name: &str) -> &'a str {
    ingress.annotation(&format!("{NGINX}{name}"))
}

pub fn is_on(ingress: &Ingress, name: &str) -> bool {
    nginx(ingress, name).eq_ignore_ascii_case("true")
}

/// ingress-nginx's annotations, by the last part of their names.
pub fn nginx_annotations(ingress: &Ingress) -> impl Iterator<Item = (&str, &str)> {
    let all = ingress.metadata.annotations.map_or_empty().iter();
    all.filter_map(|(key, value)| Some((key.strip_prefix(NGINX)?, value.as_str())))
}

fn uses_regex(ingress: &Ingress) -> bool {
    let paths = ingress.spec.iter().flat_map(|spec| spec.rules.list()).flat_map(|rule| &rule.http);
    let mut paths = paths.flat_map(|http| &http.paths);
    let target = nginx(ingress, "rewrite-target");
    is_on(ingress, "use-regex") || !target.is_empty() && paths.any(|it| it.path.text() != target)
}

/// `None` if it has neither a class nor an annotation that tells.
fn stated_dialect(ingress: &Ingress, classes: &[&IngressClass]) -> Option<Dialect> {
    let by_name = |name: &str| CLASSES.iter().find(|it| it.0 == name).map_or(Dialect::Other, |it| it.2);
    match (ingress.spec.as_ref()?.ingress_class_name.as_deref(), ingress.annotation(CLASS_ANNOTATION)) {
        (Some(name), _) if !classes.is_empty() => {
            let class = classes.iter().find(|class| class.name() == name);
            let controller = class.and_then(|class| class.spec.as_ref()?.controller.as_deref());
            Some(CLASSES.iter().find(|it| Some(it.1) == controller).map_or(Dialect::Other, |it| it.2))
        }
        (None, "") => {
            let has =
                |start| ingress.metadata.annotations.map_or_empty().keys().any(|key| key.starts_with(start));
            [(NGINX, Dialect::Nginx), (TRAEFIK, Dialect::Traefik)]
                .into_iter()
                .find(|it| has(it.0))
                .map(|it| it.1)
        }
        (Some(name), _) | (None, name) => Some(by_name(name)),
    }
}
