//! A temporary xianyun project.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::build::output;
use crate::client::isolated;

/// A project with its own cluster state, destroyed when this is dropped.
pub struct Project {
    program: PathBuf,
    cache: PathBuf,
    folder: TempDir,
}

impl Project {
    pub fn new(xianyun: &Path) -> Result<Self> {
        let program = xianyun.canonicalize().with_context(|| xianyun.display().to_string())?;
        Ok(Self { program, cache: cache()?, folder: tempfile::tempdir()? })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The folder of fetched programs.
    pub fn cache(&self) -> &Path {
        &self.cache
    }

    pub fn write(&self, file: &str, content: impl ToString) -> Result<()> {
        Ok(fs::write(self.path().join(file), content.to_string())?)
    }

    /// Writes xianyun.yaml, given all but its version and name.
    pub fn configure(&self, mut config: Value) -> Result<()> {
        (config["version"], config["name"]) = (1.into(), "bench".into());
        self.write("xianyun.yaml", config)
    }

    pub fn up(&self) -> Result<()> {
        eprintln!("Starting a cluster in {}", self.path().display());
        output(self.xianyun().arg("up")).map(drop)
    }

    pub fn xianyun(&self) -> Command {
        let folder = self.folder.path();
        let mut command = Command::new(&self.program);
        command
            .current_dir(folder)
            .env("XIANYUN_CONFIG", folder.join("xianyun.yaml"))
            .env("XIANYUN_CACHE", &self.cache)
            .env("XIANYUN_HOME", folder.join("home"))
            .env("XDG_STATE_HOME", folder.join("state"));
        command
    }

    /// The pinned kubectl itself: going through `xianyun kubectl` would add to its time.
    pub fn kubectl(&self) -> Result<Command> {
        output(self.xianyun().args(["kubectl", "version"]))?;
        let versions: Value = output(self.xianyun().args(["version", "--output=json"]))?.parse()?;
        let mut programs = versions["programs"].as_array().into_iter().flatten();
        let version =
            programs.find(|program| program["name"] == "kubectl").and_then(|it| it["version"].as_str());
        let package = format!("kubernetes-client-{}", version.context("xianyun pins no kubectl")?);
        let program = self.cache.join("programs").join(package).join("bin/kubectl");

        let kubeconfig = output(self.xianyun().args(["tool", "printenv", "KUBECONFIG"]))?;
        let mut kubectl = isolated(&program, self.folder.path());
        kubectl.env("KUBECONFIG", kubeconfig.trim_end());
        Ok(kubectl)
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if let Err(error) = output(self.xianyun().args(["destroy", "--yes"])) {
            self.folder.disable_cleanup(true);
            eprintln!("The cluster in {} is still there: {error}", self.folder.path().display());
        }
    }
}

/// Where xianyun usually keeps the programs that it fetches.
fn cache() -> Result<PathBuf> {
    let given = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let caches = given("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = given("XIANYUN_CACHE").or_else(|| Some(caches?.join("xianyun")));
    Ok(std::path::absolute(cache.context("there is no home folder; set XIANYUN_CACHE")?)?)
}
