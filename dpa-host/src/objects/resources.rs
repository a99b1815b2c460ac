//! The execution units that a resources file gives an app.

use std::ffi::{CStr, c_int};

use flexio_sys::{Api, flexio_resources};

use super::app::c_name;
use super::{Calls, Handle};
use crate::{Affinity, Error, Result};

/// One app's entry in a resources file: the YAML with which a card's owner shares out its
/// execution units.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// The app that the entry names.
    pub app_name: String,
    /// Its execution units.
    pub units: Vec<u32>,
    /// Its groups of execution units.
    pub groups: Vec<u32>,
}

impl Resources {
    /// Has libflexio find the entry `key` in the contents of a file. FlexIO 25.01 cannot.
    pub fn parse(api: &'static Api, key: &str, yaml: &[u8]) -> Result<Self> {
        macro_rules! function {
            ($name:ident) => {
                api.$name.ok_or_else(|| {
                    Error::missing(
                        stringify!($name),
                        "a FlexIO later than 25.01 (DOCA 3.3 has it)",
                    )
                })?
            };
        }
        let (create, destroy) = (
            function!(flexio_resources_create),
            function!(flexio_resources_destroy),
        );
        // The terminator is for a parser that takes the buffer as a string.
        let (key, text, mut object) = (c_name(key)?, [yaml, &[0]].concat(), std::ptr::null_mut());
        // SAFETY: the key is a C string, and the buffer holds the size given.
        let status = unsafe {
            create(
                key.as_ptr(),
                text.as_ptr().cast(),
                yaml.len(),
                &raw mut object,
            )
        };
        let object = std::ptr::NonNull::new(object).filter(|_| status == 0);
        let object = object.ok_or_else(|| Error::flexio("flexio_resources_create", status))?;
        // SAFETY: the object has just been made.
        let handle = unsafe {
            Handle::new(
                &Calls::new(api),
                object,
                destroy,
                "flexio_resources_destroy",
            )
        };

        macro_rules! list {
            ($items:ident, $count:ident) => {
                list(
                    &handle,
                    stringify!($items),
                    function!($items),
                    function!($count),
                )?
            };
        }
        let get_name = function!(flexio_resources_get_app_name);
        let name = handle.get(|_| get_name);
        // SAFETY: unless it is null, the name is a C string that lives as long as the handle.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
        Ok(Self {
            app_name: name.unwrap_or_default().to_string_lossy().into_owned(),
            units: list!(flexio_resources_get_eus, flexio_resources_get_eus_num),
            groups: list!(flexio_resources_get_eugs, flexio_resources_get_eugs_num),
        })
    }

    /// One affinity for each unit, and then one for each group.
    pub fn affinities(&self) -> impl Iterator<Item = Affinity> + Clone {
        let units = self.units.iter().copied().map(Affinity::Unit);
        units.chain(self.groups.iter().copied().map(Affinity::Group))
    }
}

fn list(
    handle: &Handle<flexio_resources>,
    function: &'static str,
    items: unsafe extern "C" fn(*mut flexio_resources) -> *const u32,
    count: unsafe extern "C" fn(*mut flexio_resources) -> c_int,
) -> Result<Vec<u32>> {
    let count = handle.get(|_| count);
    if count == 0 {
        return Ok(Vec::new());
    }
    match (handle.get(|_| items), usize::try_from(count)) {
        (items, Ok(count)) if !items.is_null() => {
            // SAFETY: the list has that many numbers, and lives as long as the handle.
            Ok(unsafe { std::slice::from_raw_parts(items, count) }.to_vec())
        }
        _ => Err(Error::flexio(function, -1)),
    }
}
