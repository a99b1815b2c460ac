use device_rt::{Port, ReceiveQueue};

fn frame_past_its_closure(port: &mut Port) {
    let mut kept = None;
    port.receive(|frame| {
        kept = Some(frame);
        device_rt::Verdict::DONE
    });
}

fn edit_after_the_verdict(port: &mut Port) {
    port.receive(|mut frame| {
        let verdict = frame.send();
        frame.bytes_mut()[0] = 0;
        verdict
    });
}

fn forward_and_send(port: &mut Port, other: &mut Port) {
    port.receive_for(other.sender(), |frame, other| {
        let _ = other.forward(frame);
        frame.send()
    });
}

fn two_frames_at_once(rx: &mut ReceiveQueue) {
    let first = rx.receive();
    let second = rx.receive();
    drop((first, second));
}

fn bytes_past_their_frame<'a>(rx: &'a mut ReceiveQueue) -> &'a [u8] {
    let frame = rx.receive().unwrap();
    frame.bytes()
}

fn main() {}
