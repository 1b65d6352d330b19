//! The code that an event's jobs run.
//!
//! A job can tell xyOps to delete or change its event, or to overwrite a bucket, whatever the key's
//! privileges are. No reading of a script can rule that out, so a person sees all code that a call brings.

use serde_json::Value;

use super::records::Records;
use super::stakes::{Harm, Risks, shown};
use crate::api::Call;
use crate::error::{Error, Result};
use crate::value::{items, truthy, word};

/// The words in a job's output, or in its calls of the API, by which it destroys something.
const INSTRUCTIONS: [(&[&str], Harm, &str); 9] = [
    (&["delete_event"], Harm::Deletion, "an event"),
    (&["push", "actions", "delete"], Harm::Deletion, "an event"),
    (&["update_event"], Harm::Store, "an event"),
    (&["push", "actions", "store"], Harm::Store, "a bucket"),
    (&["push", "actions", "run_event"], Harm::Store, "whatever another event does"),
    (&["_bucket", "api/app"], Harm::Store, "a bucket"),
    (&["serverData"], Harm::Store, "a server's user data"),
    (&["api/app/delete_"], Harm::Store, "a record"),
    (&["api/app/update_"], Harm::Store, "a record"),
];

/// A place in an event that gives parameters to a plugin.
struct Launch {
    path: String,
    /// Where xyOps enforces locks: `""` for the event's own parameters, or the ID of a node.
    locked_as: Option<String>,
    runs: Runs,
    params: Value,
}

#[derive(PartialEq)]
enum Runs {
    Plugin(Value),
    Event(String),
}

/// What a [`Launch`] runs.
struct Program {
    plugin: Value,
    /// The event that it starts, or null.
    event: Value,
}

/// The code in `event` that `saved` lacks. It refuses a locked parameter that xyOps would not keep.
pub async fn brought(records: &mut Records<'_>, event: &Value, saved: &Value) -> Result<Risks> {
    let (before, mut risks, mut locked) = (launches(saved), Risks::new(), None);
    for launch in launches(event) {
        let program = launch.program(records).await?;
        let alike = || before.iter().filter(|old| old.runs == launch.runs);
        let same_place = alike().find(|old| old.locked_as == launch.locked_as);
        for parameter in program.parameters(event) {
            let id = word(&parameter["id"]);
            let Some(value) = launch.params.get(id) else { continue };
            let inherited = program.event["params"].get(id).unwrap_or(&parameter["value"]);
            let path = format!("{}.{id}", launch.path);
            let kept = same_place.and_then(|old| old.params.get(id)).unwrap_or(inherited);
            if launch.locked_as.is_some() && program.locks(parameter) && value != kept {
                locked.get_or_insert_with(|| path.clone());
            }
            let is_known = value == inherited || alike().any(|old| old.params[id] == *value);
            if (parameter["type"] == "code" || program.locks(parameter)) && !is_known {
                risks.insert((Harm::Code, format!("{path} is {}", shown(records.api, &value.to_string()))));
            }
        }
    }
    match locked {
        Some(path) if !records.is_admin().await? => Err(Error::Input(format!(
            "`{path}` is locked, so xyOps would put another value in its place: only an administrator's key can set \
             it, or change the plugin under it"
        ))),
        _ => Ok(risks),
    }
}

/// What the code of an event's own jobs says that it destroys. If a call `gives_values`, macros can
/// also make code of those.
pub async fn stored(records: &mut Records<'_>, event: &Value, gives_values: bool) -> Result<Risks> {
    let mut risks = Risks::new();
    let mut read = |place: &str, text: String| {
        for (words, harm, what) in
            INSTRUCTIONS.iter().filter(|it| it.0.iter().all(|word| text.contains(word)))
        {
            risks.insert((*harm, format!("perhaps {what}, by {} in {place}", words.join(", "))));
        }
    };
    // A script may print its input, and xyOps obeys what a job prints.
    read("the input", event["input"].to_string());
    items(&event["triggers"])
        .iter()
        .for_each(|trigger| read("a trigger's data", trigger["data"].to_string()));
    let mut filled = Vec::new();
    for launch in launches(event) {
        let program @ Program { plugin, .. } = &launch.program(records).await?;
        read(&launch.path, launch.params.to_string());
        read(
            &format!("the plugin {}", word(&plugin["id"])),
            format!("{} {}", plugin["command"], plugin["script"]),
        );
        let code = program.parameters(event).filter(|parameter| gives_values && parameter["type"] == "code");
        for id in
            code.map(|parameter| word(&parameter["id"])).filter(|id| takes_values(word(&launch.params[id])))
        {
            filled.push((Harm::Code, format!("values become a part of {}.{id}, by its macros", launch.path)));
        }
    }
    risks.extend(filled);
    Ok(risks)
}

