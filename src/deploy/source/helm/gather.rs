//! Copying a helm deployer's files out of the project.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use xianyun_cli_def::config::Helm;

use super::dependencies;
use super::ignore::Rules;
use super::layout::{ChartSource, Folder, Place};
use crate::deploy::source::files::{MAX_DEPTH, Sources, Unsupported, existing};
use crate::k8s::yaml;
use crate::project::Project;

pub fn gather(project: &Project, config: &Helm, sources: &mut Sources) -> Result<ChartSource> {
    let mut folders = BTreeMap::new();
    let place = match config.remote() {
        Some(remote) => Place::Remote(remote),
        None => {
            let path = local_chart(project, &config.chart)?;
            sources.entries.push(path.clone());
            if project.root.join(&path).is_dir() {
                add_folder(project, &path, sources, &mut folders, 0)?;
                Place::Folder(path)
            } else {
                sources.add_file(project, &path)?;
                Place::Archive(path)
            }
        }
    };
    let mut values = Vec::new();
    for path in &config.values {
        let path = existing(project, path)?;
        sources.add_file(project, &path)?;
        sources.entries.push(path.clone());
        values.push(path);
    }
    let set = config.set.iter().map(|(key, value)| set_flag(key, value)).collect();
    Ok(ChartSource { place, values, set, release: config.release.clone(), folders })
}

/// Where a chart in the project is. `bitnami/redis` is what helm's users type for one that is not.
pub fn local_chart(project: &Project, chart: &Path) -> Result<PathBuf> {
    let first = chart.iter().next().unwrap_or_default();
    match existing(project, chart) {
        Err(error)
            if chart.iter().count() <= 2
                && !project.root.join(first).exists()
                && !error.is::<Unsupported>() =>
        {
            bail!(
                "{error:#}; for a chart in a repository, give its name alone, with `repository` and `version`"
            )
        }
        other => other,
    }
}

fn add_folder(
    project: &Project,
    root: &Path,
    sources: &mut Sources,
    folders: &mut BTreeMap<PathBuf, Folder>,
    depth: usize,
) -> Result<()> {
    ensure!(depth < MAX_DEPTH, "{} depends on itself, or charts nest over {MAX_DEPTH} deep", root.display());
    let is_chart = project.root.join(root).join("Chart.yaml").exists();
    ensure!(is_chart, "{} is not a chart: it has no Chart.yaml", Path::new(".").join(root).display());
    let ignore_file = root.join(".helmignore");
    let rules = match project.root.join(&ignore_file).exists() {
        true => yaml::decode(sources.add_file(project, &ignore_file)?).and_then(|text| Rules::parse(&text)),
        false => Rules::parse(""),
    };
    let rules = rules.with_context(|| ignore_file.display().to_string())?;
    let wanted = |path: &Path, is_folder: bool| {
        !path.ends_with(".git") && !rules.ignores(path.strip_prefix(root).unwrap_or(path), is_folder)
    };
    let mut folder = Folder { files: sources.add_tree(project, root, &wanted)?, ..Folder::default() };

    let declared = dependencies::declared(|name| sources.files.get(&root.join(name)).map(Vec::as_slice));
    for dependency in declared.with_context(|| root.display().to_string())? {
        let Some(address) = dependency.repository.strip_prefix("file://") else { continue };
        if !folder.files.iter().any(|file| dependency.may_be_in(file.strip_prefix(root).unwrap_or(file))) {
            let linked = existing(project, &root.join(address))
                .with_context(|| format!("{}: the dependency {}", root.display(), dependency.name))?;
            if !folders.contains_key(&linked) {
                add_folder(project, &linked, sources, folders, depth + 1)?;
            }
            folder.links.insert(dependency.repository, linked);
        }
    }
    folders.insert(root.to_owned(), folder);
    Ok(())
}

/// Each value gets the flag that keeps its type: through JSON, a million would print as `1e+06`.
fn set_flag(key: &str, value: &Value) -> String {
    match value {
        Value::String(text) => {
            format!(
                "--set-string={key}={}",
                text.replace('\\', r"\\").replace(',', r"\,").replace('{', r"\{")
            )
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => format!("--set={key}={value}"),
        Value::Array(_) | Value::Object(_) => format!("--set-json={key}={value}"),
    }
}
