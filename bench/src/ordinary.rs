//! What a run that has nothing to do with MCP pays for `serve_if_asked`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::Options;
use crate::build::output;
use crate::client::isolated;
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

const RUNS_IN_A_ROUND: usize = 50;
const ARGUMENTS: [&str; 2] = ["command7", "target"];

/// `plain` and `served` are one generated CLI, without the library and with it.
pub fn run(options: &Options, plain: &Path, served: &Path) -> Result<()> {
    let folder = served.parent().context("the executable is in a folder")?;
    // Each gets one variable of the same length, so that all have the same environment to load.
    let ways =
        [("clap alone", plain, "CALL"), ("linked, not called", served, "SKIP"), ("called", served, "CALL")];
    let mut times: [Samples; 3] = Default::default();
    for _ in 0..usize::from(options.rounds) * RUNS_IN_A_ROUND {
        for ((_, program, variable), times) in ways.iter().zip(&mut times) {
            let mut command = isolated(program, folder);
            let start = Instant::now();
            output(command.env(variable, "1").args(ARGUMENTS))?;
            times.push_ms(start.elapsed());
        }
    }
    let counts = ways.iter().map(|(_, program, variable)| instructions(program, variable, folder));
    let counts = counts.collect::<Result<Vec<_>>>()?;

    let rows = ways.iter().zip(&times).zip(&counts);
    report::table(
        ["an ordinary run", "time", "instructions"],
        rows.map(|(((name, ..), times), count)| [name.to_string(), times.cell(3, " ms"), count.to_string()]),
    );
    report::ratios([("instructions, called / not called", counts[2] / counts[1], AtMost(1.01))]);
    Ok(())
}

fn instructions(program: &Path, variable: &str, folder: &Path) -> Result<f64> {
    let counts = folder.join("instructions");
    let mut valgrind = Command::new("valgrind");
    valgrind
        .args(["--tool=cachegrind", "--cache-sim=no"])
        .arg(format!("--cachegrind-out-file={}", counts.display()));
    output(valgrind.arg(program).args(ARGUMENTS).env_remove("LD_LIBRARY_PATH").env(variable, "1"))?;
    let counts = fs::read_to_string(counts)?;
    let total = counts.lines().find_map(|line| line.strip_prefix("summary: "));
    Ok(total.context("valgrind gave no summary")?.trim().parse()?)
}
