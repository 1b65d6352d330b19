//! Serve any clap CLI over MCP, with a person's approval before anything destructive.
