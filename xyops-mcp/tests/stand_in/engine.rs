//! What xyOps 1.0.88 does with a definition once it is stored, as far as that can end or stall it.
//!
//! Each rule names the JavaScript that throws or loops. They were read from xyOps's source, and share
//! nothing with the checks in `xyops-mcp`.

use serde_json::Value;

use super::world::truthy;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `value && value.length`
fn has_length(value: &Value) -> bool {
    value.as_str().is_some_and(|text| !text.is_empty()) || !list(value).is_empty()
}

/// `if (value) value.trim()`, or another method of strings.
fn is_text_if_set(value: &Value) -> bool {
    !truthy(value) || value.is_string()
}

/// `if (value && value.length) value.map(…)`, with `item.match(…)` further on.
fn is_texts_if_filled(value: &Value) -> bool {
    !has_length(value) || value.as_array().is_some_and(|items| items.iter().all(Value::is_string))
}

/// `if (value) key in value`
fn has_keys_if_set(value: &Value) -> bool {
    !truthy(value) || value.is_object() || value.is_array()
}

/// JavaScript's conversion for arithmetic.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// Whether xyOps gets through `create_event` or `update_event`.
pub fn survives_saving(event: &Value, plugin: &Value) -> bool {
    let fields = list(&event["fields"]);
    let tools = || fields.iter().map(|field| &field["data"]["tools"]);
    let has_params = |node: &Value| {
        let reads_params =
            node["type"] == "job" || node["type"] == "event" || node["data"]["type"] == "plugin";
        !reads_params || node["data"]["params"].is_object()
    };
    let mut triggers = list(&event["triggers"]).iter();
    // `findObject(plugin.params, …)`, `field.id in trigger.params` and `data.tools.forEach(…)`
    (fields.is_empty() || plugin.is_null() || plugin["params"].is_array())
        && (fields.is_empty()
            || triggers.all(|it| is_text_if_set(&it["type"]) && has_keys_if_set(&it["params"])))
        && fields.iter().all(|field| !field.is_null())
        && tools().all(|tools| !has_length(tools) || tools.is_array())
        && tools().flat_map(list).all(|tool| !tool.is_null() && !list(&tool["fields"]).contains(&Value::Null))
        && list(&event["workflow"]["nodes"]).iter().all(has_params)
}

/// Whether the scheduler gets through a minute in which the event is due.
pub fn survives_the_minute(event: &Value) -> bool {
    list(&event["triggers"]).iter().all(|trigger| match trigger["type"].as_str() {
        // `precision.seconds.forEach(…)`
        Some("precision") => !has_length(&trigger["seconds"]) || trigger["seconds"].is_array(),
        // `for (t = first_hit; t < epoch + 60; t += trigger.duration)`
        Some("interval") => number(&trigger["duration"]).is_none_or(|step| step >= 0.01),
        // `trigger.type.match(…)`
        None => !truthy(&trigger["type"]),
        Some(_) => true,
    })
}

/// Whether xyOps gets through a run in which every action and limit fires.
pub fn survives_a_run(event: &Value) -> bool {
    let nodes = list(&event["workflow"]["nodes"]);
    list(&event["actions"]).iter().all(action_survives)
        && list(&event["limits"]).iter().all(limit_survives)
        && macros_settle(&event["params"])
        && nodes.iter().all(node_survives)
        && !nodes.iter().any(|node| recurses(&event["workflow"], &node["id"], nodes.len()))
        && !nodes.iter().any(|node| becomes_circular(&event["workflow"], &node["id"]))
}

/// `context.workflow = job` in a split, and `action.overrides = opts.overrides` beside it.
fn becomes_circular(workflow: &Value, id: &Value) -> bool {
    let node = |id: &Value| list(&workflow["nodes"]).iter().find(|node| node["id"] == *id);
    let leaving = list(&workflow["connections"]).iter().filter(|wire| wire["source"] == *id);
    let next: Vec<_> = leaving.filter_map(|wire| node(&wire["dest"])).collect();
    node(id).is_some_and(|node| node["type"] != "job" && node["type"] != "event")
        && next.iter().any(|node| node["data"]["controller"] == "split")
        && next.iter().any(|node| node["type"] == "action")
}

