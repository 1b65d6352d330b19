//! The images that deployers run. They are built, loaded and pulled before anything is applied, so
//! that a failure leaves the running application as it is.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use xianyun_cli_def::workloads::{BuildState, Failure, Reason};

use super::ledger::Entry;
use super::source::Lookups;
use super::{DeployerSnapshot, Environment, hidden};
use crate::cluster::machine::base_image;
use crate::images::archive::{archived_images, full_name};
use crate::images::build::{self, Builds};
use crate::images::pull::Pull;
use crate::images::reference::Reference;
use crate::images::{load, mirror, share};
use crate::k8s::json::Fields;
use crate::k8s::location;
use crate::k8s::object::Object;
use crate::project::Project;
use crate::session::output::{clip, some_of};
use crate::sys::files;

const PULLS_AT_ONCE: usize = 4;
/// Begins the key of a build in a ledger's `images`. No image's name has a space.
const BUILD_KEY: &str = "build ";

/// What came of preparing images.
#[derive(Default)]
pub struct Prepared {
    /// The builds that ran.
    pub built: Vec<String>,
    /// The builds that these deployers do not use.
    pub unused: BTreeSet<String>,
    pub failures: Vec<Failure>,
}

impl Environment {
    pub fn builds(&self) -> Builds<'_> {
        Builds::new(&self.session, &self.project, &self.cluster)
    }
}

/// Gives the node all that these deployers will run. Call it with the lock held.
pub async fn prepare(env: &Environment, deployers: &[DeployerSnapshot]) -> Result<Prepared> {
    if env.cluster.why_no_pods()?.is_none() && !load::are_archives_loaded(&env.cluster, &env.project)? {
        // A build would otherwise look elsewhere for a base that a damaged one holds.
        load::read_archives(&env.project).await?;
    }
    let work = build_and_pull(env, deployers);
    let prepared = env.safeguard.save_during("deploy", work, |prepared| !prepared.built.is_empty()).await?;
    if prepared.failures.is_empty() {
        load_archives(env, "deploy").await?;
    }
    Ok(prepared)
}

/// Loads those that have changed. Call it with the lock held.
pub async fn load_archives(env: &Environment, command: &str) -> Result<()> {
    // A load may take a name from an image that the checkpoint needs.
    if !load::are_archives_loaded(&env.cluster, &env.project)? {
        env.safeguard.save(command).await?;
    }
    load::changed_archives(&env.cluster, &env.project, &env.session, &[]).await.map(drop)
}

async fn build_and_pull(env: &Environment, deployers: &[DeployerSnapshot]) -> Result<Prepared> {
    let Environment { cluster, project, session, .. } = env;
    cluster.follow_config(session).await?;
    mirror::ensure_running(cluster).await?;
    let pulls = cluster.has_network() && cluster.capabilities()?.pulls_through_host;
    if cluster.why_no_pods()?.is_some() || (project.config.builds.is_empty() && !pulls) {
        return Ok(Prepared::default());
    }

    let renders = deployers.iter().map(|deployer| deployer.render(env, Lookups::Live));
    let (mut used, mut wanted) = (BTreeSet::new(), BTreeMap::new());
    for (deployer, rendered) in deployers.iter().zip(futures_util::future::join_all(renders).await) {
        match rendered {
            Ok(objects) => {
                used.extend(build::used_by(project, &objects));
                for object in objects.iter().filter(|_| pulls) {
                    for (image, field, tag_moves) in images_to_pull(object) {
                        let user = || (&deployer.name, object.clone(), field.clone(), tag_moves);
                        let first = wanted.entry(image.to_owned()).or_insert_with(user);
                        if names_an_account(&first.1) {
                            *first = user();
                        }
                    }
                }
            }
            // It may render once its needs are met, and then use any of them.
            Err(_) if !deployer.config.needs.is_empty() => used.extend(project.config.builds.keys().cloned()),
            Err(_) => {}
        }
    }
    let archived = archived_images(project);
    wanted.retain(|image, _| {
        let name = full_name(image);
        build::build_of(project, image).is_none()
            && !archived.contains_key(&name)
            && !base_image::NAMES.contains(&&*name)
    });

    let pulls =
        Vec::from_iter(wanted.into_iter().map(|(image, (deployer, object, field, tag_moves))| async move {
            let pulled = async {
                let name: Reference = image.parse()?;
                let unless = (!tag_moves).then(|| name.to_string());
                let mut pull = Pull::new(name, None)?;
                pull.tag_moves |= tag_moves;
                let manifest = pull.all(session).await?;
                if let Err(error) = share::pulled(cluster, &manifest, unless.as_deref()).await {
                    tracing::debug!("the node unpacks {image} itself: {error:#}");
                }
                anyhow::Ok(())
            };
            let error = pulled.await.err().filter(|_| !names_an_account(&object))?;
            let message = clip(&format!("{error:#}"), 1000);
            let failure = Failure::new(deployer, Reason::MissingImage, message);
            Some(Failure {
                object: Some(object.id.to_string()),
                ..location::at(object.locate(&field), failure)
            })
        }));
    let pulls = stream::iter(pulls).buffered(PULLS_AT_ONCE).collect::<Vec<_>>();
    let (mut prepared, pulled) = tokio::join!(build_and_deliver(env, project, &used), pulls);
    prepared.failures.extend(pulled.into_iter().flatten());
    Ok(prepared)
}

