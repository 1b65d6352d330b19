//! The `xianyun` executable.

fn main() -> std::process::ExitCode {
    xianyun::main(xianyun::WithoutArguments::ShowsHelp)
}
