//! Keeping the published routers in step with what traefik has read, and saying what it serves.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::Mutex;

use super::table::Table;
use super::traefik::{Loaded, PUBLISHED, Traefik, provider, started_at};
use super::{faults, gateway_api};
use crate::application::ingresses::{CLASS_ANNOTATION, CLASSES, Ingresses};
use crate::cluster::driver::native::add_ons::objects::{apply, control};
use crate::cluster::driver::native::launch;
use crate::k8s::served::Served;
use crate::k8s::typed::{OptionalText, Typed};
use crate::programs;
use crate::sys::files;

/// How often traefik is asked what it has read, while things change and for a while after.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const WATCHFUL_FOR: Duration = Duration::from_secs(3);
/// Otherwise only a Service or Secret that comes late can change the routers.
const IDLE_LOOK_EVERY: Duration = Duration::from_secs(2);
/// Long enough for traefik to be restarted.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_LOG_BYTES: u64 = 8 * 1024 * 1024;
const MARKER: &str = "xianyun-marker";
const MARKER_NAMESPACE: &str = "kube-system";

pub struct Publisher {
    dir: PathBuf,
    client: Client,
    traefik: Traefik,
    /// The versions of the objects and the length of the log, when all was last seen to be served.
    /// Whoever publishes holds this.
    sound: Mutex<Option<(Vec<String>, u64)>>,
}

struct Objects {
    ingresses: Vec<Ingress>,
    classes: Vec<IngressClass>,
    services: Vec<Service>,
}

impl Objects {
    fn ingresses(&self) -> Ingresses<'_> {
        Ingresses::new(&self.ingresses, &Vec::from_iter(&self.classes))
    }

    fn versions(&self) -> Vec<String> {
        let all =
            self.ingresses.iter().map(|it| &it.metadata).chain(self.classes.iter().map(|it| &it.metadata));
        let all = all.chain(self.services.iter().map(|it| &it.metadata));
        all.map(|it| it.resource_version.text().to_owned()).collect()
    }
}

impl Publisher {
    pub fn new(dir: &Path, client: Client) -> Self {
        Self { dir: dir.to_owned(), client, traefik: Traefik::new(), sound: Mutex::default() }
    }

    /// Publishes each change, for as long as it is polled.
    pub async fn follow(&self) -> Result<()> {
        let edits = AtomicU64::new(0);
        let count_edits = control::<Ingress>(&self.client, "", async |_| {
            edits.fetch_add(1, Ordering::Relaxed);
            Ok(false)
        });
        tokio::select! {
            result = gateway_api::stand_in() => result.map(drop),
            () = count_edits => Ok(()),
            () = self.publish(&edits) => Ok(()),
        }
    }

