//! The one place that talks to xyOps.
//!
//! Reads go as POST with JSON, like writes: in a query string `verbose=false` counts as true, and
//! xyOps lets shared caches keep the reply to a search, whichever key made it.

use reqwest::header::{CONTENT_TYPE, HeaderValue};
use serde::de::DeserializeOwned;
use serde_json::Value;
use xianyun_mcp::Context;

use crate::cli::Paging;
use crate::config::Config;
use crate::error::{Error, Result, require};
use crate::http::{self, read_reply, root_cause};
use crate::input::RESERVED_NAMES;

const MAX_DESCRIPTION_CHARS: usize = 1000;
const REDACTED: &str = "[redacted API key]";

/// Every call that this program can make.
#[derive(Clone, Copy)]
pub enum Call {
    GetActiveServers,
    GetCategories,
    GetEvent,
    GetEvents,
    GetGroups,
    GetJob,
    GetPlugin,
    GetPlugins,
    GetTicket,
    SearchAlerts,
    SearchJobs,
    SearchSnapshots,
    AddTicketChange,
    CreateEvent,
    CreateGroupSnapshot,
    CreateSnapshot,
    CreateTicket,
    DeleteEvent,
    DeleteTicket,
    RunEvent,
    UpdateEvent,
    UpdateTicket,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Read,
    Write,
}

impl Call {
    fn describe(self) -> (&'static str, Effect) {
        use Effect::{Read, Write};
        match self {
            Self::GetActiveServers => ("get_active_servers", Read),
            Self::GetCategories => ("get_categories", Read),
            Self::GetEvent => ("get_event", Read),
            Self::GetEvents => ("get_events", Read),
            Self::GetGroups => ("get_groups", Read),
            Self::GetJob => ("get_job", Read),
            Self::GetPlugin => ("get_plugin", Read),
            Self::GetPlugins => ("get_plugins", Read),
            Self::GetTicket => ("get_ticket", Read),
            Self::SearchAlerts => ("search_alerts", Read),
            Self::SearchJobs => ("search_jobs", Read),
            Self::SearchSnapshots => ("search_snapshots", Read),
            Self::AddTicketChange => ("add_ticket_change", Write),
            Self::CreateEvent => ("create_event", Write),
            Self::CreateGroupSnapshot => ("create_group_snapshot", Write),
            Self::CreateSnapshot => ("create_snapshot", Write),
            Self::CreateTicket => ("create_ticket", Write),
            Self::DeleteEvent => ("delete_event", Write),
            Self::DeleteTicket => ("delete_ticket", Write),
            Self::RunEvent => ("run_event", Write),
            Self::UpdateEvent => ("update_event", Write),
            Self::UpdateTicket => ("update_ticket", Write),
        }
    }
}

/// One command's access to xyOps, with one key.
pub struct Api {
    base_url: String,
    key: String,
    /// Never sent on behalf of an HTTP caller, only kept out of its results.
    configured_key: Option<String>,
    /// The tool call being served; none at a terminal.
    cx: Option<Context>,
}

impl Api {
    pub fn new(cx: Option<Context>) -> Result<Self> {
        let config = Config::load()?;
        let base_url = config.base_url()?;
        let key = match cx.as_ref().and_then(Context::credential) {
            Some(callers_key) => callers_key.to_owned(),
            None => config.api_key()?,
        };
        Ok(Self { base_url, key, configured_key: config.api_key().ok(), cx })
    }

    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    /// The page that was asked for, cut to `max_page_size`.
    pub fn cap(&self, page: Paging) -> Paging {
        let setting = self.cx.as_ref().and_then(|cx| cx.integer_setting("max_page_size"));
        let most = setting.and_then(|most| most.try_into().ok());
        Paging { limit: page.limit.min(most.unwrap_or(u32::MAX)), ..page }
    }

