//! Running the pinned buildah. It makes one layer at a time, and is asked to remember none.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use serde_json::json;
use tempfile::TempDir;

use super::cache::{Cache, driver, entries};
use super::job_files;
use super::layer::Layer;
use super::sandbox::Job;
use super::transcript::{Killed, Transcript, disk_full, says_disk_is_full};
use crate::cluster::Cluster;
use crate::cluster::machine::needs::{self, BuildTools};
use crate::cluster::machine::subordinate_files::remove_tree;
use crate::images::oci::{self, Descriptor};
use crate::images::store::Store;
use crate::k8s::redact::Redactor;
use crate::programs;
use crate::session::Session;
use crate::sys::{files, spawn};

// Places inside the sandbox.
const STORE: &str = "/var/lib/containers";
const JOB: &str = "/run/job";
const INPUT: &str = "/run/input";

pub struct Buildah {
    pub cache: Cache,
    /// The cache's, held shared.
    lock: File,
    cluster: Cluster,
    tools: BuildTools,
    program: PathBuf,
    libraries: Vec<PathBuf>,
    pasta: Option<PathBuf>,
}

/// What one run of buildah gets besides its store and its job's folder.
#[derive(Default)]
struct Reach {
    mounts: Vec<(PathBuf, PathBuf)>,
    has_network: bool,
    redactor: Option<Arc<Redactor>>,
}

/// An instruction of a layer has failed.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failed {
    pub keyword: String,
    pub cause: String,
    pub output: Vec<String>,
}

impl Buildah {
    /// Fetches buildah, and clears up after earlier builds if no other is running.
    pub async fn open(tools: BuildTools, cache: Cache, cluster: &Cluster, session: &Session) -> Result<Self> {
        let libraries =
            futures_util::future::try_join_all(programs::BUILDAH_LIBRARIES.iter().map(|it| it.path(session)));
        let (program, libraries) = tokio::try_join!(programs::BUILDAH.path(session), libraries)?;
        let pasta = if cluster.has_network() { Some(programs::PASTA.path(session).await?) } else { None };
        // Earlier versions kept a store in each cluster.
        remove_tree(&cluster.dir().join("builder")).await?;
        let buildah = Self {
            lock: cache.lock_shared().await?,
            cache,
            cluster: cluster.clone(),
            tools,
            program,
            libraries,
            pasta,
        };
        buildah.if_alone(buildah.clear_up(session)).await?;
        Ok(buildah)
    }

    /// Does this if nobody else uses the cache, and keeps them waiting meanwhile.
    pub async fn if_alone(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        self.lock.unlock()?;
        let result = async {
            let Some(_alone) = self.cache.lock_alone()? else { return Ok(()) };
            work.await
        };
        let result = result.await;
        let lock = self.lock.try_clone()?;
        files::blocking(move || lock.lock_shared()).await?;
        result
    }

    async fn clear_up(&self, session: &Session) -> Result<()> {
        let folder = &self.cache.folder;
        if self.cache.is_full() {
            session.progress("emptying the build cache, which is full");
            remove_tree(folder).await?;
        }
        remove_tree(&folder.join("jobs")).await?;
        for path in entries(&folder.join("tmp")) {
            if !self.cluster.dir().with_file_name(path.file_name().unwrap_or_default()).exists() {
                remove_tree(&path).await?;
            }
        }
        if !self.cache.listing("containers").is_empty() {
            // A build was cut off. Only its cache mounts are worth keeping.
            for path in entries(&folder.join("tmp")).flat_map(|own| entries(&own)) {
                if !path.file_name().unwrap_or_default().to_string_lossy().starts_with("buildah-cache") {
                    remove_tree(&path).await?;
                }
            }
            self.run(&self.job()?, Reach::default(), &["rm", "--all"]).await?.into_result()?;
        }
        Ok(())
    }

    /// Deletes the layers that no cluster's last builds have used. Call it alone.
    pub async fn collect_garbage(&self) -> Result<()> {
        let garbage = self.cache.garbage();
        if !garbage.is_empty() {
            let args = [vec!["rmi".to_owned(), "--force".to_owned()], garbage].concat();
            // It fails for a base that went with its last child.
            self.run(&self.job()?, Reach::default(), &args).await?;
        }
        self.cache.forget_lost()
    }

    /// In the cache's folder, where buildah keeps this cluster's cache mounts. A compiler that goes by dates
    /// would take another worktree's results for this one's.
    fn tmp(&self) -> String {
        format!("tmp/{}", self.cluster.name())
    }

    /// Tells this cluster's cache mounts from any others, also from earlier ones that are gone.
    pub fn id_of_cache_mounts(&self) -> Result<String> {
        let folder = self.cache.folder.join(self.tmp());
        files::create_private_dir(&folder)?;
        // A link is made whole or not at all. With this name it lasts as long as they do.
        let link = folder.join("buildah-cache-id");
        let _ = std::os::unix::fs::symlink(crate::sys::random().to_string(), &link);
        Ok(fs::read_link(link)?.display().to_string())
    }

