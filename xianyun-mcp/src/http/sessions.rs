//! Gives each session of a 2025 client an owner, and caps how many there are. rmcp does neither.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{SessionId, SessionManager};

use super::endpoint::Refusal;
use crate::server::lock;

const SESSION_ID: &str = "mcp-session-id";
/// A session with no request and no open stream for this long is closed.
const IDLE: Duration = Duration::from_secs(30 * 60);
/// How long a reply is kept for a client that lost its connection and resumes the stream.
const RESUMABLE: Duration = Duration::from_secs(10);

pub(super) struct Sessions {
    manager: Arc<LocalSessionManager>,
    owners: Mutex<HashMap<SessionId, String>>,
    limit: usize,
}

impl Sessions {
    pub(super) fn new(limit: usize) -> Self {
        let mut manager = LocalSessionManager::default();
        manager.session_config.keep_alive = Some(IDLE);
        manager.session_config.completed_cache_ttl = RESUMABLE;
        // Older TypeScript clients report the empty event that would announce this as bad JSON.
        manager.session_config.sse_retry = None;
        Self { manager: Arc::new(manager), owners: Mutex::default(), limit }
    }

    pub(super) fn manager(&self) -> Arc<LocalSessionManager> {
        self.manager.clone()
    }

    /// Another caller's session is the same as none.
    pub(super) fn check_owner(&self, request: &HeaderMap, caller: &str) -> Result<(), Refusal> {
        let owners = lock(&self.owners);
        let is_own = |id: &http::HeaderValue| {
            id.to_str().ok().and_then(|id| owners.get(id)).is_some_and(|owner| owner == caller)
        };
        if request.get_all(SESSION_ID).iter().all(is_own) {
            return Ok(());
        }
        Err((StatusCode::NOT_FOUND, "no such session for this caller; initialize a new one".into()))
    }

    /// Records the owner of the session that a response opens, or closes it again if it is one too many.
    pub(super) async fn register(&self, response: &HeaderMap, caller: &str) -> Result<(), Refusal> {
        let Some(id) = response.get(SESSION_ID).and_then(|id| id.to_str().ok()).map(SessionId::from) else {
            return Ok(());
        };
        {
            let live = self.manager.sessions.read().await;
            let mut owners = lock(&self.owners);
            if owners.len() >= self.limit {
                owners.retain(|id, _| live.contains_key(id));
            }
            if owners.len() < self.limit {
                owners.insert(id, caller.to_owned());
                return Ok(());
            }
        }
        let _ = self.manager.close_session(&id).await;
        Err((
            StatusCode::SERVICE_UNAVAILABLE,
            format!(
                "the server is busy: {} sessions are open (`max_sessions`); end one, or try later",
                self.limit
            ),
        ))
    }
}
