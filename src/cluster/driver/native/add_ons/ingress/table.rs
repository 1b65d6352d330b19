//! The routers that serve the Ingresses: those that traefik made, with Kubernetes's matching and order.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::Ingress;
use serde_json::{Map, Value, json};

use super::traefik::{GATEWAYS, Loaded, PLAIN, Router, SECURE, UNREACHED, provider};
use crate::application::Backend;
use crate::application::ingresses::{Dialect, Ingresses, hosts, is_on, nginx, nginx_annotations};
use crate::application::routes::PathType;
use crate::k8s::service;
use crate::k8s::typed::{OptionalList, OptionalText, Typed};

/// Beyond the priority of any router that traefik makes.
const FAR: i64 = 1_000_000_000;
/// What traefik's `router.priority` competes with: the length of a usual rule.
const USUAL_PRIORITY: i64 = 40;
const TO_HTTPS: &str = "to-https";
const WITHOUT_PASSWORD: &str = "without-password";

/// What has become of one rule.
pub struct Outcome {
    pub backend: Backend,
    /// The names of the routers that serve it.
    pub routers: Vec<String>,
    /// Why it has none, where that is known here.
    pub obstacle: Option<String>,
}

pub struct Table {
    /// For traefik's REST provider.
    pub configuration: Value,
    pub outcomes: Vec<Outcome>,
}

/// A router that lacks its name and priority.
#[derive(Clone)]
struct Draft {
    entry_point: &'static str,
    rule: String,
    service: String,
    middlewares: Vec<String>,
    tls: Option<Value>,
    /// Whether it is for `app-root`'s redirect, and serves no rule.
    is_for_root: bool,
}

/// The routers of one Ingress, by their names without the provider.
type Made<'a> = Vec<(&'a str, &'a Router)>;

struct Builder<'a> {
    loaded: &'a Loaded,
    services: &'a [Service],
    /// ingress-nginx redirects all of a host once any Ingress of it has a `tls` section.
    secure_hosts: BTreeSet<&'a str>,
    /// And one Ingress's `server-alias` holds for all of its host.
    aliases: HashMap<&'a str, BTreeSet<&'a str>>,
    own_middlewares: Map<String, Value>,
    own_services: Map<String, Value>,
}

