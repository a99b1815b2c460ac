//! The objects that belong to no device, and so can be used with any simulator.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::instance::lock;
use super::steering::Action;
use super::{Handle, Instance};
use crate::rtos::App;

#[derive(Clone)]
pub(super) enum Shared {
    App(Arc<App>),
    Action(Action),
    /// An array that C reads. A list of devices keeps their simulators, and so their names, alive.
    List {
        _entries: Arc<[usize]>,
        _instances: Vec<Arc<Instance>>,
    },
}

/// Each object, with the id of the instance whose call created it.
static SHARED: Mutex<BTreeMap<Handle, (u32, Shared)>> = Mutex::new(BTreeMap::new());

pub(super) fn insert(creator: u32, object: Shared) -> Handle {
    let handle = Handle::fresh(creator);
    lock(&SHARED).insert(handle, (creator, object));
    handle
}

/// Makes an array of handles that ends with null.
pub(super) fn insert_list(
    creator: u32,
    handles: &[Handle],
    instances: Vec<Arc<Instance>>,
) -> Handle {
    let entries: Arc<[usize]> = handles
        .iter()
        .map(|handle| handle.pointer::<u8>().addr())
        .chain([0])
        .collect();
    let handle = Handle::at(entries.as_ptr());
    lock(&SHARED).insert(
        handle,
        (
            creator,
            Shared::List {
                _entries: entries,
                _instances: instances,
            },
        ),
    );
    handle
}

pub(super) fn get(handle: Handle) -> Option<Shared> {
    lock(&SHARED).get(&handle).map(|(_, object)| object.clone())
}

pub(super) fn remove(handle: Handle) {
    lock(&SHARED).remove(&handle);
}

pub(super) fn apps(creator: u32) -> Vec<(Handle, Arc<App>)> {
    let app = |(&handle, object): (&Handle, &(u32, Shared))| match object {
        (id, Shared::App(app)) if *id == creator => Some((handle, app.clone())),
        _ => None,
    };
    lock(&SHARED).iter().filter_map(app).collect()
}

pub(super) fn type_names(creator: u32) -> Vec<&'static str> {
    let name = |(_, object): &(u32, Shared)| match object {
        Shared::App(_) => "flexio_app",
        Shared::Action(_) => "mlx5dv_dr_action",
        Shared::List { .. } => "list",
    };
    lock(&SHARED)
        .values()
        .filter(|(id, _)| *id == creator)
        .map(name)
        .collect()
}
