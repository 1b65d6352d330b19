//! Reads the reply to a tool call. Each accessor panics, showing the reply, if it is of another kind.

use serde_json::Value;

/// A whole JSON-RPC response.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply(pub Value);

impl Reply {
    #[track_caller]
    fn field(&self, pointer: &str) -> &Value {
        match self.0.pointer(pointer) {
            Some(value) => value,
            None => panic!("no {pointer} in {:#}", self.0),
        }
    }

    #[track_caller]
    fn string(&self, pointer: &str) -> &str {
        self.field(pointer).as_str().expect("text")
    }

    /// The result's structured content.
    #[track_caller]
    pub fn envelope(&self) -> &Value {
        self.field("/result/structuredContent")
    }

    /// The command's exit code.
    #[track_caller]
    pub fn exit_code(&self) -> i64 {
        self.field("/result/structuredContent/exit_code").as_i64().expect("a number")
    }

    /// What the command printed.
    #[track_caller]
    pub fn stdout(&self) -> &str {
        self.string("/result/structuredContent/stdout")
    }

    /// What the command printed on standard error.
    #[track_caller]
    pub fn stderr(&self) -> &str {
        self.string("/result/structuredContent/stderr")
    }

    /// The command's typed output.
    #[track_caller]
    pub fn data(&self) -> &Value {
        self.field("/result/structuredContent/data")
    }

    /// The result's text content.
    #[track_caller]
    pub fn text(&self) -> &str {
        self.string("/result/content/0/text")
    }

    /// The result's `isError`.
    #[track_caller]
    pub fn is_error(&self) -> bool {
        *self.field("/result/isError") == true
    }

    /// The words of a tool error that has no command's output.
    #[track_caller]
    pub fn refusal(&self) -> &str {
        assert!(
            self.is_error() && self.0["result"].get("structuredContent").is_none(),
            "not a refusal: {:#}",
            self.0
        );
        self.text()
    }

    /// Whether this is an input-required result.
    pub fn is_question(&self) -> bool {
        self.0["result"]["resultType"] == "input_required"
    }

    /// The message of an input-required result.
    #[track_caller]
    pub fn question(&self) -> &str {
        self.string("/result/inputRequests/confirm/params/message")
    }

    /// The `requestState` of an input-required result.
    #[track_caller]
    pub fn state(&self) -> &str {
        self.string("/result/requestState")
    }

    /// The code of a JSON-RPC error.
    pub fn error_code(&self) -> Option<i64> {
        self.0["error"]["code"].as_i64()
    }
}
