//! Asks the resolvers outside the cluster.
//!
//! Invariant: each question gets a socket of its own and nothing is cached, so no task can
//! influence what another is told.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6},
    os::fd::OwnedFd,
    time::Duration,
};

use hickory_proto::op::ResponseCode;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream, UdpSocket},
    time::timeout,
};

use super::{PORT, Transport, answer::Forward};
use crate::kernel::namespace;

/// As many as the C library tries.
const SERVERS_MAX: usize = 3;

/// Shared among the servers. Resolvers give up after five seconds.
const WAIT_MAX: Duration = Duration::from_millis(4500);

/// The helper runs in the host's namespace, and steps into the router's to open a socket there.
pub(super) struct Namespaces {
    pub host: OwnedFd,
    pub router: OwnedFd,
}

impl Namespaces {
    pub fn in_router<T>(&self, open: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        namespace::enter(&self.router)?;
        let opened = open();
        if namespace::enter(&self.host).is_err() {
            // It could forward nothing from here, and the daemon starts another.
            std::process::exit(1);
        }
        opened
    }

    /// Returns the first useful reply to `packet`, or the fallback.
    pub async fn forward(
        &self,
        forward: Forward,
        node_servers: &[String],
        transport: Transport,
        packet: &[u8],
    ) -> Vec<u8> {
        let mut servers: Vec<_> = if forward.servers.is_empty() {
            node_servers.iter().filter_map(|text| Some((parse_server(text)?, false))).collect()
        } else {
            forward.servers.iter().map(|&(ip, near)| (SocketAddr::new(ip, PORT), near)).collect()
        };
        if forward.servers.is_empty() && node_servers.is_empty() {
            // As the C library does.
            servers.push((SocketAddr::new(Ipv4Addr::LOCALHOST.into(), PORT), false));
        }
        servers.truncate(SERVERS_MAX);
        let share = WAIT_MAX / servers.len().max(1) as u32;
        for (server, near) in servers {
            let Ok(Ok(reply)) = timeout(share, self.ask(server, near, transport, packet)).await
            else {
                continue;
            };
            let (truncated, code) = (reply[2] & 0x02 != 0, ResponseCode::from_low(reply[3] & 0x0f));
            if matches!(code, ResponseCode::ServFail | ResponseCode::Refused) {
                continue;
            }
            let empty = reply[6..8] == [0, 0] && !truncated;
            return if forward.searched && empty { forward.fallback } else { reply };
        }
        forward.fallback
    }

    async fn ask(
        &self,
        server: SocketAddr,
        near: bool,
        transport: Transport,
        packet: &[u8],
    ) -> io::Result<Vec<u8>> {
        let matches = |reply: &[u8]| reply.len() >= 12 && packet.starts_with(&reply[..2]);
        match transport {
            Transport::Udp => {
                let any: IpAddr = match server {
                    SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                    SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
                };
                let socket = self.open(near, || bind_udp((any, 0).into()))?;
                socket.connect(server).await?;
                socket.send(packet).await?;
                let mut reply = Vec::with_capacity(u16::MAX.into());
                while !matches(&reply) {
                    reply.clear();
                    socket.recv_buf(&mut reply).await?;
                }
                Ok(reply)
            }
            Transport::Tcp => {
                let new = if server.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 };
                let mut stream = self.open(near, new)?.connect(server).await?;
                write_frame(&mut stream, packet).await?;
                let reply = read_frame(&mut stream).await?;
                if matches(&reply) { Ok(reply) } else { Err(io::ErrorKind::InvalidData.into()) }
            }
        }
    }

    /// The host has no route to a server that is itself a task.
    fn open<T>(&self, near: bool, open: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if near { self.in_router(open) } else { open() }
    }
}

pub(super) fn bind_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket)
}

pub(super) async fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut packet).await?;
    Ok(packet)
}

pub(super) async fn write_frame(stream: &mut TcpStream, packet: &[u8]) -> io::Result<()> {
    let length = u16::try_from(packet.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), packet].concat()).await
}

/// Reads `192.0.2.1`, `2001:db8::1` or `fe80::1%eth0`.
pub(super) fn parse_server(text: &str) -> Option<SocketAddr> {
    let Some((address, link)) = text.split_once('%') else {
        return Some(SocketAddr::new(text.parse().ok()?, PORT));
    };
    let index = link.parse().ok().or_else(|| {
        let socket = std::os::unix::net::UnixDatagram::unbound().ok()?;
        rustix::net::netdevice::name_to_index(socket, link).ok()
    })?;
    Some(SocketAddrV6::new(address.parse().ok()?, PORT, 0, index).into())
}
