//! Asking the node's agent, over a socket in the cluster's private folder.
//!
//! A connection carries one request and one reply, each a line of JSON.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::launch::RunFile;
use crate::cluster::machine::layer_store::LayerId;

const MAX_REPLY_BYTES: u64 = 64 * 1024 * 1024;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Traffic,
    ApplyPolicies,
    Routes,
    /// The reply is null or an error number. After null, the connection is the one to that address.
    Connect(SocketAddrV4),
    /// Makes containerd's snapshots of an image's lowest layers, from the shared ones.
    Stack(Vec<LayerId>),
    /// A pod has been given an address, and its containers wait for the reply.
    AddPod(NewPod),
    RemovePod {
        sandbox: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct NewPod {
    pub sandbox: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub address: Ipv4Addr,
}

/// False without a node, and for one that an earlier release started.
pub fn has_agent(dir: &Path) -> bool {
    RunFile::AgentSocket.path(dir).exists()
}

pub async fn ask<T: DeserializeOwned>(dir: &Path, request: &Request) -> Result<T> {
    let exchange = async { reply(&mut BufReader::new(send(dir, request).await?)).await };
    let reply: Result<T, String> = exchange.await.context("the node's agent does not answer")?;
    reply.map_err(anyhow::Error::msg)
}

pub async fn connect(dir: &Path, address: SocketAddrV4) -> io::Result<UnixStream> {
    // An agent that refuses must not pass for a pod that does.
    let opened = async {
        // Byte by byte, since what follows the reply is the server's.
        let mut stream = BufReader::with_capacity(1, send(dir, &Request::Connect(address)).await?);
        io::Result::Ok((reply::<Result<_, String>>(&mut stream).await?, stream.into_inner()))
    };
    match opened.await {
        Ok((Ok(None), stream)) => Ok(stream),
        Ok((Ok(Some(number)), _)) => Err(io::Error::from_raw_os_error(number)),
        Ok((Err(why), _)) => Err(io::Error::other(why)),
        Err(error) => Err(io::Error::other(format!("the node's agent does not answer: {error}"))),
    }
}

async fn send(dir: &Path, request: &Request) -> io::Result<UnixStream> {
    let socket = RunFile::AgentSocket.socket(dir)?;
    let mut stream = UnixStream::connect(&*socket).await?;
    stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes()).await?;
    Ok(stream)
}

async fn reply<T: DeserializeOwned>(stream: &mut BufReader<UnixStream>) -> io::Result<T> {
    let mut line = Vec::new();
    stream.take(MAX_REPLY_BYTES).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `connect` makes of an agent that sends these bytes and closes.
    async fn connected(sent: &str) -> io::Result<String> {
        let dir = tempfile::tempdir()?;
        std::fs::create_dir(RunFile::folder(dir.path()))?;
        let listener = tokio::net::UnixListener::bind(RunFile::AgentSocket.path(dir.path()))?;
        let agent = async {
            let mut stream = BufReader::new(listener.accept().await?.0);
            stream.read_line(&mut String::new()).await?;
            stream.write_all(sent.as_bytes()).await
        };
        let (mut stream, ()) =
            tokio::try_join!(connect(dir.path(), SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1)), agent)?;
        let mut rest = String::new();
        stream.read_to_string(&mut rest).await.map(|_| rest)
    }

    #[tokio::test]
    async fn a_server_that_speaks_first_is_heard_from_its_first_byte() {
        assert_eq!(connected("{\"Ok\":null}\n220 ready").await.unwrap(), "220 ready");
    }

    #[tokio::test]
    async fn only_the_pods_own_refusal_is_a_refusal() {
        let refusal = format!("{{\"Ok\":{}}}\n", libc::ECONNREFUSED);
        assert_eq!(connected(&refusal).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
        assert_eq!(connected("").await.unwrap_err().kind(), io::ErrorKind::Other);
    }
}
