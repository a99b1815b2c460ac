//! An open network device.

use std::ffi::CStr;
use std::fmt;
use std::sync::{Arc, OnceLock};

use flexio_sys::{
    Api, FLEXIO_HW_MODEL_NA, MLX5DV_CONTEXT_FLAGS_DEVX, Padded, ibv_context, ibv_device,
    mlx5dv_context_attr,
};

use super::handle::last_error;
use super::pins::Pins;
use super::{Calls, Handle, flow, owned};
use crate::steering::switch::NeedsRules;
use crate::{Chip, Error, Image, Result};

/// One function of a card, such as `mlx5_0`, or of the simulator.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    context: Handle<ibv_context>,
    name: String,
    flow: flow::Cache,
    pins: Pins,
    switch_rules: OnceLock<NeedsRules>,
}

impl Device {
    /// The names of the devices that `api` reaches.
    pub fn names(api: &'static Api) -> Result<Vec<String>> {
        with_list(api, |list| {
            Ok(list.iter().map(|(name, _)| name.clone()).collect())
        })
    }

    /// Opens a device, with the DevX access that libflexio needs.
    pub fn open(api: &'static Api, name: &str) -> Result<Self> {
        with_list(api, |list| {
            let Some(&(_, device)) = list.iter().find(|(listed, _)| listed == name) else {
                return Err(Error::unknown(
                    "device",
                    name,
                    list.iter().map(|(name, _)| name),
                ));
            };
            let calls = Calls::new(api);
            let mut attr = Padded::new(mlx5dv_context_attr {
                flags: MLX5DV_CONTEXT_FLAGS_DEVX,
                comp_mask: 0,
            });
            // SAFETY: the list is live. `ibv_open_device` would silently do without DevX.
            let context = unsafe {
                owned!(
                    calls,
                    mlx5dv_open_device(device, attr.as_mut_ptr()),
                    ibv_close_device
                )
            }?;
            Ok(Self(Arc::new(Inner {
                context,
                name: name.to_owned(),
                flow: flow::Cache::default(),
                pins: Pins::default(),
                switch_rules: OnceLock::new(),
            })))
        })
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The generation of its DPA: 1 ConnectX-7, 2 BlueField-3, 3 ConnectX-8. `None` if libflexio
    /// does not know it.
    pub fn hardware_model(&self) -> Option<u32> {
        let model = self.0.context.get(|api| api.flexio_hw_model_id_get);
        (model != FLEXIO_HW_MODEL_NA).then_some(model)
    }

    /// Its chip; `None` if this library does not know its [model](Self::hardware_model).
    pub fn chip(&self) -> Option<Chip> {
        Chip::from_model(self.hardware_model()?)
    }

    /// The names of the scalable functions that have been made on this physical function.
    pub fn scalable_functions(&self) -> Result<Vec<String>> {
        with_list(self.api(), |list| {
            let parent = list.iter().find(|(name, _)| name == self.name());
            let is_child = |device| {
                parent.is_some_and(|parent| {
                    // SAFETY: both are entries of the list, which is live.
                    1 == unsafe { (self.api().is_scalable_function_of)(device, parent.1) }
                })
            };
            let children = list.iter().filter(|&&(_, device)| is_child(device));
            Ok(children.map(|(name, _)| name.clone()).collect())
        })
    }

    /// The function table that it was opened with.
    pub fn api(&self) -> &'static Api {
        self.calls().api
    }

    /// The C object, for as long as this handle lives.
    pub fn as_ptr(&self) -> *mut ibv_context {
        self.0.context.as_ptr()
    }

    /// The model to load `image` as: the device's own, if libflexio knows it.
    pub(crate) fn model_for(&self, image: &Image) -> u8 {
        let own = self
            .hardware_model()
            .and_then(|model| model.try_into().ok());
        own.unwrap_or_else(|| image.chip().unwrap_or_default().model())
    }

    pub(crate) fn switch_rules_cache(&self) -> &OnceLock<NeedsRules> {
        &self.0.switch_rules
    }

    pub(super) fn calls(&self) -> &Calls {
        &self.0.context.calls
    }

    pub(super) fn pins(&self) -> &Pins {
        &self.0.pins
    }

    pub(super) fn flow_cache(&self) -> &flow::Cache {
        &self.0.flow
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}

fn with_list<R>(
    api: &Api,
    use_list: impl FnOnce(&[(String, *mut ibv_device)]) -> Result<R>,
) -> Result<R> {
    let mut count = 0;
    // SAFETY: the list holds `count` devices, whose names are C strings, until it is freed.
    unsafe {
        let list = (api.ibv_get_device_list)(&raw mut count);
        if list.is_null() {
            return Err(last_error("ibv_get_device_list"));
        }
        let named = |&device| {
            let name = (api.ibv_get_device_name)(device);
            (!name.is_null()).then(|| (CStr::from_ptr(name).to_string_lossy().into_owned(), device))
        };
        let devices = std::slice::from_raw_parts(list, count.try_into().unwrap_or(0));
        let result = use_list(&devices.iter().filter_map(named).collect::<Vec<_>>());
        (api.ibv_free_device_list)(list);
        result
    }
}
