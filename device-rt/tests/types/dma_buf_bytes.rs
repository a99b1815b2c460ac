use device_rt::rdma::DmaBufRegion;
use device_rt::{DmaBufReceiveQueue, DmaBufSendQueue, SendQueue, Window};

fn window_on_a_region(window: &mut Window, region: &DmaBufRegion<u64>) {
    window.bind(region);
}

fn copy_from_a_region(window: &mut Window, region: &DmaBufRegion<u64>) {
    region.read(window, 0, &mut [0]);
}

fn read_a_frame(rx: &mut DmaBufReceiveQueue) {
    rx.receive().unwrap().bytes();
}

fn copy_a_frame(rx: &mut DmaBufReceiveQueue, tx: &mut SendQueue) {
    let _ = tx.forward(rx.receive().unwrap());
}

fn build_a_frame(tx: &mut DmaBufSendQueue) {
    tx.build(60, Default::default(), |_| ());
}

fn main() {}
