//! The configuration of Codex.

use serde_json::Value;
use toml_edit::visit_mut::{VisitMut, visit_table_mut};
use toml_edit::{DocumentMut, InlineTable, Item, RawString, Table, TableLike};

use super::errors::Malformed;
use super::{Document, Entry};

struct Toml {
    document: DocumentMut,
    key: &'static str,
    /// `toml_edit` writes every line end as LF.
    has_crlf: bool,
}

pub(super) fn parse(source: &str, key: &'static str) -> Result<Box<dyn Document>, Malformed> {
    let mut document = source.parse::<DocumentMut>().map_err(|error| {
        let before = &source.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
        Malformed::Toml { message: error.message().to_owned(), line }
    })?;
    let servers = document.entry(key).or_insert_with(|| {
        let mut table = Table::new();
        table.set_implicit(true);
        table.into()
    });
    if !servers.is_table_like() {
        return Err(Malformed::NotATable(key));
    }
    Ok(Box::new(Toml { document, key, has_crlf: source.contains("\r\n") }))
}

impl Toml {
    fn servers(&mut self) -> &mut dyn TableLike {
        self.document[self.key].as_table_like_mut().expect("`parse` has checked it")
    }
}

impl Document for Toml {
    fn entries(&self) -> Vec<Entry> {
        let entry = |(name, server): (&str, &Item)| {
            let arguments = server.get("args").and_then(Item::as_array).into_iter().flatten();
            Entry {
                name: name.into(),
                command: server.get("command").and_then(Item::as_str).unwrap_or_default().into(),
                arguments: arguments.filter_map(|word| word.as_str()).map(String::from).collect(),
            }
        };
        self.document[self.key].as_table_like().into_iter().flat_map(TableLike::iter).map(entry).collect()
    }

    fn add(&mut self, name: &str, fields: &[(&str, Value)]) {
        let mut server: Table = fields.iter().map(|(key, value)| (*key, input(value))).collect();
        if self.document[self.key].is_inline_table() {
            self.servers().insert(name, toml_edit::value(server.into_inline_table()));
            return;
        }
        // At the very end, below any last comments, which belong to what is above them.
        let gap = if self.document.to_string().is_empty() { "" } else { "\n" };
        let mut comments = raw(Some(self.document.trailing())).to_owned();
        if !comments.is_empty() && !comments.ends_with('\n') {
            comments.push('\n');
        }
        server.decor_mut().set_prefix(comments + gap);
        server.set_position(Some(isize::MAX));
        self.document.set_trailing("");
        self.servers().insert(name, server.into());
    }

    fn get(&self, name: &str, table: Option<&str>, key: &str) -> Option<Value> {
        let server = self.document[self.key].get(name)?;
        Some(output(table.map_or(Some(server), |table| server.get(table))?.get(key)?.as_value()?))
    }

    fn set(&mut self, name: &str, table: Option<&str>, key: &str, value: &Value) {
        let mut parent = &mut self.document[self.key][name];
        if let Some(table) = table {
            parent = &mut parent[table];
            if !parent.is_table_like() {
                *parent = toml_edit::value(InlineTable::new());
            }
        }
        let (field, mut value) = (&mut parent[key], input(value));
        if let Some(old) = field.as_value() {
            value.decor_mut().clone_from(old.decor());
        }
        *field = value.into();
    }

    fn remove(&mut self, name: &str) {
        let Some(Item::Table(server)) = self.servers().remove(name) else { return };
        // The parser counts the comments above a header as the table's, but they are the user's.
        let above = raw(server.decor().prefix());
        let comments = above.strip_suffix('\n').map(|rest| rest.strip_suffix('\r').unwrap_or(rest));
        let comments = comments.filter(|rest| rest.ends_with('\n')).unwrap_or(above);
        if !comments.contains('#') {
            return;
        }
        let mut next = None;
        EachTable(|table: &mut Table| {
            let later = table.position().filter(|_| table.position() > server.position());
            next = next.into_iter().chain(later).min();
        })
        .visit_document_mut(&mut self.document);
        if next.is_none() {
            let trailing = format!("{comments}{}", raw(Some(self.document.trailing())));
            return self.document.set_trailing(trailing);
        }
        EachTable(|table: &mut Table| {
            if table.position() == next {
                let prefix = format!("{comments}{}", raw(table.decor().prefix()));
                table.decor_mut().set_prefix(prefix);
            }
        })
        .visit_document_mut(&mut self.document);
    }

    fn text(&self) -> String {
        let text = self.document.to_string();
        if self.has_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text }
    }
}

struct EachTable<F>(F);

impl<F: FnMut(&mut Table)> VisitMut for EachTable<F> {
    fn visit_table_mut(&mut self, table: &mut Table) {
        (self.0)(table);
        visit_table_mut(self, table);
    }
}

fn raw(text: Option<&RawString>) -> &str {
    text.and_then(RawString::as_str).unwrap_or_default()
}

fn input(value: &Value) -> toml_edit::Value {
    match (value, value.as_i64()) {
        (Value::Array(items), _) => items.iter().map(input).collect(),
        (Value::Object(members), _) => members.iter().map(|(key, member)| (key, input(member))).collect(),
        (Value::String(text), _) => text.into(),
        (_, Some(number)) => number.into(),
        (other, None) => unreachable!("no entry of Codex holds {other}"),
    }
}

fn output(value: &toml_edit::Value) -> Value {
    match value {
        toml_edit::Value::Array(items) => items.iter().map(output).collect(),
        toml_edit::Value::String(text) => text.value().as_str().into(),
        toml_edit::Value::Integer(number) => (*number.value()).into(),
        toml_edit::Value::Float(number) => (*number.value()).into(),
        other => other.to_string().into(),
    }
}
