use core::mem::MaybeUninit;

use device_rt::{Next, event_handler};

type Table = MaybeUninit<[u8; 513 << 20]>;

#[event_handler]
fn outlasts_the_watchdog(#[state(Table::uninit())] _table: &mut Table) -> Next {
    Next::Sleep
}

fn main() {}
