use device_rt::{Next, Port, event_handler, rpc};

#[rpc]
fn unnamed(_: u32) {}

#[rpc]
fn same_name(_count: u32, __count: u32) {}

#[event_handler]
fn for_ever(_port: &'static mut Port) -> Next {
    Next::Sleep
}

#[rpc]
fn state_in_an_rpc(#[state] _calls: &mut u32) {}

#[event_handler]
fn state_by_value(#[state] _calls: u32) -> Next {
    Next::Sleep
}

#[event_handler]
fn state_misspelt(#[state = 3] _calls: &mut u32) -> Next {
    Next::Sleep
}

struct Service;

impl Service {
    #[rpc]
    fn method(&self) {}
}

fn main() {}
