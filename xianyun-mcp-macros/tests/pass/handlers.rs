//! What `root` and `handlers` must let through.

use clap::{Arg, Args, Parser, Subcommand};
use xianyun_mcp::{Application, BoxError, Builder, Dispatch, Mcp, Review};

#[derive(Parser, Mcp)]
#[mcp(root, handlers = Roots)]
struct Cli {
    #[arg(long, global = true)]
    quiet: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand, Mcp)]
#[mcp(handlers = Commands)]
enum Command {
    /// A parent's argument, and a subcommand's
    #[mcp(expose, without(quiet, warehouse))]
    #[command(subcommand)]
    Stock(other_crate::Stock),
    /// A group is no tool, so its name is free
    #[mcp(expose, name = "stock")]
    Crate,
    /// Only clap knows these ids
    #[mcp(expose, without(added))]
    #[command(arg = Arg::new("added").long("added"))]
    Type,
    #[mcp(expose, without(features))]
    Build(#[mcp(foreign)] Features),
    #[mcp(expose)]
    #[command(flatten)]
    Respelt(Respelt),
    #[mcp(expose, name = "list-all")]
    Everything,
    #[mcp(expose, review)]
    #[command(subcommand)]
    Generic(Generic<Nothing>),
    #[command(skip)]
    Internal(u8, u8),
    #[command(external_subcommand)]
    #[mcp(exclude)]
    Other(Vec<String>),
}

#[derive(Args)]
struct Features {
    #[arg(long)]
    features: Vec<String>,
}

#[derive(Subcommand, Mcp)]
#[command(rename_all = "snake_case")]
#[mcp(handlers = Respelts)]
enum Respelt {
    #[mcp(expose)]
    ListAll,
}

#[derive(Subcommand, Mcp)]
#[mcp(handlers = Generics)]
enum Generic<T: Args + Send> {
    #[mcp(expose)]
    Go(T),
}

#[derive(Args, Mcp)]
struct Nothing {}

/// A CLI without subcommands
#[derive(Parser, Mcp)]
#[mcp(root, expose, review, handlers = Greeter)]
struct Greet {
    name: String,
}

struct Shop;

impl Application for Shop {
    type Error = BoxError;
}

macro_rules! handle {
    ($($name:ty { $($method:ident($($parameter:ty),*) -> $output:ty;)* })*) => {$(
        impl $name for Shop {
            $(async fn $method(&self, $(_: $parameter),*) -> Result<$output, BoxError> {
                Ok(Default::default())
            })*
        }
    )*};
}

handle! {
    Roots { cli(bool) -> (); }
    Commands {
        crate_() -> ();
        r#type() -> ();
        build(Features) -> ();
        everything() -> ();
        review_generic(&Generic<Nothing>) -> Review;
        internal(u8, u8) -> ();
        other(Vec<String>) -> ();
    }
    other_crate::StockCommands { count(Option<String>) -> (); }
    Respelts { list_all() -> (); }
    Generics<Nothing> { go(Nothing) -> (); }
    Greeter { review_greet(&String) -> Review; greet(String) -> (); }
}

fn main() {
    Builder::<Cli>::new().handlers(|_, _| Ok(Shop)).assert_valid();
    Builder::<Greet>::new().handlers(|_, _| Ok(Shop)).assert_valid();
    assert!(Command::Internal(1, 2).review(&Shop).is_none());
}
