//! What a command could destroy, in words for the person who is asked.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use xianyun_mcp::Review;

use crate::api::Api;
use crate::error::{Result, require};
use crate::value::word;

/// For each kind of harm.
const MAX_LISTED: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Harm {
    /// A run deletes an event.
    Deletion,
    /// A run replaces what a bucket, an event or a server's record holds.
    Store,
    /// The call itself replaces a saved value.
    Overwrite,
    /// The call decides what code a job runs.
    Code,
}

impl Harm {
    fn reason(self) -> &'static str {
        match self {
            Self::Deletion => "A run of this event can delete an event. That cannot be undone.",
            Self::Store => "A run of this event can overwrite or delete stored data. That cannot be undone.",
            Self::Overwrite => "This overwrites or removes values that are saved now.",
            Self::Code => "This decides what code a job runs, and a job can delete or overwrite data.",
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Deletion => "Deletes",
            Self::Store => "Can overwrite",
            Self::Overwrite => "Overwrites",
            Self::Code => "Code",
        }
    }
}

/// Each harm, with what it befalls and how.
pub type Risks = BTreeSet<(Harm, String)>;

/// The risks of one command.
pub struct Stakes {
    /// What the command saves or runs, as a label and a name.
    subject: (&'static str, String),
    risks: Risks,
    /// The values that it overwrites, which the risks quote only in part.
    overwritten: Vec<String>,
}

impl Stakes {
    pub fn of_event(event: &Value, risks: Risks) -> Self {
        Self { subject: ("Event", word(&event["title"]).to_owned()), risks, overwritten: Vec::new() }
    }

    pub fn of_ticket(ticket: &Value) -> Self {
        let subject = ("Ticket", word(&ticket["subject"]).to_owned());
        Self { subject, risks: Risks::new(), overwritten: Vec::new() }
    }

    /// Adds the saved values that the command overwrites, each with its path.
    pub fn overwriting(mut self, api: &Api, values: Vec<(String, &Value)>) -> Self {
        for (path, value) in values {
            let text = value.to_string();
            self.risks.insert((Harm::Overwrite, format!("{path}, now {}", shown(api, &text))));
            self.overwritten.push(text);
        }
        self
    }

    /// Refuses if another program has changed what is at stake since the review.
    pub fn hold(&self, reviewed: Option<&str>) -> Result<()> {
        require(
            reviewed.is_none_or(|reviewed| reviewed == self.fingerprint()),
            "what this call would delete or overwrite has changed since it was reviewed, so call it again",
        )
    }

    fn fingerprint(&self) -> String {
        let mut hasher = DefaultHasher::new();
        (&self.risks, &self.overwritten).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    }

    pub fn review(&self, api: &Api) -> Review {
        let mut review = Review::new().fingerprint(self.fingerprint());
        if self.risks.is_empty() {
            return review;
        }
        review = review.detail(self.subject.0, shown(api, &self.subject.1));
        for risks in Vec::from_iter(&self.risks).chunk_by(|a, b| a.0 == b.0) {
            let harm = risks[0].0;
            review = review.require_confirmation(harm.reason());
            for (_, what) in risks.iter().take(MAX_LISTED) {
                review = review.detail(harm.label(), api.redact(what));
            }
            if risks.len() > MAX_LISTED {
                review = review.detail(harm.label(), format!("{} more", risks.len() - MAX_LISTED));
            }
        }
        review.detail("xyOps", api.base_url())
    }
}

/// The start of a stored text. The key is taken out first, or a part of it could remain.
pub fn shown(api: &Api, text: &str) -> String {
    let text = api.redact(text);
    text.char_indices().nth(200).map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}
