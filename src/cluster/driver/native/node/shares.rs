//! Keeps the approved host paths mounted in the node's root, and no others.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, mkdirat, openat};

use super::root::Root;
use crate::cluster::host_paths::{Approvals, HostPath, HostPaths, IfMissing};
use crate::sys::mounts::Tree;
use crate::sys::namespaces::{mount_new, path_of};

pub struct Shares {
    /// For a node whose ids are shifted, its user namespace.
    shifted_ids: Option<File>,
    /// xianyun's own folders, which stay hidden inside a host path.
    private: Vec<PathBuf>,
    wanted: HostPaths,
    /// The device and inode that each name shows.
    mounted: BTreeMap<PathBuf, (u64, u64)>,
}

impl Shares {
    pub fn new(shifted_ids: Option<File>, private: Vec<PathBuf>) -> Self {
        Self { shifted_ids, private, wanted: HostPaths::new(), mounted: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    /// Takes in the approvals as they are now, and makes what they say to make.
    pub fn follow(&mut self, dir: &Path, root: &Root) -> Result<()> {
        self.wanted = Approvals::load(dir)?.outermost();
        self.wanted.retain(|_, path| !self.private.iter().any(|own| path.real.starts_with(own)));
        for HostPath { real, if_missing } in self.wanted.values() {
            // Its pods then wait for it, as they do for any path that is missing.
            if let Err(error) = open(real, *if_missing) {
                eprintln!("cannot open the host path {}: {error}", real.display());
            }
        }
        self.maintain(root)
    }

    /// Follows a path that appears, goes or is replaced, as an editor's saving or a build replaces it.
    pub fn maintain(&mut self, root: &Root) -> Result<()> {
        let find = |(name, HostPath { real, .. }): (&PathBuf, &HostPath)| {
            let file = open(real, IfMissing::Wait).ok()?;
            let about = file.metadata().ok()?;
            Some((name.clone(), (file, (about.dev(), about.ino()))))
        };
        let found = BTreeMap::from_iter(self.wanted.iter().filter_map(find));
        let is_stale = |name: &PathBuf, shown: &mut _| found.get(name).is_none_or(|(_, now)| now != shown);
        for (name, _) in self.mounted.extract_if(.., is_stale) {
            root.unmount(&name).with_context(|| format!("cannot take {} from the node", name.display()))?;
        }
        for (name, (file, identity)) in found {
            if !self.mounted.contains_key(&name) {
                self.mount(root, &name, &file)
                    .with_context(|| format!("cannot give the node {}", name.display()))?;
                self.mounted.insert(name, identity);
            }
        }
        Ok(())
    }

    fn mount(&self, root: &Root, name: &Path, file: &File) -> Result<()> {
        let mut tree = Tree::copy(&path_of(file))?;
        if let Some(Err(error)) = self.shifted_ids.as_ref().map(|namespace| tree.map_ids(namespace)) {
            eprintln!("in {}, pods have only the rights of other users: {error}", name.display());
        }
        for own in self.private.iter().filter_map(|own| own.strip_prefix(&self.wanted[name].real).ok()) {
            tree = root.amend(tree, |top| hide(top, own))?;
        }
        root.mount(tree, name, file.metadata()?.is_dir())
    }
}

/// Covers a folder. Each one on the way to it becomes a mount, which cannot be renamed to make room for
/// a forged one.
fn hide(top: &Path, relative: &Path) -> Result<()> {
    let mut path = top.to_owned();
    for step in relative {
        path.push(step);
        Tree::copy(&path)?.attach(&path)?;
    }
    mount_new("tmpfs", &path, "ro")
}

/// Follows no link: a pod may have written in a folder on the way.
fn open(path: &Path, if_missing: IfMissing) -> io::Result<File> {
    let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut file = File::open("/")?;
    let mut steps = path.iter().skip(1).peekable();
    while let Some(step) = steps.next() {
        // If it cannot be made and is not there, opening it fails.
        let _ = match (if_missing, steps.peek()) {
            (IfMissing::MakeFolder, _) => mkdirat(&file, step, Mode::from(0o755)),
            (IfMissing::MakeFile, None) => {
                openat(&file, step, flags | OFlags::CREATE | OFlags::EXCL, Mode::from(0o644)).map(drop)
            }
            _ => Ok(()),
        };
        file = openat(&file, step, flags | OFlags::PATH, Mode::empty())?.into();
        if file.metadata()?.is_symlink() {
            return Err(io::Error::other("a link has come into it since it was approved"));
        }
    }
    Ok(file)
}
