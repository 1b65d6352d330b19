//! HTTPS from a certificate and its key.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::errors::TlsError;
use crate::files;
use crate::settings::Settings;

pub(super) fn acceptor(settings: &Settings) -> Result<Option<TlsAcceptor>, TlsError> {
    let (certificate, key) = match (&settings.tls_cert, &settings.tls_key) {
        (None, None) => return Ok(None),
        (Some(certificate), Some(key)) => (certificate, key),
        (Some(_), None) => return Err(TlsError::HalfSet { set: "tls_cert", unset: "tls_key" }),
        (None, Some(_)) => return Err(TlsError::HalfSet { set: "tls_key", unset: "tls_cert" }),
    };
    let read = |setting, path: &Path| {
        files::read_text(path).map_err(|source| TlsError::Unreadable { setting, path: path.into(), source })
    };
    let chain = CertificateDer::pem_slice_iter(read("tls_cert", certificate)?.as_bytes())
        .collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| TlsError::NoCertificate(certificate.clone()))?;
    let private_key = PrivateKeyDer::from_pem_slice(read("tls_key", key)?.as_bytes())
        .map_err(|_| TlsError::NoKey(key.clone()))?;

    let provider = CryptoProvider::get_default().cloned().or_else(|| built_in_provider().map(Arc::new));
    let mut config = ServerConfig::builder_with_provider(provider.ok_or(TlsError::NoProvider)?)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
        .map_err(|source| TlsError::Mismatch {
            key: key.clone(),
            certificate: certificate.clone(),
            source: source.into(),
        })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Some(Arc::new(config).into()))
}

// Neither of rustls's own providers can be the built-in one. Cargo would add its feature to the app's
// rustls, which panics in `ClientConfig::builder()` once it has both. Graviola needs no feature, but it
// panics on a processor without these instructions.

#[cfg(target_arch = "x86_64")]
fn built_in_provider() -> Option<CryptoProvider> {
    use std::arch::is_x86_feature_detected as has;
    let can_run =
        has!("aes") && has!("pclmulqdq") && has!("bmi1") && has!("bmi2") && has!("adx") && has!("avx2");
    can_run.then(rustls_graviola::default_provider)
}

#[cfg(target_arch = "aarch64")]
fn built_in_provider() -> Option<CryptoProvider> {
    use std::arch::is_aarch64_feature_detected as has;
    (has!("neon") && has!("aes") && has!("pmull") && has!("sha2")).then(rustls_graviola::default_provider)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn built_in_provider() -> Option<CryptoProvider> {
    None
}
