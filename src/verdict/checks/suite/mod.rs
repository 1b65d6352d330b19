//! Waiting for a check's pod, and naming the tests that failed in it.

mod failed_test;
pub mod junit;
mod output;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::maybe_done;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use tokio::time::timeout;
use xianyun_cli_def::workloads::{Failure, Reason};

use self::output::Output;
use super::command::Command;
use super::meanwhile;
use crate::application::Node;
use crate::deploy::Environment;
use crate::images::build::Origins;
use crate::k8s::location::{self, Location};
use crate::k8s::logs;
use crate::k8s::object::Object;
use crate::k8s::pod::{self, PodContainer, Role};
use crate::k8s::snapshot::Source;
use crate::k8s::typed::Typed;
use crate::k8s::watch::Watcher;
use crate::rollout::{FAILURES_SHOWN, Rules, Subject};
use crate::sys::paths::normalize;
use crate::verdict::report::Reporter;
use crate::verdict::stacks::{self, Frame};
use crate::verdict::wait::{Batch, Goal, Waiter};

const MESSAGE_BYTES: usize = 500;
/// After the pod has ended, how long its log gets to begin, and to arrive in full.
const LOG_START: Duration = Duration::from_secs(2);
const LOG_END: Duration = Duration::from_secs(60);

/// A Job or pod that a check has just made.
pub struct Suite<'a> {
    pub env: &'a Environment,
    pub name: &'a str,
    pub object: &'a Object,
    pub uid: &'a str,
    /// For a `run` check.
    pub command: Option<&'a Command>,
    pub began: Timestamp,
}

