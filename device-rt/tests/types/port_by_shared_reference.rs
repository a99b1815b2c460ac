use device_rt::{Next, Port, event_handler};

#[event_handler]
fn watch(_port: &Port) -> Next {
    Next::Sleep
}

fn main() {}
