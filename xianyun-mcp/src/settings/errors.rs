//! Why settings were refused. An `origin` is a file, a variable or a flag.

use std::io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot read the working directory: {0}")]
    WorkingDirectory(io::Error),
    #[error("cannot read {origin}: {source}")]
    Unreadable { origin: String, source: io::Error },
    #[error("{origin}: not valid UTF-8")]
    NotUtf8 { origin: String },
    #[error("{origin}: not valid JSON: {source}")]
    NotJson { origin: String, source: serde_json::Error },
    #[error("{origin}: expected a JSON object")]
    NotAnObject { origin: String },
    #[error("{origin}: `{key}` is given twice; keep one")]
    Repeated { origin: String, key: String },
    #[error("{origin}: unknown setting `{key}`{hint}")]
    Unknown { origin: String, key: String, hint: String },
    #[error(
        "{origin}: `{written}` is outside the `mcp` object, where the server would ignore it; write {{\"mcp\": {{\"{key}\": ...}}}}. \
         If it is the app's own key, set `{key}` under `mcp` as well"
    )]
    Misplaced { origin: String, written: String, key: &'static str },
    #[error("{origin}: `{key}`: {source}")]
    BadValue { origin: String, key: String, source: BadValue },
    #[error("the app adds the setting `{0}`, which exists already")]
    KeyTaken(&'static str),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadValue {
    #[error("expected {what}, found {found}")]
    Expected { what: String, found: String },
    #[error("expected a JSON list of text, found {found} ({source})")]
    NotAList { found: String, source: serde_json::Error },
    #[error("expected `ID=VALUE`, or a JSON object of ids and values")]
    NotPins,
    #[error("`{0}` is given twice; for a list, give one JSON list")]
    RepeatedPin(String),
    #[error("there is no home folder for `~` to stand for")]
    NoHome,
    #[error("{0:?} is not a host name; give each name in full, without a scheme or port")]
    NotAHost(String),
    #[error("{0:?} is not an origin such as https://app.example or http://localhost:*")]
    NotAnOrigin(String),
    #[error("a token is not a setting; put it in the variable {0}, or use `token_file`")]
    Token(String),
    /// From the type of one of the app's own settings.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}