    async fn publish(&self, edits: &AtomicU64) {
        let (mut known, mut changed_at, mut looked_at) = (None, Instant::now(), Instant::now());
        let mut known_version = None;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let Some(started) = started_at(&self.dir) else { continue };
            let version = Some((started, edits.load(Ordering::Relaxed)));
            if version != known_version {
                (known, known_version, changed_at) = (None, version, Instant::now());
            } else if changed_at.elapsed() > WATCHFUL_FOR && looked_at.elapsed() < IDLE_LOOK_EVERY {
                continue;
            }
            let _turn = self.sound.lock().await;
            looked_at = Instant::now();
            // It may be stopped or restarted at any time.
            let Ok(loaded) = self.traefik.loaded().await else { continue };
            if known.as_ref() != Some(&loaded) {
                let submitted = async { self.submit(&self.objects().await?, &loaded).await };
                match submitted.await {
                    Ok(_) => (known, changed_at) = (Some(loaded), Instant::now()),
                    Err(error) => eprintln!("the ingress's routes: {error:#}"),
                }
            }
        }
    }

    /// Returns once the Ingresses that the API has now are served, apart from those that it names.
    pub async fn served(&self) -> Result<Served> {
        let mut sound = self.sound.lock().await;
        let (objects, logged) = (self.objects().await?, self.log_length());
        let is_known = sound.take() == Some((objects.versions(), logged));
        if !is_known && !objects.ingresses.is_empty() {
            self.catch_up().await?;
        }
        let (table, loaded) = patiently(|| async {
            let loaded = self.traefik.loaded().await?;
            let (table, is_loaded) = self.submit(&objects, &loaded).await?;
            Ok(is_loaded.then_some((table, loaded)))
        })
        .await?;
        let served = faults::find(&objects.ingresses(), &table, &loaded, &self.log_from(logged));
        *sound = served.is_sound().then(|| (objects.versions(), self.log_length()));
        Ok(served)
    }

    /// Sends traefik the table for what it has loaded, unless it has that already, which the flag tells.
    async fn submit(&self, objects: &Objects, loaded: &Loaded) -> Result<(Table, bool)> {
        let mut table = Table::new(&objects.ingresses(), &objects.services, loaded);
        // An unused middleware, by whose name the table is known again.
        let stamp = files::digest([table.configuration.to_string()]);
        let is_loaded = loaded.middlewares.contains_key(&format!("{stamp}@{PUBLISHED}"));
        if !is_loaded {
            table.configuration["http"]["middlewares"][stamp] = json!({"addPrefix": {"prefix": "/"}});
            self.traefik.publish(&table.configuration).await?;
        }
        Ok((table, is_loaded))
    }

    /// traefik does not say which version of an Ingress it has read. But it reads changes in order, so
    /// once it shows an Ingress that is made now, it has read all before, and logged their faults anew.
    async fn catch_up(&self) -> Result<()> {
        let host = format!("{}.invalid", Timestamp::now().as_nanosecond());
        let backend = json!({"service": {"name": "kube-dns", "port": {"number": 53}}});
        let rule = json!({"host": host, "http": {"paths": [{"path": "/", "pathType": "Exact", "backend": backend}]}});
        let (host, rule) = (&host, &rule);
        let pass = CLASSES.map(|(class, _, dialect)| async move {
            let name = format!("{MARKER}-{class}");
            let metadata = json!({"name": name, "namespace": MARKER_NAMESPACE, "annotations": {CLASS_ANNOTATION: class}});
            let marker = json!({"metadata": metadata, "spec": {"rules": [rule]}});
            if let Err(error) = apply(&self.client, "networking.k8s.io/v1", "Ingress", marker).await {
                // A project's own admission policy may refuse it. Then only time can tell.
                eprintln!("{error:#}");
                tokio::time::sleep(Duration::from_secs(2)).await;
                return Ok(());
            }
            let shown = patiently(|| async {
                let mut routers = self.traefik.loaded().await?.routers.into_iter();
                Ok(routers.any(|(name, it)| name.ends_with(provider(dialect)) && it.rule.contains(host)).then_some(()))
            });
            let shown = shown.await;
            let markers = Api::<Ingress>::namespaced(self.client.clone(), MARKER_NAMESPACE);
            markers.delete(&name, &DeleteParams::default()).await?;
            shown
        });
        futures_util::future::join_all(pass).await.into_iter().collect()
    }

    async fn objects(&self) -> Result<Objects> {
        let (all, leaving) =
            (ListParams::default(), ListParams::default().fields("status.phase=Terminating"));
        let client = || self.client.clone();
        let (ingresses, classes) = (Api::<Ingress>::all(client()), Api::<IngressClass>::all(client()));
        let (services, namespaces) = (Api::<Service>::all(client()), Api::<Namespace>::all(client()));
        let (mut ingresses, classes, services, leaving) = tokio::try_join!(
            ingresses.list(&all),
            classes.list(&all),
            services.list(&all),
            namespaces.list(&leaving)
        )?;
        // One that is as good as deleted must not keep its host from its successor.
        ingresses.items.retain(|it| {
            let is_marker = it.namespace() == MARKER_NAMESPACE && it.name().starts_with(MARKER);
            !is_marker && !leaving.items.iter().any(|namespace| namespace.name() == it.namespace())
        });
        Ok(Objects { ingresses: ingresses.items, classes: classes.items, services: services.items })
    }

    fn log(&self) -> PathBuf {
        launch::log_path(&self.dir, programs::TRAEFIK.name)
    }

    fn log_length(&self) -> u64 {
        self.log().metadata().map_or(0, |about| about.len())
    }

    fn log_from(&self, offset: u64) -> String {
        let mut bytes = Vec::new();
        let _ = File::open(self.log()).and_then(|mut log| {
            // A restart empties it.
            log.seek(SeekFrom::Start(if offset <= self.log_length() { offset } else { 0 }))?;
            log.take(MAX_LOG_BYTES).read_to_end(&mut bytes)
        });
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// Asks traefik until it has the answer.
async fn patiently<T, F: Future<Output = Result<Option<T>>>>(ask: impl Fn() -> F) -> Result<T> {
    let (start, mut why) = (Instant::now(), anyhow!("it does not load changes"));
    while start.elapsed() < PATIENCE {
        match tokio::time::timeout(PATIENCE, ask()).await {
            Ok(Ok(Some(answer))) => return Ok(answer),
            Ok(Err(error)) => why = error,
            Ok(Ok(None)) | Err(_) => {}
        }
        tokio::time::sleep((start.elapsed() / 4).clamp(Duration::from_millis(10), LOOK_EVERY)).await;
    }
    Err(why.context("the ingress controller is stuck; `xianyun down` and then `xianyun up` restart it"))
}
