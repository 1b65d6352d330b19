//! `xianyun-mcp` as others meet it: the official clients, the conformance suite, another host, and
//! the container image. None of these needs a cluster.

mod conformance;
#[cfg(target_os = "linux")]
mod image;
#[cfg(target_os = "linux")]
mod network;
mod official;

use std::process::Command;

use crate::support::{Sandbox, TestProject, XIANYUN_MCP};

const TOKEN: &str = "a-token-that-only-this-test-knows";
const CONFIG: &str = "version: 1\nname: shop\nhostnames: [shop.test]\n";

fn shop() -> TestProject {
    Sandbox::new().project("shop", CONFIG)
}

/// `xianyun-mcp mcp stream`, with these options.
fn stream(shop: &TestProject, options: &[&str]) -> Command {
    let mut command = shop.program(XIANYUN_MCP);
    command.args(["mcp", "stream"]).args(options);
    command
}

fn stream_with_token(shop: &TestProject, options: &[&str]) -> Command {
    let mut command = stream(shop, options);
    command.env("XIANYUN_MCP_TOKEN", TOKEN);
    command
}
