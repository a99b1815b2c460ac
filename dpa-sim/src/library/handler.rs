//! Event handlers.

use flexio_sys::*;

use super::{Handle, Library};
use super::{Ptr, entry_points};
use crate::refusal::{Refusal, Result, require};
use crate::rtos::{Role, Thread, ThreadSpec, Units};

const NAME_SIZE: usize = 16;

impl Library {
    pub(crate) fn flexio_event_handler_create(
        &mut self,
        process: Ptr<flexio_process>,
        pointer: Ptr<flexio_event_handler_attr>,
        out: Ptr<*mut flexio_event_handler>,
    ) -> Result {
        let (owner, attr, out) = (self.process(process)?, pointer.read()?, out.require()?);
        let function = self.machine.rtos.processes[owner]
            .app
            .function(attr.host_stub_func.addr())?;
        let mut spec = ThreadSpec::new(Role::Handler, &function);
        (spec.argument, spec.local_storage) = (attr.arg, attr.thread_local_storage_daddr);
        spec.affinity = self.units(attr.affinity)?;
        if let Some(name) = pointer
            .field(attr.name)
            .non_null()
            .filter(|_| self.reads_newer_fields())
        {
            // libflexio copies all `NAME_SIZE` bytes, whatever the name's length.
            let name = name
                .bytes(NAME_SIZE)?
                .split(|&byte| byte == 0)
                .next()
                .unwrap_or_default();
            if !name.is_empty() {
                spec.name = String::from_utf8_lossy(name).into_owned();
            }
        }
        let id = if attr.continuable == 0 {
            self.machine.kernel().create_thread(owner, spec)?
        } else {
            let wrapper = self.entry_point(owner, &entry_points::HANDLER_WRAPPER)?;
            self.machine
                .kernel()
                .create_continuable(owner, spec, &wrapper)?
        };
        let thread = self.create::<flexio_thread>(id, &[]);
        let handler = self.create::<flexio_event_handler>((id, thread), &[process.into()]);
        self.objects.set_owner(handler, thread);
        out.write_handle(handler)
    }

    fn units(
        &self,
        flexio_affinity { r#type: kind, id }: flexio_affinity,
    ) -> Result<Option<Units>> {
        let config = &self.machine.board.config;
        match kind {
            FLEXIO_AFFINITY_NONE => Ok(None),
            FLEXIO_AFFINITY_STRICT => {
                require!(
                    id < config.execution_units,
                    "execution unit {id} is outside the partition, which has {}",
                    config.execution_units
                );
                Ok(Some([id].into_iter().collect()))
            }
            FLEXIO_AFFINITY_GROUP => match config.unit_groups.get(&id) {
                Some(units) => Ok(Some(units.iter().copied().collect())),
                None => Err(Refusal::new(format!(
                    "no group of execution units has the id {id}"
                ))),
            },
            _ => Err(Refusal::new(format!("{kind} is no type of affinity"))),
        }
    }

    pub(crate) fn flexio_event_handler_destroy(
        &mut self,
        handler: Ptr<flexio_event_handler>,
    ) -> Result {
        let Some(handler) = handler.non_null() else {
            return Ok(());
        };
        let (thread, _) = self.destroy(handler, |&(_, thread)| vec![thread])?;
        self.machine.kernel().destroy_thread(thread);
        Ok(())
    }

    pub(crate) fn flexio_event_handler_run(
        &mut self,
        handler: Ptr<flexio_event_handler>,
        argument: u64,
    ) -> Result {
        let (thread, _) = self.get(handler)?;
        self.machine.kernel().enable_thread(thread, argument)
    }

    fn thread(&mut self, handler: Ptr<flexio_event_handler>) -> Result<&Thread> {
        let (thread, _) = self.get(handler)?;
        Ok(&self.machine.rtos.threads[thread])
    }

    pub(crate) fn flexio_event_handler_get_thread(
        &mut self,
        handler: Ptr<flexio_event_handler>,
    ) -> Result<Handle> {
        Ok(self.get(handler)?.1)
    }

    pub(crate) fn flexio_event_handler_get_id(
        &mut self,
        handler: Ptr<flexio_event_handler>,
    ) -> Result<u32> {
        Ok(self.thread(handler)?.number)
    }

    /// The firmware's number for the thread. It differs from the other ids, as it may on a card.
    pub(crate) fn flexio_event_handler_get_obj_id(
        &mut self,
        handler: Ptr<flexio_event_handler>,
    ) -> Result<u32> {
        Ok(self.thread(handler)?.activation_id ^ 0x4000_0000)
    }

    pub(crate) fn flexio_event_handler_get_activation_id(
        &mut self,
        handler: Ptr<flexio_event_handler>,
    ) -> Result<u32> {
        Ok(self.thread(handler)?.activation_id)
    }
}
