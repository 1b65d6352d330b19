//! Storing, locking and hashing files.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

/// The version of every JSON file in the state folder.
const FORMAT: u32 = 1;

/// Makes a folder, and its parents, for this user alone.
pub fn create_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create {}", path.display()))
}

/// Replaces a file in one step, for this user alone: a crash leaves the old or the new.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    replace(path, content.as_ref(), true)
}

fn replace(path: &Path, content: &[u8], waits_for_disk: bool) -> Result<()> {
    let write = || -> Result<()> {
        let folder = path.parent().context("it has no folder")?;
        create_private_dir(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        if waits_for_disk {
            file.as_file().sync_data()?;
        }
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Deletes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot delete {}", path.display())),
    }
}

/// Stores a struct as JSON, beside the format's version. A file that says so already is not touched.
pub fn store<T: Serialize>(path: &Path, value: &T) -> Result<()> {
    let json = versioned(value)?;
    if fs::read(path).is_ok_and(|stored| stored == json) { Ok(()) } else { write_private(path, json) }
}

/// As [`store`], without waiting for the disk. After a power cut the file may be damaged.
pub fn store_unsynced<T: Serialize>(path: &Path, value: &T) -> Result<()> {
    replace(path, &versioned(value)?, false)
}

fn versioned<T: Serialize>(value: &T) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        format: u32,
        #[serde(flatten)]
        value: &'a T,
    }
    let mut json = serde_json::to_vec_pretty(&Versioned { format: FORMAT, value })?;
    json.push(b'\n');
    Ok(json)
}

/// Reads what [`store`] wrote; `None` if there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let read = || -> Result<Option<T>> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let Header { format } = serde_json::from_slice(&bytes)?;
        ensure!(
            format == FORMAT,
            "it has format {format}, and this xianyun knows format {FORMAT}; upgrade xianyun"
        );
        Ok(Some(serde_json::from_slice(&bytes)?))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// As [`load`], but a file that is empty or garbled counts as missing. One of a newer format is
/// still an error.
pub fn load_unless_damaged<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match load(path) {
        Err(error) if error.is::<serde_json::Error>() => {
            tracing::debug!("{error:#}");
            Ok(None)
        }
        other => other,
    }
}

/// Does file work or hashing off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Takes the lock on a file, making it if need be; `None` while another holds it.
pub fn try_lock(path: &Path) -> Result<Option<File>> {
    let lock = || -> std::io::Result<Option<File>> {
        let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    };
    lock().with_context(|| format!("cannot lock {}", path.display()))
}

/// Waits for the lock on a file. It polls, so that the wait can be cancelled.
pub async fn lock(path: &Path) -> Result<File> {
    loop {
        // A file that its last holder deleted or renamed locks nobody out.
        if let Some(file) = try_lock(path)?
            && Some(file.metadata()?.ino()) == path.metadata().ok().map(|named| named.ino())
        {
            return Ok(file);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Whether a live process holds the lock on a file. Unlike a process id, this cannot go stale.
pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A user's file as text: UTF-8, or UTF-16 if its byte-order mark says so.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}

/// The last lines of a log, or nothing if it cannot be read.
pub fn tail(path: &Path, lines: usize) -> String {
    let read = || -> std::io::Result<Vec<u8>> {
        let mut file = File::open(path)?;
        let length = file.metadata()?.len();
        file.seek(SeekFrom::Start(length.saturating_sub(8 * 1024)))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    last_lines(&read().unwrap_or_default(), lines)
}

/// The last lines of a program's output.
pub fn last_lines(output: &[u8], count: usize) -> String {
    let text = String::from_utf8_lossy(output);
    let mut lines: Vec<&str> = text.trim_end().lines().rev().take(count).collect();
    lines.reverse();
    lines.join("\n")
}

/// The SHA-256 of a list of parts, in hex. Moving a byte from one part to the next changes it.
pub fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(hasher.finalize())
}

/// The SHA-256 of a file, in hex.
pub fn sha256(path: &Path) -> Result<String> {
    let hash = || -> std::io::Result<String> {
        let mut file = File::open(path)?;
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 256 * 1024];
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(hex::encode(hasher.finalize())),
                count => hasher.update(&buffer[..count]),
            }
        }
    };
    hash().with_context(|| format!("cannot read {}", path.display()))
}

/// The hex of a digest, if it is one.
pub fn sha256_of(digest: &str) -> Option<&str> {
    let is_hex = |hex: &&str| hex.len() == 64 && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    digest.strip_prefix("sha256:").filter(is_hex)
}

/// A temporary folder that only this user can enter.
pub fn scratch() -> Result<TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let private = fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("xianyun-").permissions(private).tempdir();
    folder.context("cannot make a temporary folder")
}

pub fn write_below(folder: &Path, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
    let file = folder.join(path);
    fs::create_dir_all(file.parent().unwrap_or(folder))?;
    fs::write(&file, bytes).with_context(|| format!("cannot write {}", file.display()))
}

/// Loads the files that match `pattern` in each release's folder of `tests/released/`, and asserts that
/// storing them again would lose nothing.
#[cfg(test)]
pub fn released<T: Serialize + DeserializeOwned>(pattern: &str) -> Vec<T> {
    let releases = glob::Pattern::escape(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released"));
    let open = |path: std::path::PathBuf| {
        let value: T = load(&path).unwrap().unwrap();
        let [before, after]: [serde_json::Map<_, _>; 2] =
            [fs::read(&path).unwrap(), versioned(&value).unwrap()]
                .map(|json| serde_json::from_slice(&json).unwrap());
        for (key, stored) in before.iter().filter(|(key, _)| *key != "format") {
            assert_eq!(after.get(key), Some(stored), "{key} in {}", path.display());
        }
        value
    };
    glob::glob(&format!("{releases}/*/{pattern}")).unwrap().map(Result::unwrap).map(open).collect()
}
