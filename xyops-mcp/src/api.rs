//! The one place that talks to xyOps.
//!
//! Reads go as POST with JSON, like writes: in a query string `verbose=false` counts as true, and
//! xyOps lets shared caches keep the reply to a search, whichever key made it.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use serde::de::DeserializeOwned;
use serde_json::Value;
use xianyun_mcp::Context;

use crate::cli::Paging;
use crate::config::{Config, PageSize};
use crate::error::{Error, Result, require};
use crate::http::{self, Unreadable, read_reply, root_cause};
use crate::input::RESERVED_NAMES;
use crate::pace::{self, Pace};

const MAX_DESCRIPTION_CHARS: usize = 1000;
/// How often a read is sent while xyOps answers that the key is over its rate limit.
const MAX_TRIES: usize = 10;
const REDACTED: &str = "[redacted API key]";

/// Every call that this program can make.
#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Config,
    GetActiveServers,
    GetApiKey,
    GetCategories,
    GetChannels,
    GetEvent,
    GetEvents,
    GetGroups,
    GetJob,
    GetJobLog,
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
            Self::Config => ("config", Read),
            Self::GetApiKey => ("get_api_key", Read),
            Self::GetActiveServers => ("get_active_servers", Read),
            Self::GetCategories => ("get_categories", Read),
            Self::GetChannels => ("get_channels", Read),
            Self::GetEvent => ("get_event", Read),
            Self::GetEvents => ("get_events", Read),
            Self::GetGroups => ("get_groups", Read),
            Self::GetJob => ("get_job", Read),
            Self::GetJobLog => ("get_job_log", Read),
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
    pace: Arc<Pace>,
}

impl Api {
    pub fn new(cx: Option<Context>) -> Result<Self> {
        let config = Config::load()?;
        let base_url = config.base_url()?;
        let key = match cx.as_ref().and_then(Context::credential) {
            Some(callers_key) => callers_key.to_owned(),
            None => config.api_key()?,
        };
        Ok(Self { pace: Pace::of(&key), base_url, key, configured_key: config.api_key().ok(), cx })
    }

    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    /// Whether the result goes to an MCP client, and so has a size limit.
    pub fn serves_a_tool(&self) -> bool {
        self.cx.is_some()
    }

    /// The page that was asked for, cut to `max_page_size`.
    pub fn cap(&self, page: Paging) -> Paging {
        let most = self.cx.as_ref().and_then(|cx| cx.setting::<PageSize>("max_page_size"));
        Paging { limit: page.limit.min(most.map_or(u32::MAX, |most| most.0)), ..page }
    }

    /// Makes a call. The reply is not redacted, since parts of it may be sent back.
    pub async fn call<T: DeserializeOwned>(&self, call: Call, body: &Value) -> Result<T> {
        let reply = self.exchange(call, body, |response| self.answer(call, response)).await?;
        serde_json::from_value(reply)
            .map_err(|error| self.no_answer(call, &format!("unexpected reply: {error}")))
    }

    /// Makes a call whose success is not JSON, and leaves its body unread.
    pub async fn open(&self, call: Call, body: &Value) -> Result<Response> {
        self.exchange(call, body, |response| async move {
            let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
            if response.status().is_success() && !kind.unwrap_or_default().contains("json") {
                return Ok(response);
            }
            self.answer(call, response).await?;
            Err(self.no_answer(call, "unexpected reply"))
        })
        .await
    }

