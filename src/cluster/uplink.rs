//! A route out of a network namespace, for a node or a build.
//!
//! pasta turns the namespace's packets into ordinary sockets of this user, so the host needs no
//! link, route or firewall rule. Routes inside the namespace close the addresses that it must not
//! reach, and neither a node nor a build step has the right to change those.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::consent::RESOLVER;
use super::resolver::Resolver;
use crate::sys::namespaces::Network;

/// Link-local addresses, where clouds keep their credentials, and multicast, which the host hears.
/// The former come in halves so that they outrank the link route that pasta adds when offline.
const ALWAYS_CLOSED: [&str; 3] = ["169.254.0.0/17", "169.254.128.0/17", "224.0.0.0/3"];
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// How often [`Uplink::maintain`] is due.
pub const MAINTAIN_EVERY: Duration = Duration::from_millis(500);

/// The route is there until this is dropped.
pub struct Uplink {
    program: PathBuf,
    ip: PathBuf,
    network: Network,
    pasta: Option<Child>,
    closed: BTreeSet<String>,
    _resolver: Resolver,
}

impl Uplink {
    /// Call it on a thread in the host's network.
    pub fn start(pasta: &Path, ip: &Path, network: &Network) -> Result<Self> {
        fs::File::options().read(true).write(true).open("/dev/net/tun").context(
            "the network needs /dev/net/tun; `sudo modprobe tun; sudo chmod 666 /dev/net/tun` opens it",
        )?;
        let network = Network(network.0.try_clone()?);
        network.within(|| run_ip(ip, &format!("link set lo up\naddress add {RESOLVER}/32 dev lo\n")))?;
        let mut uplink = Self {
            _resolver: Resolver::start(&network).context("cannot answer DNS queries")?,
            program: pasta.to_owned(),
            ip: ip.to_owned(),
            network,
            pasta: None,
            closed: BTreeSet::new(),
        };
        uplink.maintain()?;
        Ok(uplink)
    }

    /// Follows the host's addresses, which change as a laptop moves, and restarts a pasta that ended.
    pub fn maintain(&mut self) -> Result<()> {
        let table = fs::read_to_string("/proc/thread-self/net/fib_trie")?;
        let mut closed = own_addresses(&table);
        closed.extend(ALWAYS_CLOSED.map(str::to_owned));
        if closed != self.closed {
            let added = closed.difference(&self.closed).map(|it| format!("route replace prohibit {it}\n"));
            let removed = self.closed.difference(&closed).map(|it| format!("route delete prohibit {it}\n"));
            let steps: String = added.chain(removed).collect();
            self.network.within(|| run_ip(&self.ip, &steps))?;
            self.closed = closed;
        }
        if self.pasta.as_mut().is_none_or(|pasta| !matches!(pasta.try_wait(), Ok(None))) {
            self.start_pasta()?;
        }
        Ok(())
    }

    fn start_pasta(&mut self) -> Result<()> {
        let mut command = Command::new(&self.program);
        command.args(["--foreground", "--quiet", "--config-net", "--ipv4-only", "--ns-ifname=uplink"]);
        command.args(["--address=10.243.0.2", "--netmask=24", "--gateway=10.243.0.1"]);
        // By default it would publish the namespace's ports on the host, and lead to the host's loopback.
        command.args(["--no-map-gw", "-t", "none", "-u", "none", "-T", "none", "-U", "none"]);
        command.args(["--runas=0", "--netns-only", "--no-netns-quit", "--netns=/proc/self/fd/0"]);
        let said = tempfile::NamedTempFile::new_in(".")?;
        command.env_clear().stdin(self.network.0.try_clone()?).stdout(Stdio::null()).stderr(said.reopen()?);
        let pasta = self.pasta.insert(command.spawn().context("cannot start pasta")?);
        let started = Instant::now();
        self.network.within(|| {
            while !fs::read_to_string("/proc/thread-self/net/route")?.contains("uplink\t00000000") {
                if pasta.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
                    bail!("pasta made no route out: {}", crate::sys::files::tail(said.path(), 3));
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            Ok(())
        })
    }
}

impl Drop for Uplink {
    fn drop(&mut self) {
        if let Some(pasta) = &mut self.pasta {
            let _ = pasta.kill();
            let _ = pasta.wait();
        }
    }
}

/// Runs lines of `ip` commands in this thread's network.
pub fn run_ip(ip: &Path, steps: &str) -> Result<()> {
    let mut child =
        Command::new(ip).args(["-batch", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no pipe")?.write_all(steps.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "`ip` failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// The addresses and ranges that the kernel's `fib_trie` delivers to the machine itself.
fn own_addresses(table: &str) -> BTreeSet<String> {
    let (mut address, mut own) = ("", BTreeSet::new());
    for line in table.lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            ["|--", leaf] => address = leaf,
            // The namespace has a loopback of its own.
            [length, _, "LOCAL" | "BROADCAST"] if !address.starts_with("127.") => {
                own.insert(format!("{address}{length}"));
            }
            _ => {}
        }
    }
    own
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hosts_addresses_and_broadcasts_are_found_but_not_its_neighbours() {
        let table = "Main:\n  +-- 0.0.0.0/0 3 0 5\n  |-- 127.0.0.1\n  /32 host LOCAL\n  |-- 192.0.2.0\n  /24 link UNICAST\n  \
                     |-- 192.0.2.7\n  /32 host LOCAL\n  |-- 192.0.2.255\n  /32 link BROADCAST\n";
        assert_eq!(Vec::from_iter(super::own_addresses(table)), ["192.0.2.255/32", "192.0.2.7/32"]);
    }
}
