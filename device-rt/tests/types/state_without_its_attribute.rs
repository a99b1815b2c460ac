use device_rt::{Next, event_handler};

#[event_handler]
fn count(_calls: &mut u32) -> Next {
    Next::Sleep
}

fn main() {}
