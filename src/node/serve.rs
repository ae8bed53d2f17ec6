//! `muster serve`: the process that is a node, from its lock to its exit.
//!
//! Invariant: however it ends, tasks keep running, unless the node was removed from its cluster.

use std::{sync::Arc, time::Duration};

use muster_manager::Farewell;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;

use super::{
    bootstrap::Bootstrap,
    data_dir::{self, DataDir, IDENTITY},
    describe, down,
    enrol::Entry,
    failed,
    life::{self, Life},
    log_file,
    member::Member,
    record::Record,
    remote::Remote,
    removed, require_root,
    settings::Settings,
    signals, tidy,
};
use crate::cli::Failure;

/// From the signal to the exit, at most. All that was acknowledged is on disk already.
pub const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(5);

/// Allows for an election. Without a farewell the leader finds out by the silence.
const FAREWELL_PATIENCE: Duration = Duration::from_millis(1500);

/// The loops do little work themselves, and each thread costs memory on an idle node.
const WORKER_THREADS: usize = 2;

/// A thread for blocking work ends after this long without any.
const SPARE_THREAD_TIME: Duration = Duration::from_secs(1);

/// The kernel's default ceiling. Each task and client takes a few.
const OPEN_FILES: u64 = 1 << 20;

pub fn run(settings: Settings) -> Result<(), Failure> {
    require_root("serve")?;
    // Wrong usage is found before the directory is made.
    describe::names(&settings)?;
    Entry::choose(&settings, data_dir::is_used(&settings.data_dir)?, false)?;
    let bootstrap = Bootstrap::read(&settings)?;
    let (dir, record) = DataDir::claim(&settings.data_dir)?;
    if record.removed {
        return leave(&dir, &record);
    }
    if record.left && record.id.is_some() {
        down::clear(&dir)?;
        life::forget_cluster(&dir)?;
    }
    let entry = Entry::choose(&settings, data_dir::is_used(&dir.path)?, record.left)?;
    // A node that has left its cluster founds no other by itself.
    let bootstrap = bootstrap.filter(|_| entry.is_some());
    Bootstrap::note(bootstrap.as_ref(), &dir)?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.map_or(OPEN_FILES, |maximum| maximum.min(OPEN_FILES)));
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {cause}");
    }

    let signalled = signals::listen().map_err(failed)?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(WORKER_THREADS).thread_keep_alive(SPARE_THREAD_TIME);
    let runtime = runtime.enable_all().build().map_err(failed)?;
    let remote = settings.remote.clone().map(Remote::open).transpose()?;
    let mut life = Life::new(settings, &dir);
    life.parts.remote = remote.map(Arc::new);
    life.parts.has_bootstrap = bootstrap.is_some();
    let served = runtime.block_on(serve(&mut life, entry, bootstrap, &dir, signalled));
    // Work that is stuck in the kernel must not hold up the exit.
    runtime.shutdown_background();
    let record = life.site.as_ref().map(|site| site.record.borrow().clone());
    drop(life);
    let ended = match record.filter(|record| record.removed) {
        Some(record) => leave(&dir, &record),
        None => served.and(dir.remove_socket()),
    };
    drop(dir.remove_socket());
    // Such work may still write, so the lock has to last as long as the process.
    std::mem::forget(dir);
    ended
}

async fn serve(
    life: &mut Life<'_>,
    entry: Option<Entry>,
    bootstrap: Option<Bootstrap>,
    dir: &DataDir,
    signalled: impl Future<Output = Farewell>,
) -> Result<(), Failure> {
    let bootstrapped = async { Some(bootstrap?.carry_out(dir.socket()).await) };
    let ended: Result<Farewell, Failure> = tokio::select! {
        farewell = signalled => Ok(farewell),
        Err(failure) = life.run(entry) => Err(failure),
        Some(Err(failure)) = bootstrapped => Err(failure),
        never = tidy::when_quiet() => match never {},
        never = log_file::keep_bounded(dir.path.clone()) => match never {},
    };
    let (parts, member) = (&mut life.parts, life.member.take());
    let last_words = async {
        if let (Ok(farewell), Some(member)) = (&ended, &member) {
            announce(member, *farewell).await;
        }
    };
    let stopped = timeout(SHUTDOWN_DEADLINE, parts.stop(last_words)).await;
    ended?;
    stopped.map_err(|_| failed("the node did not stop in time; tasks keep running"))?;
    tracing::info!("the node has stopped; its tasks keep running");
    Ok(())
}

pub async fn announce(node: &Member, farewell: Farewell) {
    if node.is_alone() {
        return;
    }
    let told = timeout(FAREWELL_PATIENCE, node.uplink.farewell(farewell)).await;
    if !told.is_ok_and(|told| told.is_ok()) {
        tracing::warn!("no leader has heard that this node is stopping");
    }
}

/// A removed node's tasks run elsewhere by now, and the cluster's secrets are not its to keep.
fn leave(dir: &DataDir, record: &Record) -> Result<(), Failure> {
    let noted = record.write(&dir.path);
    let erased = data_dir::remove(&dir.path.join(IDENTITY)).and(data_dir::erase_store(&dir.path));
    if let Err(cause) = down::clear(dir).and(noted).and(erased) {
        tracing::error!("{cause}");
    }
    Err(removed())
}
