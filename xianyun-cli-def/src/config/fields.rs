//! Readers for the fields that serde alone would get wrong.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_saphyr::Spanned;

use super::Deployer;

/// Any number of aliases is fine, as long as what they repeat stays small.
pub(super) fn from_yaml<T: DeserializeOwned>(text: &str) -> Result<T, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false, max_total_scalar_bytes: 8 << 20 },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 100_000 },
    };
    serde_saphyr::from_str_with_options(text, options)
}

/// To helm's `--set`, `1.10` and `007` are text. As numbers they would name other image tags.
pub(super) fn keep_spelling_of_numbers(text: &str, deployers: &mut BTreeMap<String, Deployer>) {
    #[derive(Deserialize)]
    struct File {
        deployers: BTreeMap<String, Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        helm: Option<Chart>,
    }
    #[derive(Deserialize)]
    struct Chart {
        set: Option<BTreeMap<String, Spanned<IgnoredAny>>>,
    }

    let mut places = None;
    for (name, helm) in deployers.iter_mut().filter_map(|(name, it)| Some((name, it.helm.as_mut()?))) {
        for (key, value) in helm.set.iter_mut().filter(|(_, value)| value.is_number()) {
            let mut written = || {
                let file = places.get_or_insert_with(|| from_yaml::<File>(text).ok()).as_ref()?;
                let at = file.deployers.get(name)?.helm.as_ref()?.set.as_ref()?.get(key)?.defined;
                let line =
                    text.trim_start_matches('\u{feff}').lines().nth(at.line().checked_sub(1)? as usize)?;
                let rest = line.chars().skip(at.column().checked_sub(1)? as usize);
                Some(rest.take_while(|c| !c.is_whitespace() && !",}".contains(*c)).collect::<String>())
            };
            if let Some(written) =
                written().filter(|written| !value.is_i64() || *written != format!("{value}"))
            {
                *value = written.into();
            }
        }
    }
}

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
