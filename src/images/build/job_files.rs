//! The files that one run of buildah may copy. The command lists them, and the sandbox copies them, since only
//! it can mount a file system in memory. Making and deleting many small files on a disk takes far longer.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::context::view::File;

// In the job's folder.
pub const FOLDER: &str = "context";
const LIST: &str = "context.list";
const RACED: &str = "context.raced";

pub fn list(job: &Path, files: &[&File]) -> Result<()> {
    Ok(fs::write(job.join(LIST), postcard::to_extend(files, Vec::new())?)?)
}

/// Whether a file had changed by the time that it was copied.
pub fn has_raced(job: &Path) -> bool {
    job.join(RACED).exists()
}

/// Copies the files that are listed, if any are. Call it with mounts of the sandbox's own.
#[cfg(target_os = "linux")]
pub fn copy(job: &Path) -> Result<()> {
    use super::context::table::Table;
    use super::context::view;
    use crate::sys::{memory, namespaces};

    /// A file in memory takes whole pages, and about one more for its name and inode.
    const PAGE: u64 = 4096;
    /// Four builds may run at once, and must leave half of the memory.
    const SHARE: u64 = 8;

    if !job.join(LIST).exists() {
        return Ok(());
    }
    let (files, folder): (Vec<File>, _) =
        (postcard::from_bytes(&fs::read(job.join(LIST))?)?, job.join(FOLDER));
    crate::sys::files::create_private_dir(&folder)?;
    let bytes: u64 = files.iter().map(|file| file.size.next_multiple_of(PAGE) + PAGE).sum();
    if memory::available().is_some_and(|available| bytes <= available / SHARE) {
        namespaces::mount_new("tmpfs", &folder, "mode=700")?;
    }
    if !view::update(&folder, &Table::new(), &files)? {
        fs::write(job.join(RACED), "")?;
    }
    Ok(())
}
