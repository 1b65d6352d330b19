//! Pairs the fields of one command, and of all that it flattens, with clap's arguments.

use clap::{Arg, ArgAction, Command};

use super::arguments::Declared;
use super::walk::Position;
use super::{Problem, input};
use crate::shape::{Field, Id, Shape};

#[derive(Default)]
pub(super) struct Fields {
    /// Each with whether it comes from a `foreign` type.
    seen: Vec<(Field, bool)>,
    /// The ids of the arguments of `foreign` types that have no derive.
    foreign: Vec<clap::Id>,
    optional_groups: Vec<clap::Id>,
}

impl Fields {
    /// Adds the fields of `shape` itself, and of the types that it flattens as `foreign` or excluded.
    pub(super) fn add(&mut self, shape: &Shape, excluded: bool, foreign: bool) {
        let marked = |field: &Field| (Field { excluded: field.excluded || excluded, ..*field }, foreign);
        self.seen.extend(shape.fields.iter().map(marked));
        self.optional_groups.extend(shape.optional_groups.iter().filter_map(|group| group()));
        for flattened in shape.flattened {
            let excluded = excluded || !flattened.is_offered;
            if let Some(shape) = flattened.shape {
                self.add(shape, excluded, !excluded);
                continue;
            }
            let alone = (flattened.add)(Command::new(""));
            self.foreign.extend(alone.get_arguments().filter(|_| !excluded).map(|arg| arg.get_id().clone()));
            // With more than its own group it may flatten an `Option`, which cannot be seen from here.
            if alone.get_groups().count() > 1 {
                self.optional_groups.extend(alone.get_groups().map(|group| group.get_id().clone()));
            }
        }
        // The walk does not go below such types, since it offers none of their subcommands.
        for nested in shape.nested.iter().filter(|_| excluded || foreign) {
            self.add(nested, excluded, foreign);
        }
    }

    /// Records each argument that the command declares. One that no field accounts for is excluded.
    pub(super) fn declare(self, here: &mut Position<'_>) -> Vec<Problem> {
        let (command, depth) = (here.command(), here.depth());
        let find = |id: &str| command.get_arguments().find(|arg| arg.get_id() == id);
        let (mut own, mut problems) = (Vec::new(), Vec::new());
        for (field, foreign) in self.seen {
            let id = match field.id {
                Id::Known(id) => id.to_owned(),
                Id::Computed(id) => id(),
            };
            match find(&id) {
                Some(arg) => own.push(Declared { arg, field, depth, foreign }),
                None if field.excluded => {}
                None => problems.push(Problem::NoArgument { id, label: here.label(depth) }),
            }
        }
        let foreign = self.foreign.iter().filter_map(|id| find(id.as_str()));
        own.extend(foreign.map(|arg| Declared { arg, field: input::infer_field(arg), depth, foreign: true }));
        for arg in command.get_arguments() {
            let is_same = |declared: &Declared<'_>| declared.arg.get_id() == arg.get_id();
            let is_handed_down = arg.is_global_set()
                && here.declared.iter().any(|above| is_same(above) && above.arg.is_global_set());
            if !is_handed_down && !own.iter().any(is_same) {
                let field = Field { excluded: true, ..input::infer_field(arg) };
                own.push(Declared { arg, field, depth, foreign: false });
            }
        }
        for declared in &mut own {
            declared.field.secret |= declared.arg.is_hide_env_values_set();
        }
        here.declared.extend(own.into_iter().filter(|declared| holds_a_value(declared.arg)));
        here.optional_groups.extend(self.optional_groups);
        problems
    }
}

/// False for an argument that only prints help or a version.
fn holds_a_value(arg: &Arg) -> bool {
    use ArgAction::{Append, Count, Set, SetFalse, SetTrue};
    matches!(arg.get_action(), Set | Append | SetTrue | SetFalse | Count)
}
