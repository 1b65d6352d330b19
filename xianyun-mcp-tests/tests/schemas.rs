//! The tools and schemas that each clap shape gives.

use serde_json::{Value, json};

use crate::support::*;

fn tool(name: &str) -> Value {
    Shapes::new().client.tools().into_iter().find(|tool| tool["name"] == name).unwrap()
}

fn inputs(name: &str) -> Vec<String> {
    tool(name)["inputSchema"]["properties"].as_object().unwrap().keys().cloned().collect()
}

#[test]
fn only_classified_and_offered_commands_are_tools() {
    let names = "root unit options positionals wrapper trailing lists either corners marked nested remote remote_show \
                 remote_drop admin_show admin_drop set_up by-constant dotted";
    assert_eq!(Shapes::new().client.tool_names(), names.split(' ').collect::<Vec<_>>());
}

#[test]
fn hints_follow_the_strictest_class_on_the_path() {
    let hints = |read_only: bool, gated: bool| json!({"readOnlyHint": read_only, "destructiveHint": gated, "idempotentHint": read_only});
    assert_eq!(tool("remote_show")["annotations"], hints(true, false));
    assert_eq!(tool("remote_drop")["annotations"], hints(false, true));
    assert_eq!(tool("admin_show")["annotations"], hints(false, true));
    assert!(Shapes::new().client.request("tools/call", json!({"name": "admin_show"})).is_question());
}

#[test]
fn a_tool_without_inputs_still_has_properties() {
    let workshop = Workshop::new();
    let status = &workshop.connect(STDIO, &[]).tools()[0];
    assert_eq!(
        status["inputSchema"],
        json!({"type": "object", "properties": {}, "additionalProperties": false})
    );
}

#[test]
fn types_and_defaults_come_from_the_fields() {
    let options = tool("options");
    assert_eq!(options["description"], "Takes options");
    assert_eq!(
        options["inputSchema"],
        json!({"type": "object", "additionalProperties": false, "properties": {
            "verbose": {"type": "integer", "minimum": 0, "maximum": 255, "default": 0},
            "text": {"type": "string"},
            "short": {"type": "string"},
            "list": {"type": "array", "items": {"type": "string"}},
            "port": {"type": "integer", "minimum": 0, "maximum": 65535, "default": 80, "description": "The port"},
            "signed": {"type": "integer"},
            "unsigned": {"type": "integer", "minimum": 0},
            "float": {"type": "number"},
            "flag": {"type": "boolean", "default": false},
            "cache": {"type": "boolean", "default": true},
            "wait": {"type": "boolean", "default": true},
            "level": {"type": "string", "enum": ["low", "very-high"], "default": "low"},
            "size": {"type": "string"},
            "stars": {"type": "integer", "minimum": 1, "maximum": 5},
            "positive": {"type": "integer", "minimum": 1, "maximum": 255},
            "where": {"type": "string"},
            "type": {"type": "string"},
        }})
    );
    assert_eq!(
        tool("set_up")["inputSchema"]["properties"]["amount"],
        json!({"type": "integer", "minimum": -32768, "maximum": 32767})
    );
    assert_eq!(tool("lists")["inputSchema"]["properties"]["preset"]["default"], json!(["a", "b"]));
    assert_eq!(tool("wrapper")["inputSchema"]["required"], json!(["program"]));
}

#[test]
fn a_parents_arguments_are_inputs_and_marked_ones_are_not() {
    assert_eq!(inputs("remote_show"), ["host", "item", "verbose"]);
    assert_eq!(inputs("marked"), ["for_real", "verbose"]);
}

#[test]
fn conflicts_are_told_in_words() {
    assert_eq!(
        tool("either")["inputSchema"]["properties"]["all"]["description"],
        "One of `all`, `name` is required. Not with `name`."
    );
}

#[test]
fn a_json_argument_has_its_types_schema() {
    let order = &tool("nested")["inputSchema"]["properties"]["order"];
    assert_eq!(order["properties"]["item"], json!({"type": "string", "description": "What to order"}));
    assert_eq!(order["properties"]["count"], json!({"type": "integer", "minimum": 0, "maximum": 255}));
    assert_eq!((&order["required"], &order["additionalProperties"]), (&json!(["item"]), &json!(false)));
}

#[test]
fn no_schema_holds_what_clients_reject() {
    fn check(schema: &Value) {
        assert!(schema["type"].is_string(), "{schema}");
        assert_eq!(schema["type"] == "array", schema["items"].is_object(), "{schema}");
        assert_eq!(schema["type"] == "object", schema["properties"].is_object(), "{schema}");
        for (keyword, value) in schema.as_object().unwrap() {
            assert!(
                !value.is_null()
                    && !keyword.starts_with('$')
                    && !keyword.ends_with("Of")
                    && keyword != "format",
                "{schema}"
            );
        }
        schema["properties"]
            .as_object()
            .into_iter()
            .flat_map(|members| members.values())
            .chain(schema.get("items"))
            .for_each(check);
    }
    let workshop = Workshop::new();
    for tool in [Shapes::new().client.tools(), workshop.connect(STDIO, &[]).tools()].concat() {
        check(&tool["inputSchema"]);
        check(&tool["outputSchema"]);
    }
}
