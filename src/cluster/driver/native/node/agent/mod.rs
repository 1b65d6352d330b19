//! The node's agent: a component that watches the pods' traffic, enforces NetworkPolicies, stacks shared
//! layers, and connects xianyun's commands to pods. The CNI plugin tells it of each pod before that pod runs.

pub mod cni;
mod firewall;
mod rules;
mod traffic;

use std::fs::File;
use std::net::SocketAddrV4;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};

use self::firewall::Firewall;
use self::traffic::Recorder;
use crate::cluster::driver::native::add_ons::ingress::Publisher;
use crate::cluster::driver::native::addresses::POD_NETWORK;
use crate::cluster::driver::native::agent_client::{NewPod, Request};
use crate::cluster::driver::native::components::CONTAINERD_SOCKET;
use crate::cluster::driver::native::launch::{LaunchConfig, RunFile};
use crate::cluster::driver::native::snapshots::Snapshots;
use crate::cluster::machine::needs::NodeTools;
use crate::k8s::client;
use crate::k8s::typed::Typed;

/// How often packets are read when nobody asks. The ring holds 2,048 connections.
const READ_EVERY: Duration = Duration::from_millis(100);
const MAX_REQUEST_BYTES: u64 = 64 * 1024;
/// How long a server may go on once its caller has stopped sending, or has gone.
const HALF_CLOSED_FOR: Duration = Duration::from_secs(60);

struct Agent {
    client: Client,
    firewall: Firewall,
    routes: Publisher,
    recorder: Mutex<Recorder>,
    /// Held while snapshots are made.
    tools: tokio::sync::Mutex<NodeTools>,
}

pub async fn run(dir: &Path) -> Result<()> {
    // Run by hand, the rest would change the host's own firewall.
    ensure!(is_in_node(dir), "only a node can start its agent");
    let client = client::from_file(&dir.join("kubeconfig")).await?;
    let recorder = Recorder::open(RunFile::AuditLog.path(dir)).context("cannot watch the pods' traffic")?;
    let firewall = Firewall::install(client.clone()).await?;
    let routes = Publisher::new(dir, client.clone());
    let tools = LaunchConfig::load(dir)?.node.context("the cluster has no node")?.into();
    let agent = Arc::new(Agent { client, firewall, routes, recorder: recorder.into(), tools });
    let listener = UnixListener::bind(RunFile::AgentSocket.short_path(&File::open(RunFile::folder(dir))?))?;
    let read = async {
        loop {
            agent.recorder().catch_up();
            tokio::time::sleep(READ_EVERY).await;
        }
    };
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(agent.clone().serve(stream))),
                // Out of file descriptors, most likely; some will come free.
                Err(_) => tokio::time::sleep(READ_EVERY).await,
            }
        }
    };
    tokio::select! {
        () = agent.firewall.follow() => Ok(()),
        result = agent.routes.follow() => result,
        result = read => result,
        result = accept => result,
    }
}

/// The node's first process works in this cluster's `run/`, and a machine's does not.
fn is_in_node(dir: &Path) -> bool {
    let run = RunFile::folder(dir).canonicalize();
    std::fs::read_link("/proc/1/cwd").is_ok_and(|cwd| run.is_ok_and(|run| run == cwd))
}

impl Agent {
    fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn serve(self: Arc<Self>, stream: UnixStream) -> Result<()> {
        let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
        (&mut stream).take(MAX_REQUEST_BYTES).read_until(b'\n', &mut line).await?;
        match serde_json::from_slice(&line) {
            Ok(Request::Traffic) => {
                let traffic = self.recorder().traffic();
                reply(&mut stream, Ok(traffic)).await
            }
            Ok(Request::ApplyPolicies) => reply(&mut stream, self.firewall.update().await).await,
            Ok(Request::Routes) => reply(&mut stream, self.routes.served().await).await,
            Ok(Request::Connect(address)) => connect(stream, address).await,
            Ok(Request::Stack(layers)) => {
                let tools = self.tools.lock().await;
                let stacked = Snapshots { tools: &tools, socket: CONTAINERD_SOCKET }.stack(&layers).await;
                reply(&mut stream, stacked).await
            }
            Ok(Request::AddPod(pod)) => reply(&mut stream, self.add(pod).await).await,
            Ok(Request::RemovePod { sandbox }) => {
                // Its rules can stay: no other pod gets the address before they are made anew.
                self.firewall.remove_pod(&sandbox);
                reply(&mut stream, Ok(())).await
            }
            Err(error) => {
                reply::<()>(&mut stream, Err(error).context("the node does not know this request")).await
            }
        }
    }

    async fn add(&self, new: NewPod) -> Result<()> {
        let pod = Api::<Pod>::namespaced(self.client.clone(), &new.namespace).get(&new.name).await?;
        ensure!(pod.uid() == new.uid, "the pod {} has been replaced", new.name);
        self.recorder().add_pod(new.address, &pod);
        self.firewall.add_pod(new);
        self.firewall.update().await
    }
}

async fn reply<T: Serialize>(stream: &mut BufReader<UnixStream>, result: Result<T>) -> Result<()> {
    let mut line = serde_json::to_vec(&result.map_err(|error| format!("{error:#}")))?;
    line.push(b'\n');
    Ok(stream.write_all(&line).await?)
}

async fn connect(mut caller: BufReader<UnixStream>, address: SocketAddrV4) -> Result<()> {
    if !POD_NETWORK.contains(address.ip()) {
        return reply::<()>(&mut caller, Err(anyhow::anyhow!("{} is no pod's address", address.ip()))).await;
    }
    let mut server = match TcpStream::connect(address).await {
        Ok(server) => server,
        Err(error) => {
            let number = error.raw_os_error().map(Some).ok_or(error.into());
            return reply(&mut caller, number).await;
        }
    };
    server.set_nodelay(true)?;
    reply(&mut caller, Ok(())).await?;
    let ((mut from_caller, mut to_caller), (mut from_server, mut to_server)) =
        (tokio::io::split(caller), server.split());
    // A server may answer without reading all that was sent, so a failure here must not lose its answer.
    let up = async {
        let _ = tokio::io::copy(&mut from_caller, &mut to_server).await;
        let _ = to_server.shutdown().await;
    };
    let down = async {
        let _ = tokio::io::copy(&mut from_server, &mut to_caller).await;
        let _ = to_caller.shutdown().await;
    };
    let (mut up, mut down) = (std::pin::pin!(up), std::pin::pin!(down));
    let _ = tokio::select! {
        () = &mut up => tokio::time::timeout(HALF_CLOSED_FOR, down).await,
        () = &mut down => tokio::time::timeout(HALF_CLOSED_FOR, up).await,
    };
    Ok(())
}