impl Table {
    pub fn new(ingresses: &Ingresses<'_>, services: &[Service], loaded: &Loaded) -> Self {
        let has_tls = |ingress: &Ingress| ingress.spec.iter().any(|spec| !spec.tls.list().is_empty());
        let secure = ingresses.all.iter().filter(|(it, dialect)| *dialect == Dialect::Nginx && has_tls(it));
        // Unlike traefik's own redirect, this one keeps the port that the client used.
        let to_https =
            json!({"snippet": {"configurationSnippet": "return 308 https://$best_http_host$request_uri;"}});
        let without_password = json!({"headers": {"customRequestHeaders": {"Authorization": ""}}});
        let mut aliases: HashMap<_, BTreeSet<_>> = HashMap::new();
        for (_, router) in loaded.routers.iter().filter(|(name, _)| name.ends_with(provider(Dialect::Nginx)))
        {
            // Its rule begins with its host and that host's aliases.
            let names = router.rule.split(" && ").next().unwrap_or_default().split("Host(\"").skip(1);
            let mut names = names.filter_map(|rest| rest.split('"').next());
            names.next().into_iter().for_each(|host| aliases.entry(host).or_default().extend(&mut names));
        }
        let mut builder = Builder {
            loaded,
            services,
            secure_hosts: secure.flat_map(|(it, _)| hosts(it)).filter(|host| !host.is_empty()).collect(),
            aliases,
            own_middlewares: Map::from_iter([
                (TO_HTTPS.to_owned(), to_https),
                (WITHOUT_PASSWORD.to_owned(), without_password),
            ]),
            own_services: Map::new(),
        };
        let mut made: HashMap<[&str; 3], Made<'_>> = HashMap::new();
        for (name, router) in &loaded.routers {
            let ((name, provider), [namespace, ingress, ..]) =
                (name.rsplit_once('@').unwrap_or_default(), router.origin());
            made.entry([provider, namespace, ingress]).or_default().push((name, router));
        }

        let (mut outcomes, mut drafts, mut tcp_routers) = (Vec::<Outcome>::new(), Vec::new(), Map::new());
        let (mut taken, mut roots) = (HashMap::new(), BTreeSet::new());
        for &(ingress, dialect) in ingresses.all.iter().filter(|(_, dialect)| *dialect != Dialect::Other) {
            let made = made
                .get(&[provider(dialect), ingress.namespace(), ingress.name()])
                .map_or(&[][..], Vec::as_slice);
            // A canary has no routers of its own: it changes those of the Ingress that it shadows.
            let is_canary = dialect == Dialect::Nginx && is_on(ingress, "canary");
            let priority = ingress.annotation("traefik.ingress.kubernetes.io/router.priority").parse().ok();
            let bias = priority
                .filter(|_| dialect == Dialect::Traefik)
                .map_or(0, |it: i64| it.saturating_sub(USUAL_PRIORITY));
            for backend in ingresses.backends(ingress, dialect).into_iter().filter(|_| !is_canary) {
                let (index, mut routers, mut obstacle) = (outcomes.len(), Vec::new(), None);
                if dialect == Dialect::Nginx && is_on(ingress, "ssl-passthrough") {
                    routers.extend(passthrough(loaded, &backend).map(|router| {
                        tcp_routers.insert(backend.host.clone(), router);
                        backend.host.clone()
                    }));
                }
                for placed in placements(ingress, dialect, &backend) {
                    let is_fallback = placed.path_type == PathType::Fallback;
                    let found = match dialect {
                        Dialect::Nginx => builder.nginx(ingress, &placed, made),
                        _ => builder.traefik(&placed, made),
                    };
                    for draft in found {
                        if draft.is_for_root {
                            if roots.insert((draft.entry_point, draft.rule.clone())) {
                                drafts.push((root_of(&placed), bias, format!("root-{}", roots.len()), draft));
                            }
                            continue;
                        }
                        let key = (draft.entry_point, draft.rule.clone(), is_fallback, bias);
                        let (first, holder, older) =
                            taken.entry(key).or_insert_with(|| (index, placed.clone(), ingress));
                        let leads_alike = (&holder.service, &holder.port) == (&placed.service, &placed.port);
                        let is_alike = leads_alike && nginx_annotations(older).eq(nginx_annotations(ingress));
                        if *first == index {
                            let name = format!("{index}-{}", routers.len());
                            routers.push(name.clone());
                            drafts.push((placed.clone(), bias, name, draft));
                        } else if is_alike || is_fallback && hosts(ingress).next().is_some() {
                            routers.extend(outcomes[*first].routers.first().cloned());
                        } else {
                            let (other, service) = (&holder.holder, &holder.service.name);
                            let how = if leads_alike {
                                "has other annotations".into()
                            } else {
                                format!("leads to {service}")
                            };
                            obstacle = Some(format!("{other} has the same rule first, and {how}"));
                        }
                    }
                }
                outcomes.push(Outcome {
                    obstacle: obstacle.filter(|_| routers.is_empty()),
                    backend,
                    routers,
                });
            }
        }

        drafts.sort_by(|(one, bias, _, draft), (other, other_bias, _, other_draft)| {
            // A canary's rule is its main rule and more.
            let key = (one.host_rank(), bias, one.path_rank(), draft.rule.len());
            key.cmp(&(other.host_rank(), other_bias, other.path_rank(), other_draft.rule.len()))
        });
        let has_routes = loaded.routers.keys().any(|name| name.ends_with(GATEWAYS));
        let routers = drafts.into_iter().zip(0..).map(|((backend, _, name, draft), rank)| {
            let yields = backend.host.is_empty() && (has_routes || backend.path_type == PathType::Fallback);
            let Draft { entry_point, rule, service, middlewares, tls, .. } = draft;
            let router = json!({
                "entryPoints": [entry_point], "rule": rule, "priority": rank + if yields { -FAR } else { FAR },
                "service": service, "middlewares": middlewares, "tls": tls,
            });
            (name, router)
        });
        let Builder { own_middlewares, own_services, .. } = builder;
        let http = json!({"routers": Map::from_iter(routers), "middlewares": own_middlewares, "services": own_services});
        Self { configuration: json!({"http": http, "tcp": {"routers": tcp_routers}}), outcomes }
    }
}

