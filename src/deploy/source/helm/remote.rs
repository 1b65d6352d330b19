//! Charts from repositories and registries. helm fetches each one once, with the user's logins, into
//! a cache that all projects share. A file there is named after its digest, and checked at each use.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use xianyun_cli_def::config::RemoteChart;

use super::chart::{Chart, check_archive};
use crate::deploy::Environment;
use crate::deploy::source::files::{MAX_BYTES, Sources};
use crate::deploy::source::workspace::Workspace;
use crate::sys::{files, paths, spawn};

const TIMEOUT: Duration = Duration::from_secs(300);
/// The pauses before each further try, after a fault that may pass.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];

/// The cause lies with the network or a server, and not in the project's files.
#[derive(Debug, thiserror::Error)]
#[error("cannot fetch {0}")]
pub struct FetchFailed(String);

/// What a name and version turned out to be. A range is resolved only once.
#[derive(Serialize, Deserialize)]
struct Resolved {
    chart: String,
    sha256: String,
}

/// A deployer's whole chart, with whatever the project does not hold of it fetched.
pub async fn assemble<'a>(env: &Environment, sources: &'a Sources) -> Result<Chart<'a>> {
    let mut chart = Chart::local(sources)?;
    while let Some((folder, wanted)) = chart.next_missing() {
        chart.add_fetched(sources, &folder, &archive(env, &wanted, sources).await?)?;
    }
    Ok(chart)
}

/// A chart's archive.
async fn archive(env: &Environment, wanted: &RemoteChart, sources: &Sources) -> Result<Vec<u8>> {
    let RemoteChart { repository, name, version } = wanted;
    // A password in the address would be shown with it.
    let named = alias_in(repository).map_or(repository.as_str(), |_| "https://alias");
    let checked = RemoteChart { repository: named.to_owned(), ..wanted.clone() }.check();
    checked.map_err(|fault| anyhow!("the dependency {name:?}: {fault}"))?;
    let title = format!("the chart {} from {repository}", format!("{name} {version}").trim_end());
    // Also when it is cached: another project may have fetched it, with the user's credentials.
    env.cluster.require_network(&title)?;

    let cache = paths::cache()?.join("charts");
    let record = cache.join(format!("{}.json", files::digest([repository, name, version])));
    if let Some(bytes) = cached(&record) {
        return Ok(bytes);
    }
    files::create_private_dir(&cache)?;
    let _lock = files::lock(&record.with_extension("lock")).await?;
    if let Some(bytes) = cached(&record) {
        return Ok(bytes);
    }
    env.session.progress(format_args!("fetching {title}"));
    let program = super::program::path(&env.session).await?;
    let fetched = tokio::time::timeout(TIMEOUT, fetch_patiently(&program, wanted, sources)).await;
    let fetched = fetched.unwrap_or_else(|_| Err(anyhow!("it took over {} s", TIMEOUT.as_secs())));
    let bytes = fetched.map_err(|error| advise(wanted, error)).context(FetchFailed(title.clone()))?;
    let resolved = Resolved { chart: title, sha256: sha256(&bytes) };
    files::write_private(&archive_path(&record, &resolved), &bytes)?;
    files::store(&record, &resolved)?;
    Ok(bytes)
}

/// Whatever is damaged counts as missing, and is fetched again.
fn cached(record: &Path) -> Option<Vec<u8>> {
    let resolved: Resolved = files::load(record).ok()??;
    fs::read(archive_path(record, &resolved)).ok().filter(|bytes| sha256(bytes) == resolved.sha256)
}

fn archive_path(record: &Path, resolved: &Resolved) -> PathBuf {
    record.with_file_name(format!("sha256-{}.tgz", resolved.sha256))
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The name of one of the user's repositories, as a dependency may give it.
fn alias_in(repository: &str) -> Option<&str> {
    repository.strip_prefix('@').or_else(|| repository.strip_prefix("alias:"))
}

async fn fetch_patiently(program: &Path, wanted: &RemoteChart, sources: &Sources) -> Result<Vec<u8>> {
    let mut pauses = PAUSES.into_iter();
    loop {
        let result = Fetch { program, wanted, folder: Workspace::new()? }.run(sources).await;
        let signs =
            ["429 Too Many", "502 Bad", "503 Service", "504 Gateway", "unexpected EOF", "connection reset"];
        // helm itself tries a registry several times.
        let may_pass = !wanted.is_oci() && result.as_ref().is_err_and(|error| mentions(error, &signs));
        match pauses.next().filter(|_| may_pass) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return result,
        }
    }
}

