//! `mcp install` and `mcp uninstall`: this server's entry in a client's configuration.

mod clients;
mod entry;
mod file;
mod json;
mod toml;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use serde_json::Value;

use self::clients::Client;
use self::entry::{Entry, Launch};
use self::file::ConfigFile;
use crate::app::App;

/// A client's configuration, edited so that the rest of its text stays as the user wrote it.
trait Document {
    fn entries(&self) -> Vec<Entry>;
    fn add(&mut self, name: &str, fields: &[(&str, Value)]);
    fn set_command(&mut self, name: &str, command: &str);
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
    [
        Command::new("install")
            .about("Register the server with a client, for this project")
            .args(shared.clone())
            .arg(print.help("Print the entry and change nothing")),
        Command::new("uninstall").about("Remove this project's entry from a client").args(shared),
    ]
}

pub(super) fn install(app: &App, matches: &ArgMatches) -> Result<(), String> {
    let place = Place::new(app, matches)?;
    let Place { client, launch, .. } = &place;
    if !Path::new(&launch.folder).is_dir() {
        return Err(format!("{} is not a folder; give the project folder with --cwd", launch.folder));
    }
    client.check_literal(launch)?;
    if matches.get_flag("print") {
        let mut document = place.parse("")?;
        document.add(&launch.free_name(&[])?, &client.fields(launch));
        let _ = writeln!(io::stderr(), "For {}:", place.path.display());
        return super::print(|out| out.write_all(document.text().as_bytes()));
    }

    let file = ConfigFile::read(&place.path)?;
    let mut document = place.parse(file.text())?;
    let entries = document.entries();
    let (name, outcome) = match entries.iter().find(|entry| launch.is(entry)) {
        Some(entry) if entry.command == launch.command => {
            return say(&format!("`{}` in {} is up to date.", entry.name, place.path.display()));
        }
        Some(entry) => {
            document.set_command(&entry.name, &launch.command);
            (entry.name.clone(), "Updated")
        }
        None => {
            let name = launch.free_name(&entries)?;
            document.add(&name, &client.fields(launch));
            (name, "Added")
        }
    };
    file.replace(&document.text())?;
    let (path, folder, title) = (place.path.display(), &launch.folder, client.title());
    say(&format!("{outcome} `{name}` in {path}. It serves {folder}.\nRestart {title} to load it."))?;
    if !client.can_confirm() {
        say(&format!(
            "{title} cannot show a confirmation, so commands that need one are left to a terminal."
        ))?;
    }
    Ok(())
}

pub(super) fn uninstall(app: &App, matches: &ArgMatches) -> Result<(), String> {
    let place = Place::new(app, matches)?;
    let file = ConfigFile::read(&place.path)?;
    let mut document = place.parse(file.text())?;
    let path = place.path.display();
    let names =
        place.launch.names_to_remove(document.entries()).map_err(|problem| format!("{path}: {problem}"))?;
    if names.is_empty() {
        let wanted = match &place.launch.name {
            Some(name) => format!("`{name}`"),
            None => format!("of {} for {}", app.name, place.launch.folder),
        };
        return say(&format!("{path} has no entry {wanted}."));
    }
    names.iter().for_each(|name| document.remove(name));
    file.replace(&document.text())?;
    names.iter().try_for_each(|name| say(&format!("Removed `{name}` from {path}.")))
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
    fn new(app: &App, matches: &ArgMatches) -> Result<Self, String> {
        let client = *matches.get_one::<Client>("client").expect("it is required");
        let folder = matches.get_one::<PathBuf>("cwd").map_or(Path::new("."), PathBuf::as_path);
        let launch = Launch::new(&app.name, folder, matches.get_one("name").cloned())?;
        let (path, mut keys) = match matches.get_one::<PathBuf>("file") {
            Some(file) => (file.clone(), Vec::new()),
            None => (client.file()?, client.project_keys(Path::new(&launch.folder))),
        };
        keys.push(client.servers_key().into());
        Ok(Self { client, launch, path, keys })
    }

    fn parse(&self, text: &str) -> Result<Box<dyn Document>, String> {
        let document = match self.client {
            Client::Codex => toml::parse(text, self.client.servers_key()),
            _ => json::parse(text, &self.keys),
        };
        document.map_err(|problem| {
            format!("{}: {problem}\nNothing was changed. Mend the file, then try again.", self.path.display())
        })
    }
}

fn say(line: &str) -> Result<(), String> {
    super::print(|out| writeln!(out, "{line}"))
}
