//! Which helm is run.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::programs::{self, HELM};
use crate::session::Session;
use crate::sys::spawn;

/// The pinned helm or, where xianyun has no pins, a fit one on PATH.
pub async fn path(session: &Session) -> Result<PathBuf> {
    let path = HELM.path(session).await?;
    if !programs::can_fetch() {
        check_major_version(&path).await?;
    }
    Ok(path)
}

/// helm 3 lacks flags that xianyun passes, and applies objects in another way.
async fn check_major_version(path: &Path) -> Result<()> {
    let printed = spawn::output(spawn::command(path).args(["version", "--short"])).await?;
    let found = String::from_utf8_lossy(&printed);
    let major = HELM.version().split('.').next().unwrap_or_default();
    ensure!(
        found.trim().trim_start_matches('v').split('.').next() == Some(major),
        "{} is helm {}, and xianyun needs helm {major}; put helm {} first on PATH",
        path.display(),
        found.trim(),
        HELM.version()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[tokio::test]
    async fn another_major_version_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        for (version, is_fit) in [("v3.19.0+g3d8990f", false), ("v4.0.1+g12500dd", true), ("v5.0.0", false)] {
            let stand_in = folder.path().join(version);
            std::fs::write(&stand_in, format!("#!/bin/sh\necho {version}\n")).unwrap();
            std::fs::set_permissions(&stand_in, std::fs::Permissions::from_mode(0o755)).unwrap();
            let refusal = check_major_version(&stand_in).await.err().map(|error| error.to_string());
            assert_eq!(
                refusal.map(|text| text.contains("needs helm 4")),
                (!is_fit).then_some(true),
                "{version}"
            );
        }
    }
}
