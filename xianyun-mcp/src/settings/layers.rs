//! Lays the sources of settings over one another: defaults, files, variables, flags.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use clap::{Arg, ArgAction, ArgMatches};
use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::parse::Raw;
use super::{BadValue, Error, KEYS, Settings};
use crate::app::App;
use crate::{environment, files, text};

/// Settings that narrow what agents can do. To ignore one would leave the server wider open than was meant.
const NARROWING: &[&str] = &["read_only", "tools", "hide_tools", "max_unconfirmed_changes"];
/// Words that are just as likely to be the app's own keys.
const COMMON_WORDS: &[&str] = &["host", "port", "cwd", "timeout", "set"];

/// A flag for each setting that a server on this transport reads.
pub(crate) fn flags(app: &App, http: bool) -> impl Iterator<Item = Arg> {
    let stock =
        KEYS.iter().filter(move |key| http || !key.http_only).map(|key| (key.name, key.value_name, key.help));
    let added = app.own_settings.iter().map(|setting| (setting.key, setting.value_name, setting.help));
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
            "NAMES" | "ORIGINS" | "ID=VALUE" => flag.value_name(value_name).action(ArgAction::Append),
            _ => flag.value_name(value_name),
        }
    })
}

pub(crate) fn load(app: &App, flags: &ArgMatches) -> Result<Settings, Error> {
    let mut layers = Layers::with_defaults(app)?;
    layers.files()?;
    layers.variables()?;
    layers.flags(flags)?;
    Ok(layers.settings)
}

/// The settings of a server that a client will start, which does not get this shell's variables.
#[cfg(feature = "install")]
pub(crate) fn load_for_an_entry(
    app: &App,
    variables: &[(&str, &str)],
    flags: &ArgMatches,
) -> Result<Settings, Error> {
    let mut layers = Layers::with_defaults(app)?;
    layers.files()?;
    layers.among(variables.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))))?;
    layers.flags(flags)?;
    Ok(layers.settings)
}

pub(crate) fn check_defaults(app: &App) -> Result<(), Error> {
    let layers = Layers::with_defaults(app)?;
    match layers
        .keys()
        .enumerate()
        .find(|(index, key)| layers.keys().take(*index).any(|earlier| earlier == *key))
    {
        Some((_, key)) => Err(Error::KeyTaken(key)),
        None => Ok(()),
    }
}

struct Layers<'a> {
    app: &'a App,
    start: PathBuf,
    settings: Settings,
}

impl<'a> Layers<'a> {
    fn with_defaults(app: &'a App) -> Result<Self, Error> {
        let start = env::current_dir().map_err(Error::WorkingDirectory)?;
        let own = app.own_settings.iter().map(|setting| (setting.key, setting.default.clone())).collect();
        let mut layers = Self { app, start, settings: Settings { own, ..Settings::default() } };
        for (key, value) in &app.defaults {
            layers.set(key, value, None, "the app's defaults")?;
        }
        Ok(layers)
    }

    fn keys(&self) -> impl Iterator<Item = &'static str> + use<'a> {
        KEYS.iter().map(|key| key.name).chain(self.app.own_settings.iter().map(|setting| setting.key))
    }

    fn set(&mut self, key: &str, value: &Value, base: Option<&Path>, origin: &str) -> Result<(), Error> {
        let raw = Raw { value, base: base.unwrap_or(&self.start) };
        let own = self.app.own_settings.iter().find(|own| own.key == key);
        let outcome = match (KEYS.iter().find(|stock| stock.name == key), own) {
            (Some(_), _) | (_, Some(_)) if value.is_null() => Ok(()),
            (Some(stock), _) => (stock.set)(&mut self.settings, &raw),
            (None, Some(own)) => (own.read)(&raw).map(|value| self.settings.own.extend([(own.key, value)])),
            (None, None) if key == "token" => Err(BadValue::Token(self.app.token_variable())),
            (None, None) => {
                let hint = text::did_you_mean(key, self.keys());
                return Err(Error::Unknown { origin: origin.to_owned(), key: text::escape(key), hint });
            }
        };
        outcome.map_err(|source| Error::BadValue { origin: origin.to_owned(), key: key.to_owned(), source })
    }