/// The same for the objects of a check, which then name the built images.
pub async fn prepare_check(env: &Environment, objects: &mut [Object]) -> Result<Vec<Failure>> {
    let project = for_checks(env, |project| build::used_by(project, objects))?;
    let prepared = build_and_deliver(env, &project, &build::used_by(&project, objects)).await;
    build::substitute(&project, &env.cluster, objects);
    Ok(prepared.failures)
}

/// The project whose builds a check runs, given those that it `uses`.
pub fn for_checks(env: &Environment, uses: impl Fn(&Project) -> BTreeSet<String>) -> Result<Project> {
    let project = env.project.with_former_builds();
    Ok(project.with_builds_of_checks(&undeployed(env, uses(&project))?)?.into_owned())
}

/// The builds that a check's objects use, and that nothing deployed does.
pub fn only_for_checks(env: &Environment, objects: &[Object]) -> Result<BTreeSet<String>> {
    undeployed(env, build::used_by(&env.project, objects))
}

fn undeployed(env: &Environment, mut builds: BTreeSet<String>) -> Result<BTreeSet<String>> {
    for deployer in env.project.config.deployers.keys() {
        if !builds.is_empty() {
            let images = Entry::load(&env.cluster, deployer)?.unwrap_or_default().images;
            builds.retain(|name| !images.contains_key(&format!("{BUILD_KEY}{name}")));
        }
    }
    Ok(builds)
}

/// An image that is missing may be one that a build makes under another name.
pub fn hint_at_builds(env: &Environment, unused: BTreeSet<String>, failures: &mut [Failure]) -> Result<()> {
    let Some(failure) = failures.iter_mut().find(|it| it.reason == Reason::MissingImage) else {
        return Ok(());
    };
    let named = |name: &String| format!("{name} ({})", env.project.config.builds[name].image);
    let unused = Vec::from_iter(undeployed(env, unused)?.iter().map(named));
    if !unused.is_empty() {
        let hint = format!(
            "no deployer uses these builds: {}; if one is meant to make this image, correct its `image`",
            some_of(&unused)
        );
        failure.hint = Some(failure.hint.iter().cloned().chain([hint]).collect::<Vec<_>>().join("; "));
    }
    Ok(())
}

async fn build_and_deliver(env: &Environment, project: &Project, names: &BTreeSet<String>) -> Prepared {
    let builds = Builds::new(&env.session, project, &env.cluster);
    let report = builds.build(names).await;
    let built =
        report.builds.into_iter().filter(|build| build.state == BuildState::Built).map(|build| build.name);
    let mut failures = if report.failures.is_empty() { builds.deliver(names).await } else { report.failures };
    hidden::clear(&env.project, &mut failures);
    let unused = project.config.builds.keys().filter(|name| !names.contains(*name)).cloned().collect();
    Prepared { built: built.collect(), unused, failures }
}

