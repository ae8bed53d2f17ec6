//! `image`.

use std::path::PathBuf;

use muster_api::{Method, client::Url, view};
use muster_model::quantity::Bytes;

use super::{
    Session, change,
    failure::Failure,
    input, now, output,
    table::{age, short, table},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Take in the images of a `docker save` or OCI archive
    Load {
        /// The archive, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Into every node that is ready, and not only this one
        #[arg(long)]
        all_nodes: bool,
    },
    /// List images
    #[command(alias = "list")]
    Ls,
    /// Remove images that no service uses
    #[command(alias = "remove")]
    Rm {
        #[arg(required = true, value_name = "IMAGE")]
        names: Vec<String>,
    },
    /// Remove every image that no stored revision of a service names
    Prune,
}

pub async fn run(session: &Session, command: Command) -> Result<(), Failure> {
    match command {
        Command::Load { file, all_nodes: true } => {
            let url = Url::of(&["cluster", "images"]);
            let sent: view::Distribution =
                session.client.upload(url, input::open_archive(&file)?).await?;
            session.show(&sent, |sent| listing(&sent.images))?;
            account(&sent.nodes)
        }
        Command::Load { file, all_nodes: false } => {
            let upload = session.client.upload(Url::of(&["images"]), input::open_archive(&file)?);
            session.show(&upload.await?, |images: &Vec<view::Image>| listing(images))
        }
        Command::Ls => session.list(Url::of(&["images"]), listing).await,
        Command::Rm { names } => change::remove_each(session, "images", &names).await,
        Command::Prune => {
            let prune = session.client.act(Method::POST, Url::of(&["prune", "images"]));
            change::report(session, &prune.await?)
        }
    }
}

/// Names the nodes that lack the images. One that was not ready does not fail the command.
fn account(nodes: &[view::Delivery]) -> Result<(), Failure> {
    let (mut loaded, mut failures) = (0, Vec::new());
    for view::Delivery { node, result, reason } in nodes {
        let lack = format!("not loaded on {node}: {}", reason.as_deref().unwrap_or_default());
        match result {
            view::DeliveryResult::Loaded => loaded += 1,
            view::DeliveryResult::Skipped => output::warning(&lack),
            view::DeliveryResult::Failed => failures.push(lack),
        }
    }
    output::note(&format!("Loaded on {loaded} of {} nodes.", nodes.len()));
    if failures.is_empty() { Ok(()) } else { Err(Failure::Failed(failures.join("\n"))) }
}

/// A row for each tag, and one for an image that has none.
fn listing(images: &[view::Image]) -> String {
    let rows = images.iter().flat_map(|image| {
        let names = image.names.iter().cloned().chain(image.names.is_empty().then(String::new));
        names.map(|name| {
            let age = image.created.map_or(String::new(), |created| age(created, now()));
            [name, short(&image.id), Bytes(image.size_bytes).to_string(), age]
        })
    });
    table(["NAME", "ID", "SIZE", "AGE"], rows)
}
