//! `secret` and `config`.

use std::path::{Path, PathBuf};

use muster_api::{client::Url, view};
use muster_model::{content::ContentKind, name::ContentName, quantity::Bytes};

use super::{
    Session, change,
    failure::Failure,
    input, list, now,
    table::{age, short, table},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Store a file's bytes under a name
    Create {
        name: ContentName,
        /// The file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        labels: input::Labels,
        /// Expand the bytes as a template for each task
        #[arg(long)]
        template: bool,
    },
    /// List them
    #[command(alias = "list")]
    Ls,
    /// Show one in full; a secret's value is never shown
    Inspect { name: String },
    /// Remove some that no service uses
    #[command(alias = "remove")]
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

pub async fn run(session: &Session, kind: ContentKind, command: Command) -> Result<(), Failure> {
    let collection = &format!("{kind}s");
    match command {
        Command::Create { name, file, labels, template } => {
            let content = view::NewContent {
                name: name.to_string(),
                data: read(kind, &file)?.into(),
                labels: labels.into(),
                templated: template,
            };
            change::report(session, &session.client.post(Url::of(&[collection]), &content).await?)
        }
        Command::Ls => {
            let headings = ["ID", "NAME", "VERSION", "AGE", "USED BY"];
            session.list(Url::of(&[collection]), |all| table(headings, all.iter().map(row))).await
        }
        Command::Inspect { name } => list::inspect(session, collection, &name).await,
        Command::Rm { names } => {
            change::report(session, &session.remove(collection, &names).await?)
        }
    }
}

fn row(content: &view::Content) -> [String; 5] {
    [
        short(&content.id),
        content.name.clone(),
        content.version.to_string(),
        age(content.created, now()),
        content.services.join(","),
    ]
}

fn read(kind: ContentKind, path: &Path) -> Result<Vec<u8>, Failure> {
    let data = input::read_past(path, kind.bytes_max())?;
    if data.len() > kind.bytes_max() {
        let limit = Bytes(kind.bytes_max() as u64);
        return Err(Failure::Usage(format!(
            "{} is too large: a {kind} holds at most {limit}; put it in an image or a volume",
            path.display()
        )));
    }
    Ok(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_file_is_refused_at_the_limit() {
        let failure = read(ContentKind::Secret, "/dev/zero".as_ref()).unwrap_err();
        assert!(failure.to_string().contains("at most 500 KiB"), "{failure}");
    }
}
