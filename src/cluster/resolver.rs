//! Passes the DNS queries of a node or a build to the host's servers, as `/etc/resolv.conf` names them at
//! that moment. A laptop's change with its network and its VPN.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::consent::RESOLVER;
use crate::sys::namespaces::Network;

const PORT: u16 = 53;
/// How long a server is waited for before the next is asked too. CoreDNS gives up after 2 s.
const PATIENCE: Duration = Duration::from_millis(900);
const MAX_DURATION: Duration = Duration::from_secs(10);
/// Queries and connections at once. More are dropped, and their senders try again.
const MAX_OPEN: usize = 256;
const MAX_MESSAGE_BYTES: usize = 4096;

/// It answers at [`RESOLVER`] until it is dropped.
pub struct Resolver {
    _stop: oneshot::Sender<()>,
}

impl Resolver {
    /// Call it on a thread in the host's network. `network` must have the address.
    pub fn start(network: &Network) -> Result<Self> {
        let (udp, tcp) = network.within(|| {
            Ok((std::net::UdpSocket::bind((RESOLVER, PORT))?, std::net::TcpListener::bind((RESOLVER, PORT))?))
        })?;
        udp.set_nonblocking(true)?;
        tcp.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (udp, tcp) = {
            let _on_runtime = runtime.enter();
            (UdpSocket::from_std(udp)?, TcpListener::from_std(tcp)?)
        };
        let (stop, stopped) = oneshot::channel();
        let servers = servers_now().unwrap_or_default();
        std::thread::spawn(move || {
            runtime.spawn(serve(Arc::new(udp), tcp, servers));
            runtime.block_on(stopped)
        });
        Ok(Self { _stop: stop })
    }
}

/// `None` in a build, whose own file comes to cover the host's.
fn servers_now() -> Option<Vec<SocketAddr>> {
    let servers = servers_in(&std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default());
    (servers[0].ip().to_string() != RESOLVER).then_some(servers)
}

/// As the C library has it: the first three, or else this machine.
fn servers_in(resolv_conf: &str) -> Vec<SocketAddr> {
    let server = |line: &str| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok();
    let mut servers: Vec<IpAddr> = resolv_conf.lines().filter_map(server).take(3).collect();
    if servers.is_empty() {
        servers.push(Ipv4Addr::LOCALHOST.into());
    }
    servers.into_iter().map(|address| (address, PORT).into()).collect()
}

async fn serve(udp: Arc<UdpSocket>, tcp: TcpListener, at_start: Vec<SocketAddr>) {
    let places = Arc::new(Semaphore::new(MAX_OPEN));
    let admit =
        || Some((places.clone().try_acquire_owned().ok()?, servers_now().unwrap_or(at_start.clone())));
    let mut buffer = [0; MAX_MESSAGE_BYTES];
    loop {
        tokio::select! {
            received = udp.recv_from(&mut buffer) => if let Some(((length, asker), (place, servers))) = received.ok().zip(admit()) {
                let (udp, query) = (udp.clone(), buffer[..length].to_vec());
                tokio::spawn(timeout(MAX_DURATION, async move {
                    let _place = place;
                    udp.send_to(&resolve(&query, &servers).await?, asker).await.ok()
                }));
            },
            accepted = tcp.accept() => if let Some(((mut asker, _), (place, servers))) = accepted.ok().zip(admit()) {
                tokio::spawn(timeout(MAX_DURATION, async move {
                    let _place = place;
                    tokio::io::copy_bidirectional(&mut asker, &mut connect(&servers).await?).await.ok()
                }));
            },
        }
    }
}

/// The first answer that is no server's failure, or else the last of those.
async fn resolve(query: &[u8], servers: &[SocketAddr]) -> Option<Vec<u8>> {
    let (mut asked, mut servers, mut last) = (FuturesUnordered::new(), servers.iter(), None);
    loop {
        asked.extend(servers.next().map(|server| ask(query, *server)));
        match timeout(PATIENCE, asked.next()).await {
            // The low bits of the fourth byte are the code: no error, or no such name.
            Ok(Some(Ok(answer))) if matches!(answer[3] & 0xf, 0 | 3) => return Some(answer),
            Ok(Some(answer)) => last = answer.ok().or(last),
            Ok(None) => return last,
            Err(_) => {}
        }
    }
}

async fn ask(query: &[u8], server: SocketAddr) -> Result<Vec<u8>> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut answer = vec![0; MAX_MESSAGE_BYTES];
    let length = socket.recv(&mut answer).await?;
    answer.truncate(length);
    Some(answer).filter(|_| length >= 12).context("the answer has no header")
}

async fn connect(servers: &[SocketAddr]) -> Option<TcpStream> {
    for server in servers {
        if let Ok(Ok(stream)) = timeout(PATIENCE, TcpStream::connect(server)).await {
            return Some(stream);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_are_those_that_the_c_library_would_ask() {
        let servers = |text| Vec::from_iter(servers_in(text).iter().map(|it| it.ip().to_string()));
        assert_eq!(
            servers("# nameserver 192.0.2.1\nnameserver\t192.0.2.2 # a\r\nnameserver ::1\n"),
            ["192.0.2.2", "::1"]
        );
        assert_eq!(servers("search test\n"), ["127.0.0.1"]);
    }

    #[tokio::test]
    async fn a_server_that_is_silent_or_fails_is_passed_over() {
        let mut servers = Vec::new();
        for code in [None, Some(2), Some(3)] {
            let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
            servers.push(socket.local_addr().unwrap());
            tokio::spawn(async move {
                while let Ok((_, asker)) = socket.recv_from(&mut [0; 12]).await {
                    if let Some(code) = code {
                        socket.send_to(&[code; 12], asker).await.unwrap();
                    }
                }
            });
        }
        assert_eq!(resolve(&[0; 12], &servers).await, Some(vec![3; 12]));
        assert_eq!(resolve(&[0; 12], &servers[1..2]).await, Some(vec![2; 12]));
    }
}
