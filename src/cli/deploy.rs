//! `deploy` and `up`.

use muster_api::{client::Url, view};
use muster_formats::stack::Purpose;
use muster_model::command::Deployment;

use super::{Session, change, failure::Failure, launch, output, stack::Files, wait::Waiting};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Remove the stack's services that the files no longer have
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    waiting: Waiting,
}

pub async fn deploy(session: &Session, args: &Args) -> Result<(), Failure> {
    send(session, read(args)?, &args.waiting).await
}

/// An invalid file starts no node.
pub async fn up(session: &Session, args: &Args) -> Result<(), Failure> {
    let deployment = read(args)?;
    launch::ensure_node(&session.client).await?;
    send(session, deployment, &args.waiting).await
}

fn read(args: &Args) -> Result<Deployment, Failure> {
    let deployment = args.files.load(Purpose::Deploy)?.deployment;
    Ok(Deployment { prune: args.prune, ..deployment })
}

async fn send(session: &Session, deployment: Deployment, waiting: &Waiting) -> Result<(), Failure> {
    let deployment = view::Deployment(deployment);
    let request = session.client.post(Url::of(&["deploy"]), &deployment);
    let services = change::carry_out(session, request, waiting).await?;
    if session.json { Ok(()) } else { output::text(&change::addresses(&services)) }
}
