//! One command's link to xyOps and to whoever called it.

use std::io::Write;

use serde::Serialize;
use serde_json::json;
use xianyun_mcp::{Application, Context, Report};

use crate::api::Api;
use crate::error::{Error, Result};
use crate::terminal;

pub struct Session {
    pub api: Api,
    /// The fingerprint of the command's review, if it had one.
    pub reviewed: Option<String>,
    pub reader: Reader,
}

pub enum Reader {
    Agent(Context),
    /// With the columns of a table, or else shown JSON.
    Person(Option<&'static [&'static str]>),
}

impl Session {
    pub fn of_call(cx: Context) -> Result<Self> {
        let reviewed = cx.fingerprint().map(str::to_owned);
        Ok(Self { api: Api::new(Some(cx.clone()))?, reviewed, reader: Reader::Agent(cx) })
    }
}

impl Application for Session {
    type Error = Error;
}

impl<T: Serialize> Report<T> for Session {
    fn report(&self, report: T) -> Result<u8> {
        let report = self.api.redact_all(json!(report));
        let printed = match &self.reader {
            Reader::Agent(cx) => cx.stdout().write_all(report.to_string().as_bytes()),
            Reader::Person(columns) => terminal::print(&report, *columns),
        };
        printed.map(|()| 0).map_err(Error::Print)
    }
}
