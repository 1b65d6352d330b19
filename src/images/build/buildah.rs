//! Building with the pinned buildah. Each cluster has an image store of its own, so one project's
//! layers and cache mounts are never another's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use tempfile::TempDir;
use xianyun_cli_def::config::Build;

use super::context::Context;
use super::dockerfile::BuildError;
use super::sandbox::Job;
use super::transcript::Transcript;
use crate::cluster::Cluster;
use crate::cluster::machine::needs::{self, BuildTools};
use crate::cluster::machine::subordinate_files::remove_tree;
use crate::images::oci::{self, Descriptor};
use crate::images::reference::sha256_of;
use crate::images::store::Store;
use crate::k8s::json::Fields;
use crate::programs;
use crate::session::Session;
use crate::sys::{files, spawn};

/// Beyond either, the store is emptied before the next build.
const MAX_STORE_BYTES: i64 = 20 << 30;
const MAX_STORE_LAYERS: usize = 2000;

// Places inside the sandbox.
const STORE: &str = "/var/lib/containers";
const JOB: &str = "/run/job";
const INPUT: &str = "/run/input";

pub struct Buildah {
    tools: BuildTools,
    folder: PathBuf,
    program: PathBuf,
    libraries: Vec<PathBuf>,
    pasta: Option<PathBuf>,
}

/// Where a cluster's builder keeps its images.
pub fn folder(cluster: &Cluster) -> PathBuf {
    cluster.dir().join("builder")
}

fn driver() -> &'static str {
    if needs::snapshotter() == "overlayfs" { "overlay" } else { "vfs" }
}

/// Whether the store in this folder holds an image.
pub fn has_image(folder: &Path, id: &str) -> bool {
    !id.is_empty() && folder.join(format!("storage/{}-images/{id}", driver())).exists()
}

impl Buildah {
    /// Fetches buildah, and clears up after earlier builds. Call it with the cluster's lock held.
    pub async fn open(tools: BuildTools, cluster: &Cluster, session: &Session) -> Result<Self> {
        let libraries =
            futures_util::future::try_join_all(programs::BUILDAH_LIBRARIES.iter().map(|it| it.path(session)));
        let (program, libraries) = tokio::try_join!(programs::BUILDAH.path(session), libraries)?;
        let pasta = if cluster.has_network() { Some(programs::PASTA.path(session).await?) } else { None };
        let buildah = Self { tools, folder: folder(cluster), program, libraries, pasta };

        let layers = buildah.listing("layers");
        if layers.len() > MAX_STORE_LAYERS
            || layers.iter().map(|layer| layer["diff-size"].count()).sum::<i64>() > MAX_STORE_BYTES
        {
            session.progress("emptying the build cache, which is full");
            remove_tree(&buildah.folder).await?;
        }
        remove_tree(&buildah.folder.join("jobs")).await?;
        if !buildah.listing("containers").is_empty() {
            // A build was cut off. Only its cache mounts are worth keeping.
            buildah.run(&buildah.job()?, None, &["rm", "--all"]).await?.into_result()?;
            for entry in fs::read_dir(buildah.folder.join("tmp"))?.flatten() {
                if !entry.file_name().to_string_lossy().starts_with("buildah-cache") {
                    remove_tree(&entry.path()).await?;
                }
            }
        }
        Ok(buildah)
    }

    /// The store's own list of its layers or containers.
    fn listing(&self, kind: &str) -> Vec<Value> {
        let read = |name: String| {
            let bytes = fs::read(self.folder.join(format!("storage/{}-{kind}/{name}.json", driver())))
                .unwrap_or_default();
            serde_json::from_slice::<Vec<Value>>(&bytes).unwrap_or_default()
        };
        [read(kind.to_owned()), read(format!("volatile-{kind}"))].concat()
    }

