//! The examples in docs/ and examples/shop.

use xianyun_cli_def::config::Config;
use xianyun_cli_def::workloads::{Failure, Reason};

const REASONS: &str = include_str!("../../docs/reasons.md");

pub fn block<'a>(page: &'a str, language: &str) -> &'a str {
    page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap()
}

#[test]
fn the_examples_are_valid() {
    assert_eq!(
        Config::parse(block(include_str!("../../docs/deploying.md"), "yaml")).unwrap().deployers.len(),
        3
    );
    assert_eq!(Config::parse(block(include_str!("../../docs/checks.md"), "yaml")).unwrap().checks.len(), 4);
    for page in [include_str!("../../docs/suites.md"), include_str!("../../docs/variables.md")] {
        Config::parse(block(page, "yaml")).unwrap();
    }
    let shown = block(include_str!("../../README.md"), "yaml").strip_prefix("checks:\n").unwrap();
    assert!(include_str!("../../examples/notes/xianyun.yaml").contains(shown));
    Config::parse(block(include_str!("../../docs/routes.md"), "yaml")).unwrap();
    Config::parse(include_str!("../../examples/shop/xianyun.yaml")).unwrap();

    let shown: serde_json::Value = serde_json::from_str(block(REASONS, "json")).unwrap();
    let failure: Failure = serde_json::from_value(shown.clone()).unwrap();
    assert_eq!(serde_json::to_value(failure).unwrap(), shown);
}

#[test]
fn each_reason_is_explained() {
    let error = serde_json::from_str::<Reason>("\"?\"").unwrap_err().to_string();
    let reasons: Vec<&str> = error.split('`').skip(3).step_by(2).collect();
    assert!(reasons.contains(&"miswired"), "{error}");
    for reason in reasons {
        assert!(
            [format!("## {reason}\n"), format!("| `{reason}` |")].iter().any(|it| REASONS.contains(it)),
            "{reason}"
        );
    }
}
