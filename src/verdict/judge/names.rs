//! Telling a slip in a name from another name.

use crate::session::output::some_of;

/// The name that `wrong` is probably a slip for.
pub fn nearest<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distances = names.into_iter().map(|name| (strsim::damerau_levenshtein(wrong, name), name));
    distances.filter(|(distance, name)| *distance <= (name.len() / 3).clamp(1, 3)).min().map(|(_, name)| name)
}

/// Whether one name is the other with more added, as `stock-api` is `stock` and `postgresql` is `postgres`.
pub fn is_extension(one: &str, other: &str) -> bool {
    let (short, long) = if one.len() < other.len() { (one, other) } else { (other, one) };
    let has_all_words = short.split(['-', '_']).all(|word| long.split(['-', '_']).any(|each| each == word));
    has_all_words || short.len() > 3 && (long.starts_with(short) || long.ends_with(short))
}

/// What there is, in place of a name that there is not.
pub fn alternatives<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<&str> = names.into_iter().collect();
    match nearest(wrong, names.iter().copied()) {
        Some(near) => format!("did you mean {near}?"),
        None if names.is_empty() => "there is none".to_owned(),
        None => format!("there is only {}", some_of(&names)),
    }
}
