//! Pins each compile error. When rustc rewords one, run with `TRYBUILD=overwrite` and read the diff.
//! `own-mcp-subcommand` points into the standard library, and is pinned for a toolchain without `rust-src`.

#[test]
fn each_mistake_gives_its_error_and_no_other() {
    let cases = trybuild::TestCases::new();
    // With a case that passes, trybuild builds instead of checking, which alone finds a clash with `mcp`.
    cases.pass("tests/pass/*.rs");
    cases.compile_fail("tests/ui/*.rs");
}
