//! Processes: creating and destroying them, calls, errors, and their UARs (user access regions),
//! outboxes and windows.

use std::ffi::{c_char, c_int};
use std::fs::File;
use std::io::{self, BufWriter, Write};

use flexio_sys::*;

use super::entry_points;
use super::objects::{ProcessObject, Uar};
use super::{Handle, Library};
use super::{Ptr, VaList};
use crate::clock;
use crate::ids::ProcessId;
use crate::refusal::{Refusal, Result, require};

impl Library {
    pub(super) fn process(&mut self, process: Ptr<flexio_process>) -> Result<ProcessId> {
        Ok(self.get(process)?.id)
    }

    pub(crate) fn flexio_hw_model_id_get(&mut self, context: Ptr<ibv_context>) -> Result<u32> {
        self.get(context)
            .map(|_| self.machine.board.config.chip.model().into())
    }

    pub(crate) fn flexio_process_create(
        &mut self,
        context: Ptr<ibv_context>,
        app: Ptr<flexio_app>,
        attr: Ptr<flexio_process_attr>,
        out: Ptr<*mut flexio_process>,
    ) -> Result {
        let (device, app, out) = (self.get(context)?, self.app(app)?, out.require()?);
        if self.version.is_none() {
            let release = self.machine.board.release;
            self.print_stderr(format!(
                "flexio_process_create: flexio_version_set was not called; using {release}"
            ));
            self.version = Some(release.version());
        }
        let options = attr.read().unwrap_or_default();
        require!(
            options.en_pcc == 0,
            "the simulator has no congestion control"
        );
        let given = attr.field(options.pd).non_null();
        let pd = match given {
            Some(pd) => self.get(pd)?.0,
            None => self.machine.board.create_pd(device),
        };
        require!(
            pd.device == device,
            "the protection domain is on another device"
        );

        let id = self.machine.kernel().create_process(app, pd)?;
        let pd = given.map_or_else(|| self.create_pd_object(pd, context.into()), Handle::from);
        let uar = self.create_uar(id, device, &[]);
        let dumem = self.next_devx_number();
        let process = self.create::<flexio_process>(
            ProcessObject {
                id,
                device,
                pd,
                uar,
                dumem,
            },
            &[context.into(), pd],
        );
        self.objects.set_owner(process, uar);
        if given.is_none() {
            self.objects.set_owner(process, pd);
        }
        out.write_handle(process)
    }

    pub(crate) fn flexio_process_destroy(&mut self, process: Ptr<flexio_process>) -> Result {
        let Some(process) = process.non_null() else {
            return Ok(());
        };
        let id = self
            .destroy(process, |process| vec![process.pd, process.uar])?
            .id;
        let leaked = self.machine.destroy_process(id);
        if leaked > 0 {
            self.leaked_blocks += leaked;
            self.print_stderr(format!(
                "flexio_process_destroy: {leaked} heap blocks were not freed"
            ));
        }
        Ok(())
    }

    pub(crate) fn flexio_process_get_pd(&mut self, process: Ptr<flexio_process>) -> Result<Handle> {
        Ok(self.get(process)?.pd)
    }

    pub(crate) fn flexio_process_get_uar(
        &mut self,
        process: Ptr<flexio_process>,
    ) -> Result<Handle> {
        Ok(self.get(process)?.uar)
    }

    pub(crate) fn flexio_process_udbg_token_get(
        &mut self,
        process: Ptr<flexio_process>,
    ) -> Result<u64> {
        let process = self.process(process)?;
        Ok(self.machine.rtos.processes[process].debug_token)
    }

    pub(crate) fn flexio_process_thread_cont_run_time_max_get(
        &mut self,
        process: Ptr<flexio_process>,
    ) -> Result<u32> {
        self.process(process)?;
        Ok(clock::nanoseconds(self.machine.board.config.watchdog)
            .div_ceil(clock::SECOND)
            .min(u64::from(u32::MAX - 1)) as u32)
    }

    pub(crate) fn wait(&mut self, process: Ptr<flexio_process>, timeout_us: u64) -> Result<c_int> {
        let process = self.process(process)?;
        self.machine
            .wait(process, timeout_us.saturating_mul(clock::MICROSECOND));
        Ok(self.machine.rtos.processes[process].is_dead().into())
    }

