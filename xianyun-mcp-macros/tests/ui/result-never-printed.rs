use clap::Parser;
use xianyun_mcp::{Application, BoxError, Mcp, Builder};

#[derive(Parser, Mcp)]
#[mcp(handlers = Commands)]
enum Cli {
    #[mcp(expose, read_only, output = u32)]
    Count,
}

struct Shop;

impl Application for Shop {
    type Error = BoxError;
}

impl Commands for Shop {
    async fn count(&self) -> Result<u32, BoxError> {
        Ok(3)
    }
}

fn main() {
    Builder::<Cli>::new().run(|_, _| Ok(Shop));
}
