//! The certificate that the TLS listener shows.
//!
//! Invariant: it is looked at anew for each connection, so a renewal, a new root or a replaced
//! file needs neither a timer nor a restart.

use std::{
    collections::BTreeSet,
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::SystemTime,
};

use muster_model::{encoding, time::Timestamp, trust::Trust};
use muster_pki::{ListenerCertificate, PkiError, UserCertificate};
use rustls::{
    DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, UnixTime, pem::PemObject},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};

use crate::Backend;

/// A host has few addresses, but all of 127.0.0.0/8 is its own.
const NAMES_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CertificateSource {
    /// The cluster's CA, for these names beside the node's own and its addresses.
    Cluster(Vec<String>),
    /// PEM files. The first holds the leaf and then its chain.
    Files { certificate: PathBuf, key: PathBuf },
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadCertificate(String);

pub struct Certificates {
    source: CertificateSource,
    clients: Arc<AnyClient>,
    current: Mutex<Option<(Basis, Arc<ServerConfig>)>>,
}

/// What a certificate was made from.
#[derive(PartialEq)]
enum Basis {
    Cluster { trust: Option<Arc<Trust>>, names: BTreeSet<String>, fresh: (Timestamp, Timestamp) },
    Files([Option<SystemTime>; 2]),
}

impl Certificates {
    /// Fails if the files cannot be used now. Later ones that cannot are passed over.
    pub fn new(source: CertificateSource) -> Result<Self, BadCertificate> {
        let issuer = UserCertificate::issuer().map_err(bad)?.into();
        let clients =
            Arc::new(AnyClient { provider: aws_lc_rs::default_provider().into(), issuer });
        let certificates = Self { source, clients, current: Mutex::default() };
        if let CertificateSource::Files { certificate, key } = &certificates.source {
            certificates.given(certificate, key)?;
        }
        Ok(certificates)
    }

    /// For a connection that came to the address `local`.
    pub(super) fn config(
        &self,
        node: &Backend,
        local: IpAddr,
    ) -> Result<Arc<ServerConfig>, BadCertificate> {
        match &self.source {
            CertificateSource::Files { certificate, key } => self.given(certificate, key),
            CertificateSource::Cluster(names) => {
                let trust = node.manager().ok().and_then(|it| it.watch().borrow().trust().cloned());
                let mut names: BTreeSet<_> = names.iter().cloned().collect();
                names.extend(["localhost".to_owned(), "127.0.0.1".to_owned()]);
                names.insert(local.to_canonical().to_string());
                if let Ok(member) = node.member() {
                    let own = &member.description;
                    names.extend([own.name.to_string(), own.hostname.clone()]);
                    names.extend(own.advertised.map(|address| address.ip().to_string()));
                }
                self.issued(trust, names, SystemTime::now().into())
            }
        }
    }

    fn issued(
        &self,
        trust: Option<Arc<Trust>>,
        mut names: BTreeSet<String>,
        now: Timestamp,
    ) -> Result<Arc<ServerConfig>, BadCertificate> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((Basis::Cluster { trust: by, names: named, fresh }, config)) = &*current {
            if *by == trust && names.is_subset(named) && (fresh.0..fresh.1).contains(&now) {
                return Ok(config.clone());
            }
            names.extend(named.iter().filter(|_| named.len() < NAMES_MAX).cloned());
        }
        let listed = Vec::from_iter(names.clone());
        let issued = match trust.as_ref().map(|it| ListenerCertificate::issue(it, &listed, now)) {
            Some(Err(PkiError::NoRootKey)) => {
                tracing::warn!(
                    "only an external CA has the root's key, so no client will trust the API; \
                     give it a certificate with --api-cert and --api-key"
                );
                ListenerCertificate::self_signed(&listed, now)
            }
            Some(issued) => issued,
            None => ListenerCertificate::self_signed(&listed, now),
        };
        let ListenerCertificate { chain, key, renew_at } = issued.map_err(bad)?;
        let chain = chain.iter().map(|der| der.as_bytes().to_vec().into()).collect();
        let key = PrivatePkcs8KeyDer::from(key.pkcs8().to_vec());
        let config = self.build(chain, key.into()).map_err(bad)?;
        *current = Some((Basis::Cluster { trust, names, fresh: (now, renew_at) }, config.clone()));
        Ok(config)
    }

    fn given(&self, certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>, BadCertificate> {
        let changed = |path| fs::metadata(path).and_then(|it| it.modified()).ok();
        let basis = Basis::Files([certificate, key].map(changed));
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let config = match current.as_ref() {
            Some((old, config)) if *old == basis => return Ok(config.clone()),
            Some((_, old)) => self.read(certificate, key).unwrap_or_else(|error| {
                tracing::warn!("the API keeps its certificate: {error}");
                old.clone()
            }),
            None => self.read(certificate, key)?,
        };
        *current = Some((basis, config.clone()));
        Ok(config)
    }

    fn read(&self, certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>, BadCertificate> {
        let read = |path: &Path| {
            let text = fs::read(path).map(|bytes| encoding::lossy(&bytes).into_bytes());
            text.map_err(|cause| bad(format!("cannot read {}: {cause}", path.display())))
        };
        // The parser's own error could quote a line of a key.
        let lacks = |path: &Path, what| bad(format!("{} holds no {what} in PEM", path.display()));
        let chain: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(&read(certificate)?).collect();
        let chain = chain.ok().filter(|it| !it.is_empty());
        let chain = chain.ok_or_else(|| lacks(certificate, "certificate"))?;
        let secret = PrivateKeyDer::from_pem_slice(&read(key)?);
        let secret = secret.map_err(|_| lacks(key, "unencrypted private key"))?;
        self.build(chain, secret).map_err(|cause| {
            bad(format!("{} cannot be used with {}: {cause}", certificate.display(), key.display()))
        })
    }

    fn build(
        &self,
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Arc<ServerConfig>, rustls::Error> {
        let mut config = ServerConfig::builder_with_provider(self.clients.provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(self.clients.clone())
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}

fn bad(cause: impl ToString) -> BadCertificate {
    BadCertificate(cause.to_string())
}

/// Has a client prove that it holds the key of the certificate that it shows, if it shows one.
/// Whose that is, the gate asks at each request.
#[derive(Debug)]
struct AnyClient {
    provider: Arc<CryptoProvider>,
    issuer: DistinguishedName,
}

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        std::slice::from_ref(&self.issuer)
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use muster_model::time::Span;
    use muster_pki::{new_root, new_trust, pem};

    use super::*;

    #[test]
    fn a_certificate_is_kept_until_half_its_life_a_new_root_or_a_new_name() {
        let now = Timestamp::from(SystemTime::now());
        let trust = || Some(Arc::new(new_trust(new_root(now).unwrap())));
        let (first, second) = (trust(), trust());
        let certificates = Certificates::new(CertificateSource::Cluster(Vec::new())).unwrap();
        let mut last = certificates.issued(None, BTreeSet::new(), now).unwrap();
        for (trust, name, days, is_new) in [
            (&first, "a", 0, true),
            (&first, "a", 44, false),
            (&first, "a", 46, true),
            (&first, "b", 46, true),
            (&first, "a", 46, false),
            (&second, "a", 46, true),
            (&second, "a", 0, true),
        ] {
            let at = now + Span::from_secs(days * 24 * 3600);
            let config = certificates.issued(trust.clone(), [name.to_owned()].into(), at).unwrap();
            assert_eq!(!Arc::ptr_eq(&config, &last), is_new, "{name} on day {days}");
            last = config;
        }
    }

    #[test]
    fn files_are_read_again_when_they_change_unless_they_no_longer_fit() {
        let dir = tempfile::tempdir().unwrap();
        let (certificate, key) = (dir.path().join("cert.pem"), dir.path().join("key.pem"));
        let pair = || ListenerCertificate::self_signed(&[], SystemTime::now().into()).unwrap();
        let write = |path: &Path, text: String, second| {
            fs::write(path, text).unwrap();
            let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(second);
            fs::File::open(path).unwrap().set_modified(time).unwrap();
        };
        let open = || {
            let (certificate, key) = (certificate.clone(), key.clone());
            Certificates::new(CertificateSource::Files { certificate, key })
        };
        let refusal = || open().err().unwrap().to_string();
        let (old, new) = (pair(), pair());

        assert!(refusal().contains("cannot read"));
        write(&certificate, pem("CERTIFICATE", old.chain[0].as_bytes()), 1);
        write(&key, "-----BEGIN PRIVATE KEY-----\nhunter2\n".into(), 1);
        assert!(refusal().ends_with("key.pem holds no unencrypted private key in PEM"));
        write(&key, pem("PRIVATE KEY", new.key.pkcs8()), 1);
        assert!(refusal().contains("cannot be used with"));
        write(&key, pem("PRIVATE KEY", old.key.pkcs8()), 1);

        let certificates = open().unwrap();
        let config = || certificates.given(&certificate, &key).unwrap();
        let first = config();
        write(&certificate, pem("CERTIFICATE", new.chain[0].as_bytes()), 2);
        assert!(Arc::ptr_eq(&first, &config()));
        write(&key, pem("PRIVATE KEY", new.key.pkcs8()), 2);
        assert!(!Arc::ptr_eq(&first, &config()));
    }
}
