//! TLS towards a server outside the cluster, from PEM files.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::encoding;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;

/// Whom a client believes.
#[derive(Clone, Copy, Debug)]
pub enum Roots<'a> {
    /// For a client that has to be given settings, and will make no handshake.
    None,
    System,
    File(&'a Path),
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("TLS cannot be set up: {0}")]
    Setup(#[from] rustls::Error),
}

/// `identity` is a certificate and its key. Blocks.
pub fn client_config(
    roots: Roots,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientConfig, ClientError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions()?;
    let mut store = RootCertStore::empty();
    let builder = match roots {
        Roots::None => builder.with_root_certificates(store),
        Roots::System => builder.with_platform_verifier()?,
        Roots::File(path) => {
            for root in certificates(path)? {
                store.add(root).map_err(|cause| unusable(path, cause))?;
            }
            builder.with_root_certificates(store)
        }
    };
    let Some((chain, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    let secret = PrivateKeyDer::from_pem_slice(&pem(key)?).map_err(|cause| unusable(key, cause))?;
    let config = builder.with_client_auth_cert(certificates(chain)?, secret);
    config.map_err(|cause| unusable(key, cause))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, ClientError> {
    match CertificateDer::pem_slice_iter(&pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unusable(path, "it holds no certificate in PEM")),
        found => found.map_err(|cause| unusable(path, cause)),
    }
}

fn pem(path: &Path) -> Result<Vec<u8>, ClientError> {
    Ok(encoding::lossy(&fs::read(path).map_err(|cause| unusable(path, cause))?).into())
}

fn unusable(path: &Path, cause: impl Display) -> ClientError {
    ClientError::File { path: path.to_owned(), cause: cause.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_hides_no_certificate_of_a_bundle() {
        let block = "\u{feff}-----BEGIN CERTIFICATE-----\r\nAAAA\r\n-----END CERTIFICATE-----\r\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, block.repeat(2)).unwrap();
        assert_eq!(certificates(file.path()).unwrap().len(), 2);
    }
}
