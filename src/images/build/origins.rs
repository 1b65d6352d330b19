//! From a path that a running program names, back to the project's file.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use glob::Pattern;

use super::build_of;
use super::context::{Context, clean};
use super::dockerfile::Stage;
use super::dockerfile::step::{Supplier, Transfer};
use crate::project::Project;
use crate::sys::paths::normalize;

/// Folders that hold nothing but libraries, wherever they are.
pub(super) const LIBRARY_FOLDERS: [&str; 7] =
    ["node_modules", "site-packages", "dist-packages", "third_party", "_vendor", ".cargo", ".git"];
/// Beside one of these, `vendor` holds libraries. Elsewhere it may be about vendors.
const PACKAGE_FILES: [&str; 6] =
    ["go.mod", "Gemfile", "composer.json", "Cargo.toml", "package.json", "requirements.txt"];
const MAX_LISTED: usize = 100_000;
/// How much of one file, and of all together, is searched for a text.
const MAX_TEXT_BYTES: u64 = 256 * 1024;
const MAX_TEXTS_BYTES: u64 = 16 * 1024 * 1024;
/// How many places one path is looked for in, over all stages and builds.
const MAX_PLACES: usize = 1000;

/// Where the files of one build's image come from.
pub struct Origins<'a> {
    project: &'a Project,
    build: &'a str,
    context: Context,
    stages: BTreeMap<usize, Stage>,
    /// The context's files that are no library's.
    files: OnceLock<Vec<PathBuf>>,
}

/// The places that have been looked in: a build, its stage, and a path there.
type Seen = HashSet<(String, usize, PathBuf)>;

impl<'a> Origins<'a> {
    /// `None` if no build makes that image.
    pub fn of(project: &'a Project, image: &str) -> Option<Self> {
        let build = build_of(project, image)?;
        let context = Context::read(project, &project.config.builds[build]).ok()?;
        Some(Self { project, build, stages: context.outline.stages.clone(), context, files: OnceLock::new() })
    }

    /// The file, from the project's folder, that a path in the image was copied from. A library's file gives `None`.
    pub fn source_of(&self, path: &str) -> Option<PathBuf> {
        let path = normalize(Path::new(path));
        let found = if path.is_absolute() { self.in_any_stage(&path) } else { self.relative(&path) }?;
        Some(self.project.resolve(found).ok()?.strip_prefix(&self.project.root).ok()?.to_owned())
    }

    /// The image's working directory, unless that is the root or comes from an image that is pulled.
    pub fn workdir(&self) -> Option<PathBuf> {
        let stage = self.stages.values().next_back()?;
        match (&stage.workdirs[..], &stage.base) {
            ([_], Supplier::Image(base)) => {
                let base = Self::of(self.project, base)?;
                base.stages.values().next_back()?.workdirs.last().cloned()
            }
            (workdirs, _) => workdirs.last().cloned(),
        }
        .filter(|folder| folder.parent().is_some())
    }

    /// The small text files of the context that are no library's and no prose, each by its path from the
    /// project's folder.
    pub fn texts(&self) -> Vec<(String, String)> {
        let mut room = MAX_TEXTS_BYTES;
        let read = |file: &PathBuf| {
            let is_prose = file.extension().is_some_and(|it| it == "md" || it == "rst");
            let path = self
                .project
                .resolve(self.own(file).filter(|_| !is_prose && !self.context.is_ignored(file))?)
                .ok()?;
            room =
                room.checked_sub(Some(path.metadata().ok()?.len()).filter(|size| *size <= MAX_TEXT_BYTES)?)?;
            Some((
                path.strip_prefix(&self.project.root).ok()?.display().to_string(),
                fs::read_to_string(&path).ok()?,
            ))
        };
        self.files().iter().filter_map(read).collect()
    }

    /// A compiled program names the paths of the stage in which it was compiled.
    fn in_any_stage(&self, path: &Path) -> Option<PathBuf> {
        let mut seen = Seen::new();
        self.stages.keys().rev().find_map(|&stage| self.in_stage(stage, path, &mut seen))
    }

