//! `image`.

use std::path::PathBuf;

use muster_api::{Method, client::Url, view};
use muster_model::quantity::Bytes;

use super::{
    Session, change,
    failure::Failure,
    input, now,
    table::{age, short, table},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Take in the images of a `docker save` or OCI archive
    Load {
        /// The archive, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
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
        Command::Load { file } => {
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
