//! This node's volumes.

use std::io::{self, Read};

use axum::{body::Body, extract::State, response::Response};
use muster_agent::Agent;
use muster_model::name::VolumeName;
use muster_runtime::Volumes;

use super::{Answer, done, parse};
use crate::{
    archive::{Upload, blocking, download},
    extract::Name,
    lookup,
    respond::listing,
    translate,
    view::{self, Action, Error, ErrorCode},
};

pub async fn list(State(agent): State<Agent>) -> Result<Response, Error> {
    let volumes = blocking(move || Ok(agent.volumes().list()?)).await?;
    listing(volumes.len(), move || Ok(Vec::from_iter(volumes.into_iter().map(translate::volume))))
        .await
}

pub async fn remove(State(agent): State<Agent>, Name(name): Name) -> Answer<view::Outcome> {
    let removal = change(Action::Remove, &name);
    blocking(move || Ok(agent.volumes().remove(&find(agent.volumes(), &name)?)?)).await?;
    done([removal])
}

pub async fn export(State(agent): State<Agent>, Name(name): Name) -> Result<Response, Error> {
    download(move |out| Ok(agent.volumes().export(&find(agent.volumes(), &name)?, out)?)).await
}

pub async fn import(
    State(agent): State<Agent>,
    Name(name): Name,
    body: Body,
) -> Answer<view::Outcome> {
    let archive = Upload::new(body)?;
    let change = blocking(move || {
        let (volumes, name) = (agent.volumes(), parse::<VolumeName>(&name)?);
        let archive = expect_tar(archive)?;
        let action = match volumes.import(&name, archive)? {
            muster_runtime::Imported::AsNew => Action::Create,
            muster_runtime::Imported::IntoExisting => Action::Update,
        };
        Ok(change(action, name.as_str()))
    });
    done([change.await?])
}

/// Refuses what does not start as a tar archive does, before a volume is touched.
fn expect_tar(mut archive: impl Read + Send) -> Result<impl Read + Send, Error> {
    const BLOCK_BYTES: usize = 512;
    let mut head = Vec::new();
    (archive.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut head))
        .map_err(|cause| ErrorCode::Invalid.because(format!("the archive broke off: {cause}")))?;
    let sound = head.len() == BLOCK_BYTES && {
        let mut header = tar::Header::from_byte_slice(&head).clone();
        let stated = header.cksum().ok();
        header.set_cksum();
        stated == header.cksum().ok() || head.iter().all(|byte| *byte == 0)
    };
    if !sound {
        return Err(ErrorCode::Invalid.because(
            "that is not a tar archive; give one as `muster volume export` or `tar -c` writes it, \
             and decompress it first if it is compressed",
        ));
    }
    Ok(io::Cursor::new(head).chain(archive))
}

/// A volume's name is its id.
fn change(action: Action, name: &str) -> view::Change {
    view::Change { action, kind: view::Kind::Volume, id: name.into(), name: name.into() }
}

fn find(volumes: &Volumes, text: &str) -> Result<VolumeName, Error> {
    let names: Vec<_> = volumes.list()?.into_iter().map(|volume| volume.name).collect();
    let found = names.iter().find(|name| name.as_str() == text).cloned();
    found.ok_or_else(|| lookup::not_found("volume", text, names.iter().map(VolumeName::as_str)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tar_archive_is_let_through_and_it_is_whole() {
        let mut builder = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_size(2);
        builder.append_data(&mut header, "a", &b"hi"[..]).unwrap();
        for archive in [builder.into_inner().unwrap(), vec![0; 1024]] {
            let mut read = Vec::new();
            expect_tar(&archive[..]).unwrap().read_to_end(&mut read).unwrap();
            assert_eq!(read, archive);
        }
        for junk in [&b""[..], b"junk", &[b'7'; 2000], &[0x8b; 2000]] {
            assert!(expect_tar(junk).err().unwrap().message.contains("not a tar archive"));
        }
    }
}
