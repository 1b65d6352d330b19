//! The server as rmcp sees it: MCP's methods, progress, and the choice between a reply and a task.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, CancelledNotificationParam, CreateTaskResult,
    GetTaskParams, GetTaskResult, Implementation, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ServerCapabilities, ServerConfig, UpdateTaskParams,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::call::{Asking, Client};
use super::{Caller, Place, Server, Streams, Transport, place};

/// At most one progress notification is sent in this time.
const TICK: Duration = Duration::from_millis(100);
/// And at least one in this time, for clients that give up on a silent call.
const HEARTBEAT: Duration = Duration::from_secs(5);

type Request = RequestContext<RoleServer>;

#[derive(Clone)]
pub(crate) struct Protocol(pub(crate) Arc<Server>);

impl ServerHandler for Protocol {
    fn get_info(&self) -> ServerConfig {
        let Server { app, catalog, .. } = &*self.0;
        let capabilities = ServerCapabilities::builder().enable_tools().enable_tasks().build();
        let mut info = ServerConfig::new(capabilities)
            .with_server_info(Implementation::new(&app.name, &catalog.version));
        info.instructions.clone_from(&app.instructions);
        info
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Request,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.0.listing.tools.clone()))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        request: Request,
    ) -> Result<CallToolResponse, ErrorData> {
        let capabilities = request.client_capabilities().unwrap_or_default();
        let has_sessions = request.protocol_version().is_none_or(|version| version.has_initialize());
        let asking =
            match capabilities.elicitation.as_ref().is_some_and(|elicitation| elicitation.supports_form()) {
                true if has_sessions => Asking::DuringCall(request.peer.clone()),
                true => Asking::InResult,
                false => Asking::Impossible,
            };
        let caller = self.caller(&request)?;
        let has_roots = self.0.app.directory.is_some() && capabilities.roots.is_some();
        let roots = match (has_roots, has_sessions) {
            (false, _) => Vec::new(),
            (true, true) => Box::pin(place::ask_for_roots(&request.peer)).await,
            (true, false) => match place::roots_in_retry(&params) {
                Some(roots) => roots,
                None => return Ok(place::with_request_for_roots(None)),
            },
        };
        let (cancel, streams) = (self.0.stopping.child_token(), Arc::new(OnceLock::new()));
        let client = Client {
            caller,
            place: Arc::new(Place::choose(&self.0, roots).await),
            asking,
            request_id: request.id.clone(),
            cancel: cancel.clone(),
            streams: streams.clone(),
        };

        // rmcp only signals a cancellation. The call goes on, to end its processes and write its record.
        let follow = async {
            tokio::select! {
                biased;
                () = request.ct.cancelled() => cancel.cancel(),
                never = report_progress(&request, &streams) => match never {},
            }
            std::future::pending::<Infallible>().await
        };
        let call = async {
            if capabilities.supports_tasks() && !has_sessions {
                Box::pin(self.call_or_task(params, client)).await
            } else {
                // Boxed, since rmcp and Tokio copy this method's whole future several times.
                Box::pin(self.0.call(params, &client)).await
            }
        };
        tokio::select! {
            biased;
            never = follow => match never {},
            response = call => match response? {
                CallToolResponse::InputRequired(question) if has_roots => {
                    Ok(place::with_request_for_roots(Some(question)))
                }
                response => Ok(response),
            },
        }
    }

    async fn on_cancelled(&self, cancelled: CancelledNotificationParam, _: NotificationContext<RoleServer>) {
        if let Some(request_id) = &cancelled.request_id {
            self.0.approvals.cancel(request_id);
        }
    }

    async fn get_task(&self, params: GetTaskParams, request: Request) -> Result<GetTaskResult, ErrorData> {
        self.0.tasks.get(&self.caller(&request)?.name, &params.task_id).map(GetTaskResult::new)
    }

    /// A task starts after confirmation and never asks for input, so there is nothing to take.
    async fn update_task(&self, params: UpdateTaskParams, request: Request) -> Result<(), ErrorData> {
        self.0.tasks.get(&self.caller(&request)?.name, &params.task_id).map(drop)
    }

    async fn cancel_task(&self, params: CancelTaskParams, request: Request) -> Result<(), ErrorData> {
        self.0.tasks.cancel(&self.caller(&request)?.name, &params.task_id)
    }
}

impl Protocol {
    #[cfg_attr(not(feature = "http"), expect(unused_variables))]
    fn caller(&self, request: &Request) -> Result<Arc<Caller>, ErrorData> {
        match self.0.transport {
            Transport::Stdio => Ok(Arc::new(Caller { name: "local".to_owned(), credential: None })),
            #[cfg(feature = "http")]
            Transport::Http => {
                let caller =
                    request.extensions.get::<http::request::Parts>().and_then(|parts| parts.extensions.get());
                caller
                    .cloned()
                    .ok_or_else(|| ErrorData::internal_error("the request has no authenticated caller", None))
            }
        }
    }

    async fn call_or_task(
        &self,
        params: CallToolRequestParams,
        client: Client,
    ) -> Result<CallToolResponse, ErrorData> {
        let (server, caller, cancel, streams) =
            (self.0.clone(), client.caller.clone(), client.cancel.clone(), client.streams.clone());
        let mut running = tokio::spawn(async move { server.call(params, &client).await });
        let mut patience = self.0.settings.task_after;
        loop {
            if let Ok(joined) =
                tokio::time::timeout(std::mem::replace(&mut patience, TICK), &mut running).await
            {
                return joined.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
            }
            // Until its command has started, a call may yet end in a question, which a task cannot carry.
            if let Some(streams) = streams.get().filter(|_| !cancel.is_cancelled()) {
                match self.0.tasks.adopt(&caller.name, running, cancel.clone(), streams.clone()) {
                    Ok(task) => return Ok(CreateTaskResult::new(task).into()),
                    Err(unadopted) => running = unadopted,
                }
            }
        }
    }
}

/// Clients send `null` for "absent", which rmcp refuses. Says whether there was one.
pub(crate) fn drop_null_parameters(message: &mut serde_json::Value) -> bool {
    let Some(parameters) = message.get_mut("params").and_then(serde_json::Value::as_object_mut) else {
        return false;
    };
    let before = parameters.len();
    parameters.retain(|_, parameter| !parameter.is_null());
    parameters.len() < before
}

async fn report_progress(request: &Request, streams: &OnceLock<Arc<Streams>>) -> Infallible {
    let Some(token) = request.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let (mut sent, mut last_line, mut last_time) = (0.0, None, Instant::now());
    loop {
        tokio::time::sleep(TICK).await;
        let line = streams.get().and_then(|streams| streams.latest_progress());
        if (line.is_some() && line != last_line) || last_time.elapsed() >= HEARTBEAT {
            sent += 1.0;
            let waiting = if streams.get().is_some() { "running" } else { "waiting to start" };
            let progress = ProgressNotificationParam::new(token.clone(), sent)
                .with_message(line.as_deref().unwrap_or(waiting));
            let _ = request.peer.notify_progress(progress).await;
            (last_line, last_time) = (line, Instant::now());
        }
    }
}
