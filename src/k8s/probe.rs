//! Asking a pod whether a probe would pass, and which ports it has open.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Pod, Probe};
use kube::api::AttachParams;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use super::api::Api;
use super::observed::{Dial, Outcome, ProbeError, Sockets, unrunnable_program};
use super::pod::{self, PodContainer};
use super::reach::{self, NoAnswer, Request};
use super::typed::{OptionalList, OptionalText, Typed, seconds};

/// Added to a probe's own timeout, since the way through the API server is longer than the kubelet's.
const DETOUR: Duration = Duration::from_secs(2);
const OUTPUT_BYTES: u64 = 1 << 20;

/// Does what the kubelet will do, without waiting for its initial delay and its periods.
pub async fn run(api: &Api, pod: &Pod, container: PodContainer<'_>, probe: &Probe) -> Outcome {
    let patience = seconds(probe.timeout_seconds.unwrap_or(1)) + DETOUR;
    if let Some(action) = &probe.exec {
        let command = action.command.list().iter().map(|word| expanded(word, container)).collect();
        return match timeout(patience, exec(api, pod, container.name(), command)).await {
            Ok(Ok((0, _))) => Outcome::Passed,
            Ok(Ok((code, output))) => Outcome::Failed(match unrunnable_program(&output) {
                Some((_, why)) => ProbeError::CannotRun(why.trim().to_owned()),
                None => ProbeError::Exit { code, output: output.trim().to_owned() },
            }),
            Ok(Err(error)) => unrunnable_program(&error.to_string())
                .map_or(Outcome::Unknown, |(_, why)| Outcome::Failed(ProbeError::CannotRun(why.to_owned()))),
            Err(_) => Outcome::Failed(ProbeError::TimedOut),
        };
    }
    let host =
        probe.http_get.as_ref().map(|get| &get.host).or(probe.tcp_socket.as_ref().map(|tcp| &tcp.host));
    let Some(port) = container.probed_port(probe).filter(|_| host.is_none_or(Option::is_none)) else {
        return Outcome::Unknown;
    };
    match reach::dial(api, pod, port).await {
        Dial::Refused => return Outcome::Failed(ProbeError::Refused),
        Dial::Unknown(_) => return Outcome::Unknown,
        Dial::Open => {}
    }
    let Some(get) = &probe.http_get else { return Outcome::Passed };
    let path = format!("/{}", get.path.text().trim_start_matches('/'));
    let mut headers: Vec<_> =
        get.http_headers.list().iter().map(|each| (&*each.name, &*each.value)).collect();
    let is_https = get.scheme.text() == "HTTPS";
    // The proxy, which alone speaks TLS, does not pass these on.
    if is_https && headers.iter().any(|(name, _)| ["host", "authorization"].contains(&&*name.to_lowercase()))
    {
        return Outcome::Unknown;
    }
    if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("user-agent")) {
        headers.push(("User-Agent", "kube-probe/xianyun"));
    }
    let address = format!("{}:{port}", pod.status.as_ref().map_or("", |status| status.pod_ip.text()));
    let Ok(request) = Request::new("GET", &address, &path, headers, "") else { return Outcome::Unknown };
    let answer = match is_https {
        true => reach::within(patience, reach::through_proxy(api, pod, "https", port, &request)).await,
        false => reach::to_pod(api, pod, port, &request, patience).await,
    };
    match answer {
        Ok(response) if (200..400).contains(&response.status) => Outcome::Passed,
        Ok(response) => Outcome::Failed(ProbeError::Status(response.status)),
        Err(NoAnswer::Late(_)) => Outcome::Failed(ProbeError::TimedOut),
        Err(NoAnswer::Lost(why)) => Outcome::Failed(ProbeError::Other(format!("it gets no answer: {why}"))),
        Err(NoAnswer::NotSent(_)) => Outcome::Unknown,
    }
}

/// The kubelet fills in the variables that are written in the spec.
fn expanded(word: &str, container: PodContainer<'_>) -> String {
    let variables = container.spec.env.list().iter();
    variables
        .fold(word.to_owned(), |word, each| word.replace(&format!("$({})", each.name), each.value.text()))
}

