//! How the derive and start-up grow with the number of commands.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::build::{Build, output};
use crate::client::{Client, isolated};
use crate::report::Target::AtMost;
use crate::report::{self, Samples};
use crate::{Options, ordinary};

/// What a generated enum derives. clap's derive takes ten times as long as ours, and would drown it
/// in noise, so it is left out of what is timed.
#[derive(Clone, Copy, Debug)]
enum Derives {
    Nothing,
    Mcp,
    Clap,
    Both,
}

struct Generated {
    commands: usize,
    plain: PathBuf,
    derived: PathBuf,
    program: PathBuf,
    plain_check: Samples,
    derived_check: Samples,
    start: Samples,
    list_bytes: usize,
}

pub fn run(options: &Options, opt_level: u8) -> Result<()> {
    let libraries = Build::new("xianyun-mcp")?;
    let folder = tempfile::tempdir()?;
    let mut sizes = [Generated::new(50, folder.path())?, Generated::new(500, folder.path())?];

    for _ in 0..options.rounds {
        for size in &mut sizes {
            for (source, samples) in
                [(&size.plain, &mut size.plain_check), (&size.derived, &mut size.derived_check)]
            {
                let mut check = rustc(&libraries, source)?;
                let start = Instant::now();
                output(check.arg("--emit=metadata"))?;
                samples.push_ms(start.elapsed());
            }
        }
    }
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
        ["commands", "check, no derive", "check, with Mcp", "derive time", "start to tools/list", "list"],
        sizes.iter().map(|size| {
            let [plain, derived, added] =
                [size.plain_check.least(), size.derived_check.least(), size.derive_time()]
                    .map(|time| format!("{time:.0} ms"));
            [
                size.commands.to_string(),
                plain,
                derived,
                added,
                size.start.cell(2, " ms"),
                format!("{} bytes", size.list_bytes),
            ]
        }),
    );
    let [small, large] = &sizes;
    eprintln!("Building the CLI of {} commands with clap alone", large.commands);
    let plain = folder.path().join("Clap.rs");
    fs::write(&plain, source(large.commands, Derives::Clap)?)?;
    compile(&libraries, &plain, opt_level)?;
    ordinary::run(options, &plain.with_extension(""), &large.program.with_extension(""))?;
    ensure!(small.derive_time().min(large.derive_time()) > 0.0, "the machine is too noisy for a ratio");
    report::ratios([
        ("derive time, 500 / 50", large.derive_time() / small.derive_time(), AtMost(12.0)),
        ("start, 500 / 50", large.start.median() / small.start.median(), AtMost(12.0)),
    ]);
    Ok(())
}

impl Generated {
    fn new(commands: usize, folder: &Path) -> Result<Self> {
        let write = |derives| -> Result<PathBuf> {
            let path = folder.join(format!("{derives:?}{commands}.rs"));
            fs::write(&path, source(commands, derives)?)?;
            Ok(path)
        };
        let (plain, derived, program) =
            (write(Derives::Nothing)?, write(Derives::Mcp)?, write(Derives::Both)?);
        let [plain_check, derived_check, start] = Default::default();
        Ok(Self { commands, plain, derived, program, plain_check, derived_check, start, list_bytes: 0 })
    }

    fn derive_time(&self) -> f64 {
        self.derived_check.least() - self.plain_check.least()
    }
}

/// One flat enum, the shape in which anything quadratic would show most.
fn source(commands: usize, derives: Derives) -> Result<String> {
    let (derive, class, long, main) = match derives {
        Derives::Nothing => ("", "", "", ""),
        Derives::Mcp => ("#[derive(xianyun_mcp::Mcp)]", "#[mcp(expose)]", "", ""),
        Derives::Clap => (
            "#[derive(clap::Parser)] #[command(name = \"large\")]",
            "",
            "#[arg(long)]",
            "std::hint::black_box(<Cli as clap::Parser>::parse());",
        ),
        Derives::Both => (
            "#[derive(clap::Parser, xianyun_mcp::Mcp)] #[command(name = \"large\")]",
            "#[mcp(expose)]",
            "#[arg(long)]",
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
                {long} times: Option<u32>,
                /// Say more
                {long} verbose: bool,
            }},"
        )?;
    }
    writeln!(source, "}} fn main() {{ {main} }}")?;
    Ok(source)
}

fn compile(libraries: &Build, source: &Path, opt_level: u8) -> Result<()> {
    output(rustc(libraries, source)?.arg(format!("-Copt-level={opt_level}")).arg("-Cstrip=debuginfo"))
        .map(drop)
}

/// Without Cargo, whose own time and incremental cache would blur the figure.
fn rustc(libraries: &Build, source: &Path) -> Result<Command> {
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.args(["--edition=2024", "--cap-lints=allow"]).arg(source);
    rustc.arg("--out-dir").arg(source.parent().context("the source is in a folder")?);
    for name in ["clap", "xianyun_mcp"] {
        let library = libraries.file(name)?;
        rustc.arg(format!("--extern={name}={}", library.display()));
        rustc.arg("-L").arg(library.parent().context("the library is in a folder")?);
    }
    // The derive reads the manifest, for the name under which the library is a dependency.
    rustc.env("CARGO_MANIFEST_DIR", concat!(env!("CARGO_MANIFEST_DIR"), "/contestants"));
    Ok(rustc)
}
