use device_rt::{event, info, span};

fn main() {
    let (a, b) = (1, 2);
    info!("{} of {}", a);
    info!("{}", a, b);
    info!("{:.2}", a);
    info!("{} {} {} {} {} {} {}", 1, 2, 3, 4, 5, 6, 7);
    event!("sum", a + b);
    let _span = span!("wide", a, b, c = 3, d = 4, e = 5, f = 6);
}
