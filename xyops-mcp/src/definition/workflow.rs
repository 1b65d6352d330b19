//! The connections of a workflow: whether each can fire, and whether the flow ends.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::Findings;
use super::kinds::{CONTROLLERS, NODES};
use crate::value::{items, truthy, word};

/// xyOps stops a workflow at 1000 jobs, and does not count what its controllers do.
const MAX_RUNS: usize = 1000;

pub struct Graph<'a> {
    pub nodes: &'a [Value],
    /// The connections between nodes that exist.
    pub wires: Vec<Wire<'a>>,
    /// The places in `wires` of those that leave each node.
    leaving: Vec<Vec<usize>>,
    start: Option<usize>,
}

pub struct Wire<'a> {
    /// Its place among the connections.
    index: usize,
    pub source: usize,
    pub dest: usize,
    pub condition: &'a str,
}

impl<'a> Graph<'a> {
    /// Takes any value, since a stored workflow has not been checked.
    pub fn new(workflow: &'a Value) -> Self {
        let nodes = items(&workflow["nodes"]);
        let places: HashMap<_, _> =
            nodes.iter().enumerate().map(|(at, node)| (word(&node["id"]), at)).collect();
        let place = |id: &Value| places.get(id.as_str()?).copied();
        let (mut wires, mut leaving) = (Vec::new(), vec![Vec::new(); nodes.len()]);
        for (index, wire) in items(&workflow["connections"]).iter().enumerate() {
            if let (Some(source), Some(dest)) = (place(&wire["source"]), place(&wire["dest"])) {
                leaving[source].push(wires.len());
                wires.push(Wire { index, source, dest, condition: word(&wire["condition"]) });
            }
        }
        Self { nodes, wires, leaving, start: place(&workflow["start"]) }
    }

    /// A node's type or, for a controller, which one it is.
    pub fn role(&self, node: usize) -> &'a str {
        match word(&self.nodes[node]["type"]) {
            "controller" => word(&self.nodes[node]["data"]["controller"]),
            other => other,
        }
    }

    /// The nodes that every run reaches if its jobs succeed.
    pub fn sure_nodes(&self) -> impl Iterator<Item = &'a Value> + use<'a> {
        let starts = (0..self.nodes.len()).filter(|&node| self.role(node) == "trigger").chain(self.start);
        let reached = self.reach(starts, |wire| self.is_sure(wire));
        self.nodes.iter().zip(reached).filter_map(|(node, reached)| reached.then_some(node))
    }

    fn runs_a_job(&self, node: usize) -> bool {
        matches!(self.role(node), "event" | "job")
    }

    fn is_known(&self, node: usize) -> bool {
        let role = self.role(node);
        NODES.kind(role).or(CONTROLLERS.kind(role)).is_some()
    }

    /// Whether the flow takes this wire whenever jobs succeed.
    fn is_sure(&self, wire: &Wire) -> bool {
        match self.role(wire.source) {
            "event" | "job" => matches!(wire.condition, "start" | "complete" | "success" | "continue"),
            role => matches!(role, "trigger" | "wait" | "join" | "repeat" | "multiplex"),
        }
    }

    fn reach(&self, starts: impl IntoIterator<Item = usize>, takes: impl Fn(&Wire) -> bool) -> Vec<bool> {
        let mut reached = vec![false; self.nodes.len()];
        let mut next: Vec<_> = starts.into_iter().collect();
        while let Some(node) = next.pop() {
            if !std::mem::replace(&mut reached[node], true) {
                let wires = self.leaving[node].iter().map(|&wire| &self.wires[wire]);
                next.extend(wires.filter(|wire| takes(wire)).map(|wire| wire.dest));
            }
        }
        reached
    }

    fn closes_a_cycle(&self, wire: &Wire, takes: impl Fn(&Wire) -> bool) -> bool {
        takes(wire) && self.reach([wire.dest], takes)[wire.source]
    }

    /// Why xyOps would never follow `wire`, or never stop following it.
    fn fault(&self, wire: &Wire) -> Option<String> {
        let (source, dest) = (self.role(wire.source), self.role(wire.dest));
        let fans_out = |role| matches!(role, "repeat" | "multiplex" | "split");
        let is_fanned_out =
            || self.wires.iter().any(|it| it.dest == wire.source && fans_out(self.role(it.source)));
        let from_a_job = self.runs_a_job(wire.source);
        let without_jobs = |wire: &Wire| !self.runs_a_job(wire.source) && self.is_known(wire.source);
        Some(match wire.condition {
            _ if wire.source == wire.dest => "leads from a node to itself, a cycle that must go".into(),
            _ if !self.is_known(wire.source) || !self.is_known(wire.dest) => return None,
            _ if matches!(source, "action" | "limit" | "note") => {
                format!("must not leave a node of type {source}: the flow never goes on from there")
            }
            _ if matches!(dest, "trigger" | "note") => format!("must not lead to a node of type {dest}"),
            _ if dest == "limit" && from_a_job => return None,
            _ if dest == "limit" => "must come from an event or job node, since it leads to a limit".into(),
            _ if fans_out(source) && !self.runs_a_job(wire.dest) => {
                format!("must lead to an event or job node, since it leaves a {source} controller")
            }
            _ if (fans_out(source) || source == "join") && self.leaving[wire.source].len() > 1 => {
                format!("must be the only connection that leaves its {source} controller")
            }
            "" if from_a_job => {
                "needs a `condition`, such as success, error or complete, or it never fires".into()
            }
            "start" if from_a_job && dest != "action" => {
                "has the `condition` start, which fires only on the way to an action".into()
            }
            "continue" if from_a_job && !is_fanned_out() => "has the `condition` continue, which fires only \
                 after a node that a repeat, multiplex or split controller runs"
                .into(),
            other if !from_a_job && !matches!(other, "" | "complete" | "success" | "continue") => {
                format!("has a `condition`, which xyOps ignores after a {source} node")
            }
            _ if self.closes_a_cycle(wire, without_jobs) => {
                "is part of a cycle with no event or job node, which never ends".into()
            }
            _ if self.closes_a_cycle(wire, |wire| self.is_sure(wire)) => {
                "is part of a cycle that never ends while its jobs succeed: put a decision controller in it, \
                 or use a repeat controller"
                    .into()
            }
            _ => return None,
        })
    }

    /// The nodes that hand one input to both a split controller and an action node.
    ///
    /// A split adds the job to its input, and an action adds its input to the job, which is then circular.
    fn circular_forks(&self) -> Vec<usize> {
        let shares = |wire: &Wire| matches!(self.role(wire.source), "trigger" | "decision" | "wait");
        let is_circular = |&fork: &usize| {
            let reached = self.reach([fork], shares);
            let feeds = |role| (0..reached.len()).any(|node| reached[node] && self.role(node) == role);
            feeds("split") && feeds("action")
        };
        (0..self.nodes.len()).filter(|&node| self.leaving[node].len() > 1).filter(is_circular).collect()
    }

    /// A node that one step of the flow would run too often. Paths that part and meet again double it.
    fn overrun_node(&self) -> Option<usize> {
        let passes = |wire: &&Wire| matches!(self.role(wire.source), "trigger" | "decision" | "join");
        let (mut inputs, mut waiting) = (vec![0; self.nodes.len()], vec![0; self.nodes.len()]);
        let mut arrivals = vec![0_usize; self.nodes.len()];
        for wire in &self.wires {
            inputs[wire.dest] += 1;
            *(if passes(&wire) { &mut waiting } else { &mut arrivals }).get_mut(wire.dest)? += 1;
        }
        let mut ready: Vec<_> = (0..self.nodes.len()).filter(|&node| waiting[node] == 0).collect();
        while let Some(node) = ready.pop() {
            let needed = if self.role(node) == "join" { inputs[node].max(1) } else { 1 };
            let runs = arrivals[node].div_ceil(needed).max(1);
            if runs > MAX_RUNS {
                return Some(node);
            }
            for wire in self.leaving[node].iter().map(|&wire| &self.wires[wire]).filter(passes) {
                arrivals[wire.dest] += runs;
                waiting[wire.dest] -= 1;
                if waiting[wire.dest] == 0 {
                    ready.push(wire.dest);
                }
            }
        }
        None
    }
}

