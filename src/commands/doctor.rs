//! `doctor`. It changes nothing, and works without a project.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};
use xianyun_cli_def::config::{ClusterConfig, Pods};
use xianyun_cli_def::reports::{DoctorReport, Finding, Level, State};

use crate::cluster::machine::findings::Findings;
use crate::cluster::machine::needs::{self, Requirement};
use crate::cluster::machine::{docker, packages};
use crate::cluster::{BuildsWith, Capabilities, Cluster, ports};
use crate::images::build::Builds;
use crate::programs::{self, Program, Version};
use crate::project::Project;
use crate::session::Session;
use crate::session::output::{self, Report};
use crate::sys::{paths, spawn};

pub async fn command(session: &Session) -> Result<DoctorReport> {
    let mut findings = Findings::default();
    let project = session.project();
    let home = paths::home().and_then(|home| paths::ensure_own_state(&home).and_then(|()| writable(&home)));
    let mut cluster = None;
    match project.as_ref().map(|project| (project, home.is_ok().then(|| Cluster::of(project)).transpose())) {
        Ok((project, Ok(found))) => {
            findings.add("project", Level::Ok, project.file.display().to_string(), None);
            cluster = found;
        }
        Ok((_, Err(error))) => findings.add("project", Level::Error, format!("{error:#}"), None),
        Err(error) => findings.add("project", Level::Error, format!("{error:#}"), None),
    }
    findings.check("state folder", home, Level::Error, "set XIANYUN_HOME");
    let wanted = project.as_ref().map(|project| project.config.cluster.clone()).unwrap_or_default();
    check_programs(&mut findings, &wanted).await?;
    Cluster::examine_machine(&wanted, &mut findings).await;
    if let (Ok(project), Some(cluster)) = (&project, &cluster) {
        check_project(&mut findings, project, cluster);
        check_builds(&mut findings, project, cluster).await;
        check_network(&mut findings, project, cluster);
    }
    let ready = findings.all.iter().all(|finding| finding.level != Level::Error);
    let command = needs::one_command(&findings.missing);
    Ok(DoctorReport { ready, findings: findings.all, command })
}

fn check_project(findings: &mut Findings, project: &Project, cluster: &Cluster) {
    let wanted = &project.config.cluster;
    let can = Capabilities::of(wanted.driver);
    if let Some(trust) = cluster.trust().transpose() {
        let trust = trust.map(|trust| format!("{} at {}", trust.context, trust.server));
        findings.check("context", trust, Level::Error, "xianyun trust");
    }
    // A secondary cluster takes other ports where these are not free.
    if !cluster.is_secondary() && matches!(cluster.recorded_state(), Ok(State::Absent | State::Stopped)) {
        let ingress = wanted.ingress.filter(|_| can.serves_ingress);
        for (subject, ports) in
            [("ports", Vec::from_iter(wanted.ports.keys())), ("ingress", Vec::from_iter(&ingress))]
        {
            if !ports.is_empty() {
                let free = ports::ensure_free(ports).map(|()| "free".to_owned());
                findings.check(subject, free, Level::Error, "end what listens there, or choose another port");
            }
        }
    }
    if wanted.ingress.is_some() && !can.serves_ingress {
        let fix = "deploy an ingress controller; with kind, `ports` reaches its node port";
        findings.add("ingress", Level::Warning, "only the `native` driver serves `ingress`", Some(fix));
    }
    if !project.config.repositories.is_empty() {
        match located("git") {
            Ok(path) => findings.add("git", Level::Ok, path, None),
            Err(_) if cfg!(target_os = "linux") => {
                let git = Requirement::install("git", vec![packages::GIT]);
                findings.lack("git", Level::Warning, "`repositories` needs", [git]);
            }
            Err(error) => findings.check("git", Err(error), Level::Warning, "install git"),
        }
    }
}

async fn check_programs(findings: &mut Findings, wanted: &ClusterConfig) -> Result<()> {
    let runs_servers = Capabilities::of(wanted.driver).runs_control_plane;
    let mut absent = Vec::new();
    let servers = programs::CONTROL_PLANE.into_iter().filter(|_| runs_servers);
    for program in servers.chain([&programs::KUBECTL, &programs::HELM]) {
        match program.at_hand()? {
            None => absent.push(program.name),
            Some(path) if !programs::can_fetch() => {
                let fix = format!("put {} {} first on PATH", program.name, program.version());
                findings.check(program.name, like_the_pin(program, &path).await, Level::Warning, &fix);
            }
            Some(_) => {}
        }
    }
    let names = absent.join(", ");
    if absent.is_empty() {
        findings.add("programs", Level::Ok, "at hand", None);
    } else if programs::can_fetch() {
        let cache = writable(&paths::cache()?).map(|cache| format!("{names} will be fetched into {cache}"));
        findings.check("programs", cache, Level::Error, "set XIANYUN_CACHE");
    } else {
        let level = if runs_servers { Level::Error } else { Level::Warning };
        let fix = "put them on PATH; `xianyun version` lists the versions";
        findings.add("programs", level, format!("{names} cannot be fetched for this platform"), Some(fix));
    }
    Ok(())
}

