//! The host's end of mailboxes: host memory in which a thread reports its frame counts, its end or its
//! crash.

use std::sync::{Arc, Mutex, Weak};

use dpa_abi::mailbox;
use zerocopy::{FromZeros, IntoBytes};

use crate::{Crash, Footprint, HostBuffer, Process, Result, Status, lock};

pub(super) struct Mailbox {
    pub(super) memory: HostBuffer<u8>,
    /// The thread or call that writes here, as a crash report names it.
    owner: Mutex<String>,
    /// Keeps the crash report if the mailbox is dropped before the report has been read.
    saved_report: Arc<Mutex<Option<Report>>>,
}

type Report = (String, mailbox::Crash);

impl Mailbox {
    pub(super) fn footprint() -> Footprint {
        Footprint::host(size_of::<mailbox::Mailbox>())
    }

    pub(super) fn contents(&self) -> mailbox::Mailbox {
        // Words are read in order, so `state` is read before the fields that it marks as valid.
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
            lock(&self.saved_report).get_or_insert(report);
        }
    }
}

/// All of a program's mailboxes.
#[derive(Default)]
pub(super) struct Mailboxes {
    open: Mutex<Vec<Weak<Mailbox>>>,
    saved_report: Arc<Mutex<Option<Report>>>,
}

impl Mailboxes {
    pub(super) fn open(&self, process: &Process, owner: String) -> Result<Arc<Mailbox>> {
        let memory = HostBuffer::zeroed(process, size_of::<mailbox::Mailbox>())?;
        let mailbox = Arc::new(Mailbox {
            memory,
            owner: Mutex::new(owner),
            saved_report: self.saved_report.clone(),
        });
        let mut open = lock(&self.open);
        open.retain(|mailbox| mailbox.strong_count() != 0);
        open.push(Arc::downgrade(&mailbox));
        Ok(mailbox)
    }

    /// The crash report of the thread that ended the process, if one wrote a report.
    pub(super) fn report(&self, status: Status) -> Option<Crash> {
        let open: Vec<_> = lock(&self.open).iter().filter_map(Weak::upgrade).collect();
        let live = open.iter().find_map(|mailbox| mailbox.report());
        let (owner, report) = live.or_else(|| lock(&self.saved_report).clone())?;
        Some(Crash::reported(status, owner, &report))
    }
}
