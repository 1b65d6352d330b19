//! What an entry gives the server beyond its folder: settings, variables and time.

use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use clap::ArgMatches;

use super::Error;
use crate::app::App;
use crate::commands::{self, Cli};
use crate::{environment, files, server, settings};

/// What the library itself needs to find its settings and its audit log.
const OWN_VARIABLES: &[&str] = match cfg!(windows) {
    true => &[environment::HOME, files::STATE.0, "PROGRAMDATA", "SYSTEMROOT"],
    false => &[environment::HOME, files::STATE.0],
};

pub(super) struct Setup {
    /// Flags for `start`.
    pub(super) settings: Vec<String>,
    pub(super) variables: Vec<Variable>,
    /// The longest that one call can take: its question, then its command.
    pub(super) longest_call: Duration,
}

pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: String,
    pub(super) origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The library or the app needs it.
    Needed,
    /// `--env NAME`
    Named,
    /// `--env NAME=VALUE`
    Given,
}

impl Setup {
    /// Fails where the server would not start with it.
    pub(super) fn new(app: &App, cli: Cli, matches: &ArgMatches) -> Result<Self, Error> {
        let words = |id| matches.get_many::<String>(id).into_iter().flatten();
        let variables = variables(app, words("env"))?;
        let start = commands::start_definition(app).no_binary_name(true);
        let flags = start.try_get_matches_from(words("settings")).map_err(Error::BadFlags)?;
        if flags.contains_id("cwd") {
            return Err(Error::CwdAmongSettings);
        }
        if flags
            .get_one::<String>("audit_log")
            .map(Path::new)
            .is_some_and(|log| log.is_relative() && !log.starts_with("~"))
        {
            return Err(Error::RelativeAuditLog);
        }

        let pairs: Vec<_> = variables.iter().map(|variable| (&*variable.name, &*variable.value)).collect();
        let settings = settings::load_for_an_entry(app, &pairs, &flags)?;
        let catalog = cli.into_catalog(app, &settings.set)?;
        let offer = server::check(app, &catalog, &settings)?;
        let longest = offer.among(&catalog).map(|tool| tool.marks.timeout.unwrap_or(settings.timeout)).max();
        Ok(Self {
            settings: words("settings").cloned().collect(),
            longest_call: longest.unwrap_or(settings.timeout) + settings.question_timeout,
            variables,
        })
    }
}

fn variables<'a>(app: &App, options: impl Iterator<Item = &'a String>) -> Result<Vec<Variable>, Error> {
    let mut asked_for: Vec<Variable> = Vec::new();
    for option in options {
        let variable = match option.split_once('=') {
            Some((name, value)) => Variable { name: name.into(), value: value.into(), origin: Origin::Given },
            None => {
                from_here(option, Origin::Named).ok_or_else(|| Error::UnsetVariable(option.clone()))??
            }
        };
        asked_for.retain(|earlier| earlier.name != variable.name);
        asked_for.push(variable);
    }
    let mut variables: Vec<Variable> = Vec::new();
    for name in OWN_VARIABLES.iter().copied().chain(app.installed_variables.iter().map(String::as_str)) {
        let is_it = |other: &Variable| environment::is_same_name(other.name.as_ref(), name.as_ref());
        if !variables.iter().chain(&asked_for).any(is_it) {
            variables.extend(from_here(name, Origin::Needed).transpose()?);
        }
    }
    variables.extend(asked_for);
    Ok(variables)
}

fn from_here(name: &str, origin: Origin) -> Option<Result<Variable, Error>> {
    let mut value = environment::variable(name)?.to_owned();
    // A relative folder would be below the project, where an agent could put a program.
    if environment::is_same_name(name.as_ref(), OsStr::new("PATH")) {
        value = env::join_paths(env::split_paths(&value).filter(|folder| folder.is_absolute())).ok()?;
    }
    let text = value.into_string().ok().filter(|text| !text.contains(char::is_control));
    Some(
        text.map(|value| Variable { name: name.into(), value, origin })
            .ok_or_else(|| Error::BadVariable(name.into())),
    )
}

pub(super) fn parse_variable(option: &str) -> Result<String, &'static str> {
    let name = option.split('=').next().unwrap_or_default();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("a variable's name has only letters, digits and `_`");
    }
    Ok(option.into())
}
