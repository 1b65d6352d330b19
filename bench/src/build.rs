//! Builds the contestants, and runs programs that have to succeed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// What Cargo made for one feature of the `contestants` package.
pub struct Build {
    messages: Vec<Value>,
}

impl Build {
    pub fn new(feature: &str) -> Result<Self> {
        Self::by(&["build", "--release"], feature)
    }

    /// Only the metadata and the macros, as a user's `cargo check` has them.
    pub fn checked(feature: &str) -> Result<Self> {
        Self::by(&["check"], feature)
    }

    fn by(command: &[&str], feature: &str) -> Result<Self> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(command)
            .args(["--locked", "--message-format=json-render-diagnostics"])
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

    /// Compiles against these libraries without Cargo, whose own time and incremental cache would blur a figure.
    pub fn rustc(&self, source: &Path) -> Result<Command> {
        let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
        rustc.args(["--edition=2024", "--cap-lints=allow"]).arg(source);
        rustc.arg("--out-dir").arg(source.parent().context("the source is in a folder")?);
        for name in ["clap", "xianyun_mcp"] {
            let library = self.file(name)?;
            rustc.arg(format!("--extern={name}={}", library.display()));
            rustc.arg("-L").arg(library.parent().context("the library is in a folder")?);
        }
        // The derive reads the manifest, for the name under which the library is a dependency.
        rustc.env("CARGO_MANIFEST_DIR", concat!(env!("CARGO_MANIFEST_DIR"), "/contestants"));
        Ok(rustc)
    }
}

/// Runs a command to its end, and gives its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{command:?} ended with {}\n{stderr}", output.status);
    Ok(stdout)
}

/// `cutime` and `cstime` of proc_pid_stat(5), which Linux counts in hundredths of a second.
pub fn processor_ms_of_children() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit_once(')').context("/proc/self/stat has no name")?.1.split_whitespace();
    Ok(10.0 * fields.skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?)
}
