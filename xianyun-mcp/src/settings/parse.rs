//! Reads one setting's value, which is JSON from a file or text from a variable or flag.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde_json::Value;

use super::BadValue;
use crate::catalog::Pins;
use crate::{environment, text};

const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub(super) struct Raw<'a> {
    pub(super) value: &'a Value,
    /// What a relative path is relative to.
    pub(super) base: &'a Path,
}

impl Raw<'_> {
    fn found(&self) -> String {
        text::abridge(&self.value.to_string(), 80).into_owned()
    }

    fn expected(&self, what: impl Display) -> BadValue {
        BadValue::Expected { what: what.to_string(), found: self.found() }
    }

    fn word(&self) -> String {
        self.value.as_str().map_or_else(|| self.value.to_string(), |text| text.trim().to_ascii_lowercase())
    }

    pub(super) fn switch(&self) -> Result<bool, BadValue> {
        match self.word().as_str() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    pub(super) fn integer<T: FromStr + PartialOrd + Display>(
        &self,
        range: RangeInclusive<T>,
    ) -> Result<T, BadValue> {
        let parsed = self.word().parse().ok().filter(|number| range.contains(number));
        parsed.ok_or_else(|| {
            self.expected(format_args!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    pub(super) fn limit(&self) -> Result<Option<usize>, BadValue> {
        match self.word().as_str() {
            "off" => Ok(None),
            number => number.parse().map(Some).map_err(|_| self.expected("a whole number or \"off\"")),
        }
    }

    /// A bare number is refused: it could be seconds or milliseconds.
    pub(super) fn duration(&self) -> Result<Duration, BadValue> {
        let parsed = humantime::parse_duration(&self.word()).ok();
        parsed.filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION).ok_or_else(|| {
            self.expected("a duration with its unit, such as \"90s\" or \"10m\", of at most 30 days")
        })
    }

    pub(super) fn path(&self) -> Result<PathBuf, BadValue> {
        let text =
            self.value.as_str().filter(|text| !text.is_empty()).ok_or_else(|| self.expected("a path"))?;
        // No shell has been here to expand it, and a folder named `~` is never what was meant.
        match Path::new(text).strip_prefix("~") {
            Ok(below) => Ok(environment::home().ok_or(BadValue::NoHome)?.join(below)),
            Err(_) => Ok(self.base.join(text)),
        }
    }

    pub(super) fn address(&self) -> Result<IpAddr, BadValue> {
        match self.word().trim_matches(['[', ']']) {
            "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
            address => address.parse().map_err(|_| self.expected("an IP address, such as 127.0.0.1 or ::1")),
        }
    }

    /// A JSON list, or names between commas.
    pub(super) fn list(&self) -> Result<Vec<String>, BadValue> {
        let wrong = |source| BadValue::NotAList { found: self.found(), source };
        let Value::String(text) = self.value else {
            return serde_json::from_value(self.value.clone()).map_err(wrong);
        };
        // `[::1]` starts with a bracket too.
        let inside = text.trim_start().strip_prefix('[').and_then(|rest| rest.split(']').next());
        if inside.is_some_and(|inside| inside.parse::<IpAddr>().is_err()) {
            return serde_json::from_str(text).map_err(wrong);
        }
        Ok(text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    /// A JSON object, one `ID=VALUE`, or a list of those. An error quotes no value, which may be a secret.
    pub(super) fn pins(&self) -> Result<Pins, BadValue> {
        let assignments = match self.value {
            Value::Object(pins) => {
                return Ok(pins.clone().into_iter().filter(|(_, pin)| !pin.is_null()).collect());
            }
            Value::String(json) if json.trim_start().starts_with(['{', '[']) => {
                let value = serde_json::from_str(json).map_err(|_| BadValue::NotPins)?;
                return Raw { value: &value, base: self.base }.pins();
            }
            Value::Array(assignments) => assignments.as_slice(),
            one => std::slice::from_ref(one),
        };
        let mut pins = Pins::new();
        for assignment in assignments {
            let (id, pin) =
                assignment.as_str().and_then(|text| text.split_once('=')).ok_or(BadValue::NotPins)?;
            if pins.insert(id.trim().to_owned(), pin.into()).is_some() {
                return Err(BadValue::RepeatedPin(text::escape(id)));
            }
        }
        Ok(pins)
    }

    /// Names as a `Host` header has them: in lower case, with an IPv6 address in brackets.
    pub(super) fn hosts(&self) -> Result<Vec<String>, BadValue> {
        let host = |name: &String| match name.trim_matches(['[', ']']).parse() {
            Ok(IpAddr::V6(address)) => Ok(format!("[{address}]")),
            _ if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) => {
                Ok(name.to_ascii_lowercase())
            }
            _ => Err(BadValue::NotAHost(name.clone())),
        };
        let hosts: Vec<_> = self.list()?.iter().map(host).collect::<Result<_, _>>()?;
        if hosts.is_empty() { Err(self.expected("at least one host name")) } else { Ok(hosts) }
    }

    pub(super) fn origins(&self) -> Result<Vec<String>, BadValue> {
        let origin = |given: &String| {
            let origin = given.trim_end_matches('/').to_ascii_lowercase();
            match origin.strip_suffix(":*").unwrap_or(&origin).split_once("://") {
                Some((scheme, host))
                    if !scheme.is_empty() && !host.is_empty() && !host.contains(['/', '*', ' ']) =>
                {
                    Ok(origin)
                }
                _ => Err(BadValue::NotAnOrigin(given.clone())),
            }
        };
        self.list()?.iter().map(origin).collect()
    }
}
