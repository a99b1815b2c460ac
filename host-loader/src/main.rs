//! Runs DPA programs on a BlueField-3 or on the simulator.

fn main() {}
