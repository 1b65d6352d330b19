//! The stand-in's records, and what each API call does to them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::engine;

pub const ADMIN: &str = "key-of-the-admin";
/// Has every write privilege and is no admin, as has any key that starts with this.
pub const WRITER: &str = "key-of-the-writer";
pub const READER: &str = "key-of-the-reader";
/// A writer that cannot see the events in the category `backups`.
pub const CONFINED: &str = "key-of-the-writer-confined";
pub const DEFAULT_SCRIPT: &str = "# your script goes here";
pub const JOB_TOKEN: &str = "token-that-opens-the-log";
/// The one call that needs no key, and is not counted against one.
pub const CONFIG: &str = "/api/app/config/v1?format=json";
const NOW: u64 = 1_800_000_000;

enum Failure {
    Refusal(u16, Value, String),
    Crash,
}

type Outcome<T = Value> = Result<T, Failure>;

fn refusal(status: u16, code: &str, description: &str) -> Failure {
    Failure::Refusal(status, code.into(), description.into())
}

fn ensure(holds: bool, status: u16, code: &str, description: &str) -> Outcome<()> {
    holds.then_some(()).ok_or_else(|| refusal(status, code, description))
}

#[derive(Default)]
pub struct World {
    pub events: BTreeMap<String, Value>,
    pub tickets: BTreeMap<String, Value>,
    pub jobs: Vec<Value>,
    pub snapshots: Vec<Value>,
    pub channels: Vec<Value>,
    /// By the ID of a category, the actions that it adds to its jobs.
    pub category_actions: BTreeMap<String, Value>,
    /// Under `default` and `workflow`.
    pub universal_actions: BTreeMap<String, Value>,
    /// Those beside the stock ones.
    pub plugins: Vec<Value>,
    serial: u32,
}

impl World {
    /// The status and body of the reply; none where a real xyOps exits.
    pub fn answer(&mut self, key: &str, api: &str, request: &Value) -> Option<(u16, Value)> {
        match self.dispatch(key, api, request) {
            Ok(reply) => Some((200, merged(&reply, &json!({"code": 0})))),
            Err(Failure::Refusal(status, code, description)) => {
                Some((status, json!({"code": code, "description": description})))
            }
            Err(Failure::Crash) => None,
        }
    }

    /// Whether xyOps gets through a minute in which every event is due, and through their runs.
    pub fn survives_its_events(&self) -> bool {
        self.events.values().all(|event| engine::survives_the_minute(event) && engine::survives_a_run(event))
    }

