//! The distributions' packages of the programs that conda-forge lacks.

/// A package's name on Debian and Ubuntu, on Fedora, and on Arch.
#[derive(Clone, Copy)]
pub struct Package([&'static str; 3]);

pub const BUSYBOX: Package = Package(["busybox-static", "busybox", "busybox"]);
pub const CNI: Package =
    Package(["containernetworking-plugins", "containernetworking-plugins", "cni-plugins"]);
pub const CONTAINERD: Package = Package(["containerd"; 3]);
pub const GIT: Package = Package(["git"; 3]);
pub const IPROUTE: Package = Package(["iproute2", "iproute", "iproute2"]);
pub const IPTABLES: Package = Package(["iptables", "iptables-nft", "iptables"]);
pub const RUNC: Package = Package(["runc"; 3]);
pub const UIDMAP: Package = Package(["uidmap", "shadow-utils", "shadow"]);
pub const USER_BUS: Package = Package(["dbus-user-session", "dbus-broker", "dbus"]);

/// What goes before a command that needs root. Root may have no sudo.
pub fn sudo() -> &'static str {
    if rustix::process::geteuid().is_root() { "" } else { "sudo " }
}

/// The one command that installs these on this machine.
pub fn install_command(packages: &[Package]) -> String {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    format!("{}{}", sudo(), command_for(&release, packages))
}

fn command_for(os_release: &str, packages: &[Package]) -> String {
    let ids =
        os_release.lines().filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
    let mut families = ids.flat_map(|value| value.trim_matches(['"', '\'']).split(' '));
    let known = families.find_map(|family| match family {
        "fedora" | "rhel" => Some((1, "dnf install")),
        "arch" => Some((2, "pacman -S --needed")),
        _ => None,
    });
    let (column, installer) = known.unwrap_or((0, "apt-get install"));
    let mut names = Vec::from_iter(packages.iter().map(|package| package.0[column]));
    names.sort_unstable();
    names.dedup();
    format!("{installer} {}", names.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_distribution_gets_its_own_command() {
        for (release, command) in [
            ("ID=debian", "apt-get install iproute2 uidmap"),
            ("ID=ubuntu\nID_LIKE=debian", "apt-get install iproute2 uidmap"),
            ("ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"", "dnf install iproute shadow-utils"),
            ("ID=manjaro\nID_LIKE=arch", "pacman -S --needed iproute2 shadow"),
        ] {
            assert_eq!(command_for(release, &[UIDMAP, IPROUTE, UIDMAP]), command);
        }
    }
}
