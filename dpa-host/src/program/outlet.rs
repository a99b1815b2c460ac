//! Where a thread or a call leaves word for the host, and what becomes of that if it does not end.

use std::sync::Arc;

use dpa_abi::descriptor;

use super::Program;
use super::mailbox::Mailbox;
use crate::logs::Source;
use crate::objects::{Memory, Reach, Stranded};
use crate::{Result, lock};

/// The mailbox and the log rings of one thread block.
#[derive(Clone)]
pub(super) struct Outlet {
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) records: Arc<Source>,
}

impl Outlet {
    /// `thread` is `None` for the block that calls use.
    pub(super) fn open(program: &Program, thread: Option<u32>, entry_point: &str) -> Result<Self> {
        let process = program.process();
        let owner = thread.map(|index| format!("thread {index} ({entry_point})"));
        Ok(Self {
            mailbox: program
                .0
                .mailboxes
                .open(process, owner.unwrap_or_default())?,
            records: program.collector().open(process, thread, entry_point)?,
        })
    }

    /// A thread block's descriptor, with the fields that name this.
    pub(super) fn descriptor(&self) -> descriptor::Thread {
        descriptor::Thread {
            rings: self.records.descriptors(),
            mailbox: self.mailbox.memory.address(),
            mailbox_key: self.mailbox.memory.key(),
            ..Default::default()
        }
    }

    pub(super) fn keep(&self) -> impl Iterator<Item = Memory> + use<> {
        self.records
            .keep()
            .into_iter()
            .chain([self.mailbox.memory.keep()])
    }
}

/// A thread that missed its stop, or a call that timed out. Its logs and its crash still arrive.
pub(super) struct Stray {
    outlet: Outlet,
    reach: Stranded,
}

impl Program {
    /// Keeps all that such code can touch, until it says that it has finished or the process ends.
    pub(super) fn strand(&self, outlet: Outlet, mut reach: Reach) {
        reach.memory.extend(outlet.keep());
        let reach = self.process().strand(reach);
        lock(&self.0.strays).push(Stray { outlet, reach });
    }

    pub(super) fn release_finished_strays(&self) {
        let mut strays = lock(&self.0.strays);
        for stray in strays.extract_if(.., |stray| stray.outlet.mailbox.is_finished()) {
            self.process().release(stray.reach);
        }
    }
}
