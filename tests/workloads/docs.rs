//! The examples in docs/deploying.md and examples/shop.

use xianyun_cli_def::config::Config;
use xianyun_cli_def::workloads::Failure;

fn block(language: &str) -> &'static str {
    let page = include_str!("../../docs/deploying.md");
    page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap()
}

#[test]
fn the_examples_are_valid() {
    assert_eq!(Config::parse(block("yaml")).unwrap().deployers.len(), 3);
    Config::parse(include_str!("../../examples/shop/xianyun.yaml")).unwrap();

    let shown: serde_json::Value = serde_json::from_str(block("json")).unwrap();
    let failure: Failure = serde_json::from_value(shown.clone()).unwrap();
    assert_eq!(serde_json::to_value(failure).unwrap(), shown);
}
