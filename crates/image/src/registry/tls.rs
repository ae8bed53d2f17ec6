//! Decides which certificates an endpoint may show, and which one it is shown.
//!
//! Invariant: a verified endpoint proves its name with a certificate that the system's
//! store or the endpoint's own folder in `certs.d` vouches for.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::encoding;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use rustls_platform_verifier::Verifier;

use super::settings::{Endpoint, Trust};
use crate::{ErrorKind, ImageError};

/// Reads files, so it blocks.
pub fn config(endpoint: &Endpoint) -> Result<ClientConfig, ImageError> {
    tls_config(&endpoint.cert_dirs, endpoint.trust == Trust::Verified)
}

/// `cert_dirs` are laid out as one host's folder in `certs.d`. Unless it `verifies`, any certificate
/// will do. Blocks.
pub fn tls_config(cert_dirs: &[PathBuf], verifies: bool) -> Result<ClientConfig, ImageError> {
    let (mut own, mut identity) = (Vec::new(), None);
    for dir in cert_dirs.iter().filter(|dir| dir.is_dir()) {
        for entry in dir.read_dir().map_err(|error| unusable(dir, error))? {
            let path = entry.map_err(|error| unusable(dir, error))?.path();
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("crt") => own.extend(certificates(&path)?),
                Some("cert") => {
                    let file = path.with_extension("key");
                    let key = PrivateKeyDer::from_pem_slice(&pem(&file)?)
                        .map_err(|e| unusable(&file, e))?;
                    identity = Some((certificates(&path)?, key));
                }
                _ => {}
            }
        }
    }
    let failed = |error| {
        ErrorKind::Unreachable
            .because(format!("TLS cannot be set up: {error}"))
            .fix("install the package ca-certificates, and check the files in certs.d")
    };
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let chains = verifies.then(|| Verifier::new_with_extra_roots(own.clone(), provider.clone()));
    let chains = chains.transpose().map_err(failed)?;
    let judge = Judge { chains, own, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(failed)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(judge));
    match identity {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(failed),
        None => Ok(builder.with_no_client_auth()),
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, ImageError> {
    match CertificateDer::pem_slice_iter(&pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unusable(path, "it holds no certificate")),
        found => found.map_err(|error| unusable(path, error)),
    }
}

fn pem(path: &Path) -> Result<Vec<u8>, ImageError> {
    Ok(encoding::lossy(&fs::read(path).map_err(|error| unusable(path, error))?).into())
}

fn unusable(path: &Path, cause: impl Display) -> ImageError {
    ErrorKind::Settings
        .because(format!("{}: {cause}", path.display()))
        .fix("certs.d takes PEM files: CAs as *.crt, and a client's as NAME.cert and NAME.key")
}

#[derive(Debug)]
struct Judge {
    /// Absent where any certificate will do.
    chains: Option<Verifier>,
    /// From `certs.d`.
    own: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Judge {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chains) = &self.chains else {
            return Ok(ServerCertVerified::assertion());
        };
        match chains.verify_server_cert(shown, intermediates, name, ocsp, now) {
            // `openssl req -x509`, the usual recipe for a registry, marks the server's certificate
            // as a CA. Docker takes that and webpki does not, once it has found the dates valid.
            Err(error)
                if self.own.contains(shown) && error.to_string().contains("CaUsedAsEndEntity") =>
            {
                verify_server_name(&shown.try_into()?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, shown, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, shown, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
