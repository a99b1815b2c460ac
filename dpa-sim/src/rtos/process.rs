//! A device process: its life and death, and what it owns.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::io::{PipeReader, PipeWriter, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Kernel;
use super::crash::Crash;
use super::image::{App, Text};
use super::{ProcessId, Role, State, ThreadId};
use crate::bus::{Layout, Reordering};
use crate::cpu::Code;
use crate::finding;
use crate::keys::Pd;
use crate::memory::{Memory, Owner};
use crate::refusal::{Refusal, Result, require};
use crate::report::Site;
use crate::source::Source;

/// The OS API versions that the firmware takes: the oldest, and the newest, whose patch number is
/// ignored.
const API_VERSIONS: (u64, u64) = (0x0300_0000, 0x0301_ffff);
/// The status of `flexio_dev_process_finish`.
pub(super) const STATUS_FINISHED: u8 = 0x40;

/// A user access region: a page through which the process rings a device's doorbells.
pub(crate) struct Uar {
    pub(crate) id: u32,
    pub(super) device: usize,
    /// The id by which system calls name that device.
    pub(super) device_id: u16,
}

pub(crate) struct Process {
    pub(crate) app: Arc<App>,
    pub(crate) device: usize,
    pub(crate) code: Code,
    pub(crate) text: Text,
    pub(crate) layout: Layout,
    /// The ids of its outboxes and windows. The first of each is the default.
    pub(crate) outboxes: Vec<u16>,
    pub(crate) windows: Vec<(u16, Pd)>,
    pub(crate) uars: Vec<Uar>,
    pub(crate) threads_created: u32,
    pub(crate) debug_token: u64,
    /// How many thread areas, each a stack and a context, have ever been used.
    pub(super) thread_areas: u64,
    /// The addresses of the areas that are free again, oldest first.
    pub(super) free_thread_areas: VecDeque<u64>,
    pub(super) error_handler: Option<ThreadId>,
    /// The requests of calls that timed out, which the library gives to later calls.
    pub(super) freed_requests: Vec<u64>,
    pub(crate) crash: Option<Crash>,
    /// Becomes readable when the process dies.
    death_pipe: Option<(PipeReader, PipeWriter)>,
    pub(crate) source: OnceCell<Source>,
    /// The findings that each instruction has already caused.
    pub(super) reported: FxHashSet<(finding::Code, u64)>,
    /// How many taint traces each load instruction has started.
    pub(super) traces_started: FxHashMap<u64, u32>,
    /// Present when the hardware is harsh.
    pub(super) reordering: Option<Reordering>,
}

impl Process {
    pub(crate) fn is_dead(&self) -> bool {
        self.crash.is_some()
    }

    /// Whether it has more than one thread or call, besides its error handler.
    pub(super) fn can_race(&self) -> bool {
        let threads = self.thread_areas as usize - self.free_thread_areas.len();
        threads > 1 + usize::from(self.error_handler.is_some())
    }

    pub(crate) fn status(&self) -> u8 {
        self.crash.as_ref().map_or(0, |crash| crash.status)
    }

    pub(crate) fn death_fd(&mut self) -> std::io::Result<RawFd> {
        if let Some((reader, _)) = &self.death_pipe {
            return Ok(reader.as_raw_fd());
        }
        let fd = self.death_pipe.insert(std::io::pipe()?).0.as_raw_fd();
        self.signal_death();
        Ok(fd)
    }

    pub(crate) fn signal_death(&mut self) {
        if let (Some((_, writer)), Some(crash)) = (&mut self.death_pipe, &self.crash) {
            // The write cannot fail or block: this is the pipe's only byte, and its read end is
            // open.
            let _ = writer.write(&[crash.status]);
        }
    }
}

