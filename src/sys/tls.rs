//! The one TLS implementation in the program.

use rustls::crypto::CryptoProvider;

pub fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "its successor needs a second cryptography library, built from C")]
    rustls::crypto::ring::default_provider()
}

/// Makes it the one that kube and reqwest use. Calling this again does nothing.
pub fn install_provider() {
    let _ = provider().install_default();
}
