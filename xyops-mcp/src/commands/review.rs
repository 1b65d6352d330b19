//! Decides whether a command needs a person's confirmation, and what to tell them.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};
use xianyun_mcp::Review;

use crate::api::{Api, Call};
use crate::error::{Result, require};
use crate::input::Id;
use crate::value::word;

const MAX_LISTED: usize = 20;
pub const SAVES: &str = "With this definition, a run can delete an event. That cannot be undone.";
pub const RUNS: &str = "This run can delete an event. That cannot be undone.";

/// The deletions that a command would set up or set off.
pub struct Stakes {
    /// The title of the event that the command saves or runs.
    title: String,
    deletions: BTreeSet<String>,
}

impl Stakes {
    pub fn new(event: &Value, deletions: BTreeSet<String>) -> Self {
        Self { title: word(&event["title"]).to_owned(), deletions }
    }

    /// Refuses if other events or categories have changed what is at stake since the review.
    pub fn hold(&self, reviewed: Option<&str>) -> Result<()> {
        require(
            reviewed.is_none_or(|reviewed| reviewed == self.fingerprint()),
            "what this call would delete has changed since it was reviewed, so call it again",
        )
    }

    fn fingerprint(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.deletions.hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    }

    pub fn review(&self, api: &Api, reason: &str) -> Review {
        let mut review = Review::new().fingerprint(self.fingerprint());
        if self.deletions.is_empty() {
            return review;
        }
        review = review.require_confirmation(reason).detail("Event", shown(api, &self.title));
        for deletion in self.deletions.iter().take(MAX_LISTED) {
            review = review.detail("Deletes", api.redact(deletion));
        }
        if self.deletions.len() > MAX_LISTED {
            review = review.detail("Further deletions", (self.deletions.len() - MAX_LISTED).to_string());
        }
        review.detail("xyOps", api.base_url())
    }
}

/// Names what a command deletes, since a generated ID tells a person nothing.
pub async fn named(api: &Api, call: Call, id: &Id, label: &str, pointer: &str) -> Result<Review> {
    let reply: Value = api.call(call, &json!({"id": id})).await?;
    let name = reply.pointer(pointer).and_then(Value::as_str).unwrap_or(&id.0);
    Ok(Review::new().detail(label, shown(api, name)).detail("xyOps", api.base_url()))
}

fn shown(api: &Api, name: &str) -> String {
    api.redact(name).chars().take(200).collect()
}
