#[device_rt::plain]
struct Rule {
    action: u8,
    address: u32,
}

fn main() {}