impl Findings {
    /// Checks the connections of `workflow` that are new, or that touch a node whose role is new.
    pub(super) fn connections(&mut self, workflow: &Value, saved: &Value) {
        let (graph, old) = (Graph::new(workflow), Graph::new(saved));
        let connections = items(&workflow["connections"]);
        for list in ["nodes", "connections"] {
            let mut seen = HashSet::new();
            for (index, entry) in items(&workflow[list]).iter().enumerate() {
                if !seen.insert(word(&entry["id"])) {
                    self.refuse(&format!("workflow.{list}[{index}].id"), "must differ from the others");
                }
            }
        }
        let ids: HashSet<_> = graph.nodes.iter().map(|node| word(&node["id"])).collect();
        let mut ends = vec![("workflow.start".to_owned(), &workflow["start"])];
        for (index, wire) in connections.iter().enumerate() {
            ends.extend(
                ["source", "dest"].map(|end| (format!("workflow.connections[{index}].{end}"), &wire[end])),
            );
        }
        for (path, id) in ends.iter().filter(|(_, id)| truthy(id) && !ids.contains(word(id))) {
            self.refuse(path, format!("must be the ID of a node, not {id}"));
        }

        let stored: HashSet<_> = old.wires.iter().map(|wire| signature(&old, wire)).collect();
        let new: Vec<_> =
            graph.wires.iter().filter(|wire| !stored.contains(&signature(&graph, wire))).collect();
        for wire in &new {
            if let Some(fault) = graph.fault(wire) {
                self.refuse(&format!("workflow.connections[{}]", wire.index), fault);
            }
        }
        for fork in graph.circular_forks().into_iter().filter(|_| !new.is_empty()) {
            let problem = "hands one input to both a split controller and an action node, which xyOps does not \
                           survive: connect the action to an event or job node";
            self.refuse(&format!("workflow.nodes[{fork}]"), problem);
        }
        if let Some(node) = graph.overrun_node().filter(|_| !new.is_empty()) {
            let problem =
                format!("would run over {MAX_RUNS} times at once: merge its paths with a join controller");
            self.refuse(&format!("workflow.nodes[{node}]"), problem);
        }
    }

    /// Warns of the triggers of `event`, a workflow, whose runs would be aborted at once.
    pub(super) fn entry_points(&mut self, event: &Value) {
        let nodes = items(&event["workflow"]["nodes"]);
        for (index, trigger) in items(&event["triggers"]).iter().enumerate() {
            let needs_a_node = match word(&trigger["type"]) {
                "schedule" | "interval" | "single" => true,
                "manual" | "magic" | "keyboard" | "startup" => !truthy(&event["workflow"]["start"]),
                _ => false,
            };
            if needs_a_node && !nodes.iter().any(|node| node["id"] == trigger["id"]) {
                self.warn(&format!("triggers[{index}].id"), "names no trigger node, so its runs are aborted");
            }
        }
    }
}

/// All that decides what a wire does.
fn signature<'a>(graph: &Graph<'a>, wire: &Wire<'a>) -> [&'a str; 5] {
    let id = |node: usize| word(&graph.nodes[node]["id"]);
    [id(wire.source), graph.role(wire.source), id(wire.dest), graph.role(wire.dest), wire.condition]
}
