//! A program written for version 0.1.0, and the files that it made, work as they did.

use serde_json::json;
use testbed::{Client, Era, accept};

use crate::support::*;

const RELEASED: &str = env!("CARGO_BIN_EXE_released");

fn shop(home: &Workshop) -> Client {
    Client::stdio(home.program(RELEASED, &["mcp", "start"]), Era::Modern)
}

#[test]
fn its_tool_surface_files_still_match() {
    for (program, surface) in [
        (RELEASED, include_str!("../fixtures/released/tools.json")),
        (env!("CARGO_BIN_EXE_shapes"), include_str!("../fixtures/shapes/tools.json")),
    ] {
        let home = Workshop::new();
        home.write("tools.json", surface);
        success(&mut home.program(program, &["mcp", "tools", "--check", "tools.json"]));
    }
}

#[test]
fn it_lists_the_same_tools() {
    let names = ["status", "destroy", "close_shop", "stock", "place", "migrate", "greet"];
    assert_eq!(shop(&Workshop::new()).tool_names(), names);
}

#[test]
fn its_calls_give_the_same_results() {
    let home = Workshop::new();
    let mut shop = shop(&home);
    assert_eq!(
        *shop.call("status", json!({})).envelope(),
        json!({"exit_code": 0, "stdout": "open\n", "stderr": ""})
    );
    assert_eq!(*shop.call("stock", json!({"item": "@tea"})).data(), json!({"item": "@tea", "count": 3}));
    assert_eq!(shop.call("greet", json!({"name": "Ada"})).stdout(), "Hello, Ada\n");
    assert_eq!(
        shop.call("place", json!({"order": {"item": "tea"}, "card": "4242"})).stdout(),
        "tea None Some(\"[redacted]\") None [\"a\", \"b\"]\n"
    );
}

#[test]
fn its_questions_say_the_same() {
    let home = Workshop::new();
    home.write("migration.sql", "DROP TABLE orders");
    for (tool, words) in [
        ("destroy", "This cannot be undone.\n\n- Command: `shop destroy --yes`"),
        ("close_shop", "Close the shop\n\nCustomers are sent away.\n\n"),
        ("migrate", "This migration drops data.\n\n- Migration: `DROP TABLE orders`"),
    ] {
        let reply = shop(&home).call_answering(tool, json!({}), |question| {
            assert_has(question, &[words]);
            accept()
        });
        assert_eq!(reply.exit_code(), 0);
    }
}