impl Builder<'_> {
    fn traefik(&mut self, backend: &Backend, made: &[(&str, &Router)]) -> Vec<Draft> {
        let mut own = Vec::from_iter(made.iter().filter(|(_, router)| leads_to(router, backend)));
        let mut service = own.first().map(|(_, router)| qualified(&router.service, Dialect::Traefik));
        // traefik ignores the default backend of an Ingress that has rules.
        if own.is_empty() && backend.path_type == PathType::Fallback {
            (own, service) = (made.iter().collect(), self.through_cluster_ip(backend));
        }
        let (Some((_, router)), Some(service)) = (own.first(), service) else { return Vec::new() };
        let has =
            |name| own.iter().flat_map(|(_, it)| &it.entry_points).any(|it| it == name || it == UNREACHED);
        let middlewares = router.middlewares.iter().map(|name| qualified(name, Dialect::Traefik)).collect();
        let rule = rule(&[&backend.host], backend);
        let plain = Draft { entry_point: PLAIN, rule, service, middlewares, tls: None, is_for_root: false };
        let secure = plain.clone().over_tls(router, Dialect::Traefik);
        let is_secure = has(SECURE) || has(PLAIN) && router.tls.is_some();
        let both = [(has(PLAIN) && router.tls.is_none(), plain), (is_secure, secure)];
        both.into_iter().filter_map(|(is_served, draft)| is_served.then_some(draft)).collect()
    }

    fn through_cluster_ip(&mut self, backend: &Backend) -> Option<String> {
        let found = self.services.iter().find(|it| it.id() == backend.service)?;
        let address = Some(found.spec.as_ref()?.cluster_ip.text()).filter(|it| !["", "None"].contains(it))?;
        let port = service::ports(found).iter().find(|it| backend.names_port(it))?.port;
        let name = format!("{address}-{port}");
        let servers = json!({"loadBalancer": {"servers": [{"url": format!("http://{address}:{port}")}]}});
        self.own_services.insert(name.clone(), servers);
        Some(name)
    }

    /// Each rule's router for TLS is the model for both schemes, since it has all the middlewares.
    fn nginx(&mut self, ingress: &Ingress, backend: &Backend, made: &[(&str, &Router)]) -> Vec<Draft> {
        let stem = match Vec::from_iter(backend.fields.path.split('/'))[..] {
            [_, _, _, rule, _, _, path, _] => format!("-rule-{rule}-path-{path}"),
            _ => "default-backend".to_owned(),
        };
        let find = |ending: &str| {
            let ending = format!("{stem}{ending}");
            made.iter()
                .find(|(name, router)| name.ends_with(&ending) && leads_to(router, backend))
                .map(|it| it.1)
        };
        // Where it cannot read the passwords, traefik lets everybody in.
        let is_guarded = |router: &&Router| {
            nginx(ingress, "auth-type").is_empty()
                || router
                    .middlewares
                    .iter()
                    .any(|it| it.contains("-tls-basic-auth") || it.contains("-tls-digest-auth"))
        };
        let Some(main) = find("-tls").filter(is_guarded) else { return Vec::new() };
        let aliases = self.aliases.get(&*backend.host).into_iter().flatten().copied();
        let names = Vec::from_iter([&*backend.host].into_iter().chain(aliases));
        let own_rule = rule(&names, backend);

        let mut rules = vec![(own_rule.clone(), main)];
        for router in ["-canary-tls", "-non-canary-tls"].into_iter().filter_map(find) {
            let condition = router.rule.strip_prefix(&format!("({})", main.rule));
            rules.extend(condition.map(|condition| (format!("({own_rule}){condition}"), router)));
        }
        // The redirect holds for the host's root, whether or not a path matches that.
        let has_root = !nginx(ingress, "app-root").is_empty() && !backend.serves_path("/");
        let root = has_root.then(|| rule(&names, &root_of(backend)));
        rules.extend(root.clone().map(|rule| (rule, main)));
        let www = find("-tls-from-to-www-redirect");
        rules.extend(www.map(|router| (router.rule.clone(), router)));

        let wildcard =
            backend.host.split_once('.').map(|(_, domain)| format!("*.{domain}")).unwrap_or_default();
        let redirects = is_on(ingress, "force-ssl-redirect")
            || [&*backend.host, &wildcard].iter().any(|host| self.secure_hosts.contains(host))
                && !nginx(ingress, "ssl-redirect").eq_ignore_ascii_case("false");
        let mut drafts = Vec::new();
        for (rule, router) in rules {
            let names = router.middlewares.iter().map(|name| qualified(name, Dialect::Nginx));
            let mut middlewares =
                Vec::from_iter(names.filter_map(|name| self.as_in_nginx(ingress, backend, name)));
            middlewares
                .extend((!nginx(ingress, "auth-type").is_empty()).then(|| WITHOUT_PASSWORD.to_owned()));
            let service = qualified(&router.service, Dialect::Nginx);
            let is_for_root = root.as_ref() == Some(&rule);
            let mut plain = Draft { entry_point: PLAIN, rule, service, middlewares, tls: None, is_for_root };
            drafts.push(plain.clone().over_tls(router, Dialect::Nginx));
            if redirects && www != Some(router) {
                plain.middlewares = vec![TO_HTTPS.to_owned()];
            }
            drafts.push(plain);
        }
        drafts
    }

    /// The middleware that does what ingress-nginx does in this one's place, if it does anything.
    fn as_in_nginx(&mut self, ingress: &Ingress, backend: &Backend, name: String) -> Option<String> {
        let Some(settings) = self.loaded.middlewares.get(&name) else { return Some(name) };
        if settings["buffering"].is_object()
            && nginx(ingress, "backend-protocol").to_uppercase().starts_with("GRPC")
        {
            return None;
        } else if !settings["rewriteTarget"].is_object() {
            return Some(name);
        }
        // A default backend's path is `/`, and a path that is its own target stays as it is.
        let path = Some(&*backend.path).filter(|path| !path.is_empty()).unwrap_or("/");
        if path == nginx(ingress, "rewrite-target") || hosts(ingress).next().is_none() {
            return None;
        }
        // nginx replaces the whole path, and traefik each part that matches.
        let mut rewrite = settings["rewriteTarget"].clone();
        rewrite["regex"] = format!("^(?:{}).*", backend.path).into();
        // To Go, `$1x` is the group of that name.
        for text in
            rewrite.as_object_mut()?.iter_mut().filter(|(key, _)| *key != "regex").map(|(_, text)| text)
        {
            let braced = |text: String, group| text.replace(&format!("${group}"), &format!("${{{group}}}"));
            *text = (1..=9).fold(text.as_str()?.to_owned(), braced).into();
        }
        let name = name.replace('@', "-");
        self.own_middlewares.insert(name.clone(), json!({"rewriteTarget": rewrite}));
        Some(name)
    }
}

