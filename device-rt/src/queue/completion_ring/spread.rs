//! Compressed completions.
//!
//! An array of them stands for as many slots as it has entries. Those slots are ours until the
//! record frees them, so the array is spread out over them as soon as it is seen. Every reader then
//! meets one entry a slot, and no skipped slot keeps a stale validity count.

use dpa_abi::cqe::{Cqe, Mini, MiniFormat};
use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::{CompletionRing, last, tail};
use crate::crash;
use crate::raw::{self, fence};

const MOST_MINIS: usize = 7;

/// A slot that an array has been spread to. Its length, its WQE counter and its tail are where a
/// plain entry has them.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Spread {
    stale: [u64; 4],
    /// Only with flow tags, whose top byte lies in the length: the mini as it came.
    tagged: [u8; 8],
    /// Its second half is the length.
    mini: u64,
    more_stale: [u32; 3],
    counter_and_tail: u32,
}

impl Spread {
    /// What adds one to the big-endian counter in `counter_and_tail`, short of a multiple of 256.
    const STEP: u32 = 1 << 8;

    #[inline(always)]
    fn counter_and_tail(counter: u16, lap: u8) -> u32 {
        let last = last::RECEIVED | last::SPREAD | lap & last::OWNER;
        u32::from(counter.to_be()) | u32::from(tail(lap, last)) << 16
    }

    /// Fills `slot` from the mini at `index` of `array`. In the array's own slot this overwrites
    /// another mini, so that slot comes last.
    ///
    /// # Safety
    ///
    /// The array is ready and fenced, and `slot` is one that it stands for.
    #[inline(always)]
    unsafe fn fill(slot: *mut Cqe, array: *mut Cqe, index: usize, counter_and_tail: u32) {
        let slot = slot.cast::<Self>();
        // SAFETY: both are ours until the record frees them. The NIC leaves them alone meanwhile, so
        // even the ownership byte takes a plain store, not one through `volatile_register`.
        unsafe {
            (*slot).mini = array.cast::<u64>().add(index).read();
            (*slot).counter_and_tail = counter_and_tail;
        }
    }

    /// Moves the top byte of a flow tag out of the length.
    #[inline(always)]
    fn untag(&mut self) {
        self.tagged = self.mini.to_ne_bytes();
        self.mini = u64::from(Mini::new(MiniFormat::FlowTag, self.tagged).byte_count()).to_be();
    }
}

/// How many minis follow the first, if `last_byte` is that of an array.
#[inline(always)]
fn further_minis(last_byte: u8) -> Option<usize> {
    (last_byte & last::FORMAT == last::ARRAY)
        .then_some(usize::from(last_byte >> last::OPCODE_SHIFT))
}

impl CompletionRing {
    /// The compressed completion that `cqe` was spread from, if it was.
    #[inline(always)]
    pub(crate) fn mini_of(&self, cqe: &Cqe) -> Option<Mini> {
        (cqe.format() << 2 == last::SPREAD).then(|| {
            let spread: &Spread = zerocopy::transmute_ref!(cqe);
            // Nothing is spread without a format.
            match self.mini_format.unwrap_or(MiniFormat::Hash) {
                MiniFormat::FlowTag => Mini::new(MiniFormat::FlowTag, spread.tagged),
                format => Mini::new(format, spread.mini.to_ne_bytes()),
            }
        })
    }