impl Suite<'_> {
    /// Waits for it to succeed. Its log is read as it comes, since the node keeps only the end of a long one.
    pub async fn judge(&self, limit: Duration) -> Result<Vec<Failure>> {
        let report = self.command.and_then(|command| command.junit.as_deref());
        let (mut output, has_begun) = (Output::default(), AtomicBool::new(false));
        let mut failures = {
            let mut reading = pin!(maybe_done(async {
                let (pod, container) =
                    self.pod_where(|it| it.running_since().is_some() || it.terminated().is_some()).await?;
                has_begun.store(true, Ordering::Relaxed);
                let longest = if report.is_some() { junit::LINE_BYTES } else { logs::LINE_BYTES_KEPT };
                logs::follow_all(&self.env.api, &pod, &container, longest, |line, _| output.take(line)).await
            }));
            let mut ending = pin!(self.ending(limit));
            let failures = tokio::select! {
                failures = &mut ending => failures?,
                () = &mut reading => ending.await?,
            };
            let wants_the_rest =
                failures.first().map_or(report.is_some(), |it| it.reason == Reason::JobFailed);
            if wants_the_rest
                && timeout(LOG_START, &mut reading).await.is_err()
                && has_begun.load(Ordering::Relaxed)
            {
                let _ = timeout(LOG_END, reading).await;
            }
            failures
        };

        let results = output.report.take().map(|xml| junit::read(&xml)).unwrap_or_default();
        if let Some(file) = report.filter(|_| failures.is_empty()) {
            let message = match (results.tests, results.failed.count) {
                (0, _) => format!("the command succeeded, but left no JUnit XML with a test in {file}"),
                (_, 0) => return Ok(Vec::new()),
                _ => format!("{file} has failed tests"),
            };
            let failure = Failure::new(self.name, Reason::JobFailed, message);
            let failure = Failure { object: Some(self.object.id.to_string()), ..failure };
            failures.push(location::at(self.object.locate(""), failure));
        }
        if !failures.is_empty() {
            self.explain(&mut failures, output, results.failed).await?;
        }
        Ok(failures)
    }

    /// No failures if it succeeds.
    async fn ending(&self, limit: Duration) -> Result<Vec<Failure>> {
        let rules = Rules { must_finish: true, ..self.env.rules()? };
        let subject = Subject { name: self.name.to_owned(), id: self.object.id.clone(), rules };
        let mut waiter =
            Waiter::open(self.env, vec![subject], [(self.name.to_owned(), limit)].into()).await?;
        waiter.objects = std::slice::from_ref(self.object);
        // A Job is complete only seconds after its one container has said all there is to know.
        let succeeded = self.pod_where(|it| it.terminated().is_some_and(|exit| exit.exit_code == 0));
        let alone = Batch::default();
        tokio::select! {
            outcome = waiter.until(Goal::Available, &alone) => Ok(outcome?.failures()),
            pod = succeeded, if self.command.is_some() => pod.map(|_| Vec::new()),
        }
    }

    /// Waits for a pod of its own whose first container is so, and gives that container's name.
    async fn pod_where(&self, is_so: impl Fn(PodContainer<'_>) -> bool) -> Result<(Arc<Pod>, String)> {
        let namespace = &self.object.id.namespace;
        let mut watcher = Watcher::open(&self.env.api, vec![Source::of::<Pod>(namespace)]).await?;
        loop {
            let is_own =
                |pod: &Pod| pod.uid() == self.uid || pod.controller().is_some_and(|it| it.uid == self.uid);
            for pod in watcher.snapshot.all::<Pod>(namespace).filter(|pod| is_own(pod)) {
                if let Some(first) =
                    pod::containers(pod).find(|it| it.role == Role::Main).filter(|it| is_so(*it))
                {
                    return Ok((pod.clone(), first.name().to_owned()));
                }
            }
            watcher.changed(Duration::from_secs(1)).await?;
        }
    }

    /// Puts a failure for each failed test in place of one that says only that the pod failed.
    async fn explain(
        &self,
        failures: &mut Vec<Failure>,
        output: Output,
        reported: failed_test::Failed,
    ) -> Result<()> {
        let (logged, excerpt) = output.finish();
        let is_located = reported.first.iter().any(|test| !test.frames.is_empty());
        let failed = if is_located || logged.count == 0 { reported } else { logged };
        let origins = Node::of(&self.object.body).images;
        let origins =
            Vec::from_iter(origins.iter().filter_map(|image| Origins::of(&self.env.project, image)));
        let locate = |frame: &Frame| {
            let file = self
                .copied_from(&frame.file)
                .or_else(|| origins.iter().find_map(|it| it.source_of(&frame.file)))?;
            Some(Location { file: file.display().to_string(), line: Some(frame.line) })
        };
        let reporter = Reporter::new(self.env, &[]).await?;
        let shown =
            |lines: &[String]| stacks::excerpt(lines, |frame| locate(frame).is_some(), reporter.redactor());

        let whole = &mut failures[0];
        let has_cause = whole.hint.is_some() || whole.reason != Reason::JobFailed;
        whole.logs.retain(|line| !line.starts_with(junit::MARK));
        if failed.count == 0 && !has_cause && !excerpt.lines.is_empty() {
            let place = stacks::find(&excerpt.lines).iter().rev().flat_map(|it| &it.frames).find_map(locate);
            if excerpt.is_around_a_failure || self.command.is_some() {
                whole.logs = shown(&excerpt.lines);
                if place.is_some() {
                    *whole = location::at(place, whole.clone());
                }
            }
        }
        let mut tests = Vec::new();
        for test in failed.first.iter().take(FAILURES_SHOWN) {
            let message = format!("the test {:?} failed: {}", test.name, test.message);
            let failure = Failure {
                object: Some(self.object.id.to_string()),
                pod: whole.pod.clone(),
                logs: if tests.is_empty() && !has_cause { shown(&test.lines) } else { Vec::new() },
                ..Failure::new(
                    self.name,
                    Reason::JobFailed,
                    reporter.redactor().clipped(message.trim_end_matches(": "), MESSAGE_BYTES),
                )
            };
            let of_the_whole = || {
                whole
                    .file
                    .clone()
                    .filter(|_| tests.is_empty())
                    .map(|file| Location { file, line: whole.line })
            };
            tests.push(location::at(test.frames.iter().find_map(locate).or_else(of_the_whole), failure));
        }
        let unlisted = failed.count - tests.len();
        if let Some(last) = tests.last_mut().filter(|_| unlisted > 0) {
            last.message += &format!(" ({unlisted} more tests failed)");
        }
        if !tests.is_empty() && !has_cause {
            failures.remove(0);
        }
        failures.extend(tests);
        if has_cause { Ok(()) } else { meanwhile::add(self.env, &mut failures[0], self.began).await }
    }

    /// The project's file behind a path that lies in `files`. Go names a file without its folder.
    fn copied_from(&self, path: &str) -> Option<PathBuf> {
        let Command { copied, workdir, .. } = self.command?;
        let ends_so = copied.iter().filter(|(inside, _)| inside.ends_with(path)).map(|(_, file)| file);
        let whole = normalize(&workdir.as_deref().unwrap_or(Path::new("/")).join(path));
        copied.get(&whole).or_else(|| location::only(ends_so)).cloned()
    }
}