    fn dispatch(&mut self, key: &str, api: &str, request: &Value) -> Outcome {
        if api == CONFIG {
            return Ok(json!({"config": {"job_universal_actions": self.universal_actions}}));
        }
        let admin = key == ADMIN;
        let writer = admin || key.starts_with(WRITER);
        ensure(writer || key == READER, 403, "session", "unknown API key")?;
        let reads = api.starts_with("get_") || api.starts_with("search_");
        ensure(reads || writer, 403, "access", "the key lacks the privilege")?;
        let id = request["id"].as_str().unwrap_or_default();
        let missing = || refusal(404, "notfound", &format!("nothing has the ID {id}"));
        let is_hidden = |event: &Value| key == CONFINED && event["category"] == "backups";
        let mut texts =
            [&request["subject"], &request["body"], &request["change"]["body"], &request["query"]]
                .into_iter();
        if !texts.all(|text| text.as_str().is_none_or(engine::survives_indexing)) {
            return Err(Failure::Crash);
        }
        match api {
            "get_categories" => {
                let mut categories = categories();
                for category in &mut categories {
                    category["actions"] = json!(self.category_actions.get(category["id"].as_str().unwrap()));
                }
                Ok(list(categories))
            }
            "get_channels" => Ok(list(self.channels.clone())),
            "get_groups" => Ok(list(groups())),
            "get_plugins" => Ok(list([plugins(), self.plugins.clone()].concat())),
            "get_api_key" => {
                Err(if admin { missing() } else { refusal(403, "access", "the key is no admin's") })
            }
            "get_active_servers" => Ok(list(servers())),
            "get_plugin" => Ok(json!({"plugin": find(&plugins(), id).ok_or_else(missing)?})),
            "get_events" => {
                let mut events: Vec<_> =
                    self.events.values().filter(|event| !is_hidden(event)).cloned().collect();
                for (name, wanted) in request.as_object().unwrap() {
                    events.retain(|event| event[name] == *wanted);
                }
                Ok(list(events))
            }
            "get_event" => {
                let event = self.events.get(id).ok_or_else(missing)?;
                ensure(!is_hidden(event), 403, "access", "the key cannot see that category")?;
                Ok(json!({"event": event, "jobs": [], "queued": 0}))
            }
            "get_ticket" => Ok(json!({"ticket": self.tickets.get(id).ok_or_else(missing)?})),
            "get_job" => {
                let job = self.jobs.iter_mut().find(|job| job["id"] == id).ok_or_else(missing)?;
                let mut reply = json!({"job": job, "token": JOB_TOKEN});
                let removed = engine::list(&request["remove"]);
                reply["job"].as_object_mut().unwrap().retain(|name, _| !removed.contains(&json!(name)));
                if job["final"] != true {
                    advance(job);
                }
                Ok(reply)
            }
            "search_jobs" => {
                let order = request["sort_by"].as_str().unwrap_or("_id");
                let sortable = ["_id", "completed", "elapsed"].contains(&order);
                ensure(sortable, 500, "db", "no such sorter")?;
                let finished = self.jobs.iter().filter(|job| job["final"] == true);
                search(finished.cloned().collect(), request)
            }
            "search_alerts" | "search_snapshots"
                if request.get("sort_by").is_some_and(|order| order != "_id") =>
            {
                Err(Failure::Crash)
            }
            "search_alerts" => search(alerts(), request),
            "search_snapshots" => {
                let mut snapshots = self.snapshots.clone();
                if !truthy(&request["verbose"]) {
                    for snapshot in &mut snapshots {
                        snapshot["data"].as_object_mut().unwrap().remove("processes");
                    }
                }
                search(snapshots, request)
            }
            "create_event" => self.create_event(request, admin),
            "update_event" => self.update_event(id, request, admin),
            "run_event" => self.run_event(id, request, admin),
            "delete_event" => {
                let busy = self.jobs.iter().any(|job| job["event"] == id && job["final"] != true);
                ensure(!busy, 500, "event", "the event has active jobs")?;
                ensure(self.events.remove(id).is_some(), 500, "event", "no such event")?;
                Ok(json!({}))
            }
            "create_ticket" => {
                ensure(request["subject"].is_string(), 400, "api", "subject is missing")?;
                let blank = json!({
                    "id": self.new_id("t"), "num": self.tickets.len() + 1, "status": "open",
                    "body": "", "due": 0, "assignees": [], "cc": [], "notify": [], "tags": [],
                    "created": NOW, "modified": NOW, "username": "admin",
                    "changes": [{"type": "change", "key": "created", "username": "admin", "date": NOW}],
                });
                self.save_ticket(merged(&blank, request))
            }
            "update_ticket" => self.save_ticket(merged(&self.ticket(id)?, request)),
            "add_ticket_change" => {
                let mut ticket = self.ticket(id)?;
                ensure(request["change"]["type"].is_string(), 500, "ticket", "no type of change")?;
                let stamp = json!({"id": self.new_id("c"), "username": "admin", "date": NOW});
                let mut change = merged(&request["change"], &stamp);
                strip_tags(&mut change, "body");
                ticket["changes"].as_array_mut().unwrap().push(change);
                if let Some(body) = request.get("body") {
                    ticket["body"] = body.clone();
                }
                self.save_ticket(ticket)
            }
            "delete_ticket" => {
                self.ticket(id)?;
                self.tickets.remove(id);
                Ok(json!({}))
            }
            "create_snapshot" => self.snapshot("server", request, &servers(), "server"),
            "create_group_snapshot" => self.snapshot("group", request, &groups(), "snapshot"),
            _ => Err(Failure::Refusal(200, 1.into(), format!("unsupported API: {api}"))),
        }
    }

