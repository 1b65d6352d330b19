//! Choosing deployers among a repository's charts, kustomizations and manifests. Many repositories
//! describe one application in several ways, or for several environments, and only one is wanted.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::contents::{Contents, is_public, last_name};
use super::draft::Draft;
use super::repository::{Repository, aside, read_text, text_of};
use crate::k8s::json::Fields;
use crate::k8s::{manifest, yaml};
use crate::project::Project;

const LOCAL: [&str; 6] = ["dev", "develop", "development", "local", "kind", "minikube"];
const ELSEWHERE: [&str; 10] =
    ["prod", "production", "stage", "staging", "qa", "release", "aws", "eks", "gke", "aks"];

/// Folder names that say nothing of what is in them.
const GENERIC: [&str; 14] = [
    "base",
    "bases",
    "config",
    "deploy",
    "deployment",
    "deployments",
    "k8s",
    "kube",
    "kubernetes",
    "kustomize",
    "manifests",
    "overlays",
    "src",
    "yaml",
];

/// In order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Kustomization,
    Chart,
    Manifest,
}

struct Candidate {
    /// A manifest, or the folder of a chart or kustomization.
    path: PathBuf,
    form: Form,
    config: Value,
    contents: Contents,
}

/// `is_built` says whether one of the repository's Dockerfiles seems to make an image.
pub fn choose(
    project: &Project,
    repository: &Repository,
    is_built: &dyn Fn(&str) -> bool,
    draft: &mut Draft,
) {
    let mut candidates = candidates(project, repository, draft);
    if candidates.iter().any(|it| aside(&it.path).is_none()) {
        for candidate in candidates.extract_if(.., |it| aside(&it.path).is_some()) {
            let folder = aside(&candidate.path).unwrap_or(&candidate.path);
            draft.leave_out(folder.display(), "it looks like examples, tests or docs");
        }
    }
    let is_part = |inner: &Candidate| {
        let holds = |outer: &Candidate| inner.contents.files.is_subset(&outer.contents.files);
        candidates
            .iter()
            .any(|outer| outer.form != Form::Manifest && outer.path != inner.path && holds(outer))
    };
    let parts: BTreeSet<PathBuf> = candidates
        .iter()
        .filter(|it| it.form != Form::Manifest && is_part(it))
        .map(|it| it.path.clone())
        .collect();
    candidates.sort_by_cached_key(|it| {
        // A base is better than an overlay for production, and worse than any other.
        let rank = match () {
            () if has_word(&it.path, &ELSEWHERE) => 3,
            () if parts.contains(&it.path) => 2,
            () => u8::from(!has_word(&it.path, &LOCAL)),
        };
        (rank, it.form, it.path.iter().count())
    });

    let provided = candidates.iter().flat_map(|it| it.contents.provides.clone()).collect();
    let mut chosen: Vec<Candidate> = Vec::new();
    let mut rival_folders: BTreeMap<PathBuf, String> = BTreeMap::new();
    for candidate in candidates {
        let Candidate { path, form, contents, .. } = &candidate;
        let unknown = contents.unknown_kinds(&provided);
        if let Some(rival) = chosen.iter().find(|other| deploys_the_same(&candidate, other, is_built)) {
            let why = format!("{} deploys the same", text_of(&rival.path));
            let folder = path.parent().unwrap_or(path);
            if *form == Form::Manifest && contents.has_server && !rival.path.starts_with(folder) {
                rival_folders.entry(folder.to_owned()).or_insert(why);
            } else if !contents.files.is_subset(&rival.contents.files) {
                draft.leave_out(text_of(path), why);
            }
        } else if *form == Form::Manifest && !unknown.is_empty() {
            draft.leave_out(
                path.display(),
                format_args!("no file here holds the CRD of {}", unknown.join(", ")),
            );
        } else if !(*form == Form::Chart && parts.contains(path)) {
            chosen.push(candidate);
        }
    }
    // The rest of such a folder belongs to the workloads that were left out. So do the folders
    // beside it, if they run nothing else.
    for (folder, why) in rival_folders {
        chosen.retain(|it| it.form != Form::Manifest || it.path.parent() != Some(&folder));
        let group = group_of(&folder.join("file"));
        let is_in_group = |it: &Candidate| it.form == Form::Manifest && group_of(&it.path) == group;
        let is_whole = !chosen.iter().any(|it| is_in_group(it) && it.contents.has_server);
        let is_near = |it: &Candidate| {
            is_in_group(it) && folder.parent().is_some_and(|up| up != group && it.path.starts_with(up))
        };
        let before = chosen.len();
        chosen.retain(|it| !(is_whole && is_near(it)));
        let folder = folder.parent().filter(|_| chosen.len() < before).unwrap_or(&folder);
        draft.leave_out(format_args!("the manifests in {}", text_of(folder)), why);
    }

    let mut groups: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
    for Candidate { path, form, config, contents } in chosen {
        match form {
            Form::Manifest => groups.entry(group_of(&path)).or_default().push(path),
            Form::Chart | Form::Kustomization => {
                draft.add_deployer(&free_name(draft, project, &path), config, contents)
            }
        }
    }
    for (folder, files) in groups {
        let config = manifests_entry(repository, &folder, &files);
        match Contents::of(project, &config) {
            Ok(contents) => draft.add_deployer(&free_name(draft, project, &folder), config, contents),
            Err(error) => draft.leave_out(text_of(&folder), format_args!("{error:#}")),
        }
    }
}

