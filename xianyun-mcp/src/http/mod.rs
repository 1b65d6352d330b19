//! Serves Streamable HTTP: checks that the configuration is safe, binds, and accepts connections.

mod auth;
mod endpoint;
mod errors;
mod sessions;
mod stall;
mod tls;

use std::convert::Infallible;
use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command};
use http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::auth::Auth;
use self::endpoint::{Endpoint, refuse};
use self::errors::Error;
use crate::app::App;
use crate::catalog::Catalog;
use crate::server::{self, Server, Transport};
use crate::settings::{self, Settings};

/// How many connections beyond `max_connections` are told why they are refused. More are just closed.
const TOLD_BUSY: usize = 32;
const MAX_HEADER_BYTES: usize = 64 << 10;
const LAST_REPLIES: Duration = Duration::from_millis(300);
/// After a failed accept, such as with no file descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn definition(app: &App) -> Command {
    let no_auth = Arg::new("no_auth").long("no-auth").action(ArgAction::SetTrue);
    Command::new("stream")
        .visible_alias("serve")
        .about("Serve the tools over Streamable HTTP, at /mcp")
        .arg(no_auth.help("Ask for no bearer token, so that any local user can call; on loopback only"))
        .args(settings::flags(app, true))
}

pub(crate) struct Listener {
    socket: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    auth: Auth,
    server: Arc<Server>,
}

impl Listener {
    pub(crate) fn prepare(
        app: App,
        catalog: Catalog,
        settings: Settings,
        matches: &ArgMatches,
    ) -> Result<Self, Error> {
        let (host, no_auth) = (settings.host, matches.get_flag("no_auth"));
        if !host.is_loopback() && no_auth {
            return Err(Error::OpenBeyondLoopback(host));
        }
        if !host.is_loopback() && settings.allowed_hosts.is_none() {
            return Err(Error::NoAllowedHosts { host, prefix: app.variable() });
        }
        if let Some(tool) =
            catalog.tools.iter().find(|tool| app.pass_bearer_through && !tool.marks.in_process)
        {
            return Err(Error::ChildForAnyBearer(tool.name.clone()));
        }
        let tls = tls::acceptor(&settings)?;
        let address = SocketAddr::new(host, settings.port);
        let socket = std::net::TcpListener::bind(address).map_err(|source| match source.kind() {
            io::ErrorKind::AddrInUse => Error::PortInUse(address),
            _ => Error::Bind { address, source },
        })?;
        let auth = Auth::new(&app, &settings, no_auth)?;
        let server = Server::new(app, catalog, settings, Transport::Http, &auth.tokens())?;
        Ok(Self { socket, tls, auth, server })
    }

    pub(crate) async fn serve(self) -> Result<(), Error> {
        let Self { socket, tls, auth, server } = self;
        // Under `nohup` it must outlive the terminal.
        let is_at_a_terminal = cfg!(windows) || io::stdout().is_terminal() || io::stderr().is_terminal();
        let mut signal = std::pin::pin!(server::stop_signal(is_at_a_terminal).map_err(Error::Listen)?);
        socket.set_nonblocking(true).map_err(Error::Listen)?;
        let listener = TcpListener::from_std(socket).map_err(Error::Listen)?;
        let address = listener.local_addr().map_err(Error::Listen)?;
        if tls.is_none() && !address.ip().is_loopback() {
            let _ = writeln!(
                io::stderr(),
                "warning: tokens cross the network unencrypted, unless a proxy in front adds TLS"
            );
        }
        let scheme = if tls.is_some() { "https" } else { "http" };
        let _ = io::stderr()
            .write_all(format!("{}\nListening on {scheme}://{address}/mcp\n", auth.summary()).as_bytes());

        let shared = Arc::new(Shared {
            endpoint: Endpoint::new(&server, auth),
            tls,
            timeout: server.settings.client_timeout,
            closing: CancellationToken::new(),
        });
        let (places, refusals) =
            (Arc::new(Semaphore::new(server.settings.max_connections)), Arc::new(Semaphore::new(TOLD_BUSY)));
        let connections = TaskTracker::new();
        loop {
            let accepted = tokio::select! {
                () = &mut signal => break,
                accepted = listener.accept() => accepted,
            };
            let Ok((stream, _)) = accepted else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let place = places.clone().try_acquire_owned();
            let busy = place.is_err();
            if let Ok(place) = place.or_else(|_| refusals.clone().try_acquire_owned()) {
                let shared = shared.clone();
                connections.spawn(async move {
                    shared.connection(stream, busy).await;
                    drop(place);
                });
            }
        }

        drop(listener);
        shared.closing.cancel();
        server.stop(Duration::ZERO).await;
        connections.close();
        let _ = tokio::time::timeout(LAST_REPLIES, connections.wait()).await;
        Ok(())
    }
}

struct Shared {
    endpoint: Endpoint,
    tls: Option<TlsAcceptor>,
    timeout: Duration,
    closing: CancellationToken,
}

impl Shared {
    async fn connection(&self, stream: TcpStream, busy: bool) {
        let _ = stream.set_nodelay(true);
        let stream = stall::Guard::new(stream, self.timeout);
        match &self.tls {
            None => self.speak_http(stream, busy).await,
            Some(tls) => {
                if let Ok(Ok(stream)) = tokio::time::timeout(self.timeout, tls.accept(stream)).await {
                    self.speak_http(stream, busy).await;
                }
            }
        }
    }

    async fn speak_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin, busy: bool) {
        let service = service_fn(|request| async move {
            Ok::<_, Infallible>(match busy {
                true => refuse(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the server is busy: too many connections are open (`max_connections`)",
                ),
                false => self.endpoint.answer(request).await,
            })
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.timeout)
            .max_buf_size(MAX_HEADER_BYTES)
            .keep_alive(!busy)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = std::pin::pin!(connection);
        if self.closing.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
