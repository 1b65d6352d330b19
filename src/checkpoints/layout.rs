//! Which parts of a folder belong in a checkpoint.

/// What a save and a restore do with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Saved and restored with all that is below it.
    Saved,
    /// A folder that is saved and restored, with those of its children that are.
    PartlySaved,
    /// A folder that stays in its place, while a restore replaces some of its children. It must be
    /// one that nobody untrusted can replace.
    Shared,
    /// Not saved, and deleted by a restore, since it describes the present.
    Dropped,
    /// Neither saved nor touched.
    Kept,
}

#[derive(Clone, Copy)]
pub struct Layout {
    /// Takes the steps of a path from the folder's top.
    pub role: fn(&[&[u8]]) -> Role,
    /// The folder whose files change all the time, so that only its log tells of a real change.
    pub objects: &'static str,
    /// The folder with one child for each volume.
    pub volumes: &'static str,
    /// The folder that a restore makes, with [`Self::IMAGES`] in it if the node lacks any.
    pub restored: &'static str,
    /// Whether this process can give files away. If not, all are its own, and are recorded as root's.
    pub has_owners: bool,
}

impl Layout {
    pub const IMAGES: &str = "images.tar";
    /// Beside that archive: the shared layers that it leaves out, as a JSON list with a list for each image.
    pub const STACKS: &str = "stacks.json";

    pub(super) fn role_of(&self, path: &[u8]) -> Role {
        (self.role)(&Vec::from_iter(path.split(|&byte| byte == b'/')))
    }
}

/// The rest of a path that lies below a folder.
pub(super) fn below<'a>(path: &'a [u8], folder: &str) -> Option<&'a [u8]> {
    path.strip_prefix(folder.as_bytes())?.strip_prefix(b"/")
}

pub(super) fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() }
}
