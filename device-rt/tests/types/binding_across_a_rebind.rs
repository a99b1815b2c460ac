use device_rt::{HostSlice, Window, rpc};

// The second binding would redirect the first one's pointers.
#[rpc]
fn copy(window: &mut Window, from: &HostSlice<u64>, to: &HostSlice<u64>) {
    let from = window.bind(from);
    let mut to = window.bind(to);
    to.set(0, from.get(0));
}

fn main() {}
