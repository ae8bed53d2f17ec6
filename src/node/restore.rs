//! `muster restore`: fills an empty data directory from a backup.
//!
//! Invariant: nothing is written until the whole backup has been read and found authentic.

use std::{
    env,
    fs::File,
    io::{self, BufReader, Write},
    path::PathBuf,
};

use super::{
    addresses,
    data_dir::{self, DataDir, STORE},
    describe::describe,
    enrol, failed,
    record::Record,
    settings::{self, StoreArgs},
};
use crate::cli::Failure;

#[derive(Debug, clap::Args)]
pub struct RestoreArgs {
    /// The backup
    file: PathBuf,
    /// The key that `muster backup` used
    #[arg(long, value_name = "KEY")]
    key_file: PathBuf,
    /// An empty directory, for the next `serve` [env: MUSTER_DATA_DIR] [default: /var/lib/muster]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[arg(from_global)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(
    RestoreArgs { file, key_file, data_dir, json, store }: RestoreArgs,
) -> Result<(), Failure> {
    let settings = settings::for_restore(data_dir, store, &|name| env::var_os(name))?;
    let key = crate::cli::input::read_text(&key_file)?
        .trim()
        .parse()
        .map_err(|bad| Failure::Usage(format!("{}: {bad}", key_file.display())))?;
    let backup = File::open(&file).map_err(|cause| Failure::unreadable(&file, cause))?;
    let state = muster_manager::read_backup(&key, BufReader::new(backup));
    let state = state.map_err(|bad| Failure::Usage(format!("{}: {bad}", file.display())))?;
    let (services, nodes) = (state.services().count(), state.nodes().count());

    let (dir, _) = DataDir::claim(&settings.data_dir)?;
    if data_dir::is_used(&dir.path)? {
        return Err(Failure::Usage(format!(
            "{} is not empty: it is a node's\nRestore into an empty directory.",
            dir.path.display()
        )));
    }
    let mut record = Record::default();
    let description = describe(&settings, &record, addresses::LOOPBACK)?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    data_dir::erase_store(&dir.path)?;
    let (store, etcd) = (dir.path.join(STORE), settings.etcd.as_ref());
    let identity = runtime.block_on(muster_manager::restore(&store, etcd, state, description));
    enrol::complete(&dir.path, &mut record, identity.map_err(failed)?)?;

    let text = if json {
        serde_json::json!({"id": record.id, "services": services, "nodes": nodes}).to_string()
    } else {
        let same_store = etcd.map_or("", |_| " and the same settings for etcd");
        format!(
            "Restored the cluster into {:?} (services: {services}, nodes: {nodes}).\n\
             Start its only manager with `muster serve --data-dir DIR --listen IP:PORT`{same_store}.\n\
             If that address is new, start the other nodes with `--join IP:PORT`.",
            dir.path
        )
    };
    // The work is done, whether or not anyone is left to read of it.
    let _ = writeln!(io::stdout(), "{text}");
    Ok(())
}
