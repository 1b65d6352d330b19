//! How this executable is started: by a person, by cargo, and by the server as its child.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::Command;

use crate::app::App;
use crate::text;

/// Whether the CLI replaces a word such as `@args.txt` with that file's content before clap sees it.
#[derive(Clone, Copy)]
pub(crate) enum ArgumentFiles {
    None,
    /// The CLI has not said, and seems to leave parsing to this library. Only a file that exists is refused.
    Unlikely,
    Expanded(char),
}

#[derive(Clone)]
pub(crate) struct Program {
    /// What a person types before the subcommands, quoted for a shell.
    pub(crate) typed: String,
    /// The server's own, which its children get too: some CLIs choose what to be by it.
    pub(crate) arg0: OsString,
    /// The subcommand that holds the server.
    pub(crate) server_command: &'static str,
    /// `NAME`, if the server was started as `cargo NAME mcp`.
    pub(crate) plugin: Option<String>,
    /// Whether clap has that word as a subcommand. If not, the CLI drops it before parsing.
    parses_plugin: bool,
    bare_serves: bool,
    pub(crate) argument_files: ArgumentFiles,
}

impl Program {
    pub(crate) fn new(app: &App, root: &Command, plugin: Option<String>) -> Self {
        let arg0 = env::args_os().next().unwrap_or_else(|| root.get_name().into());
        let parses_plugin = plugin.as_ref().is_some_and(|name| root.find_subcommand(name).is_some());
        let is_word = |word: &str| !word.is_empty() && text::shell_word(word) == word;
        // clap's name is the package's unless the CLI gave one, and either name may be for display alone.
        let bin_name = root.get_bin_name().filter(|name| name.split(' ').all(is_word));
        let name =
            Some(root.get_name()).filter(|name| is_word(name) && Some(*name) != app.definition.shape.package);
        let typed = match (&plugin, bin_name.or(name)) {
            (Some(_), _) if parses_plugin => "cargo".to_owned(),
            (Some(plugin), _) => format!("cargo {}", text::shell_word(plugin)),
            (None, Some(name)) => name.to_owned(),
            (None, None) => text::shell_word(file_name(&arg0).unwrap_or(root.get_name())).into_owned(),
        };
        let unsaid = if app.parses_itself { ArgumentFiles::Expanded('@') } else { ArgumentFiles::Unlikely };
        Self {
            typed,
            arg0,
            server_command: app.definition.shape.server_command(),
            plugin,
            parses_plugin,
            bare_serves: app.bare_serves,
            argument_files: app.argument_files.unwrap_or(unsaid),
        }
    }

    /// The word that cargo would put first, where clap's command line lacks it.
    pub(crate) fn leading_word(&self) -> Option<&str> {
        self.plugin.as_deref().filter(|_| !self.parses_plugin)
    }

    /// The arguments that reach the server's subcommand.
    #[cfg(any(unix, feature = "install"))]
    pub(crate) fn server_words(&self) -> impl Iterator<Item = &str> {
        self.plugin.as_deref().into_iter().chain([self.server_command])
    }

    /// The server's subcommand, as a person types it.
    pub(crate) fn typed_server(&self) -> String {
        let plugin = self.plugin.as_deref().filter(|_| self.parses_plugin);
        [Some(self.typed.as_str()), plugin, Some(self.server_command)]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Whether a child would take these words as a request for a server, before its own parser ran.
    pub(crate) fn would_serve<'a>(&'a self, words: impl Iterator<Item = &'a str>) -> bool {
        let mut words = self.leading_word().into_iter().chain(words);
        let Some(first) = words.next() else { return self.bare_serves };
        first == self.server_command
            || (Some(first) == plugin_name(&self.arg0) && words.next() == Some(self.server_command))
    }
}

/// `NAME`, if `arg0` is the executable `cargo-NAME`.
pub(crate) fn plugin_name(arg0: &OsStr) -> Option<&str> {
    file_name(arg0)?.strip_prefix("cargo-")
}

fn file_name(arg0: &OsStr) -> Option<&str> {
    let name = Path::new(arg0).file_name()?.to_str()?;
    Some(name.strip_suffix(env::consts::EXE_SUFFIX).unwrap_or(name))
}
