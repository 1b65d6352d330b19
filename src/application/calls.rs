//! Who calls whom: what the node saw each pod try, joined with what the pod's settings declare.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::jiff::Timestamp;

use super::addresses::{self, Address, ServiceName};
use super::settings::{Form, Place, Setting};
use crate::k8s::network_policy::{Block, Peer, Policies};
use crate::k8s::object::Id;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::traffic::{Attempts, ConnectError, Connection, Lookup};
use crate::k8s::typed::{OptionalText, Typed, between};
use crate::k8s::{pod, service};

/// From a new Service, whose time is in whole seconds, to its name.
const DNS_LAG: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Call<'a> {
    pub pod: &'a Arc<Pod>,
    /// The pod's workload.
    pub from: Id,
    pub to: Callee<'a>,
    /// As the pod names it, or else the address that it dialled.
    pub host: String,
    pub port: Option<u16>,
    /// `None` if it is only declared.
    pub attempts: Option<&'a Attempts>,
    /// The setting that declares it.
    pub address: Option<Address>,
    /// Where its host and its port are written, if that is in one of the pod's settings.
    pub host_at: Option<Place>,
    pub port_at: Option<Place>,
    /// Why it cannot work as things stand.
    pub obstacle: Option<Obstacle<'a>>,
}

#[derive(Clone, Debug)]
pub enum Callee<'a> {
    Service(&'a Arc<Service>),
    /// By the pod's own address.
    Pod(&'a Arc<Pod>),
    /// A name that would be a Service's, if there were one.
    Missing {
        namespace: String,
        name: String,
    },
    /// The pod's own loopback, which the node cannot see.
    Loopback,
    /// Anything beyond the namespaces that were read.
    Outside,
}

#[derive(Clone, Debug)]
pub enum Obstacle<'a> {
    /// The name has no address.
    NoSuchHost,
    /// The Service is there, but the caller's resolver does not add the search domains, as nginx's does not.
    ShortName,
    NoSuchPort,
    /// The Service leads to no ready pod.
    NoEndpoints,
    /// The caller still uses the address that the Service had before it was made anew.
    OldAddress,
    /// NetworkPolicies drop it on its way to this port of this pod or, with none, to the cluster's DNS.
    Policy(Block<'a>, Option<(&'a Arc<Pod>, u16)>),
}

impl<'a> Call<'a> {
    pub fn service(&self) -> Option<&'a Arc<Service>> {
        match self.to {
            Callee::Service(service) => Some(service),
            _ => None,
        }
    }

    /// The pods on which it can land.
    pub fn callees(&self, snapshot: &'a Snapshot) -> Vec<&'a Arc<Pod>> {
        match self.to {
            Callee::Service(service) => service::pods(snapshot, service),
            Callee::Pod(pod) => vec![pod],
            _ => Vec::new(),
        }
    }

    /// One ready pod on which it can land, and the port there.
    pub fn endpoint(&self, snapshot: &'a Snapshot) -> Option<(&'a Arc<Pod>, u16)> {
        let (pod, port) = (self.callees(snapshot).into_iter().find(|pod| pod::is_serving(pod))?, self.port?);
        let Some(service) = self.service().filter(|service| service::has_cluster_ip(service)) else {
            return Some((pod, port));
        };
        Some((pod, service::target_port(service::tcp_port(service, port)?, pod)?))
    }

    /// How often it has failed since it last succeeded.
    pub fn failures(&self) -> u32 {
        self.attempts.map_or(0, |attempts| attempts.failed_in_a_row)
    }

    pub fn has_succeeded(&self) -> bool {
        self.attempts.is_some_and(|attempts| attempts.last_success.is_some())
    }

    pub fn was_tried_since(&self, time: Timestamp) -> bool {
        self.attempts.is_some_and(|attempts| attempts.last >= time)
    }
}

pub(super) fn all<'a, 's>(snapshot: &'a Snapshot, settings: impl Fn(&Pod) -> &'s [Setting]) -> Vec<Call<'a>> {
    let network = Network::of(snapshot);
    let pods = snapshot.everywhere::<Pod>().filter(|pod| !pod.is_terminating());
    pods.flat_map(|pod| {
        let settings = settings(pod);
        Caller { network: &network, pod, settings, declared: addresses::declared(settings) }.calls()
    })
    .collect()
}

