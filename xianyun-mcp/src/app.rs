//! Everything that a [`Builder`](crate::Builder) was told, with the CLI's type erased.

use std::error::Error;
use std::io;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;

use clap::ArgMatches;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::catalog::{Catalog, Definition};
use crate::{Context, Review, text};

/// Any error, as a handler or reviewer returns it.
pub type BoxError = Box<dyn Error + Send + Sync>;

type Work<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;

/// A reviewer or a handler.
pub(crate) struct Callback<T> {
    pub(crate) begin: Arc<dyn Fn(ArgMatches, Context) -> Work<T> + Send + Sync>,
    /// Reached only from here, so that a CLI without callbacks does not link Tokio's threaded
    /// scheduler. That one needs libm, and loading it slows every run of the CLI.
    pub(crate) start_runtime: fn() -> io::Result<Runtime>,
}

pub(crate) struct App {
    pub(crate) definition: Definition,
    /// Empty until it is needed, since the default costs building the clap command.
    pub(crate) name: String,
    pub(crate) instructions: Option<String>,
    pub(crate) bare_serves: bool,
    pub(crate) pass_bearer_through: bool,
    pub(crate) hidden_variables: Vec<String>,
    pub(crate) secrets: Vec<String>,
    pub(crate) defaults: Vec<(String, Value)>,
    pub(crate) integer_settings: Vec<IntegerSetting>,
    pub(crate) reviewer: Option<Callback<Review>>,
    pub(crate) handler: Option<Callback<u8>>,
}

pub(crate) struct IntegerSetting {
    pub(crate) key: &'static str,
    pub(crate) default: i64,
    pub(crate) range: RangeInclusive<i64>,
    pub(crate) help: &'static str,
}

impl App {
    pub(crate) fn new(definition: Definition) -> Self {
        Self {
            definition,
            name: String::new(),
            instructions: None,
            bare_serves: false,
            pass_bearer_through: false,
            hidden_variables: Vec::new(),
            secrets: Vec::new(),
            defaults: Vec::new(),
            integer_settings: Vec::new(),
            reviewer: None,
            handler: None,
        }
    }

    /// `APP_MCP`, which also starts the name of every other variable.
    pub(crate) fn variable(&self) -> String {
        format!("{}_MCP", self.name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
    }

    pub(crate) fn token_variable(&self) -> String {
        self.variable() + "_TOKEN"
    }

    /// Fails if a tool counts on a reviewer or a handler that was not given.
    pub(crate) fn check_callbacks(&self, catalog: &Catalog) -> Result<(), String> {
        let marked = |is_marked: fn(&crate::catalog::Tool) -> bool| {
            text::list(catalog.tools.iter().filter(|tool| is_marked(tool)).map(|tool| tool.name.as_str()))
        };
        let (reviewed, in_process) = (marked(|tool| tool.marks.review), marked(|tool| tool.marks.in_process));
        if self.reviewer.is_none() && !reviewed.is_empty() {
            return Err(format!(
                "`review` is set on {reviewed}, but no reviewer was given to `Builder::reviewer`"
            ));
        }
        if self.handler.is_none() && !in_process.is_empty() {
            return Err(format!(
                "`in_process` is set on {in_process}, but no handler was given to `Builder::handler`"
            ));
        }
        Ok(())
    }
}
