//! The same small CLI, served by each library and run directly.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::build::{Build, output};
use crate::client::{Client, Protocol, isolated};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{self, Samples};

const TOOLS: usize = 4;
const IN_FLIGHT: usize = 16;
const STARTS: usize = 5;
const WARM_UP_CALLS: usize = 10;
const SINGLE_CALLS: usize = 100;
/// In process, a burst is ten times as long, so that it too lasts a good part of a second.
const BURST_CALLS: usize = 10 * IN_FLIGHT;
const SETTLE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum Kind {
    Xianyun { in_process: bool },
    ClapMcp { in_process: bool, parallel: bool },
    Brontes,
    Rmcp,
    Direct,
}

struct Contestant {
    name: &'static str,
    kind: Kind,
    program: PathBuf,
    start: Samples,
    call: Samples,
    rate: Samples,
    memory: Samples,
    private: Samples,
}

pub fn run(options: &Options) -> Result<()> {
    let mut contestants = contestants()?;
    let home = tempfile::tempdir()?;
    let count = contestants.len();
    for round in 0..usize::from(options.rounds) {
        // Each round begins with another contestant, so that none always goes first.
        for turn in round..round + count {
            let contestant = &mut contestants[turn % count];
            let outcome = match contestant.kind {
                Kind::Direct => contestant.run_directly(home.path()),
                _ => contestant.serve(home.path(), options.protocol),
            };
            outcome.context(contestant.name)?;
        }
    }

    println!("Protocol {}, {} rounds; medians, with quartiles.", options.protocol.revision(), options.rounds);
    report::table(
        ["", "start to tools/list", "call", "calls/s, 16 in flight", "idle memory", "of which private"],
        contestants.iter().map(|each| {
            let (start, call) = (each.start.cell(2, " ms"), each.call.cell(3, " ms"));
            [
                each.name.into(),
                start,
                call,
                each.rate.cell(0, ""),
                each.memory.cell(1, " MiB"),
                each.private.cell(0, " KiB"),
            ]
        }),
    );
    judge(&contestants);
    Ok(())
}

fn contestants() -> Result<[Contestant; 9]> {
    let ours = Build::new("xianyun-mcp")?;
    let (child, in_process) = (ours.file("with-xianyun-child")?, ours.file("with-xianyun-in-process")?);
    let clap_mcp = Build::new("clap-mcp")?.file("with-clap-mcp")?;
    let mode = |name, in_process, parallel| (name, Kind::ClapMcp { in_process, parallel }, clap_mcp.clone());
    let entries = [
        ("xianyun-mcp, in process", Kind::Xianyun { in_process: true }, in_process),
        ("xianyun-mcp, child", Kind::Xianyun { in_process: false }, child.clone()),
        mode("clap-mcp, in process", true, false),
        mode("clap-mcp, in process, parallel", true, true),
        mode("clap-mcp, child", false, false),
        mode("clap-mcp, child, parallel", false, true),
        ("brontes", Kind::Brontes, Build::new("brontes")?.file("with-brontes")?),
        ("bare rmcp", Kind::Rmcp, Build::new("rmcp")?.file("with-rmcp")?),
        ("run directly", Kind::Direct, child),
    ];
    Ok(entries.map(|(name, kind, program)| {
        let [start, call, rate, memory, private] = Default::default();
        Contestant { name, kind, program, start, call, rate, memory, private }
    }))
}

fn judge(contestants: &[Contestant; 9]) {
    let [inner, child, .., brontes, rmcp, direct] = contestants;
    let call = |each: &Contestant| each.call.median();
    let rate = |each: &Contestant| each.rate.median();
    let start = |each: &Contestant| each.start.median();
    report::ratios([
        ("in-process call / bare rmcp", call(inner) / call(rmcp), AtMost(1.3)),
        ("in-process call / brontes", call(inner) / call(brontes), AtMost(0.1)),
        ("child call / run directly", call(child) / call(direct), AtMost(1.15)),
        ("child calls/s / brontes", rate(child) / rate(brontes), AtLeast(1.0)),
        ("in-process start / bare rmcp", start(inner) / start(rmcp), AtMost(1.4)),
        ("child start / bare rmcp", start(child) / start(rmcp), AtMost(1.4)),
    ]);
}

