//! examples/notes, from `up` to `destroy`, on an island with a mirror of stand-ins for its base images.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use testbed::eventually;
use testbed::real_clients::{Answer, Endpoint, RealClient, Session};

use super::apps::App;
use super::*;
use crate::support::island::{USER, on_island, shell};
use crate::support::{Run, page_at};

/// The report of a call that asks nobody.
#[track_caller]
fn call(client: &mut Session, tool: &str, arguments: Value, fails: bool) -> Value {
    let outcome = client.call(tool, arguments, Answer::Decline);
    assert!(outcome.questions.is_empty() && outcome.is_error == fails, "{outcome:#?}");
    outcome.structured["data"].clone()
}

#[track_caller]
fn confirm(client: &mut Session, tool: &str, words: &[&str]) {
    let outcome = client.call(tool, json!({}), Answer::Accept);
    assert!(!outcome.is_error, "{outcome:#?}");
    assert_has(&outcome.questions.concat(), words);
}

/// The first failure of a `deploy --verify`.
#[track_caller]
fn cause(client: &mut Session) -> Value {
    let report = call(client, "deploy", json!({"verify": true}), true);
    report.get("failures").unwrap_or(&report["verify"]["failures"]).clone()
}

#[test]
fn an_agent_edits_the_source_and_gets_a_verdict_unasked() {
    on_island(|| {
        let Some(notes) = App::copy("examples/notes") else { return };
        let server = notes.command(&["mcp", "start"]);
        let Some(mut client) = RealClient::Python2.connect(Endpoint::Stdio(&server)) else { return };
        let client = &mut client;
        confirm(client, "up", &["use the network"]);
        assert_eq!(call(client, "deploy", json!({}), false)["built"], json!(["api", "migrations", "words"]));
        assert_eq!(
            call(client, "verify", json!({}), false)["checks_passed"],
            json!(["page", "suite", "write"])
        );

        for round in 0..std::env::var("XIANYUN_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap()) {
            let sound = notes.edit(
                "api/app.py",
                "WORDS_URL = os.environ[",
                &format!("WORDS_URL = os.environ{round}["),
            );
            assert_eq!(call(client, "verify", json!({}), true)["failures"][0]["reason"], "outdated");
            let failure = call(client, "deploy", json!({}), true)["failures"][0].clone();
            assert_failure(
                &failure,
                "crash_loop",
                &["Traceback", "app.py", &format!("no attribute 'environ{round}'")],
            );
            notes.project.write("api/app.py", format!("{sound}# fixed in round {round}\n"));
            assert_eq!(call(client, "deploy", json!({}), false)["built"], json!(["api"]));
            call(client, "verify", json!({}), false);
        }

        for (file, old, new, words) in [
            (
                "words/words.py",
                "text.split()",
                "text.splitt()",
                &["Deployment notes/words", "no attribute 'splitt'"][..],
            ),
            (
                "words/words.py",
                r#"(("", "#,
                r#"(("127.0.0.1", "#,
                &["0.0.0.0", "source is in the folder words"],
            ),
            (
                "words/words.py",
                "text.split()",
                "text.split(\" \")",
                &["test_spaces_are_no_words", "7 != 2", r#""file":"tests/test_notes.py""#],
            ),
            (
                "migrations/schema.sql",
                "integer",
                "integer,,",
                &["Job notes/migrate", "syntax error", r#""file":"migrations/schema.sql""#],
            ),
            (
                "k8s/app/api.yaml",
                "valueFrom:\n                secretKeyRef: {name: db, key: password}",
                "value: guess",
                &["Deployment notes/api", "password authentication failed"],
            ),
        ] {
            let sound = notes.edit(file, old, new);
            assert_has(&cause(client).to_string(), words);
            notes.project.write(file, sound);
        }
        call(client, "deploy", json!({"verify": true}), false);

        let page = page_at(8080, "notes.test");
        assert_has(&page, &["buy some milk (3 words)"]);
        confirm(client, "down", &["Stops"]);
        call(client, "up", json!({}), false);
        eventually("the rows are back", || page_at(8080, "notes.test") == page);

        let requests = notes.mirror.requests();
        confirm(client, "destroy", &["cannot be undone"]);
        call(client, "up", json!({}), false);
        call(client, "deploy", json!({"deployers": ["migrate"]}), false);
        assert_eq!(notes.mirror.requests(), requests, "nothing was pulled again");
    });
}

#[test]
fn an_ordinary_user_runs_the_loop_and_leaves_nothing() {
    on_island(|| {
        let Some(notes) = App::copy("examples/notes") else { return };
        let folder = notes.project.sandbox.path();
        let own = folder.display();
        shell(&format!(
            "chown {USER}:{USER} {own} {own}/cache; chown -R {USER}:{USER} {own}/projects {own}/home"
        ));
        let run = |args: &[&str]| Run::of(notes.command(args).uid(USER).gid(USER));
        run(&["up", "--yes"]).ok();
        run(&["deploy", "--verify"]).ok();
        notes.edit("api/app.py", "</ul>", "</ul><p>edited</p>");
        // The island's user has no systemd session.
        assert_has(&run(&["deploy", "--verify"]).ok(), &["not checked: the node has no cgroups"]);
        assert_has(&page_at(8080, "notes.test"), &["edited"]);
        assert_has(&run(&["status"]).ok(), &["limits are not enforced"]);

        let processes = notes.project.sandbox.cluster_processes();
        run(&["destroy", "--yes"]).ok();
        assert!(!processes.is_empty() && !processes.into_iter().any(testbed::is_alive));
        assert!(!notes.project.sandbox.cluster_dir("notes").exists());
        assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains("/state/"));
        for entry in walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap) {
            assert!([0, USER].contains(&entry.path().symlink_metadata().unwrap().uid()), "{entry:?}");
        }
    });
}
