//! `graph`: who calls whom, as a tree or a Mermaid chart.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::Result;
use console::Style;
use k8s_openapi::api::core::v1::ConfigMap;
use xianyun_cli_def::workloads::{CallState, GraphArgs, GraphCall, GraphFormat, GraphNode, GraphReport};

use super::failures::with_more;
use crate::deploy::Environment;
use crate::k8s::typed::Typed;
use crate::session::output::{Report, one_line, word};
use crate::verdict::report::Reporter;
use crate::verdict::{judge, observe};

const BROKEN: &str = "✗";

pub async fn command(env: &Environment, args: &GraphArgs) -> Result<GraphReport> {
    let (observation, mut reporter) = tokio::try_join!(observe::application(env), Reporter::new(env, &[]))?;
    let mut report = judge::graph(&observation);
    // Only the name of a host that is no object has no space, and it may have come from a Secret.
    let names = report
        .nodes
        .iter_mut()
        .map(|node| &mut node.name)
        .chain(report.calls.iter_mut().map(|call| &mut call.to));
    names.filter(|name| !name.contains(' ')).for_each(|host| *host = reporter.redactor().text(host));
    let generated = Vec::from_iter(observation.snapshot.everywhere::<ConfigMap>().map(|each| each.id()));
    for hint in report.calls.iter_mut().filter_map(|call| call.hint.as_mut()) {
        *hint = reporter.hint(hint, &generated).await?;
    }
    if observation.snapshot.observed.traffic.is_none() {
        report
            .more
            .get_or_insert("only the native node sees calls, so these are the declared ones".to_owned());
    }
    report.mermaid = (args.format == GraphFormat::Mermaid).then(|| mermaid(&report));
    Ok(report)
}

fn is_broken(call: &GraphCall) -> bool {
    matches!(call.state, CallState::Failing | CallState::Blocked)
}

fn mermaid(GraphReport { nodes, calls, .. }: &GraphReport) -> String {
    let ids: BTreeMap<&str, usize> = nodes.iter().map(|node| &*node.name).zip(0..).collect();
    let mut chart = "flowchart LR\n".to_owned();
    for node in nodes {
        // A name that a pod has looked up may hold anything.
        let escape = |c: char| {
            if c.is_ascii_alphanumeric() || " ./-".contains(c) {
                c.to_string()
            } else {
                format!("#{};", u32::from(c))
            }
        };
        let _ = writeln!(
            chart,
            "  n{}[\"{}\"]",
            ids[&*node.name],
            String::from_iter(node.name.chars().map(escape))
        );
    }
    for call in calls {
        let arrow = match call.state {
            CallState::Ok => "-->",
            CallState::Declared => "-.->",
            CallState::Failing | CallState::Blocked => "--x",
        };
        let port = call.port.map(|port| format!("{port} ")).unwrap_or_default();
        let _ = writeln!(
            chart,
            "  n{} {arrow}|\"{port}{}\"| n{}",
            ids[&*call.from],
            word(&call.state),
            ids[&*call.to]
        );
    }
    for (node, selected) in
        nodes.iter().flat_map(|node| node.selects.iter().map(move |selected| (node, selected)))
    {
        let _ = writeln!(chart, "  n{} --- n{}", ids[&*node.name], ids[&**selected]);
    }
    for (index, _) in calls.iter().enumerate().filter(|(_, call)| is_broken(call)) {
        let _ = writeln!(chart, "  linkStyle {index} stroke:red");
    }
    chart
}

/// Draws each node's calls once, below the first place where it is reached.
struct Tree<'a> {
    graph: &'a GraphReport,
    drawn: BTreeSet<&'a str>,
    text: String,
}

impl<'a> Tree<'a> {
    fn find(&self, name: &str) -> Option<&'a GraphNode> {
        self.graph.nodes.iter().find(|node| node.name == name)
    }

    fn label(&self, node: &GraphNode, port: Option<u16>) -> String {
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let ready = node.ready.as_ref().map(|ready| format!(" ({ready})")).unwrap_or_default();
        let selected =
            Vec::from_iter(node.selects.iter().filter_map(|name| Some(self.label(self.find(name)?, None))));
        format!(
            "{}{port}{ready}{}{}",
            one_line(&node.name),
            if selected.is_empty() { "" } else { " → " },
            selected.join(", ")
        )
    }

    fn below(&mut self, node: &'a GraphNode, indent: &str) {
        let callers =
            Vec::from_iter(node.selects.iter().chain([&node.name]).filter(|name| self.drawn.insert(name)));
        let calls = Vec::from_iter(self.graph.calls.iter().filter(|call| callers.contains(&&call.from)));
        for (index, call) in calls.iter().enumerate() {
            let Some(callee) = self.find(&call.to) else { continue };
            let (branch, line) =
                if index + 1 == calls.len() { ("└─", "   ") } else { ("├─", "│  ") };
            let mark = if is_broken(call) { format!("{BROKEN} ") } else { String::new() };
            let hint = call.hint.as_ref().map(|hint| format!(": {}", one_line(hint))).unwrap_or_default();
            let label = self.label(callee, call.port);
            let _ = writeln!(self.text, "{indent}{branch} {mark}{label}  {}{hint}", word(&call.state));
            self.below(callee, &format!("{indent}{line}"));
        }
    }
}

impl Report for GraphReport {
    fn render(&self) -> String {
        if let Some(chart) = &self.mermaid {
            return chart.clone();
        }
        let mut tree = Tree { graph: self, drawn: BTreeSet::new(), text: String::new() };
        let called = self.calls.iter().map(|call| &call.to);
        let reached: BTreeSet<&String> =
            called.chain(self.nodes.iter().flat_map(|node| &node.selects)).collect();
        // Those that nothing leads to come first, and what is left after them calls itself in a circle.
        let mut roots = Vec::from_iter(&self.nodes);
        roots.sort_by_key(|node| {
            (
                reached.contains(&node.name),
                matches!(node.name.split_once(' '), Some(("Job" | "CronJob", _))),
                node.ready.is_some(),
                !node.selects.is_empty(),
            )
        });
        for root in roots {
            if !tree.drawn.contains(&*root.name) {
                tree.text += &(tree.label(root, None) + "\n");
                tree.below(root, "");
            }
        }
        with_more(
            if self.nodes.is_empty() { "nothing is deployed\n".to_owned() } else { tree.text },
            &self.more,
        )
    }

    fn colour(&self, text: &str) -> String {
        let style = |line: &str| if line.contains(BROKEN) { Style::new().red() } else { Style::new() };
        Vec::from_iter(text.lines().map(|line| style(line).force_styling(true).apply_to(line).to_string()))
            .join("\n")
    }
}