    /// Makes one request, once. The reply is not redacted, since parts of it may be sent back.
    pub async fn call<T: DeserializeOwned>(&self, call: Call, body: &Value) -> Result<T> {
        let (name, effect) = call.describe();
        check_request(body)?;
        if let Some(cx) = &self.cx {
            require(!cx.is_cancelled(), "the call was cancelled")?;
            require(effect == Effect::Read || !cx.is_read_only(), "this server is read-only")?;
        }
        let no_answer = |problem: String| {
            let problem = self.redact(&format!("{name} at {}: {problem}", self.base_url));
            match effect {
                Effect::Read => Error::NoAnswer(problem),
                Effect::Write => Error::Uncertain(problem),
            }
        };

        let response = match self.request(name, body)?.send().await {
            Ok(response) => response,
            Err(error) if error.is_connect() => {
                return Err(Error::NoAnswer(format!(
                    "cannot connect to xyOps at {}: {}; nothing was sent",
                    self.base_url,
                    root_cause(&error)
                )));
            }
            Err(error) => return Err(no_answer(root_cause(&error))),
        };
        let status = response.status();
        let reply = read_reply(response).await.map_err(no_answer)?;
        // The status says little: a plain refusal is often a 500, and an unknown call is a 200.
        match &reply["code"] {
            code if code == 0 && status.is_success() => {
                serde_json::from_value(reply).map_err(|error| no_answer(format!("unexpected reply: {error}")))
            }
            code if code != 0 && reply["description"].is_string() => Err(self.refusal(&reply)),
            _ => Err(no_answer(format!("HTTP {status} without an answer from xyOps"))),
        }
    }

    fn request(&self, name: &str, body: &Value) -> Result<reqwest::RequestBuilder> {
        let pool = http::pool(&self.base_url).map_err(Error::Config)?;
        let mut key = HeaderValue::from_str(&self.key)
            .map_err(|_| Error::Config("the API key holds a control character".into()))?;
        key.set_sensitive(true);
        Ok(pool
            .post(format!("{}/api/app/{name}/v1", self.base_url))
            .header("X-API-Key", key)
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string()))
    }

    fn refusal(&self, reply: &Value) -> Error {
        let code = match &reply["code"] {
            Value::String(code) => code.clone(),
            other => other.to_string(),
        };
        let advice = match code.as_str() {
            "session" => ". Check that the API key is right, enabled and not expired",
            "rate" => ". Wait a second, then try again",
            "master" => ". Point base_url at the primary conductor",
            _ => "",
        };
        let description = self.redact(reply["description"].as_str().unwrap_or_default());
        let description: String = description.chars().take(MAX_DESCRIPTION_CHARS).collect();
        Error::Refused {
            code: self.redact(&code),
            description: description.trim_end_matches('.').to_owned(),
            advice,
        }
    }

    pub fn redact(&self, text: &str) -> String {
        let other_key = self.configured_key.iter().filter(|key| **key != self.key);
        other_key.fold(text.replace(&self.key, REDACTED), |text, key| text.replace(key, REDACTED))
    }

    /// Removes the key from a result: a script or a job's output can hold it.
    pub fn redact_all(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.redact(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.redact_all(item)).collect(),
            Value::Object(members) => members
                .into_iter()
                .map(|(name, member)| (self.redact(&name), self.redact_all(member)))
                .collect(),
            other => other,
        }
    }
}

fn check_request(value: &Value) -> Result<()> {
    match value {
        Value::Array(items) => items.iter().try_for_each(check_request),
        Value::Object(members) => members.iter().try_for_each(|(name, member)| {
            if RESERVED_NAMES.contains(&name.as_str()) {
                return Err(Error::Input(format!("a key named `{name}` is not allowed")));
            }
            check_request(member)
        }),
        // Text that was read, edited and sent back would overwrite the real key with the mark.
        Value::String(text) if text.contains(REDACTED) => Err(Error::Input(format!(
            "the input holds `{REDACTED}`, which would be saved in place of the key: \
             leave that field out, or keep the key in a xyOps secret"
        ))),
        _ => Ok(()),
    }
}