impl Draft {
    fn over_tls(self, model: &Router, dialect: Dialect) -> Self {
        let options =
            model.tls.as_ref().and_then(|tls| tls["options"].as_str()).filter(|it| *it != "default");
        let tls = options.map_or(json!({}), |name| json!({"options": qualified(name, dialect)}));
        Self { entry_point: SECURE, tls: Some(tls), ..self }
    }
}

/// A default backend comes last on each host of its Ingress, and then on all others. ingress-nginx
/// gives it the others only if it has no rules.
fn placements(ingress: &Ingress, dialect: Dialect, backend: &Backend) -> Vec<Backend> {
    let mut all = BTreeSet::from([&*backend.host]);
    if backend.path_type == PathType::Fallback {
        if dialect == Dialect::Nginx && hosts(ingress).next().is_some() {
            all.clear();
        }
        all.extend(hosts(ingress));
    }
    all.into_iter().map(|host| Backend { host: host.to_owned(), ..backend.clone() }).collect()
}

fn root_of(backend: &Backend) -> Backend {
    Backend { path: "/".to_owned(), path_type: PathType::Exact, ..backend.clone() }
}

fn passthrough(loaded: &Loaded, backend: &Backend) -> Option<Value> {
    let rule = format!("HostSNI({})", json!(backend.host));
    let is_it =
        |(name, router): &(&String, &Router)| name.ends_with(provider(Dialect::Nginx)) && router.rule == rule;
    let service = qualified(&loaded.tcp_routers.iter().find(is_it)?.1.service, Dialect::Nginx);
    Some(json!({"entryPoints": [SECURE], "rule": rule, "service": service, "tls": {"passthrough": true}}))
}

fn leads_to(router: &Router, backend: &Backend) -> bool {
    router.origin()[2..] == [&*backend.service.name, &*backend.port]
}

fn qualified(name: &str, dialect: Dialect) -> String {
    if name.contains('@') { name.to_owned() } else { format!("{name}@{}", provider(dialect)) }
}

/// In traefik's syntax, whose strings are written as JSON's are.
fn rule(hosts: &[&str], backend: &Backend) -> String {
    let call = |matcher: &str, argument: &str| format!("{matcher}({})", json!(argument));
    let steps = backend.path.trim_end_matches('/');
    let path = match backend.path_type {
        PathType::Exact => call("Path", &backend.path),
        PathType::Prefix if !steps.is_empty() => {
            format!("({} || {})", call("Path", steps), call("PathPrefix", &format!("{steps}/")))
        }
        PathType::Start if !steps.is_empty() => call("PathPrefix", &backend.path),
        PathType::Pattern | PathType::Regex => call("PathRegexp", &backend.regex()),
        PathType::Prefix | PathType::Start | PathType::Fallback => call("PathPrefix", "/"),
    };
    match hosts {
        [] | ["", ..] => path,
        _ => format!("({}) && {path}", Vec::from_iter(hosts.iter().map(|it| call("Host", it))).join(" || ")),
    }
}
