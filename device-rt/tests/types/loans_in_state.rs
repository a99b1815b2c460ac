use device_rt::{Next, Payload, SpinLock, event_handler};

#[event_handler]
fn remember(table: &[u32], #[state(&[])] kept: &mut &'static [u32]) -> Next {
    *kept = table;
    Next::Sleep
}

static SHARED: SpinLock<&[u8]> = SpinLock::new(&[]);

#[event_handler]
fn publish(payload: &Payload) -> Next {
    SHARED.with(|shared| *shared = payload.bytes());
    Next::Sleep
}

fn main() {}