    /// A folder for one run's files, with buildah's configuration in it.
    fn job(&self) -> Result<TempDir> {
        for part in ["jobs", "tmp"] {
            files::create_private_dir(&self.folder.join(part))?;
        }
        let job = TempDir::new_in(self.folder.join("jobs"))?;
        let write = |name: &str, content: String| files::write_below(job.path(), name, content);
        let storage = format!(
            "[storage]\ndriver = {:?}\ngraphroot = \"{STORE}/storage\"\nrunroot = \"{STORE}/run\"\n",
            driver()
        );
        write("storage.conf", storage)?;
        // No line of the host's hosts file, and no limit that only root of the machine could set.
        let containers =
            "[containers]\nbase_hosts_file = \"none\"\ndefault_ulimits = []\ndefault_sysctls = []\n";
        write("containers.conf", format!("{containers}[engine]\nhelper_binaries_dir = [\"{JOB}\"]\n"))?;
        // buildah does not start without one, though it is never asked to make a network.
        std::os::unix::fs::symlink("/bin/false", job.path().join("netavark"))?;
        let accept = json!([{"type": "insecureAcceptAnything"}]);
        write("open.json", json!({"default": accept}).to_string())?;
        // Otherwise `FROM oci:PATH` would read the host's files.
        let own_store = json!({"containers-storage": {format!("[{}@{STORE}/storage]", driver()): accept}});
        write("closed.json", json!({"default": [{"type": "reject"}], "transports": own_store}).to_string())?;
        write("empty.conf", String::new())?;
        Ok(job)
    }

    async fn run(&self, job: &TempDir, input: Option<&Path>, args: &[impl AsRef<str>]) -> Result<Transcript> {
        let mut mounts =
            BTreeMap::from([(STORE.into(), self.folder.clone()), (JOB.into(), job.path().to_owned())]);
        mounts.extend(input.map(|input| (INPUT.into(), input.to_owned())));
        mounts.insert("/run/buildah".into(), self.program.clone());
        for library in &self.libraries {
            mounts
                .insert(Path::new("/run/lib").join(library.file_name().unwrap_or_default()), library.clone());
        }
        let env = [
            ("PATH", needs::search_path().to_string_lossy().into_owned()),
            ("LD_LIBRARY_PATH", "/run/lib".to_owned()),
            ("HOME", JOB.to_owned()),
            ("TMPDIR", format!("{STORE}/tmp")),
            ("XDG_RUNTIME_DIR", "/run".to_owned()),
            ("BUILDAH_RUNTIME", self.tools.runc.canonicalize()?.display().to_string()),
            ("CONTAINERS_CONF", format!("{JOB}/containers.conf")),
            ("CONTAINERS_STORAGE_CONF", format!("{JOB}/storage.conf")),
            ("CONTAINERS_REGISTRIES_CONF", format!("{JOB}/empty.conf")),
            // It is in its user namespace already.
            ("_CONTAINERS_USERNS_CONFIGURED", "done".to_owned()),
            ("_CONTAINERS_ROOTLESS_UID", "0".to_owned()),
        ];
        let mut args = Vec::from_iter(args.iter().map(|arg| arg.as_ref().to_owned()));
        let pasta = self.pasta.clone().filter(|_| args[0] == "build");
        // On Fedora, the default file would mount the host's subscription keys.
        args.insert(0, format!("--default-mounts-file={JOB}/empty.conf"));
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let description =
            Job { tools: self.tools.clone(), pasta, mounts, program: "/run/buildah".into(), args, env };
        fs::write(job.path().join("job.json"), serde_json::to_vec(&description)?)?;
        let mut command = spawn::myself()?;
        command.args(["image-builder", "job.json"]).current_dir(job.path());
        Transcript::of(command).await
    }

    /// Takes a pulled image into the store, and gives its id there.
    pub async fn import_pulled(&self, manifest: &Descriptor) -> Result<String> {
        self.import(&manifest.digest, &Store::open()?.blobs(), |job| {
            files::write_below(job, "layout/oci-layout", oci::LAYOUT)?;
            files::write_below(job, "layout/index.json", oci::index_of(manifest))?;
            std::os::unix::fs::symlink(INPUT, job.join("layout/blobs"))?;
            Ok(format!("oci:{JOB}/layout"))
        })
        .await
    }

    /// The same for an image in an archive. `key` tells it from any other.
    pub async fn import_archived(
        &self,
        key: &str,
        archive: &Path,
        (transport, name): &(String, String),
    ) -> Result<String> {
        self.import(key, archive, |_| Ok(format!("{transport}:{INPUT}:{name}"))).await
    }

