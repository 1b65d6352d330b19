//! What decides whether a build has to run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use super::context::Context;
use super::context::listing::{Fingerprint, Listings};
use super::record::Record;
use super::secrets::Secrets;
use super::{Builds, build_of};
use crate::images::archive::{self, full_name};
use crate::project::Project;
use crate::sys::files;

/// A build's files, as they are now.
pub struct Inputs {
    pub context: Arc<Context>,
    pub secrets: Secrets,
    /// Of what its last run read from the context; `None` if some of that cannot be read now.
    /// The next run reads the same, unless something else here has changed.
    pub fingerprint: Option<Fingerprint>,
    /// The builds whose images it starts from.
    pub needs: BTreeSet<String>,
}

impl Builds<'_> {
    /// Reads these builds, and those that they start from.
    pub(super) async fn read_all(
        &self,
        names: &BTreeSet<String>,
        listings: &Arc<Listings>,
    ) -> BTreeMap<String, Result<Inputs>> {
        let (mut all, mut due) = (BTreeMap::new(), names.clone());
        while !due.is_empty() {
            let reads = std::mem::take(&mut due).into_iter().map(|name| {
                let (project, record, listings) =
                    (self.project.clone(), Record::load(self.cluster, &name), listings.clone());
                files::blocking(move || (read(&project, &name, &record, &listings), name))
            });
            for (inputs, name) in futures_util::future::join_all(reads).await {
                due.extend(inputs.iter().flat_map(|inputs| inputs.needs.clone()));
                all.insert(name, inputs);
            }
            due.retain(|name| !all.contains_key(name));
        }
        all
    }

    /// Changes whenever the image might. A pulled base counts by its name, as it does for Docker.
    pub(super) fn digest(&self, name: &str, inputs: &Inputs) -> Option<String> {
        let build = &self.project.config.builds[name];
        let Context { dockerfile, outline, .. } = &*inputs.context;
        let archived = archive::archived_images(self.project);
        let mut parts = vec![inputs.fingerprint.as_ref()?.content.clone(), dockerfile.with_bases(&[])];
        parts.extend([serde_json::json!([build.target, build.args]).to_string(), inputs.secrets.digest()]);
        parts.extend(outline.bases().filter_map(|base| archived.get(&full_name(&base.name)).cloned()));
        parts.extend(inputs.needs.iter().filter_map(|need| Record::load(self.cluster, need).ids.pop()));
        Some(files::digest(parts))
    }
}

fn read(project: &Project, name: &str, record: &Record, listings: &Listings) -> Result<Inputs> {
    let build = &project.config.builds[name];
    let context = Context::read(project, build)?;
    // A build may be named after the public image that it starts from.
    let needs = context.outline.bases().filter_map(|base| build_of(project, &base.name));
    let needs = needs.filter(|need| *need != name).cloned().collect();
    let fingerprint = listings.fingerprint(&context, &record.reads, &record.context).ok();
    Ok(Inputs { fingerprint, secrets: Secrets::read(project, build)?, context: Arc::new(context), needs })
}
