use device_rt::{Port, rpc};

#[rpc]
fn poke(_port: &mut Port) {}

fn main() {}
