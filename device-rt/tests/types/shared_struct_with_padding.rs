use core::sync::atomic::{AtomicU32, AtomicU64};

#[device_rt::shared]
struct Padded {
    narrow: AtomicU32,
    wide: AtomicU64,
}

fn main() {}