    fn in_stage(&self, index: usize, path: &Path, seen: &mut Seen) -> Option<PathBuf> {
        if seen.len() >= MAX_PLACES || !seen.insert((self.build.to_owned(), index, path.to_owned())) {
            return None;
        }
        let stage = &self.stages[&index];
        for transfer in stage.transfers().rev() {
            for before in transfer
                .sources
                .iter()
                .rev()
                .flat_map(|source| self.before(transfer, &clean(Path::new(source)), path))
            {
                let found = match &transfer.from {
                    Supplier::Context => self.own(&before).filter(|_| !self.context.is_ignored(&before)),
                    other => self.in_supplier(other, &Path::new("/").join(before), seen),
                };
                if found.is_some() {
                    return found;
                }
            }
        }
        self.in_supplier(&stage.base, path, seen)
    }

    fn in_supplier(&self, supplier: &Supplier, path: &Path, seen: &mut Seen) -> Option<PathBuf> {
        match supplier {
            Supplier::Context | Supplier::Scratch => None,
            Supplier::Stage(index) => self.in_stage(*index, path, seen),
            Supplier::Image(image) => {
                let other = Self::of(self.project, image)?;
                other.in_stage(*other.stages.keys().next_back()?, path, seen)
            }
        }
    }

    /// What a path may have been at the supplier, before one of a transfer's sources was copied.
    fn before(&self, transfer: &Transfer, source: &Path, path: &Path) -> Vec<PathBuf> {
        let Ok(inside) = path.strip_prefix(&transfer.destination) else { return Vec::new() };
        let matches =
            |path: &Path| Pattern::new(&source.to_string_lossy()).is_ok_and(|it| it.matches_path(path));
        if transfer.keeps_parents {
            return Vec::from_iter(inside.ancestors().any(matches).then(|| inside.to_owned()));
        }
        let mut sources = vec![source.to_owned()];
        if matches!(transfer.from, Supplier::Context) && source.to_string_lossy().contains(['*', '?', '[']) {
            let pattern = Path::new(&Pattern::escape(&self.context.folder.to_string_lossy())).join(source);
            let found = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
            sources =
                found.filter_map(|it| Some(it.strip_prefix(&self.context.folder).ok()?.to_owned())).collect();
        }
        // A file gets the destination's name or keeps its own, and a folder gives its content.
        let each = |source: PathBuf| match inside.iter().count() {
            0 => vec![source],
            1 if source.ends_with(inside) => vec![source.join(inside), source],
            _ => vec![source.join(inside)],
        };
        sources.into_iter().flat_map(each).collect()
    }

    /// A path from the working directory, or the end of one: a Java package, or what Go shortens.
    fn relative(&self, path: &Path) -> Option<PathBuf> {
        let is_shortened = path
            .extension()
            .is_some_and(|it| ["go", "java", "kt", "scala", "groovy"].iter().any(|x| it == *x));
        if !is_shortened {
            let mut workdirs = self.stages.values().rev().flat_map(|stage| stage.workdirs.iter().rev());
            return workdirs.find_map(|workdir| self.in_any_stage(&normalize(&workdir.join(path))));
        }
        let namesakes = self.files().iter().filter(|file| file.file_name() == path.file_name());
        let mut fitting: Vec<_> = namesakes.filter(|file| self.goes_by(file, path)).collect();
        if fitting.len() > 1 {
            // The context may hold other programs too.
            let transfers = || self.stages.values().flat_map(Stage::transfers);
            let copied =
                || transfers().filter(|it| matches!(it.from, Supplier::Context)).flat_map(|it| &it.sources);
            fitting.retain(|file| copied().any(|source| file.starts_with(clean(Path::new(source)))));
        }
        let [file] = fitting[..] else { return None };
        self.own(file)
    }