    fn memo(&self, key: &str) -> PathBuf {
        self.folder.join("bases").join(files::digest([key]))
    }

    /// The id of the image that was imported under this key, if the store still has it.
    pub fn imported(&self, key: &str) -> Option<String> {
        fs::read_to_string(self.memo(key)).ok().filter(|id| has_image(&self.folder, id))
    }

    async fn import(
        &self,
        key: &str,
        input: &Path,
        prepare: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<String> {
        let memo = self.memo(key);
        files::create_private_dir(&self.folder.join("bases"))?;
        let _lock = files::lock(&memo.with_extension("lock")).await?;
        if let Some(id) = self.imported(key) {
            return Ok(id);
        }
        let job = self.job()?;
        let args = ["pull", "--quiet", &format!("--signature-policy={JOB}/open.json"), &prepare(job.path())?];
        let id = self
            .run(&job, Some(input), &args)
            .await?
            .into_result()
            .context("cannot unpack the base image")?;
        files::write_private(&memo, &id)?;
        Ok(id)
    }

    /// Builds from the bases with these ids, and gives the image's id.
    pub async fn build(&self, build: &Build, context: &Context, bases: &[String]) -> Result<String> {
        let job = self.job()?;
        // Under this name, since buildah would pass a `Dockerfile.in` through the C preprocessor.
        fs::write(job.path().join("Dockerfile"), context.dockerfile.with_bases(bases))?;
        fs::write(job.path().join("ignore"), context.patterns.join("\n"))?;
        // The sandbox's network is the one that it calls the host's. Only Docker's format has SHELL.
        let flags =
            ["build", "--layers", "--format=docker", "--pull=never", "--network=host", "--http-proxy=false"];
        let mut args = Vec::from(flags.map(str::to_owned));
        for (flag, file) in [
            ("signature-policy", "closed.json"),
            ("file", "Dockerfile"),
            ("ignorefile", "ignore"),
            ("iidfile", "id"),
        ] {
            args.push(format!("--{flag}={JOB}/{file}"));
        }
        args.extend(build.target.iter().map(|target| format!("--target={target}")));
        args.extend(build.args.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        args.push(INPUT.to_owned());

        let mut transcript = self.run(&job, Some(&context.folder), &args).await?;
        if transcript.succeeded {
            let id = fs::read_to_string(job.path().join("id"))?;
            return Ok(sha256_of(id.trim()).context("buildah gave no image id")?.to_owned());
        }
        let last = transcript
            .lines
            .pop_back()
            .unwrap_or_default()
            .replace(INPUT, &build.context.display().to_string());
        let cause = last.trim_start_matches("Error: ").trim_start_matches("while running runtime: ");
        let step =
            transcript.step.and_then(|(stage, step, keyword)| context.dockerfile.step(stage, step, &keyword));
        let message = match step {
            Some(step) => format!(
                "`{} {}` failed: {cause}",
                step.keyword,
                crate::session::output::clip(&step.arguments, 200)
            ),
            None => cause.to_owned(),
        };
        Err(BuildError { line: step.map(|step| step.line()), message, output: transcript.lines.into() }
            .into())
    }

    /// Writes an image as an OCI layout in the folder `layout` of the result. The layers with the
    /// digests in `skipped` become empty files, which spares reading and compressing them.
    pub async fn export<'a>(&self, id: &str, skipped: impl Iterator<Item = &'a String>) -> Result<TempDir> {
        let job = self.job()?;
        for digest in skipped {
            files::write_below(&job.path().join("layout"), oci::blob_path(digest)?, "")?;
        }
        let (policy, to) = (format!("--signature-policy={JOB}/open.json"), format!("oci:{JOB}/layout"));
        let args = ["push", "--quiet", "--compression-level=1", &policy, id, &to];
        self.run(&job, None, &args).await?.into_result().context("cannot export the image")?;
        Ok(job)
    }

    /// Deletes these images, and the layers that only they had. One that is another's base stays.
    pub async fn remove(&self, ids: &[String]) -> Result<()> {
        self.run(&self.job()?, None, &[&["rmi".to_owned()], ids].concat()).await.map(drop)
    }
}
