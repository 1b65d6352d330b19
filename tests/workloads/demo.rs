//! The README's demo.

use std::path::Path;

use super::*;
use crate::support::Run;

fn demo(folder: &TestProject, arguments: &[&str]) -> Run {
    let mut script = folder.program(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/demo"));
    // pip finds its settings, and a version manager its Python, through the real home folder.
    script.envs(std::env::var_os("HOME").map(|home| ("HOME", home))).env_remove("XDG_CONFIG_HOME");
    Run::of(script.env("XIANYUN_DEMO_SERVER", XIANYUN_MCP).env("TMPDIR", folder.root()).args(arguments))
}

#[test]
fn the_demo_plays_the_loop_and_heeds_the_answer() {
    let folder = Sandbox::new().project("demo", "");
    if !folder.can_run_pods() {
        return;
    }
    let leftovers = || std::fs::read_dir(folder.root()).unwrap().count() - 1;
    assert_has(&demo(&folder, &[]).expect_code(2).stderr, &["--answer yes"]);

    let told = demo(&folder, &["--answer", "no"]);
    let removal = told.stdout.lines().find(|line| line.starts_with("env XIANYUN_HOME="));
    let removed = removal.map(|line| Run::of(folder.program("sh").args(["-c", line])));
    let story = [
        "\"passed\": true",
        "outdated",
        "crash_loop",
        "/pagse",
        "> checkpoint_restore",
        "cannot be undone",
        "aborted at the user's request",
    ];
    assert_has(&told.ok(), &story);
    assert_has(&removed.unwrap().ok(), &["destroyed"]);
    assert_eq!(leftovers(), 0);

    assert_has(
        &demo(&folder, &["--answer", "yes", "--short"]).ok(),
        &["Go ahead? [y/N] yes", "\"state\": \"absent\""],
    );
    assert_eq!(leftovers(), 0);
}
