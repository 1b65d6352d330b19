//! The `xianyun-mcp` executable: the whole CLI, which serves MCP when given no arguments.

fn main() -> std::process::ExitCode {
    xianyun::main(xianyun::WithoutArguments::Serves)
}
