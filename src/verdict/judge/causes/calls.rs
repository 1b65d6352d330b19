//! A pod calls something that is not there, or is kept from reaching it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use xianyun_cli_def::workloads::Reason;

use super::errno::ECONNREFUSED;
use super::{Case, code, policies, routing};
use crate::application::settings::Place;
use crate::application::{Application, Call, Callee, Obstacle};
use crate::k8s::network_policy::Peer;
use crate::k8s::pod::{self, Role};
use crate::k8s::service;
use crate::k8s::typed::{OptionalText, Typed};
use crate::rollout::Rules;
use crate::session::output::some_of;
use crate::verdict::judge::literal::Literal;
use crate::verdict::judge::names::{alternatives, is_extension, nearest};
use crate::verdict::judge::{Cause, Scope, Spot};

/// An init container that has looked for a missing Service this often is waiting for it.
const WAITING_TRIES: u32 = 3;
/// How long a pod that is starting gets to give up on one name and turn to the next.
const FALLING_BACK: Duration = Duration::from_secs(5);
/// The usual top-level domains have up to three letters, but for these.
const RESERVED_DOMAINS: [&str; 6] = ["example", "internal", "invalid", "local", "localhost", "test"];

/// Whether the pod has shown that it needs the call: it keeps trying, or used to get through. One try
/// may have been made before its server was there, but no port is added by waiting.
pub fn is_needed(call: &Call<'_>) -> bool {
    call.failures() > 1
        || call.has_succeeded() && call.obstacle.is_some()
        || call.failures() == 1 && matches!(call.obstacle, Some(Obstacle::NoSuchPort))
}

/// Whether `ignore` names either end.
pub fn is_ignored(scope: &Scope, call: &Call<'_>) -> bool {
    scope.ignores(&call.from) || call.service().is_some_and(|service| scope.ignores(&service.id()))
}

/// The calls of the case's pod that fail, with their causes.
fn failing<'a>(case: Case<'a>) -> impl Iterator<Item = (&'a Call<'a>, Cause)> {
    let calls = case.pod().into_iter().flat_map(move |pod| case.app.calls_from(pod));
    let failing = calls.filter(move |call| call.failures() > 0 && !is_ignored(case.scope, call));
    failing.filter_map(move |call| Some((call, explain(case.app, case.scope, call, case.rules)?)))
}

/// Whether it failed in the run or the request that is to be explained, or its log says so.
fn is_concerned(case: Case<'_>, call: &Call<'_>) -> bool {
    case.since.is_none_or(|since| call.was_tried_since(since)) || case.log_names(&call.host)
}

/// A call that the objects themselves show to be hopeless.
pub(super) fn miswired(case: Case<'_>) -> Option<Cause> {
    // A test may expect a refusal, so its calls are only ever suspected.
    let hopeless = failing(case)
        .filter(|(call, cause)| cause.certain && is_concerned(case, call) && !case.rules.must_finish);
    let (call, cause) = hopeless.max_by_key(|(call, _)| (is_needed(call), case.log_names(&call.host)))?;
    let may_try_another_name = case.problem.reason == Reason::NotReady
        && matches!(call.obstacle, Some(Obstacle::NoSuchHost))
        && case.rules.age(call.attempts.and_then(|it| it.failing_since)) < FALLING_BACK;
    Some(cause.certain_if(is_needed(call) && !may_try_another_name && !case.rules.more_may_come))
}

/// A call that fails or cannot work, though it may be one that the pod can do without.
pub(super) fn suspected(case: Case<'_>) -> Option<Cause> {
    let (pod, is_seen) = (case.pod()?, case.snapshot().observed.traffic.is_some());
    let has_own_error = code::is_raised_in_own_code(case);
    let mut leads: Vec<_> = failing(case).filter(|(call, _)| is_concerned(case, call)).collect();
    // Where calls cannot be seen, an address that cannot work is all there is to go by.
    for call in
        case.app.calls_from(pod).filter(|call| call.attempts.is_none() && !is_ignored(case.scope, call))
    {
        let cause = match call.to {
            Callee::Loopback => closed_loopback(case.app, call).filter(|_| {
                case.problem.container.is_some()
                    || case.log_names(&call.host)
                    || ECONNREFUSED.last_in(case.logs).is_some()
            }),
            _ if is_seen => None,
            _ => explain(case.app, case.scope, call, case.rules)
                .filter(|it| it.certain || case.log_names(&call.host)),
        };
        leads.extend(cause.map(|cause| (call, cause)));
    }
    leads.retain(|(call, _)| !has_own_error || case.log_names(&call.host));
    let (call, cause) = leads.into_iter().max_by_key(|(call, cause)| {
        (case.log_names(&call.host), cause.certain, !matches!(call.to, Callee::Outside), call.failures())
    })?;
    let is_waited_for =
        case.container().is_some_and(|it| it.role == Role::Init && it.running_since().is_some())
            && matches!(call.to, Callee::Missing { .. })
            && call.failures() >= WAITING_TRIES;
    Some(cause.certain_if(is_waited_for && !case.rules.more_may_come && !case.rules.must_finish))
}

