//! Carries connections from the host's loopback address into the node's network, and containerd's
//! pulls out to the image mirror.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::cluster::driver::native::addresses::{INGRESS_PORT, INGRESS_TLS_PORT, MIRROR_PORT, NODE_IP};
use crate::cluster::driver::native::launch::{LaunchConfig, RunFile};
use crate::cluster::ports;
use crate::sys::namespaces::Network;

/// The most connections to published ports, all together. More wait their turn.
const MAX_PUBLISHED_CONNECTIONS: u64 = 8192;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Api(u16),
    /// From a port of the host to one of the node.
    Published(u16, u16),
    /// From a port of the host to the ingress, for HTTP and HTTPS alike.
    Ingress(u16),
    /// From the node's loopback to a socket.
    Mirror(PathBuf),
}

/// A socket stays in the network that it was made in. So each listener is made in the network that
/// it serves, and all are run on the node's thread, where every outgoing connection is made.
pub struct Relays {
    node_runtime: Handle,
    run_folder: File,
    /// Keeps file descriptors free for the API, however busy the published ports are.
    places: Arc<Semaphore>,
    open: BTreeMap<Route, JoinHandle<()>>,
}

impl Relays {
    pub fn new(dir: &Path, node_runtime: Handle) -> Result<Self> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        // A connection takes two descriptors, and published ports get half of all.
        let places = (maximum.unwrap_or(u64::MAX) / 4).min(MAX_PUBLISHED_CONNECTIONS);
        let places = Arc::new(Semaphore::new(places as usize));
        Ok(Self {
            node_runtime,
            run_folder: File::open(RunFile::folder(dir))?,
            places,
            open: BTreeMap::new(),
        })
    }

    /// Opens and closes relays to match the config. Connections that are open go on.
    pub async fn follow(&mut self, config: &LaunchConfig, node: &Network) -> Result<()> {
        let mut wanted = vec![Route::Api(config.api_port)];
        wanted.extend(config.ports.iter().map(|(&host, &port)| Route::Published(host, port)));
        wanted.extend(config.ingress.map(Route::Ingress));
        wanted.extend(
            config.network.then(|| Route::Mirror(RunFile::MirrorSocket.short_path(&self.run_folder))),
        );
        let unwanted: Vec<_> = self.open.extract_if(.., |route, _| !wanted.contains(route)).collect();
        for (_, task) in unwanted {
            task.abort();
            let _ = task.await;
        }
        for route in wanted {
            if let Entry::Vacant(entry) = self.open.entry(route.clone()) {
                let listener = match route {
                    Route::Api(port) | Route::Published(port, _) | Route::Ingress(port) => {
                        ports::listen(port)?
                    }
                    Route::Mirror(_) => node.within(|| ports::listen(MIRROR_PORT))?,
                };
                listener.set_nonblocking(true)?;
                let _on_node_runtime = self.node_runtime.enter();
                entry.insert(tokio::spawn(serve(
                    TcpListener::from_std(listener)?,
                    route,
                    self.places.clone(),
                )));
            }
        }
        Ok(())
    }
}

async fn serve(listener: TcpListener, route: Route, places: Arc<Semaphore>) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            // Out of file descriptors, most likely; some will come free.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let place = match route {
            Route::Published(..) | Route::Ingress(_) => places.clone().acquire_owned().await.ok(),
            Route::Api(_) | Route::Mirror(_) => None,
        };
        let route = route.clone();
        tokio::spawn(async move {
            let _place = place;
            match route {
                Route::Api(port) => carry(client, dial((Ipv4Addr::LOCALHOST, port).into()).await?).await,
                Route::Published(_, port) => carry(client, dial((NODE_IP, port).into()).await?).await,
                Route::Ingress(_) => {
                    let port = ingress_port(&client).await?;
                    carry(client, dial((NODE_IP, port).into()).await?).await
                }
                Route::Mirror(socket) => carry(client, UnixStream::connect(socket).await?).await,
            }
        });
    }
}

/// A client of TLS begins with a handshake record, and no HTTP method with that byte.
async fn ingress_port(client: &TcpStream) -> Result<u16> {
    let mut first = [0];
    tokio::time::timeout(Duration::from_secs(60), client.peek(&mut first)).await??;
    Ok(if first == [0x16] { INGRESS_TLS_PORT } else { INGRESS_PORT })
}

async fn dial(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn carry(mut client: TcpStream, mut server: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
    client.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, 64 * 1024, 64 * 1024).await?;
    Ok(())
}