impl Kernel<'_> {
    pub(crate) fn create_process(&mut self, app: Arc<App>, pd: Pd) -> Result<ProcessId> {
        let ((oldest, current), version) = (API_VERSIONS, app.api_version);
        require!(
            version >= oldest && (version >> 16) as u16 <= (current >> 16) as u16,
            "Application OS version {version:#x} is outside the firmware's range, {oldest:#x} to {current:#x}"
        );
        require!(
            self.board.config.parent_of(pd.device).is_none(),
            "the firmware refuses a process on a function without execution units: syndrome 0x775dd0"
        );
        let chip = self.board.config.chip;
        require!(
            app.marked_model().is_none_or(|model| model == chip.model()),
            "the image is marked for other hardware than {chip}"
        );
        let is_cleared = self.board.allowances.has(finding::Code::Uninitialised);
        let mut memory = Memory::new(self.garbage() * u64::from(!is_cleared));
        let mut text = app.load(&mut memory)?;
        super::defects::apply(&self.board.config, &app, &mut text.bytes, &mut memory)?;
        let process = self.rtos.processes.insert(Process {
            app,
            device: pd.device,
            code: Code::new(text.base, &text.bytes).with_zba(chip.has_zba()),
            text,
            layout: Layout::new(&self.board.config),
            outboxes: Vec::new(),
            windows: Vec::new(),
            uars: Vec::new(),
            threads_created: 0,
            debug_token: self.board.rng.next() | 1,
            thread_areas: 0,
            free_thread_areas: VecDeque::new(),
            error_handler: None,
            freed_requests: Vec::new(),
            crash: None,
            death_pipe: None,
            source: OnceCell::new(),
            reported: FxHashSet::default(),
            traces_started: FxHashMap::default(),
            reordering: self
                .board
                .jitter
                .map(|_| Reordering::new(self.board.config.seed)),
        });
        for (range, _) in memory.allocations() {
            self.board.host_writes(process, range);
        }
        self.board.memories.insert(process, memory);
        self.rtos.include_in_profile(process);
        self.create_outbox(process)?;
        self.create_window(process, pd)?;
        Ok(process)
    }

    /// What is in memory and registers that nothing has written. It is never a valid pointer.
    pub(super) fn garbage(&mut self) -> u64 {
        const FIXED_PATTERN: u64 = 0xa5a5_a5a5_a5a5_a5a5;
        if self.board.jitter.is_some() {
            self.board.rng.next() | 3 << 62
        } else {
            FIXED_PATTERN
        }
    }

    pub(crate) fn create_outbox(&mut self, process: ProcessId) -> Result<u16> {
        let outboxes = &mut self.rtos.processes[process].outboxes;
        require!(
            outboxes.len() < 1024,
            "the process has all the outboxes that it may have"
        );
        let id = self
            .board
            .identifiers
            .outboxes
            .take(|id| outboxes.contains(&(id as u16))) as u16;
        outboxes.push(id);
        Ok(id)
    }

    pub(crate) fn destroy_outbox(&mut self, process: ProcessId, id: u16) {
        self.rtos.processes[process]
            .outboxes
            .retain(|&outbox| outbox != id);
        for thread in self.rtos.threads_of(process) {
            let outbox = &mut self.rtos.threads[thread].view.outbox;
            outbox.is_destroyed |= outbox.choice.is_some_and(|choice| choice.id == id);
        }
    }

    pub(crate) fn create_window(&mut self, process: ProcessId, pd: Pd) -> Result<u16> {
        let Process {
            windows, device, ..
        } = &mut self.rtos.processes[process];
        require!(
            pd.device == *device,
            "a window's protection domain must be on the process's own device"
        );
        require!(
            windows.len() < 1024,
            "the process has all the windows that it may have"
        );
        let id = self
            .board
            .identifiers
            .windows
            .take(|id| windows.iter().any(|window| window.0 == id as u16)) as u16;
        windows.push((id, pd));
        Ok(id)
    }

    pub(crate) fn destroy_window(&mut self, process: ProcessId, id: u16) {
        self.rtos.processes[process]
            .windows
            .retain(|window| window.0 != id);
        for thread in self.rtos.threads_of(process) {
            self.rtos.threads[thread].view.windows.note_destroyed(id);
        }
    }

    pub(crate) fn create_uar(&mut self, process: ProcessId, device: usize, device_id: u16) -> u32 {
        let uars = &mut self.rtos.processes[process].uars;
        let id = self
            .board
            .identifiers
            .uars
            .take(|id| uars.iter().any(|uar| uar.id == id));
        uars.push(Uar {
            id,
            device,
            device_id,
        });
        id
    }

    /// Returns how many heap blocks the host program had not freed.
    pub(crate) fn destroy_process(&mut self, process: ProcessId) -> usize {
        self.rtos.keep_profile_of(process);
        self.rtos
            .threads_of(process)
            .into_iter()
            .for_each(|thread| self.destroy_thread(thread));
        self.rtos.processes.remove(process);
        self.board
            .memories
            .remove(process)
            .map_or(0, |memory| memory.caller_blocks().count())
    }

    /// Returns `false` if the process was dead already.
    pub(crate) fn record_death(
        &mut self,
        id: ProcessId,
        status: u8,
        cause: &str,
        culprit: Option<Site>,
    ) -> bool {
        if self.rtos.processes[id].is_dead() {
            return false;
        }
        self.rtos.processes[id].crash =
            Some(self.describe_crash(status, cause.to_owned(), culprit));
        self.board.memories[id].is_dead = true;
        self.rtos.deaths += 1;
        true
    }

    pub(crate) fn stop_threads(&mut self, id: ProcessId) {
        let threads = self.rtos.threads_of(id);
        // Stopping one thread must not hand its unit to another of them.
        self.rtos
            .scheduler
            .stop_waiting(|thread| threads.contains(&thread));
        threads
            .into_iter()
            .for_each(|thread| self.stop_thread(thread, State::Finished));
    }

    /// Readies a dead process's error handler, if it is to run. It runs outside the scheduler.
    pub(crate) fn begin_error_handler(&mut self, id: ProcessId) -> Option<ThreadId> {
        let process = &self.rtos.processes[id];
        let handler = process
            .error_handler
            .filter(|_| process.status() != STATUS_FINISHED)?;
        self.begin_activation(handler, 0);
        Some(handler)
    }

    pub(crate) fn set_error_handler(&mut self, process: ProcessId, key: usize) -> Result {
        require!(
            self.rtos.processes[process].threads_created == 0,
            "the error handler must be set before any thread exists"
        );
        let function = self.rtos.processes[process].app.function(key)?;
        let thread = self.create_thread(
            process,
            super::ThreadSpec::new(Role::ErrorHandler, &function),
        )?;
        self.rtos.processes[process].error_handler = Some(thread);
        Ok(())
    }

    pub(crate) fn allocate(
        &mut self,
        process: ProcessId,
        size: usize,
        owner: Owner,
    ) -> Result<u64> {
        require!(size > 0, "cannot allocate 0 bytes");
        let address = self.board.memories[process].allocate(size as u64, owner);
        address.ok_or_else(|| Refusal::new(format!("the heap has no room for {size} bytes")))
    }

    /// Zeroed blocks for the library's own use: all of them, or none.
    pub(crate) fn allocate_zeroed<const N: usize>(
        &mut self,
        process: ProcessId,
        sizes: [usize; N],
    ) -> Result<[u64; N]> {
        let mut blocks = [0; N];
        for (index, size) in sizes.into_iter().enumerate() {
            let block = self.allocate(process, size, Owner::System);
            let memory = &mut self.board.memories[process];
            blocks[index] =
                block.inspect_err(|_| blocks[..index].iter().for_each(|&it| memory.free(it)))?;
            self.initialise(process, blocks[index], &vec![0; size]);
        }
        Ok(blocks)
    }

    /// Writes to a block that the library has just allocated.
    pub(crate) fn initialise(&mut self, process: ProcessId, address: u64, bytes: &[u8]) {
        self.board.memories[process]
            .write(address, bytes)
            .expect("the block holds these bytes");
        self.board
            .host_writes(process, address..address + bytes.len() as u64);
    }
}
