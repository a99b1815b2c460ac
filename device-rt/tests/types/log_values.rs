use device_rt::info;

fn main() {
    info!("{}", 1.5);
    info!("{:x}", true);
    info!("{missing}");
}