    fn new_id(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}{:04}", self.serial)
    }

    fn create_event(&mut self, request: &Value, admin: bool) -> Outcome {
        let mut blank = json!({
            "id": self.new_id("e"), "params": {}, "triggers": [], "limits": [], "actions": [],
            "fields": [], "username": "admin", "created": NOW, "modified": NOW, "revision": 1,
        });
        if request["type"] == "workflow" {
            blank = merged(&blank, &json!({"plugin": "_workflow", "targets": []}));
        }
        let mut event = merged(&blank, request);
        check_event(&event)?;
        let id = event["id"].as_str().unwrap().to_owned();
        ensure(!self.events.contains_key(&id), 500, "event", "that ID is taken")?;
        if !admin && event["plugin"] == "shellplug" {
            event["params"]["script"] = DEFAULT_SCRIPT.into();
        }
        self.events.insert(id, event.clone());
        Ok(json!({"event": event}))
    }

    fn update_event(&mut self, id: &str, request: &Value, admin: bool) -> Outcome {
        let saved = self.events.get_mut(id).ok_or_else(|| refusal(500, "event", "no such event"))?;
        let mut event = merged(saved, request);
        check_event(&event)?;
        let current = !truthy(&request["revision"]) || request["revision"] == saved["revision"];
        ensure(current, 500, "event", "Event out of date")?;
        if !admin && event["plugin"] == "shellplug" {
            request.get("params").ok_or(Failure::Crash)?;
            event["params"]["script"] = saved["params"]["script"].clone();
        }
        strip_tags(&mut event, "notes");
        event["revision"] = saved["revision"].as_u64().map_or(json!("+1"), |revision| json!(revision + 1));
        *saved = event;
        Ok(json!({"event": saved}))
    }

    fn run_event(&mut self, id: &str, request: &Value, admin: bool) -> Outcome {
        let job_id = self.new_id("j");
        let event = self.events.get(id).ok_or_else(|| refusal(500, "event", "no such event"))?;
        if request["test"] != true {
            let mut triggers = event["triggers"].as_array().unwrap().iter();
            let manual = triggers.any(|it| it["type"] == "manual" && it["enabled"] == true);
            ensure(manual, 500, "event", "the event has no manual trigger")?;
            ensure(truthy(&event["enabled"]), 500, "event", "the event is disabled")?;
        }
        let mut params = merged(&event["params"], &request["params"]);
        if !engine::survives_a_run(&merged(event, &json!({"params": params}))) {
            return Err(Failure::Crash);
        }
        if !admin && event["plugin"] == "shellplug" {
            params["script"] = event["params"]["script"].clone();
        }
        self.jobs.push(json!({
            "id": job_id, "event": id, "event_title": event["title"], "category": event["category"],
            "plugin": event["plugin"], "params": params, "input": request["input"],
            "state": "active", "started": NOW as f64 + 0.25, "progress": 0, "server": "sweb",
        }));
        // The action needs no privilege.
        if engine::list(&event["actions"]).iter().any(|it| it["type"] == "delete" && truthy(&it["enabled"])) {
            self.events.remove(id);
        }
        Ok(json!({"id": job_id}))
    }

    fn ticket(&self, id: &str) -> Outcome {
        self.tickets.get(id).cloned().ok_or_else(|| refusal(500, "ticket", "no such ticket"))
    }

    fn save_ticket(&mut self, mut ticket: Value) -> Outcome {
        // "incident" and "waiting" stand for what a site adds to the stock lists.
        let types = ["issue", "feature", "question", "incident"];
        let known_type = ticket["type"].as_str().is_none_or(|kind| types.contains(&kind));
        ensure(known_type, 500, "ticket", "unknown ticket type")?;
        let statuses = ["draft", "open", "closed", "waiting"];
        let known_status = statuses.iter().any(|status| ticket["status"] == *status);
        ensure(known_status, 500, "ticket", "unknown ticket status")?;
        strip_tags(&mut ticket, "subject");
        strip_tags(&mut ticket, "body");
        self.tickets.insert(ticket["id"].as_str().unwrap().to_owned(), ticket.clone());
        Ok(json!({"ticket": ticket}))
    }

    fn snapshot(&mut self, kind: &str, request: &Value, known: &[Value], code: &str) -> Outcome {
        let target = request[kind].as_str().ok_or_else(|| refusal(400, "api", "no target"))?;
        ensure(find(known, target).is_some(), 500, code, &format!("unknown {kind}"))?;
        let id = self.new_id("sn");
        let (server, group) = if kind == "server" { (target, "main") } else { ("", target) };
        self.snapshots.push(json!({
            "id": id, "type": kind, "source": "user", "date": NOW, "server": server,
            "groups": [group], "alerts": [], "jobs": [], "data": {"processes": {"all": 4}},
        }));
        Ok(json!({"id": id}))
    }
}

fn check_event(event: &Value) -> Outcome<()> {
    let workflow = event["type"] == "workflow";
    let particular: &[&str] = if workflow { &["workflow"] } else { &["plugin", "targets", "algo"] };
    for name in ["title", "enabled", "category"].iter().chain(particular) {
        ensure(event.get(name).is_some(), 400, "api", &format!("{name} is missing"))?;
    }
    let title = event["title"].as_str().ok_or(Failure::Crash)?;
    ensure(!title.contains(['<', '>']), 400, "api", "the title holds HTML")?;
    let known = |list: Vec<Value>, name: &str| list.iter().any(|item| item["id"] == event[name]);
    ensure(known(categories(), "category"), 400, "api", "unknown category")?;
    ensure(workflow || known(plugins(), "plugin"), 400, "api", "unknown plugin")?;
    ensure(workflow || event["targets"] != json!([]), 400, "api", "no targets")?;
    let has_script = event["plugin"] != "shellplug" || event["params"]["script"].is_string();
    ensure(has_script, 400, "api", "the parameter script is required")?;
    let plugin = plugins().into_iter().find(|plugin| plugin["id"] == event["plugin"]);
    if !engine::survives_saving(event, &plugin.unwrap_or_default()) {
        return Err(Failure::Crash);
    }
    Ok(())
}