    /// As [`scan_received`](Self::scan_received), for a receive queue's own CQ with compression. It
    /// spreads the arrays that it passes. `stop` is after the head, and no multiple of 256 lies between.
    #[cold]
    #[inline(never)]
    pub(crate) fn scan_compressed(&mut self, stop: *mut Cqe) -> *mut Cqe {
        let (from, lap) = (self.next, self.lap());
        // An array's length is in its tail, so one fence serves for all that are ready.
        // The greatest last byte of any array is that of the longest.
        let (mut end, mut longest) = (from, 0);
        while let [validity, last_byte] = Self::read_tail(end).to_le_bytes()
            && validity == lap
        {
            if let Some(further) = further_minis(last_byte) {
                (longest, end) = (
                    longest.max(usize::from(last_byte)),
                    end.wrapping_add(further),
                );
            } else {
                core::hint::cold_path();
                if !last::is_received(last_byte) {
                    break;
                }
            }
            end = raw::opaque(end.wrapping_add(1));
            if end >= stop {
                break;
            }
        }
        let Some(further) = further_minis(longest as u8) else {
            return end;
        };
        fence::acquire();
        let has_bare_lengths = !matches!(self.mini_format, None | Some(MiniFormat::FlowTag));
        if end > stop || further >= MOST_MINIS || !has_bare_lengths {
            return self.spread_with_care(end.min(stop));
        }
        let (mut entry, mut word) = (from, Spread::counter_and_tail(self.consumed as u16, lap));
        while entry != end {
            if let Some(further) = further_minis(Self::last_byte(entry)) {
                let first_word = word;
                let mut fill = |index| {
                    let is_there = index <= further;
                    if is_there {
                        word = word.wrapping_add(Spread::STEP);
                        // SAFETY: the array is fenced and holds this mini, and its slots lie before `stop`.
                        unsafe { Spread::fill(entry.add(index), entry, index, word) };
                    }
                    is_there
                };
                // Written out, since a loop would take a branch for each.
                let _ = fill(1) && fill(2) && fill(3) && fill(4) && fill(5) && fill(6);
                // SAFETY: as above.
                unsafe { Spread::fill(entry, entry, 0, first_word) };
                entry = entry.wrapping_add(further);
            } else {
                raw::out_of_line();
            }
            (entry, word) = (
                raw::opaque(entry.wrapping_add(1)),
                word.wrapping_add(Spread::STEP),
            );
        }
        // These stores must reach memory before the record lets the NIC write the same slots.
        fence::publish();
        end
    }

    /// Spreads the arrays that start between the head and `end`, which are fenced. Gives `end`.
    #[inline(never)]
    fn spread_with_care(&mut self, end: *mut Cqe) -> *mut Cqe {
        // A receive queue with a CQ of its own completes one WQE an entry.
        let (mut entry, mut counter) = (self.next, self.consumed as u16);
        while entry < end {
            let further = further_minis(Self::last_byte(entry));
            if further.is_some() {
                self.spread(entry, counter);
            }
            let width = further.unwrap_or(0) + 1;
            (entry, counter) = (
                entry.wrapping_add(width),
                counter.wrapping_add(width as u16),
            );
        }
        fence::publish();
        // Were it known to be `end`, the caller would keep that in a register that it must save.
        raw::opaque(end)
    }

    /// Rewrites the ready, fenced array at `array` as one entry a slot, wherever they lie. The array
    /// itself is not beyond the ring's end.
    #[inline(always)]
    pub(super) fn spread(&mut self, array: *mut Cqe, wqe_counter: u16) {
        // SAFETY: the NIC leaves a ready entry alone until the record frees it.
        let whole = unsafe { &*array };
        let minis = whole.mini_array().and_then(|array| array.minis());
        let count = minis
            .map(<[_]>::len)
            .filter(|&count| count <= 1 << self.log_depth);
        let (Some(count), Some(format)) = (count, self.mini_format) else {
            crash::queue_failed(whole)
        };
        let (lap, end, depth) = (self.lap(), self.end, 1 << self.log_depth);
        for index in (0..count).rev() {
            let (mut slot, mut lap) = (array.wrapping_add(index), lap);
            if slot >= end {
                core::hint::cold_path();
                (slot, lap) = (slot.wrapping_sub(depth), lap.wrapping_add(1));
            }
            let word = Spread::counter_and_tail(wqe_counter.wrapping_add(index as u16), lap);
            // SAFETY: the array stands for this slot, which is ours until it is freed.
            unsafe {
                Spread::fill(slot, array, index, word);
                if format == MiniFormat::FlowTag {
                    (*slot.cast::<Spread>()).untag();
                }
            }
        }
    }
}
