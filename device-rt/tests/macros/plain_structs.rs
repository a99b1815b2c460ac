use device_rt::plain;

#[plain]
enum Mode {
    Fast,
}

#[plain]
struct Generic<T>(T);

#[plain]
#[repr(packed)]
struct Packed(u8, u32);

fn main() {}