    /// A folder for one run's files, with buildah's configuration in it.
    pub fn job(&self) -> Result<TempDir> {
        for part in ["jobs", &self.tmp()] {
            files::create_private_dir(&self.cache.folder.join(part))?;
        }
        let job = TempDir::new_in(self.cache.folder.join("jobs"))?;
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

    async fn run(&self, job: &TempDir, reach: Reach, args: &[impl AsRef<str>]) -> Result<Transcript> {
        let mut mounts =
            BTreeMap::from([(STORE.into(), self.cache.folder.clone()), (JOB.into(), job.path().to_owned())]);
        mounts.extend(reach.mounts);
        mounts.insert("/run/buildah".into(), self.program.clone());
        for library in &self.libraries {
            mounts
                .insert(Path::new("/run/lib").join(library.file_name().unwrap_or_default()), library.clone());
        }
        let env = [
            ("PATH", needs::search_path().to_string_lossy().into_owned()),
            ("LD_LIBRARY_PATH", "/run/lib".to_owned()),
            ("HOME", JOB.to_owned()),
            ("TMPDIR", format!("{STORE}/{}", self.tmp())),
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
        let pasta = self.pasta.clone().filter(|_| reach.has_network);
        // On Fedora, the default file would mount the host's subscription keys.
        args.insert(0, format!("--default-mounts-file={JOB}/empty.conf"));
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let description =
            Job { tools: self.tools.clone(), pasta, mounts, program: "/run/buildah".into(), args, env };
        fs::write(job.path().join("job.json"), serde_json::to_vec(&description)?)?;
        let mut command = spawn::myself()?;
        command.args(["image-builder", "job.json"]).current_dir(job.path());
        Transcript::of(command, &self.cache.folder, reach.redactor).await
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

    /// The snapshot that was imported under this key, if the store still has it.
    pub fn imported(&self, key: &str) -> Option<String> {
        self.cache.recall(&files::digest([key]))
    }

    async fn import(
        &self,
        key: &str,
        input: &Path,
        prepare: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<String> {
        let memo = files::digest([key]);
        let _lock = self.cache.lock_step(&memo).await?;
        if let Some(id) = self.imported(key) {
            return Ok(id);
        }
        let job = self.job()?;
        let args = ["pull", "--quiet", &format!("--signature-policy={JOB}/open.json"), &prepare(job.path())?];
        let reach = Reach { mounts: vec![(INPUT.into(), input.to_owned())], ..Reach::default() };
        let id = self.run(&job, reach, &args).await?.into_result().context("cannot unpack the base image")?;
        self.cache.remember(&memo, &id)?;
        Ok(id)
    }

    /// Makes a layer, and gives its snapshot. What it may copy is listed in the job's folder.
    pub async fn commit(&self, job: &TempDir, layer: &Layer, redactor: &Arc<Redactor>) -> Result<String> {
        fs::write(job.path().join("Dockerfile"), layer.dockerfile())?;
        // The sandbox's network is the one that it calls the host's.
        let flags =
            ["build", "--pull=never", "--network=host", "--http-proxy=false", "--identity-label=false"];
        let mut args = Vec::from(flags.map(str::to_owned));
        for (flag, file) in [("signature-policy", "closed.json"), ("file", "Dockerfile"), ("iidfile", "id")] {
            args.push(format!("--{flag}={JOB}/{file}"));
        }
        // Without a name it would be deleted with its last child.
        args.push(format!(
            "--tag=localhost/step:{}",
            files::digest([job.path().as_os_str().as_encoded_bytes(), layer.key().as_bytes()])
        ));
        args.push(format!("--build-context=files={JOB}/{}", job_files::FOLDER));
        args.extend(layer.args.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        for (index, content) in layer.secrets.iter().enumerate() {
            fs::write(job.path().join(format!("secret{index}")), content)?;
            args.push(format!("--secret=id=secret{index},src={JOB}/secret{index}"));
        }
        let mut reach =
            Reach { has_network: layer.has_network, redactor: Some(redactor.clone()), ..Reach::default() };
        for (index, view) in layer.views.iter().enumerate() {
            reach.mounts.push((format!("{INPUT}{index}").into(), view.clone()));
            args.push(format!("--build-context=view{index}={INPUT}{index}"));
        }
        args.push(format!("{JOB}/{}", job_files::FOLDER));

        let transcript = self.run(job, reach, &args).await?;
        if !transcript.succeeded() {
            return Err(failure(transcript));
        }
        let id = fs::read_to_string(job.path().join("id"))?;
        Ok(files::sha256_of(id.trim()).context("buildah gave no image id")?.to_owned())
    }

    /// Writes a snapshot as an OCI layout in the folder `layout` of the result. The layers with the
    /// digests in `skipped` become empty files, which spares reading and compressing them.
    pub async fn export<'a>(&self, id: &str, skipped: impl Iterator<Item = &'a String>) -> Result<TempDir> {
        let job = self.job()?;
        for digest in skipped {
            files::write_below(&job.path().join("layout"), oci::blob_path(digest)?, "")?;
        }
        let (policy, to) = (format!("--signature-policy={JOB}/open.json"), format!("oci:{JOB}/layout"));
        let args = ["push", "--quiet", "--compression-level=1", &policy, id, &to];
        self.run(&job, Reach::default(), &args).await?.into_result().context("cannot export the image")?;
        Ok(job)
    }
}

/// Tells an instruction's own failure from the builder's or the machine's.
fn failure(mut transcript: Transcript) -> anyhow::Error {
    let Some(step) = transcript.failed_step.take() else {
        let cause = transcript.into_result().err().unwrap_or_else(|| anyhow!("it gave no reason"));
        return cause.context("the builder failed");
    };
    let cause = match step.rsplit_once("while running runtime: ") {
        Some((_, cause)) => cause,
        None => step.split_once("\": ").map_or(&*step, |(_, cause)| cause),
    };
    if says_disk_is_full(cause) || transcript.was_disk_low {
        return disk_full();
    }
    if cause.contains("signal: killed") {
        return Killed(libc::SIGKILL).into();
    }
    let hint = if cause.trim() == "exit status 137" {
        "; it was killed, as happens when memory is short"
    } else {
        ""
    };
    let keyword = step.split(' ').next().unwrap_or_default().to_owned();
    transcript.lines.drain(..transcript.lines.len().saturating_sub(30));
    Failed { keyword, cause: format!("{}{hint}", cause.trim()), output: transcript.lines.into() }.into()
}
