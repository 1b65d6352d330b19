//! Which saved values an update would take away.

use serde_json::Value;

use crate::Object;
use crate::value::{items, truthy, word};

/// These only say which state a record is in, and can be set back without knowing anything.
const STATES: [&str; 2] = ["enabled", "status"];
/// Text that is added to these takes nothing away.
const PROSE: [&str; 2] = ["body", "notes"];

/// The values of `saved` that are gone once the fields in `sent` replace its own, each with its path.
pub fn overwritten<'a>(saved: &'a Value, sent: &Object) -> Vec<(String, &'a Value)> {
    let mut lost = Vec::new();
    for (name, new) in sent {
        let old = &saved[name];
        let is_extended = PROSE.contains(&name.as_str()) && word(new).contains(word(old));
        if !STATES.contains(&name.as_str()) && !is_extended {
            collect(old, new, name.clone(), &mut lost);
        }
    }
    lost
}

fn collect<'a>(old: &'a Value, new: &Value, path: String, lost: &mut Vec<(String, &'a Value)>) {
    match old {
        Value::Object(members) if new.is_object() => {
            for (name, member) in members.iter().filter(|(name, _)| *name != "enabled") {
                collect(member, &new[name], format!("{path}.{name}"), lost);
            }
        }
        Value::Array(entries) => {
            let gone = entries.iter().enumerate().filter(|(_, entry)| !is_among(entry, new));
            lost.extend(gone.map(|(index, entry)| (format!("{path}[{index}]"), entry)));
        }
        _ if !survives(old, new) => lost.push((path, old)),
        _ => {}
    }
}

/// Whether `new` holds all that `old` does. A value that is empty, zero or false holds nothing.
fn survives(old: &Value, new: &Value) -> bool {
    match old {
        Value::Object(members) => {
            members.iter().all(|(name, member)| name == "enabled" || survives(member, &new[name]))
        }
        Value::Array(entries) => entries.iter().all(|entry| is_among(entry, new)),
        _ => !truthy(old) || is_same(old, new),
    }
}

/// In a list even a zero counts, as the hour of midnight does.
fn is_among(entry: &Value, list: &Value) -> bool {
    items(list).iter().any(|new| if entry.is_object() { survives(entry, new) } else { is_same(entry, new) })
}

/// JavaScript gives 1.0 back as 1.
fn is_same(old: &Value, new: &Value) -> bool {
    old == new || old.as_f64().is_some_and(|number| new.as_f64() == Some(number))
}
