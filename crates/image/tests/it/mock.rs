//! A small registry on loopback that a test can make misbehave.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use muster_model::image::Digest;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::fixture::Blobs;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    headers: BTreeMap<String, String>,
    pub body: String,
}

impl Request {
    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn is_for(&self, part: impl ToString) -> bool {
        self.target.contains(&part.to_string())
    }
}

pub struct Reply {
    status: u16,
    headers: String,
    pub body: Vec<u8>,
    /// How much of the body is sent.
    pub cut_at: Option<usize>,
    /// Whether the connection then stays open and silent. With status 0, nothing is sent at all.
    pub hangs: bool,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: body.into(), cut_at: None, hangs: false }
    }

    pub fn silence() -> Self {
        Self { hangs: true, ..Self::new(0, "") }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers += &format!("{name}: {}\r\n", value.to_string());
        self
    }
}

type Hook = Box<dyn FnMut(&Request, Reply) -> Reply + Send>;

#[derive(Default)]
struct State {
    blobs: Blobs,
    tags: BTreeMap<String, Digest>,
    log: Vec<Request>,
    hook: Option<Hook>,
}

#[derive(Clone)]
pub struct Mock {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn start() -> Self {
        Self::start_with(None)
    }

    pub fn start_with(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let server = mock.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (server, tls) = (server.clone(), tls.clone());
                thread::spawn(move || match tls.map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(tls) => server.serve(StreamOwned::new(tls, socket)),
                    None => server.serve(socket),
                });
            }
        });
        mock
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn name(&self, tag: &str) -> String {
        format!("{}/team/app:{tag}", self.host())
    }

    /// Points `tag` at what `build` makes, and returns the image's name.
    pub fn publish(&self, tag: &str, build: impl FnOnce(&mut Blobs) -> Value) -> String {
        let mut state = self.state.lock().unwrap();
        let digest = build(&mut state.blobs)["digest"].as_str().unwrap().parse().unwrap();
        state.tags.insert(tag.to_owned(), digest);
        self.name(tag)
    }

    pub fn push(&self, tag: &str, layers: &[Vec<u8>]) -> String {
        self.publish(tag, |blobs| blobs.image(layers))
    }

    /// From now on, `hook` gets each request with the sound reply, and says what is sent.
    pub fn intercept(&self, hook: impl FnMut(&Request, Reply) -> Reply + Send + 'static) {
        self.state.lock().unwrap().hook = Some(Box::new(hook));
    }

    pub fn requests(&self, part: impl ToString) -> Vec<Request> {
        let log = &self.state.lock().unwrap().log;
        log.iter().filter(|request| request.is_for(part.to_string())).cloned().collect()
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        if !stream.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
            return stream.get_mut().write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        }
        let request = read_request(&mut stream)?;
        let Reply { status, headers, body, cut_at, hangs } =
            self.state.lock().unwrap().reply(&request);
        if status != 0 {
            let length = body.len();
            let head = format!("Content-Length: {length}\r\nConnection: close\r\n{headers}");
            let head = format!("HTTP/1.1 {status} X\r\n{head}\r\n");
            let sent = if request.method == "HEAD" { 0 } else { cut_at.unwrap_or(length) };
            stream.get_mut().write_all(&[head.as_bytes(), &body[..sent.min(length)]].concat())?;
            stream.get_mut().flush()?;
        }
        if hangs {
            io::copy(&mut stream, &mut io::sink())?;
        }
        Ok(())
    }
}

impl State {
    fn reply(&mut self, request: &Request) -> Reply {
        self.log.push(request.clone());
        let reference = request.target.split('?').next().unwrap().rsplit('/').next().unwrap();
        let digest = reference.parse().ok().or_else(|| self.tags.get(reference).cloned());
        let offset = request.header("range").trim_matches(|c: char| !c.is_ascii_digit()).parse();
        let reply = match (digest.and_then(|d| self.blobs.0.get_key_value(&d)), offset) {
            (None, _) => Reply::new(404, r#"{"errors": [{"message": "manifest unknown"}]}"#),
            (Some((_, bytes)), Ok(offset)) => Reply::new(206, bytes.split_at(offset).1)
                .header("Content-Range", format!("bytes {offset}-{}/*", bytes.len() - 1)),
            (Some((digest, bytes)), Err(_)) => {
                Reply::new(200, &bytes[..]).header("Docker-Content-Digest", digest)
            }
        };
        match &mut self.hook {
            Some(hook) => hook(request, reply),
            None => reply,
        }
    }
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Request> {
    let lines = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let lines: Vec<_> = lines.collect();
    let mut first = lines.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').map(String::from);
    let headers = lines.iter().filter_map(|line| line.split_once(": "));
    let mut request = Request {
        method: first.next().unwrap(),
        target: first.next().unwrap(),
        headers: headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect(),
        body: String::new(),
    };
    let length = request.header("content-length").parse().unwrap_or(0);
    stream.take(length).read_to_string(&mut request.body)?;
    Ok(request)
}
