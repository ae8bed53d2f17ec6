//! Reads who a certificate names, and decides whether to believe it.
//!
//! Invariant: only [`verify`] vouches for a certificate. [`Certified::read`] just parses.

use muster_model::{
    content::Payload,
    id::{ClusterId, NodeId},
    node::Role,
    time::{Span, Timestamp},
    trust::Fingerprint,
};
use rustls::pki_types::{CertificateDer, UnixTime};
use serde::{Deserialize, Serialize};
use x509_parser::prelude::{AttributeTypeAndValue, X509Certificate};

/// Who a node is: its certificate's O, CN and OU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub cluster: ClusterId,
    pub node: NodeId,
    pub role: Role,
}

/// Swarm's names, so that an external CA's policy carries over.
pub(crate) const fn unit(role: Role) -> &'static str {
    match role {
        Role::Manager => "swarm-manager",
        Role::Worker => "swarm-worker",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum CertificateError {
    #[error("the certificate is not a node's certificate")]
    Malformed,
    #[error("the certificate is not that of a cluster's API")]
    NotApi,
    #[error("the certificate belongs to another cluster: {found}, not {expected}")]
    OtherCluster { found: ClusterId, expected: ClusterId },
    #[error("the certificate does not lead to this cluster's root CA ({0})")]
    UnknownRoot(String),
    #[error(
        "the certificate expired at {expires:.0}, and the clock that checked it says {now:.0}: \
         compare the clocks of both machines"
    )]
    Expired { expires: Timestamp, now: Timestamp },
    #[error(
        "the certificate is not valid until {starts:.0}, and the clock that checked it says \
         {now:.0}: compare the clocks of both machines"
    )]
    NotYetValid { starts: Timestamp, now: Timestamp },
}

/// What a node's certificate says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Certified {
    pub subject: Subject,
    pub key: Fingerprint,
    pub starts: Timestamp,
    pub expires: Timestamp,
}

impl Certified {
    /// Reads the first certificate of a chain.
    pub fn read(chain: &[Payload]) -> Result<Self, CertificateError> {
        fn only<'a>(
            mut values: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>,
        ) -> Option<&'a str> {
            values.next().filter(|_| values.next().is_none())?.as_str().ok()
        }
        let read = || {
            let certificate = parse(chain.first()?)?;
            let name = certificate.subject();
            let role = only(name.iter_organizational_unit())?;
            let subject = Subject {
                cluster: only(name.iter_organization())?.parse().ok()?,
                node: only(name.iter_common_name())?.parse().ok()?,
                role: [Role::Manager, Role::Worker].into_iter().find(|r| unit(*r) == role)?,
            };
            let (starts, expires) = validity(&certificate);
            let key = Fingerprint::of(certificate.public_key().raw);
            Some(Self { subject, key, starts, expires })
        };
        read().ok_or(CertificateError::Malformed)
    }

    pub fn check_time(&self, now: Timestamp) -> Result<(), CertificateError> {
        if now < self.starts {
            Err(CertificateError::NotYetValid { starts: self.starts, now })
        } else if now > self.expires {
            Err(CertificateError::Expired { expires: self.expires, now })
        } else {
            Ok(())
        }
    }

    /// When the built-in CA signed it, rounded down by a second or so. For a CA that
    /// backdates less, this is later than the truth.
    pub fn issued(&self) -> Timestamp {
        let backdated = Span::from_nanos(self.expires.since(self.starts).nanos() / 11);
        self.starts + backdated.min(crate::authority::SKEW)
    }

    /// Between 50% and 80% of its life. The key picks the point, so nodes spread
    /// out, and a restart does not move it.
    pub fn renew_at(&self) -> Timestamp {
        let thousandths = 500 + u64::from(self.key.0[0]) * 300 / 255;
        self.starts + Span::from_nanos(self.expires.since(self.starts).nanos() / 1000 * thousandths)
    }
}

/// Checks that a chain, leaf first, leads to one of `roots` and is valid at `now`.
/// Only a node that has yet to join does not know its `cluster`.
pub fn verify(
    chain: &[Payload],
    roots: &[Payload],
    cluster: Option<ClusterId>,
    now: Timestamp,
) -> Result<Certified, CertificateError> {
    let certified = Certified::read(chain)?;
    let found = certified.subject.cluster;
    if let Some(expected) = cluster.filter(|expected| *expected != found) {
        return Err(CertificateError::OtherCluster { found, expected });
    }
    certified.check_time(now)?;
    leads_to(chain, roots, now, ServerAndClient)?;
    Ok(certified)
}

/// Every node is both. Asking for each in turn would check every signature twice.
struct ServerAndClient;

impl webpki::ExtendedKeyUsageValidator for ServerAndClient {
    fn validate(&self, listed: webpki::KeyPurposeIdIter) -> Result<(), webpki::Error> {
        let oids = listed.map(|id| id.map(|id| id.to_decoded_oid()));
        let present = oids.collect::<Result<Vec<_>, _>>()?;
        let both = [webpki::KeyUsage::server_auth(), webpki::KeyUsage::client_auth()];
        let is_listed = |usage: &webpki::KeyUsage| present.contains(&usage.oid_values().collect());
        // A certificate that lists none is good for any.
        match both.into_iter().find(|usage| !present.is_empty() && !is_listed(usage)) {
            Some(required) => {
                Err(webpki::Error::RequiredEkuNotFoundContext(webpki::RequiredEkuNotFoundContext {
                    required,
                    present,
                }))
            }
            None => Ok(()),
        }
    }
}

pub(crate) fn leads_to(
    chain: &[Payload],
    roots: &[Payload],
    now: Timestamp,
    usage: impl webpki::ExtendedKeyUsageValidator,
) -> Result<(), CertificateError> {
    let (chain, roots) = (borrowed(chain), borrowed(roots));
    let (leaf, intermediates) = chain.split_first().ok_or(CertificateError::Malformed)?;
    let leaf = webpki::EndEntityCert::try_from(leaf).map_err(|_| CertificateError::Malformed)?;
    let anchors: Vec<_> = roots.iter().flat_map(webpki::anchor_from_trusted_cert).collect();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let algorithms = provider.signature_verification_algorithms.all;
    let time = UnixTime::since_unix_epoch(now.since(Timestamp::default()).duration());
    let path = leaf.verify_for_usage(algorithms, &anchors, intermediates, time, usage, None, None);
    path.map(drop).map_err(|error| CertificateError::UnknownRoot(error.to_string()))
}

/// When any certificate, such as a root, runs out.
pub fn expiry(der: &Payload) -> Option<Timestamp> {
    Some(validity(&parse(der)?).1)
}

pub(crate) fn borrowed(certificates: &[Payload]) -> Vec<CertificateDer<'_>> {
    certificates.iter().map(|der| der.as_bytes().into()).collect()
}

pub(crate) fn parse(der: &Payload) -> Option<X509Certificate<'_>> {
    Some(x509_parser::parse_x509_certificate(der.as_bytes()).ok()?.1)
}

pub(crate) fn validity(certificate: &X509Certificate) -> (Timestamp, Timestamp) {
    let time = |seconds: i64| Timestamp::from_unix_nanos(seconds.saturating_mul(1_000_000_000));
    let validity = certificate.validity();
    (time(validity.not_before.timestamp()), time(validity.not_after.timestamp()))
}
