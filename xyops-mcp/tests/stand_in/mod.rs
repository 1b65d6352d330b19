//! A stand-in for xyOps 1.0.88, which no package registry offers. It keeps state, and has the real
//! server's faults. This is its HTTP side; `world` is what it knows.

mod engine;
mod world;

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;

use serde_json::{Value, json};

pub use world::{ADMIN, CONFIG, CONFINED, DEFAULT_SCRIPT, JOB_TOKEN, READER, WRITER, World};

#[derive(Clone, Debug)]
pub struct Request {
    /// The call's name, or the whole target when that is not `/api/app/NAME/v1`.
    pub api: String,
    pub method: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
}

impl Request {
    pub fn key(&self) -> &str {
        self.headers.get("x-api-key").map_or("", String::as_str)
    }
}

/// What to do with a request instead of answering it plainly.
pub enum Misbehavior {
    /// Acts on it, then closes the connection.
    HangUp,
    /// Answers with this status, as it follows `HTTP/1.1`, and this body.
    Reply(String, String),
    /// Waits for [`StandIn::release`], then answers.
    Hold,
}

#[derive(Default)]
pub struct State {
    pub world: World,
    pub requests: Vec<Request>,
    pub connections: usize,
    pub closed_connections: usize,
    /// Whether a request came that ends or stalls a real xyOps.
    pub crashed: bool,
    /// By the ID of a job, the output that is too large for its record.
    pub logs: HashMap<String, Vec<u8>>,
    /// The most requests that are answered in one second of the clock.
    pub max_per_second: Option<usize>,
    /// The current second, and the requests that came in it.
    rate: (u64, usize),
    faults: VecDeque<(String, Misbehavior)>,
    released: bool,
}

#[derive(Clone)]
pub struct StandIn {
    pub url: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl StandIn {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stand_in =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), shared: Arc::default() };
        let server = stand_in.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                server.state().connections += 1;
                let server = server.clone();
                thread::spawn(move || {
                    // A client may leave at any point.
                    let _ = server.serve(stream);
                    server.state().closed_connections += 1;
                });
            }
        });
        stand_in
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    /// The names of the calls received so far.
    pub fn calls(&self) -> Vec<String> {
        self.state().requests.iter().map(|request| request.api.clone()).collect()
    }

    /// The body of the latest request to `api`.
    pub fn sent(&self, api: &str) -> Value {
        let request = self.state().requests.iter().rfind(|request| request.api == api).cloned();
        request.unwrap_or_else(|| panic!("{api} was not called")).body
    }

    pub fn fail_next(&self, api: &str, fault: Misbehavior) {
        self.state().faults.push_back((api.to_owned(), fault));
    }

    pub fn release(&self) {
        self.state().released = true;
        self.shared.1.notify_all();
    }

    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream.try_clone()?);
        while let Some(request) = read_request(&mut reader)? {
            let Some((status, body)) = self.answer(&request) else {
                break;
            };
            let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.into_bytes(), body].concat())?;
        }
        Ok(())
    }

    fn answer(&self, request: &Request) -> Option<(String, Vec<u8>)> {
        let mut state = self.state();
        state.requests.push(request.clone());
        let position = state.faults.iter().position(|(api, _)| *api == request.api);
        let fault = position.and_then(|position| state.faults.remove(position));
        let fault = match fault {
            Some((_, Misbehavior::Reply(status, body))) => return Some((status, body.into())),
            other => other.map(|(_, fault)| fault),
        };
        if let Some(Misbehavior::Hold) = fault {
            let limit = Duration::from_secs(120);
            let waiting = self.shared.1.wait_timeout_while(state, limit, |state| !state.released);
            state = waiting.unwrap().0;
        }
        let second = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let is_counted = request.api != CONFIG;
        state.rate =
            (second, if state.rate.0 == second { state.rate.1 } else { 0 } + usize::from(is_counted));
        if is_counted && state.max_per_second.is_some_and(|most| state.rate.1 > most) {
            let refusal = json!({"code": "rate", "description": "over the rate limit"});
            return Some(("429 Too Many Requests".into(), refusal.to_string().into()));
        }
        if request.api == "get_job_log" {
            let Some(log) = state.logs.get(request.body["id"].as_str().unwrap()) else {
                return Some(("204 No Content".into(), Vec::new()));
            };
            let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
            packed.write_all(log).unwrap();
            return Some(("200 OK\r\nContent-Encoding: gzip".into(), packed.finish().unwrap()));
        }
        let Some((status, body)) = state.world.answer(request.key(), &request.api, &request.body) else {
            state.crashed = true;
            return None;
        };
        match fault {
            Some(Misbehavior::HangUp) => None,
            _ => Some((format!("{status} Status"), body.to_string().into())),
        }
    }
}

fn read_request(reader: &mut BufReader<TcpStream>) -> io::Result<Option<Request>> {
    let mut lines = reader.by_ref().lines();
    let Some(first) = lines.next().transpose()? else {
        return Ok(None);
    };
    let mut headers = HashMap::new();
    for line in lines {
        match line?.split_once(':') {
            Some((name, value)) => headers.insert(name.to_lowercase(), value.trim().to_owned()),
            None => break,
        };
    }
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let mut body = vec![0; length];
    reader.read_exact(&mut body)?;

    let mut words = first.split(' ');
    let (method, target) = (words.next().unwrap(), words.next().unwrap());
    let name = target.strip_prefix("/api/app/").and_then(|rest| rest.strip_suffix("/v1"));
    Ok(Some(Request {
        api: name.unwrap_or(target).to_owned(),
        method: method.to_owned(),
        headers,
        body: serde_json::from_slice(&body).unwrap_or(json!({})),
    }))
}
