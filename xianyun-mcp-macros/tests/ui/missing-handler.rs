use clap::Parser;
use xianyun_mcp::{Application, BoxError, Mcp};

#[derive(Parser, Mcp)]
#[mcp(handlers = Commands)]
enum Cli {
    #[mcp(expose)]
    Restock { item: String },
    #[mcp(exclude)]
    Shell,
}

struct Shop;

impl Application for Shop {
    type Error = BoxError;
}

impl Commands for Shop {}

fn main() {}
