//! Waiting for kube-proxy and the ingress to follow a rollout. Until they have, a request can be
//! answered by a pod of the old version, or be sent to one that is gone.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::{EndpointConditions, EndpointSlice};
use k8s_openapi::api::networking::v1::Ingress;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::application::ingresses::{Dialect, Ingresses};
use crate::deploy::Environment;
use crate::k8s::snapshot::{Snapshot, Source};
use crate::k8s::typed::{OptionalText, Typed, between, last_edit};
use crate::k8s::{pod, probe, service};

/// Outlasts the default grace period of a pod.
const PATIENCE: Duration = Duration::from_secs(45);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// From a ready pod to its EndpointSlice, as a rule.
const ENDPOINTS_LAG: Duration = Duration::from_millis(60);
/// From an EndpointSlice to the proxies, which tell nobody when they are done. kube-proxy's default
/// is one update a second, and the native node sets a shorter period.
const LAG: Duration = Duration::from_millis(1200);
const NATIVE_LAG: Duration = Duration::from_millis(200);

/// Which pod came or went, or which version of a route was written, and when.
type Change = (String, Timestamp);

/// The changes that the endpoints were last seen to hold, and when the proxies will hold them too.
static FOLLOWED: Mutex<Option<(BTreeSet<Change>, Instant)>> = Mutex::new(None);

