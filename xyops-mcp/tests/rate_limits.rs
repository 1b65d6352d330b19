//! Keys that may make only a few requests a second.

use serde_json::json;

use crate::stand_in::{Misbehavior, WRITER};
use crate::support::{Site, assert_fails, data, event};

fn limited_to(requests: usize) -> Site {
    let site = Site::new();
    site.add_event("backup", json!({}));
    site.xyops.state().max_per_second = Some(requests);
    site
}

#[test]
fn a_read_waits_and_goes_on() {
    let options = data(limited_to(1).client(WRITER).call("get_event_options", json!({})));
    assert_eq!(options["plugins"]["total"], 1);
}

#[test]
fn a_write_waits_for_a_second_that_its_reads_have_not_used_up() {
    // An update reads six times, so with a limit of 6 only its write would be refused.
    for limit in [1, 6] {
        let site = limited_to(limit);
        let arguments = json!({"id": "backup", "revision": 1, "changes": {"notes": "New"}});
        data(site.client(WRITER).call("update_event", arguments));
        assert_eq!(site.writes(), ["update_event"]);
    }
}

#[test]
fn a_command_at_a_terminal_waits_too() {
    let site = limited_to(2);
    let output = site.command(WRITER, &["create-event", &event("new").to_string()]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_refused_write_is_not_sent_again_and_later_ones_keep_to_the_limit() {
    let site = limited_to(1);
    let refusal = json!({"code": "rate", "description": "over the rate limit"}).to_string();
    site.xyops.fail_next("create_ticket", Misbehavior::Reply("429 Too Many".into(), refusal));
    let mut client = site.client(WRITER);
    let mut create = || client.call("create_ticket", json!({"ticket": {"subject": "S"}}));
    assert_fails(create(), "Nothing was changed");
    data(create());
    data(create());
    assert_eq!(site.writes().len(), 3);
}
