//! Knowing whether a thread runs, for objects that are made before it starts and may outlive it.

use std::sync::Arc;

use super::mailbox::Mailbox;
use super::{Program, Waker};

pub(crate) struct Watch {
    pub(super) waker: Waker,
    pub(super) mailbox: Arc<Mailbox>,
}

impl Watch {
    pub(crate) fn is_running(&self) -> bool {
        self.waker.has_started() && !self.mailbox.is_finished()
    }

    pub(crate) fn waker(&self) -> &Waker {
        &self.waker
    }

    pub(crate) fn program(&self) -> &Program {
        self.waker.program()
    }
}
