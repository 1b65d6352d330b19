//! Mistakes that no macro can see. `assert_valid` finds what would stop the server.

use clap::{Args, Parser, Subcommand};
use renamed::{Mcp, assert_valid};

use crate::support::assert_has;

#[track_caller]
fn assert_problems<C: Parser + Mcp>(parts: &[&str]) {
    let panic = std::panic::catch_unwind(assert_valid::<C>).expect_err("it is invalid");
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
