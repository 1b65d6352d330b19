//! Following a failed request along the calls that were made while it ran, to the last hop that failed.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, Service};
use xianyun_cli_def::workloads::Reason;

use super::causes::{Case, calls, ingress, routing};
use super::literal::Literal;
use super::names::alternatives;
use super::{Cause, Entrance, Exchange, Finding, Scope, Spot};
use crate::application::{Application, Call};
use crate::k8s::object::Id;
use crate::k8s::typed::{OptionalText, Typed};
use crate::k8s::{pod, service};
use crate::rollout::Problem;
use crate::rollout::evidence::{self, Evidence, states_an_error};

/// How servers that pass requests on name themselves in `Server` or `Via`.
const PROXIES: [&str; 7] = ["nginx", "openresty", "envoy", "caddy", "haproxy", "apache/", "varnish"];

/// A pod that the request may have reached.
struct Hop<'a> {
    pod: &'a Arc<Pod>,
    /// How many calls lie between it and the request.
    depth: usize,
    /// Whether each of them was made while the request ran. Otherwise they are connections that were open already.
    is_seen: bool,
    /// Whether its error could be handed back as a status.
    speaks_http: bool,
    logs: &'a [String],
}

struct Trace<'a> {
    app: &'a Application<'a>,
    scope: &'a Scope,
    exchange: &'a Exchange,
    asked: &'a Service,
    /// The nearest first.
    hops: Vec<Hop<'a>>,
}

pub fn judge(app: &Application<'_>, scope: &Scope, exchange: &Exchange) -> Finding {
    let finding = |id: Id, cause| Finding {
        name: exchange.name.clone(),
        id,
        problem: Problem::new(Reason::CheckFailed, &exchange.message, true),
        evidence: Evidence::default(),
        cause: Some(cause),
    };
    let asked = match entrance(app, scope, exchange) {
        Ok(asked) => asked,
        Err((id, cause)) => return finding(id, *cause),
    };
    let trace = Trace { app, scope, exchange, asked, hops: hops(app, scope, exchange, asked) };
    let Some((hop, cause)) =
        trace.proven_cause().or_else(|| trace.logged_error()).or_else(|| trace.last_hop())
    else {
        return finding(asked.id(), Cause::at(asked.id(), Spot::Nowhere, ""));
    };
    let events = evidence::warnings(app.snapshot, hop.pod, Some(exchange.sent), &exchange.message);
    let mut found = finding(app.snapshot.workload_of(hop.pod), cause);
    (found.problem.pod, found.evidence) =
        (Some(hop.pod.clone()), Evidence { events, logs: hop.logs.to_vec() });
    found
}

/// The Service that was asked, or else the object at which the request stopped, and why.
fn entrance<'a>(
    app: &Application<'a>,
    scope: &Scope,
    exchange: &Exchange,
) -> Result<&'a Service, (Id, Box<Cause>)> {
    let snapshot = app.snapshot;
    let (id, port) = match &exchange.entrance {
        Entrance::Service { id, port } => (id, Some(*port)),
        Entrance::Ingress { host, .. } => {
            let backend =
                ingress::serving(app, host, &exchange.path).map_err(|cause| (cause.object.clone(), cause))?;
            (&backend.service, backend.port_number(snapshot))
        }
    };
    let stop = |cause| Err((id.clone(), Box::new(cause)));
    let Some(asked) = snapshot.get::<Service>(&id.namespace, &id.name) else {
        let others = match snapshot.everywhere::<Service>().find(|each| each.name() == id.name) {
            Some(elsewhere) => {
                format!("there is one in {}, so give the check that `namespace`", elsewhere.namespace())
            }
            None => alternatives(&id.name, snapshot.all::<Service>(&id.namespace).map(|each| each.name())),
        };
        let hint = format!("there is no Service {} in {}; {others}", id.name, id.namespace);
        return stop(Cause::at(id.clone(), Spot::Nowhere, hint).certain_if(!scope.rules.more_may_come));
    };
    if let Some(broken) =
        routing::dead_ends(snapshot, asked, scope.rules).into_iter().find(|it| it.affects(port))
    {
        return stop(broken.cause);
    }
    let is_served = |port| service::tcp_port(asked, port).is_some();
    match port.filter(|port| !is_served(*port)) {
        Some(port) => {
            let hint =
                format!("the check asks port {port}, and the Service has {}", service::spell_ports(asked));
            stop(Cause::new(id.clone(), "/spec/ports", hint).certain_if(true))
        }
        None => Ok(asked),
    }
}

