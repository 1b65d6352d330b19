//! `#[mcp(produces = "image/png")]`.

use serde_json::json;

use crate::support::*;

#[test]
fn standard_output_comes_back_as_an_image() {
    let reply = Workshop::new().connect_to_depot(&[]).call("draw", json!({}));
    assert_eq!(
        reply.0["result"]["content"][1],
        json!({"type": "image", "mimeType": "image/png", "data": "iVBORw=="})
    );
    assert_eq!(*reply.envelope(), json!({"exit_code": 0, "stdout": "", "stderr": ""}));
}

#[test]
fn one_past_the_limit_is_refused_and_never_cut() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&["--max-result-bytes", "160000"]);
    let largest = depot.call("draw", json!({"times": 30_000}));
    assert_eq!(largest.0["result"]["content"][1]["data"].as_str().unwrap().len(), 160_000);
    assert_has(
        depot.call("draw", json!({"times": 30_001})).refusal(),
        &["160000 bytes (`max_result_bytes`)"],
    );
}

#[test]
fn a_failure_stays_text() {
    let reply = Workshop::new().connect_to_depot(&[]).call("draw", json!({"fail": true}));
    assert_eq!((reply.stdout(), reply.0["result"]["content"].as_array().unwrap().len()), ("no ink\n", 1));
}

#[test]
fn one_that_holds_a_secret_is_withheld() {
    let home = Workshop::new();
    let reply = home.connect_to_depot(&["--set", "token=CANARY"]).call("draw", json!({"text": "CANARY"}));
    assert_has(reply.refusal(), &["holds a secret"]);
}
