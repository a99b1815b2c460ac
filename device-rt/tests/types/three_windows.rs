use device_rt::{Next, Window, event_handler};

#[event_handler]
fn copy(_a: &mut Window, _b: &mut Window, _c: &mut Window) -> Next {
    Next::Sleep
}

fn main() {}