    /// Sends a write once, and a read again for as long as only the key's rate limit is in its way.
    async fn exchange<T, F>(&self, call: Call, body: &Value, read: impl Fn(Response) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let is_read = call.describe().1 == Effect::Read;
        check_request(body)?;
        require(is_read || self.cx.as_ref().is_none_or(|cx| !cx.is_read_only()), "this server is read-only")?;
        let _turn = self.pace.turn().await;
        let mut wait = if is_read { Duration::ZERO } else { self.pace.before_write() };
        let mut tries = 0;
        loop {
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            require(self.cx.as_ref().is_none_or(|cx| !cx.is_cancelled()), "the call was cancelled")?;
            let outcome = read(self.send(call, body).await?).await;
            let is_limited = matches!(&outcome, Err(Error::Refused { code, .. }) if code == "rate");
            // xyOps answers this one without looking at the key.
            if call != Call::Config {
                self.pace.record(is_read, is_limited);
            }
            tries += 1;
            if !(is_read && is_limited && tries < MAX_TRIES) {
                return outcome;
            }
            wait = pace::WINDOW;
        }
    }

    async fn send(&self, call: Call, body: &Value) -> Result<Response> {
        self.request(call, body)?.send().await.map_err(|error| match error.is_connect() {
            true => Error::NoAnswer(format!(
                "cannot connect to xyOps at {}: {}; nothing was sent",
                self.base_url,
                root_cause(&error)
            )),
            false => self.no_answer(call, &root_cause(&error)),
        })
    }

    async fn answer(&self, call: Call, response: Response) -> Result<Value> {
        let status = response.status();
        let reply = read_reply(response).await.map_err(|problem| match problem {
            Unreadable::TooLarge(problem) if call.describe().1 == Effect::Read => Error::TooLarge(problem),
            Unreadable::TooLarge(problem) | Unreadable::Other(problem) => self.no_answer(call, &problem),
        })?;
        // The status says little: a plain refusal is often a 500, and an unknown call is a 200.
        match &reply["code"] {
            code if code == 0 && status.is_success() => Ok(reply),
            code if code != 0 && reply["description"].is_string() => Err(self.refusal(&reply)),
            _ => Err(self.no_answer(call, &format!("HTTP {status} without an answer from xyOps"))),
        }
    }

    fn no_answer(&self, call: Call, problem: &str) -> Error {
        let (name, effect) = call.describe();
        let problem = self.redact(&format!("{name} at {}: {problem}", self.base_url));
        match effect {
            Effect::Read => Error::NoAnswer(problem),
            Effect::Write => Error::Uncertain(problem),
        }
    }

    fn request(&self, call: Call, body: &Value) -> Result<reqwest::RequestBuilder> {
        let pool = http::pool(&self.base_url).map_err(Error::Config)?;
        let mut key = HeaderValue::from_str(&self.key)
            .map_err(|_| Error::Config("the API key holds a control character".into()))?;
        key.set_sensitive(true);
        // It would come as a script for the browser.
        let query = if call == Call::Config { "?format=json" } else { "" };
        Ok(pool
            .post(format!("{}/api/app/{}/v1{query}", self.base_url, call.describe().0))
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
            "rate" => ". Nothing was changed: wait a second, then try again",
            "master" => ". Point base_url at the primary conductor",
            _ => "",
        };
        let description = self.redact(reply["description"].as_str().unwrap_or_default());
        let description: String = description.chars().take(MAX_DESCRIPTION_CHARS).collect();
        Error::Refused {
            code: self.redact(&code),
            description: description.trim_end_matches('.').to_owned(),
            advice: advice.into(),
        }
    }

    /// The keys that no result may hold.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let other_key = self.configured_key.as_deref().filter(|key| *key != self.key);
        [self.key.as_str()].into_iter().chain(other_key).filter(|key| !key.is_empty())
    }

    pub fn redact(&self, text: &str) -> String {
        self.keys().fold(text.to_owned(), |text, key| text.replace(key, REDACTED))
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

/// Refuses a request that is unsafe, or that xyOps would not keep as it is.
pub fn check_request(value: &Value) -> Result<()> {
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
        Value::Number(number)
            if !number.is_f64() && number.as_f64().is_some_and(|it| it.to_string() != number.to_string()) =>
        {
            Err(Error::Input(format!("xyOps would round the number {number}: give it as a string")))
        }
        _ => Ok(()),
    }
}
