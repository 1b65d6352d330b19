//! An HTTP server under test, and just enough HTTP/1.1 to send it anything, well-formed or not.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use crate::support::Process;
use crate::{PATIENCE, signal};

/// A running `mcp stream`.
pub struct HttpServer {
    process: Process,
    url: String,
    log: Arc<Mutex<String>>,
}

impl HttpServer {
    /// Starts `command`, and waits until it prints its URL.
    pub fn start(mut command: Command) -> Self {
        let mut child =
            command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().expect("start the server");
        let mut lines = BufReader::new(child.stderr.take().expect("piped")).lines().map_while(Result::ok);
        let process = Process(child);
        let log = Arc::new(Mutex::new(String::new()));
        let keep = {
            let log = log.clone();
            move |line: &String| *log.lock().expect("not poisoned") += &format!("{line}\n")
        };
        let url = lines
            .by_ref()
            .inspect(&keep)
            .find_map(|line| Some(line.strip_prefix("Listening on ")?.to_owned()));
        let url =
            url.unwrap_or_else(|| panic!("the server did not start: {}", log.lock().expect("not poisoned")));
        thread::spawn(move || lines.for_each(|line| keep(&line)));
        Self { process, url, log }
    }

    /// The URL that it printed.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// What it has printed on standard error.
    pub fn log(&self) -> String {
        self.log.lock().expect("not poisoned").clone()
    }

    /// Sends it a signal, such as `TERM`, and waits for it to exit.
    pub fn stop(&mut self, signal_name: &str) -> ExitStatus {
        signal(self.pid(), signal_name);
        self.process.wait()
    }
}

/// The headers that a well-behaved client sends with `message`.
pub fn headers_for(message: &Value, token: Option<&str>) -> Vec<(&'static str, String)> {
    let mut headers = vec![
        ("Content-Type", "application/json".to_owned()),
        ("Accept", "application/json, text/event-stream".to_owned()),
    ];
    headers.extend(token.map(|token| ("Authorization", format!("Bearer {token}"))));
    let params = &message["params"];
    if let Some(version) = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str() {
        headers.push(("MCP-Protocol-Version", version.to_owned()));
        headers.extend(message["method"].as_str().map(|method| ("Mcp-Method", method.to_owned())));
        headers.extend(
            params["name"].as_str().or(params["taskId"].as_str()).map(|name| ("Mcp-Name", name.to_owned())),
        );
    }
    headers
}

/// An HTTP response.
#[derive(Debug, Default)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The body, or for an event stream what is left after its whole events.
    pub body: String,
    /// The JSON-RPC messages in the body.
    pub messages: Vec<Value>,
    headers: Vec<(String, String)>,
}

impl Response {
    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }
}

/// One connection, which can be used for request after request.
pub struct Connection {
    stream: BufReader<TcpStream>,
    authority: String,
}

impl Connection {
    /// Connects to the host and port of `url`, without TLS.
    pub fn open(url: &str) -> io::Result<Self> {
        let authority = url.split('/').nth(2).expect("a URL").to_owned();
        let stream = TcpStream::connect(&authority)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { stream: BufReader::new(stream), authority })
    }

    /// Another handle on the socket.
    pub fn socket(&self) -> TcpStream {
        self.stream.get_ref().try_clone().expect("clone a socket")
    }

    /// Sends a request. `Host` and `Content-Length` are added unless `headers` has them.
    pub fn send(
        &mut self,
        method: &str,
        path: &str,
        headers: &[(&str, String)],
        body: &[u8],
    ) -> io::Result<()> {
        let usual = [("Host", self.authority.clone()), ("Content-Length", body.len().to_string())];
        let missing = usual.iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let lines = headers
            .iter()
            .chain(missing)
            .fold(String::new(), |lines, (name, value)| lines + name + ": " + value + "\r\n");
        self.stream
            .get_mut()
            .write_all(&[format!("{method} {path} HTTP/1.1\r\n{lines}\r\n").as_bytes(), body].concat())
    }

    /// Reads a whole response.
    pub fn receive(&mut self) -> io::Result<Response> {
        let (mut response, mut messages) = (self.receive_head()?, Vec::new());
        self.receive_body(&mut response, |message| messages.push(message))?;
        Ok(Response { messages, ..response })
    }

    pub(crate) fn receive_head(&mut self) -> io::Result<Response> {
        let status = self.line()?.split(' ').nth(1).and_then(|status| status.parse().ok());
        let mut response =
            Response { status: status.ok_or(io::ErrorKind::InvalidData)?, ..Response::default() };
        while let Some((name, value)) = self.line()?.split_once(": ") {
            response.headers.push((name.to_owned(), value.to_owned()));
        }
        Ok(response)
    }

    pub(crate) fn receive_body(
        &mut self,
        response: &mut Response,
        mut deliver: impl FnMut(Value),
    ) -> io::Result<()> {
        let mut body = Vec::new();
        if response.header("transfer-encoding").is_none() {
            let length =
                response.header("content-length").map_or(0, |length| length.parse().expect("a length"));
            self.stream.by_ref().take(length).read_to_end(&mut body)?;
            serde_json::from_slice(&body).into_iter().for_each(deliver);
        } else {
            loop {
                let length = u64::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?;
                self.stream.by_ref().take(length).read_to_end(&mut body)?;
                self.line()?;
                while let Some(end) = body.iter().position(|byte| *byte == b'\n') {
                    let line: Vec<_> = body.drain(..=end).collect();
                    line.strip_prefix(b"data:")
                        .and_then(|data| serde_json::from_slice(data).ok())
                        .into_iter()
                        .for_each(&mut deliver);
                }
                if length == 0 {
                    break;
                }
            }
        }
        response.body = String::from_utf8_lossy(&body).into_owned();
        Ok(())
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        match self.stream.read_line(&mut line)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(line.trim_end().to_owned()),
        }
    }
}
