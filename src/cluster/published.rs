//! The ports that a cluster has on 127.0.0.1. For a secondary cluster, those in `xianyun.yaml` are wishes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use xianyun_cli_def::config::{ClusterConfig, Driver, FILE_NAME};

use super::driver::native;
use super::handle::Cluster;
use super::record::made_by;
use super::secondary::{self, Secondary};
use super::site::Site;
use crate::project::Project;
use crate::session::Session;

fn host_ports(config: &ClusterConfig) -> BTreeSet<u16> {
    config.ports.keys().chain(&config.ingress).copied().collect()
}

impl Cluster {
    /// The port on 127.0.0.1 that stands for `cluster.ingress`. A secondary cluster has none before `up`.
    pub fn ingress(&self) -> Result<Option<u16>> {
        Ok(self.granted()?.ingress)
    }

    /// The ports on 127.0.0.1 that stand for `cluster.ports`, each with its node port.
    pub fn ports(&self) -> Result<BTreeMap<u16, u16>> {
        Ok(self.granted()?.ports)
    }

    /// Has the running cluster follow `ports`, `ingress` and `network`. Call it with the lock held.
    pub async fn follow_config(&self, session: &Session) -> Result<()> {
        self.provider()?.follow_config(&self.claim().await?, session).await
    }

    fn granted(&self) -> Result<ClusterConfig> {
        let Site { home, name, wanted, secondary, .. } = &self.site;
        Ok(match secondary {
            Some(new) if wanted.driver != Driver::External => {
                Secondary::load(home, name)?.as_ref().unwrap_or(new).granted(wanted)
            }
            _ => wanted.clone(),
        })
    }

    /// Reserves a secondary cluster's name and ports, and gives the site as a driver should see it.
    pub(super) async fn claim(&self) -> Result<Site> {
        let Site { home, name, wanted, secondary: Some(secondary), .. } = &self.site else {
            return Ok(self.site.clone());
        };
        let record = self.site.record()?;
        // kind fixes its ports when it makes the cluster.
        let has_them = match &record {
            Some(record) if record.driver == Driver::Kind => record.was_ready,
            _ => self.processes_live()?,
        };
        let open = Secondary::load(home, name)?.filter(|_| has_them).map(|stored| stored.ports);
        let open = open.into_iter().flat_map(BTreeMap::into_values).collect();
        let wishes = if wanted.driver == Driver::External { BTreeSet::new() } else { host_ports(wanted) };
        let claimed = secondary.claim(home, name, &wishes, &open, || self.foreign_ports(secondary)).await?;
        Ok(Site { wanted: self.granted()?, secondary: Some(claimed), ..self.site.clone() })
    }

    /// The ports of the main checkout and of all other clusters, whether or not they run.
    fn foreign_ports(&self, own: &Secondary) -> BTreeSet<u16> {
        let home = &self.site.home;
        let holder = made_by(home, &own.of).ok().flatten();
        let mains = holder.iter().chain([&own.shared_root]).filter(|folder| **folder != own.project);
        let mains = mains.filter_map(|folder| Project::load(&folder.join(FILE_NAME)).ok());
        let mut ports = BTreeSet::from_iter(mains.flat_map(|main| host_ports(&main.config.cluster)));
        for (_, other) in secondary::all(home).into_iter().flatten().filter(|(name, _)| name != self.name()) {
            ports.extend(other.ports.into_values());
        }
        for other in Self::all().into_iter().flatten().filter(|other| other.name() != self.name()) {
            ports.extend(native::ingress(other.dir()));
            ports.extend(
                other.site.record().into_iter().flatten().flat_map(|record| record.ports.into_keys()),
            );
        }
        ports
    }
}
