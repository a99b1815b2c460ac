//! The channels from a thread or a call to the host, and keeping them alive if it does not end in time.

use std::sync::Arc;

use dpa_abi::descriptor;

use super::Program;
use super::mailbox::Mailbox;
use crate::logs::ThreadRings;
use crate::objects::{Memory, Owners, RetainedId};
use crate::{Result, lock};

/// The mailbox and the log rings of one thread block.
#[derive(Clone)]
pub(super) struct Channels {
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) log_rings: Arc<ThreadRings>,
}

impl Channels {
    /// `thread` is `None` for the block that calls use.
    pub(super) fn open(program: &Program, thread: Option<u32>, entry_point: &str) -> Result<Self> {
        let process = program.process();
        let owner = thread.map(|index| format!("thread {index} ({entry_point})"));
        Ok(Self {
            mailbox: program
                .0
                .mailboxes
                .open(process, owner.unwrap_or_default())?,
            log_rings: program.collector().open(process, thread, entry_point)?,
        })
    }

    /// A thread block's descriptor, with only the fields for these channels filled in.
    pub(super) fn descriptor(&self) -> descriptor::Thread {
        descriptor::Thread {
            rings: self.log_rings.descriptors(),
            mailbox: self.mailbox.memory.address(),
            mailbox_key: self.mailbox.memory.key(),
            ..Default::default()
        }
    }

    pub(super) fn keep(&self) -> impl Iterator<Item = Memory> + use<> {
        self.log_rings
            .keep()
            .into_iter()
            .chain([self.mailbox.memory.keep()])
    }
}

/// A thread that missed its stop, or a call that timed out. Its logs and its crash still arrive.
pub(super) struct Overdue {
    channels: Channels,
    owners: RetainedId,
}

impl Program {
    /// Keeps all that an overdue thread or call can touch, until its mailbox says that it has finished
    /// or the process ends.
    pub(super) fn retain_until_finished(&self, channels: Channels, mut owners: Owners) {
        owners.memory.extend(channels.keep());
        let owners = self.process().retain(owners);
        lock(&self.0.overdue).push(Overdue { channels, owners });
    }

    pub(super) fn release_finished(&self) {
        let mut overdue = lock(&self.0.overdue);
        for entry in overdue.extract_if(.., |entry| entry.channels.mailbox.is_finished()) {
            self.process().release(entry.owners);
        }
    }
}