/// A job ends after it has been looked at once. It fails if its script says so.
fn advance(job: &mut Value) {
    let script = job["params"]["script"].as_str().unwrap_or_default();
    let failed = script.contains("exit 3");
    let end = json!({
        "state": "complete", "final": true, "progress": 1, "completed": NOW + 2, "elapsed": 1.75,
        "code": if failed { 3 } else { 0 }, "tags": [if failed { "_error" } else { "_success" }],
        "description": "", "output": format!("ran {script}"), "data": {"answer": 42},
    });
    *job = merged(&end, &merged(job, &json!({"state": "complete", "progress": 1})));
}

fn search(mut rows: Vec<Value>, request: &Value) -> Outcome {
    let query = request["query"].as_str().unwrap_or("*");
    // The index reads `word`, which neither an empty string nor a quoted number sets.
    if query.contains(r#"= "")"#)
        || ["date", "start", "end"].iter().any(|name| query.contains(&format!("{name}:\"")))
    {
        return Err(Failure::Crash);
    }
    ensure(!query.ends_with("= )"), 500, "db", "syntax error in the query")?;
    for (field, choices) in query.split(' ').filter_map(|term| term.split_once(':')) {
        let matches =
            |value: &Value| choices.split('|').any(|choice| value.to_string().trim_matches('"') == choice);
        rows.retain(|row| match &row[field] {
            Value::Array(values) => values.iter().any(matches),
            value => matches(value),
        });
    }
    if request["sort_dir"] != 1 {
        rows.reverse();
    }
    let length = rows.len();
    let number = |name: &str| request[name].as_u64().map(|number| number as usize);
    let page = rows.into_iter().skip(number("offset").unwrap_or(0));
    let mut rows: Vec<_> = page.take(number("limit").unwrap_or(1).max(1)).collect();
    if let Some(select) = request["select"].as_array() {
        for row in &mut rows {
            row.as_object_mut().unwrap().retain(|name, _| select.contains(&json!(name)));
        }
    }
    Ok(json!({"rows": rows, "list": {"length": length}}))
}

fn list(rows: Vec<Value>) -> Value {
    json!({"list": {"length": rows.len()}, "rows": rows})
}

fn find(rows: &[Value], id: &str) -> Option<Value> {
    rows.iter().find(|row| row["id"] == id).cloned()
}

fn merged(base: &Value, over: &Value) -> Value {
    let members = [base, over].into_iter().filter_map(Value::as_object).flatten();
    members.map(|(name, member)| (name.clone(), member.clone())).collect()
}

/// As in JavaScript, where the string "false" is true.
pub fn truthy(value: &Value) -> bool {
    ![json!(null), json!(false), json!(0), json!("")].contains(value)
}

fn strip_tags(record: &mut Value, field: &str) {
    if let Some(Value::String(text)) = record.get_mut(field) {
        while let Some(start) = text.find('<')
            && let Some(length) = text[start..].find('>')
        {
            text.replace_range(start..=start + length, "");
        }
    }
}

fn categories() -> Vec<Value> {
    vec![
        json!({"id": "general", "title": "General", "enabled": 1}),
        json!({"id": "backups", "title": "Backups", "enabled": true}),
    ]
}

fn groups() -> Vec<Value> {
    vec![json!({"id": "main", "title": "Main"}), json!({"id": "storage", "title": "Storage"})]
}

fn plugins() -> Vec<Value> {
    let script = json!({
        "id": "script", "type": "code", "title": "Script", "value": DEFAULT_SCRIPT,
        "locked": true, "required": true,
    });
    vec![
        json!({"id": "shellplug", "type": "event", "title": "Shell", "enabled": 1, "params": [script]}),
        json!({"id": "disks", "type": "monitor", "title": "Disks", "enabled": true, "script": "df"}),
    ]
}

fn servers() -> Vec<Value> {
    let server = |id, hostname, group, enabled| {
        json!({
            "id": id, "hostname": hostname, "ip": "192.0.2.1", "groups": [group], "enabled": enabled,
            "created": NOW, "modified": NOW + 1, "socket_id": "ws1",
            "info": {"os": {"platform": "Linux"}, "cpu": {"cores": 2}},
        })
    };
    vec![server("sweb", "Web-1.test", "main", true), server("sdb", "db-1.test", "storage", false)]
}

fn alerts() -> Vec<Value> {
    let alert = |id, active| {
        json!({
            "id": id, "alert": "load", "server": "sweb", "groups": ["main"], "active": active,
            "date": NOW, "message": "High load", "count": 1, "jobs": [], "tickets": [],
        })
    };
    vec![alert("a1", false), alert("a2", true)]
}
