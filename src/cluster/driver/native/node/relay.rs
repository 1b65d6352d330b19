//! Carries connections from the host's loopback address into the node's network.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::cluster::driver::native::components::NODE_IP;
use crate::cluster::driver::native::launch::LaunchConfig;
use crate::cluster::ports;

/// A socket stays in the network that it was made in. So listeners are made on this thread, which
/// is the host's, and are served on the node's thread, where every outgoing connection is made.
pub struct Relays {
    node_network: Handle,
    open: BTreeMap<(u16, SocketAddr), JoinHandle<()>>,
}

impl Relays {
    pub fn new(node_network: Handle) -> Self {
        Self { node_network, open: BTreeMap::new() }
    }

    /// Opens and closes relays to match the plan. Connections that are open go on.
    pub async fn follow(&mut self, config: &LaunchConfig) -> Result<()> {
        let node: Ipv4Addr = NODE_IP.parse()?;
        let api = (config.api_port, SocketAddr::from((Ipv4Addr::LOCALHOST, config.api_port)));
        let wanted: Vec<_> = config
            .ports
            .iter()
            .map(|(&host, &port)| (host, SocketAddr::from((node, port))))
            .chain([api])
            .collect();
        let unwanted: Vec<_> = self.open.extract_if(.., |route, _| !wanted.contains(route)).collect();
        for (_, task) in unwanted {
            task.abort();
            let _ = task.await;
        }
        for route @ (port, target) in wanted {
            if let std::collections::btree_map::Entry::Vacant(entry) = self.open.entry(route) {
                let listener = ports::listen(port)?;
                listener.set_nonblocking(true)?;
                let listener = {
                    let _on_node_runtime = self.node_network.enter();
                    TcpListener::from_std(listener)?
                };
                entry.insert(self.node_network.spawn(serve(listener, target)));
            }
        }
        Ok(())
    }
}

async fn serve(listener: TcpListener, target: SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(carry(client, target))),
            // Out of file descriptors, most likely; some will come free.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn carry(mut client: TcpStream, target: SocketAddr) -> std::io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, 64 * 1024, 64 * 1024).await.map(drop)
}
