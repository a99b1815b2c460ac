//! The examples that have a host half. `etherparse` makes their frames and reads their replies.

mod firewall;
mod flow_counter;
mod kv_cache;
mod nat;
mod nat_linux;
mod packets;

use dpa_tests::Rig;
use host_examples::hello;

#[test]
fn hello_adds() {
    let rig = Rig::new("hello");
    assert_eq!(hello::add(&rig.program, 40, 2).unwrap(), 42);
    assert_eq!(hello::add(&rig.program, u64::MAX, 3).unwrap(), 2);
    rig.finish();
}
