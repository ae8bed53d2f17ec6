//! Sends an image archive to several nodes at once.
//!
//! Invariant: the archive is read once, with a few chunks in memory. A node that fails or
//! stalls is left behind, and one that gets only part of the archive loads nothing.

use std::{io, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use muster_image::ImageStore;
use muster_model::content::Payload;
use muster_wire::{Access, Call, Client, Lane, Route, Server, Target, WireError};
use tokio::{sync::mpsc, time::timeout};

use crate::{
    archive::{STALL_MAX, Upload, blocking},
    translate,
    view::{self, Error},
};

const CHUNKS_AHEAD_MAX: usize = 4;

/// For a node to take a chunk. Every other node waits meanwhile.
const CHUNK_PATIENCE: Duration = Duration::from_secs(30);

/// For a node to unpack what it has been sent.
const UNPACK_PATIENCE: Duration = Duration::from_secs(30 * 60);

pub(crate) struct LoadImages;

impl Call for LoadImages {
    const NAME: &'static str = "images.load";
    const ACCESS: Access = Access::Managers;
    const LANE: Lane = Lane::Bulk;
    type Request = Payload;
    type Reply = ();
}

/// Takes in the archives that managers send, for as long as the route is kept.
pub fn serve_images(server: &Server, images: ImageStore) -> Route {
    server.stream::<LoadImages, _>(move |_, requests, replies| {
        let chunks = stream::try_unfold(requests, |mut requests| async move {
            let chunk = requests.next().await?;
            Ok::<_, WireError>(chunk.map(|chunk| (chunk.as_bytes().to_vec(), requests)))
        });
        let loaded = load(images.clone(), Body::from_stream(chunks));
        async move {
            loaded.await.map_err(|error| WireError::Failed(error.message))?;
            replies.send(&()).await
        }
    })
}

pub async fn load(images: ImageStore, archive: Body) -> Result<Vec<view::Image>, Error> {
    let archive = Upload::new(archive)?;
    let loaded = blocking(move || Ok(images.load(archive)?)).await?;
    Ok(loaded.iter().map(translate::image).collect())
}

/// Loads `archive` here and on each of `others`, and says how each of those fared.
pub async fn load_everywhere(
    images: ImageStore,
    peers: &Client,
    others: &[Target],
    archive: Body,
) -> (Result<Vec<view::Image>, Error>, Vec<Result<(), String>>) {
    let (own_feed, own) = copy();
    let (mut feeds, copies): (Vec<_>, Vec<_>) = others.iter().map(|_| copy()).unzip();
    feeds.push(own_feed);
    let sent = others.iter().zip(copies).map(|(node, copy)| send(peers, node, copy));
    let ((), loaded, sent) = tokio::join!(tee(archive, feeds), load(images, own), join_all(sent));
    (loaded, sent)
}

/// `None` marks the end. A feed that is dropped without it makes its copy fail.
type Feed = mpsc::Sender<Option<Bytes>>;

fn copy() -> (Feed, Body) {
    let (feed, chunks) = mpsc::channel(CHUNKS_AHEAD_MAX);
    let chunks = stream::try_unfold(chunks, |mut chunks| async move {
        let chunk: Option<Bytes> = chunks.recv().await.ok_or_else(|| {
            io::Error::other("the archive broke off, or the node took it too slowly")
        })?;
        io::Result::Ok(chunk.map(|chunk| (chunk, chunks)))
    });
    (feed, Body::from_stream(chunks.fuse()))
}

async fn tee(archive: Body, mut feeds: Vec<Feed>) {
    let mut archive = archive.into_data_stream();
    while !feeds.is_empty() {
        let Ok(Ok(chunk)) = timeout(STALL_MAX, archive.next()).await.map(Option::transpose) else {
            return;
        };
        let offered = feeds.iter().map(|feed| feed.send_timeout(chunk.clone(), CHUNK_PATIENCE));
        let mut taken = join_all(offered).await.into_iter();
        feeds.retain(|_| taken.next().is_some_and(|taken| taken.is_ok()) && chunk.is_some());
    }
}

async fn send(peers: &Client, node: &Target, archive: Body) -> Result<(), String> {
    let (requests, mut replies) = peers.open::<LoadImages>(node).await.map_err(said)?;
    let upload = async {
        let mut archive = archive.into_data_stream();
        while let Some(chunk) = archive.next().await {
            let chunk = chunk.map_err(|cause| cause.to_string())?.to_vec().into();
            match timeout(CHUNK_PATIENCE, requests.send(&chunk)).await {
                Ok(Ok(())) => {}
                // The reply has the cause.
                Ok(Err(_)) => return Ok(()),
                Err(_) => return Err(said(WireError::TimedOut(CHUNK_PATIENCE))),
            }
        }
        drop(timeout(CHUNK_PATIENCE, requests.finish()).await);
        Ok(())
    };
    let overdue = async {
        upload.await?;
        tokio::time::sleep(UNPACK_PATIENCE).await;
        Err(said(WireError::TimedOut(UNPACK_PATIENCE)))
    };
    tokio::select! {
        reply = replies.one() => reply.map_err(said),
        failed = overdue => failed,
    }
}

fn said(error: WireError) -> String {
    match error {
        WireError::Failed(cause) => cause,
        error => error.to_string(),
    }
}
