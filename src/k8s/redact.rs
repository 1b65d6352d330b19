//! Keeping Secrets' values out of results.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::{Captures, Regex};
use serde_json::Value;

use super::api::{Api, Resource, Selector, status_of};
use super::json::{self, Fields};
use super::object::Id;
use super::secret_parts;
use crate::session::output::clip;

pub const HIDDEN: &str = "(hidden)";
/// What a check escapes in a value that it puts in a URL.
pub const ESCAPED_IN_A_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Shorter values, such as `true` or `admin`, would hide ordinary words.
pub const SHORTEST_VALUE: usize = 6;
/// A longer value is known by its lines, and a longer line by its start.
const LONGEST: usize = 4096;

/// As for a password in a URL in JSON in YAML.
const DEEPEST: usize = 3;

/// The longest run of letters that may be an ordinary word.
const WORD: usize = 10;

/// The values of some Secrets, in the forms in which they turn up in text.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    /// All forms, end to end, so that a large Secret costs little more than its own size.
    text: String,
    forms: Vec<Range<u32>>,
}

impl Secrets {
    pub fn add_value(&mut self, value: &[u8]) {
        self.add_with_parts(value, DEEPEST);
    }

    /// A program that takes a value apart may print any part of it.
    fn add_with_parts(&mut self, value: &[u8], depth: usize) {
        let text = String::from_utf8_lossy(value);
        if text.trim().len() < SHORTEST_VALUE {
            return;
        }
        let lines = text.lines().map(str::trim);
        let assigned = lines.clone().filter_map(assigned_value);
        let encoded = BASE64_STANDARD.encode(&value[..value.len().min(LONGEST)]);
        for form in lines.chain(assigned).chain([text.trim(), &encoded]) {
            if form.len() >= SHORTEST_VALUE {
                let form = &form[..form.floor_char_boundary(LONGEST)];
                self.add_form(form);
                if let Some(quoted) = Some(in_json(form)).filter(|quoted| quoted != form) {
                    self.add_form(&quoted);
                }
            }
        }
        if depth > 0 {
            secret_parts::each(&text, &mut |key, part| {
                if !is_public_name(key, part) {
                    self.add_with_parts(part, depth - 1);
                }
            });
        }
    }

    /// Takes a Secret, even a malformed one.
    pub fn add_secret(&mut self, secret: &Value) {
        for field in ["data", "stringData"] {
            for (key, value) in secret[field].as_object().into_iter().flatten() {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let decoded = BASE64_STANDARD.decode(&text).ok().filter(|_| field == "data");
                let value = decoded.unwrap_or_else(|| text.into_bytes());
                if !is_public_name(key, &value) {
                    self.add_value(&value);
                }
            }
        }
    }

    /// Adds the other forms in which a check writes a value: in a URL and in a pod's spec.
    pub fn add_escaped(&mut self, value: &str) {
        for form in [utf8_percent_encode(value, ESCAPED_IN_A_URL).to_string(), value.replace('$', "$$")] {
            if form != value && form.len() >= SHORTEST_VALUE {
                self.add_form(&form[..form.floor_char_boundary(LONGEST)]);
            }
        }
    }

    pub fn extend(&mut self, other: &Self) {
        other.forms.iter().for_each(|form| self.add_form(other.form(form)));
    }

    fn add_form(&mut self, form: &str) {
        let start = self.text.len() as u32;
        self.text.push_str(form);
        self.forms.push(start..self.text.len() as u32);
    }

    fn form(&self, place: &Range<u32>) -> &str {
        &self.text[place.start as usize..place.end as usize]
    }

    /// Adds the Secrets in these namespaces, where this account may read them, and [`Api::hidden`].
    pub async fn add_live(&mut self, api: &Api, namespaces: BTreeSet<String>) -> Result<()> {
        self.extend(&api.hidden());
        for namespace in namespaces.iter().filter(|namespace| !namespace.is_empty()) {
            let Ok(path) = Resource::builtin("v1", "Secret").path(namespace) else { continue };
            let filter = [Selector::Fields("type!=helm.sh/release.v1")];
            match api.scan(&path, &filter, |secret| self.add_secret(&secret)).await {
                Err(error) if status_of(&error) == Some(403) => {}
                other => drop(other?),
            }
        }
        Ok(())
    }

