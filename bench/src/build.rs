//! Builds the contestants, and runs programs that have to succeed.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// What Cargo made for one feature of the `contestants` package.
pub struct Build {
    messages: Vec<Value>,
}

impl Build {
    pub fn new(feature: &str) -> Result<Self> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "--release", "--locked", "--message-format=json-render-diagnostics"])
            .args(["--manifest-path", concat!(env!("CARGO_MANIFEST_DIR"), "/contestants/Cargo.toml")])
            .args(["--features", feature])
            .stderr(Stdio::inherit());
        let messages = output(&mut cargo)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        Ok(Self { messages })
    }

    /// The executable or rlib of a target, such as `with-rmcp` or `clap`.
    pub fn file(&self, target: &str) -> Result<PathBuf> {
        let mut artifacts = self.messages.iter().filter(|message| message["target"]["name"] == target);
        let file = artifacts.find_map(|artifact| artifact["filenames"][0].as_str());
        Ok(file.with_context(|| format!("Cargo built no `{target}`"))?.into())
    }
}

/// Runs a command to its end, and gives its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{command:?} ended with {}\n{stderr}", output.status);
    Ok(stdout)
}
