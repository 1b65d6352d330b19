//! What the node's first process does before it starts anything.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::cluster::driver::native::addresses::{NODE_IP, NODE_NAME, POD_NETWORK, SERVICE_NETWORK};
use crate::cluster::driver::native::launch::{LaunchConfig, RunFile};
use crate::cluster::machine::cgroup_source::Cgroups;
use crate::cluster::machine::cgroups;
use crate::cluster::uplink::run_ip;
use crate::sys::namespaces::{self, Namespaces, bind, mount_new, path_of};

/// The kubelet sets these, and no namespace covers them. It gets copies to write to.
const MACHINE_WIDE_SYSCTLS: [&str; 6] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
];

const LINK: &str = "cni0";

/// Folders that the node writes to, each of which is replaced by one of its own.
const COVERED: [&str; 3] = ["/run", "/var/lib", "/var/log"];

pub fn seal(dir: &Path, config: &LaunchConfig) -> Result<()> {
    // Run by hand, the rest would rewire the host's own network.
    ensure!(std::process::id() == 1, "only the supervisor can start a node");
    let tools = config.node.as_ref().context("the plan has no node")?;
    let hierarchies = cgroups::join(dir)?;
    namespaces::enter(Namespaces::MountsAndNames)?;
    if tools.cgroups != Cgroups::None {
        namespaces::enter(Namespaces::Cgroups)?;
    }
    // Private cuts every tie to the host's mounts; the kubelet then wants them shared.
    for propagation in [MountPropagationFlags::PRIVATE, MountPropagationFlags::SHARED] {
        mount_change("/", propagation | MountPropagationFlags::REC)?;
    }
    rustix::system::sethostname(NODE_NAME.as_bytes())?;
    mount_new("proc", "/proc", "")?;
    let machine_cgroups = File::open(cgroups::ROOT)?;
    // A user namespace may only cover it.
    if tools.ids.is_none() {
        unmount("/sys", UnmountFlags::DETACH)?;
    }
    mount_new("sysfs", "/sys", "")?;
    match tools.cgroups {
        // The kubelet does not start unless it sees some.
        Cgroups::None => bind(&path_of(&machine_cgroups), Path::new(cgroups::ROOT))?,
        Cgroups::Own | Cgroups::Delegated => cgroups::mount_all(&hierarchies)?,
    }
    cover_folders(dir, config, &tools.cni)?;
    copy_sysctls(dir)?;
    Ok(())
}

fn cover_folders(dir: &Path, config: &LaunchConfig, cni: &Path) -> Result<()> {
    // The state or the cache may itself lie in a covered folder. An open file still reaches it.
    let state = File::open(dir)?;
    let mut hidden = Vec::new();
    // With the folder above each package, for the programs that are fetched while the node runs.
    let packages = config
        .programs
        .values()
        .filter_map(|program| program.ancestors().find(|it| it.ends_with("programs")).or(program.parent()));
    for folder in BTreeSet::from_iter(packages.chain([dir, cni])) {
        let real = folder.canonicalize()?;
        if COVERED.iter().any(|covered| real.starts_with(covered)) {
            hidden.push((File::open(&real)?, real));
        }
    }

    mount_new("tmpfs", "/run", "mode=755")?;
    for (covered, own) in [("/var/lib", "node/var-lib"), ("/var/log", "node/var-log")] {
        let own = path_of(&state).join(own);
        fs::create_dir_all(&own)?;
        bind(&own, Path::new(covered))?;
    }
    for (file, place) in hidden {
        fs::create_dir_all(&place)?;
        bind(&path_of(&file), &place)?;
    }
    Ok(std::env::set_current_dir(RunFile::folder(dir))?)
}

fn copy_sysctls(dir: &Path) -> Result<()> {
    for name in MACHINE_WIDE_SYSCTLS {
        let real = Path::new("/proc/sys").join(name);
        if let Ok(value) = fs::read(&real) {
            let copy = RunFile::folder(dir).join(name.replace('/', "."));
            fs::write(&copy, value)?;
            bind(&copy, &real)?;
        }
    }
    Ok(())
}

/// The node's address, and no route out. Call it on a thread in the node's network.
pub fn make_network(ip: &Path) -> Result<()> {
    // A bridge with no ports only holds the address: unlike a dummy link, every kernel has it.
    let steps = format!(
        "link set lo up
link add {LINK} type bridge
address add {NODE_IP}/32 dev {LINK}
link set {LINK} up
route add {SERVICE_NETWORK} dev {LINK}
route add unreachable {POD_NETWORK}
"
    );
    run_ip(ip, &steps)?;
    for (name, value) in [
        ("ip_forward", "1"),
        // A pod cannot send in another's name, by which policies and the record of traffic go.
        ("conf/all/rp_filter", "1"),
        ("conf/default/rp_filter", "1"),
        // Every refusal is sent, however many there are.
        ("icmp_ratemask", "0"),
    ] {
        fs::write(Path::new("/proc/sys/net/ipv4").join(name), value)
            .with_context(|| format!("cannot set {name}"))?;
    }
    Ok(())
}
