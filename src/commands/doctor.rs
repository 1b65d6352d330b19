//! `doctor`. It changes nothing, and works without a project.

use std::path::Path;

use anyhow::Result;
use rustix::fs::{Access, access};
use xianyun_cli_def::config::{ClusterConfig, Driver, Pods};
use xianyun_cli_def::reports::{DoctorReport, Finding, Level, State};

use crate::cluster::driver::{external, kind, native};
use crate::cluster::{Cluster, ports};
use crate::programs;
use crate::project::Project;
use crate::session::Session;
use crate::session::output::{self, Report};
use crate::sys::{paths, spawn};

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, subject: &str, level: Level, detail: impl Into<String>, fix: Option<&str>) {
        let (subject, detail, fix) = (subject.to_owned(), detail.into(), fix.map(str::to_owned));
        self.0.push(Finding { subject, level, detail, fix });
    }

    /// Notes what was found, or the error at the level `if_not`.
    fn check(&mut self, subject: &str, found: Result<String>, if_not: Level, fix: &str) {
        match found {
            Ok(detail) => self.add(subject, Level::Ok, detail, None),
            Err(error) => self.add(subject, if_not, format!("{error:#}"), Some(fix)),
        }
    }
}

pub async fn command(session: &Session) -> Result<u8> {
    let mut findings = Findings::default();
    let project = session.project();
    match &project {
        Ok(project) => check_project(&mut findings, project),
        Err(error) => findings.add("project", Level::Error, format!("{error:#}"), None),
    }
    findings.check(
        "state folder",
        paths::home().and_then(|home| writable(&home)),
        Level::Error,
        "set XIANYUN_HOME",
    );
    let wanted = project.map(|project| project.config.cluster).unwrap_or_default();
    check_programs(&mut findings, &wanted)?;
    match wanted.driver {
        Driver::Native => check_node(&mut findings, wanted.pods),
        Driver::Kind => {
            findings.check("kind", located("kind"), Level::Error, "go install sigs.k8s.io/kind@latest");
            let docker = kind::docker_answers().await.map(|()| "answers".to_owned());
            findings.check("docker", docker, Level::Error, "start Docker");
        }
        Driver::External => {}
    }
    let ready = findings.0.iter().all(|finding| finding.level != Level::Error);
    session.report(&DoctorReport { ready, findings: findings.0 })?;
    Ok(u8::from(!ready))
}

fn check_project(findings: &mut Findings, project: &Project) {
    let cluster = match Cluster::of(project) {
        Ok(cluster) => cluster,
        Err(error) => return findings.add("project", Level::Error, format!("{error:#}"), None),
    };
    findings.add("project", Level::Ok, project.file.display().to_string(), None);
    let wanted = &project.config.cluster;
    if wanted.driver == Driver::External {
        let trust = external::trust(&cluster).map(|trust| format!("{} at {}", trust.context, trust.server));
        findings.check("context", trust, Level::Error, "xianyun trust");
    }
    if !wanted.ports.is_empty() && matches!(cluster.recorded_state(), Ok(State::Absent | State::Stopped)) {
        let free = ports::ensure_free(wanted.ports.keys()).map(|()| "free".to_owned());
        findings.check("ports", free, Level::Error, "end what listens there, or choose another port");
    }
    if !project.config.repositories.is_empty() {
        findings.check("git", located("git"), Level::Warning, "apt-get install git");
    }
}

fn check_programs(findings: &mut Findings, wanted: &ClusterConfig) -> Result<()> {
    let is_native = wanted.driver == Driver::Native;
    let mut absent = Vec::new();
    let servers = programs::CONTROL_PLANE.into_iter().filter(|_| is_native);
    for program in servers.chain([&programs::KUBECTL, &programs::HELM]) {
        if program.at_hand()?.is_none() {
            absent.push(program.name);
        }
    }
    let names = absent.join(", ");
    if absent.is_empty() {
        findings.add("programs", Level::Ok, "at hand", None);
    } else if programs::can_fetch() {
        let cache = writable(&paths::cache()?).map(|cache| format!("{names} will be fetched into {cache}"));
        findings.check("programs", cache, Level::Error, "set XIANYUN_CACHE");
    } else {
        let level = if is_native { Level::Error } else { Level::Warning };
        let fix = "put them on PATH; `xianyun version` lists the versions";
        findings.add("programs", level, format!("{names} cannot be fetched for this platform"), Some(fix));
    }
    Ok(())
}

fn check_node(findings: &mut Findings, pods: Pods) {
    let level = match pods {
        Pods::Never => return,
        Pods::Auto => Level::Warning,
        Pods::Required => Level::Error,
    };
    match native::needs::find() {
        Ok(_) => findings.add("node", Level::Ok, "pods can run", None),
        Err(missing) => {
            for requirement in missing {
                findings.add(
                    "node",
                    level,
                    format!("pods need {}", requirement.what),
                    Some(&requirement.fix),
                );
            }
        }
    }
}

fn located(program: &str) -> Result<String> {
    Ok(spawn::find(program)?.display().to_string())
}

/// Whether the folder can be written, or else made.
fn writable(folder: &Path) -> Result<String> {
    let nearest = folder.ancestors().find(|above| above.exists()).unwrap_or(folder);
    anyhow::ensure!(
        nearest.is_dir() && access(nearest, Access::WRITE_OK).is_ok(),
        "cannot write in {}",
        nearest.display()
    );
    Ok(folder.display().to_string())
}

impl Report for DoctorReport {
    fn render(&self) -> String {
        let mut rows = Vec::new();
        for Finding { subject, level, detail, fix } in &self.findings {
            let fix = fix.iter().map(|fix| format!("fix: {fix}"));
            let mut heading = [level.to_string(), subject.clone()];
            for line in detail.lines().map(str::to_owned).chain(fix) {
                let [level, subject] = std::mem::take(&mut heading);
                rows.push([level, subject, line]);
            }
        }
        output::table(rows)
    }
}
