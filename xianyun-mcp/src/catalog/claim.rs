//! Finds the subcommand that clap made of each variant.

use std::collections::HashMap;

use clap::Command;

use crate::shape::Spelling;

/// Pairs each variant with clap's subcommand: by its exact name where that exists, and otherwise
/// by its letters alone, which are all that clap's `rename_all` keeps.
pub(super) fn claim<'a>(
    children: &[&Spelling],
    unclaimed: &mut HashMap<&'a str, &'a Command>,
) -> Vec<Option<&'a Command>> {
    let letters = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    let mut claimed = vec![None; children.len()];
    for (child, slot) in children.iter().zip(&mut claimed) {
        *slot = match child {
            Spelling::Literal(name) => unclaimed.remove(name),
            Spelling::Computed(name) => unclaimed.remove(name().as_str()),
            _ => None,
        };
    }
    let derived = |child: &Spelling| match *child {
        Spelling::Derived(usual) => Some(usual),
        _ => None,
    };
    for (child, slot) in children.iter().zip(&mut claimed) {
        *slot = slot.or_else(|| unclaimed.remove(derived(child)?));
    }
    // Last declared first, so that names with the same letters are popped in their variants' order.
    let mut leftovers: Vec<_> = unclaimed.values().copied().collect();
    leftovers.sort_by_key(|command| std::cmp::Reverse((command.get_display_order(), command.get_name())));
    let mut renamed: HashMap<String, Vec<&str>> = HashMap::new();
    for command in leftovers {
        renamed.entry(letters(command.get_name())).or_default().push(command.get_name());
    }
    for (child, slot) in children.iter().zip(&mut claimed) {
        *slot = slot.or_else(|| unclaimed.remove(renamed.get_mut(&letters(derived(child)?))?.pop()?));
    }
    claimed
}
