use device_rt::event_handler;

#[event_handler]
fn says_something_else() -> u32 {
    0
}

fn main() {}
