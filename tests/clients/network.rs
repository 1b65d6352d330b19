//! What another host can reach. The hosts are network namespaces, joined only to each other.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use testbed::{Client, Era, HttpServer};

use super::{TOKEN, shop, stream, stream_with_token};

pub const SERVER_ADDRESS: &str = "192.0.2.1";
const VISITOR_ADDRESS: &str = "192.0.2.2";

/// A namespace, held open by a process that ends with its input, so that none outlives the test.
pub struct Host(Child);

impl Host {
    /// A server at [`SERVER_ADDRESS`] and a visitor on the same link.
    pub fn pair() -> Option<(Self, Self)> {
        if !rustix::process::geteuid().is_root() {
            testbed::skip("only root can make network namespaces");
            return None;
        }
        let (server, visitor) = (Self::new(), Self::new());
        server.ip(&format!("link add eth0 type veth peer name eth0 netns {}", visitor.0.id()));
        for (host, address) in [(&server, SERVER_ADDRESS), (&visitor, VISITOR_ADDRESS)] {
            host.ip(&format!("address add {address}/24 dev eth0"));
            host.ip("link set eth0 up");
            host.ip("link set lo up");
        }
        Some((server, visitor))
    }

    fn new() -> Self {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo ready && exec cat"]);
        let mut host = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let said = BufReader::new(host.0.stdout.take().unwrap()).lines().next();
        assert_eq!(said.expect("unshare failed").unwrap(), "ready");
        host
    }

    /// Runs `work` on this host. The sockets, threads and processes that it makes are there too.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/proc/{}/ns/net", self.0.id())).unwrap();
        thread::scope(|scope| {
            let worker = scope.spawn(|| {
                move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
                work()
            });
            worker.join().unwrap()
        })
    }

    fn ip(&self, args: &str) {
        let status = self.run(|| Command::new("ip").args(args.split(' ')).status());
        assert!(status.expect("iproute2 is installed").success(), "ip {args}");
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn another_host_is_refused_until_the_server_is_told_to_admit_it() {
    let Some((host, visitor)) = Host::pair() else {
        return;
    };
    let shop = shop();
    let connect =
        |address: &str| TcpStream::connect((address, 18099)).map(drop).map_err(|error| error.kind());
    host.run(|| {
        let server = HttpServer::start(stream(&shop, &["--port", "18099"]));
        assert_eq!(connect("127.0.0.1"), Ok(()));
        assert_eq!(visitor.run(|| connect(SERVER_ADDRESS)), Err(ErrorKind::ConnectionRefused));
        drop(server);

        let mut command = stream_with_token(&shop, &["--port", "18099", "--host", SERVER_ADDRESS]);
        command.env("XIANYUN_MCP_ALLOWED_HOSTS", format!(r#"["{SERVER_ADDRESS}"]"#));
        let _server = HttpServer::start(command);
        assert_eq!(visitor.run(|| connect(SERVER_ADDRESS)), Ok(()));
        let url = format!("http://{SERVER_ADDRESS}:18099/mcp");
        let tools = visitor.run(|| Client::http(&url, Some(TOKEN), Era::Modern).tool_names());
        assert!(tools.contains(&"status".to_owned()));
    });
}
