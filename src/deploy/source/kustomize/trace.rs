//! From what kustomize prints, back to the files.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::replay::{FILE_NAMES, Replay};
use super::resource::Resource;
use crate::deploy::source::files::Sources;
use crate::k8s::location::{self, Location, Written};
use crate::k8s::object::Id;

/// A deployer's files. They are gone through when a place is first asked for.
#[derive(Debug)]
pub struct Trace {
    files: BTreeMap<PathBuf, Vec<u8>>,
    folder: PathBuf,
    outcome: OnceLock<Outcome>,
}

#[derive(Debug)]
struct Outcome {
    /// By the name that they end with, before any hash.
    resources: HashMap<String, Vec<Resource>>,
    fault: Option<Location>,
}

impl Trace {
    pub fn new(sources: &Sources) -> Arc<Self> {
        let files =
            sources.files.iter().chain(&sources.rewritten).map(|(path, bytes)| (path.clone(), bytes.clone()));
        let mut all = BTreeMap::new();
        all.extend(files);
        Arc::new(Self { files: all, folder: sources.entries[0].clone(), outcome: OnceLock::new() })
    }

    pub fn of(self: &Arc<Self>, id: &Id) -> Arc<dyn Written> {
        Arc::new(Traced { trace: self.clone(), id: id.clone() })
    }

    /// Why kustomize may have failed, or else the deployer's own kustomization.
    pub fn fault(&self) -> Option<Location> {
        self.outcome().fault.clone().or_else(|| self.top())
    }

    fn top(&self) -> Option<Location> {
        let path =
            FILE_NAMES.iter().map(|name| self.folder.join(name)).find(|it| self.files.contains_key(it))?;
        Some(Location { file: path.display().to_string(), line: Some(1) })
    }

    fn outcome(&self) -> &Outcome {
        self.outcome.get_or_init(|| {
            let (mut replay, mut all) = (Replay::new(&self.files), Vec::new());
            replay.kustomization(&self.folder, &mut all);
            let mut outcome = Outcome { resources: HashMap::new(), fault: replay.fault };
            for resource in all {
                let namesakes = outcome.resources.entry(resource.current().1.clone()).or_default();
                if namesakes
                    .iter()
                    .any(|it| it.kind() == resource.kind() && it.current() == resource.current())
                {
                    outcome.fault.get_or_insert_with(|| resource.node.location());
                }
                namesakes.push(resource);
            }
            outcome
        })
    }
}

#[derive(Debug)]
struct Traced {
    trace: Arc<Trace>,
    /// As kustomize printed it.
    id: Id,
}

impl Traced {
    fn resource(&self) -> Option<&Resource> {
        let Id { kind, namespace, name, .. } = &self.id;
        let without_hash = name.rsplit_once('-').map(|(name, _)| name).filter(|_| self.id.is_configuration());
        [name.as_str()].into_iter().chain(without_hash).find_map(|name| {
            let namesakes = self.trace.outcome().resources.get(name)?.iter().filter(|it| it.kind() == kind);
            location::only(namesakes.clone())
                .or_else(|| location::only(namesakes.filter(|it| it.current().0 == *namespace)))
        })
    }
}

impl Written for Traced {
    fn locate(&self, body: &Value, field: &[String], line: Option<u32>) -> Option<Location> {
        self.resource().map(|it| location::locate(&it.node, body, field, line)).or_else(|| self.trace.top())
    }

    fn name(&self) -> Option<&str> {
        Some(&self.resource()?.names[0].1)
    }
}
