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
    let Some(workflow) = &mut event.workflow else {
        return Ok(());
    };
    check_entries("workflow.nodes", &workflow.nodes, &["id", "type"])?;
    check_entries("workflow.connections", &workflow.connections, &["source", "dest"])?;
    for (index, node) in workflow.nodes.iter_mut().enumerate() {
        if node["type"] == "event" || node["type"] == "job" {
            let path = format!("workflow.nodes[{index}].data");
            let Some(Value::Object(data)) = node.get_mut("data") else {
                return Err(Error::Input(format!("`{path}` must be an object")));
            };
            data.entry("params").or_insert(json!({}));
            check_params(&path, data)?;
        }
    }
    Ok(())
}

/// Such a parameter replaces a field of the job itself, and xyOps blocks only some of them.
pub fn refuse_overrides(params: &Object) -> Result<()> {
    require(
        !params.keys().any(|name| name.starts_with("_xy_override_")),
        "parameters that start with `_xy_override_` are not allowed",
    )
}

fn check_entries(list: &str, entries: &[Object], required: &[&str]) -> Result<()> {
    for (index, entry) in entries.iter().enumerate() {
        let path = format!("{list}[{index}]");
        for name in required {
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
