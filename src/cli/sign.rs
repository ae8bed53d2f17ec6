//! `sign`: signs a manifest or an artifact, with gpg or with a key's file.
//!
//! Invariant: a signature that fails leaves every file as it was, and a passphrase is never an
//! argument.

use std::{
    fs::{File, Permissions},
    io::{self, Cursor, IsTerminal, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use muster_formats::pod;
use muster_trust::{Data, Form, KeyError, SecretKey};

use super::{failure::Failure, input, lock, now, output, save, trust};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A pod's manifest, or with --detach any file
    file: PathBuf,
    /// From `gpg --export-secret-keys`, or minisign's .key file [default: have gpg sign]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Which of gpg's keys signs [default: gpg's own choice]
    #[arg(long, value_name = "ID", conflicts_with = "key")]
    gpg_key: Option<String>,
    /// Write a signature alone, as artifacts and digests need
    #[arg(long)]
    detach: bool,
    /// Where to write, or - [default: standard output; FILE.sig or FILE.minisig for a signature alone]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(arguments: &Args) -> Result<(), Failure> {
    let Args { file, detach, .. } = arguments;
    let key = arguments.key.as_deref().map(read_key).transpose()?;
    let is_minisign = key.as_ref().is_some_and(SecretKey::is_minisign);
    let form = if *detach || is_minisign { Form::Detached } else { Form::Clearsigned };
    let gpg_key = arguments.gpg_key.as_deref();
    let signed = match (&key, detach) {
        (Some(key), true) => with_key(key, &mut open(file)?, form)?,
        (Some(key), false) => with_key(key, &mut Cursor::new(manifest(file, form)?), form)?,
        (None, true) => with_gpg(gpg_key, open(file)?, form)?,
        (None, false) => with_gpg(gpg_key, spooled(&manifest(file, form)?)?, form)?,
    };
    let beside = || {
        let mut path = file.clone();
        path.as_mut_os_string().push(if is_minisign { ".minisig" } else { ".sig" });
        Some(path).filter(|_| form == Form::Detached && !input::is_standard(file))
    };
    match arguments.output.clone().or_else(beside).filter(|path| !input::is_standard(path)) {
        Some(path) => {
            replace(&path, &signed).map_err(|cause| Failure::unwritable(&path, cause))?;
            output::note(&format!("Wrote {}.", path.display()));
            Ok(())
        }
        None => output::raw(&signed).map(drop),
    }
}

fn read_key(path: &Path) -> Result<SecretKey, Failure> {
    let key = SecretKey::read(&trust::read(path)?, now());
    key.map_err(|cause| Failure::Usage(format!("{}: {cause}", path.display())))
}

fn open(path: &Path) -> Result<File, Failure> {
    File::open(path).map_err(|cause| Failure::unreadable(path, cause))
}

/// What is to be signed of a valid manifest. A new signature takes the place of one that is in it.
fn manifest(path: &Path, form: Form) -> Result<Vec<u8>, Failure> {
    let loaded = pod::load(path, &trust::read(path)?).map_err(|found| {
        Failure::InvalidFiles(format!("{found}\nTo sign a file that is no manifest, add --detach."))
    })?;
    loaded.warnings.iter().for_each(|warning| output::note(&warning.render()));
    let source = loaded.pod.source;
    let signed = pod::clearsigned(&source).ok().flatten().filter(|_| form == Form::Clearsigned);
    Ok(signed.map_or(source, |signed| signed.body).into_bytes())
}

fn with_key(key: &SecretKey, data: &mut dyn Data, form: Form) -> Result<Vec<u8>, Failure> {
    let passphrase = if key.is_locked() { passphrase() } else { Ok(String::new()) };
    let passphrase =
        passphrase.map_err(|cause| Failure::unreadable("the passphrase".as_ref(), cause))?;
    key.sign(data, form, &passphrase).map(String::into_bytes).map_err(|cause| match cause {
        KeyError::Passphrase => Failure::Usage(cause.to_string()),
        _ => Failure::Failed(format!("the key cannot be used: {cause}")),
    })
}

fn passphrase() -> io::Result<String> {
    if !io::stdin().is_terminal() {
        return lock::first_line(io::stdin());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let typed = runtime.block_on(lock::prompt("Passphrase: "));
    // After Ctrl-C, a thread is still waiting on standard input.
    runtime.shutdown_background();
    typed
}

/// The user's own gpg knows their agent and their smart card.
fn with_gpg(key: Option<&str>, data: File, form: Form) -> Result<Vec<u8>, Failure> {
    let mut gpg = Command::new("gpg");
    gpg.args(["--armor", "--digest-algo", "SHA512", "--output", "-"]);
    gpg.args(key.into_iter().flat_map(|key| ["--local-user", key]));
    gpg.arg(if form == Form::Detached { "--detach-sign" } else { "--clearsign" });
    // Its standard input is the data, so it could not find the terminal to ask for a passphrase on.
    if std::env::var_os("GPG_TTY").is_none()
        && let Ok(terminal) = rustix::termios::ttyname(io::stdin(), Vec::new())
    {
        gpg.env("GPG_TTY", &*terminal.to_string_lossy());
    }
    let done = gpg.stdin(data).stderr(Stdio::inherit()).output().map_err(|cause| {
        Failure::Failed(format!(
            "cannot run gpg: {cause}; install it, or give a key's file with --key"
        ))
    })?;
    match done.status.success() {
        true => Ok(done.stdout),
        false => Err(Failure::Failed(format!("gpg did not sign ({})", done.status))),
    }
}

/// A file with no name, so that what is signed is what was read.
fn spooled(bytes: &[u8]) -> Result<File, Failure> {
    let spool = || {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        io::Seek::rewind(&mut file).map(|()| file)
    };
    spool().map_err(|cause| Failure::unwritable(&std::env::temp_dir(), cause))
}

/// The path may be the manifest's own. A file that is there keeps its mode.
fn replace(named: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = &named.canonicalize().unwrap_or_else(|_| named.to_owned());
    let mode = match path.metadata() {
        Ok(found) if !found.is_file() => return std::fs::write(path, bytes),
        Ok(found) => found.permissions(),
        Err(_) => Permissions::from_mode(0o644),
    };
    let mut draft = tempfile::NamedTempFile::new_in(save::directory(path))?;
    draft.write_all(bytes)?;
    draft.as_file().set_permissions(mode)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    muster_disk::sync_name(path)
}
