//! How start-up grows with the number of commands, and what an ordinary run pays.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::build::{Build, output};
use crate::client::{Client, isolated};
use crate::report::Target::AtMost;
use crate::report::{self, Samples};
use crate::{Options, ordinary};

/// What a generated enum derives.
#[derive(Clone, Copy)]
enum Derives {
    Clap,
    Both,
}

struct Generated {
    commands: usize,
    program: PathBuf,
    start: Samples,
    list_bytes: usize,
}

pub fn run(options: &Options, opt_level: u8) -> Result<()> {
    let libraries = Build::new("xianyun-mcp")?;
    let folder = tempfile::tempdir()?;
    let mut sizes = [Generated::new(50, folder.path())?, Generated::new(500, folder.path())?];

    for size in &sizes {
        eprintln!("Building the CLI of {} commands", size.commands);
        compile(&libraries, &size.program, opt_level)?;
    }
    for _ in 0..options.rounds {
        for size in &mut sizes {
            let mut server = isolated(&size.program.with_extension(""), folder.path());
            let started = Client::start(server.args(["mcp", "start"]), options.protocol)?;
            // A brief list has `help` too.
            ensure!(
                started.tools >= size.commands,
                "{} of {} tools are listed",
                started.tools,
                size.commands
            );
            size.start.push_ms(started.time);
            size.list_bytes = started.list_bytes;
        }
    }

    report::table(
        ["commands", "start to tools/list", "list"],
        sizes.iter().map(|size| {
            [size.commands.to_string(), size.start.cell(2, " ms"), format!("{} bytes", size.list_bytes)]
        }),
    );
    let [small, large] = &sizes;
    eprintln!("Building the CLI of {} commands with clap alone", large.commands);
    let plain = folder.path().join("Clap.rs");
    fs::write(&plain, source(large.commands, Derives::Clap)?)?;
    compile(&libraries, &plain, opt_level)?;
    ordinary::run(options, &plain.with_extension(""), &large.program.with_extension(""))?;
    report::ratios([("start, 500 / 50", large.start.median() / small.start.median(), AtMost(12.0))]);
    Ok(())
}

impl Generated {
    fn new(commands: usize, folder: &Path) -> Result<Self> {
        let program = folder.join(format!("Both{commands}.rs"));
        fs::write(&program, source(commands, Derives::Both)?)?;
        Ok(Self { commands, program, start: Samples::default(), list_bytes: 0 })
    }
}

/// One flat enum, the shape in which anything quadratic would show most.
fn source(commands: usize, derives: Derives) -> Result<String> {
    let (derive, class, main) = match derives {
        Derives::Clap => (
            "#[derive(clap::Parser)] #[command(name = \"large\")]",
            "",
            "std::hint::black_box(<Cli as clap::Parser>::parse());",
        ),
        Derives::Both => (
            "#[derive(clap::Parser, xianyun_mcp::Mcp)] #[command(name = \"large\")]",
            "#[mcp(expose)]",
            // The variable lets one executable be run with the call and without it.
            "if std::env::var_os(\"SKIP\").is_none() { xianyun_mcp::serve_if_asked::<Cli>(); }
            std::hint::black_box(<Cli as clap::Parser>::parse());",
        ),
    };
    let mut source = format!("{derive} enum Cli {{\n");
    for index in 0..commands {
        writeln!(
            source,
            "/// Command number {index}
            {class} Command{index} {{
                /// What to act on
                target: String,
                /// How often
                #[arg(long)] times: Option<u32>,
                /// Say more
                #[arg(long)] verbose: bool,
            }},"
        )?;
    }
    writeln!(source, "}} fn main() {{ {main} }}")?;
    Ok(source)
}

fn compile(libraries: &Build, source: &Path, opt_level: u8) -> Result<()> {
    output(libraries.rustc(source)?.arg(format!("-Copt-level={opt_level}")).arg("-Cstrip=debuginfo"))
        .map(drop)
}