/// A server inside the cluster that the pod has been failing to reach since before the request.
pub fn still_failing(case: Case<'_>) -> Option<Cause> {
    let inside =
        failing(case).filter(|(call, _)| call.obstacle.is_some() && !matches!(call.to, Callee::Outside));
    let (_, cause) = inside.filter(|(call, _)| is_needed(call)).max_by_key(|(_, cause)| cause.certain)?;
    Some(cause.certain_if(false))
}

/// Why a call fails, or would. It is certain where nothing but an edit can make it work.
pub fn explain(app: &Application<'_>, scope: &Scope, call: &Call<'_>, rules: Rules) -> Option<Cause> {
    let snapshot = app.snapshot;
    let dead_end = || {
        let all = routing::dead_ends(snapshot, call.service()?, rules);
        all.into_iter().find(|each| each.affects(call.port)).map(|each| each.cause)
    };
    match (&call.obstacle, call.service()) {
        (Some(Obstacle::NoSuchHost), _) => Some(no_such_host(app, scope, call)),
        (Some(Obstacle::NoSuchPort), Some(service)) => no_such_port(app, scope, call, service),
        (Some(Obstacle::Policy(block, to)), _) => {
            Some(policies::cause(snapshot, Peer::Pod(call.pod), block, *to))
        }
        (Some(Obstacle::ShortName), Some(service)) => {
            let (named, full) = (
                names(call, &call.host_at),
                format!("{}.{}.svc.cluster.local", service.name(), service.namespace()),
            );
            let hint = format!("{named}, and its resolver adds no search domain; write {full}");
            // Only the last try is known to have come after the Service.
            let were_all_late = call.attempts.is_some_and(|it| Some(it.first) > service.created());
            Some(blame(call, &call.host_at, Literal::Host(call.host.clone()), hint).certain_if(were_all_late))
        }
        (Some(Obstacle::OldAddress), Some(service)) => {
            let (from, name) = (call.from.short(), service.name());
            let hint = format!(
                "{from} still uses the address that Service {name} had before it was made anew; `restart` it"
            );
            Some(Cause::at(call.from.clone(), Spot::Nowhere, hint).certain_if(true))
        }
        (Some(Obstacle::NoEndpoints), Some(service)) if service::selector(service).is_none() => {
            let hint = format!(
                "Service {} has no selector, and no EndpointSlice gives it an address",
                service.name()
            );
            Some(Cause::new(service.id(), "/spec", hint).certain_if(true))
        }
        (Some(Obstacle::NoEndpoints), Some(service)) => dead_end().or_else(|| {
            let callee =
                snapshot.workload_of(call.callees(snapshot).first().filter(|_| call.failures() > 0)?);
            let hint = format!(
                "{} calls Service {}, and {} is not ready",
                call.from.short(),
                service.name(),
                callee.short()
            );
            Some(Cause::new(callee, "", hint))
        }),
        (None, None) if call.failures() > 0 && matches!(call.to, Callee::Outside) => {
            let hint = format!("{}, which does not answer{}", names(call, &call.host_at), sealed(scope));
            Some(blame(call, &call.host_at, Literal::Host(call.host.clone()), hint))
        }
        _ => dead_end(),
    }
}

fn blame(call: &Call<'_>, place: &Option<Place>, literal: Literal, hint: String) -> Cause {
    match place {
        Some(place) => Cause::in_setting(place, hint),
        None => Cause::at(call.from.clone(), Spot::Search(pod::images(call.pod), literal), hint),
    }
}

/// Such as `DB_HOST of Deployment web names dbb`.
fn names(call: &Call<'_>, place: &Option<Place>) -> String {
    match place {
        Some(place) if place.is_secret => format!("{} names a host", place.label),
        Some(place) => format!("{} names {}", place.label, call.host),
        None => format!("{} calls {}", call.from.short(), call.host),
    }
}

