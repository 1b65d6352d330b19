//! Runs every tool against the real xyOps at `XYOPS_BASE_URL`, with `XYOPS_API_KEY`.

mod tour;

use std::process::Command;

use testbed::{Client, Era};

#[test]
fn every_tool_works_on_a_real_xyops() {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_xyops-mcp"));
    testbed::isolate(&mut command, home.path());
    command.args(["mcp", "stdio"]);
    for name in ["XYOPS_BASE_URL", "XYOPS_API_KEY"] {
        command.env(name, std::env::var(name).unwrap_or_else(|_| panic!("set {name}")));
    }
    let mut client = Client::stdio(command, Era::Modern);
    tour::run(|tool, arguments| {
        let reply = if tool.starts_with("delete_") {
            client.call_answering(tool, arguments, |_| testbed::accept())
        } else {
            client.call(tool, arguments)
        };
        assert!(!reply.is_error(), "{tool}: {}", reply.text());
        reply.data().clone()
    });
}
