//! Runs one command in a fresh test host, for trying things by hand.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use muster_lab::{Host, Image};

use crate::{Result, require};

#[derive(clap::Args)]
#[command(after_help = "$HOST_DIR is a folder on disk that goes with the host. \
                        $HOST_DIR/busybox.tar holds the image localhost:5000/busybox:1.")]
pub struct Options {
    /// Mount only cgroup v2, even on a hybrid machine
    #[arg(long)]
    cgroup_v2: bool,
    /// The program and its arguments
    #[arg(default_value = "bash", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    require(&[])?;
    let (program, arguments) = options.command.split_first().ok_or("name a program to run")?;
    let host = if options.cgroup_v2 { Host::with_cgroup_v2("host") } else { Host::new("host") };
    Image::busybox("localhost:5000/busybox:1").save(host.dir().join("busybox.tar"));

    let mut command = Command::new(program);
    command.args(arguments).current_dir(std::env::current_dir()?).env("HOST_DIR", host.dir());
    let status = host.attach(command).map_err(|error| format!("{}: {error}", program.display()))?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, Into::into))
}
