//! Lays the sources of settings over one another: defaults, files, variables, flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use clap::{Arg, ArgAction, ArgMatches};
use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::parse::Raw;
use super::{KEYS, Settings};
use crate::app::App;
use crate::{files, text};

/// A flag for each setting that a server on this transport reads.
pub(crate) fn flags(app: &App, http: bool) -> impl Iterator<Item = Arg> {
    let stock =
        KEYS.iter().filter(move |key| http || !key.http_only).map(|key| (key.name, key.value_name, key.help));
    let added = app.integer_settings.iter().map(|setting| (setting.key, "N", setting.help));
    stock.chain(added).map(|(key, value_name, help)| {
        let help = match app.defaults.iter().rfind(|(changed, _)| changed == key) {
            Some((_, default)) => {
                let default = default.as_str().map_or_else(|| default.to_string(), str::to_owned);
                format!("{} [default: {default}]", help.split(" [default: ").next().unwrap_or(help))
            }
            None => help.to_owned(),
        };
        let flag = Arg::new(key).long(key.replace('_', "-")).help(help);
        match value_name {
            "" => flag.num_args(0..=1).require_equals(true).default_missing_value("true").value_name("BOOL"),
            "NAMES" | "ORIGINS" => flag.value_name(value_name).action(ArgAction::Append),
            _ => flag.value_name(value_name),
        }
    })
}

pub(crate) fn load(app: &App, flags: &ArgMatches) -> Result<Settings, String> {
    let start = env::current_dir().map_err(|error| format!("cannot read the working directory: {error}"))?;
    let mut layers = Layers { app, start, settings: Settings::default() };
    for setting in &app.integer_settings {
        layers.settings.integers.insert(setting.key, setting.default);
    }
    for (key, value) in &app.defaults {
        layers.set(key, value, None, "the app's defaults")?;
    }
    for file in files::config_files(&app.name) {
        layers.file(&file)?;
    }
    layers.variables(env::vars_os().collect())?;
    layers.flags(flags)?;
    Ok(layers.settings)
}

struct Layers<'a> {
    app: &'a App,
    start: PathBuf,
    settings: Settings,
}

impl<'a> Layers<'a> {
    fn keys(&self) -> impl Iterator<Item = &'static str> + use<'a> {
        KEYS.iter().map(|key| key.name).chain(self.app.integer_settings.iter().map(|setting| setting.key))
    }

    fn set(&mut self, key: &str, value: &Value, base: Option<&Path>, source: &str) -> Result<(), String> {
        let raw = Raw { value, base: base.unwrap_or(&self.start) };
        let outcome = if let Some(stock) = KEYS.iter().find(|stock| stock.name == key) {
            (stock.set)(&mut self.settings, &raw)
        } else if let Some(added) = self.app.integer_settings.iter().find(|added| added.key == key) {
            raw.integer(added.range.clone())
                .map(|number| self.settings.integers.extend([(added.key, number)]))
        } else if key == "token" {
            Err(format!(
                "a token is not a setting; put it in the variable {}, or use `token_file`",
                self.app.token_variable()
            ))
        } else {
            return Err(format!(
                "{source}: unknown setting `{}`{}",
                text::escape(key),
                text::did_you_mean(key, self.keys())
            ));
        };
        match outcome {
            Err(_) if value.is_null() && key != "token" => Ok(()),
            other => other.map_err(|problem| format!("{source}: `{key}`: {problem}")),
        }
    }

    fn object(&mut self, json: &str, base: Option<&Path>, source: &str) -> Result<(), String> {
        let members = members(json).map_err(|problem| format!("{source}: {problem}"))?;
        for (index, (key, value)) in members.iter().enumerate() {
            if members[..index].iter().any(|(earlier, _)| earlier == key) {
                return Err(format!("{source}: `{key}` is given twice; keep one"));
            }
            let value =
                serde_json::from_str(value.get()).map_err(|error| format!("{source}: `{key}`: {error}"))?;
            self.set(key, &value, base, source)?;
        }
        Ok(())
    }

    fn file(&mut self, path: &Path) -> Result<(), String> {
        let source = path.display().to_string();
        let json = match files::read_text(path) {
            Ok(json) if json.trim().is_empty() => return Ok(()),
            Ok(json) => json,
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(());
            }
            Err(error) => return Err(format!("cannot read {source}: {error}")),
        };
        let mut ours = members(&json).map_err(|problem| format!("{source}: {problem}"))?;
        ours.retain(|(key, value)| key.trim().eq_ignore_ascii_case("mcp") && value.get() != "null");
        match ours.as_slice() {
            [] => Ok(()),
            [(_, object)] => self.object(object.get(), path.parent(), &format!("{source}, under `mcp`")),
            _ => Err(format!("{source}: `mcp` is given twice; keep one")),
        }
    }

    fn variables(&mut self, mut all: Vec<(OsString, OsString)>) -> Result<(), String> {
        let (prefix, token) = (self.app.variable(), self.app.token_variable());
        // An empty variable is how compose files and CI leave one unset.
        all.retain(|(name, value)| {
            name.as_encoded_bytes().starts_with(prefix.as_bytes()) && !value.is_empty() && *name != *token
        });
        // `APP_MCP` sorts before each `APP_MCP_<KEY>`, which must win over it.
        all.sort();
        for (name, value) in all {
            let name = name.to_string_lossy();
            let value = value.into_string().map_err(|_| format!("{name}: not valid UTF-8"))?;
            if name == prefix {
                self.object(&value, None, &name)?;
            } else if let Some(key) = name[prefix.len()..].strip_prefix('_') {
                self.set(&key.to_ascii_lowercase(), &value.into(), None, &name)?;
            }
        }
        Ok(())
    }

    fn flags(&mut self, flags: &ArgMatches) -> Result<(), String> {
        for key in self.keys() {
            if let Ok(Some(uses)) = flags.try_get_many::<String>(key) {
                let value = uses.map(String::as_str).collect::<Vec<_>>().join(",");
                self.set(key, &value.into(), None, &format!("--{}", key.replace('_', "-")))?;
            }
        }
        Ok(())
    }
}

/// An object's members in order, repeats included, which a map would drop without a word.
fn members(json: &str) -> Result<Vec<(String, Box<RawValue>)>, String> {
    struct Members(Vec<(String, Box<RawValue>)>);

    impl<'de> Visitor<'de> for Members {
        type Value = Self;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
            while let Some(member) = map.next_entry()? {
                self.0.push(member);
            }
            Ok(self)
        }
    }

    impl<'de> Deserialize<'de> for Members {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_map(Self(Vec::new()))
        }
    }

    match serde_json::from_str::<Members>(json) {
        Ok(members) => Ok(members.0),
        // serde would quote the value, which could be a token put in the wrong variable.
        Err(error) if error.is_data() => Err("expected a JSON object".to_owned()),
        Err(error) => Err(format!("not valid JSON: {error}")),
    }
}
