//! Mutual TLS 1.3, with credentials that change while connections are open.
//!
//! Invariant: a handshake proves only that the peer holds the key of the chain that
//! it shows. The chain is judged right afterwards, by the client before it sends a
//! byte and by the server on every call, so that a refusal can say why in words.

use std::{
    sync::{Arc, PoisonError, RwLock},
    time::{Duration, SystemTime},
};

use muster_model::{content::Payload, id::ClusterId, time::Timestamp};
use muster_pki::{CertificateError, Certified, Credentials};
use rustls::{
    ClientConfig, CommonState, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    version::TLS13,
};

/// How both ends of a connection find out that the other has gone. The handshake agrees on it.
#[derive(Clone, Copy)]
pub(crate) struct Pings {
    pub protocol: &'static [u8],
    /// A silent peer is given up after the sum of the two.
    pub interval: Duration,
    pub timeout: Duration,
}

impl Pings {
    pub const BRISK: Self =
        Self { protocol: b"h2", interval: Duration::from_secs(2), timeout: Duration::from_secs(4) };

    /// For calls that notice silence themselves. These only clear away what those leave behind.
    pub const RARE: Self = Self {
        protocol: b"h2-quiet",
        interval: Duration::from_secs(30),
        timeout: Duration::from_secs(30),
    };

    pub fn agreed(connection: &CommonState) -> Self {
        let is_rare = connection.alpn_protocol() == Some(Self::RARE.protocol);
        if is_rare { Self::RARE } else { Self::BRISK }
    }
}

pub(crate) const STREAMS_MAX: u32 = 1024;
pub(crate) const STREAM_WINDOW_BYTES: u32 = 512 << 10;
/// Room for every stream, so that one that is not read never stalls the others.
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = STREAMS_MAX * STREAM_WINDOW_BYTES;

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

#[derive(Debug, thiserror::Error)]
#[error("this node's key and certificate cannot be used: {0}")]
pub struct BadCredentials(String);

/// A node's current credentials, shared by its server and its clients.
#[derive(Clone)]
pub struct Tls(Arc<RwLock<Arc<Current>>>);

pub(crate) struct Current {
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) server: Arc<ServerConfig>,
}

impl Tls {
    pub fn new(credentials: &Credentials) -> Result<Self, BadCredentials> {
        Ok(Self(Arc::new(RwLock::new(Current::new(credentials)?))))
    }

    /// Open calls go on. New ones present and trust what is given here.
    pub fn replace(&self, credentials: &Credentials) -> Result<(), BadCredentials> {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Current::new(credentials)?;
        Ok(())
    }

    pub(crate) fn current(&self) -> Arc<Current> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Current {
    fn new(credentials: &Credentials) -> Result<Arc<Self>, BadCredentials> {
        let certified = credentials.certified().map_err(|e| BadCredentials(e.to_string()))?;
        let build = || {
            let roots = credentials.roots.clone();
            let dialer = Dialer::new(Some(credentials), roots, Some(certified.subject.cluster))?;
            let possession = Possession::new();
            let (chain, key) = presented(credentials);
            let mut server = ServerConfig::builder_with_provider(possession.0.clone())
                .with_protocol_versions(&[&TLS13])?
                .with_client_cert_verifier(possession)
                .with_single_cert(chain, key)?;
            server.alpn_protocols = [Pings::BRISK, Pings::RARE].map(|it| it.protocol.into()).into();
            server.send_tls13_tickets = 0;
            Ok(Arc::new(Self { dialer, server: Arc::new(server) }))
        };
        build().map_err(|error: Error| BadCredentials(error.to_string()))
    }
}

/// What a client presents, and what peers are judged by.
pub(crate) struct Dialer {
    pub(crate) config: Arc<ClientConfig>,
    pub(crate) roots: Vec<Payload>,
    cluster: Option<ClusterId>,
}

impl Dialer {
    pub(crate) fn new(
        own: Option<&Credentials>,
        roots: Vec<Payload>,
        cluster: Option<ClusterId>,
    ) -> Result<Arc<Self>, Error> {
        let possession = Possession::new();
        let builder = ClientConfig::builder_with_provider(possession.0.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(possession);
        let mut config = match own.map(presented) {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(Arc::new(Self { config: Arc::new(config), roots, cluster }))
    }

    pub(crate) fn verify(
        &self,
        chain: &[Payload],
        now: Timestamp,
    ) -> Result<Certified, CertificateError> {
        muster_pki::verify(chain, &self.roots, self.cluster, now)
    }
}

pub(crate) fn peer_chain(connection: &CommonState) -> Vec<Payload> {
    connection.peer_certificates().unwrap_or(&[]).iter().map(|der| der.to_vec().into()).collect()
}

fn presented(own: &Credentials) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    let chain = own.chain.iter().map(|der| der.as_bytes().to_vec().into()).collect();
    (chain, PrivatePkcs8KeyDer::from(own.key.pkcs8().to_vec()).into())
}

/// Checks the handshake's signature, and leaves the chain for later.
#[derive(Debug)]
struct Possession(Arc<CryptoProvider>);

impl Possession {
    fn new() -> Arc<Self> {
        // Both ends are Muster. With more to choose from, a client makes a key that is never used.
        let kx_groups = vec![aws_lc_rs::kx_group::X25519MLKEM768, aws_lc_rs::kx_group::X25519];
        Arc::new(Self(Arc::new(CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() })))
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOfferedOrEnabled.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, leaf, signed, &self.0.signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.0.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Possession {
    check_signatures!();

    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for Possession {
    check_signatures!();

    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }
}
