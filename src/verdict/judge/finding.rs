//! What a judgement gives.

use super::literal::Literal;
use crate::application::settings::Place;
use crate::k8s::object::Id;
use crate::rollout::Problem;
use crate::rollout::evidence::Evidence;

#[derive(Debug, Default)]
pub struct Findings {
    pub failures: Vec<Finding>,
    pub notes: Vec<Note>,
    pub not_checked: Vec<String>,
}

/// A problem that is to be reported.
#[derive(Debug)]
pub struct Finding {
    /// The deployer or check.
    pub name: String,
    /// Where the symptom showed.
    pub id: Id,
    pub problem: Problem,
    pub evidence: Evidence,
    pub cause: Option<Cause>,
}

impl Finding {
    pub fn is_certain(&self) -> bool {
        self.cause.as_ref().is_some_and(|cause| cause.certain)
    }
}

/// Something that is odd, but allowed.
#[derive(Debug)]
pub struct Note {
    pub text: String,
    pub about: Option<(Id, Spot)>,
}

/// What to edit, and how.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    /// The default, if the cause is that there is no object at all.
    pub object: Id,
    pub spot: Spot,
    /// One sentence, with the values on both sides. It is empty where the log says it all.
    pub hint: String,
    /// Whether waiting cannot help.
    pub certain: bool,
}

/// Where in the project a cause lies.
#[derive(Clone, Debug, PartialEq)]
pub enum Spot {
    /// A JSON pointer into the object.
    Field(String),
    /// A line, from 1, of the text at such a pointer.
    Line(String, u32),
    /// A line of one of the project's files.
    Source(String, u32),
    /// Wherever the sources of these images hold this.
    Search(Vec<String>, Literal),
    /// Nothing points at a file.
    Nowhere,
}

impl Cause {
    pub fn new(object: Id, field: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::at(object, Spot::Field(field.into()), hint)
    }

    pub fn at(object: Id, spot: Spot, hint: impl Into<String>) -> Self {
        Self { object, spot, hint: hint.into(), certain: false }
    }

    /// About a field below the spec of a workload's pods.
    pub fn in_pod(workload: &Id, field: &str, hint: impl Into<String>) -> Self {
        Self::new(workload.clone(), format!("{}{field}", workload.pod_spec()), hint)
    }

    pub fn in_setting(place: &Place, hint: impl Into<String>) -> Self {
        Self::at(place.object.clone(), Spot::Line(place.field.clone(), place.line), hint)
    }

    pub fn certain_if(self, certain: bool) -> Self {
        Self { certain, ..self }
    }

    /// As a note about `subject`, where it fails nothing.
    pub fn into_note(self, subject: &Id, remark: &str) -> Note {
        Note { text: format!("{subject}: {}{remark}", self.hint), about: Some((self.object, self.spot)) }
    }
}
