//! A whole chart as plain files: unpacked, and with its dependencies. helm gets no archive, so it
//! reads nothing that was not seen here.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use xianyun_cli_def::config::RemoteChart;

use super::dependencies;
use super::layout::{ChartSource, Place};
use crate::deploy::source::files::{MAX_DEPTH, MAX_ENTRIES, Sources};
use crate::k8s::json::{self, Fields};
use crate::k8s::yaml;
use crate::sys::budget::Reservation;
use crate::sys::paths::normalize;

/// helm's own limit on an unpacked chart.
const MAX_BYTES: usize = 100 << 20;
/// The same for its archives as they are read, with their headers and whatever is skipped.
const MAX_STREAM_BYTES: u64 = 2 * MAX_BYTES as u64;

pub struct Chart<'a> {
    /// By path from the chart's folder.
    pub files: BTreeMap<PathBuf, Cow<'a, [u8]>>,
    /// The project's path for those that it holds unpacked.
    pub copied_from: BTreeMap<PathBuf, PathBuf>,
    /// The remote charts that it lacks, each with the folder that it belongs in.
    missing: Vec<(PathBuf, RemoteChart)>,
    bytes: usize,
    stream_bytes: u64,
    reservation: Reservation,
}

/// Whether a deployer's chart, or one of its dependencies, is remote.
pub fn needs_network(sources: &Sources) -> Result<bool> {
    Ok(sources.chart.is_some() && !Chart::local(sources)?.missing.is_empty())
}

pub fn source_of(sources: &Sources) -> Result<&ChartSource> {
    sources.chart.as_ref().context("the deployer has no chart")
}

/// Fails unless the bytes are a whole chart archive. Gives the chart's version.
pub fn check_archive(archive: &[u8], sources: &Sources) -> Result<String> {
    let mut chart = Chart::empty(sources);
    chart.unpack(archive, Path::new(""))?;
    Ok(chart.metadata()?["version"].text().to_owned())
}

impl<'a> Chart<'a> {
    /// Takes one of the remote charts that it still lacks, with the folder that it belongs in.
    pub fn next_missing(&mut self) -> Option<(PathBuf, RemoteChart)> {
        self.missing.pop()
    }

    /// Adds the archive of a chart that [`Self::next_missing`] gave.
    pub fn add_fetched(&mut self, sources: &'a Sources, folder: &Path, archive: &[u8]) -> Result<()> {
        self.unpack(archive, folder)?;
        if folder.as_os_str().is_empty() {
            self.add_dependencies(sources, folder, &BTreeMap::new())?;
        }
        Ok(())
    }

    fn empty(sources: &Sources) -> Self {
        Self {
            files: BTreeMap::new(),
            copied_from: BTreeMap::new(),
            missing: Vec::new(),
            bytes: 0,
            stream_bytes: 0,
            reservation: sources.budget.files.reserve(),
        }
    }

    /// As much as the project holds.
    pub fn local(sources: &'a Sources) -> Result<Self> {
        let (mut chart, top) = (Self::empty(sources), Path::new(""));
        match &source_of(sources)?.place {
            Place::Folder(root) => chart.copy(sources, root, top)?,
            Place::Archive(file) => {
                chart.unpack(&sources.files[file], top).with_context(|| file.display().to_string())?;
                chart.add_dependencies(sources, top, &BTreeMap::new())?;
            }
            Place::Remote(remote) => chart.missing.push((top.to_owned(), remote.clone())),
        }
        Ok(chart)
    }

    fn copy(&mut self, sources: &'a Sources, root: &Path, to: &Path) -> Result<()> {
        let folder = &source_of(sources)?.folders[root];
        for file in &folder.files {
            let path = to.join(file.strip_prefix(root)?);
            self.copied_from.insert(path.clone(), file.clone());
            let added = self.add(path, sources.files[file].as_slice().into());
            added.with_context(|| file.display().to_string())?;
        }
        self.add_dependencies(sources, to, &folder.links)
    }

    /// One that is in `charts/` is used as it is there, as `helm install` does.
    fn add_dependencies(
        &mut self,
        sources: &'a Sources,
        at: &Path,
        links: &BTreeMap<String, PathBuf>,
    ) -> Result<()> {
        let subcharts = at.join("charts");
        let present: HashSet<String> = (self.files.iter())
            .filter(|(path, _)| path.ends_with("Chart.yaml") && path.ancestors().nth(2) == Some(&subcharts))
            .filter_map(|(_, bytes)| Some(yaml::documents(bytes).ok()?.first()?["name"].text().to_owned()))
            .collect();
        let declared = dependencies::declared(|name| self.files.get(&at.join(name)).map(|bytes| &**bytes))?;
        let mut added = HashSet::new();
        for (index, dependency) in declared.into_iter().enumerate() {
            let dependencies::Dependency { name, repository, version } = dependency;
            if present.contains(&name) || !added.insert((name.clone(), version.clone())) {
                continue;
            }
            let folder = subcharts.join(format!("dependency.{index}"));
            if let Some(root) = links.get(&repository) {
                self.copy(sources, root, &folder)?;
            } else if repository.is_empty() || repository.starts_with("file://") {
                bail!("the dependency {name} is not in charts/, and has no repository to fetch it from");
            } else {
                let repository = repository.trim_end_matches('/').to_owned();
                self.missing.push((folder, RemoteChart { repository, name, version }));
            }
        }
        Ok(())
    }

