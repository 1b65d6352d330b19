//! The files and folders that a project is built and deployed from.

use std::path::{Path, PathBuf};

use super::DeployerSnapshot;
use crate::project::Project;
use crate::sys::paths::normalize;

/// From the project's folder, its own file included.
pub fn of(project: &Project) -> Vec<PathBuf> {
    let names = project.config.deployers.keys();
    let mut inputs = with(project, &Vec::from_iter(names.map(|name| DeployerSnapshot::read(project, name))));
    inputs.extend(project.file.file_name().map(PathBuf::from));
    inputs.iter().map(|path| normalize(path)).collect()
}

/// What the project's file names, for a caller that has read the deployers already.
pub fn with(project: &Project, deployers: &[DeployerSnapshot]) -> Vec<PathBuf> {
    let config = &project.config;
    let mut inputs = Vec::new();
    for deployer in deployers {
        match deployer.sources() {
            Ok(sources) => inputs.extend(sources.files.keys().chain(&sources.entries).cloned()),
            // What is missing may turn up anywhere.
            Err(_) => inputs.push(PathBuf::new()),
        }
        inputs.extend(deployer.config.manifests.iter().map(|pattern| before_wildcards(pattern)));
    }
    for build in config.builds.values() {
        let dockerfile = build.dockerfile();
        inputs.extend([build.context.clone(), dockerfile.with_added_extension("dockerignore"), dockerfile]);
        inputs.extend(build.secrets.values().map(|secret| secret.file.clone()));
    }
    let of_checks = config.checks.values().flat_map(|check| check.files());
    inputs.extend(of_checks.chain(&config.env_file).chain(&config.cluster.images).cloned());
    inputs
}

fn before_wildcards(pattern: &Path) -> PathBuf {
    pattern.iter().take_while(|step| !step.to_string_lossy().contains(['*', '?', '[', '{'])).collect()
}
