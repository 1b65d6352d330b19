//! The servers that a pod's settings name, and the Service that a name stands for.

use k8s_openapi::api::core::v1::Service;
use percent_encoding::percent_decode_str;

use super::settings::{Form, Place, Setting, has_word, is_comment};
use crate::k8s::snapshot::Snapshot;

/// How a variable that holds a bare host's name ends.
const HOST_SUFFIXES: [&str; 7] = ["HOSTNAME", "HOST", "ADDRESS", "ADDR", "SERVER", "SERVICE", "ENDPOINT"];

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub form: Form,
    /// The name of the variable that holds it.
    pub variable: String,
    /// Empty if it is no URL.
    pub scheme: String,
    pub host: String,
    pub port: Option<u16>,
    /// The first step of a URL's path.
    pub database: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub host_at: Place,
    pub port_at: Place,
}

/// The addresses in a pod's settings. They go by form alone, so some may be no address or never used.
pub fn declared(settings: &[Setting]) -> Vec<Address> {
    let mut addresses = Vec::new();
    let is_about_itself =
        |each: &Setting| each.name_has(&["IMAGE", "LISTEN", "BIND", "ORIGIN", "PASS", "TOKEN"]);
    for setting in settings.iter().filter(|each| !is_about_itself(each)) {
        let name = if setting.form == Form::Variable { setting.name.to_uppercase() } else { String::new() };
        let stem =
            HOST_SUFFIXES.iter().find_map(|end| name.strip_suffix(end)).filter(|stem| !stem.is_empty());
        let sibling = stem
            .and_then(|stem| settings.iter().find(|each| each.name.to_uppercase() == format!("{stem}PORT")));
        let lines = (1..)
            .zip(setting.value.lines())
            .filter(|(_, line)| setting.form != Form::File || !is_comment(line));
        for (number, line) in lines {
            for word in line.split(|c: char| c.is_whitespace() || ",;'\"()[]<>".contains(c)) {
                let Some(url) = Url::parse(word, stem.is_some(), setting.form) else { continue };
                // A part that came through `$(NAME)` is written in that variable.
                let place_of = |part: &str| {
                    let mut filled_in =
                        settings.iter().filter(|it| setting.written().contains(&format!("$({})", it.name)));
                    filled_in
                        .find_map(|it| it.find(|line| has_word(line, part)))
                        .unwrap_or_else(|| setting.place(number))
                };
                let host = url.host.to_lowercase();
                let (port, port_at) = match (url.port, sibling) {
                    (None, Some(sibling)) => (sibling.value.trim().parse().ok(), sibling.place(1)),
                    (port, _) => (port, place_of(&port.unwrap_or_default().to_string())),
                };
                let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
                let (user, password) =
                    url.login.split_once(':').map_or((url.login, None), |(user, it)| (user, Some(it)));
                addresses.push(Address {
                    form: setting.form,
                    variable: name.clone(),
                    scheme: url.scheme.to_owned(),
                    database: word.split('/').nth(3).and_then(|rest| rest.split('?').next()).map(decoded),
                    user: (!user.is_empty()).then(|| decoded(user)),
                    password: password.map(decoded),
                    host_at: place_of(&host),
                    host,
                    port,
                    port_at,
                });
            }
        }
    }
    addresses
}

/// Where a host that a pod was seen to use is written, in whatever syntax.
pub fn place_of_host(settings: &[Setting], host: &str) -> Option<Place> {
    let search = |holds: &dyn Fn(&str) -> bool| settings.iter().find_map(|setting| setting.find(holds));
    let is_whole_value = |line: &str| {
        line.rsplit([' ', '=']).next().is_some_and(|it| it.trim_matches(['"', '\'', ',', ';']) == host)
    };
    search(&is_whole_value).or_else(|| search(&|line| has_word(line, host)))
}

/// Where a port that a pod was seen to use is written, in whatever syntax.
pub fn place_of_port(settings: &[Setting], host: &str, port: u16) -> Option<Place> {
    let port = port.to_string();
    let search = |holds: &dyn Fn(&str) -> bool| settings.iter().find_map(|setting| setting.find(holds));
    search(&|line| has_word(line, &port) && has_word(line, host))
        .or_else(|| search(&|line| has_word(line, &port)))
}

/// A URL, `host:port`, or a bare host.
struct Url<'a> {
    scheme: &'a str,
    login: &'a str,
    host: &'a str,
    port: Option<u16>,
}

impl<'a> Url<'a> {
    fn parse(word: &'a str, may_be_bare: bool, form: Form) -> Option<Self> {
        let (scheme, rest) = word.split_once("://").unwrap_or(("", word.rsplit('=').next()?));
        let authority = if scheme.is_empty() { rest } else { rest.split(['/', '?', '#']).next()? };
        let (login, place) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) = match place.split_once(':') {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (place, None),
        };
        let is_address = !scheme.is_empty()
            || may_be_bare
            || word.starts_with("host=")
            || port > Some(79) && (form != Form::Argument || word.contains('='));
        let is_name = host.starts_with(|c: char| c.is_ascii_alphabetic())
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let scheme = scheme.rsplit([':', '=']).next()?.split('+').next()?;
        let usual = match scheme {
            "http" | "ws" => Some(80),
            "https" | "wss" => Some(443),
            "postgres" | "postgresql" => Some(5432),
            "mysql" | "mariadb" => Some(3306),
            "redis" => Some(6379),
            "mongodb" => Some(27017),
            "amqp" => Some(5672),
            "file" | "s3" | "gs" | "unix" | "sqlite" => return None,
            _ => None,
        };
        (is_address && (is_name || host == "127.0.0.1")).then_some(Self {
            scheme,
            login,
            host,
            port: port.or(usual),
        })
    }
}

/// A name as the cluster's DNS reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServiceName<'a> {
    /// One pod of a headless Service.
    pub pod: Option<&'a str>,
    pub service: &'a str,
    pub namespace: &'a str,
}

impl<'a> ServiceName<'a> {
    /// `None` for a name outside the cluster. `own` is the caller's namespace.
    pub fn parse(snapshot: &Snapshot, own: &'a str, host: &'a str) -> Option<Self> {
        let is_namespace = |name: &str| name == "default" || snapshot.knows::<Service>(name);
        let host = host.trim_end_matches('.');
        let qualified = host.strip_suffix(".svc.cluster.local").or(host.strip_suffix(".svc"));
        let (pod, service, namespace) = match qualified.unwrap_or(host).split('.').collect::<Vec<_>>()[..] {
            [service] if qualified.is_none() => (None, service, own),
            [service, namespace] if qualified.is_some() || is_namespace(namespace) => {
                (None, service, namespace)
            }
            [pod, service] if snapshot.get::<Service>(own, service).is_some() => (Some(pod), service, own),
            [pod, service, namespace] if qualified.is_some() || is_namespace(namespace) => {
                (Some(pod), service, namespace)
            }
            _ => return None,
        };
        Some(Self { pod, service, namespace })
    }
}
