//! What a pod's containers are told through variables, arguments and mounted files, and where each
//! is written.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, KeyToPath, Pod, Secret, Volume, VolumeMount};

use crate::k8s::object::Id;
use crate::k8s::pod::{self, PodContainer};
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalList, OptionalText, Typed};

/// A longer value is not expanded further, since each `$(NAME)` could multiply it.
const LONGEST_EXPANSION: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Variable,
    Argument,
    File,
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub form: Form,
    /// The variable's name, or the file's path in the container. It is empty for an argument.
    pub name: String,
    /// As the container gets it.
    pub value: String,
    /// As it is written, if that has a `$(NAME)` that was filled in.
    template: Option<String>,
    /// Whether any of the value comes from a Secret.
    pub is_secret: bool,
    object: Id,
    field: String,
}

/// Where a setting, or one line of it, is written.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub object: Id,
    /// A JSON pointer.
    pub field: String,
    /// Within the field's text, from 1.
    pub line: u32,
    /// Such as `DB_HOST (ConfigMap settings, key host)`.
    pub label: String,
    pub is_secret: bool,
}

impl Setting {
    pub fn written(&self) -> &str {
        self.template.as_ref().unwrap_or(&self.value)
    }

    pub fn place(&self, line: u32) -> Place {
        let holder = self.object.short();
        let label = match (self.form, self.field.strip_prefix("/data/")) {
            (Form::File, Some(key)) => format!("{key} ({holder})"),
            (_, Some(key)) => format!("{} ({holder}, key {key})", self.name),
            (Form::Argument, None) => format!("the command of {holder}"),
            (_, None) => format!("{} of {holder}", self.name),
        };
        Place {
            object: self.object.clone(),
            field: self.field.clone(),
            line,
            label,
            is_secret: self.is_secret,
        }
    }

    /// The first written line that `holds` picks, leaving out a file's comments.
    pub fn find(&self, holds: impl Fn(&str) -> bool) -> Option<Place> {
        let mut lines = (1..).zip(self.written().lines());
        let found = lines.find(|(_, line)| !(self.form == Form::File && is_comment(line)) && holds(line));
        found.map(|(number, _)| self.place(number))
    }

    /// Whether it is a variable with one of these upper-case words in its name.
    pub fn name_has(&self, words: &[&str]) -> bool {
        self.form == Form::Variable && words.iter().any(|word| self.name.to_uppercase().contains(word))
    }
}

pub fn is_comment(line: &str) -> bool {
    ["#", "//", ";", "--", "/*", "* "].iter().any(|mark| line.trim_start().starts_with(mark))
}

/// Whether a text holds a host name or a number, and not just as a part of a longer one.
pub fn has_word(text: &str, word: &str) -> bool {
    let joins = |c: char| c.is_alphanumeric() || "-_".contains(c);
    let text = text.to_ascii_lowercase();
    text.match_indices(word).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + word.len()..]);
        // `${HOST:-db}` gives a default, and a sentence may end in a dot.
        let continues_before = before.ends_with(|c| joins(c) || c == '.') && !before.ends_with(":-");
        !continues_before && !after.strip_prefix('.').unwrap_or(after).starts_with(joins)
    })
}

pub fn of(snapshot: &Snapshot, pod: &Pod) -> Vec<Setting> {
    let reader = Reader { snapshot, workload: snapshot.workload_of(pod), pod };
    pod::containers(pod).flat_map(|container| reader.container(container)).collect()
}

struct Reader<'a> {
    snapshot: &'a Snapshot,
    workload: Id,
    pod: &'a Pod,
}

