//! Ports on this machine's loopback address.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};

use crate::sys::random;

pub fn listen(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on 127.0.0.1:{port}"))
}

/// Names a taken port before anything is made that would need it.
pub fn ensure_free<'a>(ports: impl IntoIterator<Item = &'a u16>) -> Result<()> {
    for &port in ports {
        listen(port).with_context(|| {
            format!("the port {port} in `cluster.ports` or `cluster.ingress` is not free")
        })?;
    }
    Ok(())
}

/// A free port, the `preferred` one if possible. The range lies below the node ports and below
/// those that outgoing connections get, so the port is likely still free after a restart.
pub fn pick(preferred: Option<u16>, is_spoken_for: impl Fn(u16) -> bool) -> Result<u16> {
    let others = (0..100).map(|_| 20000 + (random() % 10000) as u16);
    preferred
        .into_iter()
        .chain(others)
        .find(|&port| !is_spoken_for(port) && listen(port).is_ok())
        .context("found no free port on 127.0.0.1 from 20000 to 29999")
}
