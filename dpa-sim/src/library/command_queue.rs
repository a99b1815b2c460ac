//! Command queues.

use std::ffi::c_int;

use flexio_sys::*;

use super::{Library, Ptr, entry_points};
use crate::config::MAX_UNITS;
use crate::refusal::{Result, require};

impl Library {
    pub(crate) fn flexio_cmdq_create(
        &mut self,
        process: Ptr<flexio_process>,
        attr: Ptr<flexio_cmdq_attr>,
        out: Ptr<*mut flexio_cmdq>,
    ) -> Result {
        let (owner, attr, out) = (self.process(process)?, attr.read()?, out.require()?);
        require!(
            attr.workers > 0 && attr.batch_size > 0,
            "a command queue has at least one worker, and one task in a batch"
        );
        require!(
            attr.state <= FLEXIO_CMDQ_STATE_RUNNING,
            "a command queue is pending (0) or running (1)"
        );
        let entry = self.entry_point(owner, &entry_points::RPC)?;
        // No more workers can run at once than there are execution units.
        let workers = (attr.workers as u32).min(MAX_UNITS) as usize;
        let is_running = attr.state == FLEXIO_CMDQ_STATE_RUNNING;
        let id = self
            .machine
            .create_task_queue(owner, entry, workers, is_running);
        out.write_handle(self.create::<flexio_cmdq>(id, &[process.into()]))
    }

    pub(crate) fn flexio_cmdq_task_add(
        &mut self,
        queue: Ptr<flexio_cmdq>,
        key: Ptr<flexio_func_t>,
        argument: u64,
    ) -> Result {
        let id = self.get(queue)?;
        self.machine.add_task(id, key.address(), argument)
    }

    pub(crate) fn flexio_cmdq_state_running(&mut self, queue: Ptr<flexio_cmdq>) -> Result {
        let id = self.get(queue)?;
        self.machine.run_task_queue(id)
    }

    pub(crate) fn flexio_cmdq_is_empty(&mut self, queue: Ptr<flexio_cmdq>) -> Result<c_int> {
        let id = self.get(queue)?;
        self.machine.poll_task_queue(id).map(c_int::from)
    }

    pub(crate) fn flexio_cmdq_destroy(&mut self, queue: Ptr<flexio_cmdq>) -> Result {
        let Some(queue) = queue.non_null() else {
            return Ok(());
        };
        self.destroy_leaf(queue)
            .map(|id| self.machine.destroy_task_queue(id))
    }
}
