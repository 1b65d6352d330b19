//! What a build is made from: its Dockerfile, and the files of its context that are not ignored.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, ensure};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use xianyun_cli_def::config::Build;

use super::dockerfile::Dockerfile;
use crate::project::Project;
use crate::sys::paths;

const MAX_ENTRIES: usize = 1_000_000;
const MAX_TEXT_BYTES: u64 = 1024 * 1024;
/// A file can change again within this time and keep its timestamps.
const CLOCK_STEP: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Context {
    pub folder: PathBuf,
    pub dockerfile: Dockerfile,
    /// The patterns of its `.dockerignore`, cleaned as Docker does.
    pub patterns: Vec<String>,
    globs: GlobSet,
}

/// A digest of a context's content, with one of its files' metadata that spares reading them again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub content: String,
    metadata: Option<String>,
}

impl Context {
    pub fn read(project: &Project, build: &Build) -> Result<Self> {
        let folder = project.resolve(&build.context)?;
        ensure!(folder.is_dir(), "its context {} is not a folder", build.context.display());
        let file = build.dockerfile();
        let text =
            read_text(project, &file)?.with_context(|| format!("{} does not exist", file.display()))?;
        let dockerfile = Dockerfile::parse(&text, build.target.as_deref(), &build.args)?;

        let ignore_files = [
            file.with_added_extension("dockerignore"),
            build.context.join(".dockerignore"),
            build.context.join(".containerignore"),
        ];
        let text = ignore_files.iter().find_map(|file| read_text(project, file).transpose()).transpose()?;
        let patterns = patterns(&text.unwrap_or_default());
        let context = Self { folder, dockerfile, globs: globs(&patterns)?, patterns };

        for private in paths::kubeconfigs().into_iter().flatten().chain(paths::home()) {
            let real = private.canonicalize().unwrap_or_default();
            ensure!(
                !real.strip_prefix(&context.folder).is_ok_and(|inside| !context.is_ignored(inside)),
                "its context holds {}, which a build may not read; add that to .dockerignore",
                private.display()
            );
        }
        Ok(context)
    }

    pub fn is_ignored(&self, path: &Path) -> bool {
        is_ignored(&self.patterns, &self.globs, path)
    }

    /// Whether a `!` pattern could bring back something in this ignored folder.
    fn may_hold_exception(&self, folder: &Path) -> bool {
        self.patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(|pattern| {
            let plain = pattern.split('/').take_while(|step| !step.contains(['*', '?', '[', '\\']));
            plain.zip(folder).all(|(step, name)| name == step)
        })
    }

    /// Calls `visit` with each entry that is not ignored, in a fixed order. Links are not followed.
    fn walk(&self, mut visit: impl FnMut(&Path, &Metadata) -> Result<()>) -> Result<()> {
        let mut entries = walkdir::WalkDir::new(&self.folder).min_depth(1).sort_by_file_name().into_iter();
        let mut count = 0;
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let path = entry.path().strip_prefix(&self.folder)?;
            count += 1;
            ensure!(count <= MAX_ENTRIES, "its context holds over {MAX_ENTRIES} files; add to .dockerignore");
            if !self.is_ignored(path) {
                visit(path, &entry.path().symlink_metadata()?)?;
            } else if entry.file_type().is_dir() && !self.may_hold_exception(path) {
                entries.skip_current_dir();
            }
        }
        Ok(())
    }

    /// A digest of the files' metadata, and the time of the last change to any.
    pub fn metadata(&self) -> Result<(String, Duration)> {
        let (mut hasher, mut newest) = (Sha256::new(), Duration::ZERO);
        self.walk(|path, about| {
            let changed = Duration::new(about.ctime().unsigned_abs(), about.ctime_nsec() as u32);
            add(&mut hasher, path, about);
            // A folder's own times change with its ignored files too.
            if !about.is_dir() {
                newest = newest.max(changed);
                hasher.update(
                    [about.ino(), about.len(), changed.as_nanos() as u64]
                        .map(u64::to_le_bytes)
                        .as_flattened(),
                );
            }
            Ok(())
        })?;
        Ok((hex::encode(hasher.finalize()), newest))
    }

    /// Reads the files only if their metadata differ from those of `known`.
    pub fn fingerprint(&self, known: &Fingerprint) -> Result<Fingerprint> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?;
        let (metadata, newest) = self.metadata()?;
        // Some file systems count whole seconds, or pairs of them.
        let step = if newest.subsec_nanos() == 0 { Duration::from_secs(2) } else { CLOCK_STEP };
        let metadata = (now > newest + step).then_some(metadata);
        if metadata.is_some() && metadata == known.metadata {
            return Ok(known.clone());
        }

        let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 128 * 1024]);
        self.walk(|path, about| {
            add(&mut hasher, path, about);
            let real = self.folder.join(path);
            if about.is_symlink() {
                hasher.update(Sha256::digest(fs::read_link(real)?.as_os_str().as_encoded_bytes()));
            } else if about.is_file() {
                let mut file =
                    File::open(&real).with_context(|| format!("cannot read {}", real.display()))?;
                hasher.update(about.len().to_le_bytes());
                while let count @ 1.. = file.read(&mut buffer)? {
                    hasher.update(&buffer[..count]);
                }
            }
            Ok(())
        })?;
        Ok(Fingerprint { content: hex::encode(hasher.finalize()), metadata })
    }
}

