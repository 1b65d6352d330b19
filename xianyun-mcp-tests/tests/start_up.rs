//! Mistakes that no macro can see. `assert_valid` finds what would stop the server.

use clap::{Args, Parser, Subcommand};
use renamed::{Builder, Mcp, assert_valid};

use crate::support::assert_has;

#[track_caller]
fn assert_problems<C: Parser + Mcp>(parts: &[&str]) {
    assert_panics(assert_valid::<C>, parts);
}

#[track_caller]
fn assert_panics(check: fn(), parts: &[&str]) {
    let panic = std::panic::catch_unwind(check).expect_err("it is invalid");
    assert_has(panic.downcast_ref::<String>().unwrap(), parts);
}

#[derive(Subcommand, Mcp)]
enum Inner {
    #[mcp(gated)]
    B {
        #[arg(long)]
        name: Option<String>,
    },
}

#[test]
fn one_name_for_two_commands() {
    #[derive(Parser, Mcp)]
    #[command(name = "app")]
    enum Cli {
        #[mcp(expose)]
        #[command(name = "a_b")]
        Flat,
        #[mcp(expose)]
        #[command(subcommand)]
        A(Inner),
    }
    assert_problems::<Cli>(&["`app a_b` and `app a b` are both the tool `a_b`"]);
}

#[test]
fn names_that_clients_refuse() {
    #[derive(Parser, Mcp)]
    #[command(name = "app")]
    enum Cli {
        #[mcp(expose)]
        #[command(name = "a.b")]
        Dotted {
            #[arg(id = "a file")]
            file: String,
        },
        #[mcp(expose)]
        #[command(subcommand, name = "a-name-that-is-just-short-enough-until-a-subcommand-is-added-to")]
        Long(Inner),
        #[mcp(exclude)]
        Mcp,
    }
    assert_problems::<Cli>(&[
        "`app a.b` would be the tool",
        "added-to b` would be the tool",
        "input name `a file`",
        "named `mcp`",
    ]);
}

#[test]
fn one_input_name_at_two_levels() {
    #[derive(Parser, Mcp)]
    #[command(name = "app")]
    struct Cli {
        #[arg(long)]
        name: Option<String>,
        #[command(subcommand)]
        command: Inner,
    }
    assert_problems::<Cli>(&["input `name` from both `app` and `app b`"]);
}

#[test]
fn required_arguments_that_nobody_can_supply() {
    #[derive(Args)]
    struct Foreign {
        #[arg(long)]
        key: String,
    }
    #[derive(Parser, Mcp)]
    #[mcp(expose)]
    struct Cli {
        #[arg(long, hide = true)]
        hidden: String,
        #[arg(long)]
        #[mcp(fixed = "many")]
        count: u8,
        #[command(flatten)]
        #[mcp(exclude)]
        foreign: Foreign,
    }
    assert_problems::<Cli>(&["requires `hidden`", "requires `key`", "`count` takes an integer"]);
}

#[test]
fn a_class_missing_from_a_root_or_misplaced_below_it() {
    #[derive(Parser, Mcp)]
    struct Plain {}
    assert_problems::<Plain>(&["`Plain` has no subcommands"]);

    #[derive(Args, Mcp)]
    #[mcp(gated)]
    struct Destroy {}
    #[derive(Parser, Mcp)]
    enum Cli {
        #[mcp(expose)]
        Destroy(Destroy),
    }
    assert_problems::<Cli>(&["the struct `Destroy` has a class"]);
}

#[test]
fn a_parents_required_argument_may_be_waived_by_its_subcommands() {
    #[derive(Parser, Mcp)]
    #[command(args_conflicts_with_subcommands = true)]
    struct Cli {
        #[arg(hide = true, required = true)]
        name: Option<String>,
        #[command(subcommand)]
        command: Option<Inner>,
    }
    assert_valid::<Cli>();
}

