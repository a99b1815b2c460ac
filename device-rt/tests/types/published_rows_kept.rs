use device_rt::{Published, rpc};

// The host may free the rows as soon as the closure has returned.
#[rpc]
fn first(table: &Published<u64>) -> u64 {
    let rows = table.read(|rows| rows);
    rows[0]
}

fn main() {}
