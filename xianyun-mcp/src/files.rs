//! Where an app's files are, and how the library reads and creates them.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::environment;

const MAX_TEXT_BYTES: u64 = 16 << 20;

/// The files that hold an app's settings, the system's first and then the user's, which wins.
///
/// These are `/etc/<app>/cli.json` and `~/.config/<app>/cli.json`; on Windows the first is under
/// `%PROGRAMDATA%`. The server reads only their `mcp` object, so a CLI can keep its own keys there.
pub fn config_files(app: &str) -> Vec<PathBuf> {
    let program_data = std::env::var_os("PROGRAMDATA").map(PathBuf::from);
    config_files_under(program_data, std::env::home_dir(), app)
}

/// [`config_files`], by the environment that the server was started with.
pub(crate) fn settings_files(app: &str) -> Vec<PathBuf> {
    config_files_under(environment::variable("PROGRAMDATA").map(PathBuf::from), environment::home(), app)
}

fn config_files_under(program_data: Option<PathBuf>, home: Option<PathBuf>, app: &str) -> Vec<PathBuf> {
    let system = if cfg!(windows) { program_data } else { Some("/etc".into()) };
    // A relative home would be the project folder, which the agent can edit.
    let folders = system.into_iter().chain(home.map(|home| home.join(".config")));
    folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join(app).join("cli.json")).collect()
}

/// The variable that moves the state folder, and where that is without it.
pub(crate) const STATE: (&str, &str) =
    if cfg!(windows) { ("LOCALAPPDATA", "AppData/Local") } else { ("XDG_STATE_HOME", ".local/state") };

pub(crate) fn state_folder(app: &str) -> Option<PathBuf> {
    Some(user_folder(STATE)?.join(app))
}

/// The folder that a variable names, if that is absolute, or else a folder below the home.
pub(crate) fn user_folder((variable, below_home): (&str, &str)) -> Option<PathBuf> {
    let named = environment::variable(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    named.or_else(|| Some(environment::home()?.join(below_home)))
}

/// The text of a file that a person may have edited, without its byte-order mark.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    Ok(read_verbatim(path)?.trim_start_matches('\u{feff}').to_owned())
}

pub(crate) fn read_verbatim(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?.take(MAX_TEXT_BYTES);
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    if file.limit() == 0 {
        return Err(io::Error::other(format!("the file is larger than {} MiB", MAX_TEXT_BYTES >> 20)));
    }
    Ok(text)
}

/// Opens a file for appending and reading, making it and its folder for their owner alone.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).append(true).create(true);
    let mut folders = DirBuilder::new();
    folders.recursive(true);
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        options.mode(0o600);
        folders.mode(0o700);
    }
    let file = match (options.open(path), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            folders.create(folder)?;
            options.open(path)?
        }
        (opened, _) => opened?,
    };
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.permissions().mode() & 0o077 != 0 {
            file.set_permissions(std::fs::Permissions::from_mode(0o600))?;
        }
    }
    Ok(file)
}
