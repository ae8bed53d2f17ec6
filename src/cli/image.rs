//! `image`.

use std::path::PathBuf;

use muster_api::{Method, client::Url, view};

use super::{
    Session, change,
    failure::Failure,
    input,
    table::{short, table},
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
    /// Remove images that no task uses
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
        Command::Prune => change::report(
            session,
            &session.client.act(Method::DELETE, Url::of(&["images"])).await?,
        ),
    }
}

fn listing(images: &[view::Image]) -> String {
    table(["ID"], images.iter().map(|image| [short(&image.id)]))
}
