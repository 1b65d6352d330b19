//! Downloading, checking and unpacking a pinned package.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig};

use super::{Package, Program};
use crate::session::Session;
use crate::sys::{files, paths};

pub async fn install(program: &Program, platform: &str, session: &Session) -> Result<()> {
    let package = program.package;
    let archives = paths::cache()?.join("archives");
    create_dir(&archives)?;
    let archive = archives.join(package.archive_name());

    // One process fetches a package; the others wait, and find it done.
    let _lock = files::lock(&archive.with_added_extension("lock")).await?;
    if program.cached()?.is_file() {
        return Ok(());
    }

    let is_given = archive.exists();
    let download_path = archives.join(format!("partial-{}", package.archive_name()));
    let source = if is_given { archive.clone() } else { download_path.clone() };
    if !is_given {
        download(package, platform, &source, session).await.with_context(|| {
            format!(
                "cannot fetch {platform}/{} from conda-forge; without a network, put that file in {}",
                package.archive_name(),
                archives.display()
            )
        })?;
    }
    let unpacked = tokio::task::spawn_blocking(move || unpack(package, &source)).await?;
    files::remove(&download_path)?;
    unpacked
}

async fn download(package: &Package, platform: &str, to: &Path, session: &Session) -> Result<()> {
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir("/".into()));
    let url = channel.platform_url(platform.parse()?).join(&package.archive_name())?;
    crate::sys::tls::install_provider();
    let client = reqwest::Client::builder()
        .user_agent(concat!("xianyun/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(20))
        .read_timeout(Duration::from_secs(120))
        .build()?;

    let title = format!("fetching {} {}", package.name, package.version);
    let bar = if session.is_terminal() {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
        ProgressBar::new(package.bytes).with_style(style).with_message(title)
    } else {
        session.progress(format_args!("{title} ({} MB)", package.bytes.div_ceil(1_000_000)));
        ProgressBar::hidden()
    };

    let mut response = client.get(url).send().await?.error_for_status()?;
    let mut file = fs::File::create(to)?;
    while let Some(chunk) = response.chunk().await? {
        bar.inc(chunk.len() as u64);
        ensure!(bar.position() <= package.bytes, "the download is larger than the pinned package");
        file.write_all(&chunk)?;
    }
    bar.finish_and_clear();
    Ok(())
}

fn unpack(package: &Package, archive: &Path) -> Result<()> {
    let found = files::sha256(archive)?;
    ensure!(
        found == package.sha256,
        "{} has the SHA-256 {found}, not the pinned {}, so it was not used",
        archive.display(),
        package.sha256
    );
    let folder = package.folder()?;
    let partial = folder.with_added_extension("partial");
    files::remove(&partial)?;
    create_dir(&partial)?;
    rattler_package_streaming::fs::extract(archive, &partial)
        .with_context(|| format!("cannot unpack {}", archive.display()))?;
    files::remove(&folder)?;
    fs::rename(&partial, &folder).with_context(|| format!("cannot create {}", folder.display()))
}

fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}