/// helm gives its errors only as text.
fn mentions(error: &anyhow::Error, signs: &[&str]) -> bool {
    let text = format!("{error:#}").to_lowercase();
    signs.iter().any(|sign| text.contains(&sign.to_lowercase()))
}

fn advise(wanted: &RemoteChart, error: anyhow::Error) -> anyhow::Error {
    let denied = ["401 Unauthorized", "403 Forbidden", "code 401", "code 403", "credential not found"];
    let advice = if mentions(&error, &denied) && wanted.is_oci() {
        "the registry wants a login, which `helm registry login` or `docker login` stores"
    } else if mentions(&error, &denied) {
        "the repository wants a login, which `helm repo add NAME URL --username USER` stores"
    } else if mentions(&error, &["Too Many Requests", "code 429"]) {
        "the server limits requests; try again later"
    } else if mentions(&error, &["unexpected EOF"]) {
        "the download was cut off; try again"
    } else if mentions(
        &error,
        &["no chart name found", "no chart version found", ": not found", "could not locate a version"],
    ) {
        "there is no such chart or version; check the name, the version and any Chart.lock"
    } else {
        return error;
    };
    anyhow!("{advice} ({error:#})")
}

/// One try.
struct Fetch<'a> {
    program: &'a Path,
    wanted: &'a RemoteChart,
    folder: Workspace,
}

