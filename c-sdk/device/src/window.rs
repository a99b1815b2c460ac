//! Windows on host memory.

use device_rt::abi::MemoryKey;
use device_rt::abi::rtos::syscall;
use device_rt::raw::{Entity, bind_window, fence, window_pointer};

use crate::Status;
use crate::continuation::save_config;
use crate::memory::memcpy;

/// Runs `act` if `number` is that of an entity.
fn with_entity(number: u32, act: impl FnOnce(Entity) -> Status) -> Status {
    match number {
        0 => act(Entity::First),
        1 => act(Entity::Second),
        _ => Status::Failed,
    }
}

c_functions! {
    fn flexio_dev_multi_window_config(number: u32, window: u16, key: u32) -> Status {
        with_entity(number, |entity| {
            let call = match entity {
                Entity::First => syscall::SET_WINDOW,
                Entity::Second => syscall::SET_SECOND_WINDOW,
            };
            fence::window_write_back();
            if let Status::Failed = Status::from_syscall(call, [window.into(), 0, 0]) {
                return Status::Failed;
            }
            save_config(|config| config.windows[entity as usize] = Some(window));
            flexio_dev_multi_window_mkey_config(number, key)
        })
    }

    fn flexio_dev_multi_window_mkey_config(number: u32, key: u32) -> Status {
        with_entity(number, |entity| {
            bind_window(entity, MemoryKey(key));
            save_config(|config| config.keys[entity as usize] = Some(key));
            Status::Success
        })
    }

    fn flexio_dev_multi_window_ptr_acquire(number: u32, host: u64, pointer: *mut *mut u8) -> Status {
        with_entity(number, |entity| {
            pointer.write(window_pointer(entity, host));
            Status::Success
        })
    }

    fn flexio_dev_multi_window_copy_to_host(number: u32, host: u64, from: *const u8, size: u32) -> Status {
        with_entity(number, |entity| {
            memcpy(window_pointer(entity, host).cast(), from.cast(), size as usize);
            fence::window_write_back();
            Status::Success
        })
    }

    fn flexio_dev_multi_window_copy_from_host(number: u32, to: *mut u8, host: u64, size: u32) -> Status {
        with_entity(number, |entity| {
            fence::window_invalidate();
            memcpy(to.cast(), window_pointer(entity, host).cast(), size as usize);
            Status::Success
        })
    }
}
