//! `token`, `ca` and `cluster`: who may join, what is trusted, and the settings.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    path::{Path, PathBuf},
};

use muster_api::{Method, client::Url, view};
use muster_model::{encoding, time::Span};

use super::{Session, change, failure::Failure, input, output, poll, wait::Waiting};

#[derive(Debug, clap::Args)]
pub struct TokenArgs {
    /// What a node that joins with it becomes
    #[arg(value_parser = ["worker", "manager"])]
    role: String,
    /// Replace the token first; nodes that joined with the old one stay
    #[arg(long)]
    pub rotate: bool,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print the cluster's settings
    #[command(alias = "inspect")]
    Show,
    /// Change the cluster's settings
    #[command(arg_required_else_help = true)]
    Set(Settings),
}

#[derive(Debug, clap::Args)]
#[group(required = true)]
pub struct Settings {
    /// How long a node's certificate is valid
    #[arg(long, value_name = "DURATION")]
    certificate_life: Option<Span>,
    /// A CFSSL server that signs nodes' certificates; may be repeated, and replaces the list
    #[arg(long = "external-ca", value_name = "URL")]
    external_cas: Vec<String>,
    /// The root that those servers sign for, as PEM, if it is not yet the cluster's
    #[arg(long, value_name = "FILE", requires = "external_cas")]
    external_ca_root: Option<PathBuf>,
    /// Sign with the cluster's own key again
    #[arg(long, conflicts_with = "external_cas")]
    no_external_ca: bool,
    /// Remove a worker that has been down for this long; 0 is never
    #[arg(long, value_name = "DURATION")]
    down_retention: Option<Span>,
    /// Replace the key of encrypted networks at this age; 0 is never
    #[arg(long, value_name = "DURATION")]
    network_key_life: Option<Span>,
}

#[derive(Debug, clap::Subcommand)]
pub enum CaCommand {
    /// Print the root certificate
    Show,
    /// Replace the root, and wait until the nodes have certificates from the new one
    Rotate {
        /// The new root, as PEM [default: a fresh one]
        #[arg(long, value_name = "FILE")]
        root: Option<PathBuf>,
        /// Its key, as PEM; without it an external CA must sign for the root
        #[arg(long, value_name = "FILE", requires = "root")]
        root_key: Option<PathBuf>,
        #[command(flatten)]
        waiting: Waiting,
    },
}

pub async fn token(
    session: &Session,
    TokenArgs { role, rotate }: TokenArgs,
) -> Result<(), Failure> {
    let token: view::JoinToken = match rotate {
        true => session.client.act(Method::POST, Url::of(&["tokens", &role, "rotate"])).await?,
        false => session.client.get(Url::of(&["tokens", &role])).await?,
    };
    session.show(&token, |token| format!("{}\n", token.token))?;
    output::note(&invitation(&token));
    Ok(())
}

fn invitation(
    view::JoinToken { role, token, managers, loopback_only }: &view::JoinToken,
) -> String {
    let managers = if managers.is_empty() { "IP:PORT".to_owned() } else { managers.join(",") };
    let note = match loopback_only {
        true => {
            "\nThis node listens on loopback only, so no other machine can join yet. \
             Start it again with `muster serve --listen IP:2377`; its tasks keep running."
        }
        false => "",
    };
    format!("To add a {role}, run on it:\n  muster serve --join {managers} --token {token}{note}")
}

pub async fn run(session: &Session, command: Command) -> Result<(), Failure> {
    let url = Url::of(&["cluster"]);
    let Command::Set(typed) = command else {
        return session.show(&session.client.get(url).await?, describe);
    };
    let replaces = typed.no_external_ca || !typed.external_cas.is_empty();
    let change = view::SettingsChange {
        certificate_life: typed.certificate_life,
        external_cas: replaces.then_some(typed.external_cas),
        external_ca_root: typed.external_ca_root.as_deref().map(pem).transpose()?,
        down_retention: typed.down_retention,
        network_key_life: typed.network_key_life,
    };
    change::report(session, &session.client.post(url, &change).await?)
}