/// Whether a `{{macro}}` in it names a job's input or parameters.
fn takes_values(code: &str) -> bool {
    let mut macros =
        code.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0.to_lowercase()));
    macros.any(|source| ["data", "input", "params"].iter().any(|name| source.contains(name)))
}

fn launches(event: &Value) -> Vec<Launch> {
    let own = || Runs::Plugin(event["plugin"].clone());
    let mut launches = Vec::new();
    let mut add = |path: String, locked_as: Option<&str>, runs, params: &Value| {
        launches.push(Launch { path, locked_as: locked_as.map(str::to_owned), runs, params: params.clone() });
    };
    add("params".into(), Some(""), own(), &event["params"]);
    let defaults = items(&event["fields"]).iter().map(|field| (word(&field["id"]), field["value"].clone()));
    add("fields".into(), None, own(), &defaults.collect());
    for (index, trigger) in items(&event["triggers"]).iter().enumerate() {
        add(
            format!("triggers[{index}].params"),
            None,
            run_by(trigger).unwrap_or_else(own),
            &trigger["params"],
        );
    }
    for (index, action) in items(&event["actions"]).iter().enumerate() {
        if let Some(runs) = run_by(action) {
            add(format!("actions[{index}].params"), None, runs, &action["params"]);
        }
    }
    for (index, node) in items(&event["workflow"]["nodes"]).iter().enumerate() {
        let (id, data) = (Some(word(&node["id"])), &node["data"]);
        let (locked_as, runs) = match (word(&node["type"]), run_by(data)) {
            ("job", _) => (id, Runs::Plugin(data["plugin"].clone())),
            ("event", _) => (id, Runs::Event(word(&data["event"]).to_owned())),
            ("action", Some(runs)) => (None, runs),
            _ => continue,
        };
        add(format!("workflow.nodes[{index}].data.params"), locked_as, runs, &data["params"]);
    }
    launches
}

/// What an action or a trigger runs of its own.
fn run_by(part: &Value) -> Option<Runs> {
    match word(&part["type"]) {
        "plugin" => Some(Runs::Plugin(part["plugin_id"].clone())),
        "run_event" => Some(Runs::Event(word(&part["event_id"]).to_owned())),
        _ => None,
    }
}

impl Launch {
    async fn program(&self, records: &mut Records<'_>) -> Result<Program> {
        Ok(match &self.runs {
            Runs::Plugin(id) => {
                Program { plugin: records.find(Call::GetPlugins, id).await?, event: Value::Null }
            }
            Runs::Event(id) => {
                let event = records.event(id).await?.unwrap_or_default();
                Program { plugin: records.find(Call::GetPlugins, &event["plugin"]).await?, event }
            }
        })
    }
}

impl Program {
    /// The definitions of what it takes: the plugin's parameters, the fields of the event that runs it,
    /// and the fields of their tools.
    fn parameters<'a>(&'a self, owner: &'a Value) -> impl Iterator<Item = &'a Value> {
        let event = if self.event.is_null() { owner } else { &self.event };
        items(&self.plugin["params"]).iter().chain(items(&event["fields"])).flat_map(|parameter| {
            let of_tools = items(&parameter["data"]["tools"]).iter().flat_map(|tool| items(&tool["fields"]));
            std::iter::once(parameter).chain(of_tools)
        })
    }

    /// Whether only an administrator may set it. xyOps does not lock an event's fields against that event itself.
    fn locks(&self, parameter: &Value) -> bool {
        let mut lockable = items(&self.plugin["params"]).iter().chain(items(&self.event["fields"]));
        truthy(&parameter["locked"]) && lockable.any(|each| each == parameter)
    }
}
