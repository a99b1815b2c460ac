use device_rt::{Port, ReceiveQueue, Verdict};

fn for_a_later_frame(port: &mut Port) {
    let mut earlier = Verdict::DONE;
    port.receive(|frame| core::mem::replace(&mut earlier, frame.send()));
}

fn for_another_port(left: &mut Port, right: &mut Port) {
    left.receive(|outer| {
        let mut outer = Some(outer);
        right.receive(|_inner| outer.take().unwrap().send());
        Verdict::DONE
    });
}

fn for_a_receive_queue(port: &mut Port, rx: &mut ReceiveQueue) {
    port.receive(|_frame| rx.receive().unwrap().send());
}

fn main() {}