/// `None` if no running container has `cat`, or this account may not run it.
pub async fn sockets(api: &Api, pod: &Pod) -> Option<Sockets> {
    let command = ["cat", "/proc/net/tcp", "/proc/net/tcp6", "/proc/net/udp", "/proc/net/udp6"];
    for container in pod::containers(pod).filter(|each| each.running_since().is_some()) {
        let command = command.map(str::to_owned).to_vec();
        if let Ok(Ok((_, table))) = timeout(2 * DETOUR, exec(api, pod, container.name(), command)).await
            && table.contains("local_address")
        {
            return Some(parse_sockets(&table));
        }
    }
    None
}

fn parse_sockets(table: &str) -> Sockets {
    const ESTABLISHED: &str = "01";
    const UNCONNECTED: &str = "07";
    const LISTENING: &str = "0A";
    // Each word of an address is little-endian.
    let ipv4 = |hex: &str| {
        let word = hex.strip_prefix("0000000000000000FFFF0000").unwrap_or(hex);
        Some(Ipv4Addr::from(u32::from_str_radix(word, 16).ok().filter(|_| word.len() == 8)?.swap_bytes()))
    };
    let (mut sockets, mut connections) = (Sockets::default(), Vec::new());
    for line in table.lines() {
        let [_, local, remote, state, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        let Some((address, port)) = local.split_once(':') else { continue };
        let Ok(port) = u16::from_str_radix(port, 16) else { continue };
        let is_loopback =
            ipv4(address).is_some_and(|it| it.is_loopback()) || address == "00000000000000000000000001000000";
        match (state, is_loopback) {
            (LISTENING, false) => sockets.tcp.extend([port]),
            (LISTENING, true) => sockets.loopback.extend([port]),
            (UNCONNECTED, _) => sockets.udp.extend([port]),
            (ESTABLISHED, false) => {
                connections.extend(remote.split(':').next().and_then(ipv4).map(|peer| (port, peer)))
            }
            _ => {}
        }
    }
    sockets.loopback.retain(|port| !sockets.tcp.contains(port));
    sockets.clients = connections
        .into_iter()
        .filter(|(port, _)| sockets.tcp.contains(port))
        .map(|(_, peer)| peer)
        .collect();
    sockets
}

/// The command's exit code, and what it printed.
async fn exec(api: &Api, pod: &Pod, container: &str, command: Vec<String>) -> Result<(i32, String)> {
    async fn read(stream: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        stream.context("no stream")?.take(OUTPUT_BYTES).read_to_end(&mut bytes).await?;
        Ok(bytes)
    }
    let pods = kube::Api::<Pod>::namespaced(api.client.clone(), pod.namespace());
    let mut process = pods.exec(pod.name(), command, &AttachParams::default().container(container)).await?;
    let status = process.take_status().context("no status")?;
    let (stdout, stderr) = tokio::try_join!(read(process.stdout()), read(process.stderr()))?;
    let status = status.await.context("no status")?;
    let succeeded = status.status.text() == "Success";
    anyhow::ensure!(succeeded || status.reason.text() == "NonZeroExitCode", "{}", status.message.text());
    let causes = status.details.iter().flat_map(|details| details.causes.list());
    let code = causes
        .filter(|cause| cause.reason.text() == "ExitCode")
        .find_map(|cause| cause.message.text().parse().ok());
    Ok((
        code.unwrap_or(i32::from(!succeeded)),
        String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listening_ports_are_told_from_connections_and_loopback() {
        let table = "  sl  local_address rem_address   st\n\
                     0: 00000000:1F90 00000000:0000 0A 0\n\
                     1: 0100007F:1F91 00000000:0000 0A 0\n\
                     2: 0500F40A:9C40 0100600A:01BB 01 0\n\
                     3: 0500F40A:1F90 0700F40A:9C41 01 0\n\
                     0: 00000000000000000000000001000000:1F90 00000000000000000000000000000000:0000 0A 0\n\
                     9: 00000000:0035 00000000:0000 07 0\n";
        let expected = Sockets {
            tcp: [8080].into(),
            loopback: [8081].into(),
            udp: [53].into(),
            clients: [Ipv4Addr::new(10, 244, 0, 7)].into(),
        };
        assert_eq!(parse_sockets(table), expected);
    }
}
