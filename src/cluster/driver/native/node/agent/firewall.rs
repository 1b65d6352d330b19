//! Keeps the node's iptables in step with the policies, pods and namespaces that the API has.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{ListParams, ObjectList, WatchParams};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::rules;
use crate::cluster::driver::native::addresses::NODE_IP;
use crate::cluster::driver::native::agent_client::NewPod;
use crate::cluster::driver::native::iptables;
use crate::k8s::network_policy::Policies;
use crate::k8s::typed::Typed;
use crate::sys::{files, spawn};

/// Pods change in bursts, which are taken together.
const PAUSE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);

pub struct Firewall {
    client: Client,
    /// From the CNI plugin. The API learns a pod's address only once its containers have started.
    pods: Mutex<BTreeMap<Ipv4Addr, NewPod>>,
    applied: tokio::sync::Mutex<Applied>,
}

struct Applied {
    rules: String,
    /// When the reading of what they were made from began.
    as_of: Instant,
}

/// Where watches start. Pods and namespaces matter only while there are policies.
struct Versions {
    policies: String,
    pods_and_namespaces: Option<(String, String)>,
}

impl Firewall {
    /// Waits for kube-proxy's first rules, since it puts its own chains first and some of them accept.
    pub async fn install(client: Client) -> Result<Self> {
        let has_services = async || {
            let listed =
                spawn::output(spawn::command("iptables").args(["-w", "-t", "nat", "-S", "KUBE-SERVICES"]))
                    .await;
            listed.is_ok_and(|rules| String::from_utf8_lossy(&rules).contains("-A KUBE-SERVICES"))
        };
        while !has_services().await {
            tokio::time::sleep(PAUSE / 2).await;
        }
        restore(&rules::hooks()).await?;
        let applied = Applied { rules: String::new(), as_of: Instant::now() };
        Ok(Self { client, pods: Mutex::default(), applied: applied.into() })
    }

    fn pods(&self) -> MutexGuard<'_, BTreeMap<Ipv4Addr, NewPod>> {
        self.pods.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add_pod(&self, pod: NewPod) {
        self.pods().insert(pod.address, pod);
    }

    pub fn remove_pod(&self, sandbox: &str) {
        self.pods().retain(|_, pod| pod.sandbox != sandbox);
    }

    /// Returns once the rules reflect all that was true when it was called.
    pub async fn update(&self) -> Result<()> {
        let asked = Instant::now();
        let mut applied = self.applied.lock().await;
        if applied.as_of <= asked {
            self.apply(&mut applied).await?;
        }
        Ok(())
    }

    /// Updates the rules after each change, for as long as it is polled.
    pub async fn follow(&self) {
        loop {
            let round = async {
                let versions = self.apply(&mut *self.applied.lock().await).await?;
                let policies = self.change::<NetworkPolicy>(&versions.policies);
                let Some((pods, namespaces)) = &versions.pods_and_namespaces else { return policies.await };
                tokio::select! {
                    result = policies => result,
                    result = self.change::<Pod>(pods) => result,
                    result = self.change::<Namespace>(namespaces) => result,
                }
            };
            let outcome = round.await.inspect_err(|error| eprintln!("{error:#}"));
            tokio::time::sleep(if outcome.is_ok() { PAUSE } else { PAUSE_AFTER_ERROR }).await;
        }
    }

    async fn apply(&self, applied: &mut Applied) -> Result<Versions> {
        let as_of = Instant::now();
        let policies = self.list::<NetworkPolicy>().await?;
        let mut versions = Versions { policies: version(&policies), pods_and_namespaces: None };
        let rules = if policies.items.is_empty() {
            rules::for_pods(&Policies::new([], []), &BTreeMap::new())
        } else {
            // Before the list, so that each of these that still exists is in it.
            let uids = Vec::from_iter(self.pods().values().map(|pod| (pod.address, pod.uid.clone())));
            let (pods, namespaces) = tokio::try_join!(self.list::<Pod>(), self.list::<Namespace>())?;
            versions.pods_and_namespaces = Some((version(&pods), version(&namespaces)));
            files::blocking(move || {
                rules::for_pods(&Policies::new(&policies.items, &namespaces.items), &place(uids, &pods.items))
            })
            .await
        };
        if rules != applied.rules {
            restore(&rules).await?;
        }
        *applied = Applied { rules, as_of };
        Ok(versions)
    }

    async fn list<K: Listed>(&self) -> Result<ObjectList<K>> {
        let listed = Api::all(self.client.clone()).list(&ListParams::default()).await;
        listed.with_context(|| format!("cannot list {}", K::plural(&())))
    }

    async fn change<K: Listed>(&self, since: &str) -> Result<()> {
        let params = WatchParams::default().disable_bookmarks();
        Api::<K>::all(self.client.clone()).watch(&params, since).await?.boxed().next().await;
        Ok(())
    }
}

trait Listed: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + 'static {}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + 'static> Listed for K {}

fn version<K: Clone>(list: &ObjectList<K>) -> String {
    list.metadata.resource_version.clone().unwrap_or_default()
}

/// The pod at each address, with the status that the kubelet may be yet to give it.
fn place(uids: Vec<(Ipv4Addr, String)>, pods: &[Pod]) -> BTreeMap<Ipv4Addr, Option<Pod>> {
    let by_uid = HashMap::<_, _>::from_iter(pods.iter().map(|pod| (pod.uid(), pod)));
    let placed = |address: Ipv4Addr, pod: &Pod| {
        let mut pod = pod.clone();
        let status = pod.status.get_or_insert_default();
        (status.pod_ip, status.host_ip) = (Some(address.to_string()), Some(NODE_IP.to_string()));
        pod
    };
    uids.into_iter()
        .map(|(address, uid)| (address, by_uid.get(&*uid).map(|pod| placed(address, pod))))
        .collect()
}

/// Changes the chains that `rules` names.
async fn restore(rules: &str) -> Result<()> {
    iptables::restore(&["--wait", "--noflush"], rules)
        .await
        .map(drop)
        .context("cannot apply the NetworkPolicies")
}
