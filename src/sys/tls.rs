//! The one TLS implementation in the program.

/// Makes ring the provider that kube and reqwest use. Calling it again does nothing.
pub fn install_provider() {
    #[allow(deprecated, reason = "its successor needs a second cryptography library, built from C")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
