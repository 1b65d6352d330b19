//! `mcp tools`: what agents are offered, for a person to read or for CI to compare.

use std::io;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use diffy::DiffOptions;
use serde_json::{Map, Value, json};

use super::print;
use crate::catalog::{Absence, Catalog, Tool};
use crate::files;
use crate::redact::REDACTED;

const SURFACE_VERSION: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot read {file}: {source}\nTo make it: {remake}")]
    Unreadable { file: String, remake: String, source: io::Error },
    #[error("{file} is not valid JSON: {source}")]
    NotJson { file: String, source: serde_json::Error },
    #[error("{file} has `version` {version}, and this build reads {SURFACE_VERSION}")]
    Version { file: String, version: Value },
    #[error("the tools differ from {file}\n{diff}If the change is meant, have it reviewed: {remake}")]
    Differs { file: String, diff: String, remake: String },
    #[error(transparent)]
    Print(#[from] io::Error),
}

pub(super) fn definition() -> Command {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue);
    let check = Arg::new("check").long("check").value_name("FILE").value_parser(value_parser!(PathBuf));
    Command::new("tools")
        .about("Show every command with its class and inputs")
        .arg(json.help("Print the tool surface as JSON, to check in"))
        .arg(
            check.help(
                "Fail if the server would not start, or with a diff if the surface differs from this file",
            ),
        )
}

pub(super) fn run(catalog: &Catalog, matches: &ArgMatches) -> Result<(), Error> {
    match matches.get_one::<PathBuf>("check") {
        Some(file) => check(catalog, file),
        None if matches.get_flag("json") => {
            Ok(print(|out| out.write_all(pretty(surface(catalog)).as_bytes()))?)
        }
        None => Ok(print(|out| out.write_all(table(catalog).as_bytes()))?),
    }
}

fn class(tool: &Tool) -> &'static str {
    if tool.is_gated() { "gated" } else { "expose" }
}

