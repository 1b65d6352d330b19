//! A file and line that one log line names. `api.go:8080` may as well be a host and port, so each
//! counts only at the place where a format puts it.

use serde_json::Value;

use super::{Frame, pattern};

pub fn in_text(line: &str) -> Option<Frame> {
    let formats = [
        // nginx
        pattern!(r"\[[a-z]+\] .* in (/[^ ]+):([0-9]+)$"),
        // psql
        pattern!(r"^psql:([^:<]+):([0-9]+): "),
        // Go's log and klog, after the time, and slog
        pattern!(r"(?:^|[0-9]:[0-9]{2}:[0-9]{2}[.0-9]* +(?:[0-9]+ )?)([^ :=]+\.go):([0-9]+)[:\]] "),
        pattern!(r"(?:^| )(?:source|caller)=([^ :]+\.go):([0-9]+)(?: |$)"),
        // PHP
        pattern!(r" in (/[^ ]+\.php) on line ([0-9]+)"),
        // Warnings and syntax errors of Python and Ruby
        pattern!(r"^(/[^ :]+\.py|[^ :]+\.rb):([0-9]+): "),
        // Shells
        pattern!(r"^(\.?/[^ :]+): (?:line )?([0-9]+): "),
    ];
    formats.into_iter().find_map(|format| Frame::matching(format, line.trim_end()))
}

pub fn in_json(record: &Value) -> Option<Frame> {
    if let (Some(file), Some(line)) = (record["source"]["file"].as_str(), record["source"]["line"].as_u64()) {
        return Some(Frame { file: file.to_owned(), line: line.try_into().ok()? });
    }
    Frame::matching(pattern!(r"^([^ :]+\.go):([0-9]+)$"), record["caller"].as_str()?)
}