    /// Whether the runtime could call a file of the context by this path.
    fn goes_by(&self, file: &Path, path: &Path) -> bool {
        let declared = |file: &Path, keyword: &str| {
            let text = fs::read_to_string(self.project.resolve(self.context.folder.join(file)).ok()?).ok()?;
            let mut lines = text.trim_start_matches('\u{feff}').lines();
            let name = lines
                .find_map(|line| line.strip_prefix(keyword))?
                .split([';', ' '])
                .find(|it| !it.is_empty());
            name.map(str::to_owned)
        };
        if file.extension().is_none_or(|it| it != "go") {
            // A source file's folder need not be named after its package.
            let package = declared(file, "package ").unwrap_or_default().replace('.', "/");
            return path.parent() == Some(Path::new(&package));
        }
        // `-trimpath` puts the module's name in place of its folder.
        let in_module = |folder: &Path| {
            Some(
                Path::new(&declared(&folder.join("go.mod"), "module ")?)
                    .join(file.strip_prefix(folder).ok()?),
            )
        };
        let workdirs = self.stages.values().flat_map(|stage| &stage.workdirs);
        file.ancestors().skip(1).find_map(in_module).is_some_and(|it| it == path)
            || workdirs.into_iter().any(|workdir| workdir.join(file).ends_with(path))
    }

    fn files(&self) -> &[PathBuf] {
        self.files.get_or_init(|| {
            let entries = walkdir::WalkDir::new(&self.context.folder).into_iter();
            let entries = entries.filter_entry(|it| it.depth() == 0 || !holds_libraries(it.path()));
            let files = entries.flatten().take(MAX_LISTED).filter(|it| it.file_type().is_file());
            files
                .filter_map(|it| Some(it.path().strip_prefix(&self.context.folder).ok()?.to_owned()))
                .collect()
        })
    }

    /// The whole path of a file of the context, unless it is a library's.
    fn own(&self, file: &Path) -> Option<PathBuf> {
        let whole = self.context.folder.join(file);
        let mut folders = whole.ancestors().skip(1).take_while(|folder| *folder != self.context.folder);
        // `pip install --target` leaves its records beside the packages.
        let has_records = |folder: &Path| {
            let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries.any(|entry| entry.path().extension().is_some_and(|it| it == "dist-info"))
        };
        (whole.is_file() && !folders.any(|folder| holds_libraries(folder) || has_records(folder)))
            .then_some(whole)
    }
}

