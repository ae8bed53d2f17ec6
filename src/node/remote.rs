//! The TLS listener of `--api`.
//!
//! Invariant: its port and its files are taken before the node does anything else, so that a
//! mistake in them changes nothing.

use std::{
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    sync::Arc,
};

use muster_api::{CertificateSource, Certificates, Gate};

use super::{
    failed,
    supervise::{Fault, Stop},
};
use crate::cli::Failure;

#[derive(Clone)]
pub struct RemoteSettings {
    address: SocketAddr,
    certificate: CertificateSource,
}

impl RemoteSettings {
    /// From `--api`, `--api-cert`, `--api-key` and `--api-name`.
    pub fn settle(
        address: Option<String>,
        (certificate, key): (Option<PathBuf>, Option<PathBuf>),
        names: Vec<String>,
    ) -> Result<Option<Self>, Failure> {
        let usage = |advice: &str| Failure::Usage(advice.to_owned());
        let is_name =
            |it: &&String| muster_pki::is_dns_name(it) || it.parse::<std::net::IpAddr>().is_ok();
        if let Some(name) = names.iter().find(|it| !is_name(it)) {
            return Err(usage(&format!("--api-name needs a DNS name or an address, not {name:?}")));
        }
        let certificate = match (certificate, key) {
            (None, None) if address.is_none() && names.is_empty() => return Ok(None),
            (None, None) => CertificateSource::Cluster(names),
            (Some(certificate), Some(key)) if names.is_empty() => {
                CertificateSource::Files { certificate, key }
            }
            (Some(_), Some(_)) => return Err(usage("--api-name cannot add a name to --api-cert")),
            _ => return Err(usage("--api-cert and --api-key go together")),
        };
        let text = address.ok_or_else(|| usage("--api-cert and --api-name need --api IP:PORT"))?;
        let address = text.parse().map_err(|_| {
            usage(&format!("--api needs IP:PORT, such as 0.0.0.0:2376, not {text:?}"))
        })?;
        Ok(Some(Self { address, certificate }))
    }
}

pub struct Remote {
    port: TcpListener,
    certificates: Arc<Certificates>,
}

impl Remote {
    pub fn open(RemoteSettings { address, certificate }: RemoteSettings) -> Result<Self, Failure> {
        let certificates = Certificates::new(certificate);
        let certificates =
            certificates.map_err(|it| Failure::Usage(format!("--api-cert: {it}")))?;
        let port = TcpListener::bind(address).and_then(|port| {
            // The kernel lowers it to its own limit. One client's burst would fill the usual 128.
            rustix::net::listen(&port, i32::MAX)?;
            port.set_nonblocking(true).map(|()| port)
        });
        let port =
            port.map_err(|it| failed(format!("cannot listen on {address} for --api: {it}")))?;
        Ok(Self { port, certificates: Arc::new(certificates) })
    }

    pub async fn serve(self: Arc<Self>, gate: Gate, stop: Stop) -> Result<(), Fault> {
        let port = self.port.try_clone().and_then(tokio::net::TcpListener::from_std);
        let port = port.map_err(Fault::passing)?;
        tracing::info!("the API is at https://{}", port.local_addr().map_err(Fault::passing)?);
        let way_in = gate.clone();
        let pages = muster_dashboard::router(move |token, request| {
            let gate = way_in.clone();
            async move { gate.call(&token, request).await }
        });
        muster_api::serve_remote(port, self.certificates.clone(), gate, pages, stop.wait()).await;
        Ok(())
    }
}
