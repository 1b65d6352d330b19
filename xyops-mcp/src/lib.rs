//! A CLI and MCP server for the xyOps job scheduler.
