//! libflexio and rdma-core: what they check, and what they ask of the card.
//!
//! Each C function is a method of [`Library`] with the same name and arguments.

mod app;
mod cm;
mod command_queue;
mod devx;
mod dump;
mod entry_points;
mod handler;
mod heap;
mod host_threads;
mod instance;
mod objects;
mod placement;
mod pointer;
mod process;
mod queues;
mod rdma;
mod shared;
mod steering;
mod stream;
mod unsupported;
mod verbs;

use std::collections::VecDeque;
use std::ffi::CString;

pub(crate) use instance::Instance;
pub(crate) use objects::Handle;
pub(crate) use pointer::{Argument, Ptr, VaList};

use crate::config::Config;
use crate::machine::Machine;
use crate::refusal::{Refusal, Result, Stream, require};
use crate::release::Release;
use crate::stats::Live;

const KEPT_MESSAGES: usize = 100;
/// From this release on, names and the newer fields of a work queue are read.
const VERSION_24_10: u64 = 0x180a_0000;

/// The state of one simulated host's C libraries, and the card behind them.
pub(crate) struct Library {
    pub(crate) machine: Machine,
    /// The id of the [`Instance`], which every handle of this library encodes.
    id: u32,
    pub(crate) device_names: Vec<CString>,
    objects: objects::Objects,
    /// The version that `flexio_version_set` accepted.
    version: Option<u64>,
    log_level: u32,
    /// The latest lines that the real libraries would have printed.
    pub(crate) messages: VecDeque<String>,
    pub(crate) fault_injection: FaultInjection,
    host_threads: host_threads::HostThreads,
    cm: cm::Cm,
    leaked_blocks: usize,
    devx_objects: u32,
    streams: slotmap::SlotMap<stream::StreamId, stream::MessageStream>,
}

/// Makes one C call fail on purpose, for `Simulator::fail_call_after`.
#[derive(Default)]
pub(crate) struct FaultInjection {
    /// How many more calls succeed before the one that fails.
    pub(crate) countdown: Option<usize>,
    /// The function that was made to fail, once it has been.
    pub(crate) failed_call: Option<&'static str>,
}

impl Library {
    fn new(id: u32, config: Config) -> Self {
        let prefix = config
            .device_prefix
            .clone()
            .unwrap_or_else(|| format!("dpasim{id}_"));
        let name =
            |index| CString::new(format!("{prefix}{index}")).expect("the prefix has been checked");
        Self {
            id,
            device_names: (0..config.functions()).map(name).collect(),
            machine: Machine::new(config),
            objects: objects::Objects::default(),
            version: None,
            log_level: flexio_sys::FLEXIO_LOG_LVL_ERR,
            messages: VecDeque::new(),
            fault_injection: FaultInjection::default(),
            host_threads: host_threads::HostThreads::new(),
            cm: cm::Cm::default(),
            leaked_blocks: 0,
            devx_objects: 0,
            streams: slotmap::SlotMap::with_key(),
        }
    }

    fn call<R>(
        &mut self,
        name: &'static str,
        call: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let result = self.fault_injection.check(name).and_then(|()| call(self));
        self.advance_cm();
        self.machine.apply_events();
        result.inspect_err(|refusal| {
            let message = format!("{name}: {}", refusal.message);
            match refusal.stream {
                Some(Stream::Error) => self.print_stderr(message),
                Some(Stream::Output) => self.print_stdout(message),
                None => {}
            }
        })
    }

    /// Logs a message that the real libraries print on standard error.
    fn print_stderr(&mut self, message: String) {
        log::warn!("{message}");
        self.record_message(message);
    }

    /// Logs a message that libflexio prints on standard output.
    fn print_stdout(&mut self, message: String) {
        log::warn!(target: crate::STANDARD_OUTPUT, "{message}");
        self.record_message(message);
    }

    fn record_message(&mut self, message: String) {
        if self.messages.len() == KEPT_MESSAGES {
            self.messages.pop_front();
        }
        self.messages.push_back(message);
    }

    pub(crate) fn live(&self) -> Live {
        let mut objects: Vec<_> = self
            .objects
            .type_names()
            .chain(shared::type_names(self.id))
            .collect();
        objects.sort_unstable();
        let held = self
            .machine
            .board
            .memories
            .values()
            .map(|memory| memory.caller_blocks().count());
        Live {
            objects,
            heap_blocks: self.leaked_blocks + held.sum::<usize>(),
        }
    }

    fn reads_newer_fields(&self) -> bool {
        self.version.is_none_or(|version| version >= VERSION_24_10)
    }

    pub(crate) fn flexio_version_set(&mut self, version: u64) -> Result {
        let own = self.machine.board.config.library_version;
        require!(
            version <= own,
            "version {version:#x} is newer than the library's own, {own:#x}"
        );
        let set = *self.version.get_or_insert(version);
        require!(set == version, "the version is already set to {set:#x}");
        let board = &mut self.machine.board;
        board.release = Release::of(&board.config, Some(version));
        Ok(())
    }

    pub(crate) fn flexio_log_lvl_set(&mut self, level: u32) -> Result<u32> {
        Ok(std::mem::replace(&mut self.log_level, level))
    }
}

impl FaultInjection {
    /// Counts a call, and fails it when the countdown is at zero. Calls that release something or
    /// cannot fail are not counted.
    fn check(&mut self, name: &'static str) -> Result {
        const RELEASING: [&str; 7] = [
            "destroy",
            "free",
            "dealloc",
            "dereg",
            "close",
            "ack_cm",
            "disconnect",
        ];
        const INFALLIBLE: [&str; 9] = [
            "wait",
            "elapse",
            "company",
            "is_scalable_function_of",
            "flexio_hw_model_id_get",
            "flexio_err_status_get",
            "flexio_log_lvl_set",
            "flexio_hw_rpc",
            "ibv_get_device_name",
        ];
        let Some(left) = self.countdown else {
            return Ok(());
        };
        if INFALLIBLE.contains(&name) || RELEASING.iter().any(|word| name.contains(word)) {
            return Ok(());
        }
        self.countdown = left.checked_sub(1);
        if left > 0 {
            return Ok(());
        }
        self.failed_call = Some(name);
        Err(Refusal::new("made to fail on purpose").errno(libc::EIO))
    }
}
