//! Records what each pod tries, from the packets on its link and from the API server's audit log.

mod connections;
mod denials;
mod dns;
mod filter;
mod lookups;
mod packet;
mod tally;

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Pod;

use self::connections::Connections;
use self::denials::Denials;
use self::lookups::{Lookups, Search};
use self::packet::Packet;
use self::tally::Time;
use crate::k8s::traffic::Traffic;
use crate::k8s::typed::Typed;
use crate::sys::capture::Capture;

/// How long after a loss the record is called incomplete.
const LATELY: Duration = Duration::from_secs(60);

pub struct Recorder {
    capture: Capture,
    /// A pod's record outlives it, until its address is given out again.
    pods: BTreeMap<Ipv4Addr, PodRecord>,
    denials: Denials,
    last_loss: Option<Time>,
}

struct PodRecord {
    uid: String,
    connections: Connections,
    lookups: Lookups,
}

impl Recorder {
    pub fn open(audit_log: PathBuf) -> io::Result<Self> {
        let capture = Capture::open(&filter::program())?;
        Ok(Self { capture, pods: BTreeMap::new(), denials: Denials::new(audit_log), last_loss: None })
    }

    pub fn add_pod(&mut self, address: Ipv4Addr, pod: &Pod) {
        // What is waiting is still the earlier pod's.
        self.catch_up();
        let lookups = Lookups::new(Search::of(pod));
        self.pods.insert(
            address,
            PodRecord { uid: pod.uid().to_owned(), connections: Connections::new(), lookups },
        );
    }

    /// Reads all that has happened until the time that it gives.
    pub fn catch_up(&mut self) -> Time {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.capture.drain(|at, bytes| {
            let Some((address, packet)) = packet::parse(bytes) else { return };
            match (self.pods.get_mut(&address), packet) {
                (Some(pod), Packet::Tcp(flow, step)) => pod.connections.see(flow, step, at),
                (Some(pod), Packet::Dns(message)) => pod.lookups.see(message, at),
                (None, _) => {}
            }
        });
        let mut has_lost = self.capture.has_lost_packets() | self.denials.catch_up();
        for pod in self.pods.values_mut() {
            has_lost |= pod.connections.tidy(now) | pod.lookups.tidy(now);
        }
        if has_lost {
            self.last_loss = Some(now);
        }
        now
    }

    pub fn traffic(&mut self) -> Traffic {
        let now = self.catch_up();
        let pods = || self.pods.iter().map(|(address, pod)| (*address, pod));
        Traffic {
            connections: pods().flat_map(|(from, pod)| pod.connections.report(from, now)).collect(),
            lookups: pods().flat_map(|(from, pod)| pod.lookups.report(from, now)).collect(),
            denials: self.denials.report(),
            pods: pods().map(|(address, pod)| (address, pod.uid.clone())).collect(),
            is_incomplete: self.last_loss.is_some_and(|loss| now < loss + LATELY),
        }
    }
}
