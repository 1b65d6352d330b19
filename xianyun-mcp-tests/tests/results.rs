//! The result envelope, which is the same from a child and from a handler.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_result_has_the_code_and_both_streams_in_both_forms() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        for (mode, code) in MODES.into_iter().flat_map(|mode| [(mode, 0), (mode, 3)]) {
            let reply = client.call(&format!("{mode}print"), json!({"out": "o\n", "err": "e", "code": code}));
            assert_eq!(*reply.envelope(), json!({"exit_code": code, "stdout": "o\n", "stderr": "e"}));
            assert_eq!(serde_json::from_str::<Value>(reply.text()).unwrap(), *reply.envelope());
            assert_eq!(reply.is_error(), code != 0);
        }
    });
}

#[test]
fn typed_output_is_data_on_failure_too() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &["--max-output-bytes", "8"]);
    for (mode, code) in MODES.into_iter().zip([0, 1]) {
        let reply = client.call(
            &format!("{mode}report"),
            json!({"out": r#"{"title": "long enough", "count": null}"#, "code": code}),
        );
        assert_eq!(
            *reply.envelope(),
            json!({"exit_code": code, "stdout": "", "stderr": "", "data": {"title": "long enough"}})
        );
    }
}

#[test]
fn output_that_breaks_its_schema_stays_text() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    for out in ["oops", "{}", r#"{"title": 1}"#, r#"{"title": null}"#] {
        let reply = client.call("report", json!({"out": out}));
        assert_eq!((reply.stdout(), reply.envelope().get("data")), (out, None));
        assert_has(reply.stderr(), &["not the JSON that this tool declares"]);
    }
}

#[test]
fn data_is_never_cut() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &["--max-result-bytes", "100"]);
    for mode in MODES {
        let reply = client
            .call(&format!("{mode}report"), json!({"out": json!({"title": "x".repeat(100)}).to_string()}));
        assert_has(reply.refusal(), &["Ask for less", "may have completed"]);
    }
}

#[test]
fn a_flood_on_both_streams_keeps_its_head_and_tail() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    let line = "闲云野鹤".repeat(100) + "\n";
    for mode in MODES {
        let reply = client.call(
            &format!("{mode}print"),
            json!({"out": line, "err": line, "times": 9000, "last": "error: the end", "code": 1}),
        );
        assert_eq!(reply.envelope()["truncated"], true);
        assert!(reply.stdout().starts_with(&line) && reply.stderr().ends_with("error: the end"));
        for stream in [reply.stdout(), reply.stderr()] {
            assert!(
                stream.len() < 65_600 && stream.contains("bytes left out") && !stream.contains('\u{fffd}')
            );
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_thousand_mebibytes_of_output_cost_the_server_at_most_eight() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    let line = "x".repeat(65_535) + "\n";
    for tool in ["print", "report", "inner_print"] {
        client.call(tool, json!({"out": line}));
        let before = testbed::memory_kib(client.pid(), "VmRSS");
        let reply = client.call(tool, json!({"out": line, "times": 16_000}));
        assert!(reply.text().contains("[… 1048510") || tool == "report");
        // The kernel's counts are approximate, so the peak can be just below an earlier reading.
        let growth = testbed::memory_kib(client.pid(), "VmHWM").saturating_sub(before);
        assert!(growth <= 8 << 10, "{tool}: {growth} KiB");
    }
}

#[test]
fn a_panic_fails_its_own_call_only() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        for mode in MODES {
            let reply = client.call(&format!("{mode}panic"), json!({}));
            assert_eq!(reply.exit_code(), 101);
            assert_has(reply.stderr(), &["the workshop fell down"]);
            assert_eq!(client.call(&format!("{mode}status"), json!({})).stdout(), "all is well\n");
        }
    });
}

#[test]
fn an_excluded_command_is_the_same_as_an_unknown_one() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        let listed = client.tool_names();
        for name in ["shell", "linger", "mcp", "mcp_start", "help", "inner", "nonsense", "Status"] {
            assert!(!listed.iter().any(|tool| tool == name));
            let error = &client.call(name, json!({})).0["error"];
            assert_eq!(*error, json!({"code": -32602, "message": format!("unknown tool {name:?}")}));
        }
        assert!(workshop.marks().is_empty());
    });
}

#[test]
fn absent_and_null_arguments_are_no_arguments() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        for params in
            [json!({"name": "status"}), json!({"name": "status", "arguments": null, "requestState": null})]
        {
            assert_eq!(client.request("tools/call", params).exit_code(), 0);
        }
    });
}
