//! The node's network, and the gateway between it and the route out.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::cluster::driver::native::addresses::{NODE_IP, POD_NETWORK, SERVICE_NETWORK};
use crate::cluster::uplink::{Uplink, run_ip};
use crate::sys::namespaces::Network;

const LINK: &str = "cni0";
const GATEWAY_IP: &str = "10.243.1.1";
const OUTER_NODE_IP: &str = "10.243.1.2";

/// The node's address, and no route out.
pub fn make(node: &Network, ip: &Path) -> Result<()> {
    // A bridge with no ports only holds the address: unlike a dummy link, every kernel has it.
    let steps = format!(
        "link set lo up
link add {LINK} type bridge
address add {NODE_IP}/32 dev {LINK}
link set {LINK} up
route add {SERVICE_NETWORK} dev {LINK}
route add unreachable {POD_NETWORK}
"
    );
    make_router(node, ip, &steps)
}

fn make_router(network: &Network, ip: &Path, steps: &str) -> Result<()> {
    network.within(|| {
        run_ip(ip, steps)?;
        for (name, value) in [
            ("ip_forward", "1"),
            // A pod cannot send in another's name, by which policies and the record of traffic go.
            ("conf/all/rp_filter", "1"),
            ("conf/default/rp_filter", "1"),
            // Every refusal is sent, however many there are.
            ("icmp_ratemask", "0"),
        ] {
            fs::write(Path::new("/proc/sys/net/ipv4").join(name), value)
                .with_context(|| format!("cannot set {name}"))?;
        }
        Ok(())
    })
}

/// The node's route out, until this is dropped. The node's root can change every route of its own
/// network, so those that close the host's addresses lie in another, over which it has no rights.
pub struct Gateway {
    pub uplink: Uplink,
    network: Network,
    ip: PathBuf,
}

impl Gateway {
    /// `member` is a process in the node's network.
    pub fn open(pasta: &Path, ip: &Path, node: &Network, member: u32) -> Result<Self> {
        let network = Network::create()?;
        let gateway = Self { uplink: Uplink::start(pasta, ip, &network)?, network, ip: ip.to_owned() };
        let steps = format!(
            "link add node mtu 65520 type veth peer name uplink mtu 65520 netns {member}
address add {GATEWAY_IP}/30 dev node
link set node up
route add {POD_NETWORK} via {OUTER_NODE_IP}
"
        );
        make_router(&gateway.network, ip, &steps)?;
        let steps = format!(
            "address add {OUTER_NODE_IP}/30 dev uplink\nlink set uplink up\nroute add default via {GATEWAY_IP}\n"
        );
        node.within(|| run_ip(ip, &steps))?;
        Ok(gateway)
    }
}

impl Drop for Gateway {
    /// The kernel would do this too, but some time later.
    fn drop(&mut self) {
        let _ = self.network.within(|| run_ip(&self.ip, "link delete node\n"));
    }
}
