//! Why an entry was not written or removed.

use std::io;
use std::path::PathBuf;

use crate::catalog::Invalid;
use crate::server::StartError;
use crate::settings;

#[derive(Debug, thiserror::Error)]
pub(in crate::commands) enum Error {
    #[error("cannot find the home folder; name the client's file with --file")]
    NoHome,
    #[error("cannot find this executable: {0}")]
    Executable(io::Error),
    #[error("{}: {source}", .path.display())]
    Folder { path: PathBuf, source: io::Error },
    #[error("{0} is not a folder; give the project folder with --cwd")]
    NotAFolder(String),
    #[error("a client's configuration cannot hold the path {0:?}")]
    BadPath(PathBuf),
    #[error("{client} would take the `{marker}` in {place} for a variable; change it")]
    WouldExpand { client: &'static str, marker: &'static str, place: String },
    #[error("`{0}` is taken by another server or project; choose another --name")]
    NameTaken(String),
    #[error("{}: `{name}` does not start this server, so it was left alone", .path.display())]
    NotOurs { path: PathBuf, name: String },
    #[error("`{0}` is not set here; give its value with --env {0}=VALUE")]
    UnsetVariable(String),
    #[error("a client's configuration cannot hold the value of `{0}`; give another with --env {0}=VALUE")]
    BadVariable(String),
    #[error("the settings after `--` are not those of `start`: {}", .0.to_string().trim_start_matches("error: ").trim_end())]
    BadFlags(clap::Error),
    #[error("give --cwd before the `--`, since it also tells one project's entry from another's")]
    CwdAmongSettings,
    #[error(
        "--audit-log needs an absolute path, since a client starts the server in a folder of its own choice"
    )]
    RelativeAuditLog,
    #[error("cannot read {}: {source}", .path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("cannot write {}: {source}", .path.display())]
    Unwritable { path: PathBuf, source: io::Error },
    #[error("{}: {source}\nNothing was changed. Fix the file, then try again.", .path.display())]
    Malformed { path: PathBuf, source: Malformed },
    #[error(transparent)]
    Settings(#[from] settings::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    WouldNotStart(#[from] StartError),
    #[error(transparent)]
    Print(#[from] io::Error),
}

/// What is wrong with a client's file.
#[derive(Debug, thiserror::Error)]
pub(in crate::commands) enum Malformed {
    #[error(transparent)]
    Json(#[from] jsonc_parser::errors::ParseError),
    /// The parser's whole error would quote the line, which may hold another server's token.
    #[error("{message} on line {line}")]
    Toml { message: String, line: usize },
    #[error("it does not hold a JSON object")]
    NoObject,
    #[error("`{0}` is not an object")]
    NotAnObject(String),
    #[error("`{0}` is not a table")]
    NotATable(&'static str),
    #[error("`{0}` is given twice")]
    Repeated(String),
}
