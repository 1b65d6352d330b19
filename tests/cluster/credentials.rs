//! The credentials of an external context. OpenSSL stands in for an API server that knows only
//! `/version`, and wants a client certificate.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{Run, Sandbox, TestProject, XIANYUN, assert_has, free_port, write, write_script};

const CERTIFICATES: &str = "
key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
openssl req -x509 $key -subj /CN=ca -keyout ca.key -out ca.crt
echo subjectAltName=IP:127.0.0.1 > extensions
for name in server user old; do openssl req -new $key -subj /CN=$name -keyout $name.key -out $name.csr; done
sign='openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial'
for name in server user; do $sign -in $name.csr -extfile extensions -out $name.crt; done
$sign -in old.csr -out old.crt";

struct Remote {
    project: TestProject,
    port: u16,
    server: Child,
}

impl Remote {
    fn start() -> Self {
        let project = Sandbox::new().project("guest", "cluster: {driver: external, context: remote}");
        Run::of(project.program("sh").args(["-ec", CERTIFICATES])).ok();
        let body = json!({"gitVersion": "v1.34.0"}).to_string();
        project.write("version", format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
        let port = free_port();
        let mut server = project.program("openssl");
        server.args(
            "s_server -HTTP -cert server.crt -key server.key -CAfile ca.crt -Verify 1 -accept".split(' '),
        );
        server.args([format!("127.0.0.1:{port}").as_str(), "-verify_return_error"]);
        let server = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let remote = Self { project, port, server };
        testbed::eventually("OpenSSL listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        remote
    }

    fn file(&self, name: &str) -> String {
        self.project.root().join(name).display().to_string()
    }

    fn trust(&self, user: Value, authority: &str) {
        let cluster = json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": self.file(authority)});
        let config = json!({
            "clusters": [{"name": "remote", "cluster": cluster}],
            "users": [{"name": "remote", "user": user}],
            "contexts": [{"name": "remote", "context": {"cluster": "remote", "user": "remote"}}],
        });
        write(&self.project.sandbox.home().join(".kube/config"), config.to_string());
        self.project.ok(&["trust", "--yes"]);
    }

    /// Trusts a context whose plugin runs `script`, and then gives a certificate with this expiry.
    fn with_plugin(script: &str, expiry: &str) -> Self {
        let remote = Self::start();
        let [certificate, key] =
            ["user.crt", "user.key"].map(|name| fs::read_to_string(remote.file(name)).unwrap());
        let status = json!({"clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": expiry});
        remote.project.write("answer", json!({"status": status}).to_string());
        let plugin = remote.project.root().join("plugin");
        write_script(&plugin, &format!("cd \"$(dirname \"$0\")\"\necho >> runs\n{script}\ncat answer"));
        remote.trust(
            json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": plugin}}),
            "ca.crt",
        );
        remote
    }

    fn plugin_runs(&self) -> usize {
        fs::read(self.file("runs")).unwrap().len()
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

const LATER: &str = "2999-01-01T00:00:00Z";

#[test]
fn a_client_certificate_of_version_1_is_presented_to_the_right_server_alone() {
    let remote = Remote::start();
    let shown = Run::of(remote.project.program("openssl").args(["x509", "-text", "-in", "old.crt"])).ok();
    if !shown.contains("Version: 1 ") {
        return testbed::skip("this OpenSSL makes no certificate of version 1");
    }
    let user = json!({"client-certificate": remote.file("old.crt"), "client-key": remote.file("old.key")});
    remote.trust(user.clone(), "user.crt");
    assert_has(&remote.project.fails(&["up"]), &["does not answer", "UnknownIssuer"]);
    remote.trust(json!({}), "ca.crt");
    assert_has(&remote.project.fails(&["up"]), &["does not answer"]);
    remote.trust(user, "ca.crt");
    remote.project.ok(&["up"]);
}

#[test]
fn a_plugin_runs_once_for_a_command() {
    let remote = Remote::with_plugin("", LATER);
    remote.project.ok(&["up"]);
    assert_eq!(remote.plugin_runs(), 1);
}

#[test]
fn a_server_renews_a_plugin_s_certificate_only_once_it_expires() {
    for (expiry, renews) in [(LATER, false), ("2001-01-01T00:00:00Z", true)] {
        let remote = Remote::with_plugin("", expiry);
        remote.project.ok(&["up"]);
        let mut client = remote.project.mcp();
        let mut runs_after_a_call = || {
            assert_eq!(client.call("status", json!({})).data()["kubernetes"], "v1.34.0");
            remote.plugin_runs()
        };
        assert_eq!(runs_after_a_call() < runs_after_a_call(), renews);
    }
}

#[test]
fn a_plugin_that_fails_is_quoted_without_its_output() {
    let remote = Remote::with_plugin("echo canary; echo log in first >&2; exit 3", LATER);
    let error = remote.project.fails(&["up"]);
    assert!(error.contains("log in first") && !error.contains("canary"), "{error}");

    write_script(remote.file("plugin").as_ref(), "echo '{token: canary'");
    let error = remote.project.fails(&["up"]);
    assert!(error.contains("gave no credentials") && !error.contains("canary"), "{error}");
}

#[test]
fn a_plugin_can_ask_at_a_terminal() {
    let asks = r#"printf 'Password: ' >&2; read -r typed; [ "$typed" = sesame ] || exit 1"#;
    let remote = Remote::with_plugin(asks, LATER);
    // `script` gives the command a terminal.
    let mut script = remote.project.program("script");
    script.args(["-qec", "\"$XIANYUN\" up", "/dev/null"]).env("XIANYUN", XIANYUN);
    let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut keyboard = child.stdin.take().unwrap();
    keyboard.write_all(b"sesame\n").unwrap();
    let screen = child.wait_with_output().unwrap().stdout;
    assert_has(&String::from_utf8_lossy(&screen), &["Password: ", "is running"]);
}
