//! Events.

use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;

use super::typed::Typed;

/// Components write an event's time in one of several places.
pub fn last_seen(event: &Event) -> Option<Timestamp> {
    let in_series = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
    (in_series.map(|time| time.0))
        .or(event.last_timestamp.as_ref().map(|time| time.0))
        .or(event.event_time.as_ref().map(|time| time.0))
        .or(event.created())
}

/// Whether it is about this container of its pod.
pub fn is_about(event: &Event, container: &str) -> bool {
    event.involved_object.field_path.as_ref().is_some_and(|path| path.ends_with(&format!("{{{container}}}")))
}
