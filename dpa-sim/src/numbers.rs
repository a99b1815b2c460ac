//! The identifiers that the firmware hands out.

use crate::rng::Rng;

/// A sequence of identifiers that wraps round its range. A freed one is not reused soon, so a stale
/// one names nothing.
#[derive(Debug)]
pub(crate) struct Numbers {
    next: u32,
    first: u32,
    last: u32,
}

impl Numbers {
    fn new(first: u32, last: u32, harsh: Option<&mut Rng>) -> Self {
        let next = harsh.map_or(first, |rng| last - rng.below(8) as u32);
        Self { next, first, last }
    }

    pub(crate) fn take(&mut self, is_taken: impl Fn(u32) -> bool) -> u32 {
        loop {
            let number = self.next;
            self.next = if number == self.last {
                self.first
            } else {
                number + 1
            };
            if !is_taken(number) {
                return number;
            }
        }
    }
}

/// The sequence for each kind of object. Their ranges start far apart, so that passing one kind for
/// another is noticed.
#[derive(Debug)]
pub(crate) struct Identifiers {
    pub(crate) cqs: Numbers,
    pub(crate) work_queues: Numbers,
    pub(crate) keys: Numbers,
    pub(crate) uars: Numbers,
    pub(crate) outboxes: Numbers,
    pub(crate) windows: Numbers,
    pub(crate) activations: Numbers,
    pub(crate) devices: Numbers,
}

impl Identifiers {
    pub(crate) fn new(harsh: bool, rng: &mut Rng) -> Self {
        let mut numbers = |first, last| Numbers::new(first, last, harsh.then_some(&mut *rng));
        Self {
            cqs: numbers(0x400, 0xff_ffff),
            work_queues: numbers(0x1_0100, 0xff_ffff),
            keys: numbers(0x20_0001, 0xffff_fffe),
            uars: numbers(0x80, 0xff_ffff),
            outboxes: numbers(0x10, 0xffff),
            windows: numbers(0x40, 0xffff),
            activations: numbers(0x3000, 0xffff_fffe),
            devices: numbers(2, 0xfffe),
        }
    }
}
