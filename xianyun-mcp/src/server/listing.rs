//! The reply to `tools/list`, made as brief as it must be to fit, and the `help` tool that then goes with it.

use std::io::{self, Write};
use std::sync::Arc;

use rmcp::model::{CallToolResult, Tool as Listed, ToolAnnotations};
use serde_json::{Map, Value, json};

use super::{Server, StartError, result};
use crate::catalog::{Catalog, Tool, values};
use crate::settings::DEFAULT_LISTING_BYTES;
use crate::text;

/// Room for what surrounds the tools in a reply.
const FRAME_BYTES: usize = 256;
const TERSE_DESCRIPTION_CHARS: usize = 80;

/// How much is said about each tool.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Detail {
    /// Its name and its class.
    Name,
    /// Also a short description, and the types of its required inputs.
    Terse,
    /// Also its whole description, its required inputs, and the result's envelope.
    Brief,
    Whole,
}

pub(crate) struct Listing {
    pub(super) tools: Vec<Listed>,
    has_help: bool,
}

impl Listing {
    pub(crate) fn new(
        catalog: &Catalog,
        offered: &[&Tool],
        limit: Option<usize>,
    ) -> Result<Self, StartError> {
        let mut help = "help".to_owned();
        while catalog.find(&help).is_some() {
            help.insert_str(0, "mcp_");
        }
        let envelope = Arc::new(result::schema(None));
        let list = |detail| {
            let mut tools: Vec<_> =
                offered.iter().map(|tool| listed(tool, detail, &help, &envelope)).collect();
            tools.extend((detail < Detail::Whole).then(|| help_tool(&help, &envelope)));
            Self { tools, has_help: detail < Detail::Whole }
        };

        let room = limit.unwrap_or(DEFAULT_LISTING_BYTES);
        let mut lists = [Detail::Whole, Detail::Brief, Detail::Terse, Detail::Name].into_iter().map(list);
        if let Some(fitting) = lists.find(|listing| listing.bytes() <= room) {
            return Ok(fitting);
        }
        let briefest = list(Detail::Name);
        let too_many =
            StartError::TooManyTools { count: offered.len(), needed: briefest.bytes(), limit: room };
        if limit.is_some() {
            return Err(too_many);
        }
        // Nobody asked for a limit, and such a CLI was served before there was one.
        let _ = writeln!(io::stderr(), "warning: {too_many}");
        Ok(briefest)
    }

