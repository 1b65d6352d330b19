//! Everything that a [`Builder`](crate::Builder) was told, with the CLI's type erased.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use clap::{ArgMatches, Command};
use serde_json::Value;

use crate::catalog::{Catalog, Definition, Problem, Tool};
use crate::program::ArgumentFiles;
use crate::settings::OwnSetting;
use crate::{Context, Review, text};

/// Any error, as a handler or reviewer returns it.
pub type BoxError = Box<dyn Error + Send + Sync>;

type Work<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;

/// A reviewer or a handler.
pub(crate) type Callback<T> = Arc<dyn Fn(ArgMatches, Context) -> Work<T> + Send + Sync>;

/// Picks a call's directory from the server's own and the client's folders.
type ChooseDirectory = Arc<dyn Fn(&Path, &[PathBuf]) -> Option<PathBuf> + Send + Sync>;

pub(crate) struct App {
    pub(crate) definition: Definition,
    /// Empty until it is needed, since the default costs building the clap command.
    pub(crate) name: String,
    pub(crate) instructions: Option<String>,
    pub(crate) bare_serves: bool,
    /// It called `serve_if_asked`, so what it does to a command line before clap cannot be seen.
    pub(crate) parses_itself: bool,
    pub(crate) argument_files: Option<ArgumentFiles>,
    pub(crate) pass_bearer_through: bool,
    pub(crate) hidden_variables: Vec<String>,
    pub(crate) secrets: Vec<String>,
    pub(crate) defaults: Vec<(String, Value)>,
    pub(crate) own_settings: Vec<OwnSetting>,
    #[cfg_attr(not(feature = "install"), allow(dead_code))]
    pub(crate) installed_variables: Vec<String>,
    pub(crate) directory: Option<ChooseDirectory>,
    pub(crate) reviewer: Option<Callback<Review>>,
    pub(crate) handler: Option<Callback<u8>>,
}

impl App {
    pub(crate) fn new(definition: Definition) -> Self {
        Self {
            definition,
            name: String::new(),
            instructions: None,
            bare_serves: false,
            parses_itself: false,
            argument_files: None,
            pass_bearer_through: false,
            hidden_variables: Vec::new(),
            secrets: Vec::new(),
            defaults: Vec::new(),
            own_settings: Vec::new(),
            installed_variables: Vec::new(),
            directory: None,
            reviewer: None,
            handler: None,
        }
    }

    /// Takes the name of the clap command, unless the app has given one.
    pub(crate) fn name_after(&mut self, root: &Command, plugin: Option<&str>) {
        if self.name.is_empty() {
            self.name = match plugin {
                // Many plugins call themselves that, and must not share their settings.
                Some(plugin) if root.get_name() == "cargo" => format!("cargo-{plugin}"),
                _ => root.get_name().to_owned(),
            };
        }
    }

    /// `APP_MCP`, which also starts the name of every other variable.
    pub(crate) fn variable(&self) -> String {
        format!("{}_MCP", self.name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
    }

    pub(crate) fn token_variable(&self) -> String {
        self.variable() + "_TOKEN"
    }

    /// The reviewer or handler that tools count on, and that was not given.
    pub(crate) fn missing_callbacks(&self, catalog: &Catalog) -> Vec<Problem> {
        let marked = |is_marked: fn(&Tool) -> bool| {
            let names = catalog.tools.iter().filter(|tool| is_marked(tool)).map(|tool| tool.name.as_str());
            Some(text::list(names)).filter(|names| !names.is_empty())
        };
        let reviewed = marked(|tool| tool.marks.review).filter(|_| self.reviewer.is_none());
        let in_process = marked(|tool| tool.marks.in_process).filter(|_| self.handler.is_none());
        reviewed.map(Problem::NoReviewer).into_iter().chain(in_process.map(Problem::NoHandler)).collect()
    }
}
