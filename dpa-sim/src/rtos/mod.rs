//! The firmware and the RTOS: loading a process, and running its threads.

mod activation;
mod call;
mod continuable;
mod crash;
mod deadlock;
mod debug_info;
mod defects;
mod fences;
mod image;
mod policy;
mod process;
mod profile;
mod scheduler;
mod syscall;
mod thread;

use slotmap::SlotMap;

pub(crate) use activation::Ending;
pub(crate) use image::{App, Function, Packing};
pub(crate) use process::Process;
pub(crate) use scheduler::{Scheduler, Units};
pub(crate) use thread::{Identity, Role, State, Thread, ThreadSpec};

use crate::board::Board;
use crate::config::Config;
use crate::ids::{ProcessId, ThreadId};
use crate::profile::Profile;

pub(crate) struct Rtos {
    pub(crate) processes: SlotMap<ProcessId, Process>,
    pub(crate) threads: SlotMap<ThreadId, Thread>,
    pub(crate) scheduler: Scheduler,
    /// How many processes have died.
    pub(crate) deaths: u64,
    /// The instructions of all threads together.
    pub(crate) retired: u64,
    /// When the sleeping threads are next checked for stores to drain.
    next_drain: u64,
    debug_images: Vec<Vec<u8>>,
    /// While profiling, the work of the processes that are gone.
    past_profile: Option<Profile>,
}

/// The RTOS's state together with the board that it acts on. It tells the NIC of doorbells by
/// events.
pub(crate) struct Kernel<'a> {
    pub(crate) rtos: &'a mut Rtos,
    pub(crate) board: &'a mut Board,
}

impl Rtos {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            processes: SlotMap::with_key(),
            threads: SlotMap::with_key(),
            scheduler: Scheduler::new(config.execution_units),
            deaths: 0,
            retired: 0,
            next_drain: 0,
            debug_images: Vec::new(),
            past_profile: None,
        }
    }

    pub(crate) fn threads_of(&self, process: ProcessId) -> Vec<ThreadId> {
        self.threads
            .iter()
            .filter(|(_, thread)| thread.process == process)
            .map(|(id, _)| id)
            .collect()
    }
}
