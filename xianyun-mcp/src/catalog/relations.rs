//! What a tool's arguments exclude or need. Clients reject `oneOf`, so it is said in words, and clap enforces it.

use std::collections::HashSet;

use clap::{Command, Id};

use super::arguments::Declared;
use super::input::Input;
use crate::text;

type Passed<'a> = Vec<(Input, Declared<'a>)>;

/// Adds the words, and takes out the inputs that a fixed argument would always rule out.
pub(super) fn apply<'a>(passed: &mut Passed<'a>, commands: &[&'a Command]) -> Passed<'a> {
    let mut ruled_out = Vec::new();
    for (depth, command) in commands.iter().enumerate() {
        let is_here = |input: &Input| input.depth == depth || (input.global && input.depth < depth);
        let ids = |passed: &Passed<'a>, wanted: fn(&Input) -> bool| -> Vec<&'a Id> {
            let here = passed.iter().filter(|(input, _)| is_here(input) && wanted(input));
            here.map(|(_, declared)| declared.arg.get_id()).collect()
        };
        let pairs = conflicts(passed, &ids(passed, |_| true), command, depth);

        let always = ids(passed, Input::is_always_passed);
        let impossible = passed.extract_if(.., |(input, declared)| {
            let id = declared.arg.get_id();
            is_here(input)
                && input.fixed.is_none()
                && always.iter().any(|fixed| pairs.contains(&(id, *fixed)))
        });
        ruled_out.extend(impossible);

        let offered = ids(passed, |input| input.fixed.is_none());
        for (input, declared) in
            passed.iter_mut().filter(|(input, _)| is_here(input) && input.fixed.is_none())
        {
            let id = declared.arg.get_id();
            for group in command.get_groups().filter(|group| group.is_required_set()) {
                let has = |wanted: &Id| group.get_args().any(|member| member == wanted);
                if has(id) && !always.iter().any(|fixed| has(fixed)) {
                    input.essential = true;
                    input.note(&format!("One of {} is required.", list(&offered, has)));
                }
            }
            let rivals = list(&offered, |other| other != id && pairs.contains(&(id, other)));
            if !rivals.is_empty() {
                // clap lets a conflict excuse a required argument.
                input.essential |= input.required;
                let words =
                    if std::mem::take(&mut input.required) { "Required, except with" } else { "Not with" };
                input.note(&format!("{words} {rivals}."));
            }
            if input.depth == depth {
                tell_needs(input, declared.field.requires, &offered, command);
            }
        }
    }
    ruled_out
}

/// Each pair of ids that cannot be given together, both ways round.
fn conflicts<'a>(
    passed: &Passed<'a>,
    all: &[&'a Id],
    command: &'a Command,
    depth: usize,
) -> HashSet<(&'a Id, &'a Id)> {
    let mut pairs = HashSet::new();
    // clap panics when asked about a global argument that conflicts with a group.
    for (_, Declared { arg, .. }) in passed.iter().filter(|(input, _)| input.depth == depth && !input.global)
    {
        let others = match arg.is_exclusive_set() {
            true => all.to_vec(),
            false => command.get_arg_conflicts_with(arg).iter().map(|other| other.get_id()).collect(),
        };
        pairs.extend(others.into_iter().flat_map(|other| [(arg.get_id(), other), (other, arg.get_id())]));
    }
    for group in command.get_groups().filter(|group| !(*group).clone().is_multiple()) {
        pairs.extend(group.get_args().flat_map(|one| group.get_args().map(move |other| (one, other))));
    }
    pairs
}

fn tell_needs(input: &mut Input, requires: &[&str], offered: &[&Id], command: &Command) {
    let needed = list(offered, |other| requires.contains(&other.as_str()));
    if !needed.is_empty() {
        input.note(&format!("Needs {needed}."));
    }
    for group in command.get_groups().filter(|group| requires.contains(&group.get_id().as_str())) {
        let members = list(offered, |other| group.get_args().any(|member| member == other));
        if !members.is_empty() {
            input.note(&format!("Needs one of {members}."));
        }
    }
}

fn list(ids: &[&Id], wanted: impl Fn(&Id) -> bool) -> String {
    text::list(ids.iter().filter(|id| wanted(id)).map(|id| id.as_str()))
}
