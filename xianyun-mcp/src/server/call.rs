//! The one path of every call, on every transport.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, InputRequiredResult, RequestId};
use rmcp::{ErrorData, Peer, RoleServer};
use serde_json::{Map, Value};
use tokio::sync::SemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::call_audit::CallAudit;
use super::confirm::{self, Answer};
use super::{Caller, Lane, Place, Server, Streams, execute, in_process, result};
use crate::catalog::{BadInput, Invocation, Tool};
use crate::redact::{MAX_FROM_ARGUMENTS, Redactor};
use crate::text;

/// The client's side of one call.
pub(super) struct Client {
    pub(super) caller: Arc<Caller>,
    pub(super) place: Arc<Place>,
    pub(super) asking: Asking,
    pub(super) request_id: RequestId,
    pub(super) cancel: CancellationToken,
    /// Set when the command starts, for whoever reports its progress.
    pub(super) streams: Arc<OnceLock<Arc<Streams>>>,
}

/// How a question reaches the person.
pub(super) enum Asking {
    /// As the call's result; the answer comes with a retry. Protocol 2026-07-28.
    InResult,
    /// As a request of the server's own, during the call. The 2025 revisions.
    DuringCall(Peer<RoleServer>),
    Impossible,
}

pub(super) struct Call<'a> {
    pub(super) server: &'a Server,
    pub(super) tool: &'a Tool,
    pub(super) client: &'a Client,
    /// Hides the secrets that the agent did not choose. Nothing else may blank text that a person
    /// reads: an agent could give `--force` as its password.
    pub(super) standing_secrets: Arc<Redactor>,
    /// Those and the call's own, once its arguments are checked.
    all_secrets: OnceLock<Arc<Redactor>>,
}

/// Why a call ended without its command running.
pub(super) enum Stop {
    /// What is wrong and what to do next, for the agent.
    Refused(String),
    Asked(Box<InputRequiredResult>),
    /// The person did not say yes. Holds what the agent is told.
    Aborted(String),
}

impl Server {
    pub(super) async fn call(
        &self,
        request: CallToolRequestParams,
        client: &Client,
    ) -> Result<CallToolResponse, ErrorData> {
        let _under_way = self.calls.token();
        // First, so that a no closes its question even if this call is refused for another reason.
        let answer =
            Answer::take(&self.approvals, &client.caller, request.request_state, request.input_responses);
        let arguments = request.arguments.unwrap_or_default();
        if self.listing.help_name() == Some(&request.name) {
            return Ok(self.help(&arguments).into());
        }
        let Some(tool) = self.catalog.find(&request.name) else {
            return Err(ErrorData::invalid_params(
                format!("unknown tool {:?}", text::abridge(&request.name, 80)),
                None,
            ));
        };
        let call = Call::new(self, tool, client);
        let mut audit = CallAudit::begin(&call, &arguments);

        let steps = async {
            let _place = call.admit()?;
            let arguments = tool.check(&arguments).map_err(bad_arguments)?;
            call.learn_secrets(&arguments)?;
            let invocation = self.catalog.invoke(tool, &arguments).map_err(bad_arguments)?;
            let invocation =
                if tool.marks.review { call.settle(&arguments, invocation)? } else { invocation };
            audit.set_command(&invocation);
            let review = in_process::review(&call, &invocation).await?;
            let cleared = confirm::confirm(&call, &arguments, invocation, review, answer, &mut audit).await?;
            let _turn = call.wait_for_turn().await?;
            audit.started().await?;
            let finished = execute::execute(&call, cleared).await?;
            audit.set_exit_code(finished.exit_code);
            result::of_command(&call, finished)
        };
        let outcome = AssertUnwindSafe(steps).catch_unwind().await.unwrap_or_else(|_| {
            Err(Stop::Refused("The server failed while handling this call. Check what state things are in before trying again.".into()))
        });

        let response = call.respond(outcome, &mut audit);
        audit.finished().await;
        Ok(response)
    }
}

