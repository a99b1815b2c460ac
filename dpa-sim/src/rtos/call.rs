//! Calls from the host: a thread of their own, a request in the heap and a reply in host memory.

use super::Kernel;
use super::{Function, Identity, ProcessId, Role, State, ThreadId, ThreadSpec};
use crate::finding::Code;
use crate::host_memory::HostMemory;
use crate::keys::{Backing, Key, KeyNumber};
use crate::memory::{LINE, Owner};
use crate::refusal::{Refusal, Result};
use crate::report::{Report, Site};

/// The host address that the reply area is registered under.
const REPLY_ADDRESS: u64 = 0x7f5e_ed00_0040;

pub(crate) struct Call {
    pub(super) reply_key: KeyNumber,
    /// The heap block that holds the call's request, until the library frees it.
    pub(super) request: Option<u64>,
}

impl Kernel<'_> {
    /// Cleans up after a call that has given `reply`, or has timed out.
    pub(crate) fn end_call(&mut self, thread: ThreadId, reply: Option<u64>) -> Result<u64> {
        let process = self.rtos.threads[thread].process;
        // On newer releases, a call that timed out keeps running, although its request is freed.
        if reply.is_some()
            || !self.rtos.threads[thread].is_running() && !self.rtos.processes[process].is_dead()
        {
            self.destroy_thread(thread);
        } else if let Role::Call(call) = &mut self.rtos.threads[thread].spec.role
            && self.board.jitter.is_some()
        {
            self.rtos.processes[process]
                .freed_requests
                .extend(call.request.take());
        }
        match reply {
            Some(result) => Ok(result),
            None => {
                self.check_alive(process)?;
                Err(Refusal::new("Timeout on RPC polling")
                    .status(-flexio_sys::FLEXIO_STATUS_TIMEOUT))
            }
        }
    }

    pub(crate) fn check_alive(&self, process: ProcessId) -> Result {
        match self.rtos.processes[process].status() {
            0 => Ok(()),
            status => Err(
                Refusal::new(format!("Fatal error ({status:#x}) on RPC polling"))
                    .status(-flexio_sys::FLEXIO_STATUS_FATAL_ERR),
            ),
        }
    }

    /// Starts `function` by way of `entry`, which is `flexio_hw_rpc`.
    pub(crate) fn start_call(
        &mut self,
        process: ProcessId,
        entry: &Function,
        function: &Function,
        arguments: &[u8],
        identity: Option<Identity>,
    ) -> Result<(ThreadId, KeyNumber)> {
        self.check_alive(process)?;
        let (window, pd) = self.rtos.processes[process].windows[0];
        let backing = Backing::host(HostMemory::Owned(Box::new([0; LINE as usize])));
        let access = flexio_sys::IBV_ACCESS_LOCAL_WRITE;
        let reply_key = self.board.create_key(Key {
            pd,
            start: REPLY_ADDRESS,
            len: LINE,
            access,
            backing,
        });

        let first = u64::from(reply_key.0) | u64::from(window) << 32;
        let words = [
            first,
            REPLY_ADDRESS,
            function.unpack_address,
            0,
            function.address,
        ];
        let gap = vec![0; 8 * usize::from(self.board.config.has(crate::Defect::LongerRequest))];
        let request = [words.map(u64::to_le_bytes).as_flattened(), &gap, arguments].concat();
        let (freed_requests, memory) = (
            &mut self.rtos.processes[process].freed_requests,
            &self.board.memories[process],
        );
        let reused = freed_requests.pop_if(|&mut freed| memory.holds(freed, request.len() as u64));
        let thread = reused
            .map_or_else(|| self.allocate(process, request.len(), Owner::System), Ok)
            .and_then(|argument| {
                self.board.memories[process]
                    .write(argument, &request)
                    .expect("the block holds the request");
                self.board
                    .host_writes(process, argument..argument + request.len() as u64);
                let spec = ThreadSpec::new(
                    Role::Call(Call {
                        reply_key,
                        request: Some(argument),
                    }),
                    function,
                );
                self.create_thread(
                    process,
                    ThreadSpec {
                        entry: entry.address,
                        argument,
                        identity,
                        ..spec
                    },
                )
                .inspect_err(|_| self.board.memories[process].free(argument))
            });
        let thread = thread.inspect_err(|_| self.board.keys.remove(reply_key))?;
        self.request_unit(thread);
        Ok((thread, reply_key))
    }

    pub(crate) fn reply(&mut self, key: KeyNumber) -> Option<u64> {
        let Backing::Host(region) = &self.board.keys.get_mut(key)?.backing else {
            return None;
        };
        let mut words = [[0; 8]; 2];
        region.memory.read(0, words.as_flattened_mut());
        let [is_done, result] = words.map(u64::from_le_bytes);
        (is_done != 0).then_some(result)
    }

    pub(crate) fn report_timeout(&mut self, id: ThreadId) {
        let call = &self.rtos.threads[id];
        let at = |thread| Site {
            thread,
            pc: self.rtos.threads[thread].hart.pc,
        };
        let holder = self
            .rtos
            .scheduler
            .running()
            .max_by_key(|&thread| self.rtos.threads[thread].age);
        let report = match (call.state, holder) {
            (State::Waiting, Some(holder)) => {
                let message = format!(
                    "{call} got no execution unit in 6 s; {} has held one longest",
                    self.rtos.threads[holder]
                );
                Report::new(Code::Starvation, message).at(at(holder))
            }
            (State::Running { .. }, _) => Report::new(
                Code::CallTimeout,
                format!("{call} has not replied after 6 s"),
            )
            .at(at(id)),
            _ => Report::new(Code::CallTimeout, format!("{call} ended without a reply"))
                .thread(Some(id)),
        };
        self.board.report(report);
    }
}
