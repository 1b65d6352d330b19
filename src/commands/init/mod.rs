//! `init`: writes a xianyun.yaml for what the repository holds.

mod builds;
mod compose;
mod contents;
mod deployers;
mod draft;
mod first_check;
mod reader;
mod repository;
mod skaffold;
mod starlark;
mod tilt;

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use xianyun_cli_def::config::{Config, check_name};
use xianyun_cli_def::reports::InitReport;

use self::builds::Dockerfile;
use self::draft::{Draft, name_like};
use self::repository::Repository;
use crate::cluster::suitable_driver;
use crate::project::Project;
use crate::session::Session;
use crate::session::output::Report;
use crate::sys::budget::Budget;
use crate::sys::files;

const MAX_LEFT_OUT: usize = 30;

pub async fn command(session: &Session, name: Option<String>) -> Result<InitReport> {
    let file = session.new_project_file()?;
    let folder = file.parent().unwrap_or(&file);
    let name = name.unwrap_or_else(|| name_like(&folder.file_name().unwrap_or_default().to_string_lossy()));
    check_name(&name).map_err(|fault| anyhow!(fault))?;
    ensure!(file.symlink_metadata().is_err(), "{} already exists, and was left as it is", file.display());
    let root = folder.canonicalize().with_context(|| format!("cannot write {}", file.display()))?;
    let project = Project {
        config: Config::parse(&format!("{{version: 1, name: \"{name}\"}}"))?,
        file: root.join(file.file_name().unwrap_or_default()),
        root,
        text: "".into(),
        variables: Default::default(),
        fingerprint: String::new(),
        budget: Budget::default(),
        git: Default::default(),
        throwaway: None,
        checks_from: None,
    };
    let driver = suitable_driver().await;
    let mut draft = files::blocking(move || survey(&project)).await;
    let text = draft.text(&name, driver);
    Config::parse(&text).context("what was found makes no valid xianyun.yaml; write one by hand")?;
    create(&file, &text).with_context(|| format!("cannot write {}", file.display()))?;

    let Draft { builds, deployers, mut left_out } = draft;
    if let Some(more) = left_out.len().checked_sub(MAX_LEFT_OUT).filter(|more| *more > 1) {
        left_out.truncate(MAX_LEFT_OUT);
        left_out.push(format!("and {more} more"));
    }
    Ok(InitReport {
        file: file.display().to_string(),
        name,
        driver,
        builds: builds.into_iter().map(|build| build.0).collect(),
        deployers: deployers.into_iter().map(|deployer| deployer.0).collect(),
        left_out,
    })
}

/// A skaffold.yaml or a Tiltfile says what is wanted. What it does not cover is worked out from the files.
fn survey(project: &Project) -> Draft {
    let mut draft = Draft::default();
    skaffold::read(project, &mut draft);
    let has_all_builds = !draft.builds.is_empty();
    let described_in = if draft.is_empty() { "the Tiltfile" } else { "skaffold.yaml" };
    if draft.is_empty() {
        tilt::read(project, &mut draft);
    } else if project.root.join("Tiltfile").exists() {
        draft.leave_out("Tiltfile", "skaffold.yaml was read instead");
    }
    let repository = Repository::scan(&project.root);
    if repository.is_cut_short {
        draft.leave_out("the deepest folders", "the repository has too many files to look at them all");
    }
    let dockerfiles = Dockerfile::all(project, &repository);
    if draft.deployers.is_empty() {
        let is_built = |image: &str| dockerfiles.iter().any(|dockerfile| dockerfile.fit(image) > 0);
        deployers::choose(project, &repository, &is_built, &mut draft);
    } else {
        draft.leave_out(
            "other manifests and charts",
            format_args!("only those that {described_in} names were taken"),
        );
    }
    if !has_all_builds {
        compose::read(project, &mut draft);
        builds::choose(project, &dockerfiles, &mut draft);
    }
    draft.add_needs();
    draft
}

/// Writes the whole file or none, and never over another.
fn create(file: &Path, text: &str) -> Result<()> {
    let mut builder = tempfile::Builder::new();
    let mut new =
        builder.permissions(PermissionsExt::from_mode(0o666)).tempfile_in(file.parent().unwrap_or(file))?;
    new.write_all(text.as_bytes())?;
    match new.persist_noclobber(file) {
        Err(error) if error.error.kind() == ErrorKind::AlreadyExists => Err(anyhow!("it already exists")),
        other => Ok(other.map(drop)?),
    }
}

impl Report for InitReport {
    fn render(&self) -> String {
        let mut found = String::new();
        for (title, names) in [("Builds", &self.builds), ("Deployers", &self.deployers)] {
            if !names.is_empty() {
                found += &format!("\n{title}: {}", names.join(", "));
            }
        }
        if !self.left_out.is_empty() {
            found += &format!("\nLeft out:\n  {}", self.left_out.join("\n  "));
        }
        let gap = if found.is_empty() { ' ' } else { '\n' };
        format!("Wrote {}, with the {} driver.{found}{gap}Next: xianyun up", self.file, self.driver)
    }
}