    pub fn redactor(mut self) -> Result<Redactor> {
        ensure!(
            u32::try_from(self.text.len()).is_ok(),
            "the Secrets hold over 4 GiB, which is too much to redact"
        );
        let mut forms = std::mem::take(&mut self.forms);
        forms.sort_unstable_by(|one, other| self.form(one).cmp(self.form(other)));
        Ok(Redactor(Self { forms, ..self }))
    }
}

/// Whether it is a plain name, such as `postgres`, under a key that says it is no secret. Such a
/// name is also that of images, hosts and files, which a cause cannot be read without.
fn is_public_name(key: &str, value: &[u8]) -> bool {
    let key = key.to_lowercase();
    let is_naming =
        ["user", "username", "host", "hostname", "database", "db", "dbname", "db_name", "db-name", "schema"];
    is_naming.iter().any(|end| key.ends_with(end))
        && !["pass", "secret", "token", "key"].iter().any(|word| key.contains(word))
        && value.len() <= 63
        && value
            .split(|byte| b"-_.".contains(byte))
            .all(|word| word.len() <= WORD && word.iter().all(u8::is_ascii_lowercase))
}

/// Whether a password that is one plain word, such as `postgres`, here plays another part: in a
/// longer word, a path, a scheme, or before a tag or port.
fn is_part_of_a_name(before: &str, found: &str, after: &str) -> bool {
    let joins = |c: char| c.is_ascii_lowercase() || "-/".contains(c);
    let has_tag = after.strip_prefix(':').is_some_and(|rest| {
        rest.starts_with(|c: char| c.is_ascii_digit() || c == '/') || rest.starts_with("latest")
    });
    found.len() <= WORD
        && found.bytes().all(|byte| byte.is_ascii_lowercase())
        && (after.starts_with(joins) || before.ends_with('/') || has_tag)
}

/// The value in a line such as `PASSWORD="hunter2"`.
fn assigned_value(line: &str) -> Option<&str> {
    let (key, value) = line.trim_start_matches("export ").split_once('=')?;
    let is_name = key.trim_end().chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    is_name.then(|| value.trim().trim_matches(['"', '\'']))
}

static ESCAPES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+"#).expect("it is valid"));

/// As it stands between a JSON string's quotes.
fn in_json(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// A run of JSON's escapes, as [`in_json`] spells them.
fn respell(run: &Captures<'_>) -> String {
    serde_json::from_str::<String>(&format!("\"{}\"", &run[0]))
        .map_or_else(|_| run[0].to_owned(), |it| in_json(&it))
}

/// Redacts known values in free text, such as a log line that prints a password. The forms are
/// sorted and searched by halves, since an automaton takes forty times their size.
pub struct Redactor(Secrets);

impl Redactor {
    /// For the Secrets that pods in these namespaces could have read.
    pub async fn for_namespaces(api: &Api, namespaces: BTreeSet<String>) -> Result<Self> {
        let mut secrets = Secrets::default();
        secrets.add_live(api, namespaces).await?;
        secrets.redactor()
    }

    pub fn text(&self, text: &str) -> String {
        let clean = self.as_spelled(text);
        // JSON's writers differ in what they escape: PHP's has `\/`, and Go's `\u0026`.
        let Cow::Owned(respelled) = ESCAPES.replace_all(&clean, respell) else { return clean };
        Some(self.as_spelled(&respelled)).filter(|again| *again != respelled).unwrap_or(clean)
    }

    fn as_spelled(&self, text: &str) -> String {
        let mut clean = String::with_capacity(text.len());
        let mut at = 0;
        while let Some(next) = text[at..].chars().next() {
            let found = self.longest_form(&text[at..]);
            match found.filter(|&length| {
                !is_part_of_a_name(&text[..at], &text[at..at + length], &text[at + length..])
            }) {
                Some(length) => {
                    clean.push_str(HIDDEN);
                    at += length;
                }
                None => {
                    clean.push(next);
                    at += next.len_utf8();
                }
            }
        }
        clean
    }

    /// The length of the longest form with which a text begins.
    fn longest_form(&self, text: &str) -> Option<usize> {
        let (secrets, mut start) = (&self.0, text.as_bytes());
        while start.len() >= SHORTEST_VALUE {
            let not_after = secrets.forms.partition_point(|form| secrets.form(form).as_bytes() <= start);
            let closest = secrets.form(secrets.forms[..not_after].last()?).as_bytes();
            let shared = closest.iter().zip(start).take_while(|(one, other)| one == other).count();
            if shared == closest.len() {
                return Some(shared);
            }
            // A form that the text begins with sorts no later than what the two share.
            start = &start[..shared];
        }
        None
    }

    /// Redacts first, so that the cut cannot leave the start of a value behind.
    pub fn clipped(&self, text: &str, bytes: usize) -> String {
        clip(&self.text(text), bytes)
    }

    /// Redacts every string but those that say which object is meant.
    pub fn object(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.object(item)),
            Value::Object(fields) => {
                for (key, value) in fields {
                    if !matches!(key.as_str(), "apiVersion" | "kind" | "name" | "namespace") {
                        self.object(value);
                    }
                }
            }
            _ => {}
        }
    }
}

