//! Decides, for one tool, which arguments are inputs, which are fixed and which are left out.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use clap::Arg;

use super::input::{Input, Source, must_be_given};
use super::tool::{Absence, Arguments, LeftOut};
use super::walk::Position;
use super::{Pins, Problem, is_name, relations, values};
use crate::shape::{Field, Marks};
use crate::text;

/// An argument, at the command that declares it.
#[derive(Clone, Copy)]
pub(super) struct Declared<'a> {
    pub(super) arg: &'a Arg,
    pub(super) field: Field,
    pub(super) depth: usize,
    pub(super) foreign: bool,
}

/// One variant's `fixed`, `without` and `only`, which bind every tool at or below it.
pub(super) struct Rule {
    marks: Marks,
    owner: &'static str,
    /// The ids that no tool has had so far, each with a guess at what was meant.
    unmatched: RefCell<Vec<(&'static str, String)>>,
}

impl Rule {
    pub(super) fn new(marks: Marks, owner: &'static str) -> Option<Self> {
        let listed = marks.without.iter().chain(marks.only.unwrap_or_default());
        let ids = marks.fixed.iter().map(|(id, _)| id).chain(listed);
        let unmatched: Vec<_> = ids.map(|id| (*id, String::new())).collect();
        (!unmatched.is_empty() || marks.only.is_some()).then(|| Self {
            marks,
            owner,
            unmatched: unmatched.into(),
        })
    }

    fn see(&self, declared: &[Declared<'_>]) {
        let ids = || declared.iter().map(|declared| declared.arg.get_id().as_str());
        self.unmatched.borrow_mut().retain_mut(|(id, hint)| {
            let is_unknown = !ids().any(|known| known == *id);
            if is_unknown && hint.is_empty() {
                *hint = text::did_you_mean(id, ids());
            }
            is_unknown
        });
    }

    pub(super) fn unknown_ids(&self) -> impl Iterator<Item = Problem> {
        let unmatched = self.unmatched.take().into_iter();
        unmatched.map(|(id, hint)| Problem::UnknownId { id, label: self.owner.to_owned(), hint })
    }
}

fn narrows(marks: &Marks, id: &str) -> bool {
    marks.without.contains(&id) || marks.only.is_some_and(|only| !only.contains(&id))
}

/// All that bears on one tool's arguments.
pub(super) struct Selection<'a> {
    pub(super) tool: &'a str,
    pub(super) here: &'a Position<'a>,
    /// Outermost first.
    pub(super) rules: &'a [Rc<Rule>],
    /// The marks in its `also`, if it is a further tool.
    pub(super) further: Option<Marks>,
    pub(super) pins: &'a Pins,
}

/// The declarations for which clap holds one value.
struct Merged<'a> {
    /// The innermost, with the strictest marks of them all.
    declared: Declared<'a>,
    is_hidden: bool,
    is_shared: bool,
}

impl<'a> Selection<'a> {
    pub(super) fn select(&self) -> (Arguments, Vec<Problem>) {
        self.rules.iter().for_each(|rule| rule.see(&self.here.declared));
        let (mut arguments, mut problems) = (Arguments::default(), Vec::new());
        let mut passed = Vec::new();
        for merged in merge(&self.here.declared) {
            let Declared { arg, field, depth, .. } = merged.declared;
            if field.secret {
                arguments.secret_variables.extend(arg.get_env().map(ToOwned::to_owned));
                let defaults = arg
                    .get_default_values()
                    .iter()
                    .filter(|_| arg.get_num_args().is_some_and(|range| range.takes_values()));
                arguments.secret_defaults.extend(defaults.map(|word| word.to_string_lossy().into()));
            }
            match self.decide(&merged, &mut problems, &mut arguments.pin_problems) {
                Ok(input) => passed.push((input, merged.declared)),
                Err(why) => {
                    let id = arg.get_id().to_string();
                    if must_be_given(arg) && self.here.enforces_required(depth) {
                        let (tool, label) = (self.tool.to_owned(), self.here.label(depth));
                        problems.push(Problem::RequiredLeftOut { tool, label, id: id.clone() });
                    }
                    arguments.left_out.push(LeftOut { id, depth, field, shared: merged.is_shared, why });
                }
            }
        }
        for (Input { id, depth, shared, .. }, Declared { field, .. }) in
            relations::apply(&mut passed, &self.here.commands)
        {
            arguments.left_out.push(LeftOut { id, depth, field, shared, why: Absence::Conflicting });
        }
        arguments.passed = passed.into_iter().map(|(input, _)| input).collect();
        self.check_names(&arguments, &mut problems);
        (arguments, problems)
    }

