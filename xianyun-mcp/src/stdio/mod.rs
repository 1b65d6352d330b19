//! Serves one client on standard input and output.

mod handles;
mod lines;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

pub(crate) use self::handles::Handles;
use self::lines::{Line, Lines};
use crate::server::{self, Protocol, Server};

/// After the input ends, quick calls still get their replies, as in `echo ... | app mcp start`.
/// With the second that a cancelled command is given, the server is gone within two.
const PATIENCE: Duration = Duration::from_millis(400);
const LAST_REPLIES: Duration = Duration::from_millis(200);

/// With this many messages waiting for the client to read them, no more requests are read.
const MAX_UNSENT: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot listen for signals: {0}")]
    Signals(io::Error),
    #[error("cannot use standard input and output: {0}")]
    Handles(io::Error),
    #[error("the client did not start a session: {0}")]
    NoSession(Box<ServerInitializeError>),
    #[error(transparent)]
    Session(tokio::task::JoinError),
}

pub(crate) async fn serve(server: Arc<Server>, handles: Handles) -> Result<(), Error> {
    let signal = server::stop_signal(true).map_err(Error::Signals)?;
    let (input, output) = handles.into_async().map_err(Error::Handles)?;
    let closed = CancellationToken::new();
    let transport = Stdio {
        input: Lines::new(input, server.settings.max_request_bytes),
        output: Arc::new(Mutex::new(Outbox { writer: output, unsent: io::Cursor::default() })),
        limit: server.settings.max_request_bytes,
        closed: closed.clone(),
    };

    // Boxed, since Tokio would copy it down the stack several times, and those pages stay resident.
    let (starting, ended) = (Box::pin(Protocol(server.clone()).serve(transport)), closed.clone());
    let session = tokio::spawn(async move {
        let _ended = ended.drop_guard();
        match starting.await {
            Ok(running) => running.waiting().await.map(drop).map_err(Error::Session),
            // Some clients start a server only to see whether it starts.
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(Error::NoSession(error.into())),
        }
    });
    let patience = tokio::select! {
        () = closed.cancelled() => PATIENCE,
        () = signal => Duration::ZERO,
    };
    server.stop(patience).await;
    match tokio::time::timeout(LAST_REPLIES, session).await {
        Ok(Ok(outcome)) => outcome,
        _ => Ok(()),
    }
}

/// rmcp's own transport answers neither bad JSON nor an oversize request whose id comes last,
/// which is where the TypeScript clients put it.
struct Stdio {
    input: Lines<handles::Reader>,
    output: Arc<Mutex<Outbox>>,
    limit: usize,
    closed: CancellationToken,
}

struct Outbox {
    writer: handles::Writer,
    /// rmcp may drop a send midway. The rest of that message then goes out before the next.
    unsent: io::Cursor<Vec<u8>>,
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.write(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if Arc::strong_count(&self.output) > MAX_UNSENT {
                drop(self.output.lock().await);
            }
            let Some(line) = self.input.next().await else {
                self.closed.cancel();
                return None;
            };
            let (error, id) = match line {
                Line::Whole(bytes) if bytes.trim_ascii().is_empty() => continue,
                Line::Whole(bytes) => match parse(&bytes) {
                    Ok(message) => return Some(message),
                    Err(error) => (error, request_id(&lines::outline(&bytes))),
                },
                Line::TooLong { outline } => {
                    let reason = format!(
                        "the request is larger than {} bytes (`max_request_bytes`); nothing ran",
                        self.limit
                    );
                    (ErrorData::invalid_request(reason, None), request_id(&outline))
                }
            };
            tokio::spawn(self.write(ServerJsonRpcMessage::error(error, id)));
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        // Lets the refusals that were spawned above go out first.
        while Arc::strong_count(&self.output) > 1 {
            tokio::task::yield_now().await;
            drop(self.output.lock().await);
        }
        Ok(())
    }
}

impl Stdio {
    fn write(&self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + use<> {
        let (output, closed) = (self.output.clone(), self.closed.clone());
        async move {
            let mut line = serde_json::to_vec(&message)?;
            line.push(b'\n');
            let Outbox { writer, unsent } = &mut *output.lock().await;
            let written = async {
                writer.write_all_buf(unsent).await?;
                *unsent = io::Cursor::new(line);
                writer.write_all_buf(unsent).await?;
                *unsent = io::Cursor::default();
                writer.flush().await
            };
            written.await.inspect_err(|_| closed.cancel())
        }
    }
}

fn parse(line: &[u8]) -> Result<ClientJsonRpcMessage, ErrorData> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let mut message: Value = serde_json::from_slice(line)
        .map_err(|error| ErrorData::parse_error(format!("not valid JSON: {error}"), None))?;
    server::drop_null_parameters(&mut message);
    // rmcp finds a request's type by trying each in turn, which costs more than the rest of a quick call.
    if message["method"] == "tools/call"
        && message["jsonrpc"] == "2.0"
        && let (Ok(id), Ok(call)) =
            (RequestId::deserialize(&message["id"]), Deserialize::deserialize(&message))
    {
        return Ok(ClientJsonRpcMessage::request(ClientRequest::CallToolRequest(call), id));
    }
    serde_json::from_value(message)
        .map_err(|_| ErrorData::invalid_request("not a JSON-RPC 2.0 message", None))
}

/// An error with a response's id would be taken for the reply to another request.
fn request_id(outline: &[u8]) -> Option<RequestId> {
    let message: Value = serde_json::from_slice(outline).ok()?;
    message.get("method").and_then(|_| RequestId::deserialize(&message["id"]).ok())
}
