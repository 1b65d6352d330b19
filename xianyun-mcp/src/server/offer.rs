//! Which of a CLI's tools the settings let a server offer.

use glob::Pattern;

use super::StartError;
use crate::catalog::{Catalog, Invalid, Tool};
use crate::settings::Settings;
use crate::text;

pub(crate) struct Offer {
    read_only: bool,
    tools: Option<Vec<Pattern>>,
    hide_tools: Vec<Pattern>,
}

impl Offer {
    /// Fails if a setting names no tool, or a tool that is offered cannot run with these settings.
    pub(crate) fn new(catalog: &Catalog, settings: &Settings) -> Result<Self, StartError> {
        let offer = Self {
            read_only: settings.read_only,
            tools: settings.tools.as_ref().map(|names| patterns("tools", names, catalog)).transpose()?,
            hide_tools: patterns("hide_tools", &settings.hide_tools, catalog)?,
        };
        let problems = offer.among(catalog).flat_map(|tool| catalog.start_up_problems(tool));
        Invalid::unless_empty(&catalog.program.typed, problems.collect())?;
        Ok(offer)
    }

    pub(crate) fn among<'a>(&self, catalog: &'a Catalog) -> impl Iterator<Item = &'a Tool> {
        catalog.tools.iter().filter(|tool| self.withheld_by(tool).is_none())
    }

    /// The setting that keeps a tool from being listed or called, if one does.
    pub(super) fn withheld_by(&self, tool: &Tool) -> Option<&'static str> {
        let is_among = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(&tool.name));
        if self.read_only && !tool.marks.read_only {
            Some("read_only")
        } else if self.tools.as_ref().is_some_and(|patterns| !is_among(patterns)) {
            Some("tools")
        } else {
            is_among(&self.hide_tools).then_some("hide_tools")
        }
    }
}

/// A pattern that matches nothing is a typo, which in `hide_tools` would leave a tool on offer.
fn patterns(key: &'static str, written: &[String], catalog: &Catalog) -> Result<Vec<Pattern>, StartError> {
    let names = || catalog.tools.iter().map(|tool| tool.name.as_str());
    let pattern = |name: &String| {
        let pattern = Pattern::new(name).ok().filter(|pattern| names().any(|tool| pattern.matches(tool)));
        pattern.ok_or_else(|| StartError::UnknownTool {
            key,
            name: name.clone(),
            hint: text::did_you_mean(name, names()),
        })
    };
    written.iter().map(pattern).collect()
}
