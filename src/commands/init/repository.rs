//! The files of a repository that `init` looks at.

use std::fs;
use std::path::{Path, PathBuf};

use crate::deploy::source::manifests::is_manifest;

const MAX_ENTRIES: usize = 100_000;
const MAX_DEPTH: usize = 10;
const MAX_FILE_BYTES: u64 = 8 << 20;

/// Folders of other people's code, and of what was built.
const SKIPPED: [&str; 6] = ["node_modules", "vendor", "third_party", "target", "venv", "__pycache__"];

/// Folders whose files are seldom the application's own.
const ASIDE: [&str; 14] = [
    "doc", "docs", "e2e", "example", "examples", "extras", "fixtures", "hack", "sample", "samples", "test",
    "testdata", "testing", "tests",
];

/// Paths from the root, in order. Links are not followed, and hidden folders not entered.
#[derive(Default)]
pub struct Repository {
    pub dockerfiles: Vec<PathBuf>,
    /// The folders of charts, without their subcharts.
    pub charts: Vec<PathBuf>,
    /// The folders of kustomizations.
    pub kustomizations: Vec<PathBuf>,
    /// All other YAML and JSON outside the charts.
    pub documents: Vec<PathBuf>,
    /// Whether it holds more than was looked at.
    pub is_cut_short: bool,
}

impl Repository {
    pub fn scan(root: &Path) -> Self {
        let mut found = Self::default();
        let mut pending = std::collections::VecDeque::from([(PathBuf::new(), false)]);
        let mut seen = 0;
        while let Some((folder, in_chart)) = pending.pop_front() {
            let is_chart = !in_chart && root.join(&folder).join("Chart.yaml").is_file();
            found.charts.extend(is_chart.then(|| folder.clone()));
            let in_chart = in_chart || is_chart;
            for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
                seen += 1;
                if seen > MAX_ENTRIES {
                    found.is_cut_short = true;
                    return found.sorted();
                }
                let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else {
                    continue;
                };
                let path = folder.join(&name);
                if name.starts_with('.') || kind.is_symlink() {
                } else if kind.is_dir() {
                    if !SKIPPED.contains(&name.as_str()) && path.iter().count() < MAX_DEPTH {
                        pending.push_back((path, in_chart));
                    }
                } else if variant_of_dockerfile(&name).is_some() {
                    found.dockerfiles.push(path);
                } else if in_chart {
                } else if crate::deploy::source::kustomize::FILE_NAMES.contains(&name.as_str()) {
                    found.kustomizations.push(folder.clone());
                } else if is_manifest(&path) {
                    found.documents.push(path);
                }
            }
        }
        found.sorted()
    }

    fn sorted(mut self) -> Self {
        for paths in [&mut self.dockerfiles, &mut self.charts, &mut self.kustomizations, &mut self.documents]
        {
            paths.sort();
            paths.dedup();
        }
        self
    }
}

/// `api` for Dockerfile.api or api.Dockerfile, and nothing for a plain one. `None` for other files.
pub fn variant_of_dockerfile(name: &str) -> Option<String> {
    let name = name.to_lowercase().replace("containerfile", "dockerfile");
    let variant = match name.split_once("dockerfile")? {
        ("", "") => "",
        ("", after) => after.strip_prefix(['.', '-', '_'])?,
        (before, "") => before.strip_suffix('.')?,
        _ => return None,
    };
    let is_other_file =
        ["dockerignore", "md", "go", "rs", "py", "js", "ts"].contains(&variant.rsplit('.').next()?);
    (!is_other_file).then(|| variant.to_owned())
}

/// The folder of tests, examples or docs that a path lies in.
pub fn aside(path: &Path) -> Option<&Path> {
    let is_aside =
        |folder: &&Path| folder.file_name().and_then(|it| it.to_str()).is_some_and(|it| ASIDE.contains(&it));
    path.ancestors().filter(is_aside).last()
}

/// The text of a regular file that is not huge.
pub fn read_text(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
    crate::k8s::yaml::decode(&fs::read(path).ok()?).ok()
}

/// A path as xianyun.yaml has it.
pub fn text_of(path: &Path) -> String {
    if path.as_os_str().is_empty() { ".".to_owned() } else { path.display().to_string() }
}