impl<'a> Call<'a> {
    fn new(server: &'a Server, tool: &'a Tool, client: &'a Client) -> Self {
        let mut standing_secrets = server.redactor.clone();
        if let Some(credential) = &client.caller.credential {
            Arc::make_mut(&mut standing_secrets).add(credential);
        }
        Self { server, tool, client, standing_secrets, all_secrets: OnceLock::new() }
    }

    /// Where it runs, for a person to read.
    pub(super) fn directory(&self) -> String {
        self.client.place.directory.display().to_string()
    }

    /// For whatever the command, its parser or its review says.
    pub(super) fn redactor(&self) -> &Arc<Redactor> {
        self.all_secrets.get().unwrap_or(&self.standing_secrets)
    }

    fn learn_secrets(&self, arguments: &Map<String, Value>) -> Result<(), Stop> {
        let mut redactor = self.standing_secrets.clone();
        let secret_inputs = self.tool.arguments.passed.iter().filter(|input| input.secret);
        let given =
            secret_inputs.filter_map(|input| input.fixed_value().or_else(|| arguments.get(&input.id)));
        for value in given.chain(&self.tool.arguments.secret_defaults) {
            Arc::make_mut(&mut redactor).add_value(value);
        }
        if self.all_secrets.get_or_init(|| redactor).is_overfull() {
            return Err(bad_arguments(BadInput::TooManySecrets(MAX_FROM_ARGUMENTS)));
        }
        Ok(())
    }

    /// For a call that a reviewer or a person is about to see.
    pub(super) fn settle(
        &self,
        arguments: &Map<String, Value>,
        invocation: Invocation,
    ) -> Result<Invocation, Stop> {
        self.server
            .catalog
            .settle(self.tool, arguments, invocation, &self.standing_secrets)
            .map_err(bad_arguments)
    }

    fn lane(&self) -> &'a Lane {
        if self.tool.marks.read_only { &self.server.reads } else { &self.server.changes }
    }

    fn admit(&self) -> Result<SemaphorePermit<'a>, Stop> {
        let name = &self.tool.name;
        if let Some(setting) = self.server.offer.withheld_by(self.tool) {
            let why = if setting == "read_only" {
                "this server is read-only"
            } else {
                "this server does not offer it"
            };
            return Err(Stop::Refused(format!(
                "`{name}` did not run: {why}. A person can change that with the setting `{setting}`."
            )));
        }
        self.lane().admitted.try_acquire().map_err(|_| {
            Stop::Refused(format!(
                "`{name}` did not run: the server is busy and its queue is full (`max_concurrent`). Try again when other calls have finished."
            ))
        })
    }

    pub(super) async fn wait_for_turn(&self) -> Result<SemaphorePermit<'a>, Stop> {
        tokio::select! {
            biased;
            () = self.client.cancel.cancelled() => Err(cancelled()),
            turn = self.lane().running.acquire() => turn.map_err(|_| cancelled()),
        }
    }

    fn respond(&self, outcome: Result<CallToolResult, Stop>, audit: &mut CallAudit<'_>) -> CallToolResponse {
        match outcome {
            Ok(result) => result.into(),
            Err(Stop::Asked(question)) => (*question).into(),
            Err(Stop::Aborted(told)) => {
                audit.set_exit_code(result::ABORTED);
                result::aborted(told).into()
            }
            Err(Stop::Refused(reason)) => {
                let reason = self.redactor().text(&reason).into_owned();
                audit.set_refusal(&reason);
                result::refusal(reason).into()
            }
        }
    }
}

pub(super) fn bad_arguments(problem: BadInput) -> Stop {
    Stop::Refused(format!("Nothing ran. Correct the arguments and call again: {problem}"))
}

pub(super) fn cancelled() -> Stop {
    Stop::Refused("The call was cancelled before its command started. Nothing ran.".into())
}
