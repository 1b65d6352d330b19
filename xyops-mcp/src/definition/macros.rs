//! `{{macros}}` in parameters. xyOps expands them again and again, so a value that names itself twice
//! doubles until memory runs out.

use std::collections::HashMap;

use serde_json::Value;

use super::Findings;
use crate::text;

/// How often xyOps goes over a value.
const ROUNDS: usize = 32;
const MAX_EXPANSIONS: usize = 10_000;

impl Findings {
    /// Checks `params`, found at `path`, for a job whose input is `data`.
    pub(super) fn macros(&mut self, params: &Value, data: &Value, path: &str) {
        let mut texts = Vec::new();
        collect(params, "params".into(), &mut texts);
        let own = texts.len();
        collect(data, "data".into(), &mut texts);
        let places: HashMap<_, _> =
            texts.iter().enumerate().map(|(at, (name, _))| (name.as_str(), at)).collect();
        let mut named: Vec<Vec<usize>> = (texts.iter())
            .map(|(_, text)| names(text).filter_map(|name| places.get(name.as_str()).copied()).collect())
            .collect();
        // Written out as text, the parameters as a whole bring along all their macros.
        let whole = texts.len();
        for (named, (_, text)) in named.iter_mut().zip(&texts) {
            named.extend(text.matches("stringify(params)").map(|_| whole));
        }
        named.push((0..own).collect());

        let mut expansions = vec![0_usize; named.len()];
        for _ in 0..ROUNDS {
            let sum = |named: &Vec<usize>| {
                named.iter().fold(0_usize, |sum, &at| sum.saturating_add(1 + expansions[at]))
            };
            expansions = named.iter().map(|named| sum(named).min(MAX_EXPANSIONS + 1)).collect();
        }
        for (at, (name, value)) in texts.iter().enumerate() {
            let path = match name.strip_prefix("params") {
                Some(rest) => format!("{path}{}", text::abridge(rest)),
                None => format!("input.{}", text::abridge(name)),
            };
            if expansions[at] > MAX_EXPANSIONS {
                self.refuse(&path, "has {{macros}} that name each other, and would grow without end");
            } else if let Some(problem) = text::unclosed_macros(value).filter(|_| at < own) {
                self.refuse(&path, problem);
            }
        }
    }
}

/// The strings in `value` that hold a macro, by their dotted names.
fn collect<'a>(value: &'a Value, name: String, texts: &mut Vec<(String, &'a str)>) {
    match value {
        Value::String(text) if text.contains("{{") => texts.push((name, text)),
        Value::Object(members) => {
            members
                .iter()
                .for_each(|(key, member)| collect(member, format!("{name}.{}", text::abridge(key)), texts));
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| collect(item, format!("{name}.{at}"), texts));
        }
        _ => {}
    }
}

/// The dotted names in the macros of `text`, with `a["b"]` read as `a.b`.
fn names(text: &str) -> impl Iterator<Item = String> {
    let macros = text.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0));
    macros.flat_map(|source| {
        let source = source.replace('[', ".").replace([']', '"', '\''], "");
        let words = source.split(|it: char| !it.is_alphanumeric() && !"_.".contains(it));
        words.map(|name| name.strip_prefix("input.").unwrap_or(name).to_owned()).collect::<Vec<_>>()
    })
}
