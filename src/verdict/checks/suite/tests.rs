//! What the real runners printed for tests/apps/suites.

use super::failed_test::Failed;
use super::junit;
use super::output::Output;

fn output(log: &str) -> Output {
    let mut output = Output::default();
    log.lines().for_each(|line| assert!(output.take(line.as_bytes())));
    output
}

/// Each test with its message, and its innermost frame in the suite.
fn told(failed: &Failed) -> Vec<String> {
    assert_eq!(failed.count, failed.first.len());
    let tests = failed.first.iter().map(|test| {
        let own = test.frames.iter().find(|frame| !frame.file.starts_with("/usr/")).unwrap();
        format!("{} | {} | {}:{}", test.name, test.message, own.file.rsplit('/').next().unwrap(), own.line)
    });
    tests.collect()
}

fn logged(log: &str) -> Vec<String> {
    told(&output(log).finish().0)
}

#[test]
fn node_names_the_tests_and_neither_their_suite_nor_a_todo() {
    assert_eq!(
        logged(include_str!("logs/node-tap.txt")),
        [
            "adds up | Expected values to be strictly equal: 2 !== 3 | cart.test.js:6",
            "a price is known | no price for <mug> | cart.test.js:12",
        ]
    );
    assert_eq!(
        logged(include_str!("logs/node-spec.txt")),
        [
            "adds up | AssertionError [ERR_ASSERTION]: Expected values to be strictly equal: 2 !== 3 | cart.test.js:6",
            "a price is known | TypeError: no price for <mug> | cart.test.js:12",
        ]
    );
}

#[test]
fn a_file_that_node_cannot_load_gives_the_error() {
    let expected = ["node/broken.test.js | Error: Cannot find module './missing' | broken.test.js:1"];
    assert_eq!(logged(include_str!("logs/node-unloadable.txt")), expected);
    assert_eq!(logged(include_str!("logs/node-unloadable-spec.txt")), expected);
}

const NOT_JSON: &str = "json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)";

#[test]
fn pytest_in_its_long_and_short_styles() {
    for log in [include_str!("logs/pytest.txt"), include_str!("logs/pytest-short.txt")] {
        assert_eq!(
            logged(log),
            [
                "Cart.test_adds_up | AssertionError: 2 != 3 | test_cart.py:7".to_owned(),
                format!("Cart.test_price_is_known | {NOT_JSON} | test_cart.py:10"),
            ]
        );
    }
}

#[test]
fn unittest_with_an_error_and_a_failure() {
    assert_eq!(
        logged(include_str!("logs/unittest.txt")),
        [
            format!(
                "test_price_is_known (test_cart.Cart.test_price_is_known) | {NOT_JSON} | test_cart.py:10"
            ),
            "test_adds_up (test_cart.Cart.test_adds_up) | AssertionError: 2 != 3 | test_cart.py:7".to_owned(),
        ]
    );
}

#[test]
fn go_with_a_subtest_and_a_panic() {
    for log in [include_str!("logs/go.txt"), include_str!("logs/go-verbose.txt")] {
        assert_eq!(
            logged(log),
            [
                "TestCart/adds_up | got 2, want 3 | cart_test.go:8",
                "TestPriceIsKnown | panic: assignment to entry in nil map [recovered, repanicked] | cart_test.go:15",
            ]
        );
    }
}

#[test]
fn junit_reports_with_tests_outside_any_suite_and_with_entities() {
    let node = junit::read(include_bytes!("logs/node-junit.xml"));
    assert_eq!(node.tests, 5);
    assert_eq!(
        told(&node.failed),
        [
            "adds up | Expected values to be strictly equal:2 !== 3 | cart.test.js:6",
            "a price is known | no price for <mug> | cart.test.js:12",
        ]
    );
    assert_eq!(
        told(&junit::read(include_bytes!("logs/pytest-junit.xml")).failed),
        [
            "test_adds_up | AssertionError: 2 != 3 | test_cart.py:7".to_owned(),
            format!("test_price_is_known | {NOT_JSON} | test_cart.py:10"),
        ]
    );
}

#[test]
fn a_report_that_is_cut_anywhere_gives_what_came_before() {
    let xml = include_bytes!("logs/node-junit.xml");
    let counts = Vec::from_iter((0..xml.len()).step_by(37).map(|end| junit::read(&xml[..end]).failed.count));
    assert!(counts.is_sorted() && counts.last() == Some(&2), "{counts:?}");
}

#[test]
fn what_is_kept_does_not_grow_with_the_log() {
    let one = format!(
        "--- FAIL: TestAll (0.00s)\n{}    a_test.go:9: wrong\n",
        "    a_test.go:3: noise\n".repeat(1000)
    );
    let (failed, _) = output(&one.repeat(30)).finish();
    assert_eq!((failed.count, failed.first.len()), (30, 10));
    assert!(failed.first.iter().all(|test| test.message == "wrong" && test.lines.len() <= 160));
}

#[test]
fn an_unknown_runner_gives_the_lines_around_its_first_failure() {
    let passes = "passed\n".repeat(500);
    let (failed, excerpt) = output(&format!("{passes}FAILED: cart\n  2 is not 3\n{passes}")).finish();
    assert!(failed.count == 0 && excerpt.is_around_a_failure);
    assert_eq!(excerpt.lines[2..5], ["passed", "FAILED: cart", "  2 is not 3"]);
}