/// The images that a workload's pods will pull now, each with its field and whether it is pulled at
/// every start. The node asks for the others, and for those with a login of the pod's own, when it
/// needs them.
fn images_to_pull(object: &Object) -> Vec<(&str, String, bool)> {
    let spec = &object.body["spec"];
    let Some(pointer) = object.id.workload_kind().map(|kind| kind.pod_spec()) else { return Vec::new() };
    let pod = object.body.pointer(pointer).unwrap_or_default();
    let starts_now =
        object.id.is_workload() && spec["replicas"] != 0 && spec["suspend"] != true && !object.is_helm_hook();
    if !starts_now || !pod["imagePullSecrets"].list().is_empty() {
        return Vec::new();
    }
    let mut images = Vec::new();
    for list in ["initContainers", "containers"] {
        for (index, container) in pod[list].list().iter().enumerate() {
            let policy = &container["imagePullPolicy"];
            let image = container["image"].as_str().filter(|_| policy != "Never");
            let is_latest = |image: &str| image.parse().is_ok_and(|it: Reference| it.version == "latest");
            let is_always = policy == "Always" || policy.is_null() && image.is_some_and(is_latest);
            images.extend(image.map(|image| (image, format!("{pointer}/{list}/{index}/image"), is_always)));
        }
    }
    images
}

/// A service account may bring a login of its own, so only the node can tell that a pull fails.
fn names_an_account(workload: &Object) -> bool {
    workload.body.pointer(workload.id.pod_spec()).is_some_and(|pod| pod["serviceAccountName"].is_string())
}

/// For the ledger: the built images that these objects run.
pub fn built_images(env: &Environment, objects: &[Object]) -> BTreeMap<String, String> {
    let used = build::used_by(&env.project, objects).into_iter();
    used.filter_map(|name| Some((format!("{BUILD_KEY}{name}"), env.builds().image(&name)?))).collect()
}

/// What a deploy would now note in the `images` of these entries. A build whose source has changed is
/// left out, since its image is not known yet.
pub async fn current<'a>(
    env: &Environment,
    entries: impl IntoIterator<Item = &'a Entry>,
) -> BTreeMap<String, String> {
    let keys = entries.into_iter().flat_map(|entry| entry.images.keys());
    let names = keys
        .filter_map(|key| key.strip_prefix(BUILD_KEY))
        .filter(|name| env.project.config.builds.contains_key(*name));
    let (builds, names) = (env.builds(), names.map(str::to_owned).collect());
    let changed = builds.changed(&names).await;
    let project = env.project.clone();
    let mut images = files::blocking(move || archived_images(&project)).await;
    for name in names.difference(&changed) {
        images.extend(builds.image(name).map(|image| (format!("{BUILD_KEY}{name}"), image)));
    }
    images
}

/// The builds that a deploy of these objects would run.
pub async fn to_build(env: &Environment, objects: &[Object]) -> Result<BTreeSet<String>> {
    if env.cluster.why_no_pods()?.is_some() {
        return Ok(BTreeSet::new());
    }
    Ok(env.builds().changed(&build::used_by(&env.project, objects)).await)
}

/// For a review, which comes before the builds: makes the objects that they will change differ now.
pub async fn mark_rebuilt(env: &Environment, objects: &mut [Object]) -> Result<()> {
    let rebuilt = to_build(env, objects).await?;
    for object in objects.iter_mut().filter(|_| !rebuilt.is_empty()) {
        if !build::used_by(&env.project, std::slice::from_ref(object)).is_disjoint(&rebuilt) {
            object.annotate("xianyun/rebuilt", "true");
        }
    }
    Ok(())
}

/// What a key of a ledger's `images` stands for, in words.
pub fn describe(key: &str) -> String {
    key.strip_prefix(BUILD_KEY)
        .map_or(format!("the image {key}"), |name| format!("the source of the build {name}"))
}
