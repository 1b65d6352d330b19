//! A cluster's keys. Each component has an identity of its own, and the authority's key is
//! thrown away once it has signed them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    KeyUsagePurpose,
};
use serde_json::json;

use super::addresses::{API_SERVICE_IP, NODE_IP};
use crate::sys::files;

/// A certificate's subject, and the stem of its files.
#[derive(Clone, Copy)]
pub struct Identity {
    pub stem: &'static str,
    pub user: &'static str,
    group: Option<&'static str>,
}

const fn identity(stem: &'static str, user: &'static str, group: Option<&'static str>) -> Identity {
    Identity { stem, user, group }
}

pub const ADMIN: Identity = identity("admin", "xianyun-admin", Some("system:masters"));
pub const CONTROLLER_MANAGER: Identity =
    identity("controller-manager", "system:kube-controller-manager", None);
pub const SCHEDULER: Identity = identity("scheduler", "system:kube-scheduler", None);
pub const KUBELET: Identity = identity("kubelet", "system:node:node", Some("system:nodes"));
pub const PROXY: Identity = identity("proxy", "system:kube-proxy", None);
pub const DNS: Identity = identity("dns", "xianyun:dns", None);
/// The API server, when it asks the kubelet for logs.
pub const KUBELET_CLIENT: Identity = identity("kubelet-client", "xianyun:kubelet-client", None);
pub const API_SERVING: Identity = identity("api-serving", "kube-apiserver", None);
pub const KUBELET_SERVING: Identity = identity("kubelet-serving", "kubelet", None);

/// The API server, when it passes a request on to an aggregated API.
pub const FRONT_PROXY: Identity = identity("front-proxy/client", "front-proxy-client", None);

pub const FRONT_PROXY_AUTHORITY: &str = "front-proxy/ca.crt";
pub const AUTHORITY: &str = "ca.crt";
pub const TOKEN_KEY: &str = "service-accounts.key";
pub const TOKEN_PUBLIC_KEY: &str = "service-accounts.pub";

pub fn path(dir: &Path, file: &str) -> PathBuf {
    dir.join("pki").join(file)
}

impl Identity {
    pub fn certificate(self, dir: &Path) -> PathBuf {
        path(dir, self.stem).with_extension("crt")
    }

    pub fn key(self, dir: &Path) -> PathBuf {
        path(dir, self.stem).with_extension("key")
    }

    fn params(self, addresses: &[&str]) -> Result<CertificateParams> {
        let mut params =
            CertificateParams::new(addresses.iter().map(|&name| name.to_owned()).collect::<Vec<_>>())?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, self.user);
        if let Some(group) = self.group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        Ok(params)
    }
}

/// Makes the keys that are missing.
pub fn ensure(dir: &Path) -> Result<()> {
    ensure_folder(&dir.join("pki"), "xianyun", cluster_keys)?;
    ensure_folder(&path(dir, "front-proxy"), "xianyun-front-proxy", |authority, folder| {
        issue(authority, Identity { stem: "client", ..FRONT_PROXY }, &[], folder)
    })
}

type Authority = CertifiedIssuer<'static, KeyPair>;

/// Makes a new authority and what it signs. The folder appears in one step.
fn ensure_folder(folder: &Path, name: &'static str, fill: fn(&Authority, &Path) -> Result<()>) -> Result<()> {
    if folder.exists() {
        return Ok(());
    }
    let partial = folder.with_extension("partial");
    let mut params = identity("ca", name, None).params(&[])?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    files::write_private(&partial.join(AUTHORITY), authority.pem())?;
    fill(&authority, &partial)?;
    fs::rename(&partial, folder).with_context(|| format!("cannot create {}", folder.display()))
}

/// A server's certificate for these addresses, or without any a client's.
fn issue(authority: &Authority, identity: Identity, addresses: &[&str], folder: &Path) -> Result<()> {
    let mut params = identity.params(addresses)?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![if addresses.is_empty() { ClientAuth } else { ServerAuth }];
    params.use_authority_key_identifier_extension = true;
    let (key, stem) = (KeyPair::generate()?, folder.join(identity.stem));
    files::write_private(&stem.with_extension("crt"), params.signed_by(&key, authority)?.pem())?;
    files::write_private(&stem.with_extension("key"), key.serialize_pem())
}

fn cluster_keys(authority: &Authority, folder: &Path) -> Result<()> {
    let node = NODE_IP.to_string();
    let api_addresses = [
        "127.0.0.1",
        API_SERVICE_IP,
        &node,
        "localhost",
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        "kubernetes.default.svc.cluster.local",
    ];
    let servers = [(API_SERVING, &api_addresses[..]), (KUBELET_SERVING, &[&*node][..])];
    let clients = [ADMIN, CONTROLLER_MANAGER, SCHEDULER, KUBELET, PROXY, DNS, KUBELET_CLIENT];
    for (identity, addresses) in servers.into_iter().chain(clients.map(|client| (client, &[][..]))) {
        issue(authority, identity, addresses, folder)?;
    }
    let token_key = KeyPair::generate()?;
    files::write_private(&folder.join(TOKEN_KEY), token_key.serialize_pem())?;
    files::write_private(&folder.join(TOKEN_PUBLIC_KEY), token_key.public_key_pem())
}

fn embed(path: PathBuf) -> Result<String> {
    let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(base64::engine::general_purpose::STANDARD.encode(bytes))
}

/// A kubeconfig that holds its keys itself, with the one context `xianyun`.
pub fn kubeconfig(dir: &Path, identity: Identity, api_port: u16) -> Result<String> {
    let user = json!({
        "client-certificate-data": embed(identity.certificate(dir))?,
        "client-key-data": embed(identity.key(dir))?,
    });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "xianyun",
        "contexts": [{"name": "xianyun", "context": {"cluster": "xianyun", "user": "xianyun"}}],
        "clusters": [{"name": "xianyun", "cluster": {
            "server": format!("https://127.0.0.1:{api_port}"),
            "certificate-authority-data": embed(path(dir, AUTHORITY))?,
        }}],
        "users": [{"name": "xianyun", "user": user}],
    });
    Ok(format!("{config:#}\n"))
}
