use clap::Parser;
use xianyun_mcp::{Application, BoxError, Mcp};

#[derive(Parser, Mcp)]
#[mcp(handlers = Commands)]
enum Cli {
    #[mcp(expose, review)]
    Migrate { file: String },
}

struct Shop;

impl Application for Shop {
    type Error = BoxError;
}

impl Commands for Shop {
    async fn migrate(&self, _file: String) -> Result<(), BoxError> {
        Ok(())
    }
}

fn main() {}
