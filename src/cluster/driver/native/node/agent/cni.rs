//! The last CNI plugin of a pod's network. It holds the pod back until the agent has its rules in place.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use crate::cluster::driver::native::agent_client::{NewPod, Request, ask, has_agent};

const VERSION: &str = "0.4.0";
/// The CNI's code for an error that may pass.
const TRY_AGAIN_LATER: u8 = 11;
/// After a restart, the kubelet is ready for pods before the agent is.
const AGENT_TIMEOUT: Duration = Duration::from_secs(60);

/// Answers one call of containerd's, and gives the exit code.
pub async fn run(dir: &Path) -> Result<u8> {
    let (answer, code) = match answer(dir).await {
        Ok(None) => return Ok(0),
        Ok(Some(answer)) => (answer, 0),
        Err(error) => {
            (json!({"cniVersion": VERSION, "code": TRY_AGAIN_LATER, "msg": format!("{error:#}")}), 1)
        }
    };
    writeln!(io::stdout(), "{answer}")?;
    Ok(code)
}

async fn answer(dir: &Path) -> Result<Option<Value>> {
    let variable = |name| std::env::var(name).with_context(|| format!("{name} is not set"));
    let mut config: Value = serde_json::from_reader(io::stdin().lock())?;
    match &*variable("CNI_COMMAND")? {
        "ADD" => {
            let (result, arguments) = (config["prevResult"].take(), variable("CNI_ARGS")?);
            let argument = |name| {
                let found = arguments.split(';').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
                found.map(str::to_owned).with_context(|| format!("CNI_ARGS has no {name}"))
            };
            let address = result["ips"][0]["address"].as_str().context("the pod has no address")?;
            let pod = NewPod {
                sandbox: variable("CNI_CONTAINERID")?,
                namespace: argument("K8S_POD_NAMESPACE")?,
                name: argument("K8S_POD_NAME")?,
                uid: argument("K8S_POD_UID")?,
                address: address.parse::<Ipv4Net>()?.addr(),
            };
            let deadline = Instant::now() + AGENT_TIMEOUT;
            while !has_agent(dir) {
                ensure!(Instant::now() < deadline, "the node's agent has not started");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            ask::<()>(dir, &Request::AddPod(pod)).await?;
            Ok(Some(result))
        }
        // An agent that has not started knows no pod.
        "DEL" if has_agent(dir) => {
            ask::<()>(dir, &Request::RemovePod { sandbox: variable("CNI_CONTAINERID")? }).await?;
            Ok(None)
        }
        "DEL" | "CHECK" => Ok(None),
        "VERSION" => Ok(Some(json!({"cniVersion": VERSION, "supportedVersions": [VERSION]}))),
        other => bail!("there is no CNI command {other}"),
    }
}
