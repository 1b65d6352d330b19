//! Events.

use jiff::Timestamp;
use serde_json::Value;

use super::json::Fields;

/// Components write an event's time in one of several places.
pub fn last_seen(event: &Value) -> Option<Timestamp> {
    let places = [
        &event["series"]["lastObservedTime"],
        &event["lastTimestamp"],
        &event["eventTime"],
        &event["metadata"]["creationTimestamp"],
    ];
    places.into_iter().find_map(Fields::time)
}
