//! Writes a call's defaults and variables into its command line, so that what is shown is what runs.
//!
//! A child parses its command line anew, and might come to other values than the reviewer and the person saw.

use std::ffi::OsStr;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use serde_json::{Map, Value};

use super::arguments::Declared;
use super::argv::Given;
use super::input::{Form, Input};
use super::invocation::{Variable, check_deliverable, given};
use super::read_back::{arg_of, below, raw_values};
use super::{BadInput, Catalog, Invocation, Tool, descend};
use crate::redact::Redactor;
use crate::server::lock;

/// A value that the call did not give.
struct Implied<'a> {
    input: &'a Input,
    /// For a switch or a count.
    value: Value,
    texts: Vec<String>,
    variable: Option<String>,
}

impl Catalog {
    /// Secrets are left as they are, since a command line is no place for one.
    pub(crate) fn settle(
        &self,
        tool: &Tool,
        arguments: &Map<String, Value>,
        unsettled: Invocation,
        secrets: &Redactor,
    ) -> Result<Invocation, BadInput> {
        if unsettled.is_settled {
            return Ok(unsettled);
        }
        let mut parser = lock(&self.parser);
        let before = unsettled.matches.clone();
        let left_out = left_out_inputs(&parser, tool);
        let (mut writable, mut others) = (Vec::new(), Vec::new());
        for input in tool.arguments.passed.iter().chain(&left_out) {
            let Some(implied) = Implied::find(input, descend(&parser, &tool.path[..input.depth]), &before)?
            else {
                continue;
            };
            // An argument that agents may not set can be a credential, and others can read a command line.
            let is_guarded = input.is_private && implied.variable.is_some();
            let holds_a_secret = implied.texts.iter().any(|text| secrets.text(text) != *text);
            match holds_a_secret || is_guarded {
                true => others.push((implied, !holds_a_secret)),
                false => writable.push(implied),
            }
        }

        // Once written, a default takes part in conflicts and conditions, so clap has to agree.
        let mut write = |implied: &[&Implied<'_>]| {
            let mut all = given(tool, arguments);
            all.retain(|given| !implied.iter().any(|implied| std::ptr::eq(implied.input, given.input)));
            all.extend(implied.iter().map(|implied| implied.given()));
            all.iter().try_for_each(check_deliverable).ok()?;
            let written = self.invocation(&mut parser, tool, &all, unsettled.stdin.clone()).ok()?;
            means_the_same(&parser, tool, &before, &written.matches).then_some(written)
        };
        let mut written: Vec<_> = writable.iter().collect();
        let mut settled = if written.is_empty() { None } else { write(&written) };
        let mut unwritable = Vec::new();
        if settled.is_none() {
            written.clear();
            for implied in &writable {
                written.push(implied);
                match write(&written) {
                    Some(longer) => settled = Some(longer),
                    None => unwritable.extend(written.pop()),
                }
            }
        }

        let mut settled = settled.unwrap_or(unsettled);
        let others = others.iter().map(|(implied, may_be_passed)| (implied, *may_be_passed));
        for (implied, may_be_passed) in others.chain(unwritable.into_iter().map(|implied| (implied, true))) {
            let (input, mut buffer) = (implied.input, [0; 4]);
            let value = implied.texts.join(input.delimiter.unwrap_or(' ').encode_utf8(&mut buffer));
            match implied.variable.clone().filter(|_| may_be_passed) {
                Some(name) => settled.variables.push(Variable { name, value, is_private: input.is_private }),
                None => settled.unwritten.push((input.id.clone(), value)),
            }
        }
        settled.is_settled = true;
        Ok(settled)
    }
}

impl<'a> Implied<'a> {
    fn find(input: &'a Input, command: &Command, root: &ArgMatches) -> Result<Option<Self>, BadInput> {
        let id = input.id.as_str();
        let Some(matches) = below(root, input.depth).filter(|_| !input.secret && !input.is_external()) else {
            return Ok(None);
        };
        let variable = match matches.value_source(id) {
            Some(ValueSource::DefaultValue) => None,
            Some(ValueSource::EnvVariable) => {
                let arg = command.get_arguments().find(|arg| arg.get_id() == id);
                arg.and_then(clap::Arg::get_env).map(|name| name.to_string_lossy().into_owned())
            }
            _ => return Ok(None),
        };
        let texts = raw_values(matches, id).map(|text| text.to_str().map(str::to_owned));
        let texts: Vec<_> =
            texts.collect::<Option<_>>().ok_or_else(|| BadInput::NotText { id: id.to_owned() })?;
        let value = match input.form {
            Form::Flag(when_present) => match matches.try_get_one::<bool>(id) {
                Ok(Some(parsed)) if *parsed == when_present => when_present.into(),
                // A switch that is off is written by leaving it out.
                Ok(_) => return Ok(None),
                Err(_) => false.into(),
            },
            Form::Count => match matches.try_get_one::<u8>(id) {
                Ok(Some(count @ 1..)) => (*count).into(),
                _ => return Ok(None),
            },
            _ if texts.is_empty() => return Ok(None),
            _ => Value::Null,
        };
        Ok(Some(Self { input, value, texts, variable }))
    }

    fn given(&self) -> Given<'_> {
        let is_switch = matches!(self.input.form, Form::Flag(_) | Form::Count);
        Given {
            input: self.input,
            value: &self.value,
            texts: if is_switch { Vec::new() } else { self.texts.clone() },
        }
    }
}

/// Made for each call, since most tools never need them.
fn left_out_inputs(parser: &Command, tool: &Tool) -> Vec<Input> {
    let inputs = tool.arguments.left_out.iter().map(|left_out| {
        let arg = arg_of(parser, tool, left_out);
        let input =
            Input::new(&Declared { arg, field: left_out.field, depth: left_out.depth, foreign: false });
        let is_private = arg.get_env().is_some() || arg.is_hide_default_value_set();
        Input { shared: left_out.shared, is_private, ..input }
    });
    inputs.collect()
}

/// Whether two parses of one tool's command give its fields the same values.
fn means_the_same(parser: &Command, tool: &Tool, before: &ArgMatches, after: &ArgMatches) -> bool {
    (0..=tool.path.len()).all(|depth| {
        let (Some(before), Some(after)) = (below(before, depth), below(after, depth)) else { return false };
        let command = descend(parser, &tool.path[..depth]);
        let same_value = |id: &str| match (before.try_get_one::<bool>(id), after.try_get_one::<bool>(id)) {
            (Ok(before), Ok(after)) => before == after,
            _ => raw_values(before, id).collect::<Vec<&OsStr>>() == raw_values(after, id).collect::<Vec<_>>(),
        };
        let groups = command.get_groups().map(clap::ArgGroup::get_id);
        let mut optional = groups.filter(|id| tool.optional_groups.contains(id)).map(clap::Id::as_str);
        command.get_arguments().all(|arg| same_value(arg.get_id().as_str()))
            && optional.all(|id| before.contains_id(id) == after.contains_id(id))
    })
}
