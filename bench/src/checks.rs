//! What ten steps add to their requests' own time, and a `run` check to its command's.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::client::Client;
use crate::project::Project;
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

const SERVER: &str =
    r#"mkdir /www; echo '{"next": "page-one", "n": 1}' >/www/page-one; exec httpd -f -p 8080 -h /www"#;
const NODE_PORT: u16 = 30080;
const SLEEP_MS: f64 = 500.0;

pub fn run(options: &Options, xianyun: &Path) -> Result<()> {
    let project = Project::new(xianyun)?;
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    project.write("web.yaml", manifests())?;
    project.write("wait.sh", format!("sleep {}", SLEEP_MS / 1000.0))?;
    project.configure(json!({
        "cluster": {"pods": "required", "ports": {port.to_string(): NODE_PORT}},
        "deployers": {"web": {"manifests": ["web.yaml"]}},
        "checks": {
            "one": {"steps": steps(1)},
            "eleven": {"steps": steps(11)},
            "bare": {"run": {"image": "localhost/busybox:1", "command": ["true"]}},
            "like": {"run": {"like": "Deployment/web", "files": ["wait.sh"], "command": ["sh", "wait.sh"]}},
        },
    }))?;
    project.up()?;
    let mut server = project.xianyun();
    server.args(["mcp", "start", "--max-unconfirmed-changes=off"]);
    let mut client = Client::start(&mut server, options.protocol)?.client;
    let (_, result) = client.call("deploy", json!({"verify": true}))?;
    ensure!(result["structuredContent"]["data"]["verify"]["passed"] == true, "`deploy` gave {result}");
    let mut verify = |check: &str| {
        let (time, result) = client.call("verify", json!({"checks": [check]}))?;
        ensure!(
            result["structuredContent"]["data"]["checks_passed"] == json!([check]),
            "`verify` gave {result}"
        );
        Ok(time)
    };

    let [mut one, mut eleven, mut requests, mut bare, mut like]: [Samples; 5] = Default::default();
    // The steps go first, since a pod that ends keeps the node busy for a while.
    for _ in 0..options.rounds {
        one.push_ms(verify("one")?);
        eleven.push_ms(verify("eleven")?);
        requests.push_ms(ten_requests(port)?);
    }
    for _ in 0..options.rounds.div_ceil(2) {
        bare.push_ms(verify("bare")?);
        like.push_ms(verify("like")?);
    }
    let times = [
        ("verify, one step", &one),
        ("verify, eleven steps", &eleven),
        ("ten plain requests", &requests),
        ("verify, `run` of `true`", &bare),
        ("verify, `run` of `sleep 0.5` with `like` and `files`", &like),
    ];
    report::table(["", "measured"], times.map(|(name, samples)| [name.to_owned(), samples.cell(0, " ms")]));
    report::ratios([
        ("ten steps add, in ms", eleven.median() - one.median() - requests.median(), AtMost(50.0)),
        ("`run` adds, in ms", bare.median() - one.median(), AtMost(1000.0)),
        (
            "`run` with `like` and `files` adds, in ms",
            like.median() - one.median() - SLEEP_MS,
            AtMost(1000.0),
        ),
    ]);
    Ok(())
}

fn steps(count: usize) -> Vec<Value> {
    let step = |index| {
        let path = if index == 0 { "/page-one" } else { "/${next}" };
        json!({"http": {"service": "web", "path": path, "expect": {"$.n": 1}}, "capture": {"next": "$.next"}})
    };
    (0..count).map(step).collect()
}

fn ten_requests(port: u16) -> Result<Duration> {
    let start = Instant::now();
    for _ in 0..10 {
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
        stream.write_all(b"GET /page-one HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer)?;
        ensure!(answer.contains("page-one"), "the pod answered {answer:?}");
    }
    Ok(start.elapsed())
}

fn manifests() -> Value {
    let (metadata, labels) = (json!({"name": "web"}), json!({"app": "web"}));
    let container = json!({
        "name": "web",
        "image": "localhost/busybox:1",
        "command": ["sh", "-c", SERVER],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let ports = json!([{"port": 80, "targetPort": 8080, "nodePort": NODE_PORT}]);
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
         "spec": {"selector": {"matchLabels": labels}, "template": template}},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata,
         "spec": {"type": "NodePort", "selector": labels, "ports": ports}},
    ]})
}
