//! The Mcp derive of xianyun-mcp.
