//! Checks the free-form parts of an event. xyOps uses some of them before it validates them, and an
//! exception there ends its process.

use serde_json::{Value, json};

use crate::Object;
use crate::error::{Error, Result, require};
use crate::input::EventFields;

/// Refuses what xyOps would trip over, and adds the empty objects that it takes for granted.
pub fn prepare(event: &mut EventFields) -> Result<()> {
    if let Some(params) = &event.params {
        refuse_overrides(params)?;
    }
    let lists = [
        ("triggers", &event.triggers, &["type"][..]),
        ("limits", &event.limits, &["type"]),
        ("actions", &event.actions, &["type"]),
        ("fields", &event.fields, &["id", "type"]),
    ];
    for (name, entries, required) in lists {
        check_entries(name, entries.as_deref().unwrap_or_default(), required)?;
    }
    for (index, field) in event.fields.iter().flatten().enumerate() {
        check_field(&format!("fields[{index}]"), field)?;
    }
    let Some(workflow) = &mut event.workflow else {
        return Ok(());
    };
    check_entries("workflow.nodes", &workflow.nodes, &["id", "type"])?;
    check_entries("workflow.connections", &workflow.connections, &["source", "dest"])?;
    for (index, node) in workflow.nodes.iter_mut().enumerate() {
        let runs_a_plugin =
            node["type"] == "action" && node.get("data").is_some_and(|data| data["type"] == "plugin");
        let needs_params = node["type"] == "event" || node["type"] == "job" || runs_a_plugin;
        let path = format!("workflow.nodes[{index}].data");
        let Some(Value::Object(data)) = node.get_mut("data") else {
            require(!needs_params, format!("`{path}` must be an object"))?;
            continue;
        };
        if needs_params {
            data.entry("params").or_insert(json!({}));
        }
        check_params(&path, data)?;
    }
    Ok(())
}

/// Such a parameter replaces a field of the job itself, and xyOps blocks only some of them.
pub fn refuse_overrides(params: &Object) -> Result<()> {
    params.keys().try_for_each(|name| refuse_override(name))
}

fn refuse_override(name: &str) -> Result<()> {
    require(!name.starts_with("_xy_override_"), "parameters that start with `_xy_override_` are not allowed")
}

/// A field becomes a parameter of each run. A toolset holds tools, which have fields of their own.
fn check_field(path: &str, field: &Object) -> Result<()> {
    refuse_override(field.get("id").and_then(Value::as_str).unwrap_or_default())?;
    let tools = field.get("data").and_then(|data| data.get("tools"));
    for tool in objects(&format!("{path}.data.tools"), tools)? {
        let path = format!("{path}.data.tools[].fields");
        objects(&path, tool.get("fields"))?.into_iter().try_for_each(|field| check_field(&path, field))?;
    }
    Ok(())
}

fn objects<'a>(path: &str, list: Option<&'a Value>) -> Result<Vec<&'a Object>> {
    let Some(list) = list else { return Ok(Vec::new()) };
    let items = list.as_array().and_then(|items| items.iter().map(Value::as_object).collect());
    items.ok_or_else(|| Error::Input(format!("`{path}` must be a list of objects")))
}

fn check_entries(list: &str, entries: &[Object], required: &[&str]) -> Result<()> {
    for (index, entry) in entries.iter().enumerate() {
        let path = format!("{list}[{index}]");
        // xyOps takes these two for text without looking.
        let optional =
            ["accept", "body"].iter().filter(|name| entry.get(**name).is_some_and(|value| !value.is_null()));
        for name in required.iter().chain(optional) {
            let is_text = entry.get(*name).is_some_and(Value::is_string);
            require(is_text, format!("`{path}.{name}` must be a string"))?;
        }
        check_params(&path, entry)?;
    }
    Ok(())
}

fn check_params(path: &str, holder: &Object) -> Result<()> {
    match holder.get("params") {
        None => Ok(()),
        Some(Value::Object(params)) => refuse_overrides(params),
        Some(_) => Err(Error::Input(format!("`{path}.params` must be an object"))),
    }
}
