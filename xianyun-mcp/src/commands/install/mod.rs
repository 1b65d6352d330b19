//! `mcp install` and `mcp uninstall`: this server's entry in a client's configuration.

mod clients;
mod entry;
mod errors;
mod file;
mod json;
mod setup;
mod toml;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use serde_json::Value;

use self::clients::Client;
use self::entry::{Entry, Launch};
use self::errors::Error;
use self::file::ConfigFile;
use self::setup::{Origin, Setup};
use super::Cli;
use crate::app::App;
use crate::program::Program;
use crate::text;

/// A client's configuration, edited so that the rest of its text stays as the user wrote it.
trait Document {
    fn entries(&self) -> Vec<Entry>;
    fn add(&mut self, name: &str, fields: &[(&str, Value)]);
    /// A field of the entry `name`, or of a table in it.
    fn get(&self, name: &str, table: Option<&str>, key: &str) -> Option<Value>;
    fn set(&mut self, name: &str, table: Option<&str>, key: &str, value: &Value);
    fn remove(&mut self, name: &str);
    fn text(&self) -> String;
}

pub(super) fn definitions() -> [Command; 2] {
    let path = |name| Arg::new(name).long(name).value_parser(value_parser!(PathBuf));
    let shared = [
        Arg::new("client")
            .value_name("CLIENT")
            .required(true)
            .ignore_case(true)
            .value_parser(value_parser!(Client))
            .help("The program that starts the server"),
        path("cwd").value_name("FOLDER").help("The project folder, where commands run [default: this one]"),
        Arg::new("name")
            .long("name")
            .value_name("NAME")
            .value_parser(entry::parse_name)
            .help("The entry's name [default: found from the project folder]"),
        path("file").value_name("FILE").help("Edit this file instead of the client's usual one"),
    ];
    let print = Arg::new("print").long("print").action(ArgAction::SetTrue);
    let env = Arg::new("env").long("env").value_name("NAME[=VALUE]").action(ArgAction::Append);
    let settings = Arg::new("settings").value_name("SETTINGS").num_args(1..).last(true);
    [
        Command::new("install")
            .about("Register the server with a client, for this project")
            .args(shared.clone())
            .arg(
                env.value_parser(setup::parse_variable)
                    .help("Give the server a variable [default: its value here]"),
            )
            .arg(print.help("Print the entry and change nothing"))
            .arg(settings.help("Flags for `start`, such as --read-only or --set profile=work")),
        Command::new("uninstall").about("Remove this project's entry from a client").args(shared),
    ]
}

pub(super) fn install(app: &App, cli: Cli, matches: &ArgMatches) -> Result<(), Error> {
    let place = Place::new(app, &cli.program, matches)?;
    let Place { client, launch, .. } = &place;
    if !Path::new(&launch.folder).is_dir() {
        return Err(Error::NotAFolder(launch.folder.clone()));
    }
    let typed = cli.program.typed_server();
    let setup = Setup::new(app, cli, matches)?;
    client.check_literal(launch, &setup)?;
    if matches.get_flag("print") {
        let mut document = place.parse("")?;
        document.add(&launch.free_name(&[])?, &client.fields(launch, &setup));
        let _ = writeln!(io::stderr(), "For {}:", place.path.display());
        return Ok(super::print(|out| out.write_all(document.text().as_bytes()))?);
    }

    let file = ConfigFile::read(&place.path)?;
    let mut document = place.parse(file.text())?;
    let (entries, before) = (document.entries(), document.text());
    let (name, outcome, notes) = match entries.iter().find(|entry| launch.is(entry)) {
        Some(entry) => (entry.name.clone(), "Updated", update(&mut *document, entry, &place, &setup)),
        None => {
            let name = launch.free_name(&entries)?;
            document.add(&name, &client.fields(launch, &setup));
            let names = text::list(setup.variables.iter().map(|variable| variable.name.as_str()));
            (
                name,
                "Added",
                Vec::from_iter((!names.is_empty()).then(|| format!("It sets the variables {names}."))),
            )
        }
    };
    let (path, folder, title) = (place.path.display(), &launch.folder, client.title());
    if document.text() == before {
        say(&format!("`{name}` in {path} is up to date."))?;
        return notes.iter().try_for_each(|note| say(note));
    }
    file.replace(&document.text())?;
    say(&format!("{outcome} `{name}` in {path}. It serves {folder}."))?;
    notes.iter().try_for_each(|note| say(note))?;
    say(&format!("Restart {title} to load it."))?;
    if !client.can_confirm() {
        say(&format!("{title} may be unable to show a confirmation. Give yours with `{typed} approve`."))?;
    }
    Ok(())
}

