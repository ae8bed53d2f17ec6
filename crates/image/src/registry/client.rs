//! Builds the HTTP client for one endpoint: whom it trusts, and which proxy it uses.
//!
//! A client lives for one lookup or pull. An idle node therefore holds none, and a
//! new certificate counts without a restart.

use std::{env, fs, io, net::Ipv4Addr, path::Path};

use reqwest::{Certificate, Client, ClientBuilder, Identity, NoProxy, Proxy, redirect};

use super::settings::{Endpoint, Patience, Trust, bare_host};
use crate::{ErrorKind, ImageError, error::root_cause};

/// Reads files, so it blocks.
pub fn build(endpoint: &Endpoint, patience: Patience) -> Result<Client, ImageError> {
    // An error means that another part of the program has done it.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(patience.stall / 10)
        .read_timeout(patience.stall)
        .tls_danger_accept_invalid_certs(endpoint.trust == Trust::Unverified)
        .no_proxy();
    for proxy in proxies(&endpoint.host)? {
        builder = builder.proxy(proxy);
    }
    // RFC 6761 reserves these names for loopback, which not every resolver knows.
    let host = bare_host(&endpoint.host);
    if host.ends_with(".localhost") {
        builder = builder.resolve(host, (Ipv4Addr::LOCALHOST, 0).into());
    }
    for dir in endpoint.cert_dirs.iter().filter(|dir| dir.is_dir()) {
        builder = with_certificates(builder, dir).map_err(|error| {
            ErrorKind::Settings.because(root_cause(&error)).within(dir.display()).fix(
                "put CAs there as PEM files named *.crt, and a client's as NAME.cert and NAME.key",
            )
        })?;
    }
    builder.build().map_err(|error| {
        ErrorKind::Unreachable
            .because(format!("TLS cannot be set up: {}", root_cause(&error)))
            .fix("install the package ca-certificates, and check the files in certs.d")
    })
}

fn with_certificates(mut builder: ClientBuilder, dir: &Path) -> io::Result<ClientBuilder> {
    for entry in dir.read_dir()? {
        let path = entry?.path();
        let unreadable = || io::Error::other(format!("{} holds no certificate", path.display()));
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("crt") => {
                let bundle = Certificate::from_pem_bundle(&fs::read(&path)?).ok();
                let bundle = bundle.filter(|bundle| !bundle.is_empty()).ok_or_else(unreadable)?;
                builder = builder.tls_certs_merge(bundle);
            }
            Some("cert") => {
                let pem = [fs::read(&path)?, fs::read(path.with_extension("key"))?].join(&b'\n');
                builder = builder.identity(Identity::from_pem(&pem).map_err(|_| unreadable())?);
            }
            _ => {}
        }
    }
    Ok(builder)
}

fn proxies(host: &str) -> Result<Vec<Proxy>, ImageError> {
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_ascii_lowercase()];
        spellings.iter().filter_map(|name| env::var(name).ok()).find(|value| !value.is_empty())
    };
    let Some(exempt) = exemptions(&variable("NO_PROXY").unwrap_or_default(), host) else {
        return Ok(Vec::new());
    };
    let kinds: [(_, fn(String) -> _); 2] =
        [("HTTP_PROXY", Proxy::http), ("HTTPS_PROXY", Proxy::https)];
    let set = kinds.into_iter().filter_map(|(name, proxy)| Some((name, proxy(variable(name)?))));
    set.map(|(name, proxy)| match proxy {
        Ok(proxy) => Ok(proxy.no_proxy(NoProxy::from_string(&exempt))),
        Err(_) => Err(ErrorKind::Settings
            .because(format!("{name} is not a URL"))
            .fix("write it like http://proxy.example:3128")),
    })
    .collect()
}

/// `NO_PROXY` as Docker reads it, in the forms that reqwest knows. `None` exempts everything.
fn exemptions(no_proxy: &str, host: &str) -> Option<String> {
    let mut exempt = vec!["127.0.0.0/8", "::1"];
    // To reqwest, `localhost` would also stand for each name below it.
    exempt.extend(Some("localhost").filter(|_| !bare_host(host).ends_with(".localhost")));
    for entry in no_proxy.split(',').map(str::trim) {
        exempt.push(match entry {
            "*" => return None,
            _ if entry.eq_ignore_ascii_case(host) => bare_host(host),
            _ => entry.trim_start_matches('*'),
        });
    }
    Some(exempt.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_may_hold_wildcards_and_ports_and_always_holds_loopback() {
        assert_eq!(exemptions("a, *", "r.example"), None);
        assert_eq!(
            exemptions("*.corp.example, r.example:5000,10.0.0.0/8", "r.example:5000").unwrap(),
            "127.0.0.0/8,::1,localhost,.corp.example,r.example,10.0.0.0/8"
        );
    }
}
