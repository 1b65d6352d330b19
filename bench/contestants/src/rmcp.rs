//! The floor: the same tools on bare rmcp, with written-out schemas and no use of clap.

#[macro_use]
mod cli;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, object,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Map, Value, json};

define_cli! {
    on_type { #[derive(serde::Deserialize)] #[serde(rename_all = "lowercase")] }
    on_command {}
}

struct Server;

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let text = |description| json!({"type": "string", "description": description});
        let number = |description| json!({"type": "integer", "description": description});
        let tool = |name, description, required: &[&str], properties: Value| {
            let schema = json!({"type": "object", "properties": properties, "required": required});
            Tool::new(name, description, object(schema))
        };
        let greet = json!({"name": text("Whom to greet"), "greeting": text("The word to use")});
        let add = json!({"left": number("The first number"), "right": number("The second number")});
        let repeat = json!({"text": text("The text"), "times": number("How often")});
        Ok(ListToolsResult::with_all_items(vec![
            tool("greet", "Greet somebody", &["name"], greet),
            tool("add", "Add two numbers", &["left", "right"], add),
            tool("repeat", "Repeat a text", &["text"], repeat),
            tool("count", "Count the words of a text", &["text"], json!({"text": text("The text")})),
        ]))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = Map::from_iter([(params.name.into_owned(), params.arguments.unwrap_or_default().into())]);
        let cli = serde_json::from_value(call.into())
            .map_err(|error| ErrorData::invalid_params(error.to_string(), None))?;
        Ok(CallToolResult::success(vec![ContentBlock::text(run(cli))]).into())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    Server.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}
