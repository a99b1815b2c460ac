//! The handler and the host are still C. Only `swap_macs` has moved.

#![no_std]
#![no_main]

use flexio_dev as _;

#[unsafe(no_mangle)]
extern "C" fn swap_macs(macs: &mut [[u8; 6]; 2]) {
    macs.reverse();
}
