//! A call from the host: the card runs while the library waits for the reply.

use super::Machine;
use crate::clock;
use crate::ids::ProcessId;
use crate::refusal::Result;
use crate::rtos::{Function, State};

/// libflexio polls for the reply every `POLL`, and gives up after `TIMEOUT`.
const POLL: u64 = 10 * clock::MILLISECOND;
const TIMEOUT: u64 = 600 * POLL;

impl Machine {
    /// Runs `function` by way of `entry`, which is `flexio_hw_rpc`.
    pub(crate) fn call(
        &mut self,
        process: ProcessId,
        entry: &Function,
        function: &Function,
        arguments: &[u8],
    ) -> Result<u64> {
        let (thread, reply_key) = self
            .kernel()
            .start_call(process, entry, function, arguments, None)?;
        let has_ended = |machine: &Self| {
            matches!(
                machine.rtos.threads[thread].state,
                State::Asleep | State::Finished
            )
        };
        let start = self.board.now;
        self.run_until(TIMEOUT, |machine| {
            has_ended(machine) || machine.kernel().reply(reply_key).is_some()
        });
        // libflexio notices the reply only at its next poll, so the thread may run on until then.
        self.run_until(POLL, |machine| has_ended(machine));
        self.complete_all_sends();
        self.pace.last_call = self.board.now;
        let reply = self.kernel().reply(reply_key);
        if reply.is_none() && !self.rtos.processes[process].is_dead() {
            self.board.now = self.board.now.max(start + TIMEOUT);
            self.kernel().report_timeout(thread);
            self.apply_events();
        }
        self.kernel().end_call(thread, reply)
    }
}
