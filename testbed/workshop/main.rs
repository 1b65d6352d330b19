//! A CLI for the library's tests. Its effects are files in the working directory.

mod cli;

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::process::{self, ExitCode};
use std::time::Duration;
use std::{env, thread};

use renamed::{BoxError, Builder, Review};

use crate::cli::{Cli, Command, Hang, Job, Print};

const NOISE: &[u8] = b"\x1b[31mred\x1b[0m \xff noise\n";
const POLL: Duration = Duration::from_millis(20);

// Inside a runtime on purpose: `parse_or_serve` has to work there too.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, BoxError> {
    let mut builder = Builder::<Cli>::new()
        .instructions("Call `status` first.")
        .hide_env("WORKSHOP_KEY")
        .redact("the-workshops-own-secret")
        .integer_setting("page_size", 25, 1..=100, "Rows in a page")
        .handler(|cli, cx| async move {
            let Command::Inner(job) = cli.command else { return Err("not an in-process command".into()) };
            if let Job::Surroundings = job {
                writeln!(
                    cx.stdout(),
                    "caller={} page_size={:?}",
                    cx.caller(),
                    cx.integer_setting("page_size")
                )?;
            }
            run(job, cx.fingerprint(), cx.stdout(), cx.stderr()).await
        });
    if env::var_os("WORKSHOP_WITHOUT_REVIEWER").is_none() {
        builder = builder.reviewer(|_, _| async { review() });
    }
    if let Ok(limit) = env::var("WORKSHOP_CHANGE_LIMIT") {
        builder = builder.default_setting("max_unconfirmed_changes", limit.parse::<u32>()?);
    }
    if env::var_os("WORKSHOP_PASSES_BEARER").is_some() {
        builder = builder.pass_bearer_through();
    }

    match builder.parse_or_serve().command {
        Command::Child(job) | Command::Inner(job) => {
            let fingerprint = renamed::reviewed_fingerprint();
            return Ok(run(job, fingerprint.as_deref(), io::stdout(), io::stderr()).await?.into());
        }
        Command::Ask => {
            review()?.ask_at_terminal("Applies the plan.")?;
            append("marks", "asked")?;
        }
        Command::Shell => append("marks", "shell")?,
        Command::Linger { noisy: true } => io::stdout().write_all(NOISE)?,
        Command::Linger { noisy: false } => {
            append("pids", &process::id().to_string())?;
            // Also ends when its test's folder is deleted.
            while Path::new("pids").exists() {
                thread::sleep(POLL);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn review() -> Result<Review, BoxError> {
    let plan = fs::read_to_string("plan").map_err(|error| format!("cannot read the plan: {error}"))?;
    // Lets a test change the file in the moment between a review and its command.
    let _ = fs::rename("next-plan", "plan");
    let review = Review::new().detail("Plan", &plan).fingerprint(&plan);
    let review = if plan.contains("dry") { review.unchanging() } else { review };
    Ok(if plan.contains("risky") { review.require_confirmation("The plan is risky.") } else { review })
}

async fn run(
    job: Job,
    fingerprint: Option<&str>,
    mut out: impl Write,
    mut err: impl Write,
) -> Result<u8, BoxError> {
    match job {
        Job::Status => writeln!(out, "all is well")?,
        Job::Print(print) | Job::Report(print) => return Ok(self::print(&print, out, err)?),
        Job::Surroundings => {
            writeln!(out, "stdin={:?}", io::read_to_string(io::stdin())?)?;
            env::vars().try_for_each(|(name, value)| writeln!(out, "{name}={value}"))?;
        }
        Job::Mark { text } => append("marks", &text)?,
        Job::Wipe { target, yes: true } => append("marks", &format!("wiped {target}"))?,
        Job::Wipe { yes: false, .. } => return Err("refusing without --yes".into()),
        Job::Apply { .. } => match fs::read_to_string("plan")? {
            plan if fingerprint.is_some_and(|reviewed| reviewed != plan) => {
                return Err("the plan changed since its review".into());
            }
            plan => append("marks", &format!("applied {plan}"))?,
        },
        Job::Hang(options) | Job::Rush(options) => hang(&options, out, err).await?,
        Job::Detach => drop(grandchild(false).spawn()?),
        Job::Panic => panic!("the workshop fell down"),
        Job::Login { password, panic: true, .. } => panic!("bad password {password}"),
        Job::Login { password, pin, extra, salt, .. } => {
            append("marks", &password)?;
            writeln!(out, "{password} {password:?} {pin:?} {extra:?} {salt}")?;
            writeln!(err, "{}", serde_json::json!(password))?;
        }
    }
    Ok(0)
}

fn print(print: &Print, mut out: impl Write, mut err: impl Write) -> io::Result<u8> {
    for _ in 0..print.times {
        out.write_all(print.out.as_bytes())?;
        err.write_all(print.err.as_bytes())?;
    }
    err.write_all(print.last.as_bytes())?;
    if print.noisy {
        out.write_all(NOISE)?;
        println!("straight to the process's standard output");
        grandchild(false).arg("--noisy").status()?;
    }
    Ok(print.code)
}

async fn hang(options: &Hang, mut out: impl Write, mut err: impl Write) -> io::Result<()> {
    writeln!(out, "so far so good")?;
    if options.stubborn {
        grandchild(true).spawn()?;
    }
    append("pids", &process::id().to_string())?;
    let mut step = 0;
    while !Path::new("release").exists() && Path::new("pids").exists() {
        step += 1;
        writeln!(err, "step {step}")?;
        if options.blocking {
            thread::sleep(POLL);
        } else {
            tokio::time::sleep(POLL).await;
        }
    }
    Ok(())
}

fn grandchild(ignores_term: bool) -> process::Command {
    let this = env::current_exe().expect("this executable");
    let mut command = process::Command::new(&this);
    if ignores_term && cfg!(unix) {
        command = process::Command::new("/bin/sh");
        command.args(["-c", "trap '' TERM; exec \"$0\" \"$@\""]).arg(this);
    }
    command.arg("linger");
    command
}

fn append(file: &str, line: &str) -> io::Result<()> {
    OpenOptions::new().create(true).append(true).open(file)?.write_all(format!("{line}\n").as_bytes())
}
