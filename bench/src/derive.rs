//! What the derive, with its handlers and its check of the root, adds to `cargo check`.

use std::fs;

use anyhow::Result;

use crate::Options;
use crate::build::{Build, output, processor_ms_of_children};
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

/// The number of enums, and of commands in each.
const SHAPES: [(usize, usize); 3] = [(1, 50), (10, 50), (1, 500)];

pub fn run(options: &Options) -> Result<()> {
    let libraries = Build::checked("xianyun-mcp")?;
    let folder = tempfile::tempdir()?;
    let mut times = SHAPES.map(|_| [Samples::default(), Samples::default()]);
    for _ in 0..options.rounds {
        for ((groups, commands), times) in SHAPES.into_iter().zip(&mut times) {
            for (is_derived, time) in [false, true].into_iter().zip(times) {
                let path = folder.path().join("large.rs");
                fs::write(&path, source(groups, commands, is_derived))?;
                let before = processor_ms_of_children()?;
                output(libraries.rustc(&path)?.arg("--emit=metadata"))?;
                time.push(processor_ms_of_children()? - before);
            }
        }
    }

    let added = times.each_ref().map(|[plain, derived]| derived.median() - plain.median());
    let rows = SHAPES.iter().zip(&times).zip(added).map(|(((groups, commands), [plain, derived]), added)| {
        [
            format!("{groups} x {commands}"),
            plain.cell(0, " ms"),
            derived.cell(0, " ms"),
            format!("{added:.0} ms"),
        ]
    });
    report::table(["enums x commands", "processor time, no derive", "with Mcp", "added"], rows);
    report::ratios([
        ("seconds added, 500 commands in 10 enums", added[1] / 1000.0, AtMost(1.5)),
        ("seconds added, 500 commands in one enum", added[2] / 1000.0, AtMost(1.5)),
    ]);
    Ok(())
}

/// clap's derive would drown ours in noise, so it is left out. Without ours the handlers are plain
/// methods, which nothing calls.
fn source(groups: usize, commands: usize, is_derived: bool) -> String {
    let derived = |code: String| if is_derived { code } else { String::new() };
    let (mut root, mut enums) = (String::new(), String::new());
    for group in 0..groups {
        let (mut variants, mut handlers) = (String::new(), String::new());
        for index in group * commands..(group + 1) * commands {
            let is_reviewed = index % 5 == 0;
            let more = if is_reviewed { "review, without(verbose)" } else { "" };
            let marks = derived(format!("#[mcp(expose, output = Done<{index}>, {more})]"));
            variants += &format!(
                "/// Command number {index}
                {marks} Command{index} {{
                    /// What to act on
                    target: String,
                    /// How often
                    times: Option<u32>,
                    /// Say more
                    verbose: bool,
                }},"
            );
            handlers += &format!(
                "async fn command{index}(&self, _: String, _: Option<u32>, _: bool)
                    -> Result<Done<{index}>, BoxError> {{ Ok(Done) }}"
            );
            if is_reviewed {
                handlers += &format!(
                    "async fn review_command{index}(&self, _: &String, _: &Option<u32>, _: &bool)
                        -> Result<Review, BoxError> {{ Ok(Review::new()) }}"
                );
            }
        }
        let derive = derived(format!("#[derive(Mcp)] #[mcp(handlers = Commands{group})]"));
        let of_trait = derived(format!("Commands{group} for"));
        enums += &format!("{derive} enum Group{group} {{ {variants} }} impl {of_trait} App {{ {handlers} }}");
        root += &format!("{} Group{group}(Group{group}),", derived("#[mcp(expose, handlers)]".into()));
    }
    let derive = derived("#[derive(Mcp)] #[mcp(root, handlers)]".into());
    let dispatch = derived("cli.run(&App).await;".into());
    format!(
        "use xianyun_mcp::*;
        {derive} enum Cli {{ {root} }}
        {enums}
        #[derive(schemars::JsonSchema)] struct Done<const N: usize>;
        struct App;
        impl Application for App {{ type Error = BoxError; }}
        impl<T> Report<T> for App {{ fn report(&self, _: T) -> Result<u8, BoxError> {{ Ok(0) }} }}
        async fn run(cli: Cli) {{ {dispatch} }}
        fn main() {{}}"
    )
}
