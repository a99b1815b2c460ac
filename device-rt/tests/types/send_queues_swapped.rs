use device_rt::Port;

// Each would then free the other's receive buffers.
fn swap(left: &mut Port, right: &mut Port) {
    core::mem::swap(left.sender(), right.sender());
}

fn main() {}
