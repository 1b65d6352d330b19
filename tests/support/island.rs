//! A machine of a test's own: network and mount namespaces in which every address, link-local ones
//! too, is a stand-in that the test runs. Nothing that a pod or a build sends can leave it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::Run;

/// The island's own address on its one link.
pub const HOST: &str = "198.51.100.1";
/// The machine at the link's other end, which the island's DNS calls `outside.test`.
pub const OUTSIDE: &str = "198.51.100.2";
/// A link-local address of that machine.
pub const LINK_LOCAL: &str = "169.254.7.7";
/// Where a web server answers on each of those, and on the island's loopback.
pub const PORT: u16 = 7070;
/// A user who exists only on the island, with subordinate ids and no other right.
pub const USER: u32 = 4242;

const MARK: &str = "XIANYUN_TEST_ISLAND";

/// Runs the calling test again on an island, where `test` is then called.
pub fn on_island(test: impl FnOnce()) {
    if std::env::var_os(MARK).is_some() {
        let files = tempfile::tempdir().unwrap();
        settle(files.path());
        return test();
    }
    if !rustix::process::geteuid().is_root() {
        return testbed::skip("only root can give a test a machine of its own");
    }
    fetch_programs();
    let mut again = Command::new("unshare");
    again.args(["--net", "--mount", "--propagation=private"]).arg(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env(MARK, "1");
    let run = Run::of(&mut again).expect_code(0);
    assert!(run.stdout.contains(" 1 passed"), "{run:?}");
    let _ = std::io::stderr().write_all(run.stderr.as_bytes());
}

/// An island has no way to conda-forge, so one project that uses every program runs beforehand. Its
/// build has no step that runs, and its cluster no pod.
fn fetch_programs() {
    static FETCHED: std::sync::Once = std::sync::Once::new();
    let is_cached = |package: &str| {
        fs::read_dir(super::cache().join("programs")).into_iter().flatten().flatten().any(|it| {
            it.file_name().to_string_lossy().starts_with(package)
                && it.path().extension().is_some_and(|it| it != "partial")
        })
    };
    FETCHED.call_once(|| {
        let last_of_each_step = ["coredns", "kubernetes-client", "traefik", "passt", "libsqlite", "buildah"];
        if last_of_each_step.into_iter().all(is_cached) {
            return;
        }
        let config = format!(
            "cluster: {{network: true, ingress: {}}}\nbuilds: {{empty: {{image: empty}}}}",
            super::free_port()
        );
        let project = super::Sandbox::new().project("fetch", &config);
        project.write("Dockerfile", "FROM scratch\nCOPY Dockerfile /\n");
        for command in [&["up", "--yes"][..], &["build"], &["kubectl", "version"]] {
            project.ok(command);
        }
    });
}

pub fn shell(script: &str) {
    Run::of(Command::new("sh").args(["-ec", script]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")).ok();
}

fn settle(files: &Path) {
    let folder = files.display();
    let passwd = fs::read_to_string("/etc/passwd").unwrap();
    for (name, content) in [
        ("passwd", format!("{passwd}tester:x:{USER}:{USER}::/nonexistent:/bin/sh\n")),
        ("subuid", "tester:500000:65536\n".to_owned()),
        ("subgid", "tester:500000:65536\n".to_owned()),
        ("resolv.conf", "nameserver 127.0.0.53\n".to_owned()),
    ] {
        fs::write(files.join(name), content).unwrap();
        shell(&format!("chmod 644 {folder}/{name}; mount --bind {folder}/{name} /etc/{name}"));
    }
    shell(&format!(
        "mount -t tmpfs tmpfs /dev/net; mknod -m 666 /dev/net/tun c 10 200
         mount -t tmpfs tmpfs /run; ip netns add outside
         ip link add wire type veth peer name wire netns outside
         ip link set lo up; ip address add {HOST}/24 dev wire; ip link set wire up; ip route add default via {OUTSIDE}
         ip -n outside address add {OUTSIDE}/24 dev wire; ip -n outside address add {LINK_LOCAL}/32 dev wire
         ip -n outside link set wire up"
    ));

    serve_page(TcpListener::bind(("0.0.0.0", PORT)).unwrap());
    let outside = std::thread::spawn(|| {
        let network = File::open("/run/netns/outside").unwrap();
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        TcpListener::bind(("0.0.0.0", PORT)).unwrap()
    });
    serve_page(outside.join().unwrap());
    serve_dns("127.0.0.53", b"\x07outside\x04test\x00");
}

/// From now on the island's DNS server is another, which calls the other machine `moved.test`. The first
/// server that the island lists is dead.
pub fn move_dns_server() {
    assert!(std::env::var_os(MARK).is_some(), "only an island has a resolv.conf of its own");
    serve_dns("127.0.0.54", b"\x05moved\x04test\x00");
    fs::write("/etc/resolv.conf", "nameserver 127.0.0.55\nnameserver 127.0.0.54\n").unwrap();
}

fn serve_dns(address: &str, known: &'static [u8]) {
    let dns = UdpSocket::bind((address, 53)).unwrap();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, asker)) = dns.recv_from(&mut query) {
            let _ = dns.send_to(&dns_answer(&query[..length], known), asker);
        }
    });
}

fn serve_page(listener: TcpListener) {
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 8\r\n\r\nreached\n");
        }
    });
}

/// Knows the other machine's address under one name, and no other name.
fn dns_answer(query: &[u8], known: &[u8]) -> Vec<u8> {
    let name_length = query[12..].iter().position(|&byte| byte == 0).unwrap();
    let question = &query[12..12 + name_length + 5];
    let is_known = question.starts_with(known);
    let has_address = is_known && question.ends_with(&[0, 1, 0, 1]);
    let header = [
        query[0],
        query[1],
        0x81,
        if is_known { 0x80 } else { 0x83 },
        0,
        1,
        0,
        u8::from(has_address),
        0,
        0,
        0,
        0,
    ];
    let record: &[u8] =
        if has_address { &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4, 198, 51, 100, 2] } else { &[] };
    [&header, question, record].concat()
}