fn hops<'a>(
    app: &'a Application<'a>,
    scope: &Scope,
    exchange: &'a Exchange,
    asked: &Service,
) -> Vec<Hop<'a>> {
    let snapshot = app.snapshot;
    let logs = |pod: &Pod| exchange.logs.get(pod.uid()).map_or(&[][..], Vec::as_slice);
    let first = match &exchange.pod {
        Some(uid) => snapshot.everywhere::<Pod>().filter(|pod| pod.uid() == uid).collect(),
        None => Vec::from_iter(service::pods(snapshot, asked).into_iter().filter(|pod| pod::is_serving(pod))),
    };
    let first =
        first.into_iter().map(|pod| Hop { pod, depth: 0, is_seen: true, speaks_http: true, logs: logs(pod) });
    let mut hops: Vec<Hop<'a>> = first.collect();
    // The calls that were seen are followed first, so that a pod on both kinds of path counts as seen.
    for follows_open_connections in [false, true] {
        let mut next = 0;
        while let Some(&Hop { pod, depth, is_seen, .. }) = hops.get(next) {
            for call in app.calls_from(pod) {
                let is_new = call.attempts.is_some_and(|it| it.last_success >= Some(exchange.sent));
                let may_be_open = call.has_succeeded() || snapshot.observed.traffic.is_none();
                for pod in call
                    .callees(snapshot)
                    .into_iter()
                    .filter(|_| is_new || follows_open_connections && may_be_open)
                {
                    if hops.iter().all(|hop| hop.pod.uid() != pod.uid()) {
                        let speaks_http = speaks_http(scope, call, pod);
                        hops.push(Hop {
                            pod,
                            depth: depth + 1,
                            is_seen: is_seen && is_new,
                            speaks_http,
                            logs: logs(pod),
                        });
                    }
                }
            }
            next += 1;
        }
    }
    hops.sort_by_key(|hop| hop.depth);
    hops
}

/// A database logs an error for a bad query too, but the query is its caller's.
fn speaks_http(scope: &Scope, call: &Call<'_>, callee: &Pod) -> bool {
    let names_it = |word: &str| word.starts_with("http") || word.starts_with("grpc");
    let mut ports = call.service().into_iter().flat_map(|it| service::ports(it));
    call.address.as_ref().is_some_and(|address| names_it(&address.scheme))
        || matches!(call.port, Some(80 | 443 | 8080))
        || ports.any(|port| names_it(port.name.text()) || names_it(port.app_protocol.text()))
        || pod::containers(callee).any(|each| {
            scope.sources.contains_key(each.spec.image.text())
                || each
                    .spec
                    .readiness_probe
                    .as_ref()
                    .is_some_and(|it| it.http_get.is_some() || it.grpc.is_some())
        })
}

impl<'a> Trace<'a> {
    /// A server's error may come from any pod behind it. Another answer is followed only along what was seen.
    fn is_server_error(&self) -> bool {
        self.exchange.status.is_none_or(|status| status >= 500)
    }

