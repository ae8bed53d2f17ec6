//! Assembles container images from this machine's files, so that no registry is needed.
//!
//! Invariant: the same files and settings give the same image id.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use crate::find_program;

/// An image under construction. Paths are absolute, and missing folders are added.
#[derive(Clone)]
pub struct Image {
    tag: String,
    config: Value,
    lower: Vec<Vec<u8>>,
    top: BTreeMap<PathBuf, Entry>,
}

#[derive(Clone)]
struct Entry {
    content: Content,
    mode: u32,
    owner: (u32, u32),
}

#[derive(Clone)]
enum Content {
    Folder,
    File(Vec<u8>),
    Link(PathBuf),
}

impl Image {
    /// An empty image. A `tag` such as `localhost:5000/web:1` keeps any pull on loopback.
    pub fn new(tag: &str) -> Self {
        let config = json!({"Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]});
        Self { tag: tag.to_owned(), config, lower: Vec::new(), top: BTreeMap::new() }
    }

    /// An image with every busybox applet in `/bin`, `/tmp`, and the users `root`, `app` (1000,
    /// also in the group `staff`, 50) and `nobody`. Its command is `sh`.
    pub fn busybox(tag: &str) -> Self {
        let busybox = find_program("busybox").expect("busybox should be installed");
        let applets = Command::new(&busybox).arg("--list").output().unwrap().stdout;
        let applets = String::from_utf8(applets).unwrap();
        let users = "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n\
                     nobody:x:65534:65534::/:/bin/false\n";
        let groups = "root:x:0:\nstaff:x:50:app\napp:x:1000:\nnogroup:x:65534:\n";
        applets
            .lines()
            .fold(Self::new(tag), |image, applet| image.link(&format!("/bin/{applet}"), "busybox"))
            .copy(&busybox, "/bin/busybox")
            .libraries_of(&busybox)
            .folder("/tmp", 0o1777)
            .file("/etc/passwd", 0o644, users)
            .file("/etc/group", 0o644, groups)
            .config("Cmd", json!(["sh"]))
    }

    /// Adds an installed program with its shared libraries: one given by an absolute path at that
    /// path, and one given by name in `/usr/local/bin`.
    pub fn program(self, name: &str) -> Self {
        let source = find_program(name).unwrap_or_else(|| panic!("{name} is not installed"));
        self.copy(&source, Path::new("/usr/local/bin").join(name)).libraries_of(&source)
    }

    /// Adds a file or a whole folder of this machine, following links.
    pub fn copy(mut self, source: impl AsRef<Path>, path: impl AsRef<Path>) -> Self {
        let (source, path) = (source.as_ref(), path.as_ref());
        let metadata = fs::metadata(source).unwrap_or_else(|e| panic!("{}: {e}", source.display()));
        let mode = metadata.permissions().mode() & 0o7777;
        if !metadata.is_dir() {
            return self.add(path, mode, Content::File(fs::read(source).unwrap()));
        }
        for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
            self = self.copy(entry.path(), path.join(entry.file_name()));
        }
        self.add(path, mode, Content::Folder)
    }

    pub fn file(self, path: &str, mode: u32, content: impl Into<Vec<u8>>) -> Self {
        self.add(path.as_ref(), mode, Content::File(content.into()))
    }

    pub fn folder(self, path: &str, mode: u32) -> Self {
        self.add(path.as_ref(), mode, Content::Folder)
    }

    /// Adds a symbolic link.
    pub fn link(self, path: &str, target: &str) -> Self {
        self.add(path.as_ref(), 0o777, Content::Link(target.into()))
    }

    /// Sets the owner of something added to the current layer.
    pub fn owner(mut self, path: &str, uid: u32, gid: u32) -> Self {
        self.top.get_mut(Path::new(path)).expect("the path should be in this layer").owner =
            (uid, gid);
        self
    }

    /// Sets a field of the image's configuration, such as `Cmd`, `User` or `Healthcheck`.
    pub fn config(mut self, field: &str, value: Value) -> Self {
        self.config[field] = value;
        self
    }

    /// Ends the current layer and begins another.
    pub fn layer(mut self) -> Self {
        self.lower.push(self.pack_top());
        self.top.clear();
        self
    }

    /// Writes the image as `docker save` would, and returns its id (`sha256:…`).
    pub fn save(&self, path: impl AsRef<Path>) -> String {
        let top = (!self.top.is_empty()).then(|| self.pack_top());
        let layers: Vec<_> = self.lower.iter().chain(&top).map(|tar| (sha256(tar), tar)).collect();
        let diff_ids: Vec<_> = layers.iter().map(|(hash, _)| format!("sha256:{hash}")).collect();
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "created": "2025-01-01T00:00:00Z",
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        });
        let config = config.to_string().into_bytes();
        let id = sha256(&config);
        let names: Vec<_> = layers.iter().map(|(hash, _)| format!("{hash}/layer.tar")).collect();
        let manifest =
            json!([{"Config": format!("{id}.json"), "RepoTags": [self.tag], "Layers": names}]);

        let mut archive = tar::Builder::new(BufWriter::new(File::create(path).unwrap()));
        let mut add = |name: &str, content: &[u8]| {
            let mut header = header(EntryType::Regular, 0o644, (0, 0), content.len());
            archive.append_data(&mut header, name, content).unwrap();
        };
        names.iter().zip(&layers).for_each(|(name, (_, tar))| add(name, tar));
        add(&format!("{id}.json"), &config);
        add("manifest.json", manifest.to_string().as_bytes());
        archive.into_inner().unwrap().flush().unwrap();
        format!("sha256:{id}")
    }

    fn libraries_of(self, program: &Path) -> Self {
        // `ldd` fails on a static program, and then lists nothing.
        let listing = Command::new("ldd").arg(program).output().unwrap().stdout;
        let listing = String::from_utf8(listing).unwrap();
        let libraries = listing.split_whitespace().filter(|word| word.starts_with('/'));
        libraries.fold(self, |image, library| image.copy(library, library))
    }

    fn add(mut self, path: &Path, mode: u32, content: Content) -> Self {
        let folder = Entry { content: Content::Folder, mode: 0o755, owner: (0, 0) };
        for parent in path.ancestors().skip(1).filter(|parent| parent.parent().is_some()) {
            self.top.entry(parent.to_owned()).or_insert_with(|| folder.clone());
        }
        self.top.insert(path.to_owned(), Entry { content, mode, owner: (0, 0) });
        self
    }

    fn pack_top(&self) -> Vec<u8> {
        let mut layer = tar::Builder::new(Vec::new());
        for (path, Entry { content, mode, owner }) in &self.top {
            let path = path.strip_prefix("/").expect("a path in an image should be absolute");
            let header = |kind, size| header(kind, *mode, *owner, size);
            match content {
                Content::Folder => {
                    layer.append_data(&mut header(EntryType::Directory, 0), path, std::io::empty())
                }
                Content::File(bytes) => {
                    layer.append_data(&mut header(EntryType::Regular, bytes.len()), path, &**bytes)
                }
                Content::Link(to) => {
                    layer.append_link(&mut header(EntryType::Symlink, 0), path, to)
                }
            }
            .unwrap();
        }
        layer.into_inner().unwrap()
    }
}

fn header(kind: EntryType, mode: u32, (uid, gid): (u32, u32), size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(uid.into());
    header.set_gid(gid.into());
    header.set_size(size as u64);
    header.set_mtime(0);
    header
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
