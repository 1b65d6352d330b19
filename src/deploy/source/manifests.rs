//! Plain manifests: which files a deployer's paths and globs name, and the objects in them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use glob::{MatchOptions, Pattern};

use super::files::{MAX_DEPTH, Sources, Unsupported, check_form, relative};
use crate::k8s::manifest::{self, Dialect};
use crate::k8s::object::Object;
use crate::project::Project;
use crate::sys::paths::normalize;

/// As in a shell, `*` crosses no `/` and finds no hidden file.
const AS_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// The objects in plain manifest files, in the order in which kubectl would apply them.
pub fn objects(sources: &Sources) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for path in &sources.manifests {
        let origin = path.display().to_string();
        objects.extend(manifest::parse_within(
            &sources.files[path],
            &origin,
            Dialect::Kubectl,
            &sources.budget,
        )?);
    }
    ensure!(!objects.is_empty(), "its files hold no object");
    Ok(objects)
}

pub(super) fn gather(
    project: &Project,
    paths: &[PathBuf],
    exclude: &[PathBuf],
    sources: &mut Sources,
) -> Result<()> {
    let finder = Finder::new(project, exclude)?;
    let wanted = |path: &Path, is_folder: bool| {
        (is_folder || is_manifest(path)) && !is_hidden(path) && !finder.excludes(path)
    };
    for given in paths {
        for path in finder.expand(given, sources)? {
            let real = relative(project, &path)?;
            if !finder.excludes(&normalize(&path)) && !finder.excludes(&real) {
                let found = sources.add_tree(project, &real, &wanted)?;
                sources.manifests.extend(found);
            }
        }
    }
    // A file that is named twice counts where it is named last.
    let mut seen = HashSet::new();
    sources.manifests.reverse();
    sources.manifests.retain(|path| seen.insert(path.clone()));
    sources.manifests.reverse();
    Ok(())
}

/// Expands globs, without entering what is excluded.
pub struct Finder<'a> {
    project: &'a Project,
    exclude: Vec<Pattern>,
}

impl<'a> Finder<'a> {
    pub fn new(project: &'a Project, exclude: &[PathBuf]) -> Result<Self> {
        Ok(Self {
            project,
            exclude: exclude.iter().map(|path| exclusion(project, path)).collect::<Result<_>>()?,
        })
    }

    fn excludes(&self, path: &Path) -> bool {
        let matches = |path: &Path| self.exclude.iter().any(|each| each.matches_path_with(path, AS_A_SHELL));
        path.ancestors().any(matches) || self.project.root.join(path) == self.project.file
    }

    /// The files and folders that a path or glob names. A path that exists is never a glob.
    pub fn expand(&self, given: &Path, sources: &mut Sources) -> Result<Vec<PathBuf>> {
        if !is_glob(self.project, given)? {
            return Ok(vec![given.to_owned()]);
        }
        let pattern = normalize(given);
        let steps: Vec<&str> = pattern.iter().filter_map(|step| step.to_str()).collect();
        let mut found = self.walk(Path::new(""), &steps, sources)?;
        // `k8s/*` means the manifests there, and `k8s/*.yml.in` means what it says.
        if given.as_os_str().as_encoded_bytes().ends_with(b"*") {
            found.retain(|path| is_manifest(path) || self.project.root.join(path).is_dir());
        }
        ensure!(!found.is_empty(), "{} matches no file", given.display());
        found.sort();
        Ok(found)
    }

    fn walk(&self, at: &Path, steps: &[&str], sources: &mut Sources) -> Result<Vec<PathBuf>> {
        let (step, rest) = match steps {
            [] => return Ok(vec![at.to_owned()]),
            _ if !self.project.root.join(at).is_dir() || self.excludes(at) => return Ok(Vec::new()),
            ["**"] => return Ok(vec![at.to_owned()]),
            [step, rest @ ..] => (*step, rest),
        };
        ensure!(at.iter().count() < MAX_DEPTH, "{} is over {MAX_DEPTH} folders deep", at.display());
        let mut found = if step == "**" { self.walk(at, rest, sources)? } else { Vec::new() };
        let pattern = compile(step)?;
        for path in sources.list(self.project, at)? {
            if step == "**" {
                // As in a shell, it follows no link.
                if !is_hidden(&path) && !self.project.root.join(&path).is_symlink() {
                    found.extend(self.walk(&path, steps, sources)?);
                }
            } else if pattern
                .matches_with(&path.file_name().unwrap_or_default().to_string_lossy(), AS_A_SHELL)
            {
                found.extend(self.walk(&path, rest, sources)?);
            }
        }
        Ok(found)
    }
}

fn is_glob(project: &Project, path: &Path) -> Result<bool> {
    if project.root.join(path).symlink_metadata().is_ok() {
        return Ok(false);
    }
    check_form(path)?;
    let is_glob = path.to_string_lossy().contains(['*', '?', '[']);
    if is_glob {
        compile(&path.to_string_lossy())?;
    }
    Ok(is_glob)
}

fn exclusion(project: &Project, path: &Path) -> Result<Pattern> {
    if is_glob(project, path)? {
        return compile(&normalize(path).to_string_lossy());
    }
    // The manifests go by their real paths, unless a link among them is what is excluded.
    let path = normalize(path);
    let folder = relative(project, path.parent().unwrap_or(&path))?;
    let real = folder.join(path.file_name().context("`exclude` names the whole project")?);
    compile(&Pattern::escape(&real.to_string_lossy()))
}

fn compile(pattern: &str) -> Result<Pattern> {
    Pattern::new(pattern)
        .map_err(|error| anyhow!(Unsupported(format!("{pattern} is not a glob: {}", error.msg))))
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

pub fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    matches!(extension.to_str(), Some("yaml" | "yml" | "json"))
}
