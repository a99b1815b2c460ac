use device_rt::{Next, event_handler, rpc};

#[event_handler(budget = 8)]
fn with_options() -> Next {
    Next::Sleep
}

#[event_handler]
struct NoFunction;

#[event_handler]
async fn asynchronous() -> Next {
    Next::Sleep
}

#[event_handler]
unsafe fn not_safe() -> Next {
    Next::Sleep
}

#[rpc]
fn generic<T>(_value: T) {}

#[event_handler]
fn says_nothing() {}

fn main() {}
