use device_rt::{Binding, HostSlice, Next, Window, event_handler};

// The next activation starts with its windows unbound.
#[event_handler]
fn bind_once(
    window: &mut Window,
    counters: &HostSlice<u64>,
    #[state(None)] bound: &mut Option<Binding<'static, u64>>,
) -> Next {
    bound.get_or_insert_with(|| window.bind(counters)).set(0, 1);
    Next::Sleep
}

fn main() {}
