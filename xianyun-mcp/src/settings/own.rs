//! The settings that an app adds, of types that only it knows.

use std::any::Any;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{BadValue, Raw};

pub(super) type AnyValue = Arc<dyn Any + Send + Sync>;
type Reader = Box<dyn Fn(&Raw<'_>) -> Result<AnyValue, BadValue> + Send + Sync>;

pub(crate) struct OwnSetting {
    pub(super) key: &'static str,
    /// As [`super::Key::value_name`].
    pub(super) value_name: &'static str,
    pub(super) help: &'static str,
    pub(super) default: AnyValue,
    pub(super) read: Reader,
}

impl OwnSetting {
    pub(crate) fn new<T>(key: &'static str, default: T, help: &'static str) -> Self
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let default: AnyValue = Arc::new(default);
        let (value_name, read): (_, Reader) = match default.is::<bool>() {
            true => ("", Box::new(|raw| Ok(Arc::new(raw.switch()?)))),
            false => ("VALUE", Box::new(|raw| Ok(Arc::new(deserialize::<T>(raw)?)))),
        };
        Self { key, value_name, help, default, read }
    }
}

/// A variable or a flag is always text, whatever it stands for.
fn deserialize<T: DeserializeOwned>(raw: &Raw<'_>) -> Result<T, serde_json::Error> {
    T::deserialize(raw.value).or_else(|as_given| {
        let Some(text) = raw.value.as_str() else { return Err(as_given) };
        let decoded = |text: &str| serde_json::from_str::<Value>(text).ok();
        let as_list = || {
            let words = raw.list().ok()?;
            let items = words.iter().map(|word| decoded(word)).collect::<Option<Value>>();
            T::deserialize(Value::from(words)).ok().or_else(|| T::deserialize(items?).ok())
        };
        match decoded(text).map(T::deserialize) {
            Some(Ok(value)) => Ok(value),
            Some(Err(as_json)) => as_list().ok_or(as_json),
            None => as_list().ok_or(as_given),
        }
    })
}
