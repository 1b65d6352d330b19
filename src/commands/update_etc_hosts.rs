//! `update-etc-hosts`: one marked block for each project. Every other byte of the file stays.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xianyun_cli_def::consequence;
use xianyun_cli_def::reports::HostsReport;

use crate::cluster::Cluster;
use crate::project::Project;
use crate::session::output::Report;
use crate::session::{Impact, Session};

fn hosts_file() -> Result<PathBuf> {
    let given = std::env::var_os("XIANYUN_HOSTS_FILE").filter(|given| !given.is_empty());
    Ok(std::path::absolute(given.unwrap_or_else(|| "/etc/hosts".into()))?)
}

/// A change to the hosts file.
struct Edit {
    old_lines: Vec<String>,
    new_lines: Vec<String>,
    content: Vec<u8>,
}

impl Edit {
    fn plan(content: &[u8], project: &Project, remove: bool) -> Result<Self> {
        let name = &project.config.name;
        let (begin, end) = (format!("# BEGIN xianyun {name}"), format!("# END xianyun {name}"));
        let (bom, content) = content.split_at(if content.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 });
        let lines: Vec<&[u8]> = content.split_inclusive(|&byte| byte == b'\n').collect();
        let places = |marker: &str| -> Vec<usize> {
            (0..lines.len())
                .filter(|&index| lines[index].trim_ascii().eq_ignore_ascii_case(marker.as_bytes()))
                .collect()
        };
        let (before, inside, after) = match (&places(&begin)[..], &places(&end)[..]) {
            ([], []) => (&lines[..], &[][..], &[][..]),
            (&[first], &[last]) if first < last => {
                (&lines[..first], &lines[first + 1..last], &lines[last + 1..])
            }
            _ => bail!("it must have `{begin}` once and then `{end}` once, or neither; fix it by hand"),
        };

        let mut new_lines: Vec<String> = Vec::new();
        for hostname in project.config.hostnames.iter().filter(|_| !remove) {
            let line = format!("127.0.0.1 {}", hostname.to_ascii_lowercase());
            if !new_lines.contains(&line) {
                new_lines.push(line);
            }
        }
        let newline = if lines.first().is_some_and(|line| line.ends_with(b"\r\n")) { "\r\n" } else { "\n" };
        let mut content = [bom, &before.concat()].concat();
        if !new_lines.is_empty() {
            if before.last().is_some_and(|line| !line.ends_with(b"\n")) {
                content.extend(newline.bytes());
            }
            for line in [&begin].into_iter().chain(&new_lines).chain([&end]) {
                content.extend(line.bytes().chain(newline.bytes()));
            }
        }
        content.extend(after.concat());
        let old_lines =
            inside.iter().map(|line| String::from_utf8_lossy(line.trim_ascii()).into_owned()).collect();
        Ok(Self { old_lines, new_lines, content })
    }

    fn impact(&self, project: &Project, file: &Path) -> Impact {
        let mut impact = Impact::new(project).detail("File", file.display().to_string());
        for line in &self.new_lines {
            impact = impact.detail(if self.old_lines.contains(line) { "Keep" } else { "Add" }, line);
        }
        for line in self.old_lines.iter().filter(|line| !line.is_empty() && !self.new_lines.contains(line)) {
            impact = impact.detail("Remove", line);
        }
        impact
    }
}

pub fn review(project: &Project, remove: bool) -> Result<Impact> {
    // The block goes by the project's name, so that name must not be another folder's.
    Cluster::ignoring_conflicts(project)?;
    let file = hosts_file()?;
    let plan = || {
        let content = fs::read(&file)?;
        let edit = Edit::plan(&content, project, remove)?;
        if edit.content != content {
            // Nobody should be asked to approve what is bound to fail.
            open(&file, project, remove)?;
        }
        anyhow::Ok(edit.impact(project, &file))
    };
    plan().with_context(|| format!("cannot update {}", file.display()))
}

pub fn command(session: &Session, remove: bool, yes: bool) -> Result<HostsReport> {
    let project = session.project()?;
    let confirmed = review(&project, remove)?;
    session.confirm(consequence::UPDATE_ETC_HOSTS, &confirmed, yes)?;
    let path = hosts_file()?;
    let apply = || {
        // The lock keeps two projects from writing over each other's block.
        let mut locked = File::open(&path)?;
        locked.lock()?;
        let mut content = Vec::new();
        locked.read_to_end(&mut content)?;
        let edit = Edit::plan(&content, &project, remove)?;
        confirmed.ensure_same(&edit.impact(&project, &path))?;
        let changed = edit.content != content;
        if changed {
            rewrite(&open(&path, &project, remove)?, &content, &edit.content)?;
        }
        anyhow::Ok(HostsReport { file: path.display().to_string(), lines: edit.new_lines, changed })
    };
    apply().with_context(|| format!("cannot update {}", path.display()))
}

/// Changes the file in place, since in a container it is a mount point and cannot be replaced.
/// Blank lines pad it meanwhile, so that it is a whole hosts file after each step, and a full disk
/// shows before any line is overwritten.
fn rewrite(file: &File, old: &[u8], new: &[u8]) -> io::Result<()> {
    let length = old.len().max(new.len());
    let mut padded = new.to_vec();
    padded.resize(length, b'\n');
    let write = || {
        file.write_all_at(&vec![b'\n'; length - old.len()], old.len() as u64)?;
        file.sync_all()?;
        file.write_all_at(&padded, 0)?;
        file.set_len(new.len() as u64)?;
        file.sync_all()
    };
    write().inspect_err(|_| {
        let _ = file.write_all_at(old, 0);
        let _ = file.set_len(old.len() as u64);
    })
}

fn open(path: &Path, project: &Project, remove: bool) -> Result<File> {
    match File::options().write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let mut words = vec!["sudo".to_owned()];
            if path != Path::new("/etc/hosts") {
                words.extend(["env".to_owned(), format!("XIANYUN_HOSTS_FILE={}", path.display())]);
            }
            words.push(std::env::current_exe()?.display().to_string());
            words.extend([
                "--config".to_owned(),
                project.file.display().to_string(),
                "update-etc-hosts".to_owned(),
            ]);
            words.extend(remove.then(|| "--remove".to_owned()));
            bail!(
                "this user may not write it. A person can run: {}",
                shlex::try_join(words.iter().map(String::as_str))?
            )
        }
        other => Ok(other?),
    }
}

impl Report for HostsReport {
    fn render(&self) -> String {
        let verdict = if self.changed { "is updated" } else { "was up to date" };
        let lines: String = self.lines.iter().map(|line| format!("\n  {line}")).collect();
        format!("{} {verdict}.{lines}", self.file)
    }
}
