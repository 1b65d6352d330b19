//! The files in `logs/` are what the real runtimes printed, with their folders renamed as in an image.

use super::*;
use crate::k8s::redact::Secrets;

fn lines(text: &str) -> Vec<String> {
    text.lines().map(str::to_owned).collect()
}

fn log(name: &str) -> Vec<String> {
    let path = format!("{}/src/verdict/stacks/logs/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    lines(&std::fs::read_to_string(path).unwrap())
}

fn is_own(frame: &Frame) -> bool {
    !["/usr/", "/rustc/", "java/", "kotlin/", "/app/node_modules/"]
        .iter()
        .any(|it| frame.file.starts_with(it))
}

fn own_frames(stack: &Stack) -> String {
    let own = stack.frames.iter().filter(|frame| is_own(frame));
    Vec::from_iter(own.map(|frame| format!("{}:{}", frame.file, frame.line))).join(" ")
}

/// A log, how its error's line begins, and its own frames.
const TRACES: [(&str, &str, &str); 17] = [
    ("go-panic", "panic: runtime error: invalid", "/go/src/app/store/store.go:6 /go/src/app/main.go:18"),
    (
        "go-http",
        "2026/12/31 19:08:13 http: panic serving",
        "/go/src/app/store/store.go:6 /go/src/app/main.go:20",
    ),
    ("node-cjs", "TypeError: Cannot read", "/app/lib/orders.js:2 /app/server.js:3 /app/server.js:3"),
    (
        "node-esm",
        "SyntaxError: Expected",
        "/app/server.mjs:2 /app/server.mjs:6 /app/server.mjs:8 /app/server.mjs:6 /app/server.mjs:8",
    ),
    ("node-json", "TypeError: Cannot read", "/app/lib/orders.js:2 /app/json.js:2"),
    ("node-syntax", "SyntaxError: Unexpected", "/app/bad.js:2"),
    ("node-esm-syntax", "SyntaxError: Unexpected", "/app/bad.mjs:2"),
    (
        "java",
        "java.lang.NumberFormatException: For",
        "com/shop/api/Main.java:5 com/shop/api/Main.java:10 com/shop/api/Main.java:10 com/shop/api/Main.java:12",
    ),
    (
        "kotlin",
        "Exception in thread \"main\" java.util.NoSuchElement",
        "com/shop/Prices.kt:3 com/shop/Prices.kt:6",
    ),
    ("python", "KeyError: 'password'", "/app/lib/settings.py:5 /app/main.py:4"),
    (
        "python-chain",
        "json.decoder.JSONDecodeError",
        "/app/lib/settings.py:5 /app/chain.py:4 /app/chain.py:6",
    ),
    ("python-group", "ZeroDivisionError", "/app/group.py:4 /app/group.py:7 /app/group.py:10"),
    ("python-syntax", "SyntaxError: invalid", "/app/bad.py:2"),
    ("ruby", "key not found: :price (KeyError)", "/app/lib/cart.rb:3 /app/lib/cart.rb:3 app.rb:3 app.rb:5"),
    ("rust", "called `Result::unwrap()`", "src/main.rs:2"),
    ("rust-backtrace", "called `Result::unwrap()`", "src/main.rs:2 ./src/main.rs:2 ./src/main.rs:6"),
    (
        "php",
        "PHP Fatal error:  Uncaught DivisionByZero",
        "/app/lib/share.php:3 /app/lib/share.php:3 /app/index.php:4 /app/index.php:4",
    ),
];

fn traces(log: &[String]) -> Vec<Stack> {
    find(log).into_iter().filter(|stack| stack.is_trace).collect()
}

#[test]
fn each_runtime_gives_its_root_cause_and_the_innermost_frame_first() {
    for (name, summary, frames) in TRACES {
        let [stack] = &traces(&log(name))[..] else { panic!("{name}: {:#?}", find(&log(name))) };
        assert!(stack.summary.starts_with(summary), "{name}: {}", stack.summary);
        assert_eq!(own_frames(stack), frames, "{name}");
    }
}

#[test]
fn stacks_that_follow_each_other_stay_apart() {
    let all: Vec<String> = TRACES.iter().flat_map(|(name, ..)| log(name)).collect();
    let found = traces(&all);
    assert_eq!(Vec::from_iter(found.iter().map(own_frames)), TRACES.map(|(.., frames)| frames));
    assert!(found.windows(2).all(|pair| pair[0].lines.end <= pair[1].lines.start));
}

#[test]
fn a_stack_inside_a_json_line_reads_the_same() {
    for (name, _, frames) in TRACES.iter().filter(|(name, ..)| *name != "node-json") {
        let record = serde_json::json!({"msg": "request", "error": {"trace": log(name).join("\n")}});
        let [stack] = &traces(&["ready".into(), record.to_string()])[..] else { panic!("{name}") };
        assert_eq!((own_frames(stack).as_str(), stack.lines.clone()), (*frames, 1..2), "{name}");
    }
}

#[test]
fn a_log_that_is_cut_anywhere_gives_lines_within_it() {
    let redactor = Secrets::default().redactor().unwrap();
    for whole in TRACES.map(|(name, ..)| log(name)) {
        for part in (0..whole.len()).flat_map(|cut| [&whole[..cut], &whole[cut..]]) {
            assert!(
                find(part).iter().all(|it| !it.lines.is_empty() && it.lines.end <= part.len()),
                "{part:?}"
            );
            assert!(excerpt(part, is_own, &redactor).len() <= part.len().max(20));
        }
    }
}

#[test]
fn a_lone_file_and_line_is_no_trace() {
    let lone = |name| Vec::from_iter(find(&log(name)).iter().filter(|it| !it.is_trace).map(own_frames));
    assert_eq!(lone("nginx"), ["/etc/nginx/nginx.conf:3"]);
    assert_eq!(lone("psql"), ["/sql/schema.sql:2"]);
    assert_eq!(lone("php"), ["/app/index.php:3"]);
    assert_eq!(
        lone("go-log"),
        ["main.go:25", "/go/src/app/main.go:27", "/go/src/app/main.go:28", "/go/src/app/main.go:29"]
    );
}

#[test]
fn a_host_an_address_or_a_time_is_no_frame() {
    let log = "cannot reach host.name:5432\ndb.shop:5432: refused\ndial tcp api.go:8080: refused\n\
               2026/01/02 10:11:12 10.0.0.1:80: reset\nGET http://cdn.rs:443/a.js:1\n  at 12:30:45\n\
               2026/01/02 10:11:12 [error] 7#7: host not found in upstream api.shop:3000\n\
               {\"caller\": \"db.shop:5432\"}\nretrying\n    at db.shop:5432";
    assert_eq!(find(&lines(log)), []);
}

#[test]
fn an_excerpt_keeps_the_error_and_own_frames_whatever_follows() {
    let redactor = Secrets::default().redactor().unwrap();
    for (name, summary, _) in TRACES {
        let mut log = log(name);
        let innermost = traces(&log)[0].frames.iter().find(|it| is_own(it)).unwrap().clone();
        log.extend((0..60).map(|n| format!("request {n} failed, and this line is of a usual length")));
        let shown = excerpt(&log, is_own, &redactor).join("\n");
        assert!(shown.contains(summary), "{name}: {shown}");
        assert!(shown.contains(innermost.file.rsplit('/').next().unwrap()), "{name}: {shown}");
        assert!(shown.contains("request 59"), "{name}: {shown}");
    }
}

#[test]
fn an_excerpt_leaves_out_the_frames_of_libraries() {
    let redactor = Secrets::default().redactor().unwrap();
    for (name, ..) in TRACES {
        let shown = excerpt(&log(name), is_own, &redactor).join("\n");
        let libraries = ["/usr/", "node:internal", "node_modules", "java.base", "/rustc/", "net/http"];
        assert!(!libraries.iter().any(|it| shown.contains(it)), "{name}: {shown}");
    }
}