fn table(catalog: &Catalog) -> String {
    let offered = catalog.tools.iter().map(|tool| {
        let marks = [(true, class(tool)), (tool.marks.read_only, "read_only"), (tool.marks.review, "review")];
        let marks: Vec<_> = marks.iter().filter(|(is_set, _)| *is_set).map(|(_, mark)| *mark).collect();
        let inputs: Vec<_> = tool
            .inputs()
            .map(|input| if input.required { input.id.clone() } else { format!("[{}]", input.id) })
            .chain(tool.marks.stdin.then(|| "[stdin]".to_owned()))
            .collect();
        [tool.label.clone(), marks.join(", "), tool.name.clone(), inputs.join(" ")]
    });
    let excluded = catalog.excluded.iter().map(|path| {
        [
            format!("{} {}", catalog.program.typed, path.join(" ")),
            "exclude".into(),
            String::new(),
            String::new(),
        ]
    });
    let rows: Vec<_> = [["COMMAND", "CLASS", "TOOL", "INPUTS"].map(String::from)]
        .into_iter()
        .chain(offered)
        .chain(excluded)
        .collect();
    let [first, second, third] =
        [0, 1, 2].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());
    let line = |[command, class, tool, inputs]: &[String; 4]| {
        format!("{command:first$}  {class:second$}  {tool:third$}  {inputs}").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// All that bears on what an agent can do. Prose is left out, so that rewording help needs no review.
fn surface(catalog: &Catalog) -> Value {
    let mut surface = json!({"version": SURFACE_VERSION, "commands": {}});
    for tool in &catalog.tools {
        let path = tool.path.iter().map(String::as_str).chain(tool.is_external.then_some("*"));
        let command = &mut surface["commands"][path.collect::<Vec<_>>().join(" ")];
        if tool.is_further {
            command["also"][&tool.name] = entry(tool);
        } else {
            *command = entry(tool);
        }
    }
    for path in &catalog.excluded {
        surface["commands"][path.join(" ")] = json!({"class": "exclude"});
    }
    if catalog.program.server_command != "mcp" {
        surface["command"] = catalog.program.server_command.into();
    }
    surface
}

/// A key is left out where it says nothing, so a file stays valid when a version adds marks that its CLI does not use.
fn entry(tool: &Tool) -> Value {
    let inputs: Map<_, _> =
        tool.inputs().map(|input| (input.id.clone(), without_prose(&input.schema))).collect();
    let fixed = tool.arguments.passed.iter().filter_map(|input| {
        let value = input.fixed_value()?.clone();
        Some((input.id.clone(), if input.secret { REDACTED.into() } else { value }))
    });
    let narrowed = tool.arguments.left_out.iter().filter(|left_out| left_out.why == Absence::Narrowed);
    let parts = [
        ("class", class(tool).into()),
        ("tool", tool.name.as_str().into()),
        ("read_only", tool.marks.read_only.into()),
        ("idempotent", tool.marks.idempotent.into()),
        ("destructive", tool.marks.destructive.into()),
        ("open_world", tool.marks.open_world.into()),
        ("review", tool.marks.review.into()),
        ("stdin", tool.marks.stdin.into()),
        ("inputs", inputs.into()),
        ("required", tool.input_schema.get("required").cloned().unwrap_or_default()),
        ("secret", tool.inputs().filter(|input| input.secret).map(|input| input.id.as_str()).collect()),
        ("foreign", tool.inputs().filter(|input| input.foreign).map(|input| input.id.as_str()).collect()),
        ("fixed", fixed.collect()),
        ("without", narrowed.map(|left_out| left_out.id.as_str()).collect()),
        ("output", tool.data_schema.clone().unwrap_or_default()),
        ("produces", tool.marks.produces.into()),
    ];
    let blanks = [Value::Null, json!(false), json!([]), json!({})];
    parts.into_iter().filter(|(_, value)| !blanks.contains(value)).collect()
}

fn without_prose(schema: &Value) -> Value {
    let Some(keywords) = schema.as_object() else { return schema.clone() };
    let kept = keywords.iter().filter(|(keyword, _)| *keyword != "description");
    kept.map(|(keyword, value)| match (keyword.as_str(), value) {
        ("items" | "additionalProperties", _) => (keyword, without_prose(value)),
        ("properties", Value::Object(members)) => {
            (keyword, members.iter().map(|(name, member)| (name, without_prose(member))).collect())
        }
        _ => (keyword, value.clone()),
    })
    .collect()
}

fn pretty(mut surface: Value) -> String {
    surface.sort_all_objects();
    format!("{surface:#}\n")
}

fn check(catalog: &Catalog, path: &Path) -> Result<(), Error> {
    let file = path.display().to_string();
    let remake = format!("{} tools --json > {file}", catalog.program.typed_server());
    let reviewed: Value = match files::read_text(path).map(|text| serde_json::from_str(&text)) {
        Ok(Ok(reviewed)) => reviewed,
        Ok(Err(source)) => return Err(Error::NotJson { file, source }),
        Err(source) => return Err(Error::Unreadable { file, remake, source }),
    };
    if reviewed["version"] != SURFACE_VERSION {
        return Err(Error::Version { file, version: reviewed["version"].clone() });
    }
    let current = surface(catalog);
    if reviewed == current {
        return Ok(print(|out| writeln!(out, "The tools match {file}."))?);
    }
    Err(Error::Differs { diff: diff(&catalog.program.typed, reviewed, current), file, remake })
}

/// Command by command, so that each hunk is headed by the command that it is about.
fn diff(program: &str, mut reviewed: Value, mut current: Value) -> String {
    let patch = |label: &str, old: Option<&Value>, new: Option<&Value>| {
        if old == new {
            return String::new();
        }
        let [old, new] = [old, new].map(|side| side.cloned().map(pretty).unwrap_or_default());
        let mut options = DiffOptions::new();
        options
            .set_original_filename(format!("{label} (reviewed)"))
            .set_modified_filename(format!("{label} (now)"));
        options.create_patch(&old, &new).to_string()
    };
    let [before, after] = [&mut reviewed, &mut current].map(|surface| match surface["commands"].take() {
        Value::Object(commands) => commands,
        _ => Map::new(),
    });
    let commands = before.keys().chain(after.keys().filter(|command| !before.contains_key(*command)));
    let patches = commands
        .map(|command| patch(&format!("{program} {command}"), before.get(command), after.get(command)));
    for surface in [&mut reviewed, &mut current] {
        surface.as_object_mut().map(|rest| rest.remove("commands"));
    }
    patch(program, Some(&reviewed), Some(&current)) + &patches.collect::<String>()
}