    pub(crate) fn company(&mut self, process: Ptr<flexio_process>) -> Result<c_int> {
        self.process(process)?;
        Ok(self.host_threads.others_status())
    }

    pub(crate) fn flexio_process_call(
        &mut self,
        process: Ptr<flexio_process>,
        key: Ptr<flexio_func_t>,
        result: Ptr<u64>,
        arguments: VaList,
        entry_key: usize,
    ) -> Result {
        let (process, result) = (self.process(process)?, result.require()?);
        let app = &self.machine.rtos.processes[process].app;
        let function = app.function(key.address())?;
        let entry = app
            .function(entry_key)
            .or_else(|_| app.function(entry_points::RPC.key()))
            .map_err(|_| Refusal::new("the app has no data about flexio_hw_rpc"))?;
        let pack = function.packing.function;
        let pack = pack.ok_or_else(|| {
            Refusal::new(format!(
                "`{}` is registered without pack/unpack info",
                function.name
            ))
        })?;
        result.write(self.machine.call(
            process,
            &entry,
            &function,
            &arguments.pack(pack, function.packing.size),
        )?)
    }

    pub(crate) fn flexio_process_error_handler_set(
        &mut self,
        process: Ptr<flexio_process>,
        key: Ptr<flexio_func_t>,
    ) -> Result {
        let process = self.process(process)?;
        self.machine
            .kernel()
            .set_error_handler(process, key.address())
    }

    pub(crate) fn flexio_err_handler_fd(&mut self, process: Ptr<flexio_process>) -> Result<c_int> {
        let process = self.process(process)?;
        self.machine.rtos.processes[process]
            .death_fd()
            .map_err(|error| Refusal::new(error.to_string()))
    }

    pub(crate) fn flexio_err_status_get(&mut self, process: Ptr<flexio_process>) -> Result<c_int> {
        let process = self.process(process)?;
        Ok(self.machine.rtos.processes[process].status().into())
    }

    fn crash_text(&self, process: ProcessId) -> Result<String> {
        let crash = self.machine.rtos.processes[process].crash.as_ref();
        crash
            .map(ToString::to_string)
            .ok_or_else(|| Refusal::new("the process has not died"))
    }

    pub(crate) fn flexio_coredump_create(
        &mut self,
        process: Ptr<flexio_process>,
        path: Ptr<c_char>,
    ) -> Result {
        let process = self.process(process)?;
        self.crash_text(process)?;
        write_file(path, "core", |file| {
            self.machine.kernel().write_core(process, file)
        })
    }

    pub(crate) fn flexio_crash_data(
        &mut self,
        process: Ptr<flexio_process>,
        path: Ptr<c_char>,
    ) -> Result {
        let process = self.process(process)?;
        let text = self.crash_text(process)?;
        self.print_stderr(format!("flexio_crash_data: {}", text.trim_end()));
        path.non_null().map_or(Ok(()), |path| {
            write_file(path, "crash", |file| file.write_all(text.as_bytes()))
        })
    }

    fn create_uar(&mut self, process: ProcessId, device: usize, parents: &[Handle]) -> Handle {
        let device_id = self.machine.nic.devices[device].id;
        let id = self.machine.kernel().create_uar(process, device, device_id);
        self.create::<flexio_uar>(
            Uar {
                process,
                id,
                device,
            },
            parents,
        )
    }

    pub(crate) fn flexio_uar_create(
        &mut self,
        process: Ptr<flexio_process>,
        out: Ptr<*mut flexio_uar>,
    ) -> Result {
        let ProcessObject { id, device, .. } = self.get(process)?;
        out.require()?
            .write_handle(self.create_uar(id, device, &[process.into()]))
    }

    pub(crate) fn flexio_uar_extend(
        &mut self,
        uar: Ptr<flexio_uar>,
        context: Ptr<ibv_context>,
        out: Ptr<*mut flexio_uar>,
    ) -> Result {
        let (
            Uar {
                process, device, ..
            },
            target,
        ) = (self.get(uar)?, self.get(context)?);
        require!(
            device == self.machine.rtos.processes[process].device,
            "the UAR is itself an extension"
        );
        require!(target != device, "the UAR is already on that device");
        out.require()?
            .write_handle(self.create_uar(process, target, &[uar.into(), context.into()]))
    }

