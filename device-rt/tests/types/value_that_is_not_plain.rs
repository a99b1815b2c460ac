#[device_rt::rpc]
fn switch(_on: bool) {}

fn main() {}