fn sealed(scope: &Scope) -> &'static str {
    if scope.has_route_out { "" } else { "; the cluster has no route out without `cluster.network`" }
}

fn no_such_port(app: &Application<'_>, scope: &Scope, call: &Call<'_>, service: &Service) -> Option<Cause> {
    // A port that no setting holds is in the program, or else is a default that goes with the host.
    let has_source = pod::images(call.pod).iter().any(|image| scope.sources.contains_key(image));
    let (port, place) = (call.port?, call.port_at.clone().or(call.host_at.clone().filter(|_| !has_source)));
    let has = match service::is_headless(service) {
        true => format!(
            "is headless, and its pods listen on {}",
            some_of(&app.snapshot.observed.open_ports(call.callees(app.snapshot).first()?))
        ),
        false => format!("has {}", service::spell_ports(service)),
    };
    let who = place
        .as_ref()
        .map_or_else(|| format!("{} calls", call.from.short()), |it| format!("{} points at", it.label));
    let hint = format!("{who} port {port} of Service {}, which {has}", service.name());
    let literal = Literal::Port { host: call.host.clone(), port };
    Some(blame(call, &place, literal, hint).certain_if(true))
}

fn no_such_host(app: &Application<'_>, scope: &Scope, call: &Call<'_>) -> Cause {
    let (snapshot, named) = (app.snapshot, names(call, &call.host_at));
    let meant = meant_service(app, call);
    let advice = meant.map(|service| match service.namespace() == call.pod.namespace() {
        true => format!("did you mean {}?", service.name()),
        false => format!("use {}.{}", service.name(), service.namespace()),
    });
    let hint = match (&call.to, advice) {
        (Callee::Service(service), _) if service::is_external_name(service) => {
            let target = service.spec.as_ref().map_or("", |spec| spec.external_name.text());
            let is_inside = target.trim_end_matches('.').ends_with(".cluster.local") || !target.contains('.');
            let why = if is_inside { "" } else { sealed(scope) };
            let hint = format!("Service {} stands for {target}, which has no address{why}", service.name());
            return Cause::new(service.id(), "/spec/externalName", hint).certain_if(is_inside);
        }
        (Callee::Service(service), _) if !service::is_headless(service) => {
            let hint =
                format!("{named}, and only a headless Service gives its pods names; set clusterIP: None");
            return Cause::new(service.id(), "/spec", hint).certain_if(true);
        }
        (Callee::Service(service), _) => {
            let pod = call
                .callees(snapshot)
                .into_iter()
                .find(|pod| Some(pod.name()) == call.host.split('.').next());
            match pod.map(|pod| snapshot.workload_of(pod)).filter(|owner| owner.kind == "StatefulSet") {
                Some(set) => {
                    let hint = format!(
                        "{named}, and that pod has no name there; set serviceName: {}",
                        service.name()
                    );
                    return Cause::new(set, "/spec/serviceName", hint).certain_if(true);
                }
                None => format!("{named}, and Service {} has no such pod", service.name()),
            }
        }
        (Callee::Missing { namespace, name }, advice) => {
            let others = || alternatives(name, snapshot.all::<Service>(namespace).map(|each| each.name()));
            format!("{named}, which is no Service in {namespace}; {}", advice.unwrap_or_else(others))
        }
        (_, Some(advice)) => format!("{named}, which has no address; {advice}"),
        (_, None) => format!("{named}, which has no address{}", sealed(scope)),
    };
    blame(call, &call.host_at, Literal::Host(call.host.clone()), hint).certain_if(meant.is_some())
}