/// What has which address, and what each pod has tried.
struct Network<'a> {
    snapshot: &'a Snapshot,
    services: HashMap<Ipv4Addr, &'a Arc<Service>>,
    /// `None` for a pod that has gone, or is in a namespace that was not read.
    pods: HashMap<Ipv4Addr, Option<&'a Arc<Pod>>>,
    /// By the pod's uid.
    tried: HashMap<&'a str, (Vec<&'a Connection>, Vec<&'a Lookup>)>,
    policies: Policies<'a>,
}

impl<'a> Network<'a> {
    fn of(snapshot: &'a Snapshot) -> Self {
        let services = snapshot.everywhere::<Service>();
        let mut network = Self {
            snapshot,
            services: services
                .filter_map(|it| Some((it.spec.as_ref()?.cluster_ip.text().parse().ok()?, it)))
                .collect(),
            pods: HashMap::new(),
            tried: HashMap::new(),
            policies: Policies::new(
                snapshot.everywhere::<NetworkPolicy>().map(Arc::as_ref),
                snapshot.everywhere::<Namespace>().map(Arc::as_ref),
            ),
        };
        let Some(traffic) = &snapshot.observed.traffic else { return network };
        let by_uid: HashMap<&str, _> = snapshot.everywhere::<Pod>().map(|pod| (pod.uid(), pod)).collect();
        network.pods =
            traffic.pods.iter().map(|(address, uid)| (*address, by_uid.get(&**uid).copied())).collect();
        for connection in &traffic.connections {
            let uid = traffic.pods.get(&connection.from).map_or("", String::as_str);
            network.tried.entry(uid).or_default().0.push(connection);
        }
        for lookup in &traffic.lookups {
            let uid = traffic.pods.get(&lookup.from).map_or("", String::as_str);
            network.tried.entry(uid).or_default().1.push(lookup);
        }
        network
    }

    fn has_endpoints(&self, service: &Service) -> bool {
        let snapshot = self.snapshot;
        if service::selector(service).is_some() {
            let lists_all =
                service.spec.as_ref().is_some_and(|it| it.publish_not_ready_addresses == Some(true));
            return service::pods(snapshot, service).iter().any(|pod| lists_all || pod::is_serving(pod));
        }
        let mut slices = snapshot.all::<EndpointSlice>(service.namespace());
        !snapshot.knows::<EndpointSlice>(service.namespace())
            || slices.any(|it| {
                it.label("kubernetes.io/service-name") == service.name() && !it.endpoints.is_empty()
            })
    }
}

struct Caller<'n, 'a> {
    network: &'n Network<'a>,
    pod: &'a Arc<Pod>,
    settings: &'n [Setting],
    declared: Vec<Address>,
}

