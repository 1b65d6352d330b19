//! The `xianyun` executable.

fn main() {}
