//! All that is known about one tool, for an agent that was given a brief list.

use serde_json::{Map, Value};

use super::{Catalog, Tool, descend, input};
use crate::server::lock;

impl Catalog {
    /// The tool's description and input schema, with the long help that `--help` would print.
    pub(crate) fn long_help(&self, tool: &Tool) -> (String, Map<String, Value>) {
        let root = lock(&self.parser);
        let command = descend(&root, &tool.path);
        let own_words = (!tool.long_about.starts_with(tool.description.trim_end_matches('.')))
            .then_some(&tool.description);
        let after_help = [command.get_after_long_help(), command.get_after_help()];
        let after_help = after_help.into_iter().flatten().next().map(ToString::to_string);
        let parts = own_words.into_iter().chain([&tool.long_about]).chain(&after_help);
        let parts: Vec<_> = parts.map(|part| part.trim()).filter(|part| !part.is_empty()).collect();

        let mut schema = (*tool.input_schema).clone();
        for input in tool.inputs().filter(|input| !input.is_external() && !input.is_described) {
            let mut arguments = descend(&root, &tool.path[..input.depth]).get_arguments();
            if let Some(help) = arguments.find(|arg| arg.get_id() == &input.id).and_then(input::long_help) {
                let help = input.notes.iter().fold(help, |help, note| input::append(&help, note));
                schema["properties"][&input.id]["description"] = help.into();
            }
        }
        (parts.join("\n\n"), schema)
    }
}
