//! `doctor`. It changes nothing, and works without a project.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};
use xianyun_cli_def::config::{ClusterConfig, Driver, Pods};
use xianyun_cli_def::reports::{DoctorReport, Finding, Level, State};

use crate::cluster::driver::native::needs::{self, Cgroups, Requirement};
use crate::cluster::driver::native::packages;
use crate::cluster::driver::{external, kind};
use crate::cluster::{Cluster, ports};
use crate::images::build::Builds;
use crate::programs::{self, Program, Version};
use crate::project::Project;
use crate::session::Session;
use crate::session::output::{self, Report};
use crate::sys::{paths, spawn};

#[derive(Default)]
struct Findings {
    all: Vec<Finding>,
    missing: Vec<Requirement>,
}

impl Findings {
    fn add(&mut self, subject: &str, level: Level, detail: impl Into<String>, fix: Option<&str>) {
        let (subject, detail, fix) = (subject.to_owned(), detail.into(), fix.map(str::to_owned));
        self.all.push(Finding { subject, level, detail, fix });
    }

    /// Notes what was found, or the error at the level `if_not`.
    fn check(&mut self, subject: &str, found: Result<String>, if_not: Level, fix: &str) {
        match found {
            Ok(detail) => self.add(subject, Level::Ok, detail, None),
            Err(error) => self.add(subject, if_not, format!("{error:#}"), Some(fix)),
        }
    }

    /// Notes what is missing, each as a sentence that starts with `who_needs`.
    fn lack(
        &mut self,
        subject: &str,
        level: Level,
        who_needs: &str,
        missing: impl IntoIterator<Item = Requirement>,
    ) {
        for each in missing {
            self.add(subject, level, format!("{who_needs} {}", each.what), Some(&each.fix));
            self.missing.push(each);
        }
    }
}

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
    match wanted.driver {
        Driver::Native => check_node(&mut findings, wanted.pods).await,
        Driver::Kind => check_kind(&mut findings).await,
        Driver::External => {}
    }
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
    if wanted.driver == Driver::External {
        let trust = external::trust(cluster).map(|trust| format!("{} at {}", trust.context, trust.server));
        findings.check("context", trust, Level::Error, "xianyun trust");
    }
    if matches!(cluster.recorded_state(), Ok(State::Absent | State::Stopped)) {
        let ingress = wanted.ingress.filter(|_| wanted.driver == Driver::Native);
        for (subject, ports) in
            [("ports", Vec::from_iter(wanted.ports.keys())), ("ingress", Vec::from_iter(&ingress))]
        {
            if !ports.is_empty() {
                let free = ports::ensure_free(ports).map(|()| "free".to_owned());
                findings.check(subject, free, Level::Error, "end what listens there, or choose another port");
            }
        }
    }
    if wanted.ingress.is_some() && wanted.driver != Driver::Native {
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
    let is_native = wanted.driver == Driver::Native;
    let mut absent = Vec::new();
    let servers = programs::CONTROL_PLANE.into_iter().filter(|_| is_native);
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
        let level = if is_native { Level::Error } else { Level::Warning };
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

async fn check_node(findings: &mut Findings, pods: Pods) {
    let level = match pods {
        Pods::Never => return,
        Pods::Auto => Level::Warning,
        Pods::Required => Level::Error,
    };
    let lacks_cgroups = match needs::find() {
        Ok(tools) => {
            let fit = needs::check_versions(&tools).await;
            let fit = fit.map(|containerd| format!("pods can run, on containerd {containerd}"));
            findings.check("node", fit, Level::Error, "upgrade it, or put a later one first on PATH");
            tools.cgroups == Cgroups::None
        }
        Err(missing) => {
            findings.lack("node", level, "pods need", missing);
            cfg!(target_os = "linux") && !rustix::process::geteuid().is_root()
        }
    };
    if lacks_cgroups {
        findings.lack("limits", Level::Warning, "memory and CPU limits need", needs::delegation().err());
    }
}

async fn check_kind(findings: &mut Findings) {
    let install = "go install sigs.k8s.io/kind@latest";
    match spawn::find("kind") {
        Ok(path) => {
            let version = Version::at_least(&path, kind::PINNED_FROM).await;
            let version = version.context("kind will choose the version of Kubernetes itself");
            let found = version.map(|version| format!("{} is version {version}", path.display()));
            findings.check("kind", found, Level::Warning, install);
        }
        Err(error) => findings.check("kind", Err(error), Level::Error, install),
    }
    let docker = kind::docker_answers().await.map(|()| "answers".to_owned());
    findings.check("docker", docker, Level::Error, "start Docker");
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
    match (wanted.driver, needs::find_for_builds()) {
        (Driver::Kind, _) => {}
        (Driver::Native | Driver::External, Ok(_)) if programs::can_fetch() => {
            findings.add("builds", Level::Ok, "buildah can run", None);
        }
        (Driver::Native, Err(missing)) => findings.lack("builds", Level::Warning, "builds need", missing),
        (Driver::Native, Ok(_)) => {
            findings.check("builds", located("buildah"), Level::Warning, "install buildah")
        }
        (Driver::External, _) => {
            let docker = kind::docker_answers().await.map(|()| "Docker answers".to_owned());
            findings.check("builds", docker, Level::Warning, "start Docker");
        }
    }
    if wanted.driver == Driver::External {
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
    let has_node = wanted.driver == Driver::Native && wanted.pods != Pods::Never;
    let builds_here = wanted.driver != Driver::Kind && !project.config.builds.is_empty();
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