impl<'a> Caller<'_, 'a> {
    fn calls(&self) -> Vec<Call<'a>> {
        let (connections, lookups) = self.network.tried.get(self.pod.uid()).cloned().unwrap_or_default();
        let mut calls: Vec<Call<'a>> =
            connections.iter().filter_map(|it| self.connection(it, &connections, &lookups)).collect();
        calls.extend(lookups.iter().filter_map(|lookup| self.failed_lookup(lookup)));
        // Searching every setting is worth it only for a call that has to be explained.
        for call in calls.iter_mut().filter(|call| call.failures() > 0 || call.obstacle.is_some()) {
            let (settings, host) = (self.settings, &call.host);
            call.host_at = call.host_at.take().or_else(|| addresses::place_of_host(settings, host));
            call.port_at =
                call.port_at.take().or_else(|| addresses::place_of_port(settings, host, call.port?));
        }

        let mut known: HashSet<_> = calls.iter().map(|call| (call.host.clone(), call.port)).collect();
        for address in &self.declared {
            let is_seen = address.port.is_none() && calls.iter().any(|call| call.host == address.host);
            let mut call = self.call(self.named(&address.host), &address.host, address.port, None);
            call.obstacle = self.obstacle(&call, None);
            // A file names much that is no server, such as nginx's upstreams.
            let is_sure = address.form != Form::File
                || matches!(call.to, Callee::Service(_) | Callee::Loopback) && call.obstacle.is_none();
            if is_sure && !is_seen && known.insert((call.host.clone(), call.port)) {
                calls.push(call);
            }
        }
        calls
    }

    fn named(&self, host: &str) -> Callee<'a> {
        let snapshot = self.network.snapshot;
        match ServiceName::parse(snapshot, self.pod.namespace(), host) {
            _ if matches!(host, "localhost" | "127.0.0.1") => Callee::Loopback,
            Some(ServiceName { pod, service, namespace }) => {
                match snapshot.get::<Service>(namespace, service) {
                    // `example.app` is no pod of the Service `app`.
                    Some(service)
                        if !service::is_headless(service)
                            && pod.is_some_and(|name| snapshot.get::<Pod>(namespace, name).is_none()) =>
                    {
                        Callee::Outside
                    }
                    Some(service) => Callee::Service(service),
                    None if snapshot.knows::<Service>(namespace) => {
                        Callee::Missing { namespace: namespace.to_owned(), name: service.to_owned() }
                    }
                    None => Callee::Outside,
                }
            }
            None => Callee::Outside,
        }
    }

    fn call(
        &self,
        to: Callee<'a>,
        host: &str,
        port: Option<u16>,
        attempts: Option<&'a Attempts>,
    ) -> Call<'a> {
        let of_host = || self.declared.iter().filter(|each| each.host == host);
        let exact = of_host().find(|each| each.port == port && port.is_some());
        let address = exact.or(of_host().find(|each| port.is_none() || each.port.is_none()));
        let host_at = address.or(of_host().next()).map(|it| it.host_at.clone());
        let port_at = exact.map(|it| it.port_at.clone());
        Call {
            pod: self.pod,
            from: self.network.snapshot.workload_of(self.pod),
            to,
            host: host.to_owned(),
            port: port.or(address.and_then(|it| it.port)),
            attempts,
            address: address.cloned(),
            host_at,
            port_at,
            obstacle: None,
        }
    }

    fn connection(
        &self,
        seen: &'a Connection,
        connections: &[&Connection],
        lookups: &[&Lookup],
    ) -> Option<Call<'a>> {
        let looked_up = lookups.iter().filter(|each| each.addresses.contains(&seen.to));
        let name = looked_up.max_by_key(|each| each.attempts.last).map(|each| &*each.name);
        let named = name.map_or(Callee::Outside, |name| self.named(name));
        let (to, is_old) = match (self.network.services.get(&seen.to), self.network.pods.get(&seen.to), named)
        {
            (Some(service), ..) => (Callee::Service(service), false),
            (_, Some(Some(_)), Callee::Service(headless)) => (Callee::Service(headless), false),
            (_, Some(Some(pod)), _) => (Callee::Pod(pod), false),
            (_, Some(None), _) if name.is_none() => return None,
            (.., Callee::Service(service)) => (Callee::Service(service), service::has_cluster_ip(service)),
            (.., named) => (named, false),
        };
        let host = match (name, &to) {
            (Some(name), _) => name.to_owned(),
            (None, Callee::Service(service)) => service.name().to_owned(),
            (None, _) => seen.to.to_string(),
        };
        let mut call = self.call(to, &host, Some(seen.port), Some(&seen.attempts));
        let obstacle = if is_old { Some(Obstacle::OldAddress) } else { self.obstacle(&call, Some(seen)) };
        // A caller that has since turned to another port has moved on.
        let has_moved_on =
            connections.iter().any(|other| other.to == seen.to && other.attempts.first > seen.attempts.last);
        // A connection that is open outlives an edit that would keep the next from being made.
        let is_lasting =
            matches!(obstacle, Some(Obstacle::Policy(..) | Obstacle::NoSuchPort | Obstacle::NoSuchHost));
        let was_replaced =
            has_moved_on && matches!(obstacle, Some(Obstacle::NoSuchPort)) && call.has_succeeded();
        call.obstacle = obstacle.filter(|_| (call.failures() > 0 || is_lasting) && !was_replaced);
        Some(call)
    }

    /// `None` if it has not failed, or if what it lacked has come since.
    fn failed_lookup(&self, seen: &'a Lookup) -> Option<Call<'a>> {
        (seen.attempts.failed_in_a_row > 0).then_some(())?;
        let mut call = self.call(self.named(&seen.name), &seen.name, None, Some(&seen.attempts));
        let dropped = self.network.policies.blocks(Peer::Pod(self.pod), Peer::NameServer, 53, "UDP");
        let name = ServiceName::parse(self.network.snapshot, self.pod.namespace(), &seen.name);
        call.obstacle = Some(match (dropped, call.service()) {
            (Some(block), _) => Obstacle::Policy(block, None),
            (None, None) => Obstacle::NoSuchHost,
            (None, Some(service)) if service::is_external_name(service) => Obstacle::NoSuchHost,
            (None, Some(service))
                if service::is_headless(service) && !self.network.has_endpoints(service) =>
            {
                Obstacle::NoEndpoints
            }
            (None, Some(service)) if name?.pod.is_none() => {
                let is_short = !seen.name.ends_with(".cluster.local")
                    && seen.attempts.last_success.is_none()
                    && !seen.is_unanswered;
                let was_there =
                    service.created().is_some_and(|made| between(made, seen.attempts.last) > DNS_LAG);
                (is_short && was_there && service::has_cluster_ip(service)).then_some(Obstacle::ShortName)?
            }
            (None, Some(service)) => {
                let (hostname, pods) = (name?.pod?, service::pods(self.network.snapshot, service));
                let has_it = |pod: &&Arc<Pod>| {
                    let spec = pod::spec(pod);
                    (spec.hostname.text(), spec.subdomain.text()) == (hostname, service.name())
                };
                (!service::is_headless(service) || !pods.iter().any(has_it))
                    .then_some(Obstacle::NoSuchHost)?
            }
        });
        Some(call)
    }

    fn obstacle(&self, call: &Call<'a>, seen: Option<&Connection>) -> Option<Obstacle<'a>> {
        let (network, from) = (self.network, Peer::Pod(self.pod));
        let dropped = |pod: &'a Arc<Pod>, port: u16| {
            let block = network.policies.blocks(from, Peer::Pod(pod), port, "TCP")?;
            Some(Obstacle::Policy(block, Some((pod, port))))
        };
        let service = match (&call.to, seen) {
            (Callee::Service(service), _) if !service::is_external_name(service) => service,
            (Callee::Missing { .. }, _) => return Some(Obstacle::NoSuchHost),
            (Callee::Pod(pod), _) => return dropped(pod, call.port?),
            _ => return None,
        };
        let served = service::ports(service).iter().find(|each| Some(each.port) == call.port.map(i32::from));
        if service::has_cluster_ip(service) && call.port.is_some() && served.is_none() {
            return Some(Obstacle::NoSuchPort);
        } else if !network.has_endpoints(service) {
            return Some(Obstacle::NoEndpoints);
        }
        let mut serving =
            service::pods(network.snapshot, service).into_iter().filter(|pod| pod::is_serving(pod));
        if service::has_cluster_ip(service) {
            return serving.find_map(|pod| dropped(pod, service::target_port(served?, pod)?));
        }
        // Callers of a headless Service reach the pods' own ports, whatever the Service lists.
        let port = call.port?;
        let was_refused = seen.is_some_and(|seen| seen.failure == Some(ConnectError::Refused));
        serving.find_map(|pod| {
            let open = network.snapshot.observed.open_ports(pod);
            let is_meant = pod::declared_ports(pod).any(|each| each.container_port == i32::from(port))
                || service::ports(service).iter().any(|each| service::target_port(each, pod) == Some(port));
            let is_closed = was_refused && !is_meant && !open.is_empty() && !open.contains(&port);
            dropped(pod, port).or(is_closed.then_some(Obstacle::NoSuchPort))
        })
    }
}
