//! What is kept on disk about the sending of one task's lines: what goes with them, and how far
//! it has come.
//!
//! Invariant: it holds no secret, and needs no assignment, since an ended task is in none.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    time::SystemTime,
};

use muster_disk::Syntax;
use muster_docker::show;
use muster_formats::template::{self, LogSource, TemplateError};
use muster_model::{
    id::{NodeId, TaskId},
    logging::LogPlan,
    spec::Logging,
    time::Timestamp,
};
use muster_runtime::{Launch, LogPosition, command_line};
use serde::{Deserialize, Serialize};

use crate::launch::{NodeIdentity, Order};

const WAYBILL: &str = "waybill.json";
const POSITION: &str = "position";

/// Leaves room for the line in every kind of message.
const TAG_CHARACTERS_MAX: usize = 255;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waybill {
    pub logging: Logging,
    pub task: TaskId,
    pub service: String,
    pub stack: Option<String>,
    pub hostname: String,
    pub tag: String,
    pub container_id: String,
    pub container_name: String,
    pub image_id: String,
    pub image_name: String,
    pub command: String,
    pub created: Timestamp,
    pub attributes: BTreeMap<String, String>,
}

impl Waybill {
    /// `None` for a task whose lines stay on the node.
    pub fn of(order: Order, node: NodeId, launch: &Launch) -> Result<Option<Self>, TemplateError> {
        let (service, task) = (&order.revision.spec, &launch.spec);
        let plan = LogPlan::of(&task.logging).ok().filter(|plan| plan.receiver.is_some());
        let Some(plan) = plan else { return Ok(None) };
        let image = launch.image.as_deref();
        let source = LogSource {
            id: show::container_id(launch.id),
            name: show::task_name(service, order.task.slot, Some(node), launch.id),
            image_id: image.map(|image| image.id.to_string()).unwrap_or_default(),
            image_name: task.image.as_ref().map(|it| it.reference.to_string()).unwrap_or_default(),
            command: command_line(&task.process, image.map(|it| &it.config)).concat().join(" "),
            labels: task.container.labels.clone(),
        };
        let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let context = order.template_context(&NodeIdentity { id: node, hostname });
        let tag = template::expand_log_tag(&plan.tag, &source, &context)?;
        // The service's own spec, into whose variables no secret has been merged.
        let attributes = plan.attributes(&template::expand_task(&service.task, &context)?);
        Ok(Some(Self {
            logging: task.logging.clone(),
            task: launch.id,
            service: service.name.to_string(),
            stack: service.stack.as_ref().map(ToString::to_string),
            hostname: context.node_hostname,
            tag: tag.chars().take(TAG_CHARACTERS_MAX).collect(),
            container_id: source.id,
            container_name: source.name,
            image_id: source.image_id,
            image_name: source.image_name,
            command: source.command,
            created: SystemTime::now().into(),
            attributes,
        }))
    }
}

/// One task's directory. Its methods block.
#[derive(Clone)]
pub struct Desk(pub PathBuf);

impl Desk {
    pub fn file(&self, waybill: &Waybill) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        fs::write(self.0.join(WAYBILL), Syntax::Json.stamp(&serde_json::to_string(waybill)?))
    }

    pub fn waybill(&self) -> io::Result<Waybill> {
        let path = self.0.join(WAYBILL);
        let read = || -> io::Result<Waybill> {
            let json = fs::read(&path)?;
            Syntax::Json.check(&json)?;
            Ok(serde_json::from_slice(&json)?)
        };
        read().map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
    }

    /// Without a sound record, the start: a line sent twice does less harm than one lost.
    pub fn position(&self) -> LogPosition {
        let path = self.0.join(POSITION);
        let bytes = fs::read(&path).unwrap_or_default();
        match bytes.as_chunks() {
            (&[file, offset, next, sum], []) if sum == checksum([file, offset, next]) => {
                let [file, offset, next] = [file, offset, next].map(u64::from_le_bytes);
                LogPosition { file, offset, next }
            }
            ([], []) => LogPosition::default(),
            _ => {
                tracing::warn!("{} is damaged, so lines are sent again", path.display());
                LogPosition::default()
            }
        }
    }

    /// One write of one length over the last, so that a killed process leaves either.
    pub fn note(&self, LogPosition { file, offset, next }: LogPosition) -> io::Result<()> {
        let path = self.0.join(POSITION);
        let mut record = File::options().write(true).create(true).truncate(false).open(path)?;
        let [file, offset, next] = [file, offset, next].map(u64::to_le_bytes);
        record.write_all([file, offset, next, checksum([file, offset, next])].as_flattened())
    }

    /// Whether a removed task's log files lie here.
    pub fn has_logs(&self) -> bool {
        let mut entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.any(|entry| ![WAYBILL, POSITION].iter().any(|own| entry.file_name() == *own))
    }

    /// What is left is found by the next process.
    pub fn clear(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn checksum(numbers: [[u8; 8]; 3]) -> [u8; 8] {
    u64::from(crc32fast::hash(numbers.as_flattened())).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_keeps_its_form_and_a_damaged_one_is_the_start() {
        let dir = tempfile::tempdir().unwrap();
        let (desk, path) = (Desk(dir.path().to_owned()), dir.path().join(POSITION));
        let position = LogPosition { file: 1, offset: 2, next: 3 };
        desk.note(position).unwrap();
        assert_eq!(desk.position(), position);
        let stored = [1, 2, 3, 0x2bcb8d87].map(u64::to_le_bytes).concat();
        assert_eq!(fs::read(&path).unwrap(), stored);
        for byte in 0..stored.len() {
            let mut damaged = stored.clone();
            damaged[byte] ^= 1;
            fs::write(&path, damaged).unwrap();
            assert_eq!(desk.position(), LogPosition::default(), "byte {byte}");
        }
    }
}