/// Drops the bookkeeping that tools leave on an object, some of which repeats all of it.
pub fn drop_bookkeeping(object: &mut Value) {
    json::remove(object, "/metadata", |key| matches!(key, "managedFields" | "resourceVersion"));
    json::remove(object, "/metadata/annotations", |key| {
        key == "kubectl.kubernetes.io/last-applied-configuration" || key.starts_with("xianyun/")
    });
    if object["metadata"]["annotations"].as_object().is_some_and(serde_json::Map::is_empty) {
        json::remove(object, "/metadata", |key| key == "annotations");
    }
}

/// The JSON pointers of the maps in an object whose values no result may hold.
pub fn private_maps(object: &Value) -> &'static [&'static str] {
    // Some controllers copy a Secret's values into its annotations.
    if Id::of(object).is_secret() { &["/data", "/metadata/annotations"] } else { &[] }
}

/// Replaces each value in the [`private_maps`]. Where `before` has another value under the same
/// key, the two get different words, so that a diff shows the change.
pub fn hide_values(object: &mut Value, before: Option<&Value>) {
    for pointer in private_maps(object) {
        let Some(Value::Object(fields)) = object.pointer_mut(pointer) else { continue };
        for (key, value) in fields {
            let old = before.and_then(|before| before.pointer(pointer)?.get(key));
            let changed = old.is_some_and(|old| old.text() != value.text());
            *value = if changed { "(hidden, changed)" } else { HIDDEN }.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_blotted_out_plain_encoded_and_by_line() {
        let mut secrets = Secrets::default();
        let key = "first-line-of-the-key\nsecond-line-of-the-key\n";
        secrets.add_secret(&json!({"data": {"a": "aHVudGVyMg=="}, "stringData": {"b": key, "c": "on"}}));
        let redactor = secrets.redactor().unwrap();
        assert_eq!(
            redactor.text("on hunter2 aHVudGVyMg== second-line-of-the-key"),
            "on (hidden) (hidden) (hidden)"
        );
        assert!(!redactor.clipped("é hunter2", 8).contains("hunt"));
    }

    #[test]
    fn a_value_is_blotted_out_whichever_characters_json_has_escaped() {
        let (mut secrets, value) = (Secrets::default(), "a/b&c+é😀\"d");
        secrets.add_secret(&json!({"stringData": {"password": value}}));
        let redactor = secrets.redactor().unwrap();
        for spelled in [r#"a\/b&c+é😀\"d"#, r#"a/b\u0026c\u002B\u00e9\ud83d\ude00\u0022d"#] {
            assert_eq!(redactor.text(&format!(r#"{{"token":"{spelled}"}}"#)), r#"{"token":"(hidden)"}"#);
        }
        assert_eq!(redactor.text(r"a\/b \ud83d C:\new"), r"a\/b \ud83d C:\new");
    }

    #[test]
    fn a_file_of_short_lines_is_blotted_out_line_by_line_and_value_by_value() {
        let mut secrets = Secrets::default();
        secrets.add_value(b"PW='Canary7391'\r\n55512345\nurl://db?mode=strict\n");
        let redactor = secrets.redactor().unwrap();
        let lines =
            ["PW='Canary7391'", "as Canary7391", "55512345", "strict"].map(|line| redactor.text(line));
        assert_eq!(lines, ["(hidden)", "as (hidden)", "(hidden)", "strict"]);
    }

    #[test]
    fn a_plain_name_stays_readable_and_a_password_does_not() {
        let redacted = |data: Value, text: &str| {
            let mut secrets = Secrets::default();
            secrets.add_secret(&json!({"stringData": data}));
            secrets.redactor().unwrap().text(text)
        };
        let text = "image: postgres:15 in /var/lib/postgresql, postgres-0, as postgres with u:postgres@db";
        assert_eq!(redacted(json!({"username": "postgres"}), text), text);
        assert_eq!(
            redacted(json!({"password": "postgres"}), text),
            "image: postgres:15 in /var/lib/postgresql, postgres-0, as (hidden) with u:(hidden)@db"
        );
        assert_eq!(redacted(json!({"username": "AKIA7391X"}), "/AKIA7391X:1"), "/(hidden):1");
    }

    #[test]
    fn the_parts_of_a_value_are_blotted_out() {
        for (value, printed) in [
            ("postgres://app:Canary7391@db/app", "Canary7391"),
            ("amqp://app:Can%40ry%2F7391@one,two:5672/", "Can@ry/7391"),
            ("redis://:Can@ry/7391@cache:6379", "Can@ry/7391"),
            ("app:Canary7391@tcp(db:3306)/app", "Canary7391"),
            ("https://Canary7391@git.test/shop.git", "Canary7391"),
            ("jdbc:postgresql://db/app?user=app&password=Canary%207391&ssl=true", "Canary 7391"),
            ("Server=db;User Id=app;Pwd=Canary7391;", "Canary7391"),
            ("host=db password='Canary 7391' sslmode=disable", "Canary 7391"),
            ("DATABASE_URL=postgres://app:Canary7391@db/app\r\nDEBUG=1\r\n", "Canary7391"),
            (r#"{"a": [{"token": "Canary\"7391"}]}"#, "Canary\"7391"),
            (r#"["Canary7391"]"#, "Canary7391"),
            ("\u{feff}db:\r\n  pin: 73917391\r\n", "73917391"),
            ("a: b\n---\nlogin: '{\"url\": \"smtp://me:Canary7391@mail\"}'\n", "Canary7391"),
            (r#"{"auths": {"r.test": {"auth": "bWU6Q2FuYXJ5NzM5MQ=="}}}"#, "Canary7391"),
        ] {
            let mut secrets = Secrets::default();
            secrets.add_value(value.as_bytes());
            assert_eq!(
                secrets.redactor().unwrap().text(&format!("as {printed}.")),
                "as (hidden).",
                "{value}"
            );
        }
    }

    #[test]
    fn the_names_inside_a_value_stay_readable() {
        let mut secrets = Secrets::default();
        secrets.add_value(b"host: orders-db\nurl: postgres://service:Canary7391@orders-db:5432/orders\n");
        let text = "service cannot reach orders-db:5432/orders";
        assert_eq!(secrets.redactor().unwrap().text(text), text);
    }

    #[test]
    fn the_longest_of_many_like_values_is_found() {
        let mut secrets = Secrets::default();
        secrets.add_value(b"Token-1\nToken-1-and-more\nToken-1-and-MORE-yet\nToken-0\n");
        let text = secrets.redactor().unwrap().text("Token-1-and-most é Token-1-and-more Token-2");
        assert_eq!(text, "(hidden)-and-most é (hidden) Token-2");
    }
}
