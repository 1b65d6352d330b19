//! Jobs that write a lot.

use serde_json::{Value, json};
use testbed::Client;

use crate::stand_in::READER;
use crate::support::{Site, data};

/// A site with the finished job `j`, which has these fields too.
fn site_with(fields: Value) -> Site {
    let site = Site::new();
    let mut job = json!({"id": "j", "state": "complete", "final": true, "code": 0});
    job.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    site.xyops.state().world.jobs.push(job);
    site
}

fn site_with_log(log: &[u8]) -> Site {
    let site = site_with(json!({"log_uploaded": true, "log_file_size": log.len()}));
    site.xyops.state().logs.insert("j".into(), log.to_vec());
    site
}

fn lines(count: usize) -> String {
    (0..count).map(|number| format!("\u{1b}[1m{number}\u{1b}[0m café 😀\n")).collect()
}

fn read_pages(client: &mut Client, limit: u32) -> String {
    let (mut output, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let mut page =
            data(client.call("get_job", json!({"id": "j", "output_offset": offset, "output_limit": limit})));
        output += page["job"]["output"].as_str().unwrap();
        offset = page["output_page"]["next_offset"].take();
    }
    output
}

#[test]
fn output_that_fits_comes_whole() {
    let output = "x".repeat(900_000);
    let job = data(site_with(json!({"output": output})).client(READER).call("get_job", json!({"id": "j"})));
    assert!(job["job"]["output"] == output && job["output_page"].is_null());
}

#[test]
fn polling_sees_the_end_of_a_job_whose_output_does_not_fit() {
    let output = lines(38_000);
    let site = site_with(json!({"output": output}));
    let mut client = site.client(READER);
    let job = data(client.call("get_job", json!({"id": "j"})));
    assert_eq!((&job["job"]["final"], &job["output_page"]["total"]), (&json!(true), &json!(output.len())));
    assert!(output.starts_with(job["job"]["output"].as_str().unwrap()));
    assert!(read_pages(&mut client, 1 << 20) == output);
}

#[test]
fn a_log_outside_the_record_is_read_in_pages() {
    let log = lines(60_000);
    let site = site_with_log(log.as_bytes());
    let mut client = site.client(READER);
    assert!(read_pages(&mut client, 500_001) == log);
    let tail = data(client.call("get_job", json!({"id": "j", "fields": ["output"], "output_offset": -11})));
    assert_eq!((&tail["job"]["output"], &tail["warnings"]), (&json!("café 😀\n"), &json!(null)));
    let beyond = data(client.call("get_job", json!({"id": "j", "output_offset": i64::MAX})));
    assert_eq!(beyond["output_page"], json!({"offset": log.len(), "total": log.len()}));
}

#[test]
fn a_page_divides_neither_a_character_nor_the_key() {
    let site = site_with_log(format!("é😀{READER}é").as_bytes());
    let mut client = site.client(READER);
    assert_eq!(read_pages(&mut client, 1), "é😀[redacted API key]é");
    let inside = data(client.call("get_job", json!({"id": "j", "output_offset": 9, "output_limit": 4})));
    assert_eq!(inside["job"]["output"], "[redacted API key]");
}

#[test]
fn output_that_is_not_text_is_read() {
    let site = site_with_log(&[0x80; 20]);
    assert_eq!(read_pages(&mut site.client(READER), 3), "\u{fffd}".repeat(20));
}

#[test]
fn polling_gives_the_state_whatever_else_is_too_large_or_missing() {
    for (fields, warning) in [
        (json!({"data": {"rows": "x".repeat(2 << 20)}, "output": "done"}), "`data` is left out"),
        (json!({"data": "x".repeat(33 << 20)}), "too large to read whole"),
        (json!({"log_uploaded": true, "log_file_size": 2 << 20}), "has not stored the log"),
    ] {
        let job = data(site_with(fields).client(READER).call("get_job", json!({"id": "j"})));
        assert_eq!((&job["job"]["final"], &job["job"]["code"]), (&json!(true), &json!(0)));
        assert!(job["warnings"][0].as_str().unwrap().contains(warning), "{job}");
    }
}
