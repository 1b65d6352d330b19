//! Where buildah runs: in user, mount, process and network namespaces of its own.
//!
//! The command starts `xianyun image-builder`, which enters a user namespace and starts itself again
//! as the first process of a new process tree. That one ends when buildah does, or when its input
//! closes, which the kernel sees to however the command ends. Every process and mount goes with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::cluster::machine::needs::BuildTools;

/// One run of a program in the sandbox.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub tools: BuildTools,
    /// pasta, for a job that may use the network.
    pub pasta: Option<PathBuf>,
    /// Files and folders of the host, by where they appear under `/run` or `/var/lib`.
    pub mounts: BTreeMap<PathBuf, PathBuf>,
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

#[cfg(not(target_os = "linux"))]
pub fn run(_job: &Path) -> Result<u8> {
    anyhow::bail!("buildah runs only on Linux")
}

/// Runs the job in this file, and gives 0, 1, or 128 and the signal that ended it. The process must have only one thread.
#[cfg(target_os = "linux")]
pub fn run(file: &Path) -> Result<u8> {
    use std::os::unix::process::ExitStatusExt;

    use anyhow::Context;

    use crate::sys::namespaces::{self, Namespaces};
    use crate::sys::spawn;

    let job: Job = serde_json::from_slice(&std::fs::read(file).context("there is no such job")?)?;
    let status = if std::process::id() == 1 {
        inside::run(&job)?
    } else {
        job.tools.ids.enter()?;
        namespaces::enter(Namespaces::Processes)?;
        spawn::myself()?
            .into_std()
            .arg("image-builder")
            .arg(file)
            .stdin(std::process::Stdio::inherit())
            .status()?
    };
    // buildah passes on a step's code, which must not look like a signal of its own.
    let code = status.code().map(|code| if std::process::id() == 1 { code.min(1) } else { code });
    Ok(code.unwrap_or_else(|| 128 + status.signal().unwrap_or_default()) as u8)
}

#[cfg(target_os = "linux")]
mod inside {
    use std::fs::{self, File};
    use std::io;
    use std::path::Path;
    use std::process::{Command, ExitStatus, Stdio};
    use std::sync::mpsc::{self, RecvTimeoutError};

    use anyhow::{Context, Result};
    use rustix::mount::{MountFlags, MountPropagationFlags, mount_change, mount_remount};

    use super::Job;
    use crate::cluster::network::RESOLVER;
    use crate::cluster::uplink::{MAINTAIN_EVERY, Uplink, run_ip};
    use crate::images::build::job_files;
    use crate::sys::namespaces::{self, Namespaces, Network, bind, mount_new, path_of};

    pub fn run(job: &Job) -> Result<ExitStatus> {
        namespaces::enter(Namespaces::MountsAndNames)?;
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        mount_new("proc", "/proc", "")?;
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(1)
        });

        job_files::copy(Path::new("."))?;
        let network = Network::create()?;
        network.within(|| run_ip(&job.tools.ip, "link set lo up\n"))?;
        // Before the host's resolv.conf is covered, which the resolver reads.
        let mut uplink =
            job.pasta.as_ref().map(|pasta| Uplink::start(pasta, &job.tools.ip, &network)).transpose()?;
        mount_all(job)?;

        let mut command = Command::new(&job.program);
        command.args(&job.args).env_clear().envs(&job.env).current_dir("/").stdin(Stdio::null());
        let mut child = network.within(|| command.spawn().context("cannot start buildah"))?;
        let (sender, ended) = mpsc::channel();
        std::thread::spawn(move || sender.send(child.wait()));
        loop {
            match ended.recv_timeout(MAINTAIN_EVERY) {
                Err(RecvTimeoutError::Timeout) => uplink.iter_mut().try_for_each(Uplink::maintain)?,
                other => return Ok(other??),
            }
        }
    }

    fn mount_all(job: &Job) -> Result<()> {
        // Otherwise runc would make cgroups on the host, which a killed build would leave behind.
        for mount in
            fs::read_to_string("/proc/self/mountinfo")?.lines().filter(|line| line.contains(" - cgroup"))
        {
            let flags = MountFlags::BIND
                | MountFlags::RDONLY
                | MountFlags::NOSUID
                | MountFlags::NODEV
                | MountFlags::NOEXEC;
            mount_remount(mount.split(' ').nth(4).unwrap_or_default(), flags, "")
                .context("cannot shield the cgroups")?;
        }
        let mut opened = Vec::new();
        for (inside, host) in &job.mounts {
            opened
                .push((inside, File::open(host).with_context(|| format!("cannot open {}", host.display()))?));
        }
        // Under systemd-resolved this is a link into /run.
        let resolv_conf = fs::canonicalize("/etc/resolv.conf").ok();
        for covered in ["/run", "/var/lib"] {
            mount_new("tmpfs", covered, "mode=755")?;
        }
        for (inside, file) in opened {
            make_mount_point(inside, file.metadata()?.is_dir())?;
            bind(&path_of(&file), inside)?;
        }
        if let Some(resolv_conf) = resolv_conf {
            let own = Path::new("/run/xianyun-resolv.conf");
            fs::write(own, format!("nameserver {RESOLVER}\n"))?;
            make_mount_point(&resolv_conf, false)?;
            bind(own, &resolv_conf)?;
        }
        Ok(())
    }

    fn make_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
        if is_folder {
            fs::create_dir_all(path)
        } else if path.exists() {
            Ok(())
        } else {
            fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::write(path, ""))
        }
    }
}
