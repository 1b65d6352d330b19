//! What a deployer would deploy, as far as its files show without running helm or kustomize.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;
use xianyun_cli_def::config::Deployer;

use super::first_check::Paths;
use crate::application::Node;
use crate::deploy::source::Sources;
use crate::deploy::source::kustomize::FILE_NAMES;
use crate::images::reference::ImageName;
use crate::k8s::json::{self, Fields};
use crate::k8s::manifest;
use crate::k8s::object::Object;
use crate::k8s::yaml;
use crate::project::Project;

/// Images that are pulled, whatever Dockerfile there may be.
const PUBLIC: [&str; 16] = [
    "alpine",
    "busybox",
    "curl",
    "debian",
    "elasticsearch",
    "kafka",
    "mariadb",
    "memcached",
    "mongo",
    "mysql",
    "nginx",
    "postgres",
    "postgresql",
    "rabbitmq",
    "redis",
    "ubuntu",
];

/// A kind and a name. A custom kind goes by `Kind` and its name with its group.
pub type Name = (String, String);

#[derive(Default)]
pub struct Contents {
    pub files: BTreeSet<std::path::PathBuf>,
    /// The kind, namespace and name of each object but namespaces, which many files may repeat.
    pub objects: BTreeSet<(String, String, String)>,
    /// What another deployer may have to wait for.
    pub provides: BTreeSet<Name>,
    pub uses: BTreeSet<Name>,
    /// Without tags.
    pub images: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    pub paths: Paths,
    pub has_ingress: bool,
    /// Whether it runs something that lasts.
    pub has_server: bool,
}

impl Contents {
    pub fn of(project: &Project, config: &Value) -> Result<Self> {
        let deployer: Deployer = serde_json::from_value(config.clone())?;
        let sources = Sources::of(project, &deployer)?;
        let mut contents = Self { files: sources.files.keys().cloned().collect(), ..Self::default() };
        let mut renames = Vec::new();
        for (path, bytes) in &sources.files {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if let Some(helm) = &deployer.helm {
                contents.has_server = true;
                if name == "values.yaml" || helm.values.iter().any(|values| values.ends_with(&*name)) {
                    yaml::documents(bytes).unwrap_or_default().iter().for_each(|it| contents.add_values(it));
                } else if path.iter().any(|step| step == "templates") {
                    contents.add_template(&String::from_utf8_lossy(bytes));
                }
                if !path.iter().any(|step| step == "crds") {
                    continue;
                }
            }
            if FILE_NAMES.contains(&&*name) {
                let documents = yaml::documents(bytes).unwrap_or_default();
                renames.extend(documents.iter().flat_map(|it| it["images"].list()).cloned());
            } else {
                manifest::parse(bytes, "").unwrap_or_default().iter().for_each(|object| contents.add(object));
            }
        }
        for rename in renames.iter().rev().filter(|rename| rename["newName"].is_string()) {
            if contents.images.remove(rename["name"].text()) {
                contents.add_image(rename["newName"].text());
            }
        }
        contents.uses.extend(deployer.namespace.map(|name| ("Namespace".to_owned(), name)));
        Ok(contents)
    }

    pub fn add(&mut self, object @ Object { id, body, .. }: &Object) {
        self.paths.add(object);
        let name = |kind: &str, name: &str| (kind.to_owned(), name.to_owned());
        let (group, kind) = id.group_kind();
        if kind != "Namespace" {
            self.objects.insert((kind.to_owned(), id.namespace.clone(), id.name.clone()));
        }
        if id.is_definition() {
            let spec = &body["spec"];
            self.provides
                .insert(name("Kind", &format!("{}.{}", spec["names"]["kind"].text(), spec["group"].text())));
            return;
        }
        if matches!(kind, "Namespace" | "ConfigMap" | "Secret" | "ServiceAccount" | "PersistentVolumeClaim") {
            self.provides.insert(name(kind, &id.name));
        }
        if id.is_custom() {
            self.uses.insert(name("Kind", &format!("{kind}.{group}")));
        }
        self.uses.insert(name("Namespace", &id.namespace));
        self.has_server |= id.is_workload() && !id.runs_once();
        self.has_ingress |= kind == "Ingress";
        let rules =
            body["spec"]["rules"].list().iter().filter(|_| kind == "Ingress").map(|rule| &rule["host"]);
        let routes = body["spec"]["hostnames"].list().iter().filter(|_| kind.ends_with("Route"));
        self.hosts.extend(rules.chain(routes).filter_map(Value::as_str).map(str::to_owned));
        let node = Node::of(body);
        node.images.iter().for_each(|image| self.add_image(image));
        self.uses.extend(node.references.iter().map(|named| name(&named.to.kind, &named.to.name)));
    }

    /// Goes by the keys that `helm create` and most published charts use.
    fn add_values(&mut self, values: &Value) {
        json::walk(values, &mut |key, value| match key {
            "image" => {
                let parts = [value["registry"].text(), value["repository"].text(), value.text()];
                if parts[1..] != ["", ""] {
                    self.add_image(&Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join("/"));
                }
            }
            "ingress" if value["enabled"] == true => {
                self.has_ingress = true;
                let listed = value["hosts"].list().iter().map(|host| host.get("host").unwrap_or(host));
                let hosts = listed.chain([&value["host"], &value["hostname"]]);
                self.hosts.extend(hosts.filter_map(Value::as_str).map(str::to_owned));
            }
            _ => {}
        });
    }

    fn add_template(&mut self, text: &str) {
        for line in text.lines() {
            if let Some(image) = line.trim_start_matches([' ', '-']).strip_prefix("image:") {
                self.add_image(image.trim().trim_matches(['"', '\'']));
            }
        }
    }

    fn add_image(&mut self, image: &str) {
        let image = without_tag(image);
        if !image.is_empty() && !image.contains(['{', '$', ' ']) {
            self.images.insert(image.to_owned());
        }
    }

    /// The custom kinds that it uses and `provided` lacks.
    pub fn unknown_kinds<'a>(&'a self, provided: &'a BTreeSet<Name>) -> Vec<&'a str> {
        self.uses.difference(provided).filter(|used| used.0 == "Kind").map(|used| used.1.as_str()).collect()
    }
}

pub fn without_tag(image: &str) -> &str {
    ImageName::split(image).name
}

/// `api` for `example.com/team/api`.
pub fn last_name(image: &str) -> &str {
    ImageName::split(image).last_step()
}

pub fn is_public(image: &str) -> bool {
    PUBLIC.contains(&last_name(image))
}
