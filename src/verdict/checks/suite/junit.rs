//! The JUnit XML that a `run` check's command writes. No file can be read from a container that has
//! ended, so it leaves as the last line of the log.

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::failed_test::{Failed, FailedTest, joined};
use crate::verdict::stacks::Frame;

/// Begins that line.
pub const MARK: &str = "xianyun: the JUnit report: ";
/// As much of a report as is read.
const MAX_BYTES: usize = 4 * 1024 * 1024;
pub const LINE_BYTES: usize = MARK.len() + MAX_BYTES;
/// Stands for a line break. XML does not allow it.
const BREAK: u8 = 0o37;

/// What goes before a command, so that it is followed by the report in this file.
pub fn wrapper(file: &str) -> [String; 5] {
    let script = format!(
        r#"report=$1; shift; rm -f -- "$report"; "$@"; code=$?; printf '\n{MARK}'; head -c {MAX_BYTES} -- "$report" 2>/dev/null | tr '\n' '\{BREAK:03o}'; echo; exit $code"#
    );
    ["sh", "-c", &script, "sh", file].map(str::to_owned)
}

/// The report, if this is its line.
pub fn in_line(line: &[u8]) -> Option<Vec<u8>> {
    let report = line.strip_prefix(MARK.as_bytes())?;
    Some(report.iter().map(|&byte| if byte == BREAK { b'\n' } else { byte }).collect())
}

#[derive(Default)]
pub struct Results {
    pub tests: usize,
    pub failed: Failed,
}

/// Reads as far as it is XML. Runners agree on little more than `testcase`, `failure` and `error`.
pub fn read(xml: &[u8]) -> Results {
    let xml = String::from_utf8_lossy(xml);
    let (mut reader, mut results) = (Reader::from_str(&xml), Results::default());
    reader.config_mut().expand_empty_elements = true;
    // The test case that is open, until it has failed.
    let mut case = None;
    loop {
        match reader.read_event() {
            Ok(Event::Start(tag)) if tag.name().as_ref() == b"testcase" => {
                results.tests += 1;
                case = Some(tag);
            }
            Ok(Event::Start(tag)) if matches!(tag.name().as_ref(), b"failure" | b"error") => {
                let lines = text(&mut reader).lines().map(str::to_owned).collect();
                let Some(case) = case.take() else { continue };
                results.failed.add(|| {
                    let message =
                        attribute(&tag, "message").map(|it| joined(it.lines())).filter(|it| !it.is_empty());
                    let mut test =
                        FailedTest::new(attribute(&case, "name").unwrap_or_default(), message, lines);
                    let line = attribute(&case, "line").and_then(|line| line.parse().ok());
                    test.frames
                        .extend(attribute(&case, "file").zip(line).map(|(file, line)| Frame { file, line }));
                    test
                });
            }
            // Node gives a test that is yet to be written both this and a failure.
            Ok(Event::Start(tag)) if tag.name().as_ref() == b"skipped" => case = None,
            Ok(Event::Eof) | Err(_) => return results,
            Ok(_) => {}
        }
    }
}

fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    Some(tag.try_get_attribute(name).ok()??.normalized_value(XmlVersion::Implicit1_0).ok()?.into_owned())
}

/// The text up to the next tag.
fn text(reader: &mut Reader<&[u8]>) -> String {
    let mut text = String::new();
    loop {
        match reader.read_event() {
            Ok(Event::Text(part)) => text += &String::from_utf8_lossy(&part),
            Ok(Event::CData(part)) => text += &String::from_utf8_lossy(&part),
            Ok(Event::GeneralRef(name)) => {
                let entity = format!("&{};", String::from_utf8_lossy(&name));
                text += &quick_xml::escape::unescape(&entity).unwrap_or_default();
            }
            _ => return text,
        }
    }
}
