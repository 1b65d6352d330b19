//! HTTPS from a certificate and its key.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::settings::Settings;

pub(super) fn acceptor(settings: &Settings) -> Result<Option<TlsAcceptor>, String> {
    let (certificate, key) = match (&settings.tls_cert, &settings.tls_key) {
        (None, None) => return Ok(None),
        (Some(certificate), Some(key)) => (certificate, key),
        (Some(_), None) => return Err("`tls_cert` is set without `tls_key`; HTTPS needs both".into()),
        (None, Some(_)) => return Err("`tls_key` is set without `tls_cert`; HTTPS needs both".into()),
    };
    let read = |setting: &str, path: &std::path::Path| {
        crate::files::read_text(path)
            .map_err(|error| format!("cannot read `{setting}` {}: {error}", path.display()))
    };
    // The parser's own errors are left out, since they can quote a line of the key.
    let chain = CertificateDer::pem_slice_iter(read("tls_cert", certificate)?.as_bytes())
        .collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain =
        chain.ok_or_else(|| format!("`tls_cert` {} holds no PEM certificate", certificate.display()))?;
    let private_key = PrivateKeyDer::from_pem_slice(read("tls_key", key)?.as_bytes())
        .map_err(|_| format!("`tls_key` {} holds no unencrypted PEM private key", key.display()))?;

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far quicker to build")]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
        .map_err(|error| {
            format!(
                "`tls_key` {} does not go with `tls_cert` {}: {error}",
                key.display(),
                certificate.display()
            )
        })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Some(Arc::new(config).into()))
}
