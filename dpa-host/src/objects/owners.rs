//! Owners of what running device code can touch.
//!
//! Nothing can stop a thread or a call that does not end by itself, short of destroying its
//! process. So each object has two owners. A public handle keeps the [`Process`](crate::Process).
//! The raw owner inside it, listed here, keeps only the C process, and so the `Process` can in turn
//! [keep](crate::Process::retain) it for such code, with no cycle.

use std::sync::{Arc, Mutex};

use super::completion_queue::Cq;
use super::heap::{Block, Key};
use super::host_buffer::{Alias, Registration};
use super::queue_pair::Qp;
use super::work_queue::{Rq, Sq};

/// None of these owns a thread, so a thread can own them without a cycle.
#[derive(Clone)]
#[expect(dead_code, reason = "each is held only to keep it alive")]
pub(crate) enum Memory {
    Heap(Arc<Block>),
    Key(Arc<Key>),
    Host(Arc<Registration>),
    Alias(Arc<Alias>),
    DmaBuf(Arc<super::DmaBufKeys>),
    /// Whichever rows a published table has at the time.
    Versions(Arc<Mutex<[Option<Memory>; 2]>>),
}

/// Each keeps the thread that it wakes, and so that thread's memory.
#[derive(Clone)]
#[expect(dead_code, reason = "each is held only to keep it alive")]
pub(crate) enum Queue {
    Completion(Arc<Cq>),
    Send(Arc<Sq>),
    Receive(Arc<Rq>),
    Pair(Arc<Qp>),
}

/// What one thread or call has been given.
#[derive(Clone, Default)]
pub(crate) struct Owners {
    pub(crate) queues: Vec<Queue>,
    pub(crate) memory: Vec<Memory>,
}

impl Owners {
    pub(crate) fn add(&mut self, other: Self) {
        self.queues.extend(other.queues);
        self.memory.extend(other.memory);
    }
}

impl FromIterator<Memory> for Owners {
    fn from_iter<I: IntoIterator<Item = Memory>>(memory: I) -> Self {
        Self {
            queues: Vec::new(),
            memory: Vec::from_iter(memory),
        }
    }
}

impl From<Queue> for Owners {
    fn from(queue: Queue) -> Self {
        Self {
            queues: vec![queue],
            memory: Vec::new(),
        }
    }
}
