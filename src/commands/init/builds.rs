//! Pairing a repository's Dockerfiles with the images that its containers name.

use std::path::{Path, PathBuf};

use super::contents::{is_public, last_name, without_tag};
use super::draft::{Draft, name_like};
use super::reader::build;
use super::repository::{Repository, aside, read_text, variant_of_dockerfile};
use crate::project::Project;

/// Folders that hold a Dockerfile without saying what it builds.
const GENERIC: [&str; 6] = ["build", "container", "deploy", "docker", "package", "src"];

pub struct Dockerfile {
    path: PathBuf,
    /// What its image is likely to be called.
    name: String,
    /// Its instructions, each as its words.
    instructions: Vec<Vec<String>>,
}

impl Dockerfile {
    pub fn all(project: &Project, repository: &Repository) -> Vec<Self> {
        let mut all: Vec<Self> =
            repository.dockerfiles.iter().map(|path| Self::read(project, path)).collect();
        // Dockerfile.dev must not take the image from the Dockerfile beside it.
        all.sort_by_key(|it| (aside(&it.path).is_some(), !it.variant().is_empty()));
        all
    }

    fn read(project: &Project, path: &Path) -> Self {
        let text = read_text(&project.root.join(path))
            .unwrap_or_default()
            .replace("\r\n", "\n")
            .replace("\\\n", " ");
        let words = |line: &str| line.split_whitespace().map(str::to_owned).collect();
        let mut this = Self {
            path: path.to_owned(),
            name: String::new(),
            instructions: text.lines().map(words).collect(),
        };
        let variant = this.variant();
        let folders =
            path.iter().rev().skip(1).chain(project.root.file_name()).map(|it| it.to_string_lossy());
        let is_stage =
            ["", "dev", "development", "local", "debug", "prod", "production"].contains(&&*variant);
        let mut names = (!is_stage).then_some(variant.into()).into_iter().chain(folders);
        this.name = name_like(&names.find(|name| !GENERIC.contains(&&**name)).unwrap_or_default());
        this
    }

    fn variant(&self) -> String {
        variant_of_dockerfile(&self.path.file_name().unwrap_or_default().to_string_lossy())
            .unwrap_or_default()
    }

    fn arguments_of<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a [String]> {
        let instructions = self.instructions.iter().filter_map(|words| words.split_first());
        instructions.filter(|(first, _)| names.contains(&first.to_uppercase().as_str())).map(|(_, rest)| rest)
    }

    /// How well an image's name fits it; 0 is not at all.
    pub fn fit(&self, image: &str) -> u8 {
        if self.arguments_of(&["FROM"]).flatten().any(|base| without_tag(base) == image) {
            return 0;
        }
        let (last, name) = (name_like(last_name(image)), &self.name);
        match () {
            () if last.replace('-', "") == name.replace('-', "") => 3,
            () if last.ends_with(&format!("-{name}")) => 2,
            () if is_public(image) => 0,
            () => u8::from(last.starts_with(&format!("{name}-")) || name.ends_with(&format!("-{last}"))),
        }
    }

    /// The nearest folder, from its own upward, that holds the most of what it copies.
    fn context(&self, project: &Project) -> &Path {
        let copies = self
            .arguments_of(&["COPY", "ADD"])
            .filter(|words| !words.iter().any(|it| it.starts_with("--from")));
        let sources = copies
            .flat_map(|words| &words[..words.len().saturating_sub(1)])
            .filter(|it| !it.starts_with("--"));
        let sources: Vec<&str> = sources.map(|word| word.trim_matches(['[', '"', ',', '/'])).collect();
        let lacks =
            |folder: &&Path| sources.iter().filter(|it| !project.root.join(folder).join(it).exists()).count();
        self.path.ancestors().skip(1).min_by_key(lacks).unwrap_or(Path::new(""))
    }
}

pub fn choose(project: &Project, dockerfiles: &[Dockerfile], draft: &mut Draft) {
    let (mut images, is_described) = (draft.unbuilt_images(), !draft.builds.is_empty());
    let dockerfiles = Vec::from_iter(dockerfiles.iter().filter(|it| !draft.builds_from(&it.path)));
    let mut paired: Vec<Option<String>> = vec![None; dockerfiles.len()];
    for fit in [3, 2, 1] {
        for (dockerfile, image) in dockerfiles.iter().zip(&mut paired).filter(|(_, image)| image.is_none()) {
            *image = images.extract_if(.., |image| dockerfile.fit(image) == fit).next();
        }
    }
    images.retain(|image| !is_public(image));
    let main = Vec::from_iter((0..dockerfiles.len()).filter(|&at| aside(&dockerfiles[at].path).is_none()));
    if let ([only], 1) = (&main[..], images.len())
        && paired[*only].is_none()
        && !is_described
    {
        paired[*only] = images.pop();
    }

    for (dockerfile, image) in dockerfiles.iter().zip(paired) {
        let Dockerfile { path, name, .. } = dockerfile;
        let has_sibling =
            || dockerfiles.iter().any(|it| it.variant().is_empty() && it.path.parent() == path.parent());
        if image.is_none()
            && (is_described || aside(path).is_some() || !dockerfile.variant().is_empty() && has_sibling())
        {
            draft.leave_out(path.display(), "no container seems to name its image");
            continue;
        }
        let context = dockerfile.context(project);
        let own_name = if *name == project.config.name {
            name.clone()
        } else {
            format!("{}/{name}", project.config.name)
        };
        let config = build(image.as_ref().unwrap_or(&own_name), context, path, "");
        if let Some(build) = draft.add_build(name, config).filter(|_| image.is_none()) {
            let why = format!(
                "no container seems to name its image, so `deploy` skips it until one names {own_name}"
            );
            draft.leave_out(format_args!("a use of the build {build}"), why);
        }
    }
}
