//! Has certificates signed by a CFSSL server, where the cluster names one.
//!
//! Invariant: what a server returns is used only if it is for the key and identity
//! that were asked for, and comes from the expected root.

use std::{error::Error, slice, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use muster_model::{
    content::Payload,
    time::Timestamp,
    trust::{Root, Rotation, Trust},
};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, pem::PemObject};
use serde_json::{Value, json};

use crate::{
    Credentials, Issued, PkiError, SigningRequest, Subject,
    authority::{copy_of, root_key, rotation},
    certificate::{borrowed, parse, unit},
    cross_sign, fingerprint, sign, signing_root, trusted_roots, verify,
};

const TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_BYTES_MAX: usize = 256 * 1024;

type Cause = Box<dyn Error + Send + Sync>;

/// Signs through the external CAs of the signing root, or with its key if it has none.
/// The caller presents `own` to them.
pub async fn issue(
    trust: &Trust,
    own: Option<&Credentials>,
    request: &SigningRequest,
    subject: Subject,
    now: Timestamp,
) -> Result<Issued, PkiError> {
    let root = signing_root(trust);
    if urls(trust, root).next().is_none() {
        return sign(trust, request, subject, now);
    }
    let key = request.fingerprint()?;
    let body = json!({
        "certificate_request": pem("CERTIFICATE REQUEST", request.0.as_bytes()),
        "subject": {
            "CN": subject.node,
            "names": [{"O": subject.cluster, "OU": unit(subject.role)}],
        },
        // Without these the server would copy names from the request.
        "hosts": [unit(subject.role), subject.node],
    });
    ask(trust, root, own, &body, |leaf| {
        let roots = slice::from_ref(&root.certificate);
        let found = verify(slice::from_ref(&leaf), roots, Some(subject.cluster), now)?;
        if (found.subject, found.key) != (subject, key) {
            return Err(PkiError::NotAsRequested);
        }
        Issued::new(trust, leaf)
    })
    .await
}

/// Has the current root cross-sign `new`: with its key, or else through its external
/// CAs, under their profile `CA`. The latter needs the key of `new`.
pub async fn begin_rotation(
    trust: &Trust,
    own: Option<&Credentials>,
    new: Root,
) -> Result<Rotation, PkiError> {
    let old = &trust.root;
    if old.key.is_some() || urls(trust, old).next().is_none() {
        return cross_sign(old, new);
    }
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name = copy_of(&new)?.0.distinguished_name;
    let request = params.serialize_request(&root_key(&new)?)?;
    let body =
        json!({"certificate_request": pem("CERTIFICATE REQUEST", request.der()), "profile": "CA"});
    ask(trust, old, own, &body, |cross_signed| {
        let signed = parse(&cross_signed)
            .zip(parse(&old.certificate))
            .is_some_and(|(cross, old)| cross.verify_signature(Some(old.public_key())).is_ok());
        if signed { rotation(new.clone(), cross_signed) } else { Err(PkiError::NotAsRequested) }
    })
    .await
}

/// DER as PEM, under a label such as `CERTIFICATE`.
pub fn pem(label: &str, der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

fn urls<'a>(trust: &'a Trust, root: &Root) -> impl Iterator<Item = &'a str> + use<'a> {
    let (wanted, current) = (fingerprint(root), fingerprint(&trust.root));
    let cas = trust.external_cas.iter().filter(move |ca| ca.root.unwrap_or(current) == wanted);
    cas.map(|ca| ca.url.as_str())
}

/// The first answer that `accept` takes.
async fn ask<T>(
    trust: &Trust,
    root: &Root,
    own: Option<&Credentials>,
    body: &Value,
    accept: impl Fn(Payload) -> Result<T, PkiError>,
) -> Result<T, PkiError> {
    let client = client(trust, own).map_err(|cause| PkiError::ExternalCa(describe(&*cause)))?;
    let mut failures = Vec::new();
    for url in urls(trust, root) {
        match post(&client, url, body).await.and_then(|der| Ok(accept(der)?)) {
            Ok(accepted) => return Ok(accepted),
            Err(cause) => failures.push(format!("{url}: {}", describe(&*cause))),
        }
    }
    Err(PkiError::ExternalCa(failures.join("; ")))
}

fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn client(trust: &Trust, own: Option<&Credentials>) -> Result<reqwest::Client, Cause> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(borrowed(&trusted_roots(trust)));
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let tls = match own {
        Some(own) => tls.with_client_auth_cert(
            borrowed(&own.chain).into_iter().map(CertificateDer::into_owned).collect(),
            PrivatePkcs8KeyDer::from(own.key.pkcs8().to_vec()).into(),
        )?,
        None => tls.with_no_client_auth(),
    };
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls).https_only(true);
    Ok(builder.redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT).build()?)
}

async fn post(client: &reqwest::Client, url: &str, body: &Value) -> Result<Payload, Cause> {
    let mut response = client.post(url).json(body).send().await.map_err(|e| e.without_url())?;
    let mut reply = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        reply.extend(chunk);
        if reply.len() > REPLY_BYTES_MAX {
            return Err(format!("its reply is over {REPLY_BYTES_MAX} bytes").into());
        }
    }
    let status = response.status();
    let reply: Value = serde_json::from_slice(&reply)
        .map_err(|_| format!("it answered {status}, and not in JSON"))?;
    match reply["result"]["certificate"].as_str() {
        Some(pem) if status.is_success() && reply["success"] == true => {
            Ok(CertificateDer::from_pem_slice(pem.as_bytes())?.to_vec().into())
        }
        _ => Err(format!("it answered {status}: {}", reply["errors"]).into()),
    }
}