/// Refuses a program from PATH of another major version than the pin, or over one minor version older.
async fn like_the_pin(program: &Program, path: &Path) -> Result<String> {
    let pinned = Version::find_in(program.version()).context("the pin has no version")?;
    let found = Version::of(path).await?;
    let said = format!("{} is version {found}", path.display());
    ensure!(found.0 == pinned.0 && found.1 + 1 >= pinned.1, "{said}, and xianyun is made for {pinned}");
    Ok(said)
}

/// What only stops a `deploy` is a warning, since `up` works all the same.
async fn check_builds(findings: &mut Findings, project: &Project, cluster: &Cluster) {
    let (builds, wanted) = (&project.config.builds, &project.config.cluster);
    if builds.is_empty() {
        return;
    }
    for name in builds.keys() {
        if let Err(error) = Builds::check(project, name) {
            findings.add("builds", Level::Warning, format!("{name}: {error:#}"), None);
        }
    }
    let can = Capabilities::of(wanted.driver);
    match (can.builds_with, needs::find_for_builds()) {
        (BuildsWith::Docker, _) => {}
        (_, Ok(_)) if programs::can_fetch() => {
            findings.add("builds", Level::Ok, "buildah can run", None);
        }
        (BuildsWith::Buildah, Err(missing)) => {
            findings.lack("builds", Level::Warning, "builds need", missing)
        }
        (BuildsWith::Buildah, Ok(_)) => {
            findings.check("builds", located("buildah"), Level::Warning, "install buildah")
        }
        (BuildsWith::BuildahOrDocker, _) => {
            let docker = docker::docker_answers().await.map(|()| "Docker answers".to_owned());
            findings.check("builds", docker, Level::Warning, "start Docker");
        }
    }
    if !can.loads_images {
        let fix = match wanted.registry {
            Some(_) => "check `cluster.registry`, `cluster.network` and `docker login`",
            None => "set `cluster.registry` in xianyun.yaml",
        };
        findings.check(
            "registry",
            crate::images::build::check_registry(project, cluster).await,
            Level::Warning,
            fix,
        );
    }
}

fn check_network(findings: &mut Findings, project: &Project, cluster: &Cluster) {
    let wanted = &project.config.cluster;
    if !wanted.network {
        return;
    }
    if cluster.has_network() {
        findings.add("network", Level::Ok, "allowed", None);
    } else {
        findings.add("network", Level::Warning, "nobody has allowed it yet", Some("`xianyun up` asks"));
    }
    let can = Capabilities::of(wanted.driver);
    let has_node = can.runs_control_plane && wanted.pods != Pods::Never;
    let builds_here = can.builds_with != BuildsWith::Docker && !project.config.builds.is_empty();
    if cfg!(target_os = "linux") && (has_node || builds_here) {
        let level = if has_node { Level::Error } else { Level::Warning };
        findings.lack("network", level, "`network: true` needs", needs::tun_obstacle());
    }
}

fn located(program: &str) -> Result<String> {
    Ok(spawn::find(program)?.display().to_string())
}

/// Whether the folder can be written, or else made.
fn writable(folder: &Path) -> Result<String> {
    let nearest = folder.ancestors().find(|above| above.exists()).unwrap_or(folder);
    ensure!(
        nearest.is_dir() && access(nearest, Access::WRITE_OK).is_ok(),
        "cannot write in {}",
        nearest.display()
    );
    let disk = rustix::fs::statvfs(nearest)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize) >> 20;
    // Less than etcd takes at once for one file of its log. Some file systems report no size at all.
    ensure!(
        free >= 64 || disk.f_blocks == 0,
        "the disk is full: {free} MiB are left for {}; free some",
        folder.display()
    );
    Ok(folder.display().to_string())
}

impl Report for DoctorReport {
    fn has_failed(&self) -> bool {
        !self.ready
    }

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
        let command =
            self.command.iter().map(|command| format!("\n\nOne command sets this machine up:\n{command}"));
        output::table(rows).trim_end().to_owned() + &String::from_iter(command)
    }
}