impl Reader<'_> {
    fn container(&self, container: PodContainer<'_>) -> Vec<Setting> {
        let mut variables: Vec<Setting> = Vec::new();
        let set = |variables: &mut Vec<Setting>, name: String, setting: Option<Setting>| {
            variables.retain(|earlier| earlier.name != name);
            variables.extend(setting.map(|setting| Setting { name, ..setting }));
        };
        for from in container.spec.env_from.list() {
            let entries = (from.config_map_ref.iter().flat_map(|it| self.config_map(&it.name)))
                .chain(from.secret_ref.iter().flat_map(|it| self.secret(&it.name)));
            for (key, entry) in entries {
                set(&mut variables, format!("{}{key}", from.prefix.text()), Some(entry));
            }
        }
        for (index, variable) in container.spec.env.list().iter().enumerate() {
            let setting = match &variable.value_from {
                None => Some(self.inline(
                    container,
                    &format!("env/{index}/value"),
                    variable.value.text(),
                    &variables,
                )),
                Some(from) => (from.config_map_key_ref.as_ref())
                    .and_then(|it| self.config_map(&it.name).remove(&it.key))
                    .or_else(|| {
                        from.secret_key_ref.as_ref().and_then(|it| self.secret(&it.name).remove(&it.key))
                    }),
            };
            set(&mut variables, variable.name.clone(), setting);
        }
        let mut others = Vec::new();
        for (key, words) in [("command", &container.spec.command), ("args", &container.spec.args)] {
            for (index, word) in words.list().iter().enumerate() {
                let argument = self.inline(container, &format!("{key}/{index}"), word, &variables);
                others.push(Setting { form: Form::Argument, ..argument });
            }
        }
        for mount in container.spec.volume_mounts.list() {
            let mut volumes = pod::spec(self.pod).volumes.list().iter();
            others.extend(
                volumes.find(|it| it.name == mount.name).into_iter().flat_map(|it| self.files(it, mount)),
            );
        }
        [variables, others].concat()
    }

    /// A value in the container's own spec, in which the kubelet fills in the `earlier` variables.
    fn inline(&self, container: PodContainer<'_>, field: &str, text: &str, earlier: &[Setting]) -> Setting {
        let field = format!("{}{}/{field}", self.workload.pod_spec(), container.pointer());
        let mut setting = entry(self.workload.clone(), field, text.to_owned());
        for variable in earlier.iter().filter(|_| text.contains("$(")) {
            let reference = format!("$({})", variable.name);
            if setting.value.contains(&reference) && setting.value.len() < LONGEST_EXPANSION {
                setting.value = setting.value.replacen(&reference, &variable.value, 4);
                setting.is_secret |= variable.is_secret;
                setting.template = Some(text.to_owned());
            }
        }
        setting
    }

    fn files(&self, volume: &Volume, mount: &VolumeMount) -> Vec<Setting> {
        let projected = volume.projected.iter().flat_map(|it| it.sources.list());
        let mut sources: Vec<(BTreeMap<String, Setting>, &[KeyToPath])> = Vec::new();
        sources.extend(volume.config_map.iter().map(|it| (self.config_map(&it.name), it.items.list())));
        sources.extend(volume.secret.iter().map(|it| (self.secret(it.secret_name.text()), it.items.list())));
        for source in projected {
            sources.extend(source.config_map.iter().map(|it| (self.config_map(&it.name), it.items.list())));
            sources.extend(source.secret.iter().map(|it| (self.secret(&it.name), it.items.list())));
        }
        let mut files = Vec::new();
        for (key, setting, items) in sources
            .into_iter()
            .flat_map(|(all, items)| all.into_iter().map(move |(key, it)| (key, it, items)))
        {
            let chosen = items.iter().find(|item| item.key == key).map(|item| &item.path);
            let Some(path) = chosen.or(items.is_empty().then_some(&key)) else { continue };
            let name = match mount.sub_path.text() {
                "" => format!("{}/{path}", mount.mount_path.trim_end_matches('/')),
                part if part == path => mount.mount_path.clone(),
                _ => continue,
            };
            files.push(Setting { form: Form::File, name, ..setting });
        }
        files
    }

    fn config_map(&self, name: &str) -> BTreeMap<String, Setting> {
        // Kubernetes mounts this one into every pod.
        let found =
            self.snapshot.get::<ConfigMap>(self.pod.namespace(), name).filter(|_| name != "kube-root-ca.crt");
        let entries =
            found.into_iter().flat_map(|map| map.data.iter().flatten().map(move |entry| (map.id(), entry)));
        entries
            .map(|(id, (key, value))| (key.clone(), entry(id, format!("/data/{key}"), value.clone())))
            .collect()
    }

    fn secret(&self, name: &str) -> BTreeMap<String, Setting> {
        let found = self.snapshot.get::<Secret>(self.pod.namespace(), name);
        let entries =
            found.into_iter().flat_map(|it| it.data.iter().flatten().map(move |entry| (it.id(), entry)));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        entries
            .map(|(id, (key, value))| (key.clone(), entry(id, format!("/data/{key}"), text(&value.0))))
            .collect()
    }
}

fn entry(object: Id, field: String, value: String) -> Setting {
    let is_secret = object.is_secret();
    Setting { form: Form::Variable, name: String::new(), value, template: None, is_secret, object, field }
}

#[cfg(test)]
mod tests {
    use super::has_word;

    #[test]
    fn a_name_is_not_found_inside_a_longer_one() {
        for text in ["http://db:5432", "host=DB", "${HOST:-db}", "cannot reach db.", "'db'"] {
            assert!(has_word(text, "db"), "{text}");
        }
        for text in ["mongodb", "db-replica", "db.example.com", "app.db", "DB_HOST"] {
            assert!(!has_word(text, "db"), "{text}");
        }
    }
}
