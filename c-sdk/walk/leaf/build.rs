//! Compiles what is still C.

fn main() -> Result<(), dpa_cc::Error> {
    dpa_cc::compile(["c/device.c", "c/answer.c"])
}
