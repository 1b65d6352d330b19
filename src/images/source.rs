//! Where an image is pulled from: the user's mirror, and its own registry where the mirror cannot help.

use anyhow::Result;
use reqwest::{Response, StatusCode};

use super::reference::{DOCKER_HUB, Reference, is_loopback};
use super::registry::{Login, MIRROR_VARIABLE, Refusal, Repository, document};
use crate::sys::files::sha256_of;

/// With which a mirror says that it has heeded `ns=`.
const NAMESPACE_HEADER: &str = "oci-namespace";

pub struct Source {
    mirror: Option<Repository>,
    origin: Repository,
}

impl Source {
    /// `login` stands in for Docker's.
    pub fn new(image: &Reference, login: Option<Login>) -> Self {
        Self::with_mirror(image, login, &std::env::var(MIRROR_VARIABLE).unwrap_or_default())
    }

    pub(super) fn with_mirror(image: &Reference, login: Option<Login>, mirror: &str) -> Self {
        let mirror = Repository::in_mirror(image, mirror).filter(|_| !is_loopback(&image.registry));
        Self {
            mirror: mirror.map(|it| it.logged_in(login.clone())),
            origin: Repository::of(image).logged_in(login),
        }
    }

    /// The one that is asked first.
    pub fn host(&self) -> &str {
        &self.mirror.as_ref().unwrap_or(&self.origin).host
    }

    pub async fn manifest(&self, version: &str) -> Result<Vec<u8>> {
        let answer = self.ask(|repository| repository.manifest(version)).await?;
        // A mirror of Docker Hub alone takes ghcr.io/a/b for Hub's a/b, which is anybody's.
        let is_certain = self.origin.host == DOCKER_HUB
            || sha256_of(version).is_some()
            || answer.0.headers().get(NAMESPACE_HEADER).is_some_and(|it| *it == *self.origin.host);
        match answer {
            (mirrored, true) if !is_certain => match self.origin.manifest(version).await {
                // Where only the mirror can be reached, it is there to stand for all registries.
                Err(error) if !error.is::<Refusal>() => document(mirrored).await,
                own => document(own?).await,
            },
            (answer, _) => document(answer).await,
        }
    }

    /// The answer whose body is the blob.
    pub async fn blob(&self, digest: &str) -> Result<Response> {
        Ok(self.ask(|repository| repository.blob(digest)).await?.0)
    }

    /// The first good answer, and whether it is the mirror's.
    async fn ask<'a, F>(&'a self, request: impl Fn(&'a Repository) -> F) -> Result<(Response, bool)>
    where
        F: Future<Output = Result<Response>>,
    {
        let Some(mirror) = &self.mirror else { return Ok((request(&self.origin).await?, false)) };
        let first = match request(mirror).await {
            Ok(answer) => return Ok((answer, true)),
            Err(error) => error,
        };
        let has_more_to_say =
            first.downcast_ref::<Refusal>().is_some_and(|it| it.status != StatusCode::NOT_FOUND);
        match request(&self.origin).await {
            Ok(answer) => Ok((answer, false)),
            Err(second) if second.is::<Refusal>() && !has_more_to_say => Err(second),
            Err(second) => Err(first.context(format!("{second:#}; and its mirror"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::images::scripted::Registry;

    /// What a pull of `a/b:1` gets from a registry that is not Docker Hub and from its mirror.
    async fn pulled(mirror: &Registry, origin: &Registry) -> Result<String> {
        let image = origin.image();
        let source =
            Source { mirror: Repository::in_mirror(&image, &mirror.url()), origin: Repository::of(&image) };
        Ok(String::from_utf8(source.manifest("1").await?)?)
    }

    #[tokio::test]
    async fn a_mirror_that_heeds_the_registrys_name_is_believed() {
        let origin = Registry::start(|_, _| None).await;
        let mirror = Registry::start(|head, _| {
            let name = head.split_once("?ns=")?.1.split(' ').next()?.replace("%3A", ":");
            Some((200, format!("OCI-Namespace: {name}\r\n"), "mirrored"))
        });
        assert_eq!(pulled(&mirror.await, &origin).await.unwrap(), "mirrored");
        assert_eq!(origin.requests(), 0);
    }

    #[tokio::test]
    async fn a_mirror_of_docker_hub_does_not_answer_for_another_registry() {
        let mirror = Registry::start(|_, _| Some((200, String::new(), "a stranger's"))).await;
        let origin = Registry::start(|_, _| Some((200, String::new(), "own"))).await;
        assert_eq!(pulled(&mirror, &origin).await.unwrap(), "own");
        let origin = Registry::start(|_, _| Some((404, String::new(), ""))).await;
        assert!(pulled(&mirror, &origin).await.unwrap_err().to_string().contains("404"));
    }

    #[tokio::test]
    async fn what_the_mirror_lacks_comes_from_the_registry() {
        let mirror = Registry::start(|_, _| Some((404, String::new(), ""))).await;
        let origin = Registry::start(|_, _| Some((200, String::new(), "own"))).await;
        assert_eq!(pulled(&mirror, &origin).await.unwrap(), "own");
    }
}
