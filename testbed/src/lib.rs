//! A CLI with awkward commands and a plain MCP client, for testing servers.
