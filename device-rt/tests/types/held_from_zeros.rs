use device_rt::{Held, Next, event_handler};

#[event_handler]
fn handle_from_nothing(#[state] _held: &mut Held) -> Next {
    Next::Sleep
}

fn main() {}
