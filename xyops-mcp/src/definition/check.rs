//! Compares a value with its [`Shape`].

use serde_json::{Value, json};

use super::Findings;
use super::kinds::{ALGORITHMS, IDLE_CONDITIONS};
use super::shape::{Family, Field, LAST_TIME, Need, Shape};
use crate::value::truthy;
use crate::{Object, text};

/// Linux refuses a variable of 128 KiB, and xyOps does not survive the refusal.
const MAX_ENVIRONMENT_BYTES: usize = 100_000;
/// Such a parameter replaces a field of the job itself, and xyOps blocks only some of them.
const OVERRIDE: &str = "_xy_override_";

/// What the stored event has in the same place. For an item of a list, that is any item of the stored list.
type Saved<'a> = [&'a Value];

impl Findings {
    /// Checks the members of an object, and drops those that are null.
    pub(super) fn record(&mut self, members: &mut Object, fields: &[&Field], saved: &Saved, path: &str) {
        let at = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
        for field in fields {
            let path = at(field.name);
            let is_unset = field.need == Need::Optional && !matches!(field.shape, Shape::Any);
            match members.get_mut(field.name) {
                Some(Value::Null) if is_unset => drop(members.remove(field.name)),
                Some(value) => {
                    let saved: Vec<_> = saved.iter().filter_map(|old| old.get(field.name)).collect();
                    if !self.fits(value, &field.shape, &saved, &path) {
                        self.refuse(&path, format!("must be {}, not {}", field.expected(), quote(value)));
                    }
                    self.advise(field.name, value, &path);
                }
                None if field.need == Need::Required => {
                    self.refuse(&path, format!("is missing: it must be {}", field.expected()));
                }
                None if field.need == Need::Supplied => drop(members.insert(field.name.into(), json!([]))),
                None => {}
            }
        }
    }

    /// Refuses the members that `fields` lacks, except those that are stored already.
    fn strays(&mut self, members: &Object, fields: &[&Field], tag: &str, saved: &Saved, path: &str) {
        for (name, value) in members {
            let is_known = name == tag || fields.iter().any(|field| field.name == name);
            if !is_known && !saved.iter().any(|old| old.get(name) == Some(value)) {
                let names: Vec<_> = fields.iter().map(|field| field.name).collect();
                let others = if names.is_empty() { "none".into() } else { names.join(", ") };
                let path = format!("{path}.{}", text::abridge(name));
                self.refuse(&path, format!("is not a field that xyOps reads here; the fields are {others}"));
            }
        }
    }

    /// False if `value` as a whole has another shape. Faults further in are recorded with their own paths.
    pub(super) fn fits(&mut self, value: &mut Value, shape: &Shape, saved: &Saved, path: &str) -> bool {
        if value.is_object() && saved.contains(&&*value) {
            return true;
        }
        match (*shape, &mut *value) {
            (Shape::Any, _) | (Shape::Switch, Value::Bool(_)) => true,
            (Shape::Collection, Value::Object(_) | Value::Array(_)) => true,
            // xyOps's manual has this spelling, which only some of its code takes for true.
            (Shape::Switch, Value::String(word)) if word == "true" => {
                *value = true.into();
                true
            }
            (Shape::Switch, _) => is_whole(value, 0, 1),
            (Shape::Text(pattern), Value::String(text)) => {
                if let Some(problem) = text::stalls(text) {
                    self.refuse(path, problem);
                }
                (pattern.accepts)(text)
            }
            (Shape::Choice(names), Value::String(name)) => names.contains(&name.as_str()),
            (Shape::Integer(least, most), _) => is_whole(value, least, most),
            (Shape::Number(least, most), _) => is_within(value, least, most),
            (Shape::Day, _) => is_whole(value, 1, 31) || is_whole(value, -7, -1),
            (Shape::Due, Value::String(delay)) => is_delay(delay),
            (Shape::Due, _) => is_whole(value, 0, LAST_TIME),
            (Shape::List(item, least, most), Value::Array(items))
                if (least..=most).contains(&items.len()) =>
            {
                let saved: Vec<_> = saved.iter().filter_map(|old| old.as_array()).flatten().collect();
                for (index, value) in items.iter_mut().enumerate() {
                    let path = format!("{path}[{index}]");
                    if !self.fits(value, item, &saved, &path) {
                        self.refuse(&path, format!("must be {}, not {}", item.expected(), quote(value)));
                    }
                }
                true
            }
            (Shape::Params | Shape::Environment, Value::Object(params)) => {
                self.params(params, saved, path);
                if matches!(shape, Shape::Environment) && value.to_string().len() > MAX_ENVIRONMENT_BYTES {
                    self.refuse(path, format!("must be at most {MAX_ENVIRONMENT_BYTES} bytes"));
                }
                true
            }
            (Shape::Record(fields), Value::Object(members)) => {
                let fields: Vec<_> = fields.iter().collect();
                self.record(members, &fields, saved, path);
                self.strays(members, &fields, "", saved, path);
                true
            }
            (Shape::OneOf(family), Value::Object(members)) => {
                self.one_of(members, family, saved, path);
                true
            }
            _ => false,
        }
    }

