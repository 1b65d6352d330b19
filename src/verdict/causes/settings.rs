//! What a pod's containers are told through their variables and arguments, and where each is written.

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};

use super::{Cause, pod_spec_pointer, short};
use crate::k8s::object::Id;
use crate::k8s::pod;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalList, OptionalText, Typed};

#[derive(Clone)]
pub struct Setting {
    /// The variable's name; empty for an argument.
    pub name: String,
    pub value: String,
    /// Whether any of the value comes from a Secret.
    pub is_secret: bool,
    pub object: Id,
    field: String,
}

impl Setting {
    pub fn blame(&self, hint: String) -> Cause {
        Cause::new(self.object.clone(), &self.field, hint)
    }

    /// Such as `DB_HOST (ConfigMap settings, key host)`.
    pub fn describe(&self) -> String {
        match self.field.strip_prefix("/data/") {
            Some(key) => format!("{} ({}, key {key})", self.name, short(&self.object)),
            None if self.name.is_empty() => format!("the command of {}", short(&self.object)),
            None => format!("{} of {}", self.name, short(&self.object)),
        }
    }

    pub fn name_has(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.name.to_uppercase().contains(word))
    }
}

pub fn of(snapshot: &Snapshot, pod: &Pod) -> Vec<Setting> {
    let (workload, namespace) = (snapshot.workload_of(pod), pod.namespace());
    let entry = |object: Id, key: &str, value: String| Setting {
        name: key.to_owned(),
        value,
        is_secret: object.is_secret(),
        field: format!("/data/{key}"),
        object,
    };
    let config_map = |name: &str| -> Vec<Setting> {
        let found = snapshot.get::<ConfigMap>(namespace, name).into_iter();
        found
            .flat_map(|map| map.data.iter().flatten().map(|(key, value)| entry(map.id(), key, value.clone())))
            .collect()
    };
    let secret = |name: &str| -> Vec<Setting> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let found = snapshot.get::<Secret>(namespace, name).into_iter();
        found
            .flat_map(|it| {
                it.data.iter().flatten().map(move |(key, value)| entry(it.id(), key, text(&value.0)))
            })
            .collect()
    };

    let mut all = Vec::new();
    for container in pod::containers(pod) {
        let mut settings: Vec<Setting> = Vec::new();
        let written = |settings: &[Setting], name: &str, value: &str, field: String| {
            let field = format!("{}{}/{field}", pod_spec_pointer(&workload), container.pointer());
            let mut setting = Setting {
                name: name.to_owned(),
                value: value.to_owned(),
                is_secret: false,
                object: workload.clone(),
                field,
            };
            for earlier in settings.iter().rev() {
                let reference = format!("$({})", earlier.name);
                if setting.value.contains(&reference) && setting.value.len() < 4096 {
                    setting.value = setting.value.replacen(&reference, &earlier.value, 4);
                    setting.is_secret |= earlier.is_secret;
                }
            }
            setting
        };
        for from in container.spec.env_from.list() {
            let entries = (from.config_map_ref.iter().flat_map(|it| config_map(&it.name)))
                .chain(from.secret_ref.iter().flat_map(|it| secret(&it.name)));
            settings.extend(
                entries.map(|each| Setting { name: format!("{}{}", from.prefix.text(), each.name), ..each }),
            );
        }
        for (index, variable) in container.spec.env.list().iter().enumerate() {
            let keyed = |entries: Vec<Setting>, key: &str| entries.into_iter().find(|each| each.name == key);
            let setting = match &variable.value_from {
                None => Some(written(
                    &settings,
                    &variable.name,
                    variable.value.text(),
                    format!("env/{index}/value"),
                )),
                Some(from) => (from
                    .config_map_key_ref
                    .as_ref()
                    .and_then(|it| keyed(config_map(&it.name), &it.key)))
                .or_else(|| from.secret_key_ref.as_ref().and_then(|it| keyed(secret(&it.name), &it.key))),
            };
            settings.retain(|earlier| earlier.name != variable.name);
            settings.extend(setting.map(|setting| Setting { name: variable.name.clone(), ..setting }));
        }
        for (key, words) in [("command", &container.spec.command), ("args", &container.spec.args)] {
            for (index, word) in words.list().iter().enumerate() {
                settings.push(written(&settings, "", word, format!("{key}/{index}")));
            }
        }
        all.extend(settings);
    }
    all
}
