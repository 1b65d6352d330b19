//! Pins each compile error. When rustc rewords one, run with `TRYBUILD=overwrite` and read the diff.

#[test]
fn each_mistake_gives_its_error_and_no_other() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
