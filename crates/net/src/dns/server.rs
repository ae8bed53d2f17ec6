//! The DNS helper: one thread that serves every task of the node.
//!
//! Invariant: a task has its rate of questions and its share of the work in flight, so it cannot
//! silence the resolver for the others.

use std::{
    cell::{Cell, RefCell},
    ffi::OsString,
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    process::ExitCode,
    rc::Rc,
    time::{Duration, Instant},
};

use muster_model::{shares::Shares, throttle::Throttle};
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    task::{LocalSet, spawn_local},
    time::timeout,
};

use super::{
    PORT, RESOLVER, ResolvConf, Transport,
    answer::{Forward, QUESTION_BYTES_MAX, Question, Step, answer},
    files::{HELPER, ZoneFile},
    upstream::{Namespaces, bind_udp, read_frame, write_frame},
};
use crate::{helper, kernel::namespace, site::ROUTER};

/// Forwarded questions and TCP connections together. Each takes up to two descriptors, of the
/// 1,024 that a process usually gets.
const JOBS_MAX: usize = 480;

/// Over UDP, for each task. Dropping a question costs less than sending it, and answering does not,
/// so without this a flood would overflow the buffer that all tasks share.
const QUESTIONS_PER_SECOND_MAX: u32 = 10_000;
const QUESTIONS_AT_ONCE: u32 = 1000;

/// A TCP client gets this long to send a question, or to take a reply.
const IDLE_MAX: Duration = Duration::from_secs(10);

/// How long a reading of the node's `resolv.conf` is trusted.
const RESOLV_CONF_AGE_MAX: Duration = Duration::from_secs(1);

/// After a failed `accept`, which for want of memory or descriptors would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Runs the helper until it is killed. Call it outside any tokio runtime.
pub fn dns_helper_main(args: &[OsString]) -> ExitCode {
    HELPER.main(args, |dir| {
        run(dir)
            .map_err(|error| io::Error::other(format!("cannot serve names at {RESOLVER}: {error}")))
    })
}

fn run(dir: &Path) -> io::Result<()> {
    let router = namespace::pinned(&dir.join(ROUTER))?.ok_or(io::ErrorKind::NotFound)?;
    let namespaces = Namespaces { host: namespace::current()?, router };

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        let address = SocketAddr::from((RESOLVER, PORT));
        let (udp, tcp) = namespaces.in_router(|| {
            let tcp = std::net::TcpListener::bind(address)?;
            tcp.set_nonblocking(true)?;
            Ok((bind_udp(address)?, TcpListener::from_std(tcp)?))
        })?;
        // Room for the burst when many tasks start at once.
        let _ = rustix::net::sockopt::set_socket_recv_buffer_size_force(&udp, 1 << 20);
        let server = Rc::new(Server {
            udp,
            namespaces,
            zone: RefCell::new(ZoneFile::new(dir)),
            resolv_conf: RefCell::new(None),
            jobs: Shares::new(JOBS_MAX),
            turn: Cell::new(0),
        });
        helper::announce();
        tokio::join!(server.serve_udp(), server.serve_tcp(tcp));
        Ok(())
    })
}

struct Server {
    udp: UdpSocket,
    namespaces: Namespaces,
    zone: RefCell<ZoneFile>,
    resolv_conf: RefCell<Option<(Instant, Rc<ResolvConf>)>>,
    jobs: Shares<Ipv4Addr>,
    turn: Cell<usize>,
}

impl Server {
    async fn serve_udp(self: &Rc<Self>) {
        let mut buffer = vec![0; QUESTION_BYTES_MAX.into()];
        let interval = Duration::from_secs(1) / QUESTIONS_PER_SECOND_MAX;
        let mut throttle = Throttle::new(QUESTIONS_AT_ONCE, interval);
        loop {
            let Ok((length, SocketAddr::V4(from))) = self.udp.recv_from(&mut buffer).await else {
                continue;
            };
            if !throttle.allow(*from.ip(), Instant::now()) {
                continue;
            }
            let packet = &buffer[..length];
            let reply = match self.decide(*from.ip(), Transport::Udp, packet) {
                Step::Ignore => continue,
                Step::Reply(reply) => reply,
                Step::Forward(forward) => match self.jobs.take(*from.ip(), 1) {
                    None => forward.fallback,
                    Some(job) => {
                        let (server, packet) = (Rc::clone(self), packet.to_vec());
                        spawn_local(async move {
                            let reply = server.forward(forward, Transport::Udp, &packet).await;
                            let _ = server.udp.send_to(&reply, from).await;
                            drop(job);
                        });
                        continue;
                    }
                },
            };
            // The task may be gone, and if it is not it asks again.
            let _ = self.udp.send_to(&reply, from).await;
        }
    }

    async fn serve_tcp(self: &Rc<Self>, listener: TcpListener) {
        loop {
            let Ok((stream, SocketAddr::V4(from))) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            if let Some(job) = self.jobs.take(*from.ip(), 1) {
                let server = Rc::clone(self);
                spawn_local(async move {
                    let _job = job;
                    server.converse(stream, *from.ip()).await
                });
            }
        }
    }

    async fn converse(&self, mut stream: TcpStream, task: Ipv4Addr) -> io::Result<()> {
        loop {
            let packet = timeout(IDLE_MAX, read_frame(&mut stream)).await??;
            let reply = match self.decide(task, Transport::Tcp, &packet) {
                Step::Ignore => return Ok(()),
                Step::Reply(reply) => reply,
                Step::Forward(forward) => self.forward(forward, Transport::Tcp, &packet).await,
            };
            timeout(IDLE_MAX, write_frame(&mut stream, &reply)).await??;
        }
    }

    fn decide(&self, source: Ipv4Addr, transport: Transport, packet: &[u8]) -> Step {
        // Resolvers ask in pairs, so a plain count would always start at the same one of two.
        let count = self.turn.replace(self.turn.get().wrapping_add(1));
        let turn = (count as u32).wrapping_mul(0x9e37_79b9) as usize >> 16;
        let search = &self.resolv_conf().search;
        let question = Question { source, transport, packet, search, turn };
        answer(self.zone.borrow_mut().current(), &question)
    }

    async fn forward(&self, forward: Forward, transport: Transport, packet: &[u8]) -> Vec<u8> {
        self.namespaces.forward(forward, &self.resolv_conf().servers, transport, packet).await
    }

    fn resolv_conf(&self) -> Rc<ResolvConf> {
        let mut cached = self.resolv_conf.borrow_mut();
        cached.take_if(|(read, _)| read.elapsed() > RESOLV_CONF_AGE_MAX);
        let (_, conf) = cached.get_or_insert_with(|| {
            let bytes = fs::read("/etc/resolv.conf").unwrap_or_default();
            (Instant::now(), Rc::new(ResolvConf::parse(&String::from_utf8_lossy(&bytes))))
        });
        Rc::clone(conf)
    }
}