    fn one_of(&mut self, members: &mut Object, family: &Family, saved: &Saved, path: &str) {
        let Family { noun, tag, common, .. } = *family;
        let tag_path = format!("{path}.{tag}");
        let Some(name) = members.get(tag).and_then(Value::as_str).filter(|name| !name.is_empty()) else {
            return self.refuse(&tag_path, format!("must be a string, one of {}", family.names()));
        };
        let saved: Vec<_> = saved.iter().copied().filter(|old| old[tag] == name).collect();
        let mut fields: Vec<_> = common.iter().collect();
        let Some(kind) = family.kind(name) else {
            let (name, known) = (text::abridge(name), family.names());
            self.warn(&tag_path, format!("`{name}` is no {noun} of xyOps 1.0.88, which has {known}"));
            self.record(members, &fields, &saved, path);
            let data = members.get("data").and_then(|data| data.get("params"));
            for params in [members.get("params"), data].into_iter().flatten().filter_map(Value::as_object) {
                self.params(params, &[], path);
            }
            return;
        };
        fields.extend(kind.fields());
        self.record(members, &fields, &saved, path);
        self.strays(members, &fields, tag, &saved, path);

        let is_set = |name: &str| members.get(name).is_some_and(|it| truthy(it) && *it != json!([]));
        if !kind.any_of.is_empty() && !kind.any_of.iter().any(|name| is_set(name)) {
            self.refuse(path, format!("must set {}", kind.any_of.join(" or ")));
        }
        let time = |name| members.get(name).and_then(Value::as_f64).filter(|time| *time > 0.0);
        if time("start").zip(time("end")).is_some_and(|(start, end)| start > end) {
            self.refuse(&format!("{path}.end"), "must not be before `start`");
        }
        if kind.name == "schedule" && !is_set("minutes") {
            self.warn(path, "has no `minutes`, so it runs in every minute of the hours that match");
        }
    }

    pub(super) fn params(&mut self, params: &Object, saved: &Saved, path: &str) {
        for (name, value) in params {
            if saved.iter().any(|old| old.get(name) == Some(value)) {
                continue;
            }
            let path = format!("{path}.{}", text::abridge(name));
            if name.starts_with(OVERRIDE) {
                self.refuse(&path, format!("is not allowed: it starts with `{OVERRIDE}`"));
            }
            if value.as_str().is_some_and(|text| text.contains('\0')) {
                self.refuse(&path, "must not hold a NUL character, since it becomes an environment variable");
            }
        }
    }

    /// What a field's shape cannot say.
    fn advise(&mut self, name: &str, value: &Value, path: &str) {
        match (name, value.as_str().unwrap_or_default()) {
            (_, "") => {}
            // A field becomes a parameter of each run.
            ("id", id) if id.starts_with(OVERRIDE) => {
                self.refuse(path, format!("is not allowed: it starts with `{OVERRIDE}`"));
            }
            ("algo", algo) if !ALGORITHMS.contains(&algo) && !algo.starts_with("monitor:") => {
                self.warn(
                    path,
                    format!("is none of {}; xyOps 1.0.88 aborts such jobs", ALGORITHMS.join(", ")),
                );
            }
            ("condition", condition) if IDLE_CONDITIONS.contains(&condition) => {
                self.warn(path, format!("is {condition}, which never fires on an event"));
            }
            _ => {}
        }
    }
}

fn is_within(value: &Value, least: i64, most: i64) -> bool {
    value.as_f64().is_some_and(|number| (least as f64..=most as f64).contains(&number))
}

fn is_whole(value: &Value, least: i64, most: i64) -> bool {
    is_within(value, least, most) && value.as_f64().is_some_and(|number| number.fract() == 0.0)
}

/// Nothing, Unix seconds as text, or small numbers with units.
fn is_delay(text: &str) -> bool {
    let numbers = || text.split(|it: char| !it.is_ascii_digit()).filter(|digits| !digits.is_empty());
    text.is_empty()
        || text.parse().is_ok_and(|time| (0..=LAST_TIME).contains(&time))
        || (text.len() <= 64
            && text.starts_with(|it: char| it.is_ascii_digit())
            && numbers().all(|it| it.len() <= 4))
}

fn quote(value: &Value) -> String {
    match value {
        Value::Array(items) if items.len() > 10 => format!("a list of {}", items.len()),
        _ => text::abridge(&value.to_string()),
    }
}