/// The Service for which a name that has no address is plainly a slip.
fn meant_service<'a>(app: &Application<'a>, call: &Call<'_>) -> Option<&'a Arc<Service>> {
    let snapshot = app.snapshot;
    let mut labels = call.host.split('.');
    let (first, second) = (labels.next()?, labels.next().unwrap_or_default());
    let (name, namespace) = match &call.to {
        Callee::Missing { namespace, name } => (&**name, &**namespace),
        // `api.example.com` is no slip for the Service `api`, but `api.shop.svc.local` and `api.staging` are.
        Callee::Outside => {
            let is_meant_as_namespace =
                labels.next().is_none() && second.len() > 3 && !RESERVED_DOMAINS.contains(&second);
            let is_meant_inside = |each: &&Arc<Service>| {
                is_meant_as_namespace
                    || call.host.split('.').any(|label| label == "svc")
                    || nearest(second, [each.namespace()]).is_some()
            };
            return snapshot
                .everywhere::<Service>()
                .filter(|each| each.name() == first)
                .find(is_meant_inside);
        }
        _ => return None,
    };
    if let Some(elsewhere) = snapshot.everywhere::<Service>().find(|each| each.name() == name) {
        return Some(elsewhere);
    }
    let has_port = |service: &Service, port: u16| {
        !service::has_cluster_ip(service) || service::tcp_port(service, port).is_some()
    };
    let others = snapshot.all::<Service>(namespace).filter(|each| !service::selects(each, call.pod));
    let candidates: Vec<_> =
        others.filter(|each| call.port.is_none_or(|port| has_port(each, port))).collect();
    if let Some(near) = nearest(name, candidates.iter().map(|each| each.name())) {
        return snapshot.get(namespace, near);
    }
    // `cache-metrics` is another server than `cache` for a pod that calls both.
    let is_unused = |service: &Service| {
        app.calls_from(call.pod).all(|other| other.service().is_none_or(|used| used.uid() != service.uid()))
    };
    candidates.into_iter().find(|each| is_extension(name, each.name()) && is_unused(each))
}

/// `localhost`, with a port that the pod does not have, where a Service or another of its containers is meant.
pub fn closed_loopback(app: &Application<'_>, call: &Call<'_>) -> Option<Cause> {
    let (snapshot, pod) = (app.snapshot, call.pod);
    let sockets = snapshot.observed.of(pod).sockets.as_ref();
    let open = Vec::from_iter(sockets.iter().flat_map(|it| it.tcp.union(&it.loopback)).copied());
    let is_closed = |port: i32| match sockets {
        Some(_) => !open.iter().any(|it| i32::from(*it) == port),
        None => !pod::declared_ports(pod).any(|it| it.container_port == port),
    };
    let address = call.address.as_ref().filter(|_| matches!(call.to, Callee::Loopback))?;
    if pod::containers(pod).filter(|each| each.role != Role::Init).count() > 1 {
        let port = call.port.filter(|port| is_closed((*port).into()) && !open.is_empty())?;
        let hint = format!(
            "{} points at port {port} of the pod itself, which listens on {}",
            address.port_at.label,
            some_of(&open)
        );
        return Some(Cause::in_setting(&address.port_at, hint));
    }
    // With no port to go by, `REDIS_HOST` is meant for the Service `redis`.
    let is_meant = |service: &Service, port: i32| match call.port {
        Some(wanted) => port == i32::from(wanted),
        None => address.variable.split('_').any(|word| word.eq_ignore_ascii_case(service.name())),
    };
    let is_unused = |service: &&Arc<Service>| {
        let is_called = |other: &Call<'_>| {
            other.attempts.is_some() && other.service().is_some_and(|it| it.uid() == service.uid())
        };
        !service::selects(service, pod) && !app.calls_from(pod).any(is_called)
    };
    snapshot.all::<Service>(pod.namespace()).filter(is_unused).find_map(|service| {
        let mut ports = service::ports(service).iter().map(|it| it.port);
        let port = ports.find(|port| is_meant(service, *port) && is_closed(*port))?;
        let (place, name) = (&address.host_at, service.name());
        let hint =
            format!("{} names the pod itself, and port {port} is served by Service {name}", place.label);
        Some(Cause::in_setting(place, hint))
    })
}

pub(super) fn wrong_scheme(case: Case<'_>) -> Option<Cause> {
    let calls =
        case.app.calls_from(case.pod()?).filter(|call| call.attempts.is_some() && is_concerned(case, call));
    calls.filter_map(|call| tls_to_plain_port(case.app, call)).next()
}

/// An `https` address whose port has answered xianyun in plain HTTP.
pub fn tls_to_plain_port(app: &Application<'_>, call: &Call<'_>) -> Option<Cause> {
    let (address, (pod, port)) = (call.address.as_ref()?, call.endpoint(app.snapshot)?);
    let hint = format!(
        "{} uses https, and port {} of Service {} speaks plain HTTP",
        address.port_at.label,
        call.port?,
        call.service()?.name()
    );
    (address.scheme == "https" && app.snapshot.observed.of(pod).plain_http.contains(&port))
        .then(|| Cause::in_setting(&address.port_at, hint))
}