    fn bytes(&self) -> usize {
        struct Count(usize);

        impl Write for Count {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0 += bytes.len();
                Ok(bytes.len())
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        let mut count = Count(FRAME_BYTES);
        serde_json::to_writer(&mut count, &self.tools).expect("tools are JSON");
        count.0
    }

    fn help(&self) -> Option<&Listed> {
        self.tools.last().filter(|_| self.has_help)
    }

    pub(super) fn help_name(&self) -> Option<&str> {
        self.help().map(|help| &*help.name)
    }
}

fn listed(tool: &Tool, detail: Detail, help: &str, envelope: &Arc<Map<String, Value>>) -> Listed {
    let (read_only, idempotent) = (tool.marks.read_only, tool.marks.idempotent || tool.marks.read_only);
    let destructive = tool.is_gated() || tool.marks.destructive;
    let hints = match detail {
        Detail::Whole | Detail::Brief => {
            let hints =
                ToolAnnotations::new().read_only(read_only).destructive(destructive).idempotent(idempotent);
            if tool.marks.open_world { hints.open_world(true) } else { hints }
        }
        // With MCP's defaults for the hints that are left out, either one alone gives the class.
        Detail::Terse | Detail::Name if read_only => ToolAnnotations::new().read_only(true),
        Detail::Terse | Detail::Name => ToolAnnotations::new().destructive(destructive),
    };
    let mut listed =
        Listed::new(tool.name.clone(), tool.description.clone(), tool.input_schema.clone()).annotate(hints);
    listed.output_schema = match &tool.data_schema {
        Some(data) if detail == Detail::Whole => Some(Arc::new(result::schema(Some(data)))),
        _ => (detail >= Detail::Brief).then(|| envelope.clone()),
    };
    if detail == Detail::Whole {
        return listed;
    }

    let (schema, unlisted) = brief_schema(tool, detail);
    listed.input_schema = Arc::new(schema);
    listed.description = match (detail, unlisted) {
        (Detail::Name, _) => None,
        (Detail::Terse, _) => {
            Some(text::abridge(&tool.description, TERSE_DESCRIPTION_CHARS).into_owned().into())
        }
        (_, 0) => listed.description,
        _ => Some(
            format!(
                "{}. `{help}` lists its other inputs ({unlisted}).",
                tool.description.trim_end_matches('.')
            )
            .into(),
        ),
    };
    listed
}

/// The schema, and how many inputs it leaves out. It stays open, so that a client can send those too.
fn brief_schema(tool: &Tool, detail: Detail) -> (Map<String, Value>, usize) {
    let type_alone = |schema: &Value| match schema["type"].as_str() {
        Some("array") => {
            json!({"type": "array", "items": {"type": schema["items"]["type"].as_str().unwrap_or("string")}})
        }
        Some(name) => json!({"type": name}),
        None => json!({}),
    };
    let kept = || tool.inputs().filter(|input| (input.required || input.essential) && detail > Detail::Name);
    let properties: Map<_, _> = kept()
        .map(|input| {
            (
                input.id.clone(),
                if detail == Detail::Brief { input.schema.clone() } else { type_alone(&input.schema) },
            )
        })
        .collect();
    let unlisted = tool.inputs().count() + usize::from(tool.marks.stdin) - properties.len();
    let required: Vec<_> = kept().filter(|input| input.required).map(|input| input.id.as_str()).collect();

    let mut schema =
        Map::from_iter([("type".into(), "object".into()), ("properties".into(), properties.into())]);
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    if detail > Detail::Name {
        schema.insert("additionalProperties".into(), (unlisted > 0).into());
    }
    (schema, unlisted)
}

fn help_tool(name: &str, envelope: &Arc<Map<String, Value>>) -> Listed {
    let description = "Gives one tool's whole input schema and long help. The other tools are listed briefly, and \
                       also take the inputs that this shows.";
    let schema = Map::from_iter([
        ("type".into(), "object".into()),
        ("properties".into(), json!({"tool": {"type": "string", "description": "The tool's name"}})),
        ("required".into(), json!(["tool"])),
        ("additionalProperties".into(), false.into()),
    ]);
    let hints = ToolAnnotations::new().read_only(true).destructive(false).idempotent(true);
    Listed::new(name.to_owned(), description, schema).with_raw_output_schema(envelope.clone()).annotate(hints)
}

impl Server {
    /// Answers a call of the `help` tool, which runs nothing.
    pub(super) fn help(&self, arguments: &Map<String, Value>) -> CallToolResult {
        let schema = &*self.listing.help().expect("it was called by its name").input_schema;
        let name = match values::accept_members(arguments, schema, "") {
            Ok(arguments) => arguments["tool"].as_str().unwrap_or_default().to_owned(),
            Err(problem) => {
                return result::refusal(format!("Correct the arguments and call again: {problem}"));
            }
        };
        let offered = || self.offer.among(&self.catalog);
        let Some(tool) = offered().find(|tool| tool.name == name) else {
            let hint = text::did_you_mean(&name, offered().map(|tool| tool.name.as_str()));
            return result::refusal(format!(
                "There is no help on a tool {:?}{hint}.",
                text::abridge(&name, 80)
            ));
        };
        let (description, input_schema) = self.catalog.long_help(tool);
        result::of_data(json!({
            "name": tool.name,
            "description": description,
            "inputSchema": input_schema,
            "outputSchema": result::schema(tool.data_schema.as_ref()),
        }))
    }
}
