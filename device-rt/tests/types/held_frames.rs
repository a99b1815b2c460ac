use device_rt::{Held, Pool, Port, SendQueue};

fn send_twice(pool: &mut Pool, tx: &mut SendQueue, held: Held) {
    let _ = tx.forward(pool.take(held));
    let _ = tx.forward(pool.take(held));
}

fn read_while_it_is_sent(pool: &mut Pool, tx: &mut SendQueue, held: Held) -> usize {
    let frame = pool.get(&held);
    let _ = tx.forward(pool.take(held));
    frame.len()
}

fn send_what_is_still_held(pool: &mut Pool, tx: &mut SendQueue, held: &Held) {
    let _ = tx.forward(*pool.get(held));
}

fn exchange_while_editing(pool: &Pool, kept: &mut Held, other: Held) {
    pool.edit(kept, |frame| *frame = pool.take(other));
}

fn verdict_on_a_held_frame(port: &mut Port, pool: &Pool, mut held: Option<Held>) {
    port.receive(|_| pool.take(held.take().unwrap()).send());
}

fn main() {}
