//! Where xyOps is and which key to use: the system's file, then the user's, then the environment.

use std::{env, fs, io};

use reqwest::Url;
use serde_json::Value;

use crate::Object;
use crate::error::{Error, Result};

pub const APP: &str = "xyops";
pub const KEY_VARIABLE: &str = "XYOPS_API_KEY";

pub struct Config {
    /// Each file's name and content, weakest first.
    files: Vec<(String, Object)>,
}

impl Config {
    pub fn load() -> Result<Self> {
        let mut files = Vec::new();
        for path in xianyun_mcp::config_files(APP) {
            let name = path.display().to_string();
            let text = match fs::read_to_string(&path) {
                Ok(text) => text,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(Error::Config(format!("cannot read {name}: {error}"))),
            };
            let text = text.trim_start_matches('\u{feff}');
            if text.trim().is_empty() {
                continue;
            }
            // Read as any value first, since serde quotes a value of the wrong type, and it may be a key.
            match serde_json::from_str(text) {
                Ok(Value::Object(settings)) => files.push((name, settings)),
                Ok(_) => return Err(Error::Config(format!("{name} must hold a JSON object"))),
                Err(error) => return Err(Error::Config(format!("{name} is not JSON: {error}"))),
            }
        }
        Ok(Self { files })
    }

    /// The server's address, without a slash at the end.
    pub fn base_url(&self) -> Result<String> {
        let (text, source) = self.find("base_url", "XYOPS_BASE_URL")?;
        let url = Url::parse(&text).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
                && url.fragment().is_none()
        });
        match url {
            Some(url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
            None => Err(Error::Config(format!(
                "{source} must be an http or https address such as http://localhost:5522, \
                 with no user, query or fragment"
            ))),
        }
    }

    pub fn api_key(&self) -> Result<String> {
        Ok(self.find("api_key", KEY_VARIABLE)?.0)
    }

    /// The strongest value that is not blank, and where it came from.
    fn find(&self, key: &str, variable: &str) -> Result<(String, String)> {
        let from_variable = env::var(variable).ok().map(Value::String);
        let from_files = self.files.iter().rev();
        let candidates = [(from_variable.as_ref(), variable.to_owned())]
            .into_iter()
            .chain(from_files.map(|(name, file)| (file.get(key), format!("{key} in {name}"))));
        for (value, source) in candidates {
            match value {
                None | Some(Value::Null) => {}
                Some(Value::String(text)) if text.trim().is_empty() => {}
                Some(Value::String(text)) => return Ok((text.trim().to_owned(), source)),
                Some(_) => return Err(Error::Config(format!("{source} must be a string"))),
            }
        }
        let user_file = xianyun_mcp::config_files(APP).pop().unwrap_or_default();
        Err(Error::Config(format!(
            "no {key} is configured: set {variable}, or \"{key}\" in {}",
            user_file.display()
        )))
    }
}

/// The setting `max_page_size`.
#[derive(serde::Deserialize)]
#[serde(try_from = "i64")]
pub struct PageSize(pub u32);

impl Default for PageSize {
    fn default() -> Self {
        Self(100)
    }
}

impl TryFrom<i64> for PageSize {
    type Error = &'static str;

    fn try_from(rows: i64) -> std::result::Result<Self, Self::Error> {
        (1..=100).contains(&rows).then_some(Self(rows as u32)).ok_or("expected an integer from 1 to 100")
    }
}
