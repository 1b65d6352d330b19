//! What `graph` answers.

use schemars::JsonSchema;
use serde::Serialize;

/// The result of `graph`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct GraphReport {
    /// The workloads, Services, routes and other hosts.
    pub nodes: Vec<GraphNode>,
    /// The edges between them.
    pub calls: Vec<GraphCall>,
    /// The chart, if it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mermaid: Option<String>,
    /// What was left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more: Option<String>,
}

/// Something that calls or is called.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct GraphNode {
    /// `Kind namespace/name`, or a host that is no object.
    pub name: String,
    /// A workload's ready pods, such as `1/2`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// The workloads that a Service leads to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub selects: Vec<String>,
}

/// All the calls from one node to one port of another.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct GraphCall {
    /// The caller's name.
    pub from: String,
    /// The callee's name.
    pub to: String,
    /// It is unknown for a lookup that failed, unless a setting gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// How the last try went.
    pub state: CallState,
    /// Why it cannot work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

/// How a call goes, from the worst to the least known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
    /// A NetworkPolicy drops it.
    Blocked,
    /// It does not get through.
    Failing,
    /// It got through.
    Ok,
    /// A setting or a route names it, and no try was seen.
    Declared,
}