fn candidates(project: &Project, repository: &Repository, draft: &mut Draft) -> Vec<Candidate> {
    let first_document =
        |path: PathBuf| yaml::documents(read_text(&project.resolve(path).ok()?)?.as_bytes()).ok()?.pop();
    let charts = repository.charts.iter().filter(|folder| {
        first_document(folder.join("Chart.yaml")).is_none_or(|about| about["type"].text() != "library")
    });
    let charts = charts.map(|folder| {
        let mut helm = json!({"chart": text_of(folder)});
        let names =
            LOCAL.iter().flat_map(|word| [format!("values-{word}.yaml"), format!("values.{word}.yaml")]);
        if let Some(values) =
            names.map(|name| folder.join(name)).find(|path| project.root.join(path).is_file())
        {
            helm["values"] = json!([values]);
        }
        (folder, Form::Chart, json!({"helm": helm}))
    });
    let kustomizations = repository.kustomizations.iter().filter(|folder| {
        first_document(folder.join("kustomization.yaml")).is_none_or(|it| it["kind"].text() != "Component")
    });
    let kustomizations =
        kustomizations.map(|it| (it, Form::Kustomization, json!({"kustomize": text_of(it)})));

    let mut candidates = Vec::new();
    for (path, form, config) in charts.chain(kustomizations) {
        match Contents::of(project, &config) {
            Ok(contents) => candidates.push(Candidate { path: path.clone(), form, config, contents }),
            Err(error) => draft.leave_out(text_of(path), format_args!("{error:#}")),
        }
    }
    let taken: BTreeSet<PathBuf> = candidates.iter().flat_map(|it| it.contents.files.clone()).collect();
    for path in repository.documents.iter().filter(|path| !taken.contains(*path)) {
        let Some(text) = read_text(&project.root.join(path)) else { continue };
        if !["apiVersion", "kind", "metadata"].iter().all(|key| text.contains(key))
            || text.contains("skaffold/v")
        {
            continue;
        }
        if let Some(folder) = repository.kustomizations.iter().find(|folder| path.parent() == Some(folder)) {
            if candidates.iter().any(|it| it.path == *folder) {
                draft.leave_out(path.display(), "the kustomization beside it does not name it");
            }
            continue;
        }
        match manifest::parse(text.as_bytes(), &path.display().to_string()) {
            Ok(objects) if objects.is_empty() => {}
            Ok(objects) => {
                let mut contents = Contents { files: [path.clone()].into(), ..Contents::default() };
                objects.iter().for_each(|object| contents.add(object));
                candidates.push(Candidate {
                    path: path.clone(),
                    form: Form::Manifest,
                    config: Value::Null,
                    contents,
                });
            }
            Err(_) if aside(path).is_some() || !text.lines().any(|line| line.starts_with("kind:")) => {}
            Err(error) => draft.leave_out(path.display(), error.root_cause()),
        }
    }
    candidates
}