pub async fn ca(session: &Session, command: CaCommand) -> Result<(), Failure> {
    let CaCommand::Rotate { root, root_key, waiting } = command else {
        let cluster: view::Cluster = session.client.get(Url::of(&["cluster"])).await?;
        let root =
            serde_json::json!({"root": cluster.root, "certificate": cluster.root_certificate});
        return session.show(&root, |_| cluster.root_certificate.clone());
    };
    let new = view::NewRoot {
        certificate: root.as_deref().map(pem).transpose()?,
        key: root_key.as_deref().map(pem).transpose()?,
    };
    let deadline = waiting.deadline();
    change::report(session, &session.client.post(Url::of(&["ca", "rotate"]), &new).await?)?;
    if !waiting.detach {
        poll::until(&session.client, Url::of(&["cluster"]), deadline, rotated).await?;
        output::note("The root is replaced, and so are the join tokens.");
    }
    Ok(())
}

fn rotated(cluster: &view::Cluster) -> ControlFlow<Result<(), String>, String> {
    match cluster.rotation.as_ref().map(|rotation| rotation.waiting_for.join(", ")) {
        None => Break(Ok(())),
        Some(nodes) if nodes.is_empty() => Continue("the old root is being retired".into()),
        Some(nodes) => Continue(format!("no certificate from the new root yet: {nodes}")),
    }
}

fn pem(path: &Path) -> Result<String, Failure> {
    const BYTES_MAX: usize = 64 * 1024;
    let bytes = Some(input::read_past(path, BYTES_MAX)?).filter(|bytes| bytes.len() <= BYTES_MAX);
    (bytes.map(|bytes| encoding::lossy(&bytes)).filter(|text| text.contains("-----BEGIN ")))
        .ok_or_else(|| Failure::Usage(format!("{} is not a PEM file", path.display())))
}

fn describe(cluster: &view::Cluster) -> String {
    let external = cluster.external_cas.iter().map(|ca| match &ca.root {
        Some(root) => ("External CA", format!("{}, for root {root}", ca.url)),
        None => ("External CA", ca.url.clone()),
    });
    let kept = |span| match span {
        Span::ZERO => "for ever".to_owned(),
        span => span.to_string(),
    };
    let identity = [
        ("Id", cluster.id.clone()),
        ("Feature version", cluster.feature_version.to_string()),
        ("Root", cluster.root.clone()),
    ];
    let settings = [
        ("Certificate life", cluster.certificate_life.to_string()),
        ("Down retention", kept(cluster.down_retention)),
        ("Autolock", if cluster.autolock { "on" } else { "off" }.to_owned()),
        ("Network key life", kept(cluster.network_key_life)),
    ];
    let key = (cluster.network_key.iter())
        .map(|key| ("Network key", format!("number {}, made {}", key.serial, key.created)));
    let next = cluster.rotation.iter().map(|rotation| ("Next root", rotation.root.clone()));
    let rows = identity.into_iter().chain(next).chain(external).chain(settings).chain(key);
    rows.map(|(name, value)| format!("{name:18}{value}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invitation_is_a_command_and_says_when_nobody_can_use_it() {
        let token = |loopback_only| view::JoinToken {
            role: view::Role::Worker,
            token: "T".into(),
            managers: vec!["10.0.0.1:2377".into(), "10.0.0.2:2377".into()],
            loopback_only,
        };
        assert_eq!(
            invitation(&token(false)),
            "To add a worker, run on it:\n  muster serve --join 10.0.0.1:2377,10.0.0.2:2377 --token T"
        );
        assert!(invitation(&token(true)).contains("loopback only"));
    }

    #[test]
    fn a_rotation_is_shown_and_awaited_while_it_lasts() {
        let cluster = view::Cluster {
            id: "c1".into(),
            created: Default::default(),
            feature_version: 1,
            root: "aa".into(),
            root_certificate: String::new(),
            rotation: Some(view::Rotation { root: "bb".into(), waiting_for: vec!["n2".into()] }),
            certificate_life: Span::from_secs(30),
            external_cas: vec![view::ExternalCa { url: "https://ca".into(), root: None }],
            down_retention: Span::ZERO,
            autolock: true,
            network_key_life: Span::from_secs(3600),
            network_key: None,
        };
        insta::assert_snapshot!(describe(&cluster), @r"
        Id                c1
        Feature version   1
        Root              aa
        Next root         bb
        External CA       https://ca
        Certificate life  30s
        Down retention    for ever
        Autolock          on
        Network key life  1h0m0s
        ");
        assert!(matches!(rotated(&cluster), Continue(text) if text.ends_with("n2")));
        assert_eq!(rotated(&view::Cluster { rotation: None, ..cluster }), Break(Ok(())));
    }
}