impl Contestant {
    fn server(&self, home: &Path) -> Command {
        let mut command = isolated(&self.program, home);
        match self.kind {
            Kind::Xianyun { .. } | Kind::Brontes => command.args(["mcp", "start"]),
            Kind::ClapMcp { in_process, parallel } => command
                .arg("--mcp")
                .envs(in_process.then_some(("IN_PROCESS", "1")))
                .envs(parallel.then_some(("PARALLEL", "1"))),
            Kind::Rmcp | Kind::Direct => &mut command,
        };
        command
    }

    fn serve(&mut self, home: &Path, protocol: Protocol) -> Result<()> {
        let mut start = || {
            let started = Client::start(&mut self.server(home), protocol)?;
            // The peers may list the bare CLI as one more tool.
            ensure!(started.tools >= TOOLS, "it lists {} tools", started.tools);
            self.start.push_ms(started.time);
            Ok(started.client)
        };
        (1..STARTS).try_for_each(|_| start().map(drop))?;
        let mut client = start()?;
        thread::sleep(SETTLE);
        self.memory.push(client.resident_mib()?);
        client.private_kib().into_iter().for_each(|kib| self.private.push(kib));

        let kind = self.kind;
        for index in 0..WARM_UP_CALLS + SINGLE_CALLS {
            let (time, result) = client.call(kind.tool(), kind.arguments(index))?;
            check(kind.printed(&result), index).with_context(|| result.to_string())?;
            if index >= WARM_UP_CALLS {
                self.call.push_ms(time);
            }
        }

        let calls = if kind.is_in_process() { 10 * BURST_CALLS } else { BURST_CALLS };
        let arguments = (0..calls).map(|index| kind.arguments(index));
        let (time, results) = client.call_many(kind.tool(), arguments, IN_FLIGHT)?;
        results.iter().enumerate().try_for_each(|(index, result)| check(kind.printed(result), index))?;
        self.rate.push(calls as f64 / time.as_secs_f64());
        Ok(())
    }

    fn run_directly(&mut self, home: &Path) -> Result<()> {
        let program = &self.program;
        let run = |index| -> Result<Duration> {
            let mut command = isolated(program, home);
            command.args(["greet", "--name", &name(index)]);
            let start = Instant::now();
            let printed = output(&mut command)?;
            let time = start.elapsed();
            check(Some(&printed), index).map(|()| time)
        };
        (0..WARM_UP_CALLS).try_for_each(|index| run(index).map(drop))?;
        for index in 0..SINGLE_CALLS {
            self.call.push_ms(run(index)?);
        }

        let start = Instant::now();
        thread::scope(|scope| {
            let share = || (0..BURST_CALLS / IN_FLIGHT).try_for_each(|index| run(index).map(drop));
            let threads: Vec<_> = (0..IN_FLIGHT).map(|_| scope.spawn(share)).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a run does not panic"))
        })?;
        self.rate.push(BURST_CALLS as f64 / start.elapsed().as_secs_f64());
        Ok(())
    }
}

impl Kind {
    fn is_in_process(self) -> bool {
        matches!(
            self,
            Self::Xianyun { in_process: true } | Self::ClapMcp { in_process: true, .. } | Self::Rmcp
        )
    }

    fn tool(self) -> &'static str {
        if matches!(self, Self::Brontes) { "small_greet" } else { "greet" }
    }

    fn arguments(self, index: usize) -> Value {
        let inputs = json!({"name": name(index)});
        if matches!(self, Self::Brontes) { json!({"flags": inputs}) } else { inputs }
    }

    fn printed(self, result: &Value) -> Option<&str> {
        match self {
            Self::Xianyun { .. } | Self::Brontes => result["structuredContent"]["stdout"].as_str(),
            _ => result["content"][0]["text"].as_str(),
        }
    }
}

/// Each call has its own input, so a reply that is cached or meant for another call fails the check.
fn name(index: usize) -> String {
    format!("guest {index}")
}

fn check(printed: Option<&str>, index: usize) -> Result<()> {
    let expected = format!("Hello, {}!", name(index));
    ensure!(printed.map(str::trim_end) == Some(&expected), "expected {expected:?}, but got {printed:?}");
    Ok(())
}
