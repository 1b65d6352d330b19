use clap::Parser;
use xianyun_mcp::{Application, BoxError, Mcp, Review};

#[derive(Parser, Mcp)]
#[mcp(handlers = Commands)]
enum Cli {
    #[mcp(expose)]
    Migrate { file: String },
}

struct Shop;

impl Application for Shop {
    type Error = BoxError;
}

impl Commands for Shop {
    async fn review_migrate(&self, _file: &String) -> Result<Review, BoxError> {
        Ok(Review::new().require_confirmation("This drops data."))
    }

    async fn migrate(&self, _file: String) -> Result<(), BoxError> {
        Ok(())
    }
}

fn main() {}
