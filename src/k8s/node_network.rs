//! Connections that start on the node.

use std::io;
use std::net::SocketAddrV4;

use async_trait::async_trait;
use tokio::net::UnixStream;

/// A way to pods' own addresses that does not go through the API server.
#[async_trait]
pub trait NodeNetwork: Send + Sync {
    /// `None` if the node offers no such way.
    async fn connect(&self, address: SocketAddrV4) -> Option<io::Result<UnixStream>>;
}
