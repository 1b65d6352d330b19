//! The `builds` section.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::or_empty;
use super::names::{check_image_name, check_name, check_path, require};
use super::validate::Violations;
use crate::image_name::ImageName;

/// An image that `deploy` builds from a Dockerfile.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Build {
    /// The name that containers use, without a tag. Each of them gets the built image.
    pub image: String,
    /// The folder that the Dockerfile can copy from. The default is the project's.
    #[serde(default = "project_folder")]
    pub context: PathBuf,
    /// The Dockerfile, relative to this file. The default is `Dockerfile` in the context.
    pub dockerfile: Option<PathBuf>,
    /// The stage to build. The default is the last.
    pub target: Option<String>,
    /// Values for the Dockerfile's `ARG`s.
    #[serde(default, deserialize_with = "or_empty")]
    pub args: BTreeMap<String, String>,
    /// What the Dockerfile's `--mount=type=secret`s get, by id.
    #[serde(default, deserialize_with = "or_empty")]
    pub secrets: BTreeMap<String, BuildSecret>,
}

/// A secret that a build's steps can read, and that reaches no layer.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BuildSecret {
    /// The file that holds it, relative to this file. No build's context includes it.
    pub file: PathBuf,
}

fn project_folder() -> PathBuf {
    PathBuf::from(".")
}

impl Build {
    /// Where its Dockerfile is, relative to the project.
    pub fn dockerfile(&self) -> PathBuf {
        let path = self.dockerfile.clone().unwrap_or_else(|| self.context.join("Dockerfile"));
        path.strip_prefix(".").map_or(path.clone(), PathBuf::from)
    }
}

pub(super) fn check_builds(violations: &mut Violations, builds: &BTreeMap<String, Build>) {
    let is_word = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let mut images = BTreeSet::new();
    for (name, build) in builds {
        let at = |key| ["builds", name, key];
        violations.check(&["builds", name], check_name(name));
        violations.check(&at("image"), check_image_name(&build.image));
        let image = ImageName::split(&build.image).familiar();
        violations.require(&at("image"), images.insert(image), "another build makes this image too");
        violations.check(&at("context"), check_path(&build.context));
        if let Some(dockerfile) = &build.dockerfile {
            violations.check(&at("dockerfile"), check_path(dockerfile));
        }
        if let Some(target) = &build.target {
            violations.check(
                &at("target"),
                require(is_word(target), || format!("{target:?} is not a stage's name")),
            );
        }
        for (id, secret) in &build.secrets {
            let is_valid = is_word(id.trim_start_matches('.'));
            violations.require(&["builds", name, "secrets", id], is_valid, "this is not a secret's id");
            violations.check(&["builds", name, "secrets", id, "file"], check_path(&secret.file));
        }
        for (key, value) in &build.args {
            let is_valid = is_word(key) && !value.contains('\0');
            violations.require(
                &["builds", name, "args", key],
                is_valid,
                "this is not an ARG's name and value",
            );
        }
    }
}
