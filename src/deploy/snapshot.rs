//! A deployer's files, read once, so that all the steps of a call see the same.

use anyhow::Result;
use xianyun_cli_def::config::{Deployer, Source};
use xianyun_cli_def::workloads::{Failure, Reason};

use super::Environment;
use super::source::helm::{FetchFailed, Release};
use super::source::{self, Lookups, Sources};
use crate::k8s::location::Placed;
use crate::k8s::object::Object;
use crate::k8s::redact::{Redactor, Secrets};
use crate::project::{Project, namespace_or_default};
use crate::sys::files;

const MESSAGE_BYTES: usize = 1500;

/// One deployer, with its files as they were at one moment.
pub struct DeployerSnapshot {
    pub name: String,
    pub config: Deployer,
    /// A fault in the files is the deployer's failure, which its report gives.
    sources: Result<Sources, Placed>,
    digest: String,
}

impl DeployerSnapshot {
    pub fn read(project: &Project, name: &str) -> Self {
        let config = project.config.deployers[name].clone();
        let sources = Sources::of(project, &config).map_err(|error| placed(project, name, &error));
        let files = sources.as_ref().map_or_else(ToString::to_string, Sources::digest);
        // A new build changes what the containers that name its image run.
        let built = project.config.builds.values().map(|build| build.image.as_str());
        let digest =
            files::digest([namespace_or_default(&config.namespace), &files].into_iter().chain(built));
        Self { name: name.to_owned(), config, sources, digest }
    }

    /// [`Self::read`], off the async threads.
    pub async fn load(project: &Project, name: &str) -> Self {
        let (project, name) = (project.clone(), name.to_owned());
        files::blocking(move || Self::read(&project, &name)).await
    }

    pub fn namespace(&self) -> &str {
        namespace_or_default(&self.config.namespace)
    }

    pub fn sources(&self) -> Result<&Sources> {
        self.sources.as_ref().map_err(|fault| fault.clone().into())
    }

    /// Changes whenever what it is made from does.
    pub fn digest(&self) -> String {
        self.digest.clone()
    }

    pub fn release<'a>(&'a self, env: &'a Environment) -> Option<Release<'a>> {
        self.config.helm.as_ref().map(|_| Release::new(env, &self.name, self.namespace()))
    }

    pub async fn render(&self, env: &Environment, lookups: Lookups) -> Result<Vec<Object>> {
        source::render(env, &self.name, self.sources()?, lookups).await.map_err(|error| {
            if error.is::<FetchFailed>() { error } else { placed(&env.project, &self.name, &error).into() }
        })
    }

    /// Covers the Secrets in its files, its objects and their namespaces.
    pub async fn redactor(&self, env: &Environment, objects: &[Object]) -> Result<Redactor> {
        let mut secrets = Secrets::default();
        if let Ok(sources) = &self.sources {
            secrets.extend(&sources.secrets);
        }
        for object in objects.iter().filter(|object| object.id.is_secret()) {
            secrets.add_secret(&object.body);
        }
        let namespaces = objects.iter().map(|object| object.id.namespace.clone());
        secrets.add_live(&env.api, namespaces.chain([self.namespace().to_owned()]).collect()).await?;
        secrets.redactor()
    }

    /// An error as a failure that is fit to show.
    pub fn failure(&self, redactor: &Redactor, reason: Reason, error: &anyhow::Error) -> Failure {
        let placed = Placed::new(error, || None);
        placed.mark(Failure::new(&self.name, reason, redactor.clipped(&placed.words, MESSAGE_BYTES)))
    }
}

/// A fault in a deployer's files that has no place of its own lies in the deployer's entry.
fn placed(project: &Project, name: &str, error: &anyhow::Error) -> Placed {
    let deployer = &project.config.deployers[name];
    let keys = match deployer.source() {
        Source::Manifests(_) => ["deployers", name, "manifests"],
        Source::Kustomize(_) => ["deployers", name, "kustomize"],
        Source::Helm(_) => ["deployers", name, "helm"],
        Source::Secret(name, _) => ["secrets", name, "env_file"],
    };
    let mut placed = Placed::new(error, || Some(source::setting(project, &keys).location()));
    // It was refused before the cluster was asked whether its kind has a namespace.
    if let Some(id) = placed
        .object
        .as_mut()
        .filter(|id| id.namespace.is_empty() && (id.is_configuration() || id.is_workload()))
    {
        namespace_or_default(&deployer.namespace).clone_into(&mut id.namespace);
    }
    placed
}
