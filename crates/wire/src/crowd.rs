//! Threads for the workers' connections, once there are many.
//!
//! Invariant: a connection between managers is never served on them, so however many workers
//! call at once, Raft's heartbeats do not queue behind them.

use std::{cell::OnceCell, future::poll_fn, io, os::fd::AsFd, pin::pin, thread};

use tokio::{
    net::TcpStream,
    runtime::{Builder, Handle, Runtime},
};

const THREADS_MAX: usize = 4;

thread_local! {
    /// On a thread of the crowd, the runtime that it relieves.
    static HOME: OnceCell<Handle> = const { OnceCell::new() };
}

/// Dropping it ends all that runs on it.
pub(crate) struct Crowd {
    pub handle: Handle,
    runtime: Option<Runtime>,
}

impl Crowd {
    pub fn start() -> io::Result<Self> {
        let (home, cores) = (Handle::current(), thread::available_parallelism());
        let runtime = Builder::new_multi_thread()
            .worker_threads(cores.map_or(1, |cores| cores.get() / 2).clamp(1, THREADS_MAX))
            .thread_name("crowd")
            .on_thread_start(move || HOME.with(|cell| drop(cell.set(home.clone()))))
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Present on a thread of the crowd.
pub(crate) fn home() -> Option<Handle> {
    HOME.with(|cell| cell.get().cloned())
}

/// The sockets that `work` opens and the tasks that it spawns are not the crowd's.
pub(crate) async fn from_home<T>(work: impl Future<Output = T>) -> T {
    let (home, mut work) = (home(), pin!(work));
    poll_fn(|context| {
        let _entered = home.as_ref().map(Handle::enter);
        work.as_mut().poll(context)
    })
    .await
}

/// Has `runtime` watch the socket from now on.
pub(crate) fn hand_over(tcp: &mut TcpStream, runtime: &Handle) -> io::Result<()> {
    let _entered = runtime.enter();
    *tcp = TcpStream::from_std(tcp.as_fd().try_clone_to_owned()?.into())?;
    Ok(())
}
