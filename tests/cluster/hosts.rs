//! `update-etc-hosts`.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::json;
use testbed::{accept, decline};

use crate::support::{HOSTS, Run, Sandbox, assert_has};

const BLOCK: &str = "# BEGIN xianyun shop\n127.0.0.1 shop.test\n# END xianyun shop\n";

fn hosts(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.hosts_file()).unwrap()
}

#[test]
fn a_decline_changes_nothing_and_an_accept_writes_the_lines_shown() {
    let sandbox = Sandbox::new();
    let project = sandbox.project("shop", "hostnames: [shop.test]");
    let mut client = project.mcp();
    let reply = client.call_answering("update-etc-hosts", json!({}), |_| decline());
    assert_eq!(reply.exit_code(), 1);
    assert_has(reply.stderr(), &["aborted at the user's request", "xianyun update-etc-hosts"]);
    assert_eq!(hosts(&sandbox), HOSTS);

    let reply = client.call_answering("update-etc-hosts", json!({}), |question| {
        assert_has(question, &["Add", "127.0.0.1 shop.test", sandbox.hosts_file().to_str().unwrap()]);
        accept()
    });
    assert_eq!(reply.data()["lines"], json!(["127.0.0.1 shop.test"]));
    assert_eq!(hosts(&sandbox), format!("{HOSTS}{BLOCK}"));

    client.call_answering("update-etc-hosts", json!({"remove": true}), |question| {
        assert_has(question, &["Remove", "127.0.0.1 shop.test"]);
        accept()
    });
    assert_eq!(hosts(&sandbox), HOSTS);

    let finished = sandbox.audit().into_iter().filter(|record| record["event"] == "finished");
    let outcomes: Vec<_> =
        finished.map(|record| record["confirmation"].clone()).filter(|outcome| outcome != "asked").collect();
    assert_eq!(outcomes, ["declined", "accepted", "accepted"]);
}

#[test]
fn only_the_projects_own_block_changes() {
    let sandbox = Sandbox::new();
    let other = b"# caf\xe9\n# BEGIN xianyun shop-2\n127.0.0.1 two.test\n# END xianyun shop-2\n";
    let around = |block: &str| [HOSTS.as_bytes(), block.as_bytes(), other].concat();
    fs::write(sandbox.hosts_file(), around(&BLOCK.replace("shop.test", "a-long-old-name.test"))).unwrap();
    let inode = sandbox.hosts_file().metadata().unwrap().ino();
    let project = sandbox.project("shop", "hostnames: [Shop.Test, shop.test]");
    assert_eq!(project.json(&["update-etc-hosts", "--yes"])["changed"], true);
    assert_eq!(project.json(&["update-etc-hosts", "--yes"])["changed"], false);
    assert_eq!(fs::read(sandbox.hosts_file()).unwrap(), around(BLOCK));
    assert_eq!(sandbox.hosts_file().metadata().unwrap().ino(), inode, "a mounted file cannot be replaced");
}

#[test]
fn the_file_keeps_the_form_it_was_saved_in() {
    let sandbox = Sandbox::new();
    let project = sandbox.project("shop", "hostnames: [shop.test]");
    let crlf = |text: &str| text.replace('\n', "\r\n");
    let cases = [
        (String::new(), BLOCK.to_owned()),
        (HOSTS.trim_end().to_owned(), format!("{HOSTS}{BLOCK}")),
        (crlf(HOSTS), crlf(&format!("{HOSTS}{BLOCK}"))),
        (crlf(BLOCK), crlf(BLOCK)),
        (format!("\u{feff}{BLOCK}"), format!("\u{feff}{BLOCK}")),
    ];
    for (before, after) in cases {
        fs::write(sandbox.hosts_file(), before).unwrap();
        project.ok(&["update-etc-hosts", "--yes"]);
        assert_eq!(hosts(&sandbox), after);
    }
}

#[test]
fn a_block_with_no_end_is_left_for_a_person() {
    let sandbox = Sandbox::new();
    let broken = format!("# BEGIN xianyun shop\n{HOSTS}");
    fs::write(sandbox.hosts_file(), &broken).unwrap();
    let error = sandbox.project("shop", "").fails(&["update-etc-hosts", "--remove", "--yes"]);
    assert_has(&error, &["# END xianyun shop", "by hand"]);
    assert_eq!(hosts(&sandbox), broken);
}

#[test]
fn a_user_who_may_not_write_gets_the_sudo_line() {
    let sandbox = Sandbox::new();
    let project = sandbox.project("shop", "hostnames: [shop.test]");
    let user = project.ordinary_user();
    fs::set_permissions(sandbox.hosts_file(), fs::Permissions::from_mode(0o444)).unwrap();
    let error = Run::of(&mut user.command(&["update-etc-hosts", "--yes"])).fails();
    assert_has(
        &error,
        &["sudo ", &format!("--config {}/xianyun.yaml update-etc-hosts", project.root().display())],
    );
    assert_eq!(hosts(&sandbox), HOSTS);
}
