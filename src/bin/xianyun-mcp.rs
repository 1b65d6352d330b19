//! The `xianyun-mcp` executable.

fn main() {}
