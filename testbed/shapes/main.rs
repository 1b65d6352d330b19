//! A CLI with every shape that clap's derive has. It prints what it parsed, as JSON.

use std::collections::BTreeMap;
use std::num::NonZeroU8;
use std::path::PathBuf;

use clap::{ArgAction, ArgGroup, Args, Parser, Subcommand, ValueEnum};
use renamed::{Json, Mcp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

type Port = u16;
type Order = Json<OrderFields>;
const ALIAS: &str = "by-constant";

#[derive(Parser, Mcp, Serialize)]
#[command(name = "shapes")]
#[mcp(expose, read_only, name = "root")]
struct Cli {
    #[arg(short, global = true, action = ArgAction::Count)]
    verbose: u8,
    #[arg(long, global = true)]
    #[mcp(exclude)]
    config: Option<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand, Mcp, Serialize)]
enum Command {
    #[mcp(expose, read_only)]
    Unit,
    /// Takes options
    ///
    /// Of every type.
    #[mcp(expose, read_only)]
    Options(Box<Options>),
    #[mcp(expose, read_only)]
    Positionals { first: Option<String>, second: Option<i32>, rest: Vec<String> },
    #[mcp(expose, read_only)]
    Wrapper {
        program: String,
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    #[mcp(expose, read_only)]
    Trailing {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    #[mcp(expose, read_only)]
    Lists {
        #[arg(long, value_delimiter = ',')]
        tags: Vec<String>,
        #[arg(long, num_args = 2, allow_negative_numbers = true)]
        point: Vec<i8>,
        #[arg(long, num_args = 1.., action = ArgAction::Set)]
        files: Vec<String>,
        #[arg(long, default_values = ["a", "b"])]
        preset: Vec<String>,
        #[arg(long)]
        #[serde(serialize_with = "at_most_one")]
        colour: Option<Option<String>>,
        #[arg(default_value = "here")]
        target: String,
    },
    #[mcp(expose, read_only)]
    #[command(group = ArgGroup::new("which").args(["all", "name"]).required(true))]
    Either {
        #[arg(long)]
        all: bool,
        #[arg(long)]
        name: Option<String>,
    },
    #[mcp(expose, read_only)]
    Corners {
        #[arg(long, required = true, conflicts_with = "everything")]
        only: Option<String>,
        #[arg(long)]
        everything: bool,
        #[arg(long, num_args = 0, default_missing_value = "fast", default_value = "slow")]
        speed: String,
        #[arg(long, value_parser = clap::value_parser!(u64).range(1..=10 << 40))]
        bytes: Option<u64>,
    },
    #[mcp(expose, read_only)]
    Marked {
        #[arg(long)]
        #[mcp(fixed = true)]
        dry_run: bool,
        #[arg(long, overrides_with = "dry_run")]
        for_real: bool,
        #[arg(long)]
        #[mcp(fixed = "json")]
        output: String,
        #[arg(long, hide = true)]
        debug: bool,
        #[arg(skip)]
        skipped: u8,
        #[arg(from_global)]
        verbose: u8,
        #[command(flatten)]
        #[mcp(exclude)]
        foreign: Foreign,
    },
    #[mcp(expose, read_only)]
    Nested {
        #[arg(long)]
        #[serde(serialize_with = "inside")]
        order: Order,
    },
    /// Is a tool, and has tools below it
    #[mcp(expose, read_only)]
    Remote {
        host: Option<String>,
        #[command(subcommand)]
        action: Option<Action>,
    },
    #[mcp(gated)]
    #[command(subcommand)]
    Admin(Action),
    #[mcp(expose)]
    #[command(flatten)]
    Flat(Flat<i16>),
    #[mcp(exclude)]
    #[command(subcommand)]
    Private(Underived),
    #[mcp(expose, read_only)]
    #[command(name = ALIAS)]
    Constant,
    #[mcp(expose, read_only, name = "dotted")]
    #[command(name = "a.b")]
    Dotted,
    #[cfg(any())]
    Absent,
    #[command(skip)]
    #[expect(dead_code)]
    Skipped,
    #[mcp(exclude)]
    #[command(external_subcommand)]
    External(Vec<String>),
}

#[derive(Args, Mcp, Serialize)]
struct Options {
    #[arg(long)]
    text: Option<String>,
    #[arg(short)]
    short: Option<String>,
    #[arg(long)]
    list: Vec<String>,
    /// The port
    #[arg(long, default_value_t = 80)]
    port: Port,
    #[arg(long)]
    signed: Option<i64>,
    #[arg(long)]
    unsigned: Option<u64>,
    #[arg(long)]
    float: Option<f64>,
    #[arg(long)]
    flag: bool,
    #[arg(long = "no-cache", action = ArgAction::SetFalse)]
    cache: bool,
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    wait: bool,
    #[command(flatten)]
    rare: Rare,
}

#[derive(Args, Mcp, Serialize)]
struct Rare {
    #[arg(long, value_enum, default_value_t = Level::Low)]
    level: Level,
    #[arg(long, value_parser = kilobytes)]
    size: Option<u64>,
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..6))]
    stars: Option<u8>,
    #[arg(long)]
    positive: Option<NonZeroU8>,
    #[arg(long, id = "where")]
    path: Option<PathBuf>,
    #[arg(long)]
    r#type: Option<char>,
}

#[derive(Clone, ValueEnum, Serialize)]
enum Level {
    Low,
    VeryHigh,
}

#[derive(Args, Serialize)]
struct Foreign {
    #[arg(long)]
    token: Option<String>,
}

#[derive(Subcommand, Mcp, Serialize)]
enum Action {
    #[mcp(expose, read_only)]
    Show { item: Option<String> },
    #[mcp(gated)]
    Drop,
    #[mcp(exclude)]
    Shell,
}

#[derive(Subcommand, Mcp, Serialize)]
#[command(rename_all = "snake_case")]
enum Flat<T: Clone + Send + Sync + std::str::FromStr<Err = std::num::ParseIntError> + 'static> {
    #[mcp(expose, read_only)]
    SetUp {
        #[arg(long)]
        amount: Option<T>,
    },
    #[mcp(exclude)]
    Setup,
}

#[derive(Subcommand, Serialize)]
enum Underived {
    Anything,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct OrderFields {
    /// What to order
    item: String,
    count: Option<u8>,
    #[serde(default)]
    notes: BTreeMap<String, serde_json::Value>,
}

fn inside<S: serde::Serializer>(order: &Order, serializer: S) -> Result<S::Ok, S::Error> {
    order.0.serialize(serializer)
}

fn at_most_one<S: serde::Serializer>(
    flag: &Option<Option<String>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    flag.as_ref().map(Option::as_slice).serialize(serializer)
}

fn kilobytes(text: &str) -> Result<u64, &'static str> {
    text.strip_suffix("KB")
        .and_then(|number| number.parse::<u64>().ok()?.checked_mul(1000))
        .ok_or("expected a size such as 10KB")
}

fn main() {
    let cli: Cli = renamed::parse_or_serve();
    println!("{}", serde_json::json!(cli));
}
