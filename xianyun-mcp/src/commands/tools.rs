//! `mcp tools`: what agents are offered, for a person to read or for CI to compare.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use diffy::DiffOptions;
use serde_json::{Map, Value, json};

use super::print;
use crate::catalog::{Catalog, Tool};
use crate::files;
use crate::redact::REDACTED;

const SURFACE_VERSION: u64 = 1;

pub(super) fn definition() -> Command {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue);
    let check = Arg::new("check").long("check").value_name("FILE").value_parser(value_parser!(PathBuf));
    Command::new("tools")
        .about("Show every command with its class and inputs")
        .arg(json.help("Print the tool surface as JSON, to check in"))
        .arg(check.help("Fail with a diff if the surface differs from this file"))
}

pub(super) fn run(catalog: &Catalog, matches: &ArgMatches) -> Result<(), String> {
    match matches.get_one::<PathBuf>("check") {
        Some(file) => check(catalog, file),
        None if matches.get_flag("json") => print(|out| out.write_all(pretty(surface(catalog)).as_bytes())),
        None => print(|out| out.write_all(table(catalog).as_bytes())),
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
            .collect();
        [tool.label.clone(), marks.join(", "), tool.name.clone(), inputs.join(" ")]
    });
    let excluded = catalog.excluded.iter().map(|path| {
        [format!("{} {}", catalog.program, path.join(" ")), "exclude".into(), String::new(), String::new()]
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
    let offered = catalog.tools.iter().map(|tool| {
        let mut entry = json!({"class": class(tool), "tool": tool.name});
        let inputs: Map<_, _> =
            tool.inputs().map(|input| (input.id.clone(), without_prose(&input.schema))).collect();
        let fixed = tool.arguments.iter().filter_map(|input| {
            let value = input.fixed.clone()?;
            Some((input.id.clone(), if input.secret { REDACTED.into() } else { value }))
        });
        let parts = [
            ("read_only", tool.marks.read_only.into()),
            ("idempotent", tool.marks.idempotent.into()),
            ("review", tool.marks.review.into()),
            ("inputs", inputs.into()),
            ("required", tool.input_schema.get("required").cloned().unwrap_or_default()),
            ("secret", tool.inputs().filter(|input| input.secret).map(|input| input.id.as_str()).collect()),
            ("fixed", fixed.collect()),
            ("output", tool.data_schema.clone().unwrap_or_default()),
        ];
        let blanks = [Value::Null, json!(false), json!([]), json!({})];
        for (key, value) in parts.into_iter().filter(|(_, value)| !blanks.contains(value)) {
            entry[key] = value;
        }
        (tool.path.join(" "), entry)
    });
    let excluded = catalog.excluded.iter().map(|path| (path.join(" "), json!({"class": "exclude"})));
    json!({"version": SURFACE_VERSION, "commands": offered.chain(excluded).collect::<Value>()})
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

fn check(catalog: &Catalog, file: &Path) -> Result<(), String> {
    let name = file.display();
    let remake = format!("{} mcp tools --json > {name}", catalog.program);
    let text = files::read_text(file)
        .map_err(|error| format!("cannot read {name}: {error}\nTo make it: {remake}"))?;
    let reviewed: Value =
        serde_json::from_str(&text).map_err(|error| format!("{name} is not valid JSON: {error}"))?;
    if reviewed["version"] != SURFACE_VERSION {
        return Err(format!(
            "{name} has `version` {}, and this build reads {SURFACE_VERSION}",
            reviewed["version"]
        ));
    }
    let current = surface(catalog);
    if reviewed == current {
        return print(|out| writeln!(out, "The tools match {name}."));
    }

    // Command by command, so that each hunk is headed by the command that it is about.
    let commands = |surface: &Value| surface["commands"].as_object().cloned().unwrap_or_default();
    let (before, after) = (commands(&reviewed), commands(&current));
    let mut report = format!("the tools differ from {name}\n");
    for command in before.keys().chain(after.keys().filter(|command| !before.contains_key(*command))) {
        let [old, new] =
            [&before, &after].map(|side| side.get(command).cloned().map(pretty).unwrap_or_default());
        if old != new {
            let label = format!("{} {command}", catalog.program);
            let mut options = DiffOptions::new();
            options
                .set_original_filename(format!("{label} (reviewed)"))
                .set_modified_filename(format!("{label} (now)"));
            report += &options.create_patch(&old, &new).to_string();
        }
    }
    Err(format!("{report}If the change is meant, have it reviewed: {remake}"))
}