fn deploys_the_same(one: &Candidate, other: &Candidate, is_built: &dyn Fn(&str) -> bool) -> bool {
    let (ours, theirs) = (&one.contents, &other.contents);
    // A chart's objects are not known before it is rendered, but its images are.
    let is_shared = |image: &String| theirs.images.iter().any(|it| last_name(it) == last_name(image));
    let own_images = Vec::from_iter(ours.images.iter().filter(|image| !is_public(image)));
    let is_main =
        |image: &str| is_built(image) || [one, other].iter().any(|it| it.path.ends_with(last_name(image)));
    // Any other image in common may be only a sidecar.
    let shares_image = || {
        own_images.iter().any(|image| is_main(image) && is_shared(image))
            || !own_images.is_empty() && own_images.iter().all(|image| is_shared(image))
    };
    !ours.objects.is_disjoint(&theirs.objects)
        || one.form != other.form && ours.has_server && theirs.has_server && shares_image()
}

fn has_word(path: &Path, words: &[&str]) -> bool {
    path.to_string_lossy()
        .to_lowercase()
        .split(|c: char| !c.is_ascii_alphanumeric())
        .any(|it| words.contains(&it))
}

/// Manifests that lie below one folder such as `k8s` are one deployer.
fn group_of(file: &Path) -> PathBuf {
    let folder = file.parent().unwrap_or(file);
    let is_home =
        |it: &&Path| !it.ends_with("src") && it.file_name().is_some_and(|it| has_word(it.as_ref(), &GENERIC));
    folder.ancestors().filter(is_home).last().unwrap_or(folder).to_owned()
}

/// Names the folder where that is shorter, so that a new file in it is deployed too.
fn manifests_entry(repository: &Repository, folder: &Path, files: &[PathBuf]) -> Value {
    let others =
        repository.charts.iter().chain(&repository.kustomizations).filter(|it| it.starts_with(folder));
    let mut exclude: BTreeSet<&Path> = others.map(PathBuf::as_path).collect();
    for path in repository.documents.iter().filter(|path| path.starts_with(folder) && !files.contains(path)) {
        let unused = path.ancestors().take_while(|it| !files.iter().any(|file| file.starts_with(it)));
        exclude.extend(unused.last());
    }
    let exclude = Vec::from_iter(
        exclude.iter().filter(|path| !path.ancestors().skip(1).any(|it| exclude.contains(it))),
    );
    let hides_a_file = files.iter().any(|file| exclude.iter().any(|path| file.starts_with(path)));
    match exclude.len() {
        _ if folder.as_os_str().is_empty() || hides_a_file => json!({"manifests": files}),
        0 => json!({"manifests": [folder]}),
        count if count <= files.len() => json!({"manifests": [folder], "exclude": exclude}),
        _ => json!({"manifests": files}),
    }
}

/// After the nearest folder that says what is in it.
pub fn name_for(project: &Project, path: &Path) -> String {
    let is_telling = |name: &&str| {
        let is_dull = |word: &str| {
            [&GENERIC[..], &LOCAL, &ELSEWHERE, &["chart", "helm", "specifications", "specs"]]
                .concat()
                .contains(&word)
        };
        !name.to_lowercase().split(['-', '_']).all(is_dull)
    };
    let mut names = path.iter().rev().filter_map(|name| name.to_str());
    names.find(is_telling).unwrap_or(&project.config.name).to_owned()
}

fn free_name(draft: &Draft, project: &Project, path: &Path) -> String {
    let name = name_for(project, path);
    if draft.deployers.iter().any(|deployer| deployer.0 == name) { text_of(path) } else { name }
}
