//! The host's end of the memory in which threads leave word.

use std::sync::{Arc, Mutex, Weak};

use dpa_abi::mailbox;
use zerocopy::{FromZeros, IntoBytes};

use crate::{Crash, Footprint, HostBuffer, Process, Result, Status, lock};

pub(super) struct Mailbox {
    pub(super) memory: HostBuffer<u8>,
    /// Who writes here, as a crash report names them.
    owner: Mutex<String>,
    /// Where the report goes if the mailbox is dropped before anyone has asked.
    orphan: Arc<Mutex<Option<Report>>>,
}

type Report = (String, mailbox::Crash);

impl Mailbox {
    pub(super) fn footprint() -> Footprint {
        Footprint::host(size_of::<mailbox::Mailbox>())
    }

    pub(super) fn contents(&self) -> mailbox::Mailbox {
        // Words are read in order, so the state is read before what it announces.
        let mut contents = mailbox::Mailbox::new_zeroed();
        self.memory
            .read(0, contents.as_mut_bytes())
            .expect("the buffer is a mailbox's size");
        contents
    }

    pub(super) fn is_finished(&self) -> bool {
        self.contents().state == mailbox::FINISHED
    }

    pub(super) fn set_owner(&self, owner: String) {
        *lock(&self.owner) = owner;
    }

    fn report(&self) -> Option<Report> {
        let contents = self.contents();
        (contents.state == mailbox::CRASHED).then(|| (lock(&self.owner).clone(), contents.crash))
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        if let Some(report) = self.report() {
            lock(&self.orphan).get_or_insert(report);
        }
    }
}

/// All of a program's mailboxes.
#[derive(Default)]
pub(super) struct Mailboxes {
    open: Mutex<Vec<Weak<Mailbox>>>,
    orphan: Arc<Mutex<Option<Report>>>,
}

impl Mailboxes {
    pub(super) fn open(&self, process: &Process, owner: String) -> Result<Arc<Mailbox>> {
        let memory = HostBuffer::zeroed(process, size_of::<mailbox::Mailbox>())?;
        let mailbox = Arc::new(Mailbox {
            memory,
            owner: Mutex::new(owner),
            orphan: self.orphan.clone(),
        });
        let mut open = lock(&self.open);
        open.retain(|mailbox| mailbox.strong_count() != 0);
        open.push(Arc::downgrade(&mailbox));
        Ok(mailbox)
    }

    /// What a thread said before it ended the process, if one did.
    pub(super) fn report(&self, status: Status) -> Option<Crash> {
        let open: Vec<_> = lock(&self.open).iter().filter_map(Weak::upgrade).collect();
        let live = open.iter().find_map(|mailbox| mailbox.report());
        let (owner, report) = live.or_else(|| lock(&self.orphan).clone())?;
        Some(Crash::reported(status, owner, &report))
    }
}
