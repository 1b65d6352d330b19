//! Text reaches xyOps's storage as it was written, or is refused.

use serde_json::json;
use testbed::accept;

use crate::stand_in::WRITER;
use crate::support::{Site, assert_fails, data, event_with};

#[test]
fn a_change_to_a_ticket_that_starts_with_a_sign_is_refused() {
    let site = Site::new();
    let id = site.add_ticket();
    let mut client = site.client(WRITER);
    for changes in [
        json!({"body": "+1 to moving this to Sunday."}),
        json!({"subject": "-15% disk left"}),
        json!({"status": "-open"}),
        json!({"type": "+_issue"}),
    ] {
        assert_fails(
            client.call("update_ticket", json!({"id": id, "changes": changes})),
            "an edit of the old text",
        );
    }
    assert!(site.writes().is_empty());
}

#[test]
fn a_sign_is_kept_wherever_xyops_takes_it_for_text() {
    let site = Site::new();
    let mut client = site.client(WRITER);
    let created = data(client.call("create_ticket", json!({"ticket": {"subject": "-15% disk left"}})));
    let id = created["ticket"]["id"].as_str().unwrap();
    assert_eq!(data(client.call("comment_ticket", json!({"id": id, "body": "+1"})))["comment"]["body"], "+1");
    let changes = json!({"subject": " -15% disk left now", "body": "- an item"});
    data(client.call_answering("update_ticket", json!({"id": id, "changes": changes}), |_| accept()));
    let saved = site.saved_ticket(id);
    assert_eq!((&saved["subject"], &saved["body"]), (&changes["subject"], &changes["body"]));
}

#[test]
fn markdown_that_xyops_would_cut_as_html_is_refused() {
    let site = Site::new();
    let id = site.add_ticket();
    let mut client = site.client(WRITER);
    for body in
        ["`Vec<String>`", "<a\nhref='>'>", "a<br/>b", "<!-- x -->", "<?php ?>", "< Style >x< /style >"]
    {
        for (tool, arguments) in [
            ("create_ticket", json!({"ticket": {"subject": "S", "body": body}})),
            ("update_ticket", json!({"id": id, "changes": {"body": body}})),
            ("comment_ticket", json!({"id": id, "body": body})),
        ] {
            assert_fails(client.call(tool, arguments), "would cut out as HTML");
        }
    }
    assert!(site.writes().is_empty());
}

#[test]
fn brackets_that_are_no_html_pass_in_markdown() {
    let site = Site::new();
    let (id, body) = (site.add_ticket(), "If 1 < 2 > 0, mail <mei@shop.test> or see <https://shop.test/a>.");
    data(site.client(WRITER).call("comment_ticket", json!({"id": id, "body": body})));
    assert_eq!(site.xyops.sent("add_ticket_change")["change"]["body"], body);
}

#[test]
fn a_subject_or_notes_with_brackets_are_refused() {
    let site = Site::new();
    let mut client = site.client(WRITER);
    for (tool, arguments) in [
        ("create_ticket", json!({"ticket": {"subject": "1 < 2 > 0"}})),
        ("create_event", json!({"event": event_with("e", json!({"notes": "1 < 2 > 0"}))})),
    ] {
        assert_fails(client.call(tool, arguments), "holds `< 2 >`");
    }
}

#[test]
fn a_number_that_javascript_would_round_is_refused() {
    let site = Site::new();
    site.add_event("e", json!({}));
    let mut client = site.client(WRITER);
    let run = |order: u64| json!({"id": "e", "input": {"data": {"order": order}}});
    assert_fails(client.call("run_event", run((1 << 53) + 1)), "would round");
    data(client.call("run_event", run(1 << 53)));
}