    pub(crate) fn flexio_uar_destroy(&mut self, uar: Ptr<flexio_uar>) -> Result {
        let Uar { process, id, .. } = self.destroy_leaf(uar)?;
        self.machine.rtos.processes[process]
            .uars
            .retain(|uar| uar.id != id);
        Ok(())
    }

    pub(crate) fn flexio_uar_get_id(&mut self, uar: Ptr<flexio_uar>) -> Result<u32> {
        Ok(self.get(uar)?.id)
    }

    pub(crate) fn flexio_uar_get_extended_id(&mut self, uar: Ptr<flexio_uar>) -> Result<u32> {
        let device = self.get(uar)?.device;
        Ok(self.machine.nic.devices[device].id.into())
    }

    pub(crate) fn flexio_outbox_create(
        &mut self,
        process: Ptr<flexio_process>,
        attr: Ptr<flexio_outbox_attr>,
        out: Ptr<*mut flexio_outbox>,
    ) -> Result {
        let (owner, out) = (self.get(process)?, out.require()?);
        require!(
            attr.read()?.en_pcc == 0,
            "the simulator has no congestion control"
        );
        let id = self.machine.kernel().create_outbox(owner.id)?;
        out.write_handle(self.create::<flexio_outbox>((owner, id), &[process.into()]))
    }

    pub(crate) fn flexio_outbox_destroy(&mut self, outbox: Ptr<flexio_outbox>) -> Result {
        let Some(outbox) = outbox.non_null() else {
            return Ok(());
        };
        let (process, id) = self.destroy_leaf(outbox)?;
        self.machine.destroy_outbox(process.id, id);
        Ok(())
    }

    pub(crate) fn flexio_outbox_get_id(&mut self, outbox: Ptr<flexio_outbox>) -> Result<u32> {
        Ok(self.get(outbox)?.1.into())
    }

    pub(crate) fn flexio_outbox_get_uar(&mut self, outbox: Ptr<flexio_outbox>) -> Result<Handle> {
        Ok(self.get(outbox)?.0.uar)
    }

    pub(crate) fn flexio_window_create(
        &mut self,
        process: Ptr<flexio_process>,
        pd: Ptr<ibv_pd>,
        out: Ptr<*mut flexio_window>,
    ) -> Result {
        let (owner, (domain, _), out) = (self.process(process)?, self.get(pd)?, out.require()?);
        let id = self.machine.kernel().create_window(owner, domain)?;
        out.write_handle(self.create::<flexio_window>((owner, id), &[process.into(), pd.into()]))
    }

    pub(crate) fn flexio_window_destroy(&mut self, window: Ptr<flexio_window>) -> Result {
        let Some(window) = window.non_null() else {
            return Ok(());
        };
        let (process, id) = self.destroy_leaf(window)?;
        self.machine.destroy_window(process, id);
        Ok(())
    }

    pub(crate) fn flexio_window_get_id(&mut self, window: Ptr<flexio_window>) -> Result<u32> {
        Ok(self.get(window)?.1.into())
    }
}

/// Writes the file `STEM.PID.SUFFIX`. If that cannot be opened, it writes one in the temporary
/// directory and reports success, since libflexio falls back likewise.
fn write_file(
    stem: Ptr<c_char>,
    suffix: &str,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result {
    use std::os::unix::ffi::OsStrExt;
    let mut path =
        std::ffi::OsStr::from_bytes(stem.c_str().unwrap_or(c"flexio_dev").to_bytes()).to_owned();
    path.push(format!(".{}.{suffix}", std::process::id()));
    let fallback = format!("flexio_dev.{}.{suffix}", std::process::id());
    let written = File::create(&path)
        .or_else(|_| File::create(std::env::temp_dir().join(fallback)))
        .map(BufWriter::new)
        .and_then(|mut file| write(&mut file).and_then(|()| file.flush()));
    written.map_err(|error| Refusal::new(format!("cannot write {}: {error}", path.display())))
}
