//! Requests against an API server that follows a script.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::api::{Api, status_of};

pub enum Answer {
    Json(Value),
    Refusal(u16, &'static str),
    /// The connection is closed with no answer.
    HangUp,
    /// A watch that sends these events and stays open.
    Events(Vec<Value>),
}

/// The script gets each request's path and query, and how many requests with that path, watches
/// and lists apart, came before it.
pub fn serve(script: impl Fn(&str, usize) -> Answer + Send + 'static) -> (Api, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    let seen = Arc::new(Mutex::new(Vec::<String>::new()));
    let log = seen.clone();
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let Some(url) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
            let kind = |url: &str| (url.split('?').next().map(str::to_owned), url.contains("watch="));
            let before = log.lock().unwrap().iter().filter(|earlier| kind(earlier) == kind(url)).count();
            log.lock().unwrap().push(url.to_owned());
            let (status, body, stays) = match script(url, before) {
                Answer::Json(body) => (200, body.to_string(), false),
                Answer::Refusal(code, message) => (code, status(code, message).to_string(), false),
                Answer::Events(events) => {
                    (200, events.iter().map(|event| format!("{event}\n")).collect(), true)
                }
                Answer::HangUp => continue,
            };
            let retry = if status == 429 { "Retry-After: 1\r\n" } else { "" };
            let _ = write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n{retry}\r\n{body}");
            open.extend(stays.then_some(stream));
        }
    });
    crate::sys::tls::install_provider();
    config.default_retry = false;
    (Api::new(config.try_into().unwrap()), seen)
}

pub fn status(code: u16, message: &str) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": message, "reason": "Scripted"})
}

#[tokio::test]
async fn a_passing_fault_is_retried() {
    let (api, seen) = serve(|_, before| match before {
        0 => Answer::Refusal(429, "slow down"),
        1 => Answer::Refusal(500, "etcdserver: leader changed"),
        2 => Answer::Refusal(503, "starting"),
        3 => Answer::HangUp,
        _ => Answer::Json(json!("at last")),
    });
    assert_eq!(api.read("/x").await.unwrap().unwrap(), "at last");
    assert_eq!(seen.lock().unwrap().len(), 5);
}

#[tokio::test]
async fn a_fault_in_the_request_is_not_retried() {
    for (code, message) in
        [(403, "forbidden"), (422, "invalid"), (500, "failed to create typed patch object")]
    {
        let (api, seen) = serve(move |_, _| Answer::Refusal(code, message));
        let error = api.read("/x").await.unwrap_err();
        assert_eq!((status_of(&error), error.to_string()), (Some(code), message.to_owned()));
        assert_eq!(seen.lock().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_fault_that_lasts_is_waited_out_only_once() {
    let (api, seen) = serve(|_, _| Answer::HangUp);
    assert!(api.read("/x").await.is_err() && api.read("/y").await.is_err());
    assert_eq!(*seen.lock().unwrap(), ["/x", "/x", "/x", "/x", "/x", "/y"]);
}