    /// Marks only ever narrow a tool. Among fixed values, the one nearest to the tool wins.
    fn decide(
        &self,
        merged: &Merged<'a>,
        problems: &mut Vec<Problem>,
        pin_problems: &mut Vec<Problem>,
    ) -> Result<Input, Absence> {
        let Declared { arg, field, depth, .. } = merged.declared;
        let id = arg.get_id().as_str();
        let by_rule =
            self.rules.iter().rev().flat_map(|rule| rule.marks.fixed).find(|(fixed, _)| *fixed == id);
        let fixed = match (by_rule, field.fixed) {
            (Some((_, value)), _) => Some((value(), Source::Command)),
            (None, value) => value.map(|value| (value(), Source::Field)),
        };
        let absence = if field.excluded {
            Some(Absence::Excluded)
        } else if self.rules.iter().any(|rule| narrows(&rule.marks, id)) {
            Some(Absence::Narrowed)
        } else {
            merged.is_hidden.then_some(Absence::Hidden)
        };
        let pin = self.pins.get(id);
        if let (Some(absence), None, None) = (absence, &fixed, pin) {
            return Err(absence);
        }

        let mut input = Input::new(&merged.declared);
        input.shared = merged.is_shared;
        input.required &= self.here.enforces_required(depth);
        if let Some((value, source)) = fixed {
            let value = values::accept(&value, &input.schema, id).unwrap_or_else(|source| {
                problems.push(Problem::BadFixedValue { label: self.here.label(depth), source });
                value
            });
            input.fixed = Some((value, source));
        }
        if let Some(pin) = pin {
            // A further tool has its class because of what it leaves out.
            let sets_it_apart =
                !field.excluded && !merged.is_hidden && self.further.is_some_and(|marks| narrows(&marks, id));
            let tool = self.tool.to_owned();
            match (input.read_pin(pin), &input.fixed) {
                (Err(source), _) => pin_problems.push(Problem::BadPin { tool, source }),
                (Ok(pin), None) if !sets_it_apart => input.fixed = Some((pin, Source::Setting)),
                (Ok(pin), Some((fixed, _))) if input.read_pin(fixed).is_ok_and(|fixed| fixed == pin) => {}
                _ => pin_problems.push(Problem::PinAgainstMarks { tool, id: id.to_owned() }),
            }
        }
        match absence {
            Some(absence) if input.fixed.is_none() => Err(absence),
            _ => Ok(input),
        }
    }

    fn check_names(&self, arguments: &Arguments, problems: &mut Vec<Problem>) {
        let mut depths = HashMap::new();
        for Input { id, depth, .. } in arguments.inputs() {
            if !is_name(id, "_-.") {
                problems.push(Problem::BadInputName { id: id.clone(), label: self.here.label(*depth) });
            }
            if let Some(first) = depths.insert(id, *depth) {
                let (first, second) = (self.here.label(first), self.here.label(*depth));
                problems.push(Problem::SameInputName {
                    tool: self.tool.to_owned(),
                    id: id.clone(),
                    first,
                    second,
                });
            }
        }
    }
}

/// clap copies a global's value to every argument with its id, so whatever marks one of them marks all.
fn merge<'a>(declared: &[Declared<'a>]) -> Vec<Merged<'a>> {
    let globals: Vec<_> = declared.iter().map(|each| each.arg).filter(|arg| arg.is_global_set()).collect();
    let mut merged: Vec<Merged<'a>> = Vec::with_capacity(declared.len());
    for mut next in declared.iter().copied() {
        let id = next.arg.get_id();
        let is_shared = globals.iter().any(|global| global.get_id() == id);
        let mut is_hidden = next.arg.is_hide_set();
        let earlier =
            is_shared.then(|| merged.iter().position(|earlier| earlier.declared.arg.get_id() == id));
        if let Some(outer) = earlier.flatten().map(|index| merged.remove(index)) {
            is_hidden &= outer.is_hidden;
            next.field.excluded |= outer.declared.field.excluded;
            next.field.secret |= outer.declared.field.secret;
            next.field.unlogged_after = next.field.unlogged_after.or(outer.declared.field.unlogged_after);
            next.field.fixed = next.field.fixed.or(outer.declared.field.fixed);
        }
        merged.push(Merged { declared: next, is_hidden, is_shared });
    }
    merged
}
