//! A snapshot that follows the cluster.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use kube::api::WatchEvent;
use kube::core::params::{ListParams, WatchParams};
use serde_json::Value;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use super::POLL;
use super::api::{self, Api};
use super::snapshot::{Snapshot, Source, trimmed};

/// Changes come in bursts, which are judged together.
const BURST: Duration = Duration::from_millis(5);

enum Change {
    Put(Value),
    Deleted(Value),
    /// The watch has expired, failed or been refused, so the source must be listed again.
    Ended,
}

/// Lists its sources at once, and watches them from the first wait on. A watch that keeps failing
/// thus turns into polling.
pub struct Watcher<'a> {
    api: &'a Api,
    sources: Vec<Source>,
    /// For each source that is listed and not yet watched, where its watch starts.
    versions: Vec<Option<String>>,
    watches: JoinSet<()>,
    sender: UnboundedSender<(usize, Change)>,
    changes: UnboundedReceiver<(usize, Change)>,
    pub snapshot: Snapshot,
}

impl<'a> Watcher<'a> {
    pub async fn open(api: &'a Api, sources: Vec<Source>) -> Result<Self> {
        let (sender, changes) = mpsc::unbounded_channel();
        let (versions, watches) = (vec![None; sources.len()], JoinSet::new());
        let mut watcher =
            Self { api, sources, versions, watches, sender, changes, snapshot: Snapshot::default() };
        watcher.refresh().await?;
        Ok(watcher)
    }

    /// Whether the snapshot rests on watches, which can lag, and not on the last lists alone.
    pub fn is_watching(&self) -> bool {
        !self.watches.is_empty()
    }

    /// Ends the watches, and lists every source again.
    pub async fn refresh(&mut self) -> Result<()> {
        self.watches = JoinSet::new();
        (self.sender, self.changes) = mpsc::unbounded_channel();
        self.list(Vec::from_iter(0..self.sources.len())).await
    }

    async fn list(&mut self, indexes: Vec<usize>) -> Result<()> {
        let listings =
            api::each(indexes.iter().map(|&index| self.sources[index].list(self.api)).collect()).await?;
        for (index, listing) in indexes.into_iter().zip(listings) {
            let source = &self.sources[index];
            // Events and Services only explain a verdict.
            if listing.is_none() && matches!(&*source.resource.kind, "Event" | "Service") {
                continue;
            }
            let (plural, namespace) = (&source.resource.plural, &source.namespace);
            let listing =
                listing.with_context(|| format!("this account may not list {plural} in {namespace}"))?;
            self.versions[index] = Some(listing.version.clone());
            self.snapshot.replace(source, listing)?;
        }
        Ok(())
    }

    /// Waits for a change, for at most `patience`.
    pub async fn changed(&mut self, patience: Duration) -> Result<()> {
        for (index, version) in self.versions.iter_mut().enumerate() {
            if let Some(version) = version.take() {
                let (client, source, sender) =
                    (self.api.client.clone(), self.sources[index].clone(), self.sender.clone());
                self.watches.spawn(async move {
                    let ending =
                        watch(&client, &source, &version, |change| drop(sender.send((index, change)))).await;
                    tracing::debug!("the watch of {} ended: {ending:?}", source.resource.plural);
                    tokio::time::sleep(POLL).await;
                    drop(sender.send((index, Change::Ended)));
                });
            }
        }
        let Ok(mut next) = tokio::time::timeout(patience, self.changes.recv()).await else { return Ok(()) };
        tokio::time::sleep(BURST).await;
        let mut ended = Vec::new();
        while let Some((index, change)) = next {
            let resource = &self.sources[index].resource;
            match change {
                Change::Put(object) => self.snapshot.insert(resource, object)?,
                Change::Deleted(object) => self.snapshot.remove(resource, &object),
                Change::Ended => ended.push(index),
            }
            next = self.changes.try_recv().ok();
        }
        self.list(ended).await
    }
}

async fn watch(client: &kube::Client, source: &Source, version: &str, send: impl Fn(Change)) -> Result<()> {
    let ListParams { field_selector, label_selector, .. } = api::list_params(&source.filter());
    let params = WatchParams { field_selector, label_selector, bookmarks: false, ..WatchParams::default() };
    let request = source.resource.requests(&source.namespace)?.watch(&params, version)?;
    let mut events = client.request_events::<Value>(request).await?.boxed();
    while let Some(event) = events.next().await {
        match event? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                send(Change::Put(trimmed(&source.resource, object)));
            }
            WatchEvent::Deleted(object) => send(Change::Deleted(object)),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(status) => anyhow::bail!("{}", status.message),
        }
    }
    Ok(())
}
