//! The versions of programs that are taken from PATH.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::sys::spawn;

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// The first word of this text that is a version.
    pub fn find_in(text: &str) -> Option<Self> {
        text.split_whitespace().find_map(|word| {
            let (major, rest) = word.trim_start_matches('v').split_once('.')?;
            Some(Self(major.parse().ok()?, rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?))
        })
    }

    /// Asks a program.
    pub async fn of(program: &Path) -> Result<Self> {
        let args: &[&str] = match program.file_name().and_then(|name| name.to_str()) {
            Some("helm") => &["version", "--short"],
            Some("kubectl") => &["version", "--client"],
            _ => &["--version"],
        };
        let mut command = spawn::command(program);
        let said = tokio::time::timeout(Duration::from_secs(30), spawn::output(command.args(args))).await;
        let said = said.with_context(|| format!("{} gave no version in 30 s", program.display()))??;
        Self::find_in(&String::from_utf8_lossy(&said))
            .with_context(|| format!("{} does not say its version", program.display()))
    }

    /// Asks a program, and refuses one that is older than `oldest`.
    pub async fn at_least(program: &Path, oldest: Self) -> Result<Self> {
        let found = Self::of(program).await?;
        ensure!(
            found >= oldest,
            "{} is version {found}, and xianyun needs {oldest} or later",
            program.display()
        );
        Ok(found)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_program_words_its_version_differently() {
        for (said, version) in [
            ("containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1", Version(1, 6)),
            ("containerd containerd.io v2.1.4 75cb2b7", Version(2, 1)),
            ("runc version 1.0.0-rc93\nspec: 1.0.2", Version(1, 0)),
            ("kind version 0.31.0", Version(0, 31)),
            ("Client Version: v1.34.3\nKustomize Version: v5.7.1", Version(1, 34)),
            ("v4.2+unreleased", Version(4, 2)),
        ] {
            assert_eq!(Version::find_in(said), Some(version), "{said}");
        }
        assert_eq!(Version::find_in("unknown flag --version."), None);
    }
}
