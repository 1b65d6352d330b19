//! Rendering a chart.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::Release;
use super::chart::{Chart, source_of};
use super::definitions::{self, Kinds, is_in_crds_folder};
use super::remote;
use super::trace::Trace;
use crate::deploy::source::files::setting;
use crate::deploy::source::workspace::Workspace;
use crate::deploy::source::{Sources, tool};
use crate::k8s::json::Fields;
use crate::k8s::location::Placed;
use crate::k8s::manifest::{self, Dialect};
use crate::k8s::object::Object;
use crate::k8s::yaml;
use crate::sys::files::create_private_dir;

/// Whether a helm chart's `lookup` sees the cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Lookups {
    /// It does, unless the chart's `crds` folder brings new kinds: helm cannot both look into the
    /// cluster and be told of further kinds.
    Live,
    /// It does in any case. For the rendering that is installed, once that folder has been created.
    Install,
    /// For read-only commands: a template could spell out any Secret.
    Empty,
}

impl Release<'_> {
    /// The chart's objects, with its hooks and its `crds` folder. As with `helm install`, templates
    /// see the kinds that the folder defines.
    pub async fn render(&self, sources: &Sources, lookups: Lookups) -> Result<Vec<Object>> {
        let chart = remote::assemble(self.env, sources).await?;
        let renderer = Renderer::new(self, &chart, sources)?;
        let served = definitions::served(&self.env.api).await?;
        let brought_by = |objects: &[Object]| {
            definitions::brought(objects.iter().filter(|object| is_in_crds_folder(object)), &served)
        };

        let first = renderer.with(lookups, &served).await;
        let guess = match &first {
            Ok(objects) => brought_by(objects),
            // The templates may have failed for want of those kinds.
            Err(_) => {
                let files = chart.definition_files().filter_map(|bytes| manifest::parse(bytes, "").ok());
                files.flat_map(|objects| definitions::brought(&objects, &served)).collect()
            }
        };
        if guess.is_empty() {
            return first;
        }
        drop(first);
        let mut objects = renderer.offline(&(&served | &guess)).await?;
        let brought = brought_by(&objects);
        if brought != guess {
            // The rest belong to subcharts that are switched off.
            let lookups = if brought.is_empty() { lookups } else { Lookups::Empty };
            objects = renderer.with(lookups, &(&served | &brought)).await?;
        }
        if lookups == Lookups::Install && !brought.is_empty() {
            objects = renderer.with(lookups, &(&served | &brought)).await?;
        }
        Ok(objects)
    }
}

/// A chart and its values, written out for helm.
struct Renderer<'a> {
    release: &'a Release<'a>,
    sources: &'a Sources,
    folder: Workspace,
    flags: Vec<String>,
    trace: Arc<Trace>,
}

impl<'a> Renderer<'a> {
    fn new(release: &'a Release<'a>, chart: &Chart<'_>, sources: &'a Sources) -> Result<Self> {
        let folder = Workspace::new()?;
        for (path, bytes) in &chart.files {
            folder.write(Path::new("chart").join(path), bytes)?;
        }
        create_private_dir(&folder.path().join("project"))?;
        let source = source_of(sources)?;
        let mut flags = Vec::new();
        for path in &source.values {
            let text = yaml::decode(&sources.files[path]).with_context(|| path.display().to_string())?;
            folder.write(Path::new("project").join(path), text)?;
            // The flag takes a line of CSV.
            flags.push(format!("--values=\"./{}\"", path.display().to_string().replace('"', "\"\"")));
        }
        flags.extend(source.set.iter().cloned());
        flags.extend((!chart.schemas_are_self_contained()).then(|| "--skip-schema-validation".to_owned()));
        let settings = setting(&release.env.project, &["deployers", release.deployer, "helm"]);
        Ok(Self {
            release,
            sources,
            folder,
            flags,
            trace: Trace::new(chart, sources, &source.values, settings),
        })
    }

    /// `kinds` count only if helm does not ask the cluster.
    async fn with(&self, lookups: Lookups, kinds: &Kinds) -> Result<Vec<Object>> {
        if lookups == Lookups::Empty {
            return self.offline(kinds).await;
        }
        let is_upgrade =
            format!("--is-upgrade={}", !self.release.revisions(self.release.name).await?.is_empty());
        // Who owns what is checked by the install. Here it would also be checked for `crds`.
        match self.template(vec!["--dry-run=server".into(), "--take-ownership".into(), is_upgrade]).await {
            // The chart, or a deployer that it needs, is about to bring the kind.
            Err(error) if error.to_string().contains("ensure CRDs are installed first") => {
                self.offline(kinds).await
            }
            other => other,
        }
    }

    /// Tells helm what the cluster serves, without letting it ask.
    async fn offline(&self, kinds: &Kinds) -> Result<Vec<Object>> {
        let version = self.release.env.api.read("/version").await?.unwrap_or_default();
        let names = kinds
            .iter()
            .flat_map(|(api_version, kind)| [api_version.clone(), format!("{api_version}/{kind}")]);
        let mut flags: Vec<String> = names.map(|name| format!("--api-versions={name}")).collect();
        flags.sort();
        flags.dedup();
        flags.push(format!("--kube-version={}", version["gitVersion"].text()));
        self.template(flags).await
    }

    async fn template(&self, flags: Vec<String>) -> Result<Vec<Object>> {
        let mut command =
            self.release.helm(&["template", "--include-crds", "--disable-openapi-validation"]).await?;
        command.args(&self.flags).args(flags).args(["--", self.release.name, "../chart"]);
        objects(tool::run(command, &self.folder.path().join("project")).await, &self.trace, self.sources)
    }
}

/// The objects that helm has printed, or its error, traced to the files.
fn objects(output: Result<Vec<u8>>, trace: &Arc<Trace>, sources: &Sources) -> Result<Vec<Object>> {
    let output = output.map_err(|error| Placed::new(&error, || Some(trace.fault(&error.to_string()))))?;
    let mut objects = Vec::new();
    let output = format!("\n{}", String::from_utf8_lossy(&output));
    for part in output.split("\n---\n# Source: ").skip(1) {
        let (origin, text) = part.split_once('\n').unwrap_or((part, ""));
        // The separator took the last line break, which is a part of a block of text.
        let text = format!("{text}\n");
        objects.extend(manifest::parse_rendered(
            text.as_bytes(),
            origin,
            Dialect::Helm,
            &sources.budget,
            &|_| trace.of(origin),
        )?);
    }
    Ok(objects)
}

/// The objects in what helm printed for the deployer `name` of a local chart.
#[cfg(test)]
pub fn recorded(
    project: &crate::project::Project,
    name: &str,
    sources: &Sources,
    output: Vec<u8>,
) -> Result<Vec<Object>> {
    let settings = setting(project, &["deployers", name, "helm"]);
    let trace = Trace::new(&Chart::local(sources)?, sources, &source_of(sources)?.values, settings);
    objects(Ok(output), &trace, sources)
}
