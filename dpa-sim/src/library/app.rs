//! Apps (libflexio's name for device images), and the functions that are registered in them.

use std::ffi::c_char;
use std::sync::Arc;

use flexio_sys::*;

use super::Library;
use super::Ptr;
use super::objects::ProcessObject;
use super::shared::{self, Shared};
use crate::refusal::{Refusal, Result, require};
use crate::rtos::{App, Packing};

impl Library {
    pub(super) fn app(&mut self, app: Ptr<flexio_app>) -> Result<Arc<App>> {
        match shared::get(app.require()?.into()) {
            Some(Shared::App(app)) => Ok(app),
            _ => Err(self.bad_handle("flexio_app")),
        }
    }

    pub(super) fn free_list<T>(&mut self, list: Ptr<T>) -> Result {
        match shared::get(list.require()?.into()) {
            Some(Shared::List { .. }) => shared::remove(list.into()),
            _ => return Err(self.bad_handle("list")),
        }
        Ok(())
    }

    pub(crate) fn flexio_app_create(
        &mut self,
        pointer: Ptr<flexio_app_attr>,
        out: Ptr<*mut flexio_app>,
    ) -> Result {
        let (attr, out) = (pointer.read()?, out.require()?);
        let name = pointer.field(attr.app_name).c_str()?.to_owned();
        require!(
            name.count_bytes() <= FLEXIO_MAX_NAME_LEN,
            "the name is longer than {FLEXIO_MAX_NAME_LEN} bytes"
        );
        require!(attr.app_bsize > 0, "the image is empty");
        require!(
            attr.sig_bsize == 0 || !attr.sig_ptr.is_null(),
            "the signature has a size and no address"
        );
        let count = attr.flexio_dev_versions_len_size;
        require!(
            count > 0 && !attr.flexio_dev_versions.is_null(),
            "flexio_dev_versions can not be 0"
        );
        let own = self.machine.board.config.library_version;
        for &version in pointer.field(attr.flexio_dev_versions).elements(count)? {
            require!(
                version <= own,
                "Invalid flexio_dev_version {version:#x}: the library's own is {own:#x}"
            );
        }
        let elf = pointer.field(attr.app_ptr).bytes(attr.app_bsize)?.to_vec();
        out.write_handle(shared::insert(
            self.id,
            Shared::App(Arc::new(App::new(name, elf, attr.dpa_api_version))),
        ))
    }

    pub(crate) fn flexio_app_destroy(&mut self, pointer: Ptr<flexio_app>) -> Result {
        let Some(pointer) = pointer.non_null() else {
            return Ok(());
        };
        // The stubs that `dpacc` generates destroy the app at exit, even if processes still run it.
        // So this succeeds, and only a later use of such a process is a finding.
        let (app, processes) = (self.app(pointer)?, &self.machine.rtos.processes);
        let runs_it = |it: &ProcessObject| Arc::ptr_eq(&processes[it.id].app, &app);
        for process in self.objects.find_all::<flexio_process>(runs_it) {
            self.objects.mark_parent_gone(process, "flexio_app");
        }
        shared::remove(pointer.into());
        Ok(())
    }

    pub(crate) fn flexio_app_hw_model_register(
        &mut self,
        app: Ptr<flexio_app>,
        model: u32,
    ) -> Result {
        require!(
            (FLEXIO_HW_MODEL_CX7..=FLEXIO_HW_MODEL_CX9).contains(&model),
            "{model} is no hardware model"
        );
        self.app(app)?.registry().models.push(model);
        Ok(())
    }