/// Returns at once when no pod or route has just changed.
pub async fn catch_up(env: &Environment) -> Result<()> {
    let (start, mut snapshot, mut has_waited) = (Instant::now(), look(env).await?, false);
    while start.elapsed() < PATIENCE
        && (is_any_behind(&snapshot) || is_an_old_pod_in_use(env, &snapshot).await?)
    {
        tokio::time::sleep((start.elapsed() / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
        (snapshot, has_waited) = (look(env).await?, true);
    }
    let followed = followed_at(&snapshot, lag(env)?, has_waited);
    if snapshot.everywhere::<Ingress>().next().is_some() {
        env.cluster.served_routes().await?;
    }
    tokio::time::sleep_until(followed.into()).await;
    Ok(())
}

/// Starts the lag of pods that have just become ready, so that [`catch_up`] waits only for what is left of it.
pub async fn start_lag(env: &Environment) -> Result<()> {
    tokio::time::sleep(ENDPOINTS_LAG).await;
    let snapshot = look(env).await?;
    if !is_any_behind(&snapshot) {
        followed_at(&snapshot, lag(env)?, false);
    }
    Ok(())
}

fn lag(env: &Environment) -> Result<Duration> {
    Ok(if env.cluster.capabilities()?.reroutes_quickly { NATIVE_LAG } else { LAG })
}

async fn look(env: &Environment) -> Result<Snapshot> {
    let kinds =
        [Source::of::<Pod>, Source::of::<Service>, Source::of::<EndpointSlice>, Source::of::<Ingress>];
    let sources = Vec::from_iter(env.namespaces()?.iter().flat_map(|each| kinds.map(|of| of(each))));
    let mut snapshot = Snapshot::default();
    snapshot.load(&env.api, &sources).await?;
    Ok(snapshot)
}

/// When the proxies will have followed these objects, whose endpoints may have `just_moved`.
fn followed_at(snapshot: &Snapshot, lag: Duration, just_moved: bool) -> Instant {
    // Kubernetes rounds these times down to a second.
    let is_recent = |(_, time): &Change| between(*time, Timestamp::now()) < lag + Duration::from_secs(1);
    let recent: BTreeSet<Change> = changes(snapshot).filter(is_recent).collect();
    if recent.is_empty() && !just_moved {
        return Instant::now();
    }
    let mut followed = FOLLOWED.lock().unwrap_or_else(PoisonError::into_inner);
    followed.take_if(|(known, _)| just_moved || !recent.is_subset(known));
    followed.get_or_insert((recent, Instant::now() + lag)).1
}

/// Whether a pod that is being stopped still has a connection from another pod, over which it would
/// go on answering for the new version.
async fn is_an_old_pod_in_use(env: &Environment, snapshot: &Snapshot) -> Result<bool> {
    let address = |pod: &Pod| pod.status.as_ref()?.pod_ip.as_ref()?.parse::<Ipv4Addr>().ok();
    let is_running = |pod: &Pod| pod::containers(pod).any(|each| each.running_since().is_some());
    let (leaving, staying): (Vec<_>, Vec<_>) =
        snapshot.everywhere::<Pod>().filter(|pod| is_running(pod)).partition(|pod| pod.is_terminating());
    let callers: BTreeSet<Ipv4Addr> = staying.into_iter().filter_map(|pod| address(pod)).collect();
    let traffic = if leaving.is_empty() { None } else { env.cluster.traffic().await? };
    for pod in leaving {
        let services = snapshot.all::<Service>(pod.namespace()).filter(|each| service::selects(each, pod));
        let ways_in = Vec::from_iter(services.map(|it| {
            it.spec.as_ref().and_then(|spec| spec.cluster_ip.text().parse().ok()).or(address(pod))
        }));
        let was_called = traffic.as_ref().map(|traffic| {
            traffic.connections.iter().any(|it| {
                callers.contains(&it.from)
                    && ways_in.contains(&Some(it.to))
                    && it.attempts.last_success.is_some()
            })
        });
        if ways_in.is_empty() || was_called == Some(false) {
            continue;
        }
        match probe::sockets(&env.api, pod).await {
            Some(sockets) if sockets.clients.is_disjoint(&callers) => {}
            None if was_called.is_none() => {}
            _ => return Ok(true),
        }
    }
    Ok(false)
}

fn is_any_behind(snapshot: &Snapshot) -> bool {
    snapshot.everywhere::<Service>().any(|service| is_behind(snapshot, service))
}

fn changes(snapshot: &Snapshot) -> impl Iterator<Item = Change> {
    let pods = snapshot.everywhere::<Pod>().filter_map(|it| Some((it.uid().to_owned(), last_change(it)?)));
    let services = snapshot.everywhere::<Service>().map(|it| &it.metadata);
    let routes = services.chain(snapshot.everywhere::<Ingress>().map(|it| &it.metadata));
    pods.chain(
        routes.filter_map(|it| {
            Some((format!("{}/{}", it.uid.text(), it.resource_version.text()), last_edit(it)?))
        }),
    )
}

/// When it began to leave, or else when it became ready.
fn last_change(pod: &Pod) -> Option<Timestamp> {
    let grace = SignedDuration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or(0));
    match &pod.metadata.deletion_timestamp {
        Some(end) => end.0.checked_sub(grace).ok(),
        None => pod::since(pod, "Ready", "True"),
    }
}

/// Whether the ready endpoints of a Service are not yet its ready pods.
fn is_behind(snapshot: &Snapshot, service: &Service) -> bool {
    let lists_all = service.spec.as_ref().is_some_and(|it| it.publish_not_ready_addresses == Some(true));
    if lists_all
        || service::selector(service).is_none()
        || !snapshot.knows::<EndpointSlice>(service.namespace())
    {
        return false;
    }
    // For this class alone, the pinned traefik goes on using a pod that is being stopped.
    let ingresses = Ingresses::of(snapshot);
    let uses_leavers = ingresses.all.iter().any(|&(ingress, dialect)| {
        dialect == Dialect::Nginx
            && ingress.namespace() == service.namespace()
            && ingresses.backends(ingress, dialect).iter().any(|it| it.service.name == service.name())
    });
    let gets_requests =
        |it: &EndpointConditions| if uses_leavers { it.serving } else { it.ready } != Some(false);
    let listed: BTreeSet<&str> = snapshot
        .owned_by::<EndpointSlice>(service.uid())
        .into_iter()
        .flat_map(|slice| &slice.endpoints)
        .filter(|endpoint| endpoint.conditions.as_ref().is_none_or(gets_requests))
        .filter_map(|endpoint| Some(endpoint.target_ref.as_ref()?.uid.text()))
        .collect();
    let serving = service::pods(snapshot, service).into_iter().filter(|it| pod::is_serving(it));
    listed != serving.map(|it| it.uid()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A Service with this spec, whose only ready pod is `new`.
    fn is_behind_with(spec: Value, endpoints: &[(&str, bool)]) -> bool {
        let endpoints = Vec::from_iter(endpoints.iter().map(
            |(uid, ready)| json!({"addresses": [], "conditions": {"ready": ready}, "targetRef": {"uid": uid}}),
        ));
        let owner =
            json!({"apiVersion": "v1", "kind": "Service", "name": "web", "uid": "web", "controller": true});
        let snapshot = Snapshot::of([
            json!({"apiVersion": "v1", "kind": "Service", "spec": spec,
                   "metadata": {"namespace": "app", "name": "web", "uid": "web"}}),
            json!({"apiVersion": "v1", "kind": "Pod",
                   "metadata": {"namespace": "app", "name": "new", "uid": "new", "labels": {"app": "web"}},
                   "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}),
            json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
                   "metadata": {"namespace": "app", "name": "web-1", "ownerReferences": [owner]},
                   "endpoints": endpoints}),
        ]);
        is_behind(&snapshot, snapshot.get("app", "web").unwrap())
    }

    #[test]
    fn a_service_is_behind_until_its_ready_endpoints_are_its_ready_pods() {
        let is_behind = |endpoints| is_behind_with(json!({"selector": {"app": "web"}}), endpoints);
        assert!(is_behind(&[("old", true), ("new", false)]));
        assert!(is_behind(&[("old", true), ("new", true)]));
        assert!(is_behind(&[]));
        assert!(!is_behind(&[("old", false), ("new", true)]));
    }

    #[test]
    fn an_edit_of_a_route_is_a_change_and_one_of_its_status_is_not() {
        let fields = json!([
            {"time": "2026-01-01T00:00:05Z"},
            {"time": "2026-01-01T00:00:09Z", "subresource": "status"},
        ]);
        for (version, kind) in [("v1", "Service"), ("networking.k8s.io/v1", "Ingress")] {
            let metadata = json!({"namespace": "app", "name": "web", "managedFields": fields});
            let snapshot = Snapshot::of([json!({"apiVersion": version, "kind": kind, "metadata": metadata})]);
            let times = Vec::from_iter(changes(&snapshot).map(|(_, time)| time.to_string()));
            assert_eq!(times, ["2026-01-01T00:00:05Z"], "{kind}");
        }
    }

    #[test]
    fn endpoints_that_do_not_follow_readiness_are_not_waited_for() {
        for spec in [json!({}), json!({"selector": {"app": "web"}, "publishNotReadyAddresses": true})] {
            assert!(!is_behind_with(spec, &[("old", true)]));
        }
    }
}