#[test]
fn fixed_values_that_clap_would_refuse() {
    #[derive(clap::ValueEnum, Clone)]
    enum Format {
        Json,
    }
    #[derive(Parser, Mcp)]
    enum Cli {
        #[mcp(expose)]
        List {
            required: String,
            #[arg(long)]
            #[mcp(fixed = "jsno")]
            format: Option<Format>,
        },
        #[mcp(expose)]
        Show {
            #[arg(long, requires = "raw")]
            #[mcp(fixed = true)]
            json: bool,
            #[arg(long)]
            #[mcp(exclude)]
            raw: bool,
        },
        #[mcp(expose, fixed(json = true, plain = true))]
        Diff {
            #[arg(long)]
            json: bool,
            #[arg(long, conflicts_with = "json")]
            plain: bool,
        },
        #[mcp(expose, only())]
        #[group(required = true)]
        Pick {
            #[arg(long)]
            one: bool,
        },
    }
    assert_problems::<Cli>(&[
        "invalid value 'jsno' for 'format'",
        "`show` can never run: its fixed arguments need `raw`",
        "'json' cannot be used with 'plain'",
        "`pick` can never run: it requires one of `one`",
    ]);
}

#[test]
fn fixed_values_that_only_lack_a_calls_inputs_are_valid() {
    #[derive(Parser, Mcp)]
    enum Cli {
        #[mcp(expose, fixed(count = 3))]
        Take { name: Option<std::net::IpAddr>, count: Option<u8> },
        #[mcp(expose, fixed(json = true))]
        Show {
            #[arg(long, requires = "item")]
            json: bool,
            #[arg(long)]
            item: Option<String>,
            #[arg(long, required_unless_present = "item")]
            #[mcp(exclude)]
            file: Option<String>,
        },
    }
    assert_valid::<Cli>();
}

#[test]
fn marks_that_name_no_argument() {
    #[derive(Parser, Mcp)]
    enum Cli {
        #[mcp(expose, without(forse), also(expose, name = "b", fixed(nothing = 1), only("other")))]
        Up {
            #[arg(long)]
            force: bool,
        },
    }
    assert_problems::<Cli>(&[
        "name `forse`, which is not one",
        "did you mean `force`",
        "`nothing`",
        "`other`",
    ]);
}

#[test]
fn a_groups_marks_need_only_one_command_that_has_the_argument() {
    #[derive(Subcommand, Mcp)]
    enum Below {
        #[mcp(expose)]
        Plain,
        #[mcp(expose)]
        #[command(flatten)]
        More(Inner),
    }
    #[derive(Parser, Mcp)]
    enum Cli {
        #[mcp(expose, without(name))]
        #[command(subcommand)]
        Group(Below),
    }
    assert_valid::<Cli>();
}

#[test]
fn marks_that_cannot_work_where_they_are() {
    #[derive(Subcommand, Mcp)]
    #[mcp(command = "agent")]
    enum Below {
        #[mcp(expose, stdin)]
        Read {
            #[arg(long)]
            stdin: bool,
        },
        #[mcp(expose, without(name))]
        Greet { name: String },
    }
    #[derive(Parser, Mcp)]
    enum Cli {
        #[mcp(expose, stdin)]
        Group {
            #[command(subcommand)]
            below: Below,
        },
    }
    assert_problems::<Cli>(&[
        "is not the root type",
        "requires a subcommand, so it is no tool",
        "needs the input name `stdin`",
        "requires `name`",
    ]);
}

#[test]
fn a_builder_that_lacks_what_its_tools_need() {
    #[derive(Parser, Mcp)]
    enum Cli {
        #[mcp(expose, review, in_process)]
        Up,
    }
    fn complete() -> Builder<Cli> {
        Builder::new().reviewer(|_, _| async { Ok(renamed::Review::new()) }).handler(|_, _| async { Ok(()) })
    }
    complete().assert_valid();
    assert_panics(|| Builder::<Cli>::new().assert_valid(), &["no reviewer", "no handler"]);
    assert_panics(|| complete().default_setting("timeout", 5).assert_valid(), &["a duration with its unit"]);
    assert_panics(|| complete().setting("port", 1, "").assert_valid(), &["`port`, which exists already"]);
}
