//! Reading the cluster's objects as plain JSON, where a missing field counts as empty.

use serde_json::Value;

pub trait Fields {
    fn text(&self) -> &str;
    fn list(&self) -> &[Value];
    fn count(&self) -> i64;
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn uid(&self) -> &str;
    fn label(&self, key: &str) -> &str;
    fn annotation(&self, key: &str) -> &str;
    /// The status condition of this type, if it has this status.
    fn condition(&self, kind: &str, status: &str) -> Option<&Value>;
    fn is_terminating(&self) -> bool;
}

impl Fields for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn list(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn label(&self, key: &str) -> &str {
        self["metadata"]["labels"][key].text()
    }

    fn annotation(&self, key: &str) -> &str {
        self["metadata"]["annotations"][key].text()
    }

    fn condition(&self, kind: &str, status: &str) -> Option<&Value> {
        let conditions = self["status"]["conditions"].list();
        conditions.iter().find(|each| each["type"] == kind && each["status"] == status)
    }

    fn is_terminating(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }
}

/// Calls `visit` with every key and value in `value`, at any depth.
pub fn walk<'a>(value: &'a Value, visit: &mut impl FnMut(&'a str, &'a Value)) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| {
            visit(key, value);
            walk(value, visit);
        }),
        Value::Array(items) => items.iter().for_each(|item| walk(item, visit)),
        _ => {}
    }
}

/// As [`walk`], with the JSON pointer of each value.
pub fn walk_with_pointers<'a>(value: &'a Value, visit: &mut impl FnMut(&str, &'a str, &'a Value)) {
    fn below<'a>(pointer: &mut String, value: &'a Value, visit: &mut impl FnMut(&str, &'a str, &'a Value)) {
        let length = pointer.len();
        for (key, value) in value.as_object().into_iter().flatten() {
            pointer.push('/');
            pointer.push_str(&pointer_step(key));
            visit(pointer, key, value);
            below(pointer, value, visit);
            pointer.truncate(length);
        }
        for (index, item) in value.list().iter().enumerate() {
            pointer.push_str(&format!("/{index}"));
            below(pointer, item, visit);
            pointer.truncate(length);
        }
    }
    below(&mut String::new(), value, visit);
}

/// A key as a JSON pointer spells it.
pub fn pointer_step(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// Sets a value below maps that are made as needed. Where the path holds something else, the
/// object is left for the cluster to reject.
pub fn set(mut value: &mut Value, path: &[&str], new: impl Into<Value>) {
    for key in path {
        if !(value.is_object() || value.is_null()) {
            return;
        }
        value = &mut value[key];
    }
    *value = new.into();
}

/// Removes the keys that `unwanted` picks from the map at a JSON pointer.
pub fn remove(value: &mut Value, pointer: &str, unwanted: impl Fn(&str) -> bool) {
    if let Some(Value::Object(fields)) = value.pointer_mut(pointer) {
        fields.retain(|key, _| !unwanted(key));
    }
}

/// One line of JSON that every YAML parser reads back as the same value.
pub fn to_yaml(value: &Value) -> String {
    let mut text = String::new();
    for c in value.to_string().chars() {
        match c {
            // YAML forbids these, or takes them for line breaks.
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(c));
            }
            // helm cuts `<no value>` out of what it renders, which could join a key together.
            '<' => text += "\\u003c",
            _ => text.push(c),
        }
    }
    text
}
