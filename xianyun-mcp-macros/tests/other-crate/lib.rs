//! Commands that the derive's tests take from another crate.

/// About the stock.
#[derive(clap::Subcommand, xianyun_mcp::Mcp)]
#[mcp(handlers = StockCommands)]
pub enum Stock {
    /// Count it
    #[mcp(expose, read_only)]
    Count {
        /// Only here
        warehouse: Option<String>,
    },
}