fn action_survives(action: &Value) -> bool {
    match action["type"].as_str().unwrap_or_default() {
        // `action.users.join(',')`
        "email" => !truthy(&action["users"]) || action["users"].is_array(),
        // `action.users.length`
        "suspend" => !action["users"].is_null() && is_text_if_set(&action["text"]),
        // `action.text.trim()`
        "web_hook" => is_text_if_set(&action["text"]),
        // `field.id in action.params`
        "run_event" => has_keys_if_set(&action["params"]),
        // `action.tags.join(', ')`
        "tag" => action["tags"].is_array() && is_texts_if_filled(&action["tags"]),
        // `action.bucket_sync.replace(…)` and `picomatch(action.bucket_glob)`
        "store" | "fetch" => action["bucket_sync"].is_string() && is_text_if_set(&action["bucket_glob"]),
        // `ticket.assignees.forEach(…)` and `ticket.tags.map(…)`
        "ticket" => ["ticket_assignees", "ticket_tags"]
            .iter()
            .all(|name| !truthy(&action[name]) || action[name].is_array()),
        // `exec(…, {env})`
        "plugin" => !action["params"].to_string().contains(r"\u0000"),
        _ => true,
    }
}

fn limit_survives(limit: &Value) -> bool {
    // `info.input.files.length = file_limit.amount`
    let is_length = number(&limit["amount"]).is_none_or(|amount| amount >= 0.0 && amount.fract() == 0.0);
    is_texts_if_filled(&limit["tags"])
        && is_text_if_set(&limit["text"])
        && is_text_if_set(&limit["accept"])
        && (limit["type"] != "file" || is_length)
}

fn node_survives(node: &Value) -> bool {
    let data = &node["data"];
    let starts_a_job = is_texts_if_filled(&data["tags"])
        && (!truthy(&data["targets"]) || data["targets"].is_array())
        && macros_settle(&data["params"]);
    match node["type"].as_str().unwrap_or_default() {
        // `node.data.show`, and the like for the others
        "event" | "job" | "controller" | "action" | "limit" | "note" if !data.is_object() => false,
        // `job.algo.replace(…)`
        "job" => starts_a_job && data["algo"].is_string(),
        "event" => starts_a_job && is_text_if_set(&data["algo"]),
        // `for (idx = 0; idx < state.max; idx++)`
        "controller" => number(&data["repeat"]).is_none_or(|count| count < 1e6),
        "action" => action_survives(data),
        "limit" => limit_survives(data),
        _ => true,
    }
}

/// Whether `runWorkflowNode` calls itself from the node `id` to more than `depth` levels.
fn recurses(workflow: &Value, id: &Value, depth: usize) -> bool {
    let passes_on_at_once = list(&workflow["nodes"]).iter().any(|node| {
        let controller = &node["data"]["controller"];
        node["id"] == *id && (node["type"] == "trigger" || controller == "decision" || controller == "join")
    });
    let mut leaving = list(&workflow["connections"]).iter().filter(|wire| wire["source"] == *id);
    passes_on_at_once && leaving.any(|wire| depth == 0 || recurses(workflow, &wire["dest"], depth - 1))
}

/// `messageSub` goes over a value 31 times, so one that names itself twice outgrows memory.
fn macros_settle(params: &Value) -> bool {
    let mut params = params.as_object().into_iter().flatten();
    params.all(|(name, value)| value.to_string().matches(&format!("{{{{params.{name}}}}}")).count() < 2)
}

/// The search index tries `\w+://` from each letter of a word, and the HTML filter divides the white space
/// after `<a` in every way.
pub fn survives_indexing(text: &str) -> bool {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words.map(|word| word.len().pow(2)).sum::<usize>() < 1_000_000_000
        && !text.contains(&format!("<a{}", " ".repeat(2000)))
}
