//! Frames that are held across activations.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicU64, Ordering};

use device_rt::{Checksums, Held, Next, Part, Pool, Port, SendQueue, SpinLock, event_handler};

/// Queues every frame, and sends as many as the host has allowed.
#[event_handler]
fn gate(
    pool: &mut Pool,
    tx: &mut SendQueue,
    allowed: &[AtomicU64],
    #[state] sent: &mut u64,
) -> Next {
    while let Some(held) = pool.receive() {
        pool.push(held);
    }
    assert!(pool.len() + pool.room() == pool.capacity());
    while *sent < allowed[0].load(Ordering::Relaxed) {
        let front = pool.front().map(|frame| frame.read::<u64>(14));
        let Some(frame) = pool.pop_for(tx) else { break };
        assert!(front == Some(frame.read(14)));
        tx.forward(frame).unwrap();
        *sent += 1;
    }
    Next::Sleep
}

/// A frame's first byte chooses a place in the state, where it is held until another frame takes
/// that place. The new frame's second byte says what is done with the old one.
#[event_handler]
fn shuffle(
    pool: &mut Pool,
    out: &mut Port,
    #[state([const { None }; 16])] places: &mut [Option<Held>; 16],
) -> Next {
    let tx = out.sender();
    pool.set_paused(!tx.has_room());
    while let Some(mut new) = pool.receive() {
        let [place, fate] = pool.get(&new).read::<[u8; 2]>(0).unwrap();
        pool.edit(&mut new, |frame| {
            frame.resize(frame.len() + 3)?;
            frame.push(b"held")
        })
        .unwrap();
        let place = &mut places[usize::from(place % 16)];
        match (place.take(), fate % 4) {
            (None, _) => {}
            (Some(old), 0) => pool.discard(old),
            (Some(old), 1) => tx.send(pool.take(old).bytes()).unwrap(),
            (Some(old), 2) => {
                let tail = pool.get(&new);
                let parts = [Part::frame(pool.take(old)), Part::copy(&tail.bytes()[..8])];
                tx.gather(&[], parts, Checksums::Keep).unwrap();
            }
            (Some(mut old), _) => {
                pool.edit(&mut old, |frame| {
                    let tag = frame.metadata().flow_tag().unwrap();
                    frame.write(4, tag)?;
                    frame.pop(2)
                })
                .unwrap();
                tx.forward(pool.take(old)).unwrap();
            }
        }
        *place = Some(new);
        pool.set_paused(!tx.has_room());
    }
    Next::Sleep
}

/// Loses the handle of each frame that starts with 0, and sends the others.
#[event_handler]
fn lose(pool: &mut Pool, tx: &mut SendQueue) -> Next {
    while let Some(held) = pool.receive() {
        if pool.get(&held).bytes()[0] != 0 {
            tx.forward(pool.take(held)).unwrap();
        }
    }
    Next::Sleep
}

static LEFT: SpinLock<Option<Held>> = SpinLock::new(None);

/// Leaves each frame in a static, and sends the one that it finds there, whoever left it.
#[event_handler]
fn leave(pool: &mut Pool, tx: &mut SendQueue) -> Next {
    while let Some(held) = pool.receive() {
        if let Some(found) = LEFT.with(|left| left.replace(held)) {
            tx.forward(pool.take(found)).unwrap();
        }
    }
    Next::Sleep
}