    fn add(&mut self, path: PathBuf, bytes: Cow<'a, [u8]>) -> Result<()> {
        self.bytes += bytes.len();
        ensure!(self.bytes <= MAX_BYTES, "the chart unpacks to over {} MiB", MAX_BYTES >> 20);
        ensure!(self.files.len() < MAX_ENTRIES, "the chart holds over {MAX_ENTRIES} files");
        ensure!(path.iter().count() <= MAX_DEPTH, "the chart is over {MAX_DEPTH} folders deep");
        if let Cow::Owned(bytes) = &bytes {
            self.reservation.grow(bytes.len())?;
        }
        match inner_path(&path) {
            // helm skips these without opening them.
            ["charts", name] if name.starts_with(['_', '.']) => Ok(()),
            ["charts", name] if name.ends_with(".tgz") => {
                self.unpack(&bytes, &path.with_added_extension("d"))
            }
            // Its rules have been applied, and must not reach what was packed or fetched.
            _ if path == Path::new(".helmignore") => Ok(()),
            // A CRD that was itself made by `helm template` would pass for the template that it names.
            ["crds", _] if str::from_utf8(&bytes).is_ok_and(|text| text.contains("\n# Source: ")) => {
                let text = String::from_utf8_lossy(&bytes).replace("\n# Source: ", "\n#  Source: ");
                self.files.insert(path, text.into_bytes().into());
                Ok(())
            }
            _ => {
                self.files.insert(path, bytes);
                Ok(())
            }
        }
    }

    fn unpack(&mut self, archive: &[u8], to: &Path) -> Result<()> {
        let damaged = "it is not a chart archive, or is cut short";
        let room = MAX_STREAM_BYTES.saturating_sub(self.stream_bytes);
        let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(archive).take(room));
        for entry in tar.entries().context(damaged)? {
            let mut entry = entry.context(damaged)?;
            if !entry.header().entry_type().is_file() {
                continue;
            }
            let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
            // Everything lies in one folder, whose name does not matter.
            let path = Path::new(name.split_once('/').map_or("", |(_, path)| path));
            let is_inside =
                path.components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
            ensure!(is_inside, "the archive's {name} lies outside the chart");
            if path.file_name().is_some() {
                let mut bytes = Vec::new();
                (&mut entry)
                    .take((MAX_BYTES - self.bytes) as u64 + 1)
                    .read_to_end(&mut bytes)
                    .context(damaged)?;
                self.add(to.join(normalize(path)), bytes.into())?;
            }
        }
        // The checksum is at the very end.
        let mut rest = tar.into_inner();
        std::io::copy(&mut rest, &mut std::io::sink()).context(damaged)?;
        ensure!(rest.limit() > 0, "the chart unpacks to over {} MiB", MAX_BYTES >> 20);
        self.stream_bytes += room - rest.limit();
        ensure!(self.files.contains_key(&to.join("Chart.yaml")), "the archive has no Chart.yaml");
        Ok(())
    }

    /// Its Chart.yaml.
    pub fn metadata(&self) -> Result<Value> {
        let bytes = self.files.get(Path::new("Chart.yaml")).context("the chart has no Chart.yaml")?;
        Ok(yaml::documents(bytes).context("Chart.yaml")?.into_iter().next().unwrap_or_default())
    }

    /// The files in its `crds` folder and in those of its subcharts, enabled or not.
    pub fn definition_files(&self) -> impl Iterator<Item = &[u8]> {
        self.files.iter().filter(|(path, _)| inner_path(path)[0] == "crds").map(|(_, bytes)| &**bytes)
    }

    /// helm follows a schema's references to any file or URL.
    pub fn schemas_are_self_contained(&self) -> bool {
        self.files.iter().filter(|(path, _)| path.ends_with("values.schema.json")).all(|(_, bytes)| {
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
            let Ok(schema) = serde_json::from_slice::<Value>(bytes) else { return false };
            let mut contained = true;
            json::walk(&schema, &mut |key, value| {
                let Some(target) = value.as_str() else { return };
                contained &= match key {
                    "$ref" | "$dynamicRef" | "$recursiveRef" => target.starts_with('#'),
                    "$schema" => target.split('/').nth(2) == Some("json-schema.org"),
                    _ => true,
                };
            });
            contained
        })
    }
}

/// The first two names of a file's path within the innermost chart that holds it.
fn inner_path(path: &Path) -> [&str; 2] {
    // A name that is not UTF-8 could hide an archive.
    let steps: Vec<&str> = path.iter().map(|step| step.to_str().unwrap_or("?.tgz")).collect();
    let mut steps = steps.as_slice();
    while let ["charts", _, rest @ ..] = steps
        && !rest.is_empty()
    {
        steps = rest;
    }
    [0, 1].map(|index| steps.get(index).copied().unwrap_or_default())
}