    pub(crate) fn flexio_app_get(
        &mut self,
        pointer: Ptr<flexio_app_select_attr>,
        out: Ptr<*mut flexio_app>,
    ) -> Result {
        let attr = pointer.read()?;
        let name = pointer.field(attr.app_name).c_str()?.to_owned();
        let models = match attr.hw_model_id {
            FLEXIO_HW_MODEL_DEF => {
                FLEXIO_HW_MODEL_CX7..=self.flexio_hw_model_id_get(pointer.field(attr.ibv_ctx))?
            }
            model => model..=model,
        };
        let apps = shared::apps(self.id);
        let with_model = |model| {
            apps.iter()
                .find(|(_, app)| app.name == name && app.registry().models.contains(&model))
        };
        let (handle, _) = models
            .rev()
            .find_map(with_model)
            .ok_or_else(|| Refusal::new(format!("no app {name:?} is registered for that model")))?;
        out.write_handle(*handle)
    }

    pub(crate) fn flexio_app_get_list(
        &mut self,
        out: Ptr<*mut *mut flexio_app>,
        count: Ptr<u32>,
    ) -> Result {
        let handles: Vec<_> = shared::apps(self.id)
            .into_iter()
            .map(|(handle, _)| handle)
            .collect();
        count.write(handles.len() as u32)?;
        if handles.is_empty() {
            return out.write(std::ptr::null_mut());
        }
        out.require()?
            .write_handle(shared::insert_list(self.id, &handles, Vec::new()))
    }

    pub(crate) fn flexio_app_list_free(&mut self, list: Ptr<*mut flexio_app>) -> Result {
        self.free_list(list)
    }

    pub(crate) fn flexio_app_get_name(&mut self, app: Ptr<flexio_app>) -> Result<*const c_char> {
        Ok(self.app(app)?.name.as_ptr())
    }

    pub(crate) fn flexio_app_get_elf_size(&mut self, app: Ptr<flexio_app>) -> Result<usize> {
        Ok(self.app(app)?.elf.len())
    }

    pub(crate) fn flexio_app_get_elf(
        &mut self,
        app: Ptr<flexio_app>,
        buffer: Ptr<u64>,
        size: usize,
    ) -> Result {
        let app = self.app(app)?;
        require!(
            size >= app.elf.len(),
            "the buffer has {size} bytes, and the image {}",
            app.elf.len()
        );
        buffer.write_bytes(&app.elf)
    }

    pub(crate) fn flexio_func_pup_register(
        &mut self,
        app: Ptr<flexio_app>,
        name: Ptr<c_char>,
        unpack_name: Ptr<c_char>,
        key: Ptr<flexio_func_t>,
        size: usize,
        function: Option<flexio_func_arg_pack_fn_t>,
    ) -> Result {
        self.app(app)?.register(
            key.address(),
            name.string()?,
            unpack_name.string()?,
            Packing { size, function },
        )
    }

    #[expect(clippy::too_many_arguments, reason = "the C function has them")]
    pub(crate) fn flexio_func_get_register_info(
        &mut self,
        app: Ptr<flexio_app>,
        key: Ptr<flexio_func_t>,
        pup: Ptr<u32>,
        name: Ptr<c_char>,
        unpack_name: Ptr<c_char>,
        name_size: usize,
        argbuf_size: Ptr<usize>,
        pack: Ptr<Option<flexio_func_arg_pack_fn_t>>,
        address: Ptr<u64>,
        unpack_address: Ptr<u64>,
    ) -> Result {
        let function = self.app(app)?.function(key.address())?;
        require!(
            name_size > FLEXIO_MAX_NAME_LEN,
            "the buffers for names must have more than {FLEXIO_MAX_NAME_LEN} bytes"
        );
        name.write_bytes(format!("{}\0", function.name).as_bytes())?;
        unpack_name.write_bytes(format!("{}\0", function.unpack_name).as_bytes())?;
        pup.write(1)?;
        argbuf_size.write(function.packing.size)?;
        pack.write(function.packing.function)?;
        address.write(function.address)?;
        unpack_address.write(function.unpack_address)
    }

    /// Programs use only this function's address, as the key to register the device's
    /// `flexio_hw_rpc` under.
    pub(crate) fn flexio_hw_rpc(&mut self) -> Result {
        Ok(())
    }
}
