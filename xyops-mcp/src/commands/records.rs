//! The records of xyOps that one command looks into, each list read at most once.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::all;
use crate::api::{Api, Call};
use crate::error::{Error, Result};
use crate::value::word;

/// Events that are not in the key's list are asked for one by one.
const MAX_UNLISTED: usize = 20;

pub struct Records<'a> {
    pub api: &'a Api,
    lists: Vec<(Call, Vec<Value>)>,
    /// By ID. Null is an event that does not exist.
    events: Option<HashMap<String, Value>>,
    unlisted: usize,
    universal_actions: Option<Value>,
}

impl<'a> Records<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self { api, lists: Vec::new(), events: None, unlisted: 0, universal_actions: None }
    }

    /// The record with this ID in the list that `call` gives, or null.
    pub async fn find(&mut self, call: Call, id: &Value) -> Result<Value> {
        if !self.lists.iter().any(|(read, _)| *read == call) {
            self.lists.push((call, all(self.api, call).await?));
        }
        let mut records =
            self.lists.iter().filter(|(read, _)| *read == call).flat_map(|(_, records)| records);
        Ok(records.find(|record| record["id"] == *id).cloned().unwrap_or_default())
    }

    /// The actions that xyOps's configuration adds to every job, under `default` and `workflow`.
    /// Null if they cannot be read, as behind a proxy that passes on only some calls.
    pub async fn universal_actions(&mut self) -> &Value {
        match &mut self.universal_actions {
            Some(actions) => actions,
            unread => {
                let reply = self.api.call::<Value>(Call::Config, &json!({})).await.unwrap_or_default();
                unread.insert(reply["config"]["job_universal_actions"].clone())
            }
        }
    }

    /// xyOps does not tell a key its privileges, so this asks for something that only an administrator
    /// may look for, and that is not there.
    pub async fn is_admin(&self) -> Result<bool> {
        match self.api.call::<Value>(Call::GetApiKey, &json!({"id": "none"})).await {
            Err(Error::Refused { code, .. }) if code == "access" || code == "notfound" => {
                Ok(code == "notfound")
            }
            other => other.map(|_| true),
        }
    }

    /// Null if there is no such event, and `None` if it is hidden from this key.
    pub async fn event(&mut self, id: &str) -> Result<Option<Value>> {
        let events = match &mut self.events {
            Some(events) => events,
            unread => {
                let events = all::<Value>(self.api, Call::GetEvents).await?.into_iter();
                unread.insert(events.map(|event| (word(&event["id"]).to_owned(), event)).collect())
            }
        };
        if !events.contains_key(id) && self.unlisted < MAX_UNLISTED {
            self.unlisted += 1;
            match self.api.call::<Value>(Call::GetEvent, &json!({"id": id})).await {
                Ok(mut reply) => drop(events.insert(id.to_owned(), reply["event"].take())),
                Err(Error::Refused { code, .. }) if code == "access" => {}
                Err(Error::Refused { code, .. }) if code == "notfound" || code == "api" => {
                    events.insert(id.to_owned(), Value::Null);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(events.get(id).cloned())
    }
}
