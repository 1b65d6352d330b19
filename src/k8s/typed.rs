//! Reading `k8s-openapi` types, where a missing field counts as empty.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use k8s_openapi::jiff::Timestamp;
use kube::core::{Selector, SelectorExt};
use serde::de::DeserializeOwned;

use super::object::Id;

pub type Labels = BTreeMap<String, String>;

/// A kind that `k8s-openapi` has a type for.
pub trait Typed: k8s_openapi::Metadata<Ty = ObjectMeta> + DeserializeOwned {
    fn name(&self) -> &str {
        self.metadata().name.text()
    }

    fn namespace(&self) -> &str {
        self.metadata().namespace.text()
    }

    fn uid(&self) -> &str {
        self.metadata().uid.text()
    }

    fn id(&self) -> Id {
        Id::new(Self::API_VERSION, Self::KIND, self.namespace(), self.name())
    }

    fn labels(&self) -> &Labels {
        self.metadata().labels.map_or_empty()
    }

    fn label(&self, key: &str) -> &str {
        self.labels().get(key).map_or("", String::as_str)
    }

    fn annotation(&self, key: &str) -> &str {
        self.metadata().annotations.map_or_empty().get(key).map_or("", String::as_str)
    }

    fn created(&self) -> Option<Timestamp> {
        self.metadata().creation_timestamp.as_ref().map(|time| time.0)
    }

    fn controller(&self) -> Option<&OwnerReference> {
        self.metadata().owner_references.list().iter().find(|owner| owner.controller == Some(true))
    }

    fn is_terminating(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }
}

impl<K: k8s_openapi::Metadata<Ty = ObjectMeta> + DeserializeOwned> Typed for K {}

pub trait OptionalText {
    fn text(&self) -> &str;
}

impl OptionalText for Option<String> {
    fn text(&self) -> &str {
        self.as_deref().unwrap_or_default()
    }
}

pub trait OptionalList<T> {
    fn list(&self) -> &[T];
}

impl<T> OptionalList<T> for Option<Vec<T>> {
    fn list(&self) -> &[T] {
        self.as_deref().unwrap_or_default()
    }
}

pub trait OptionalLabels {
    fn map_or_empty(&self) -> &Labels;
}

impl OptionalLabels for Option<Labels> {
    fn map_or_empty(&self) -> &Labels {
        static NONE: Labels = Labels::new();
        self.as_ref().unwrap_or(&NONE)
    }
}

/// Labels as a selector: `app=web,tier=front`.
pub fn spell(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

pub fn has_all(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

pub fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}

pub fn spell_selector(selector: &LabelSelector) -> String {
    Selector::try_from(selector.clone()).map(|selector| selector.to_string()).unwrap_or_default()
}

/// When the object was made or last edited, apart from its status.
pub fn last_edit(metadata: &ObjectMeta) -> Option<Timestamp> {
    let edits = metadata.managed_fields.list().iter().filter(|each| each.subresource.is_none());
    edits.filter_map(|each| each.time.as_ref()).chain(&metadata.creation_timestamp).map(|time| time.0).max()
}

/// Zero if `end` is the earlier.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

pub fn seconds(count: i32) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}

/// A quantity such as `250m` or `1Gi`, in cores or bytes.
pub fn amount(Quantity(text): &Quantity) -> f64 {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[number.len()..];
    let power = |letters: &str| letters.find(&unit[..1]).map_or(0, |index| index as i32 + 1);
    let factor = match unit {
        "" => 1.0,
        "n" | "u" | "m" => 1000_f64.powi(-power("mun")),
        _ if unit.ends_with('i') => 1024_f64.powi(power("KMGTPE")),
        _ => 1000_f64.powi(power("kMGTPE")),
    };
    number.parse().unwrap_or(0.0) * factor
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_each_notation() {
        let read = ["250m", "2", "1Ki", "1.5Gi", "3k", "1e3"].map(|text| amount(&Quantity(text.into())));
        assert_eq!(read, [0.25, 2.0, 1024.0, 1_610_612_736.0, 3000.0, 1000.0]);
    }
}
