//! The functions of the device library that libflexio itself starts.

use flexio_sys::flexio_app;

use super::{Library, Ptr};
use crate::ids::ProcessId;
use crate::refusal::{Refusal, Result};
use crate::rtos::{Function, Packing};

pub(super) struct EntryPoint {
    /// The source file that defines the function, which is part of its unpack stub's name.
    file: &'static str,
    name: &'static str,
}

macro_rules! entry_points {
    ($($constant:ident: $name:ident in $file:ident,)*) => {
        $(pub(super) static $constant: EntryPoint = EntryPoint {
            file: stringify!($file),
            name: stringify!($name),
        };)*
        static ALL: &[&EntryPoint] = &[$(&$constant),*];
    };
}

entry_points! {
    RPC: flexio_hw_rpc in flexio_dev_entry_point,
    HANDLER_WRAPPER: flexio_dev_event_handler_wrapper in flexio_dev_entry_point,
    STREAM_OPEN: rpc_msg_stream_cfg in flexio_dev_msg,
    STREAM_CLOSE: rpc_msg_stream_close in flexio_dev_msg,
    STREAM_LEVEL: msg_stream_level_set in flexio_dev_msg,
}

impl EntryPoint {
    /// The key that the library registers the function under.
    pub(super) fn key(&'static self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn unpack_name(&self) -> String {
        format!("_dpacc_flexio_dev_arg_unpack_{}_{}", self.file, self.name)
    }
}

impl Library {
    /// Registers those of the entry points that the image has. libflexio prints a message for each
    /// missing one here. The simulator does so in the call that needs it.
    pub(crate) fn _dpacc_lib_libflexio_dev_register_all(&mut self, app: Ptr<flexio_app>) -> Result {
        let app = self.app(app)?;
        let packing = Packing {
            size: size_of::<u64>(),
            function: None,
        };
        for entry in ALL {
            let _ = app.register(entry.key(), entry.name.into(), entry.unpack_name(), packing);
        }
        Ok(())
    }

    pub(super) fn entry_point(&self, process: ProcessId, entry: &EntryPoint) -> Result<Function> {
        let app = &self.machine.rtos.processes[process].app;
        app.function_named(entry.name).ok_or_else(|| {
            Refusal::new(format!(
                "the app has no data about {}: the image needs it and {}, and the host must call \
                 _dpacc_lib_libflexio_dev_register_all",
                entry.name,
                entry.unpack_name()
            ))
        })
    }

    pub(super) fn call_entry_point(
        &mut self,
        process: ProcessId,
        entry: &EntryPoint,
        argument: u64,
    ) -> Result<u64> {
        let function = self.entry_point(process, entry)?;
        let rpc = self.entry_point(process, &RPC)?;
        self.machine
            .call(process, &rpc, &function, &argument.to_le_bytes())
    }
}
