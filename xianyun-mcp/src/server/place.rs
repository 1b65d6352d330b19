//! Where a call runs: the folders that its client works in, and the directory that the app picks for them.

#![expect(deprecated, reason = "roots are how a client names its folders, in every revision so far")]

use std::path::PathBuf;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, InputRequest, InputRequiredResult, ListRootsRequest,
    ListRootsResult,
};
use rmcp::{Peer, RoleServer};
use serde::Deserialize;

use super::Server;

/// The key of the request for roots in an input-required result.
const ROOTS: &str = "roots";
const MAX_ROOTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Place {
    pub(crate) directory: PathBuf,
    pub(crate) client_folders: Vec<PathBuf>,
}

impl Place {
    pub(super) async fn choose(server: &Server, roots: Vec<PathBuf>) -> Self {
        let here = Self { directory: server.cwd.clone(), client_folders: Vec::new() };
        let Some(choose) = server.app.directory.clone() else { return here };
        let client_folders = if roots.is_empty() { Vec::from_iter(server.started_in.clone()) } else { roots };
        let cwd = server.cwd.clone();
        let chosen = tokio::task::spawn_blocking(move || {
            let directory = choose(&cwd, &client_folders).map_or(cwd.clone(), |chosen| cwd.join(chosen));
            Self { directory, client_folders }
        });
        chosen.await.unwrap_or(here)
    }
}

/// In the 2025 revisions the server asks during the call. A client that does not answer has no roots.
pub(super) async fn ask_for_roots(peer: &Peer<RoleServer>) -> Vec<PathBuf> {
    let answer = tokio::time::timeout(PATIENCE, peer.list_roots()).await;
    answer.ok().and_then(Result::ok).map(folders).unwrap_or_default()
}

/// From 2026-07-28 on they come with a retry. `None` for a call that is not one.
pub(super) fn roots_in_retry(call: &CallToolRequestParams) -> Option<Vec<PathBuf>> {
    let answer = call.input_responses.as_ref().and_then(|answers| answers.get(ROOTS));
    let roots = answer.and_then(|answer| ListRootsResult::deserialize(answer).ok()).map(folders);
    (call.input_responses.is_some() || call.request_state.is_some()).then(|| roots.unwrap_or_default())
}

/// Adds the request for roots to a question, or makes one of it alone. A retry carries only the answers
/// to the last result, so each question asks again.
pub(super) fn with_request_for_roots(question: Option<InputRequiredResult>) -> CallToolResponse {
    let mut question = question.unwrap_or_else(|| InputRequiredResult::new(None, None));
    let request = InputRequest::ListRoots(ListRootsRequest::default());
    question.input_requests.get_or_insert_default().insert(ROOTS.to_owned(), request);
    question.into()
}

fn folders(answer: ListRootsResult) -> Vec<PathBuf> {
    answer.roots.iter().take(MAX_ROOTS).filter_map(|root| folder(&root.uri)).collect()
}

fn folder(uri: &str) -> Option<PathBuf> {
    let path = uri.strip_prefix("file://")?;
    let path = percent_encoding::percent_decode_str(path.strip_prefix("localhost").unwrap_or(path));
    let path = path.decode_utf8().ok()?;
    let path = if cfg!(windows) { path.strip_prefix('/')? } else { &path };
    Some(PathBuf::from(path)).filter(|path| path.is_absolute())
}
