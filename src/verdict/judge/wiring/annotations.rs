//! Which of ingress-nginx's annotations have the same effect with traefik in its place.

use k8s_openapi::api::networking::v1::Ingress;

use crate::application::ingresses::{Dialect, nginx, nginx_annotations};

/// Any other is taken to differ, also one that ingress-nginx does not know.
const AGREEING: [&str; 46] = [
    "affinity",
    "app-root",
    "auth-realm",
    "auth-secret",
    "auth-secret-type",
    "auth-type",
    "backend-protocol",
    "canary",
    "canary-by-cookie",
    "canary-by-header",
    "canary-by-header-pattern",
    "canary-by-header-value",
    "canary-weight",
    "canary-weight-total",
    "client-body-buffer-size",
    "default-backend",
    "enable-access-log",
    "force-ssl-redirect",
    "from-to-www-redirect",
    "permanent-redirect",
    "permanent-redirect-code",
    "proxy-body-size",
    "proxy-buffering",
    "proxy-connect-timeout",
    "proxy-read-timeout",
    "proxy-request-buffering",
    "proxy-send-timeout",
    "proxy-ssl-name",
    "proxy-ssl-secret",
    "proxy-ssl-verify",
    "rewrite-target",
    "server-alias",
    "service-upstream",
    "session-cookie-domain",
    "session-cookie-expires",
    "session-cookie-max-age",
    "session-cookie-name",
    "session-cookie-path",
    "session-cookie-samesite",
    "session-cookie-secure",
    "ssl-redirect",
    "temporal-redirect",
    "temporal-redirect-code",
    "upstream-vhost",
    "use-regex",
    "x-forwarded-prefix",
];

/// What a pass does not show about the Ingress's annotations.
pub(super) fn differences(ingress: &Ingress, dialect: Dialect) -> Option<String> {
    let (all, why) = match dialect {
        Dialect::Nginx => {
            (false, "traefik stands in for ingress-nginx, where these annotations may act otherwise")
        }
        Dialect::Traefik => {
            (true, "its class is traefik, so these annotations of ingress-nginx have no effect")
        }
        Dialect::Other => return None,
    };
    let differing = nginx_annotations(ingress).filter(|(name, value)| all || !agrees(ingress, name, value));
    let names = Vec::from_iter(differing.map(|(name, _)| name));
    (!names.is_empty()).then(|| format!("{why}: {}", names.join(", ")))
}

fn agrees(ingress: &Ingress, name: &str, value: &str) -> bool {
    let has_variable = value.split('$').skip(1).any(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()));
    let with_this_value = match name {
        "backend-protocol" => ["HTTP", "HTTPS", "GRPC", "GRPCS"].contains(&&*value.to_uppercase()),
        // traefik limits only a body that it buffers.
        "proxy-request-buffering" => value == "on" || nginx(ingress, "proxy-body-size") == "0",
        "rewrite-target" => !has_variable && !value.contains('?'),
        "app-root" | "permanent-redirect" | "temporal-redirect" => !value.contains('$'),
        "server-alias" => !value.contains(['*', '~']),
        "x-forwarded-prefix" => !has_variable,
        _ => true,
    };
    with_this_value && AGREEING.contains(&name)
}
