//! The normal form that buildah gets: a short Dockerfile for one layer, with no variable, pattern or
//! stage left in it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::dockerfile::Variables;
use super::dockerfile::step::{Mount, MountType, Run, Transfer};
use crate::cluster::machine::needs;
use crate::sys::files;

/// The snapshot that has no files.
pub const SCRATCH: &str = "scratch";
/// Where a step finds the variables that hold secrets.
const SECRET_VARIABLES: &str = "/dev/pipes/variables";

#[derive(Clone, Default)]
pub struct Layer {
    /// The snapshot below it.
    pub from: String,
    pub lines: Vec<String>,
    pub args: Vec<(String, String)>,
    /// The content of `secret0`, `secret1` and so on.
    pub secrets: Vec<Vec<u8>>,
    /// The folders `view0`, `view1` and so on.
    pub views: Vec<PathBuf>,
    /// Digests of the files that it reads from the host.
    pub inputs: Vec<String>,
    pub has_network: bool,
}

/// Quoted so that buildah, or a shell, expands nothing in it.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}

/// buildah takes the escapes off a flag, and then reads it as any other word.
pub fn flag(name: &str, value: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-=,:".contains(c);
    if value.chars().all(is_plain) {
        return format!("--{name}={value}");
    }
    let escaped = quoted(value)
        .chars()
        .flat_map(|c| (c.is_ascii() && !is_plain(c)).then_some('\\').into_iter().chain([c]))
        .collect::<String>();
    format!("--{name}={escaped}")
}

/// A JSON list in which buildah can see no here-document.
fn list(words: &[String]) -> String {
    json!(words).to_string().replace('<', "\\u003c")
}

pub fn is_octal(mode: &str) -> bool {
    mode.bytes().all(|byte| matches!(byte, b'0'..=b'7'))
}

impl Layer {
    pub fn on(snapshot: &str) -> Self {
        Self { from: snapshot.to_owned(), ..Self::default() }
    }

    /// Equal for layers that come out the same, whichever build or cluster wants them.
    pub fn key(&self) -> String {
        let text = json!([self.from, self.lines, self.args, self.inputs]).to_string();
        files::digest([text.as_bytes()].into_iter().chain(self.secrets.iter().map(Vec::as_slice)))
    }

    pub fn dockerfile(&self) -> String {
        // So that the next layer inherits no user, and no folder that buildah would make again.
        format!("FROM {}\n{}\nWORKDIR /\nUSER 0\n", self.from, self.lines.join("\n"))
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            self.lines.iter().all(|line| !line.contains('\n')),
            "a line break in a name or path is not supported"
        );
        Ok(())
    }

    /// Makes a folder as a user, and goes there.
    pub fn enter(&mut self, folder: &Path, user: &str) {
        self.lines.push(format!("USER {}", quoted(if user.is_empty() { "0" } else { user })));
        self.lines.push(format!("WORKDIR {}", quoted(&folder.to_string_lossy())));
    }

    /// A `COPY` or `ADD` with the transfer's destination, owner and octal mode.
    pub fn copy(&mut self, start: &str, transfer: &Transfer, sources: &[String]) {
        let mut words = vec![start.to_owned()];
        words.extend((!transfer.owner.is_empty()).then(|| flag("chown", &transfer.owner)));
        words.extend(
            (!transfer.mode.is_empty() && is_octal(&transfer.mode)).then(|| flag("chmod", &transfer.mode)),
        );
        words.push(list(&Vec::from_iter(sources.iter().chain([&transfer.destination]).map(|it| quoted(it)))));
        self.lines.push(words.join(" "));
    }

    /// The options of a mount of a file with this content, which reaches no layer.
    pub fn secret_mount(&mut self, content: &[u8], target: &str) -> String {
        self.secrets.push(content.to_vec());
        format!("type=secret,id=secret{},target={target}", self.secrets.len() - 1)
    }

    /// A script that root runs with the machine's busybox, for what buildah cannot do with modes. It finds that
    /// program in `$0`.
    pub fn busybox(&mut self, script: &str, arguments: &[&str], mut mounts: Vec<String>) -> Result<()> {
        const BUSYBOX: &str = "/dev/pipes/busybox";
        let busybox = needs::static_busybox().context("its mode needs a static busybox on this machine")?;
        mounts.push(self.secret_mount(&std::fs::read(busybox)?, BUSYBOX) + ",mode=0755");
        let command = [BUSYBOX, "sh", "-c", script, BUSYBOX].into_iter().chain(arguments.iter().copied());
        let command = command.map(str::to_owned).collect();
        self.run(
            &Run { command, workdir: "/".into(), is_offline: true, ..Run::default() },
            mounts,
            "",
            &Variables::new(),
        );
        Ok(())
    }

    /// A `RUN`, on a snapshot that sets these variables itself. `exports` are secret variables, for a shell.
    pub fn run(&mut self, run: &Run, mut mounts: Vec<String>, exports: &str, inherited: &Variables) {
        self.enter(&run.workdir, &run.user);
        for (name, value) in &run.variables {
            match inherited.get(name) {
                Some(old) if old == value => {}
                Some(_) => self.lines.push(format!("ENV {}={}", quoted(name), quoted(value))),
                // Unlike ENV, this stays out of the snapshot, and can hold any text.
                None => {
                    self.lines.push(format!("ARG {}", quoted(name)));
                    self.args.push((name.clone(), value.clone()));
                }
            }
        }
        let mut command = run.command.clone();
        if let Some((path, text)) = &run.script {
            mounts.push(self.secret_mount(text.as_bytes(), path) + ",mode=0755");
        }
        if !exports.is_empty() {
            mounts.push(self.secret_mount(exports.as_bytes(), SECRET_VARIABLES) + ",mode=0444");
            let script = format!(". {SECRET_VARIABLES} && exec \"$@\"");
            command.splice(..0, ["/bin/sh", "-c", &script, "sh"].map(str::to_owned));
        }
        let mut words = vec!["RUN".to_owned()];
        words.extend(mounts.iter().map(|mount| flag("mount", mount)));
        words.extend(run.is_offline.then(|| "--network=none".to_owned()));
        words.push(list(&command));
        self.lines.push(words.join(" "));
        self.has_network = !run.is_offline;
    }
}

/// A mount's options besides its type, source and target, as buildah spells them. `locked` are the caches
/// that the step's earlier mounts lock.
pub fn options_of(mount: &Mount, locked: &mut BTreeSet<String>) -> String {
    let mut options = Vec::new();
    for (name, value) in &mount.options {
        options.push(match name.as_str() {
            "size" => format!("tmpfs-size={}", value.to_lowercase().trim_end_matches(['b', 'i'])),
            _ => format!("{name}={value}"),
        });
    }
    match mount.kind {
        MountType::Secret | MountType::Ssh => {}
        MountType::Bind => options.push(if mount.is_read_only { "ro" } else { "rw" }.to_owned()),
        MountType::Cache | MountType::Tmpfs => options.extend(mount.is_read_only.then(|| "ro".to_owned())),
    }
    if let Some(id) = mount.cache() {
        options.push(format!("id={id}"));
        // buildah has no `private`, and `locked` also keeps two steps out of one folder. It would wait for itself
        // if a step locked one folder twice.
        let owner = mount.options.iter().filter(|(name, _)| name == "uid" || name == "gid");
        let folder = json!([id, BTreeSet::from_iter(owner.filter(|(_, number)| number != "0"))]).to_string();
        options.extend((!mount.is_shared && locked.insert(folder)).then(|| "sharing=locked".to_owned()));
    }
    options.iter().map(|option| format!(",{option}")).collect()
}