    fn reached(&self) -> impl DoubleEndedIterator<Item = &Hop<'a>> {
        self.hops.iter().filter(|hop| hop.is_seen || self.is_server_error())
    }

    fn ask(&self, hop: &Hop<'_>, family: impl Fn(Case<'_>) -> Option<Cause>) -> Option<Cause> {
        let Self { app, scope, exchange, .. } = *self;
        let problem = &Problem { pod: Some(hop.pod.clone()), ..Problem::new(Reason::CheckFailed, "", true) };
        let workload = &app.snapshot.workload_of(hop.pod);
        // Some servers put the error in their answer, and not in their log.
        let body = exchange.body.lines().filter(|_| hop.depth == 0 && self.is_server_error());
        let logs = &Vec::from_iter(hop.logs.iter().cloned().chain(body.map(str::to_owned)));
        family(Case { app, scope, workload, problem, logs, since: Some(exchange.sent), rules: scope.rules })
    }

    /// A failed call, a refusal or a stack: a certain one, or else the one that lies deepest.
    fn proven_cause(&self) -> Option<(&Hop<'a>, Cause)> {
        let causes = self.reached().rev().filter_map(|hop| Some((hop, self.ask(hop, |case| case.cause())?)));
        let (hop, mut cause) = causes.min_by_key(|(_, cause)| !cause.certain)?;
        if cause.hint.is_empty() {
            cause.hint = self.whose_error(hop);
        }
        Some((hop, cause))
    }

    /// With no stack, the deepest server that logged an error, or else a call that was failing before the request.
    fn logged_error(&self) -> Option<(&Hop<'a>, Cause)> {
        let servers = self.reached().filter(|hop| hop.speaks_http && self.is_server_error());
        let errors = servers.filter_map(|hop| {
            let (error, status) = (
                hop.logs.iter().rfind(|it| states_an_error(it)),
                hop.logs.iter().rfind(|it| is_5xx_access(it)),
            );
            // A pod that may not have been called at all could be logging about something else, and the
            // first pod's own status says nothing new.
            let weight = match (error, status) {
                (Some(_), _) if hop.is_seen => 2,
                (_, Some(_)) if hop.depth > 0 => 2,
                _ => u8::from(error.is_some()),
            };
            Some(((weight, hop.depth), hop, error.or(status)?))
        });
        let earlier = |hop| Some((hop, self.ask(hop, calls::still_failing)?));
        let Some((_, hop, line)) = errors.max_by_key(|(rank, ..)| *rank) else {
            return self.reached().rev().filter(|_| self.is_server_error()).find_map(earlier);
        };
        earlier(hop).or_else(|| {
            let hint = self.whose_error(hop);
            Some((hop, self.written_in(&[hop], Literal::Text(line.clone()), hop, hint)))
        })
    }

    /// Nothing went wrong that a pod knows of, so the answer is simply not the one that the check wants.
    fn last_hop(&self) -> Option<(&Hop<'a>, Cause)> {
        let seen: Vec<&Hop<'a>> = self.hops.iter().filter(|hop| hop.is_seen && hop.speaks_http).collect();
        let busiest = |depth| {
            seen.iter().copied().filter(|hop| hop.depth == depth).min_by_key(|hop| hop.logs.is_empty())
        };
        let server = self.exchange.server.to_lowercase();
        let is_proxy = PROXIES.iter().any(|name| server.contains(name))
            || matches!(self.exchange.status, Some(502 | 504));
        let hop = busiest(1).filter(|_| is_proxy).or(busiest(0))?;
        let workload = self.app.snapshot.workload_of(hop.pod);
        if let Some(cause) = routing::passed_over(self.app.snapshot, self.asked) {
            return Some((hop, cause));
        }
        // It may have passed the request on over a connection that was open already.
        let may_have_passed_it_on =
            is_proxy && hop.depth == 0 && self.hops.iter().any(|other| other.depth > 0);
        let hint = match hop.depth {
            0 => String::new(),
            _ => format!("the answer is that of {}, behind Service {}", workload.short(), self.asked.name()),
        };
        let mut cause = match self
            .exchange
            .wanted
            .as_ref()
            .and_then(|wanted| closest_part(&self.exchange.body, wanted))
        {
            Some(part) => self.written_in(&seen, Literal::Text(part.to_owned()), hop, hint),
            None => Cause::at(workload.clone(), Spot::Nowhere, hint),
        };
        if may_have_passed_it_on && cause.object == workload && !matches!(cause.spot, Spot::Line(..)) {
            cause.object = self.asked.id();
        }
        Some((hop, cause))
    }

    /// A cause at the setting of one of these hops that holds a text, or else wherever their sources do.
    fn written_in(&self, hops: &[&Hop<'_>], text: Literal, culprit: &Hop<'_>, hint: String) -> Cause {
        let snapshot = self.app.snapshot;
        let mut pods = Vec::from_iter(hops.iter().map(|hop| hop.pod));
        pods.dedup_by_key(|pod| snapshot.workload_of(pod));
        let settings = pods.iter().flat_map(|pod| self.app.settings(pod)).filter(|it| !it.is_secret);
        let lines = settings
            .flat_map(|it| (1..).zip(it.written().lines()).map(move |(number, line)| ((it, number), line)));
        match text.best(lines) {
            Some((setting, line)) => Cause::in_setting(&setting.place(line), hint),
            None => {
                let images = pods.iter().flat_map(|pod| pod::images(pod)).collect();
                Cause::at(snapshot.workload_of(culprit.pod), Spot::Search(images, text), hint)
            }
        }
    }

    fn whose_error(&self, hop: &Hop<'_>) -> String {
        let workload = self.app.snapshot.workload_of(hop.pod).short();
        match hop.depth {
            0 => format!("{workload} logged an error for this request"),
            _ => format!(
                "the error is in {workload}, behind Service {}; the log lines are its own",
                self.asked.name()
            ),
        }
    }
}

/// Whether it is a line of the Common Log Format whose status, which follows the request, is 5xx.
fn is_5xx_access(line: &str) -> bool {
    let status =
        line.split_once(" HTTP/").and_then(|(_, rest)| rest.split_whitespace().nth(1)?.parse::<u16>().ok());
    status.is_some_and(|status| (500..600).contains(&status))
}

/// The piece of a page that was most likely meant to be `wanted`, or all of a page of one piece.
fn closest_part<'a>(body: &'a str, wanted: &str) -> Option<&'a str> {
    let pieces: Vec<&str> =
        body.split(['\n', '<', '>', '"']).map(str::trim).filter(|it| !it.is_empty()).collect();
    let likeness = |piece: &str| {
        let words: Vec<&str> = piece.split_whitespace().collect();
        let runs = words.windows(wanted.split_whitespace().count().clamp(1, words.len()));
        runs.map(|run| strsim::normalized_damerau_levenshtein(&run.join(" "), wanted)).fold(0.0, f64::max)
    };
    let (likeness, closest) =
        pieces.iter().map(|piece| (likeness(piece), *piece)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness >= 0.5 || pieces.len() == 1).then_some(closest)
}