    /// Gives the keys that the object has.
    fn object(&mut self, json: &str, base: Option<&Path>, origin: &str) -> Result<Vec<String>, Error> {
        let mut keys = Vec::new();
        for (key, value) in members(json, origin)? {
            if keys.contains(&key) {
                return Err(Error::Repeated { origin: origin.to_owned(), key });
            }
            let value = serde_json::from_str(value.get());
            let value =
                value.map_err(|source| Error::NotJson { origin: format!("{origin}: `{key}`"), source })?;
            self.set(&key, &value, base, origin)?;
            keys.push(key);
        }
        Ok(keys)
    }

    fn files(&mut self) -> Result<(), Error> {
        files::settings_files(&self.app.name).iter().try_for_each(|path| self.file(path))
    }

    fn file(&mut self, path: &Path) -> Result<(), Error> {
        let origin = path.display().to_string();
        let json = match files::read_text(path) {
            Ok(json) if json.trim().is_empty() => return Ok(()),
            Ok(json) => json,
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(());
            }
            Err(source) => return Err(Error::Unreadable { origin, source }),
        };
        let present = members(&json, &origin)?.into_iter().filter(|(_, value)| value.get() != "null");
        let (ours, others): (Vec<_>, Vec<_>) =
            present.partition(|(key, _)| key.trim().eq_ignore_ascii_case("mcp"));
        let inside = match ours.as_slice() {
            [] => Vec::new(),
            [(_, object)] => self.object(object.get(), path.parent(), &format!("{origin}, under `mcp`"))?,
            _ => return Err(Error::Repeated { origin, key: "mcp".to_owned() }),
        };
        others.into_iter().try_for_each(|(written, _)| check_outside_key(written, &inside, &origin))
    }

    fn variables(&mut self) -> Result<(), Error> {
        self.among(environment::variables().iter().map(|(name, value)| (name.as_os_str(), value.as_os_str())))
    }

    fn among<'v>(&mut self, variables: impl Iterator<Item = (&'v OsStr, &'v OsStr)>) -> Result<(), Error> {
        let (prefix, token) = (self.app.variable(), self.app.token_variable());
        // An empty variable is how compose files and CI leave one unset.
        let mut ours: Vec<_> = variables
            .filter(|(name, value)| {
                name.as_encoded_bytes().starts_with(prefix.as_bytes())
                    && !value.is_empty()
                    && **name != *token
            })
            .collect();
        // `APP_MCP` sorts before each `APP_MCP_<KEY>`, which must win over it.
        ours.sort();
        for (name, value) in ours {
            let name = name.to_string_lossy();
            let value = value.to_str().ok_or_else(|| Error::NotUtf8 { origin: name.to_string() })?;
            if name == prefix {
                self.object(value, None, &name)?;
            } else if let Some(key) = name[prefix.len()..].strip_prefix('_') {
                self.set(&key.to_ascii_lowercase(), &value.into(), None, &name)?;
            }
        }
        Ok(())
    }

    fn flags(&mut self, flags: &ArgMatches) -> Result<(), Error> {
        for key in self.keys() {
            if let Ok(Some(uses)) = flags.try_get_many::<String>(key) {
                let uses: Vec<_> = uses.map(String::as_str).collect();
                // A pinned value may hold commas.
                let value = if key == "set" && uses.len() > 1 { uses.into() } else { uses.join(",").into() };
                self.set(key, &value, None, &format!("--{}", key.replace('_', "-")))?;
            }
        }
        Ok(())
    }
}

/// The rest of a settings file is the app's own, but a key there may be a setting put in the wrong place.
fn check_outside_key(written: String, inside: &[String], origin: &str) -> Result<(), Error> {
    let letters = |key: &str| key.trim().replace(['_', '-'], "").to_ascii_lowercase();
    let meant = KEYS.iter().map(|key| key.name).find(|key| letters(key) == letters(&written));
    let Some(key) =
        meant.filter(|key| !COMMON_WORDS.contains(key) && !inside.iter().any(|given| given == key))
    else {
        return Ok(());
    };
    let misplaced = Error::Misplaced { origin: origin.to_owned(), written, key };
    if NARROWING.contains(&key) {
        return Err(misplaced);
    }
    let _ = writeln!(io::stderr(), "warning: {misplaced}");
    Ok(())
}

/// An object's members in order, repeats included, which a map would drop without a word.
fn members(json: &str, origin: &str) -> Result<Vec<(String, Box<RawValue>)>, Error> {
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
        Err(error) if error.is_data() => Err(Error::NotAnObject { origin: origin.to_owned() }),
        Err(source) => Err(Error::NotJson { origin: origin.to_owned(), source }),
    }
}
