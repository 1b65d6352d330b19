//! The commands of docs/guide.md, typed at a terminal in a repository that xianyun has never seen.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use super::*;
use crate::support::XIANYUN;
use crate::support::island::{on_island, shell};

#[test]
fn the_guide_leads_to_a_verdict_and_a_confirmation() {
    on_island(|| {
        let repository = Sandbox::new().project("shop", "");
        if !repository.can_run_pods() {
            return;
        }
        let (example, root) =
            (Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/shop"), repository.root().display());
        shell(&format!("cp -r {}/. {root}; rm {root}/xianyun.yaml", example.display()));
        std::fs::create_dir(repository.sandbox.bin()).unwrap();
        std::os::unix::fs::symlink(XIANYUN, repository.sandbox.bin().join("xianyun")).unwrap();

        let mut screen = String::new();
        for block in include_str!("../../docs/guide.md").split("```sh\n").skip(1) {
            let commands = format!("set -e\n{}", block.split("```").next().unwrap());
            // `script` gives them a terminal.
            let mut terminal = repository.program("script");
            terminal.args(["-qec", &commands, "/dev/null"]).env("SHELL", "/bin/sh").env("NO_COLOR", "1");
            let mut typed = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let mut keyboard = typed.stdin.take().unwrap();
            keyboard.write_all(b"y\n").unwrap();
            let output = typed.wait_with_output().unwrap();
            screen += &String::from_utf8_lossy(&output.stdout);
            assert!(output.status.success(), "{commands}\n{screen}");
        }
        assert_has(
            &screen,
            &["use the network", "building ", "verify passed", "cannot be undone", "is destroyed"],
        );
    });
}
