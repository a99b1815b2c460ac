//! Calls from the host: a thread of their own, a request in the heap and a reply in host memory.

use super::{Function, Process, ProcessId, Role, State, ThreadId, ThreadSpec};
use crate::clock;
use crate::finding::Code;
use crate::host_memory::HostMemory;
use crate::keys::{Backing, Key, KeyNumber};
use crate::machine::Machine;
use crate::memory::{LINE, Owner};
use crate::refusal::{Refusal, Result};
use crate::report::{Report, Site};

/// The library looks at the reply this often, and gives up after the second time.
const POLL: u64 = 10 * clock::MILLISECOND;
const TIMEOUT: u64 = 600 * POLL;
/// The host address that the reply area is registered under.
const REPLY_ADDRESS: u64 = 0x7f5e_ed00_0040;

pub(crate) struct Call {
    pub(super) reply_key: KeyNumber,
    /// The block that holds its request, until the library takes that back.
    pub(super) request: Option<u64>,
}

impl Machine {
    /// Runs `function` by way of `entry`, which is `flexio_hw_rpc`.
    pub(crate) fn call(
        &mut self,
        process: ProcessId,
        entry: &Function,
        function: &Function,
        arguments: &[u8],
    ) -> Result<u64> {
        self.check_alive(process)?;
        let (thread, reply_key) = self.start_call(process, entry, function, arguments)?;
        let has_ended = |machine: &Self| {
            matches!(
                machine.threads[thread].state,
                State::Asleep | State::Finished
            )
        };
        let start = self.now;
        self.run_until(TIMEOUT, |machine| {
            has_ended(machine) || machine.reply(reply_key).is_some()
        });
        // The library notices the reply only at its next look.
        self.run_until(POLL, |machine| has_ended(machine));
        self.complete_all_sends();

        let reply = self.reply(reply_key);
        if reply.is_none() && !self.processes[process].is_dead() {
            self.now = self.now.max(start + TIMEOUT);
            self.report_timeout(thread);
        }
        // On newer releases, a call that timed out keeps running, although its request is freed.
        if reply.is_some()
            || !self.threads[thread].is_running() && !self.processes[process].is_dead()
        {
            self.destroy_thread(thread);
        } else if let Role::Call(call) = &mut self.threads[thread].spec.role
            && self.temper.is_some()
        {
            self.processes[process]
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

    fn check_alive(&self, process: ProcessId) -> Result {
        match self.processes[process].status() {
            0 => Ok(()),
            status => Err(
                Refusal::new(format!("Fatal error ({status:#x}) on RPC polling"))
                    .status(-flexio_sys::FLEXIO_STATUS_FATAL_ERR),
            ),
        }
    }

    fn start_call(
        &mut self,
        process: ProcessId,
        entry: &Function,
        function: &Function,
        arguments: &[u8],
    ) -> Result<(ThreadId, KeyNumber)> {
        let (window, pd) = self.processes[process].windows[0];
        let backing = Backing::host(HostMemory::Owned(Box::new([0; LINE as usize])));
        let access = flexio_sys::IBV_ACCESS_LOCAL_WRITE;
        let reply_key = self.create_key(Key {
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
        let gap = vec![0; 8 * usize::from(self.config.has(crate::Defect::LongerRequest))];
        let request = [words.map(u64::to_le_bytes).as_flattened(), &gap, arguments].concat();
        let Process {
            freed_requests,
            memory,
            ..
        } = &mut self.processes[process];
        let reused = freed_requests.pop_if(|&mut freed| memory.holds(freed, request.len() as u64));
        let thread = reused
            .map_or_else(|| self.allocate(process, request.len(), Owner::System), Ok)
            .and_then(|argument| {
                self.copy_to_heap(process, argument, &request)?;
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
                        ..spec
                    },
                )
                .inspect_err(|_| self.processes[process].memory.free(argument))
            });
        let thread = thread.inspect_err(|_| self.keys.remove(reply_key))?;
        self.request_unit(thread);
        Ok((thread, reply_key))
    }

    fn reply(&mut self, key: KeyNumber) -> Option<u64> {
        let Backing::Host(region) = &self.keys.get_mut(key)?.backing else {
            return None;
        };
        let mut words = [[0; 8]; 2];
        region.memory.read(0, words.as_flattened_mut());
        let [is_done, result] = words.map(u64::from_le_bytes);
        (is_done != 0).then_some(result)
    }

    fn report_timeout(&mut self, id: ThreadId) {
        let call = &self.threads[id];
        let at = |thread| Site {
            thread,
            pc: self.threads[thread].hart.pc,
        };
        let holder = self
            .scheduler
            .running()
            .iter()
            .copied()
            .max_by_key(|&thread| self.threads[thread].age);
        let report = match (call.state, holder) {
            (State::Waiting, Some(holder)) => {
                let message = format!(
                    "{call} got no execution unit in 6 s; {} has held one longest",
                    self.threads[holder]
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
        self.report(report);
    }
}