fn add(hasher: &mut Sha256, path: &Path, about: &Metadata) {
    hasher.update(path.as_os_str().as_encoded_bytes());
    hasher.update([0]);
    hasher.update(about.mode().to_le_bytes());
}

/// A text file of the project; `None` if there is none.
fn read_text(project: &Project, path: &Path) -> Result<Option<String>> {
    let real = project.resolve(path)?;
    let Ok(about) = real.metadata() else { return Ok(None) };
    ensure!(
        about.is_file() && about.len() <= MAX_TEXT_BYTES,
        "{} must be a file of at most 1 MiB",
        path.display()
    );
    let text = String::from_utf8(fs::read(real)?);
    text.map(Some).with_context(|| format!("{} is not UTF-8 text; save it as UTF-8", path.display()))
}

fn patterns(text: &str) -> Vec<String> {
    let clean = |line: &str| {
        let (mark, pattern) = line.trim().strip_prefix('!').map_or(("", line), |rest| ("!", rest));
        let mut steps = Vec::new();
        for step in pattern.trim().split('/') {
            match step {
                "" | "." => {}
                ".." if steps.last().is_some_and(|last| *last != "..") => drop(steps.pop()),
                step => steps.push(step),
            }
        }
        (!steps.is_empty()).then(|| format!("{mark}{}", steps.join("/")))
    };
    text.trim_start_matches('\u{feff}')
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(clean)
        .collect()
}

fn globs(patterns: &[String]) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        // To Docker, braces are plain characters, and `**.log` matches at any depth.
        let mut glob = pattern.trim_start_matches('!').replace('{', "[{]").replace('}', "[}]");
        if glob.starts_with("**") && !matches!(glob.as_bytes().get(2), None | Some(b'/')) {
            glob.insert_str(1, "*/");
        }
        let glob = GlobBuilder::new(&glob).literal_separator(true).backslash_escape(true).build();
        set.add(glob.with_context(|| format!("its .dockerignore has the bad pattern {pattern:?}"))?);
    }
    Ok(set.build()?)
}

/// The last pattern that matches the path, or a folder above it, decides.
fn is_ignored(patterns: &[String], globs: &GlobSet, path: &Path) -> bool {
    let steps = path.ancestors().filter(|step| !globs.is_empty() && !step.as_os_str().is_empty());
    steps.flat_map(|step| globs.matches(step)).max().is_some_and(|last| !patterns[last].starts_with('!'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_docker() {
        let patterns = patterns(
            "\u{feff}# notes\r\n./build/\r\n\r\n*.md\n!README.md\n**/*.pyc\n**.log\n/docs\n! docs/api\n{a,b}\n",
        );
        let globs = globs(&patterns).unwrap();
        for ignored in ["build/a/b", "x.md", "a.pyc", "a/b/c.pyc", "a/b.log", "docs/a", "{a,b}"] {
            assert!(is_ignored(&patterns, &globs, Path::new(ignored)), "{ignored}");
        }
        for kept in ["src/build", "src/x.md", "README.md", "docs/api/a", "a", "# notes"] {
            assert!(!is_ignored(&patterns, &globs, Path::new(kept)), "{kept}");
        }
    }
}
