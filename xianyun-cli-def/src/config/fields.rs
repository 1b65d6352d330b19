//! Readers for the fields that serde alone would get wrong.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};

/// A key whose entries are all commented out holds null, and means "none".
pub(super) fn or_empty<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// To YAML, `8080` and `"8080"` are two keys. As ports, the later would silently win.
pub(super) fn distinct_ports<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<u16, u16>, D::Error> {
    or_empty(deserializer).map(|Ports(ports)| ports)
}

#[derive(Default)]
struct Ports(BTreeMap<u16, u16>);

impl<'de> Deserialize<'de> for Ports {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Ports {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ports like {8080: 30080}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((host, node)) = entries.next_entry()? {
            if self.0.insert(host, node).is_some() {
                return Err(A::Error::custom(format_args!("the port {host} is given twice")));
            }
        }
        Ok(self)
    }
}