impl Fetch<'_> {
    async fn run(&self, sources: &Sources) -> Result<Vec<u8>> {
        let RemoteChart { repository, name, .. } = self.wanted;
        if self.wanted.is_oci() {
            // helm checks what a registry sends against the manifest's digests.
            let address = format!("{repository}/{name}");
            let (_, bytes) = match self.pull(&address, &[]).await {
                Err(error)
                    if is_loopback(repository) && mentions(&error, &["HTTP response to HTTPS client"]) =>
                {
                    self.pull(&address, &["--plain-http"]).await?
                }
                other => other?,
            };
            return check_archive(&bytes, sources).map(|_| bytes);
        }
        let (known_as, flags) = self.load_index().await?;
        let (file, bytes) = self.pull(&format!("{known_as}/{name}"), flags).await?;
        let index = fs::read(self.folder.path().join(format!("indexes/{known_as}-index.yaml")))?;
        let releases = files::blocking({
            let name = name.clone();
            move || releases_in(&index, &name)
        });
        let (found, version) = (sha256(&bytes), check_archive(&bytes, sources));
        let releases = releases.await.context("cannot read the repository's index.yaml")?;
        let is_file =
            |url: &String| url.split('?').next().and_then(|url| url.rsplit('/').next()) == Some(&file);
        let mut listed: Vec<&Listed> =
            releases.iter().filter(|it| it.urls.iter().flatten().any(is_file)).collect();
        if listed.len() != 1 {
            listed = releases.iter().filter(|it| it.version.as_ref() == version.as_ref().ok()).collect();
        }
        let digests = listed.iter().filter_map(|it| it.digest.as_deref()).filter(|it| !it.is_empty());
        let digests: Vec<&str> = digests.map(|digest| digest.trim_start_matches("sha256:")).collect();
        if let Some(expected) =
            digests.first().filter(|_| !digests.iter().any(|it| it.eq_ignore_ascii_case(&found)))
        {
            // Repositories do replace an archive and leave its entry as it was, and helm never looks.
            let is_whole =
                listed.iter().any(|it| it.version.is_some() && it.version.as_ref() == version.as_ref().ok());
            let differs = format!("its digest is {found}, but the repository's index says {expected}");
            ensure!(is_whole, "{differs}, so it was not used");
            tracing::warn!("the chart {name}: {differs}");
        }
        version.map(|_| bytes)
    }

    /// Gives the repository's name to helm, and the flags under which helm knows that name.
    async fn load_index(&self) -> Result<(String, &'static [&'static str])> {
        #[derive(Deserialize)]
        struct Known {
            name: String,
            url: String,
        }
        let address = &self.wanted.repository;
        let listed = self.helm(&["repo", "list", "--output=json"]).await.unwrap_or_default();
        let known: Vec<Known> = serde_json::from_slice(&listed).unwrap_or_default();
        let is_wanted =
            |it: &Known| it.url.trim_end_matches('/') == address || alias_in(address) == Some(&it.name);
        if let Some(Known { name, .. }) = known.into_iter().find(is_wanted) {
            // The user's entry has the credentials and certificates. This changes only our own cache.
            self.helm(&["repo", "update", "--", &name]).await?;
            return Ok((name, &[]));
        }
        ensure!(alias_in(address).is_none(), "helm knows no such repository; write its URL in Chart.yaml");
        const OWN_LIST: &str = "--repository-config=repositories.yaml";
        self.helm(&["repo", "add", OWN_LIST, "--", "repository", address]).await?;
        Ok(("repository".to_owned(), &[OWN_LIST]))
    }

    /// Gives the archive's file name and its bytes.
    async fn pull(&self, chart: &str, flags: &[&str]) -> Result<(String, Vec<u8>)> {
        let folder = self.folder.path().join("pulled");
        files::create_private_dir(&folder)?;
        let version = format!("--version={}", self.wanted.version);
        self.helm(&[&["pull", "--destination=pulled", &version], flags, &["--", chart]].concat()).await?;
        let file = fs::read_dir(folder)?.next().context("helm saved nothing")??;
        ensure!(file.metadata()?.len() <= MAX_BYTES as u64, "it is larger than {} MiB", MAX_BYTES >> 20);
        Ok((file.file_name().to_string_lossy().into_owned(), fs::read(file.path())?))
    }

    /// helm with the user's logins and proxy, but with none of their plugins or caches.
    async fn helm(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut command = spawn::command(self.program);
        for (variable, folder) in [
            ("HELM_PLUGINS", "plugins"),
            ("HELM_CACHE_HOME", "cache"),
            ("HELM_CONTENT_CACHE", "content"),
            ("HELM_REPOSITORY_CACHE", "indexes"),
        ] {
            command.env(variable, self.folder.path().join(folder));
        }
        command.env_remove("HELM_DEBUG").current_dir(self.folder.path()).args(arguments);
        let output = command.output().await.context("cannot start helm")?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        // `repo update` gives the cause on standard output, indented.
        let (stdout, stderr) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        let cause = stdout.lines().find(|line| line.starts_with('\t'));
        let cause = cause.or_else(|| stderr.split_once("Error: ").map(|(_, cause)| cause)).unwrap_or(&stderr);
        bail!("{}", cause.trim().replace(" (try 'helm repo update')", ""))
    }
}

fn is_loopback(repository: &str) -> bool {
    let host = repository.trim_start_matches("oci://").split('/').next().unwrap_or_default();
    let host =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(host, _)| host);
    matches!(host, "localhost" | "127.0.0.1" | "[::1]")
}

/// A version of a chart in a repository's index.
#[derive(Deserialize)]
struct Listed {
    version: Option<String>,
    digest: Option<String>,
    urls: Option<Vec<String>>,
}

/// Reads only the fields above, since an index can be tens of megabytes.
fn releases_in(index: &[u8], chart: &str) -> Result<Vec<Listed>> {
    #[derive(Deserialize)]
    struct Index {
        entries: BTreeMap<String, Option<Vec<Option<Listed>>>>,
    }
    let options = serde_saphyr::options! { budget: None, with_snippet: false };
    let mut index: Index = serde_saphyr::from_slice_with_options(index, options)?;
    Ok(index.entries.remove(chart).flatten().into_iter().flatten().flatten().collect())
}
