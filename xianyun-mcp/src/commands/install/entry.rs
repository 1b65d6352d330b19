//! What an entry launches, which entries are this project's, and what a new one is called.

use std::env;
use std::path::{self, Path, PathBuf};

use super::Error;
use crate::environment;
use crate::program::Program;

/// Clients put the server's name before each tool's, and limit the two together to about 60 characters.
const MAX_FOLDER_IN_NAME: usize = 16;

/// A server in a client's configuration. What it lacks is empty.
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) command: String,
    pub(super) arguments: Vec<String>,
}

impl Entry {
    fn folder(&self) -> Option<&Path> {
        let mut rest = self.arguments.iter().skip_while(|word| !word.starts_with("--cwd"));
        rest.next()?.strip_prefix("--cwd=").or_else(|| rest.next().map(String::as_str)).map(Path::new)
    }
}

/// This executable, serving one project folder.
pub(super) struct Launch {
    pub(super) command: String,
    pub(super) folder: String,
    /// The name that the user asked for.
    pub(super) name: Option<String>,
    app: String,
    /// The arguments before `start`.
    server_words: Vec<String>,
}

impl Launch {
    pub(super) fn new(
        app: &str,
        program: &Program,
        folder: &Path,
        name: Option<String>,
    ) -> Result<Self, Error> {
        let executable = env::current_exe().map_err(Error::Executable)?;
        let folder = match folder.canonicalize() {
            // On Windows that would be a `\\?\` path, which many programs cannot run in.
            Ok(resolved) if cfg!(unix) => resolved,
            // A project that has been deleted can still be uninstalled.
            _ => path::absolute(folder).map_err(|source| Error::Folder { path: folder.into(), source })?,
        };
        let command = as_text(&link_on_path(&executable).unwrap_or(executable))?;
        let server_words = program.server_words().map(str::to_owned).collect();
        Ok(Self { command, folder: as_text(&folder)?, name, app: as_name(app), server_words })
    }

    pub(super) fn arguments(&self, settings: &[String]) -> Vec<String> {
        [&self.server_words, &["start".into(), "--cwd".into(), self.folder.clone()][..], settings].concat()
    }

    pub(super) fn is_started_by(&self, entry: &Entry) -> bool {
        let rest = entry.arguments.strip_prefix(self.server_words.as_slice());
        matches!(rest, Some([start, ..]) if start == "start" || start == "stdio")
    }

    /// Whether `entry` is this one, even if the user has renamed it or the executable has moved.
    pub(super) fn is(&self, entry: &Entry) -> bool {
        let is_this_app = match &self.name {
            Some(name) => entry.name == *name,
            None => {
                let unnumbered =
                    entry.name.rsplit_once('-').filter(|(_, number)| number.parse::<u32>().is_ok());
                Path::new(&entry.command).file_name() == Path::new(&self.command).file_name()
                    || [&self.app, &self.long_name()].contains(&&entry.name)
                    || unnumbered.is_some_and(|(name, _)| name == self.long_name())
            }
        };
        is_this_app && self.is_started_by(entry) && entry.folder() == Some(Path::new(&self.folder))
    }

    pub(super) fn free_name(&self, entries: &[Entry]) -> Result<String, Error> {
        let is_free = |name: &String| entries.iter().all(|entry| entry.name != *name);
        if let Some(name) = &self.name {
            return is_free(name).then(|| name.clone()).ok_or_else(|| Error::NameTaken(name.clone()));
        }
        let numbered = (2..).map(|number| format!("{}-{number}", self.long_name()));
        let mut names = [self.app.clone(), self.long_name()].into_iter().chain(numbered);
        Ok(names.find(is_free).expect("the numbers outlast the entries"))
    }

    /// A name picks its entry whatever folder that serves.
    pub(super) fn picks(&self, entry: &Entry) -> bool {
        self.name.as_ref().map_or_else(|| self.is(entry), |name| entry.name == *name)
    }

    fn long_name(&self) -> String {
        let folder = as_name(&Path::new(&self.folder).file_name().unwrap_or_default().to_string_lossy());
        let name = format!("{}-{}", self.app, &folder[..folder.len().min(MAX_FOLDER_IN_NAME)]);
        name.trim_end_matches('-').into()
    }
}

pub(super) fn parse_name(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || !name.chars().all(is_allowed_in_name) {
        return Err("clients take only letters, digits, `-` and `_` in a name");
    }
    Ok(name.into())
}

fn is_allowed_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '-' | '_')
}

fn as_name(text: &str) -> String {
    let words = text.split(|character| !is_allowed_in_name(character)).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-")
}

fn as_text(path: &Path) -> Result<String, Error> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.map(String::from).ok_or_else(|| Error::BadPath(path.into()))
}

/// A package manager's link on `PATH` outlives an upgrade, unlike the versioned file that it leads to.
fn link_on_path(executable: &Path) -> Option<PathBuf> {
    let (name, target) = (executable.file_name()?, executable.canonicalize().ok()?);
    env::split_paths(environment::variable("PATH")?)
        .map(|folder| folder.join(name))
        .find(|link| link.is_absolute() && link.canonicalize().is_ok_and(|resolved| resolved == target))
}