/// Changes what was asked for and adds what is missing. The rest may be the user's own, and stays.
/// Gives what the user should know about that.
fn update(document: &mut dyn Document, entry: &Entry, place: &Place, setup: &Setup) -> Vec<String> {
    let (Place { client, launch, .. }, name, mut notes) = (place, &entry.name, Vec::new());
    let is_replaced = !setup.settings.is_empty() && entry.arguments != launch.arguments(&setup.settings);
    let arguments = if is_replaced { launch.arguments(&setup.settings) } else { entry.arguments.clone() };
    let before = client.command_fields(&entry.command, &entry.arguments);
    for field @ (key, value) in &client.command_fields(&launch.command, &arguments) {
        if !before.contains(field) {
            document.set(name, None, key, value);
        }
    }
    if is_replaced {
        notes.push("The settings that you gave replace all those that it had.".to_owned());
    }
    if let Some((key, needed)) = client.timeout(setup.longest_call) {
        match document.get(name, None, key) {
            None => document.set(name, None, key, &needed.into()),
            Some(limit) if limit.as_f64().is_some_and(|limit| limit < needed as f64) => {
                notes.push(format!("Its `{key}` of {limit} was kept, but a call can need {needed}."));
            }
            Some(_) => {}
        }
    }
    for variable in &setup.variables {
        let key = &variable.name;
        match document.get(name, Some(client.variables_key()), key) {
            Some(value) if value == variable.value => {}
            Some(_) if variable.origin == Origin::Needed => {
                notes.push(format!(
                    "Its `{key}` differs from this shell's and was kept; --env {key} replaces it."
                ));
            }
            _ => {
                document.set(name, Some(client.variables_key()), key, &variable.value.as_str().into());
                notes.push(format!("It now sets the variable `{key}`."));
            }
        }
    }
    notes
}

pub(super) fn uninstall(app: &App, program: &Program, matches: &ArgMatches) -> Result<(), Error> {
    let place = Place::new(app, program, matches)?;
    let file = ConfigFile::read(&place.path)?;
    let mut document = place.parse(file.text())?;
    let (path, launch) = (place.path.display(), &place.launch);
    let mut entries = document.entries();
    entries.retain(|entry| launch.picks(entry));
    if let Some(other) = entries.iter().find(|entry| !launch.is_started_by(entry)) {
        return Err(Error::NotOurs { path: place.path.clone(), name: other.name.clone() });
    }
    if entries.is_empty() {
        let wanted = match &launch.name {
            Some(name) => format!("`{name}`"),
            None => format!("of {} for {}", app.name, launch.folder),
        };
        return say(&format!("{path} has no entry {wanted}."));
    }
    entries.iter().for_each(|entry| document.remove(&entry.name));
    file.replace(&document.text())?;
    entries.iter().try_for_each(|entry| say(&format!("Removed `{}` from {path}.", entry.name)))
}

/// Which entry is meant, and where it goes.
struct Place {
    client: Client,
    launch: Launch,
    path: PathBuf,
    /// The keys that lead to the table of servers.
    keys: Vec<String>,
}

impl Place {
    fn new(app: &App, program: &Program, matches: &ArgMatches) -> Result<Self, Error> {
        let client = *matches.get_one::<Client>("client").expect("it is required");
        let folder = matches.get_one::<PathBuf>("cwd").map_or(Path::new("."), PathBuf::as_path);
        let launch = Launch::new(&app.name, program, folder, matches.get_one("name").cloned())?;
        let (path, mut keys) = match matches.get_one::<PathBuf>("file") {
            Some(file) => (file.clone(), Vec::new()),
            None => (client.file()?, client.project_keys(Path::new(&launch.folder))),
        };
        keys.push(client.servers_key().into());
        Ok(Self { client, launch, path, keys })
    }

    fn parse(&self, text: &str) -> Result<Box<dyn Document>, Error> {
        let document = match self.client {
            Client::Codex => toml::parse(text, self.client.servers_key()),
            _ => json::parse(text, &self.keys),
        };
        document.map_err(|source| Error::Malformed { path: self.path.clone(), source })
    }
}

fn say(line: &str) -> Result<(), Error> {
    Ok(super::print(|out| writeln!(out, "{line}"))?)
}
