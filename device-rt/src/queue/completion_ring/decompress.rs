//! Decompressing completions.
//!
//! With compression, the NIC writes one CQE that holds an array of up to seven 8-byte *minis*, and
//! skips a ring slot for each mini after the first. Those slots are ours until the doorbell record
//! frees them, so each array is expanded into them as soon as it is seen. Every reader then finds
//! one CQE in each slot, and no skipped slot keeps a stale validity count.

use dpa_abi::cqe::{Cqe, Mini, MiniFormat};
use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::{CompletionRing, op_own, tail};
use crate::crash;
use crate::raw::{self, fence};

const MAX_MINIS: usize = 7;

/// A slot that has been filled from a mini. Its byte count, WQE counter and tail are at the same
/// offsets as in a plain CQE.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Decompressed {
    stale: [u64; 4],
    /// Only in the flow-tag format, where the tag's top byte overlays the byte count: the mini as
    /// the NIC wrote it.
    tagged: [u8; 8],
    /// The mini. Its last four bytes are the byte count.
    mini: u64,
    more_stale: [u32; 3],
    counter_and_tail: u32,
}

impl Decompressed {
    /// Adding this increments the big-endian counter in `counter_and_tail`, as long as the
    /// counter's low byte does not carry.
    const STEP: u32 = 1 << 8;

    #[inline(always)]
    fn counter_and_tail(counter: u16, lap: u8) -> u32 {
        let op_own = op_own::RECEIVED | op_own::DECOMPRESSED | lap & op_own::OWNER;
        u32::from(counter.to_be()) | u32::from(tail(lap, op_own)) << 16
    }

    /// Fills `slot` from the mini at `index` of `array`. Filling the array's own slot overwrites
    /// another mini, so that slot must be filled last.
    ///
    /// # Safety
    ///
    /// The array is ready, an acquire fence has followed, and `slot` is one of the array's slots.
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

    /// Saves the mini in `tagged`, and clears the flow tag's top byte from the byte count.
    #[inline(always)]
    fn move_flow_tag(&mut self) {
        self.tagged = self.mini.to_ne_bytes();
        self.mini = u64::from(Mini::new(MiniFormat::FlowTag, self.tagged).byte_count()).to_be();
    }
}

/// How many minis follow the first, if `op_own` is that of an array.
#[inline(always)]
fn extra_minis(op_own: u8) -> Option<usize> {
    (op_own & op_own::FORMAT == op_own::ARRAY)
        .then_some(usize::from(op_own >> op_own::OPCODE_SHIFT))
}

impl CompletionRing {
    /// The mini that `cqe` was decompressed from; `None` for a plain CQE.
    #[inline(always)]
    pub(crate) fn mini_of(&self, cqe: &Cqe) -> Option<Mini> {
        (cqe.format() << 2 == op_own::DECOMPRESSED).then(|| {
            let slot: &Decompressed = zerocopy::transmute_ref!(cqe);
            // `decompress` refuses an array if the CQ has no mini format, so the default is never
            // used.
            match self.mini_format.unwrap_or(MiniFormat::Hash) {
                MiniFormat::FlowTag => Mini::new(MiniFormat::FlowTag, slot.tagged),
                format => Mini::new(format, slot.mini.to_ne_bytes()),
            }
        })
    }

    /// As [`scan_received`](Self::scan_received), for a receive queue's own CQ with compression. It
    /// decompresses the arrays that it passes. `stop` is after the head, and the consumer index
    /// crosses no multiple of 256 before it.
    #[cold]
    #[inline(never)]
    pub(crate) fn scan_compressed(&mut self, stop: *mut Cqe) -> *mut Cqe {
        let (from, lap) = (self.next, self.lap());
        // First find the end of the ready CQEs. An array's length is in its tail, so this needs no
        // fence, and one fence then serves them all. The length is in the top bits of `op_own`, so
        // the greatest `op_own` belongs to the longest array.
        let (mut end, mut longest) = (from, 0);
        while let [validity, op_own] = Self::read_tail(end).to_le_bytes()
            && validity == lap
        {
            if let Some(extra) = extra_minis(op_own) {
                (longest, end) = (longest.max(usize::from(op_own)), end.wrapping_add(extra));
            } else {
                core::hint::cold_path();
                if !op_own::is_received(op_own) {
                    break;
                }
            }
            end = raw::opaque(end.wrapping_add(1));
            if end >= stop {
                break;
            }
        }
        let Some(extra) = extra_minis(longest as u8) else {
            return end;
        };
        fence::acquire();
        let has_plain_lengths = !matches!(self.mini_format, None | Some(MiniFormat::FlowTag));
        if end > stop || extra >= MAX_MINIS || !has_plain_lengths {
            return self.decompress_each(end.min(stop));
        }
        // The common case: every array ends before `stop`, and its minis need no editing.
        let (mut entry, mut word) = (
            from,
            Decompressed::counter_and_tail(self.consumed as u16, lap),
        );
        while entry != end {
            if let Some(extra) = extra_minis(Self::read_op_own(entry)) {
                let first_word = word;
                let mut fill = |index| {
                    let is_there = index <= extra;
                    if is_there {
                        word = word.wrapping_add(Decompressed::STEP);
                        // SAFETY: the array is fenced and holds this mini, and its slots lie before `stop`.
                        unsafe { Decompressed::fill(entry.add(index), entry, index, word) };
                    }
                    is_there
                };
                // Unrolled, since a loop would take a branch for each mini.
                let _ = fill(1) && fill(2) && fill(3) && fill(4) && fill(5) && fill(6);
                // SAFETY: as above.
                unsafe { Decompressed::fill(entry, entry, 0, first_word) };
                entry = entry.wrapping_add(extra);
            } else {
                raw::out_of_line();
            }
            (entry, word) = (
                raw::opaque(entry.wrapping_add(1)),
                word.wrapping_add(Decompressed::STEP),
            );
        }
        // These stores must reach memory before the record lets the NIC write the same slots.
        fence::publish();
        end
    }

    /// The general case of [`scan_compressed`](Self::scan_compressed): decompresses each array that
    /// starts between the head and `end`, and returns `end`. The caller has issued the acquire
    /// fence.
    #[inline(never)]
    fn decompress_each(&mut self, end: *mut Cqe) -> *mut Cqe {
        // A receive queue with a CQ of its own completes one WQE an entry.
        let (mut entry, mut counter) = (self.next, self.consumed as u16);
        while entry < end {
            let extra = extra_minis(Self::read_op_own(entry));
            if extra.is_some() {
                self.decompress(entry, counter);
            }
            let width = extra.unwrap_or(0) + 1;
            (entry, counter) = (
                entry.wrapping_add(width),
                counter.wrapping_add(width as u16),
            );
        }
        fence::publish();
        // If the compiler knew that this returns `end`, the caller would keep `end` in a
        // callee-saved register, and pay to save it.
        raw::opaque(end)
    }

    /// Expands the array at `array` into one CQE for each slot, wrapping round the ring's end if
    /// need be. `array` points into the ring and is ready, and an acquire fence has followed.
    #[inline(always)]
    pub(super) fn decompress(&mut self, array: *mut Cqe, wqe_counter: u16) {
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
            let word = Decompressed::counter_and_tail(wqe_counter.wrapping_add(index as u16), lap);
            // SAFETY: this is one of the array's slots, which are ours until the record frees them.
            unsafe {
                Decompressed::fill(slot, array, index, word);
                if format == MiniFormat::FlowTag {
                    (*slot.cast::<Decompressed>()).move_flow_tag();
                }
            }
        }
    }
}