fn holds_libraries(folder: &Path) -> bool {
    LIBRARY_FOLDERS.iter().any(|name| folder.ends_with(name))
        || folder.ends_with("vendor") && PACKAGE_FILES.iter().any(|name| folder.with_file_name(name).exists())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::files::write_below;

    /// What each path leads to in the image `shop/api`, whose context is `api`. A file may be `PATH=TEXT`.
    fn sources<const N: usize>(dockerfile: &str, files: &[&str], paths: [&str; N]) -> [String; N] {
        let folder = tempfile::tempdir().unwrap();
        let config = "version: 1\nname: shop\nbuilds:\n  api: {image: shop/api, context: api}\n  \
                      base: {image: shop/base, context: base}\n";
        write_below(folder.path(), "xianyun.yaml", config).unwrap();
        write_below(folder.path(), "api/Dockerfile", dockerfile).unwrap();
        for file in files {
            let (path, text) = file.split_once('=').unwrap_or((file, ""));
            write_below(folder.path(), path, text).unwrap();
        }
        let project = Project::load(&folder.path().join("xianyun.yaml")).unwrap();
        paths.map(|path| {
            Origins::of(&project, "shop/api:0123")
                .and_then(|it| it.source_of(path))
                .unwrap_or_default()
                .display()
                .to_string()
        })
    }

    #[test]
    fn a_path_is_followed_through_workdir_and_each_form_of_copy() {
        let dockerfile = "FROM node\nARG DIR=srv\nENV HOME=/$DIR\nWORKDIR ${HOME}\nWORKDIR app\nCOPY src/ lib/\n\
                          COPY --chown=1 main.js ./\nCOPY [\"old.js\", \"/bin/new.js\"]\nADD jobs/*.js /jobs/\n";
        let files = ["api/src/a/b.js", "api/main.js", "api/old.js", "api/jobs/c.js", "api/lib/a/b.js"];
        let paths = [
            "/srv/app/lib/a/b.js",
            "/srv/app/main.js",
            "/bin/new.js",
            "/jobs/c.js",
            "lib/a/b.js",
            "/other/main.js",
        ];
        let expected = ["api/src/a/b.js", "api/main.js", "api/old.js", "api/jobs/c.js", "api/src/a/b.js", ""];
        assert_eq!(sources(dockerfile, &files, paths), expected);
        let from_windows = format!("\u{feff}{}", dockerfile.replace('\n', "\r\n\r\n"));
        assert_eq!(sources(&from_windows, &files, paths), expected);
    }

    #[test]
    fn a_later_copy_wins_and_an_ignored_file_was_never_copied() {
        let dockerfile = "FROM a\nCOPY . /app\nCOPY prod/settings.py /app/\n";
        let files = ["api/settings.py", "api/prod/settings.py", "api/local.py", "api/.dockerignore=local.py"];
        assert_eq!(
            sources(dockerfile, &files, ["/app/settings.py", "/app/local.py"]),
            ["api/prod/settings.py", ""]
        );
    }

    #[test]
    fn a_path_is_followed_through_stages_and_other_builds() {
        let dockerfile = "FROM golang AS Build\nWORKDIR src/app\nCOPY . .\nFROM a AS unused\nCOPY . /x\n\
                          FROM shop/base\nCOPY --from=build /go/src/app/scripts /opt\n";
        let files = ["api/main.go", "api/scripts/a.py", "base/Dockerfile=FROM a\nCOPY . /lib", "base/b.py"];
        let found =
            sources(dockerfile, &files, ["/go/src/app/main.go", "/opt/a.py", "/lib/b.py", "/x/main.go"]);
        assert_eq!(found, ["api/main.go", "api/scripts/a.py", "base/b.py", ""]);
    }

    #[test]
    fn a_library_that_was_copied_in_is_no_source() {
        let paths = [
            "node_modules/a/i.js",
            "vendor/b/b.go",
            "deps/c/c.py",
            "lib/vendor/prices.go",
            "../xianyun.yaml",
        ];
        let files = paths.map(|path| format!("api/{path}"));
        let mut files: Vec<&str> = files[..4].iter().map(String::as_str).collect();
        files.extend(["api/go.mod", "api/deps/c-1.dist-info/RECORD"]);
        let paths = paths.map(|path| format!("/app/{path}"));
        let found = sources("FROM a\nCOPY . /app", &files, paths.each_ref().map(String::as_str));
        assert_eq!(found, ["", "", "", "api/lib/vendor/prices.go", ""]);
    }

    #[test]
    fn a_class_is_found_by_its_package() {
        let files = [
            "api/src/main/java/com/shop/Main.java=package com.shop;",
            "api/src/Prices.kt=package com.shop\r\n",
        ];
        let paths = ["com/shop/Main.java", "com/shop/Prices.kt", "org/library/Main.java"];
        let found = sources("FROM a\nCOPY app.jar /", &files, paths);
        assert_eq!(found, ["api/src/main/java/com/shop/Main.java", "api/src/Prices.kt", ""]);
    }

    #[test]
    fn a_shortened_go_path_is_found_unless_it_fits_two_files() {
        let files =
            ["api/go.mod=module example.com/shop\n", "api/main.go", "api/tool/main.go", "api/db/server.go"];
        let paths = ["example.com/shop/main.go", "server.go", "app/main.go", "main.go", "net/http/server.go"];
        let found = sources("FROM a\nWORKDIR /app\nCOPY . .", &files, paths);
        assert_eq!(found, ["api/main.go", "api/db/server.go", "api/main.go", "", ""]);
    }
}
